"""The back end for NVIDIA GPUs: kernels in Triton, and an entry function that hands them to the driver."""
