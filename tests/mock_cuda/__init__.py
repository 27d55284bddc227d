"""A stand-in for NVIDIA's driver, for tests alone. The runtime cannot tell it from libcuda.

`driver` is the library, `memory` its address space, and `kernels` runs launches in Triton's interpreter. Each is
stricter than a GPU, and notes every breach of a rule in `Driver.breaches`.
"""


class Breach(Exception):
    """Something that a real GPU might answer with an error, a wrong result or nothing at all."""
