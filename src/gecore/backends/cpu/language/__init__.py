"""The small typed vector language that kernels are written in, and the mathematics on top of it."""
