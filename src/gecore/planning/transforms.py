"""The transforms of Winograd's algorithm for convolutions.

Along an axis, `side` inputs give `tile` outputs with one multiplication for each input, where the direct sum takes
one for each output and tap. The price is weights that are larger by `side / taps`, a few times the rounding error,
and that an infinity or a NaN among the inputs of a patch turns all its outputs into NaN.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gecore.ir import symbolic
from gecore.ir.dtypes import Array
from gecore.ir.symbolic import Dim

# For each side, the polynomials are taken at 0, at plus and minus each of these, and at infinity.
# The pair has about a third of the error of the usual 1 and 2.
POINTS = {4: (1.0,), 6: (0.625, 1.5), 8: (0.5, 1.0, 2.0)}


@dataclass(frozen=True)
class Transform:
    """Along one axis. The filter is cut into `segments` of `taps` each, whose inputs count as further channels.

    Those of a long filter follow one another. With a stride they interleave, and are as many as the stride is long.
    """

    side: int
    taps: int
    segments: int
    dilation: int = 1
    is_strided: bool = False

    @property
    def tile(self) -> int:
        return self.side - self.taps + 1

    def patches(self, outputs: Dim) -> Dim:
        """How many cover an axis. The outputs of a patch lie `dilation` apart, so that many patches interleave."""
        return symbolic.ceil_div(outputs, self.tile * self.dilation) * self.dilation

    def first_output(self, patch: Dim) -> Dim:
        return patch // self.dilation * self.dilation * self.tile + patch % self.dilation

    def input(self, patch: Dim, segment: Dim, point: Dim) -> Dim:
        """Where a place of a patch lies in the padded input."""
        if self.is_strided:
            return (self.first_output(patch) + point) * self.segments + segment
        return self.first_output(patch) + (segment * self.taps + point) * self.dilation


Transforms = tuple[Transform, ...]


def count_patches(transforms: Transforms, images: Dim, outputs: Sequence[Dim]) -> Dim:
    return images * symbolic.product(x.patches(size) for x, size in zip(transforms, outputs, strict=True))


def saving(transforms: Transforms) -> float:
    """How many of the direct sum's multiplications each one stands for, at best."""
    return math.prod(x.taps * x.tile / x.side for x in transforms)


def transformed_weights(weights: Array, transforms: Transforms) -> Array:
    """[filters, channels, taps...] as [places in a patch, segments times channels, filters]."""
    filters, _, *window = weights.shape
    missing = [(0, x.segments * x.taps - taps) for x, taps in zip(transforms, window, strict=True)]
    cut = np.pad(weights, [(0, 0), (0, 0), *missing])
    for axis, x in zip(itertools.count(2, 2), transforms):  # into segments and their taps
        cut = cut.reshape(*cut.shape[:axis], -1, x.segments if x.is_strided else x.taps, *cut.shape[axis + 1 :])
        cut = cut.swapaxes(axis, axis + 1) if x.is_strided else cut
    matrix = functools.reduce(np.kron, map(_filter_matrix, transforms))
    taps = cut.transpose(*range(3, cut.ndim, 2), *range(2, cut.ndim, 2), 1, 0).reshape(matrix.shape[1], -1)
    return np.asarray(matrix @ taps.astype(np.float64), np.float32).reshape(len(matrix), -1, filters)


def _filter_matrix(transform: Transform) -> Array:
    if transform.side == 1:
        return np.ones((1, 1))
    points, powers = [0.0, *(sign * x for x in POINTS[transform.side] for sign in (1, -1))], np.arange(transform.taps)
    rows = [x**powers / np.prod([x - other for other in points if other != x]) for x in points]
    return np.array([*rows, powers == transform.taps - 1])
