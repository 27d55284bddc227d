"""Kernels of element-wise work, reductions, scans and scatters."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from gecore.backends.cpu.kernels import squares
from gecore.backends.cpu.kernels.frame import CHUNK_CYCLES, Frame
from gecore.backends.cpu.kernels.scope import CHAINS, Scope, cycles, is_costly, lane_stride, register_dtype
from gecore.backends.cpu.language import elementwise
from gecore.backends.cpu.language.vector import Ptr, Val, Variable
from gecore.backends.cpu.target import Target
from gecore.ir import symbolic
from gecore.ir.symbolic import Dim, Symbol
from gecore.ops import primitives as p
from gecore.planning.elements import Apply, Element, Load, Lookup, symbols_in, walk
from gecore.planning.kernels import Axes, Loops, Stage, extent, volume
from gecore.planning.memory import typical

_RUN_STEPS = 512  # about how many terms one lane of a long sum takes before it starts afresh
_BAND_BYTES, _BAND_STEPS = 2048, 8  # of each row, and how many rows: runs that the prefetcher can follow
_Spans = Mapping[Symbol, tuple[Val, Val]]


@dataclass(frozen=True)
class _Vectors:
    """The axis of a stage that vectors run along, if any, and their widths from the widest down."""

    axis: Symbol | None
    widths: tuple[int, ...]


def write_loops(frame: Frame, kernel: Loops) -> None:
    """Write the kernel's code."""
    scope = Scope(frame)
    if len(kernel.stages) > 1:
        with _shared_loops(scope, kernel.outer, row_cycles(kernel, frame.target)) as row:
            write_row(row, kernel)
        return
    (first,) = kernel.stages
    vectors, side = _choose_vectors(first, frame.target), frame.target.vector_bytes // squares.ELEMENT_BYTES
    if first.serial:
        _write_stage(scope, first, vectors, first.axes)
    elif reading := squares.reading_axis(first, side):
        _write_in_squares(scope, first, reading, side)
    elif vectors.axis is None or vectors.axis not in first.axes:
        with _shared_loops(scope, first.axes, _cycles(first, vectors, ())) as place:
            _write_stage(place, first, vectors, ())
    elif _has_far_terms(first, vectors, vectors.axis):
        _write_in_bands(scope, first, vectors, vectors.axis)
    else:
        _write_in_blocks(scope, first, vectors, vectors.axis)


def write_row(scope: Scope, kernel: Loops) -> None:
    """All stages, at one step of the outer loops."""
    for stage in kernel.stages:
        _write_stage(scope, stage, _choose_vectors(stage, scope.frame.target), stage.axes)


def row_cycles(kernel: Loops, target: Target) -> Dim:
    """Roughly how long one step of the outer loops takes."""
    return symbolic.total(_cycles(stage, _choose_vectors(stage, target), stage.axes) for stage in kernel.stages)


