"""The operators of the domain "onnx": those that GE lacks, or has with another meaning."""

from gecore.ops.onnx import arithmetic, fourier, indexing, quantisation, random, sampling, windows

__all__ = ["arithmetic", "fourier", "indexing", "quantisation", "random", "sampling", "windows"]
