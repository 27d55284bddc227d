"""The CPU back end: kernels in a small vector language, compiled by LLVM into one block of code."""
