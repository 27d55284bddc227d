"""The converter of each ONNX operator, by family. One without a converter is replaced by ONNX's own function body."""

from gecore.frontends.onnx.converters import (
    classical,
    control,
    elementwise,
    host,
    indexing,
    layers,
    microsoft,
    qlinear,
    quantisation,
    random,
    reductions,
    sampling,
    sequences,
    shapes,
    training,
)

__all__ = [
    "classical", "control", "elementwise", "host", "indexing", "layers", "microsoft", "qlinear", "quantisation",
    "random", "reductions", "sampling", "sequences", "shapes", "training",
]  # fmt: skip
