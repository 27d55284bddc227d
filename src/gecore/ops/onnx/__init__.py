"""The operators of the domain "onnx": those that GE lacks, or has with another meaning."""

from gecore.ops.onnx import windows

__all__ = ["windows"]
