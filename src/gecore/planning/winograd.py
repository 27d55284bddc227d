"""Winograd's algorithm for 3x3 convolutions: when it pays, and its points.

A square of `tile + 2` inputs gives a square of `tile` outputs with one multiplication for each input, where the
direct sum takes nine for each output. The price is weights that are larger by `(tile + 2)**2 / 9`, a few times
the rounding error, and that an infinity or a NaN in a square turns all its outputs into NaN.
"""

from __future__ import annotations

import numpy as np

from gecore.ir.dtypes import Array, DType
from gecore.ir.graph import Node
from gecore.planning.memory import typical
from gecore.planning.options import PlanOptions

# For each tile, the polynomials are taken at 0, at plus and minus each of these, and at infinity.
# The pair for the larger tile has about a third of the error of the usual 1 and 2.
POINTS = {2: (1.0,), 4: (0.625, 1.5)}
# Steps to transform one vector of channels of one square, on the way in or out.
_TRANSFORM_STEPS = {2: 35, 4: 140}
# A model should be lean too: each byte more of weights must save this many cycles.
_CYCLES_PER_BYTE = 0.02
_COLD_BYTES_PER_CYCLE = 8  # weights of this size come from main memory
_FEWEST_CHANNELS = 16


def choose_tile(node: Node, options: PlanOptions) -> int | None:
    """The tile with which a convolution is fastest, or None for the direct sum."""
    (x, w), attrs, machine = node.operands, node.attrs, options.machine
    plain = attrs["groups"] == 1 and {*attrs["strides"], *attrs["dilations"]} == {1}
    if w.constant is None or w.shape[2:] != (3, 3) or not plain or x.dtype is not DType.F32:
        return None
    images, filters, height, width = (max(typical(size), 1) for size in node.output.shape)
    channels: int = w.constant.shape[1]
    if min(channels, filters) < _FEWEST_CHANNELS or x.shape[1] != channels or not np.isfinite(w.constant).all():
        return None

    def cycles(products: int, places: int, transforms: float) -> float:
        weight_bytes = places * channels * filters * x.dtype.size
        slower, faster = sorted(
            (products * places * channels * filters / machine.multiply_adds, weight_bytes / _COLD_BYTES_PER_CYCLE)
        )[::-1]
        return slower + faster / 3 + transforms + weight_bytes * _CYCLES_PER_BYTE

    def tiled(tile: int) -> float:
        squares = images * -(-height // tile) * -(-width // tile)
        return cycles(
            squares, (tile + 2) ** 2, squares * (channels + filters) * _TRANSFORM_STEPS[tile] / machine.elements
        )

    best = min(POINTS, key=tiled)
    tile = best if tiled(best) < 0.85 * cycles(images * height * width, 9, 0) else None
    return tile if options.gear_tiles is None else options.gear_tiles.setdefault((node.name, w.shape), tile)


def transformed_weights(weights: Array, tile: int) -> Array:
    """[filters, channels, 3, 3] as [places in the square, channels, filters]."""
    points = [0.0, *(sign * point for point in POINTS[tile] for sign in (1, -1))]
    rows = [np.array([1, x, x * x]) / np.prod([x - other for other in points if other != x]) for x in points]
    matrix = np.array([*rows, [0, 0, 1]])
    filters, channels = weights.shape[:2]
    taps = weights.transpose(2, 3, 1, 0).reshape(9, -1).astype(np.float64)
    return np.asarray(np.kron(matrix, matrix) @ taps, np.float32).reshape(-1, channels, filters)
