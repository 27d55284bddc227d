"""The rules of the clean-up, by subject. Each module lists its own in `RULES`, in the order to try them."""
