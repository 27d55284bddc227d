"""The right side of a contraction as panels: for each step of the depth, one tile's columns side by side.

Weights are packed when the model is compiled. Any other right side is packed into scratch memory as it is used.
For a dot instruction, a step is a group of neighbours along the depth, which share a word.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from gecore.backends.cpu.kernels.frame import Frame, WeightAddress
from gecore.backends.cpu.kernels.scope import Scope
from gecore.backends.cpu.kernels.tiling import Tiling, sum_dtype
from gecore.backends.cpu.language.dots import Dot
from gecore.backends.cpu.language.vector import Ptr, Val
from gecore.backends.weights import WeightPool
from gecore.ir import symbolic
from gecore.ir.dtypes import Array, DType
from gecore.ir.symbolic import Dim
from gecore.planning.elements import Load, Matrices
from gecore.planning.kernels import Contraction, extent, volume
from gecore.planning.memory import typical
from gecore.planning.options import FEW_ROWS


@dataclass(frozen=True)
class Grouping:
    """How the depth lies in a panel: in runs, each filled up with zeros to a multiple."""

    dot: Dot | None
    run: Dim
    multiple: int

    @property
    def group(self) -> int:
        return self.dot.group if self.dot else 1

    def padded(self, depth: Dim) -> Dim:
        """The room that whole runs take, or the start of the only one."""
        if self.run % self.multiple == 0 or not symbolic.below(self.run, depth):
            return symbolic.ceil_div(depth, self.multiple) * self.multiple
        return depth // self.run * self.padded(self.run)

    def step_length(self, kernel: Contraction) -> Dim:
        """The room that one step of the first depth axis takes."""
        return self.padded(volume(kernel.depth[1:])) if kernel.depth[1:] else 1


def can_be_grouped(kernel: Contraction, dot: Dot) -> bool:
    """Whether the right side can be packed for a dot instruction, whose sums must be the kernel's."""
    right = kernel.right
    if sum_dtype(kernel) is not dot.total:
        return False
    if isinstance(right, Matrices):
        return right.dtype in (dot.right, DType.I8) and isinstance(volume(kernel.depth), int) and right.array.size > 0
    return isinstance(right, Load) and right.dtype is dot.right is DType.BF16 and len(kernel.depth) == 1


