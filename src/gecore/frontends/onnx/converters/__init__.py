"""The converter of each ONNX operator, by family. One without a converter is replaced by ONNX's own function body."""

from gecore.frontends.onnx.converters import (
    control,
    elementwise,
    indexing,
    layers,
    quantisation,
    random,
    reductions,
    sampling,
    shapes,
)

__all__ = [
    "control", "elementwise", "indexing", "layers", "quantisation", "random", "reductions", "sampling", "shapes",
]  # fmt: skip
