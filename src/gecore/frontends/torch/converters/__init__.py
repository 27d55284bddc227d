"""The converters, by family. Importing this registers them all."""

from gecore.frontends.torch.converters import (
    attention,
    complex_numbers,
    control,
    convolution,
    creation,
    elementwise,
    indexing,
    normalisation,
    pooling,
    products,
    random,
    recurrent,
    reductions,
    sampling,
    scalars,
    searching,
    special,
    views,
)

__all__ = [
    "attention", "complex_numbers", "control", "convolution", "creation", "elementwise", "indexing", "normalisation",
    "pooling", "products", "random", "recurrent", "reductions", "sampling", "scalars", "searching", "special", "views",
]  # fmt: skip
