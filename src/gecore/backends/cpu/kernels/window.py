"""Pooling, and convolutions that are depthwise or have small groups.

Vectors run along the channels. A group of neighbouring outputs is computed together, so that each input is
loaded once for all the outputs that it reaches. Only groups at the border check their loads and, where
the width is known, they get code of their own that has nothing to check.
"""

from __future__ import annotations

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from gecore.backends.cpu.kernels.frame import Frame
from gecore.backends.cpu.kernels.scope import Scope, cycles, inside, register_dtype
from gecore.backends.cpu.language import elementwise
from gecore.backends.cpu.language.vector import Val, Variable
from gecore.ir import symbolic
from gecore.ir.symbolic import Dim, Symbol
from gecore.ops import primitives as p
from gecore.planning.elements import Load, Padded, walk
from gecore.planning.kernels import Window, extent, volume
from gecore.planning.memory import typical

_LONGEST_GROUP = 8
_MOST_UNROLLED_TAPS = 16
_MOST_KNOWN_BORDERS = 2
_Span = tuple[Val, Val]


def write_window(frame: Frame, kernel: Window) -> None:
    """Write the kernel's code."""
    slider = Slider(frame, kernel)
    group = Symbol.index("group", slider.groups)
    each = symbolic.ceil_div(extent(kernel.channel), slider.lanes) * slider.length * slider.vector_cycles
    with frame.e.loop(*frame.share(volume((*kernel.rows, group)), each)) as unit:
        scope = Scope(frame).unflattened((*kernel.rows, group), unit)
        slider.write_group(scope, scope.indices[group])


