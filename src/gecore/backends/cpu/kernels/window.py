"""Pooling and depthwise convolution.

Vectors run along the channels. A group of neighbouring outputs is computed together, so that each input is
loaded once for all the outputs that it reaches. Only groups at the border check their loads.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from functools import partial

from gecore.backends.cpu.kernels.frame import Frame
from gecore.backends.cpu.kernels.scope import Scope, cycles, inside, register_dtype
from gecore.backends.cpu.language import elementwise
from gecore.backends.cpu.language.vector import Val, Variable
from gecore.ir import symbolic
from gecore.ir.symbolic import Symbol
from gecore.ops import primitives as p
from gecore.planning.elements import Load, Padded, walk
from gecore.planning.kernels import Window, extent, volume
from gecore.planning.memory import typical

_LONGEST_GROUP = 8
_MOST_UNROLLED_TAPS = 16


def write_window(frame: Frame, kernel: Window) -> None:
    """Write the kernel's code."""
    _Writer(frame, kernel).write()


class _Writer:
    def __init__(self, frame: Frame, kernel: Window) -> None:
        assert isinstance(kernel.source, Padded) and isinstance(kernel.source.operands[0], Load)
        self.frame, self.e, self.kernel = frame, frame.e, kernel
        self.source, self.load = kernel.source, kernel.source.operands[0]
        self.dtype = register_dtype(self.load.dtype)
        self.lanes = frame.target.vector_bytes // max(self.dtype.size, 4)
        self.identity = p.identity(kernel.reducer, self.dtype)
        self.padding = self.e.stack(frame.target.vector_bytes)
        self.e.store(self.padding, self.e.const(self.identity, self.load.dtype, self.lanes))
        width, self.length = extent(kernel.width), _LONGEST_GROUP
        if isinstance(width, int):
            self.length = -(-width // -(-width // _LONGEST_GROUP))
            self.length = min(range(self.length, self.length // 2, -1), key=lambda length: -width % length)
        taps = typical(extent(kernel.taps[-1]))
        self.unrolled_taps = taps if taps <= _MOST_UNROLLED_TAPS else 1

    def write(self) -> None:
        e, kernel, scope = self.e, self.kernel, Scope(self.frame)
        group = Symbol.index("group", symbolic.ceil_div(extent(kernel.width), self.length))
        vectors = symbolic.ceil_div(extent(kernel.channel), self.lanes) * self.length
        each = vectors * (volume(kernel.taps) // 2 + cycles(walk([kernel.body])) + 1)
        with e.loop(*self.frame.share(volume((*kernel.rows, group)), each)) as unit:
            scope = scope.unflattened((*kernel.rows, group), unit)
            first = scope.indices[group] * self.length
            last = first + (self.length - 1)
            interior = (
                self.reaches_input(scope, first, e.index(0))
                & self.reaches_input(scope, last, scope.index(extent(kernel.taps[-1]) - 1))
                & (last < scope.index(extent(kernel.width)))
            )
            with e.branch(interior) as blocks:
                for block, checked in zip(blocks, (False, True)):
                    with block:
                        scope.vectors(kernel.channel, [self.lanes], partial(self.write_group, first, checked))

    def reaches_input(self, scope: Scope, output: Val, tap: Val) -> Val:
        place = scope.at({self.kernel.width: output, self.kernel.taps[-1]: tap})
        return inside(place, self.source.dims[-1], self.source.extents[-1])

    def taps_inside(self, scope: Scope, axis: int) -> tuple[Val, Val]:
        """The taps along a spatial axis that miss the padding. A window may be far larger than its input."""
        e, tap, position = self.e, self.kernel.taps[axis], self.source.dims[axis]
        dilation = symbolic.stride_of(position, tap)
        assert isinstance(dilation, int)
        start = scope.at({tap: e.index(0)}).index(position)
        first, stop = (
            (e.maximum(scope.index(edge) - start, 0) + (dilation - 1)) // dilation
            for edge in (0, self.source.extents[axis])
        )
        return first, e.minimum(stop, scope.index(extent(tap)))

    def write_group(self, first: Val, checked: bool, scope: Scope) -> None:
        e, kernel = self.e, self.kernel
        totals = [e.variable(e.const(self.identity, self.dtype, self.lanes)) for _ in range(self.length)]
        with contextlib.ExitStack() as stack:
            taps = scope
            for axis, tap in enumerate(kernel.taps[:-1]):
                taps = taps.at({tap: stack.enter_context(e.loop(*self.taps_inside(scope, axis)))})
            span = e.index(0), scope.index(extent(kernel.taps[-1]))
            if checked and self.unrolled_taps == 1:
                ends = (scope.at({kernel.width: output}) for output in (first + (self.length - 1), first))
                (earliest, _), (_, latest) = (self.taps_inside(end, -1) for end in ends)
                span = earliest, latest
            start = stack.enter_context(e.loop(*span, self.unrolled_taps))
            self.write_taps(taps, first, start, totals, checked)
        ragged = checked and extent(kernel.width) % self.length != 0
        for step, total in enumerate(totals):
            with e.when(first + step < scope.index(extent(kernel.width))) if ragged else contextlib.nullcontext():
                scope.at({kernel.width: first + step}).finish(kernel.target, kernel.body, total.get())

    def write_taps(self, scope: Scope, first: Val, start: Val, totals: list[Variable[Val]], checked: bool) -> None:
        """One row of the window, for each output of the group."""
        e, kernel, tap = self.e, self.kernel, self.kernel.taps[-1]
        if self.unrolled_taps > 1:
            start = e.index(0)
        weights = [
            e.convert(scope.at({tap: start + t}).value(kernel.weight), self.dtype)
            for t in range(self.unrolled_taps)
            if kernel.weight is not None
        ]
        readers: dict[int, list[tuple[int, int]]] = defaultdict(list)  # of each input: (output, tap)
        stride, dilation = (symbolic.stride_of(self.source.dims[-1], axis) for axis in (kernel.width, tap))
        assert isinstance(stride, int) and isinstance(dilation, int)
        for step in range(self.length):
            for t in range(self.unrolled_taps):
                readers[step * stride + t * dilation].append((step, t))
        for _, pairs in sorted(readers.items()):
            # The first output that reads an input exists if any does, and the load's offset holds only for those.
            output, at_tap = first + pairs[0][0], start + pairs[0][1]
            place = scope.at({kernel.width: output, tap: at_tap})
            if checked:
                valid = self.reaches_input(scope, output, at_tap) & (output < scope.index(extent(kernel.width)))
                x = place.load_if(valid, self.load, self.padding)
            else:
                x = place.load(self.load)
            x = e.convert(x, self.dtype)
            for step, t in pairs:
                total = totals[step].get()
                totals[step].set(
                    e.fma(x, weights[t], total) if weights else elementwise.apply(e, kernel.reducer, total, x)
                )
