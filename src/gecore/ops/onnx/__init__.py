"""The operators of the domain "onnx": those that GE lacks, or has with another meaning."""

from gecore.ops.onnx import (
    arithmetic,
    control,
    detection,
    estimators,
    features,
    fourier,
    gguf,
    host,
    indexing,
    matrices,
    quantisation,
    random,
    recurrent,
    sampling,
    sequences,
    training,
    trees,
    windows,
)

__all__ = [
    "arithmetic", "control", "detection", "estimators", "features", "fourier", "gguf", "host", "indexing", "matrices",
    "quantisation", "random", "recurrent", "sampling", "sequences", "training", "trees", "windows",
]  # fmt: skip
