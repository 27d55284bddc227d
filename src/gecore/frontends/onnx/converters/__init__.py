"""The converter of each ONNX operator, by family. One without a converter is replaced by ONNX's own function body."""

from gecore.frontends.onnx.converters import (
    elementwise,
    indexing,
    layers,
    quantisation,
    random,
    reductions,
    sampling,
    shapes,
)

__all__ = ["elementwise", "indexing", "layers", "quantisation", "random", "reductions", "sampling", "shapes"]
