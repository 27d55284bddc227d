"""The Triton source of each kind of kernel. Nothing here imports Triton."""
