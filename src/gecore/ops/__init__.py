"""Operators by family, the primitives and the reference interpreter. Importing this declares them all."""

from gecore.ops import (
    activations,
    arithmetic,
    attention,
    collectives,
    control,
    convolution,
    experts,
    formats,
    indexing,
    microsoft,
    normalisation,
    onnx,
    pooling,
    primitives,
    products,
    quantisation,
    reductions,
    resize,
    searching,
    shapes,
    slicing,
    tensorflow,
    updates,
)

__all__ = [
    "activations", "arithmetic", "attention", "collectives", "control", "convolution", "experts", "formats", "indexing",
    "microsoft", "normalisation", "onnx", "pooling", "primitives", "products", "quantisation", "reductions", "resize",
    "searching", "shapes", "slicing", "tensorflow", "updates",
]  # fmt: skip
