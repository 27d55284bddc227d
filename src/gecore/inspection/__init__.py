"""Looking inside a model: why it is slow, why it is wrong, and what the compiler made of it."""
