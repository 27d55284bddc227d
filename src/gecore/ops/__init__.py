"""Operators by family, the primitives and the reference interpreter. Importing this declares them all."""

from gecore.ops import (
    activations,
    arithmetic,
    control,
    convolution,
    indexing,
    normalisation,
    onnx,
    pooling,
    primitives,
    products,
    reductions,
    resize,
    searching,
    shapes,
    slicing,
    updates,
)

__all__ = [
    "activations", "arithmetic", "control", "convolution", "indexing", "normalisation", "onnx", "pooling", "primitives",
    "products", "reductions", "resize", "searching", "shapes", "slicing", "updates",
]  # fmt: skip
