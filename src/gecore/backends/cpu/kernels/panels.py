"""The right side of a contraction as panels: for each step of the depth, one tile's columns side by side.

Weights are packed when the model is compiled. Any other right side is packed into scratch memory as it is used.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from gecore.backends.cpu.kernels.frame import Frame, WeightAddress
from gecore.backends.cpu.kernels.scope import Scope
from gecore.backends.cpu.kernels.tiling import Tiling
from gecore.backends.cpu.language.vector import Ptr, Val
from gecore.backends.weights import WeightPool
from gecore.ir import symbolic
from gecore.ir.dtypes import Array, DType
from gecore.planning.elements import Load, Matrices
from gecore.planning.kernels import Contraction, extent, volume

# With no more rows than this, a product waits for its weights rather than for its arithmetic.
_FEW_ROWS = 16


@dataclass(frozen=True)
class _Form:
    width: int
    dtype: DType
    depth: int


def packed_widths(frame: Frame, kernel: Contraction) -> list[int]:
    """The widths of the panels in which the model holds this kernel's weights already."""
    if not isinstance(kernel.right, Matrices):
        return []
    return [form.width for form in frame.weights.forms(kernel.right.array) if isinstance(form, _Form)]


def packing_facts(pool: WeightPool, array: Array) -> Hashable:
    """All that decides how weights are packed, besides the kernel and their shape and type."""
    return tuple(pool.forms(array)), _exact_in_bfloat16(array)


class PackedWeights:
    """Panels in the model's file, one after another in the order in which a kernel reads them."""

    def __init__(self, frame: Frame, kernel: Contraction, tiling: Tiling) -> None:
        assert isinstance(kernel.right, Matrices)
        array, depth, columns = kernel.right.array, volume(kernel.depth), kernel.right.array.shape[-1]
        if not isinstance(depth, int):  # a requirement makes it equal to the weights' own
            depth = array.shape[-2]
        earlier = [form for form in frame.weights.forms(array) if isinstance(form, _Form)]
        self.dtype = earlier[0].dtype if earlier else _stored_type(kernel, array)
        self.kernel, self.depth, self.width = kernel, depth, tiling.width
        self.panels = -(-columns // tiling.width)
        matrices = array.size // max(depth * columns, 1)
        self.bytes = matrices * self.panels * depth * tiling.width * self.dtype.size
        form, shape = _Form(tiling.width, self.dtype, depth), (matrices, depth, columns)
        self.start = frame.pointer(WeightAddress(array, form, self.bytes, lambda x: _pack(x.reshape(shape), form)))

    def block(self, scope: Scope, panel: Val, first: Val, stop: Val) -> Ptr:
        """The part of a panel for steps `first` to `stop` of the first depth axis."""
        before = (scope.index(self.kernel.right.dims[0]) * self.panels + panel) * self.depth
        return self.start.at((before + first * scope.index(volume(self.kernel.depth[1:]))) * self.width, self.dtype)


def _stored_type(kernel: Contraction, array: Array) -> DType:
    """Weights that were bfloat16 once lose nothing as bfloat16, and then stream from memory twice as fast."""
    few_rows = not symbolic.below(_FEW_ROWS, volume(kernel.rows))
    return DType.BF16 if few_rows and _exact_in_bfloat16(array) else DType.of(array.dtype)


def _exact_in_bfloat16(array: Array) -> bool:
    if array.dtype != np.float32 or array.size < 1 << 14:
        return False
    parts = (array[..., :1, :], array)  # the first settles it for nearly all models
    return not any(np.bitwise_or.reduce(part.view(np.uint32), axis=None) & 0xFFFF for part in parts)


def _pack(matrices: Array, form: _Form) -> Array:
    count, depth, columns = matrices.shape
    whole = columns // form.width
    packed = np.zeros((count, math.ceil(columns / form.width), depth, form.width), form.dtype.numpy)
    packed[:, :whole] = matrices[..., : whole * form.width].reshape(count, depth, whole, form.width).swapaxes(1, 2)
    packed[:, whole:, :, : columns % form.width] = matrices[:, None, :, whole * form.width :]
    return packed


class PackedOnUse:
    """One block of one panel at a time, in scratch memory."""

    bytes = 0  # nothing streams from the model's file

    def __init__(self, frame: Frame, kernel: Contraction, tiling: Tiling) -> None:
        assert isinstance(kernel.right, Load)
        self.kernel, self.tiling, self.source, self.dtype = kernel, tiling, kernel.right, kernel.right.dtype
        steps = tiling.block_depth * volume(kernel.depth[1:]) + tiling.lanes  # a transposed square may overhang
        self.memory = frame.scratch(steps * tiling.width * self.dtype.size)

    def block(self, scope: Scope, panel: Val, first: Val, stop: Val) -> Ptr:
        """The part of a panel for steps `first` to `stop` of the first depth axis."""
        depth = self.kernel.depth
        by_columns = len(depth) == 1 and symbolic.stride_of(self.source.dims[0], depth[0]) == 1
        copy = self._transpose if by_columns and self.dtype.size >= 4 and self.dtype.is_float else self._copy
        copy(scope, panel * self.tiling.width, first, stop)
        return self.memory

    def _copy(self, scope: Scope, column: Val, first: Val, stop: Val) -> None:
        e, kernel, lanes = scope.frame.e, self.kernel, self.tiling.lanes
        columns, next_step = extent(kernel.column), e.variable(self.memory)
        with e.loop(first, stop) as step, scope.at({kernel.depth[0]: step}).loops(kernel.depth[1:]) as place:
            for offset in range(0, self.tiling.width, lanes):
                count = None if columns % self.tiling.width == 0 else scope.index(columns) - (column + offset)
                vector = place.along(kernel.column, column + offset, lanes, count).load(self.source)
                e.store(next_step.get().at(offset, self.dtype), e.splat(vector, lanes))
            next_step.set(next_step.get().at(self.tiling.width, self.dtype))

    def _transpose(self, scope: Scope, column: Val, first: Val, stop: Val) -> None:
        """Each column is contiguous, as the keys of attention are: turn squares of them in registers."""
        e, kernel, lanes, (depth,) = scope.frame.e, self.kernel, self.tiling.lanes, self.kernel.depth
        last = scope.index(extent(kernel.column) - 1)
        whole = extent(depth) % lanes == 0 and self.tiling.block_depth % lanes == 0
        with e.loop(0, self.tiling.width, lanes) as offset, e.loop(first, stop, lanes) as step:
            places = (e.minimum(column + offset + lane, last) for lane in range(lanes))
            starts = [scope.at({kernel.column: place, depth: step}).address(self.source) for place in places]
            square = [e.load(start, self.dtype, lanes, None if whole else stop - step) for start in starts]
            corner = self.memory.at((step - first) * self.tiling.width + offset, self.dtype)
            for row, vector in enumerate(e.transpose(square)):
                e.store(corner.at(row * self.tiling.width, self.dtype), vector)
