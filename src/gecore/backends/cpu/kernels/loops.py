"""Kernels of element-wise work, reductions, scans and scatters: how their loops are shared out."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import partial

from gecore.backends.cpu.kernels import squares
from gecore.backends.cpu.kernels.frame import CHUNK_CYCLES, Frame
from gecore.backends.cpu.kernels.rows import row_cycles, write_rows
from gecore.backends.cpu.kernels.scope import Scope, cycles, register_dtype
from gecore.backends.cpu.kernels.stage import (
    RUN_STEPS,
    Vectors,
    choose_vectors,
    combined,
    stage_cycles,
    start_total,
    vector_cycles,
    write_stage,
)
from gecore.backends.cpu.language import elementwise
from gecore.backends.cpu.language.vector import Ptr, Val
from gecore.ir import symbolic
from gecore.ir.symbolic import Dim, Symbol
from gecore.planning.kernels import Axes, Loops, Stage, extent, volume
from gecore.planning.memory import typical

_BAND_BYTES, _BAND_STEPS = 2048, 8  # of each row, and how many rows: runs that the prefetcher can follow


def write_loops(frame: Frame, kernel: Loops) -> None:
    """Write the kernel's code."""
    scope = Scope(frame)
    if len(kernel.stages) > 1:
        write_rows(scope, kernel, *frame.share(volume(kernel.outer), row_cycles(kernel, frame.target)))
        return
    (first,) = kernel.stages
    vectors, side = choose_vectors(first, frame.target), frame.target.vector_bytes // squares.ELEMENT_BYTES
    if first.serial:
        write_stage(scope, first, vectors, first.axes)
    elif reading := squares.reading_axis(first, side):
        _write_in_squares(scope, first, reading, side)
    elif vectors.axis is None or vectors.axis not in first.axes:
        with _shared_loops(scope, first.axes, stage_cycles(first, vectors, ())) as place:
            write_stage(place, first, vectors, ())
    elif _has_far_terms(first, vectors, vectors.axis):
        _write_in_bands(scope, first, vectors, vectors.axis)
    else:
        _write_in_blocks(scope, first, vectors, vectors.axis)


def _write_in_blocks(scope: Scope, stage: Stage, vectors: Vectors, axis: Symbol) -> None:
    """One stage, with its vector axis cut into blocks if that alone may be more than a chunk."""
    e, widest = scope.frame.e, vectors.widths[0]
    outer = tuple(other for other in stage.axes if other != axis)
    widest_cycles = vector_cycles(stage, vectors) * volume(stage.reduced) * (widest // vectors.widths[-1]) + 1
    length = (CHUNK_CYCLES // typical(widest_cycles) + 1) * widest
    if symbolic.at_most(extent(axis), length):
        with _shared_loops(scope, outer, stage_cycles(stage, vectors, (axis,))) as place:
            write_stage(place, stage, vectors, (axis,))
        return
    block = Symbol.index("block", symbolic.ceil_div(extent(axis), length))
    block_cycles = symbolic.ceil_div(symbolic.minimum(extent(axis), length), widest) * widest_cycles
    with _shared_loops(scope, (*outer, block), block_cycles) as place:
        start = place.indices[block] * length
        write_stage(place, stage, vectors, (axis,), (start, e.minimum(start + length, place.index(extent(axis)))))


def _has_far_terms(stage: Stage, vectors: Vectors, axis: Symbol) -> bool:
    """Whether a stage reduces down the columns of a wide matrix, where each step of a lane is on another page."""
    if stage.term is None or stage.running or not stage.reduced or axis != stage.axes[-1]:
        return False
    wide = typical(extent(axis)) * stage.term.dtype.size >= _BAND_BYTES and _BAND_BYTES // 8 % vectors.widths[0] == 0
    return wide and 2 * _BAND_STEPS < typical(volume(stage.reduced)) <= _BAND_STEPS * 8 * RUN_STEPS


def _write_in_bands(scope: Scope, stage: Stage, vectors: Vectors, axis: Symbol) -> None:
    """A few terms at a time for a whole block of columns, whose partial results wait in scratch memory."""
    assert stage.term is not None
    e, dtype, (*outer, _), (*others, last) = scope.frame.e, register_dtype(stage.term.dtype), stage.axes, stage.reduced
    length = _BAND_BYTES // max(dtype.size, 4)
    block, memory = (
        Symbol.index("block", symbolic.ceil_div(extent(axis), length)),
        scope.frame.scratch(length * dtype.size),
    )
    with _shared_loops(
        scope, (*outer, block), stage_cycles(stage, vectors, (axis,)) // symbolic.maximum(extent(block), 1)
    ) as place:
        start = place.indices[block] * length
        span, steps = (start, e.minimum(start + length, place.index(extent(axis)))), place.index(extent(last))

        def slot(vector: Scope) -> Ptr:
            return memory.at(vector.indices[axis] - start, dtype)

        def add_band(first: Val, vector: Scope) -> None:
            band = start_total(vector, stage, vector.lanes)
            with vector.loops((last,), {last: (first, e.minimum(first + _BAND_STEPS, steps))}) as step:
                band.set(combined(step, stage, band.get()))
            before = e.load(slot(vector), dtype, vector.lanes)
            e.store(slot(vector), elementwise.apply(e, stage.reducer, before, band.get()))

        def finish(vector: Scope) -> None:
            vector.finish(stage.target, stage.body, e.load(slot(vector), dtype, vector.lanes))

        place.vectors(axis, vectors.widths[-1:], lambda x: e.store(slot(x), start_total(x, stage, x.lanes).get()), span)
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