class Slider:
    """Writes the code for one group of outputs."""

    def __init__(self, frame: Frame, kernel: Window) -> None:
        assert isinstance(kernel.source, Padded) and isinstance(kernel.source.operands[0], Load)
        self.frame, self.e, self.kernel = frame, frame.e, kernel
        self.source, self.load = kernel.source, kernel.source.operands[0]
        self.dtype = register_dtype(self.load.dtype)
        self.members = typical(extent(kernel.member)) if kernel.member else 1
        self.lanes = max(frame.target.vector_bytes // max(self.dtype.size, 4), self.members)
        self.identity = p.identity(kernel.reducer, self.dtype)
        self.padding = self.e.stack(self.lanes * self.dtype.size)
        self.e.store(self.padding, self.e.const(self.identity, self.load.dtype, self.lanes))
        width, self.length = extent(kernel.width), _LONGEST_GROUP
        if isinstance(width, int):
            self.length = -(-width // -(-width // _LONGEST_GROUP))
            self.length = min(range(self.length, self.length // 2, -1), key=lambda length: -width % length)
        taps = typical(extent(kernel.taps[-1]))
        self.unrolled_taps = taps if taps <= _MOST_UNROLLED_TAPS else 1
        self.groups = symbolic.ceil_div(width, self.length)
        self.vector_cycles = kernel.terms // 2 + cycles(walk([kernel.body])) + 1

    def write_group(self, scope: Scope, group: Val, channels: _Span | None = None) -> None:
        """The scope has the indices of the rows."""
        e, kernel, first = self.e, self.kernel, group * self.length
        rows = [self.taps_inside(scope, axis) for axis in range(len(kernel.taps) - 1)]

        def write(first: Val, checked: bool) -> None:
            scope.vectors(kernel.channel, [self.lanes], partial(self.write_vector, rows, first, checked), channels)

        if (borders := self.known_borders()) is not None:
            cases = {border: partial(write, e.index(border * self.length), True) for border in borders}
            e.switch(group, cases, partial(write, first, False) if len(borders) != self.groups else None)
            return
        last = first + (self.length - 1)
        interior = (
            self.reaches_input(scope, first, e.index(0))
            & self.reaches_input(scope, last, scope.index(extent(kernel.taps[-1]) - 1))
            & (last < scope.index(extent(kernel.width)))
        )
        e.either(interior, partial(write, first, False), partial(write, first, True))

    def known_borders(self) -> list[int] | None:
        """The groups that reach into the padding or past the last output, if they are known now and are few."""
        width, taps = extent(self.kernel.width), extent(self.kernel.taps[-1])
        sizes = (width, self.source.extents[-1], self.position(0, 0))
        if taps != self.unrolled_taps or not isinstance(self.groups, int) or not all(isinstance(x, int) for x in sizes):
            return None

        def is_border(group: int) -> bool:
            first, last = group * self.length, (group + 1) * self.length - 1
            return (
                last >= typical(width)
                or not self.is_inside(first, 0)
                or not self.is_inside(last, self.unrolled_taps - 1)
            )

        ends = {*range(self.groups)[: _MOST_KNOWN_BORDERS + 1], *range(self.groups)[-_MOST_KNOWN_BORDERS - 1 :]}
        borders = sorted(filter(is_border, ends))
        return borders if len(borders) <= _MOST_KNOWN_BORDERS else None

    def position(self, output: int, tap: int) -> Dim:
        return symbolic.substitute(self.source.dims[-1], {self.kernel.width: output, self.kernel.taps[-1]: tap})

    def is_inside(self, output: int, tap: int) -> bool:
        """Where all sizes along the width are known."""
        return 0 <= typical(self.position(output, tap)) < typical(self.source.extents[-1])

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

    def write_vector(self, rows: Sequence[_Span], first: Val, checked: bool, scope: Scope) -> None:
        e, kernel, count = self.e, self.kernel, self.length
        if first.constant is not None and isinstance(width := extent(kernel.width), int):
            count = min(count, width - int(first.constant))
        totals = [e.variable(e.const(self.identity, self.dtype, self.lanes)) for _ in range(count)]
        with contextlib.ExitStack() as stack:
            taps = scope.at({tap: stack.enter_context(e.loop(*span)) for tap, span in zip(kernel.taps, rows)})
            span = e.index(0), scope.index(extent(kernel.taps[-1]))
            if checked and self.unrolled_taps == 1:
                ends = (scope.at({kernel.width: output}) for output in (first + (self.length - 1), first))
                (earliest, _), (_, latest) = (self.taps_inside(end, -1) for end in ends)
                span = earliest, latest
            start = stack.enter_context(e.loop(*span, self.unrolled_taps))
            for member in range(self.members):
                self.write_taps(taps, first, start, totals, checked, member)
        ragged = checked and first.constant is None and extent(kernel.width) % self.length != 0
        for step, total in enumerate(totals):
            with e.when(first + step < scope.index(extent(kernel.width))) if ragged else contextlib.nullcontext():
                scope.at({kernel.width: first + step}).finish(kernel.target, kernel.body, total.get())

    def write_taps(
        self, scope: Scope, first: Val, start: Val, totals: list[Variable[Val]], checked: bool, member: int
    ) -> None:
        """One row of the window, for each output of the group and one member of each group of channels."""
        e, kernel, tap = self.e, self.kernel, self.kernel.taps[-1]
        scope = scope.at({kernel.member: e.index(member)}) if kernel.member else scope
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
        for step, t in itertools.product(range(len(totals)), range(self.unrolled_taps)):
            if first.constant is None or self.is_inside(int(first.constant) + step, t):
                readers[step * stride + t * dilation].append((step, t))
        for _, pairs in sorted(readers.items()):
            # The first output that reads an input exists if any does, and the load's offset holds only for those.
            output, at_tap = first + pairs[0][0], start + pairs[0][1]
            place = scope.at({kernel.width: output, tap: at_tap})
            if checked and first.constant is None:
                valid = self.reaches_input(scope, output, at_tap) & (output < scope.index(extent(kernel.width)))
                x = place.load_if(valid, self.load, self.padding)
            else:
                x = place.load(self.load)
            x = e.convert(x, self.dtype)
            if kernel.member:
                lanes = [lane - lane % self.members + member for lane in range(self.lanes)]
                x = e.shuffle(e.splat(x, self.lanes), None, lanes)
            for step, t in pairs:
                total = totals[step].get()
                totals[step].set(
                    e.fma(x, weights[t], total) if weights else elementwise.apply(e, kernel.reducer, total, x)
                )
