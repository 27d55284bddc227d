"""The operators of the domain "onnx": those that GE lacks, or has with another meaning."""

from gecore.ops.onnx import (
    arithmetic,
    control,
    detection,
    fourier,
    indexing,
    quantisation,
    random,
    recurrent,
    sampling,
    windows,
)

__all__ = [
    "arithmetic", "control", "detection", "fourier", "indexing", "quantisation", "random", "recurrent", "sampling",
    "windows",
]  # fmt: skip