@dataclass(frozen=True)
class _Form:
    width: int
    dtype: DType
    depth: int
    grouping: Grouping | None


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

    def __init__(self, frame: Frame, kernel: Contraction, tiling: Tiling, grouping: Grouping) -> None:
        assert isinstance(kernel.right, Matrices)
        array, depth, columns = kernel.right.array, volume(kernel.depth), kernel.right.array.shape[-1]
        if not isinstance(depth, int):  # a requirement makes it equal to the weights' own
            depth = array.shape[-2]
        grouped = grouping if grouping.dot else None
        earlier = [x for x in frame.weights.forms(array) if isinstance(x, _Form) and x.grouping == grouped]
        self.dtype = earlier[0].dtype if earlier else _stored_type(kernel, array, grouping.dot)
        self.kernel, self.width, self.grouping = kernel, tiling.width, grouping
        self.length, self.panels = grouping.padded(depth), -(-columns // tiling.width)
        assert isinstance(self.length, int)
        matrices = array.size // max(depth * columns, 1)
        self.bytes: int = matrices * self.panels * self.length * tiling.width * self.dtype.size
        form, shape = _Form(tiling.width, self.dtype, depth, grouped), (matrices, depth, columns)
        self.start = frame.pointer(WeightAddress(array, form, self.bytes, lambda x: _pack(x.reshape(shape), form)))

    def block(self, scope: Scope, panel: Val, first: Val, stop: Val) -> Ptr:
        """The part of a panel for steps `first` to `stop` of the first depth axis."""
        before = (scope.index(self.kernel.right.dims[0]) * self.panels + panel) * scope.index(self.length)
        each = self.grouping.step_length(self.kernel)
        return self.start.at((before + first * scope.index(each)) * self.width, self.dtype)


def _stored_type(kernel: Contraction, array: Array, dot: Dot | None) -> DType:
    """Narrow weights stream faster, but take time to widen. Those that were bfloat16 once lose nothing as such."""
    own, few_rows = DType.of(array.dtype), not symbolic.below(FEW_ROWS, volume(kernel.rows))
    if dot is not None:
        return own if symbolic.at_most(volume(kernel.rows), FEW_ROWS // 4) else dot.right
    return DType.BF16 if few_rows and _exact_in_bfloat16(array) else own


def _exact_in_bfloat16(array: Array) -> bool:
    if array.dtype != np.float32 or array.size < 1 << 14:
        return False
    parts = (array[..., :1, :], array)  # the first settles it for nearly all models
    return not any(np.bitwise_or.reduce(part.view(np.uint32), axis=None) & 0xFFFF for part in parts)


def _pack(matrices: Array, form: _Form) -> Array:
    (count, depth, columns), grouping = matrices.shape, form.grouping
    if grouping is None:
        steps = matrices[:, :, :, None]
    else:
        runs = matrices.reshape(count, -1, typical(grouping.run), columns)
        runs = np.pad(runs, [(0, 0), (0, 0), (0, -runs.shape[2] % grouping.multiple), (0, 0)])
        steps = runs.reshape(count, -1, grouping.group, columns).swapaxes(2, 3)
    (_, depth, _, group), width, whole = steps.shape, form.width, columns // form.width
    packed = np.zeros((count, math.ceil(columns / width), depth, width, group), form.dtype.numpy)
    packed[:, :whole] = steps[:, :, : whole * width].reshape(count, depth, whole, width, group).swapaxes(1, 2)
    packed[:, whole:, :, : columns % width] = steps[:, None, :, whole * width :]
    return packed


class PackedOnUse:
    """In scratch memory: one block of one panel at a time or, after `keep_whole`, all panels."""

    def __init__(self, frame: Frame, kernel: Contraction, tiling: Tiling, grouping: Grouping, block_depth: Dim) -> None:
        assert isinstance(kernel.right, Load)
        self.block_depth = block_depth
        self.frame, self.kernel, self.tiling, self.grouping = frame, kernel, tiling, grouping
        self.source, self.dtype = kernel.right, kernel.right.dtype
        self.whole: Ptr | None = None
        self.bytes = 0  # that stream past, and so are worth prefetching

    def _room(self, steps: Dim) -> Dim:
        """The elements for so many steps of the first depth axis. A transposed square may overhang."""
        depth = self.grouping.padded(steps * volume(self.kernel.depth[1:]))
        return (depth + self.tiling.lanes * self.grouping.group) * self.tiling.width

    def keep_whole(self, scope: Scope) -> None:
        """Pack all panels for the batch at hand, which `block` then only points into."""
        e, steps = self.frame.e, extent(self.kernel.depth[0])
        panels = symbolic.ceil_div(extent(self.kernel.column), self.tiling.width)
        size = panels * self._room(steps) * self.dtype.size
        self.whole, self.bytes = self.frame.scratch(size), typical(size)
        with e.loop(0, scope.index(panels)) as panel:
            self._fill(scope, self.block(scope, panel, e.index(0), e.index(0)), panel, e.index(0), scope.index(steps))

    def block(self, scope: Scope, panel: Val, first: Val, stop: Val) -> Ptr:
        """The part of a panel for steps `first` to `stop` of the first depth axis."""
        depth = self.kernel.depth
        if self.whole is not None:
            inside = first * scope.index(volume(depth[1:]) * self.tiling.width)
            return self.whole.at(panel * scope.index(self._room(extent(depth[0]))) + inside, self.dtype)
        memory = self.frame.scratch(self._room(self.block_depth) * self.dtype.size)
        self._fill(scope, memory, panel, first, stop)
        return memory

    def _fill(self, scope: Scope, memory: Ptr, panel: Val, first: Val, stop: Val) -> None:
        depth = self.kernel.depth
        by_columns = len(depth) == 1 and symbolic.stride_of(self.source.dims[0], depth[0]) == 1
        in_words = self.dtype.size * self.grouping.group >= 4 and self.dtype.is_float
        copy = self._transpose if by_columns and in_words else self._interleave if self.grouping.dot else self._copy
        copy(scope, memory, panel * self.tiling.width, first, stop)

    def _vectors(self, place: Scope, column: Val) -> list[Val]:
        """The panel's columns at one step of the depth. Those past the last are 0."""
        e, lanes, columns, vectors = self.frame.e, self.tiling.lanes, extent(self.kernel.column), []
        for offset in range(0, self.tiling.width, lanes):
            count = None if columns % self.tiling.width == 0 else place.index(columns) - (column + offset)
            vectors.append(
                e.splat(place.along(self.kernel.column, column + offset, lanes, count).load(self.source), lanes)
            )
        return vectors

    def _copy(self, scope: Scope, memory: Ptr, column: Val, first: Val, stop: Val) -> None:
        e, depth, next_step = self.frame.e, self.kernel.depth, self.frame.e.variable(memory)
        with e.loop(first, stop) as step, scope.at({depth[0]: step}).loops(depth[1:]) as place:
            for number, vector in enumerate(self._vectors(place, column)):
                e.store(next_step.get().at(number * self.tiling.lanes, self.dtype), vector)
            next_step.set(next_step.get().at(self.tiling.width, self.dtype))

    def _interleave(self, scope: Scope, memory: Ptr, column: Val, first: Val, stop: Val) -> None:
        """Two steps of bfloat16 to a word."""
        e, (depth,), multiple = self.frame.e, self.kernel.depth, self.grouping.multiple
        with e.loop(first, (stop + (multiple - 1)) & -multiple, 2) as step:
            halves = []
            for here in (step, step + 1):
                vectors = self._vectors(scope.at({depth: e.minimum(here, stop - 1)}), column)
                bits = (e.convert(e.bitcast(vector, DType.U16), DType.U32) for vector in vectors)
                halves.append([x if extent(depth) % multiple == 0 else e.select(here < stop, x, 0) for x in bits])
            words = memory.at((step - first) * self.tiling.width, self.dtype)
            for number, (low, high) in enumerate(zip(*halves)):
                e.store(words.at(number * self.tiling.lanes, DType.U32), low | high << 16)

    def _transpose(self, scope: Scope, memory: Ptr, column: Val, first: Val, stop: Val) -> None:
        """Each column is contiguous, as the keys of attention are: turn squares of words in registers."""
        e, kernel, lanes, (depth,) = self.frame.e, self.kernel, self.tiling.lanes, self.kernel.depth
        last, side = scope.index(extent(kernel.column) - 1), lanes * self.grouping.group
        whole = extent(depth) % side == 0 and self.block_depth % side == 0

        def words(start: Ptr, count: Val | None) -> Val:
            if self.grouping.dot is None:
                return e.load(start, self.dtype, side, count)
            return e.reinterpret(e.load(start, DType.U16, side, count), DType.U32)

        with e.loop(0, self.tiling.width, lanes) as offset, e.loop(first, stop, side) as step:
            places = (e.minimum(column + offset + lane, last) for lane in range(lanes))
            starts = [scope.at({kernel.column: place, depth: step}).address(self.source) for place in places]
            square = [words(start, None if whole else stop - step) for start in starts]
            corner = memory.at((step - first) * self.tiling.width + offset * self.grouping.group, self.dtype)
            for row, vector in enumerate(e.transpose(square)):
                e.store(corner.at(row * self.tiling.width, vector.dtype), vector)
