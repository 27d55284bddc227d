"""Exact products of bytes on x86 without VNNI, whose instruction for them saturates at 16 bits.

A few weights times bytes cannot pass that while the positive weights, and the negative ones, add up to at most 128.
Nearly all trained weights keep to this. The others are taken out of the panels, and added one by one.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gecore.backends.cpu.kernels.frame import Frame, WeightAddress
from gecore.backends.cpu.language.vector import Ptr, Val
from gecore.ir.dtypes import Array, DType
from gecore.ir.mapped import set_aside
from gecore.planning.elements import Matrices
from gecore.planning.kernels import Contraction, extent, volume
from gecore.planning.memory import typical

_LIMIT = 128
MOST_WORDS = 2
# Summing two words in 16 bits saves a quarter of the multiplications. This share of outliers takes that back.
_MOST_OUTLIERS_FOR_TWO = 0.003


class Outliers:
    """`kernel` is the given one without them. So many `words` of its weights may be summed in 16 bits."""

    def __init__(self, kernel: Contraction) -> None:
        assert isinstance(kernel.right, Matrices)
        array, depth = kernel.right.array, typical(volume(kernel.depth))
        runs = array.reshape(-1, typical(extent(kernel.depth[-1])), array.shape[-1])
        self.words, tame = MOST_WORDS, _tamed(runs, MOST_WORDS)
        if np.count_nonzero(tame != runs) > _MOST_OUTLIERS_FOR_TWO * runs.size:
            self.words, tame = 1, _tamed(runs, 1)
        removed = (runs - tame).reshape(-1, depth, array.shape[-1])
        self._shape, self._places = removed.shape, np.nonzero(removed)
        self._values = removed[self._places]
        self.kernel = replace(kernel, right=replace(kernel.right, array=set_aside(tame.reshape(array.shape), [array])))

    def of_panel(self, frame: Frame, width: int, number: Val) -> tuple[Ptr, Val, Val]:
        """A table of int32, and its range for a panel. Each entry is a step of the depth, and a row of weights."""
        (matrices, depth, columns), (matrix, step, column) = self._shape, self._places
        panels = -(-columns // width)
        keys, entry = np.unique((matrix * panels + column // width) * depth + step, return_inverse=True)
        entries = np.zeros((len(keys), 1 + width), np.int32)
        entries[:, 0], entries[entry, 1 + column % width] = keys % depth, self._values
        starts = np.searchsorted(keys // depth, np.arange(matrices * panels + 1))
        table = np.concatenate([len(starts) + starts * (1 + width), entries.reshape(-1)], dtype=np.int32)
        e, start = frame.e, frame.pointer(WeightAddress(table, None, table.nbytes, np.ascontiguousarray))
        first, stop = (e.convert(e.load(start.at(number + i, DType.I32), DType.I32), DType.I64) for i in range(2))
        return start, first, stop


def _tamed(runs: Array, words: int) -> Array:
    """[runs, length, columns], with zeros for the largest of those weights that together pass the limit."""
    count, length, columns = runs.shape
    padded = np.zeros((count, length + -length % (4 * words), columns), np.int8)
    padded[:, :length] = runs
    # A 16-bit lane holds the sum for one half of each word.
    lanes = padded.reshape(-1, words, 2, 2, columns).transpose(0, 2, 4, 1, 3)
    for sign in (1, -1):
        sizes = (np.maximum if sign > 0 else np.minimum)(lanes, 0)
        over = np.nonzero(sign * sizes.sum(axis=(3, 4), dtype=np.int16) > _LIMIT)
        members = lanes[over].reshape(-1, 2 * words).astype(np.int16)
        while len(still := np.flatnonzero(np.maximum(sign * members, 0).sum(axis=1) > _LIMIT)):
            members[still, (sign * members[still]).argmax(axis=1)] = 0
        lanes[over] = members.reshape(-1, words, 2)
    return padded[:, :length]
