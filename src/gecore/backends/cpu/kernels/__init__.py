"""The code of each kind of kernel, written once for every instruction set."""