def _write_in_blocks(scope: Scope, stage: Stage, vectors: _Vectors, axis: Symbol) -> None:
    """One stage, with its vector axis cut into blocks if that alone may be more than a chunk."""
    e, widest = scope.frame.e, vectors.widths[0]
    outer = tuple(other for other in stage.axes if other != axis)
    vector_cycles = cycles(stage.inputs) * volume(stage.reduced) * (widest // vectors.widths[-1]) + 1
    length = (CHUNK_CYCLES // typical(vector_cycles) + 1) * widest
    if symbolic.at_most(extent(axis), length):
        with _shared_loops(scope, outer, _cycles(stage, vectors, (axis,))) as place:
            _write_stage(place, stage, vectors, (axis,))
        return
    block = Symbol.index("block", symbolic.ceil_div(extent(axis), length))
    block_cycles = symbolic.ceil_div(symbolic.minimum(extent(axis), length), widest) * vector_cycles
    with _shared_loops(scope, (*outer, block), block_cycles) as place:
        start = place.indices[block] * length
        _write_stage(place, stage, vectors, (axis,), (start, e.minimum(start + length, place.index(extent(axis)))))


def _has_far_terms(stage: Stage, vectors: _Vectors, axis: Symbol) -> bool:
    """Whether a stage reduces down the columns of a wide matrix, where each step of a lane is on another page."""
    if stage.term is None or stage.running or not stage.reduced or axis != stage.axes[-1]:
        return False
    wide = typical(extent(axis)) * stage.term.dtype.size >= _BAND_BYTES and _BAND_BYTES // 8 % vectors.widths[0] == 0
    return wide and 2 * _BAND_STEPS < typical(volume(stage.reduced)) <= _BAND_STEPS * 8 * _RUN_STEPS


def _write_in_bands(scope: Scope, stage: Stage, vectors: _Vectors, axis: Symbol) -> None:
    """A few terms at a time for a whole block of columns, whose partial results wait in scratch memory."""
    assert stage.term is not None
    e, dtype, (*outer, _), (*others, last) = scope.frame.e, register_dtype(stage.term.dtype), stage.axes, stage.reduced
    length = _BAND_BYTES // max(dtype.size, 4)
    block, memory = (
        Symbol.index("block", symbolic.ceil_div(extent(axis), length)),
        scope.frame.scratch(length * dtype.size),
    )
    with _shared_loops(
        scope, (*outer, block), _cycles(stage, vectors, (axis,)) // symbolic.maximum(extent(block), 1)
    ) as place:
        start = place.indices[block] * length
        span, steps = (start, e.minimum(start + length, place.index(extent(axis)))), place.index(extent(last))

        def slot(vector: Scope) -> Ptr:
            return memory.at(vector.indices[axis] - start, dtype)

        def add_band(first: Val, vector: Scope) -> None:
            band = _start(vector, stage, vector.lanes)
            with vector.loops((last,), {last: (first, e.minimum(first + _BAND_STEPS, steps))}) as step:
                band.set(_combined(step, stage, band.get()))
            before = e.load(slot(vector), dtype, vector.lanes)
            e.store(slot(vector), elementwise.apply(e, stage.reducer, before, band.get()))

        def finish(vector: Scope) -> None:
            vector.finish(stage.target, stage.body, e.load(slot(vector), dtype, vector.lanes))

        place.vectors(axis, vectors.widths[-1:], lambda x: e.store(slot(x), _start(x, stage, x.lanes).get()), span)
        with place.loops(tuple(others)) as here, e.loop(0, steps, _BAND_STEPS) as first:
            here.vectors(axis, vectors.widths, partial(add_band, first), span)
        place.vectors(axis, vectors.widths[-1:], finish, span)


def _write_in_squares(scope: Scope, stage: Stage, reading: Symbol, side: int) -> None:
    """The shorter of the two axes is the inner one, so that its side of the work walks through memory in order."""
    row = Symbol.index("square_row", symbolic.ceil_div(extent(reading), side))
    column = Symbol.index("square_column", symbolic.ceil_div(extent(stage.axes[-1]), side))
    grid = sorted((row, column), key=lambda axis: -typical(extent(axis)))
    outer = (axis for axis in stage.axes[:-1] if axis != reading)
    with _shared_loops(scope, (*outer, *grid), side * (cycles(stage.inputs) + 4)) as place:
        squares.write_square(place, stage, reading, place.indices[row] * side, place.indices[column] * side, side)


def _cycles(stage: Stage, vectors: _Vectors, axes: Axes) -> Dim:
    steps = [
        symbolic.ceil_div(extent(a), vectors.widths[-1]) if a == vectors.axis else extent(a)
        for a in axes + stage.reduced
    ]
    return symbolic.product(steps) * cycles(stage.inputs) + (16 if stage.reduced else 2)


@contextlib.contextmanager
def _shared_loops(scope: Scope, axes: Axes, cycles_each: Dim) -> Iterator[Scope]:
    """This call's share of nested loops. Only the last index is stepped; the others are worked out when it wraps."""
    e = scope.frame.e
    begin, end = scope.frame.share(volume(axes), cycles_each)
    if len(axes) < 2:
        with e.loop(begin, end) as step:
            yield scope.unflattened(axes, step)
        return
    position = e.variable(begin)
    with e.forever() as leave:
        flat = position.get()
        leave(flat >= end)
        start = scope.unflattened(axes, flat)
        first = start.indices[axes[-1]]
        run = e.minimum(end - flat, scope.index(extent(axes[-1])) - first)
        with e.loop(first, first + run) as step:
            yield start.at({axes[-1]: step})
        position.set(flat + run)


def _choose_vectors(stage: Stage, target: Target) -> _Vectors:
    """The axis along which the stage takes the fewest steps, counting a load of scattered lanes as one step each."""
    elements = [*stage.inputs, stage.target]
    lanes = target.vector_bytes // max(
        4, min(element.dtype.size for element in elements if element.dims or element.operands)
    )
    terms = list(walk([stage.term])) if stage.term is not None else []
    finishing = [*walk([stage.body]), stage.target]

    def steps(part: list[Element], axis: Symbol | None) -> float:
        if axis is None:
            return cycles(part)
        scattered = sum(_is_scattered(element, axis, lanes) for element in part)
        size = max(typical(extent(axis)), 1)
        return (cycles(part) + scattered * min(lanes, size) * 1.5) * -(-size // lanes) / size

    def cost(axis: Symbol | None) -> float:
        across_lanes = axis in stage.reduced
        finish = steps(finishing, None) + 8 if across_lanes else steps(finishing, axis)
        return steps(terms, axis) * typical(volume(stage.reduced)) + finish

    candidates = [*reversed(stage.axes), *([] if stage.running else reversed(stage.reduced))]
    if stage.serial:  # steps along an axis that no index depends on cannot collide
        candidates = [axis for axis in candidates if _is_whole_in_target(stage, axis)]
    axis = min([*candidates, None], key=cost)
    if axis is None:
        return _Vectors(None, (1,))
    while lanes > 2 and symbolic.at_most(extent(axis), lanes // 2):
        lanes //= 2
    # Sums wait for one another, and so do the steps of a costly function.
    waits = bool(stage.reduced) or any(map(is_costly, finishing))
    chained = waits and cycles(terms or finishing) < 48 and not any(_is_scattered(x, axis, lanes) for x in elements)
    return _Vectors(axis, (lanes * CHAINS, lanes) if chained and typical(extent(axis)) >= lanes * CHAINS else (lanes,))


def _is_whole_in_target(stage: Stage, axis: Symbol) -> bool:
    chosen = any(axis in symbols_in(index) for index in stage.target.operands[1:])
    return not chosen and symbolic.stride_of(stage.destination.dims[0], axis) == 1


def _is_scattered(element: Element, axis: Symbol, lanes: int) -> bool:
    if isinstance(element, Lookup):
        return any(axis in symbols_in(index) for index in element.operands[1:])
    return isinstance(element, Load) and lane_stride(element.dims[0], axis, lanes) not in (0, 1)


def _write_stage(
    scope: Scope, stage: Stage, vectors: _Vectors, axes: Axes, span: tuple[Val, Val] | None = None
) -> None:
    """The loops over those of a stage's `axes` that are still open, and all inside them."""
    axis = vectors.axis
    with scope.loops(tuple(other for other in axes if other != axis)) as place:
        if axis is None:
            _write_in_lanes(place, stage)
        elif axis in stage.reduced:
            total = _in_runs(place, stage, vectors, partial(_across_lanes, place, stage, vectors, axis))
            place.finish(stage.target, stage.body, total)
        else:
            with _if_any(place, (axis,)):
                place.hoist([stage.body])
                place.vectors(axis, vectors.widths, lambda vector: _write_in_lanes(vector, stage), span)


def _if_any(scope: Scope, axes: Axes) -> contextlib.AbstractContextManager[None]:
    """Guards what is hoisted out of loops that may take no step, when its loads may not exist."""
    steps = volume(axes)
    return contextlib.nullcontext() if symbolic.below(0, steps) else scope.frame.e.when(scope.index(steps) > 0)


def _start(scope: Scope, stage: Stage, lanes: int) -> Variable[Val]:
    assert stage.term is not None
    dtype = register_dtype(stage.term.dtype)
    return scope.frame.e.variable(scope.frame.e.const(p.identity(stage.reducer, dtype), dtype, lanes))


def _combined(scope: Scope, stage: Stage, before: Val) -> Val:
    """A partial result with one more term."""
    e, term = scope.frame.e, stage.term
    assert term is not None
    sums_floats = stage.reducer == "add" and term.dtype.is_float and term.dtype is before.dtype
    if sums_floats and isinstance(term, Apply) and term.op == "mul":
        return e.fma(scope.value(term.operands[0]), scope.value(term.operands[1]), before)
    # In this order the next step waits for one instruction less of a maximum.
    return elementwise.apply(e, stage.reducer, e.convert(scope.value(term), before.dtype), before)


def _write_in_lanes(scope: Scope, stage: Stage) -> None:
    """Each lane is an element of the result."""
    if stage.term is None:
        scope.store(stage.target, scope.value(stage.body))
        return

    def reduce(spans: _Spans) -> Val:
        total = _start(scope, stage, scope.lanes)
        with scope.loops(stage.reduced, spans) as step:
            total.set(_combined(step, stage, total.get()))
            if stage.running:
                step.finish(stage.target, stage.body, total.get())
        return total.get()

    if stage.running:
        reduce({})
    else:
        scope.finish(stage.target, stage.body, _in_runs(scope, stage, _Vectors(None, (1,)), reduce))


def _in_runs(scope: Scope, stage: Stage, vectors: _Vectors, reduce: Callable[[_Spans], Val]) -> Val:
    """The whole reduction. A long sum of floats is a sum of short ones, or it would round its late terms away."""
    assert stage.term is not None
    e, widest = scope.frame.e, vectors.widths[0]
    if stage.reducer != "add" or not stage.term.dtype.is_float:
        return reduce({})
    if symbolic.at_most(volume(stage.reduced), 4 * _RUN_STEPS * widest):
        return reduce({})
    axis = max(stage.reduced, key=lambda axis: typical(extent(axis)))
    others = max(typical(volume(tuple(other for other in stage.reduced if other != axis))), 1)
    length = max(_RUN_STEPS // others, 1) * (widest if axis == vectors.axis else 1)
    total, end = _start(scope, stage, scope.lanes), scope.index(extent(axis))
    with e.loop(0, end, length) as start:
        part = reduce({axis: (start, e.minimum(start + length, end))})
        total.set(total.get() + part)
    return total.get()


def _across_lanes(scope: Scope, stage: Stage, vectors: _Vectors, axis: Symbol, spans: _Spans) -> Val:
    """A reduction in which the lanes hold partial results of one element."""
    e = scope.frame.e
    partials = {width: _start(scope, stage, width) for width in vectors.widths}

    def accumulate(vector: Scope) -> None:
        before = partials[vector.lanes].get()
        after, mask = _combined(vector, stage, before), vector.mask
        partials[vector.lanes].set(after if mask is None else e.select(mask, after, before))

    def combine(a: Val, b: Val) -> Val:
        return elementwise.apply(e, stage.reducer, a, b)

    assert stage.term is not None
    others = tuple(other for other in stage.reduced if other != axis)
    with _if_any(scope, stage.reduced), scope.loops(others, spans) as step:
        step.hoist([stage.term])
        step.vectors(axis, vectors.widths, accumulate, spans.get(axis))
    total = partials[vectors.widths[0]].get()
    for width in vectors.widths[1:]:
        while total.lanes > width:
            half = total.lanes // 2
            total = combine(*(e.shuffle(total, None, range(start, start + half)) for start in (0, half)))
        if extent(axis) % vectors.widths[0] != 0:
            total = combine(total, partials[width].get())
    return e.fold_lanes(total, combine)
