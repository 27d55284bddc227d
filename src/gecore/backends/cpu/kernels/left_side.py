"""The left side of a contraction, which is read where it lies.

A convolution points a row at each tap of its window in turn, and at zeros where that falls into the padding.
So it needs no unfolded copy of its input.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from gecore.backends.cpu.kernels.frame import Frame
from gecore.backends.cpu.kernels.scope import Scope, inside
from gecore.backends.cpu.language.vector import Ptr
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Dim, Symbol
from gecore.planning.elements import Load, Padded
from gecore.planning.kernels import Contraction, extent, volume
from gecore.planning.memory import typical


def left_load(kernel: Contraction) -> Load:
    load = kernel.left.operands[0] if isinstance(kernel.left, Padded) else kernel.left
    assert isinstance(load, Load)
    return load


def run_stride(kernel: Contraction) -> Dim | None:
    """The distance between the elements of a run, which is the last depth axis. None unless a pointer can step it."""
    if not kernel.depth:
        return None
    last = kernel.depth[-1]
    if extent(last) == 1:
        return 1
    stride = symbolic.stride_of(left_load(kernel).dims[0], last)
    if isinstance(kernel.left, Padded):
        within_padding = any(last in symbolic.symbols_of(position) for position in kernel.left.dims)
        return 1 if stride == 1 and isinstance(extent(last), int) and not within_padding else None
    return stride if stride is not None and all(x.extent is None for x in symbolic.symbols_of(stride)) else None


def with_runs(kernel: Contraction) -> Contraction:
    """Where the last depth axis is no run, add a unit one."""
    return kernel if run_stride(kernel) is not None else replace(kernel, depth=(*kernel.depth, Symbol.index("unit", 1)))


def is_one_run(kernel: Contraction) -> bool:
    """Whether the left side steps evenly through all the depth axes, which only the right side tells apart."""
    strides = [symbolic.stride_of(left_load(kernel).dims[0], axis) for axis in kernel.depth]
    if isinstance(kernel.left, Padded) or (last := strides[-1]) is None:
        return False
    return all(stride == last * volume(kernel.depth[place + 1 :]) for place, stride in enumerate(strides))


class LeftSide:
    def __init__(self, frame: Frame, kernel: Contraction) -> None:
        self.frame, self.kernel, self.load = frame, kernel, left_load(kernel)

    def pointer(self, place: Scope) -> Ptr:
        """To the element at this row and depth, from which the rest of its run follows."""
        return self._unless_padding(place, place.address(self.load))

    def runs(self, rows: Sequence[Scope]) -> Callable[[Scope], list[Ptr]]:
        """A function that gives each row's `pointer` at a place along the depth. What rows share is worked out once."""
        (offset,), depth = self.load.dims, self.kernel.depth
        further = offset - symbolic.substitute(offset, dict.fromkeys(depth, 0))
        if not symbolic.symbols_of(further).isdisjoint((*self.kernel.batch, *self.kernel.rows)):
            return lambda step: [self.pointer(row.at(step.indices)) for row in rows]
        starts = [row.address(replace(self.load, dims=(offset - further,))) for row in rows]
        return lambda step: [
            self._unless_padding(row.at(step.indices), start.at(step.index(further), self.load.dtype))
            for row, start in zip(rows, starts, strict=True)
        ]

    def _unless_padding(self, place: Scope, pointer: Ptr) -> Ptr:
        e, left = self.frame.e, self.kernel.left
        if not isinstance(left, Padded):
            return pointer
        valid = e.const(True, DType.BOOL)
        for position, size in zip(left.dims, left.extents, strict=True):
            valid = valid & inside(place, position, size)
        return e.select(valid, pointer, self.frame.zeros(self.load.dtype, typical(extent(self.kernel.depth[-1]))))
