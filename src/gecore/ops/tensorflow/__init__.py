"""TensorFlow's operators that GE lacks. Unless one says otherwise, its ports and attributes are TensorFlow's."""

from gecore.ops.tensorflow import (
    arithmetic,
    arrays,
    cells,
    detection,
    images,
    lists,
    matrices,
    quantisation,
    random,
    segments,
    windows,
)

__all__ = [
    "arithmetic",
    "arrays",
    "cells",
    "detection",
    "images",
    "lists",
    "matrices",
    "quantisation",
    "random",
    "segments",
    "windows",
]
