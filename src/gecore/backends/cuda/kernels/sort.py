"""Sorting: an element's rank is the count of those that come before it. That is stable, and needs no waiting.

Within a run of a line, all pairs are compared. If a line has several runs, a second launch counts by bisection in
each of the others.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from gecore.backends.cuda.kernels import elementwise
from gecore.backends.cuda.kernels.loops import width_for
from gecore.backends.cuda.kernels.program import COLUMNS, ROWS, Handover, Program, Val, Writer, type_name
from gecore.backends.cuda.kernels.scope import Scope
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Dim, Symbol
from gecore.planning.elements import Load
from gecore.planning.kernels import Sort, extent, flattened, volume

_HEIGHT, _WIDTH = 32, 128
_RUN = 2048  # a multiple of both
_RUNS_AT_ONCE = 16


def sort_writers(kernel: Sort) -> list[Writer]:
    if symbolic.at_most(extent(kernel.line), _RUN):
        return [partial(_write_short_sort, kernel=kernel)]
    runs = _Runs(kernel)
    return [runs.write_sort, runs.write_merge]


def _write_short_sort(program: Program, kernel: Sort) -> None:
    ours, rank = _ranked_in_run(program, kernel)
    place = program.convert(ours.indices[kernel.line], DType.I64)
    _at_rank(ours, kernel.rank, rank).store(kernel.target, place)


def _ranked_in_run(program: Program, kernel: Sort) -> tuple[Scope, Val]:
    """The place of this program's block of the elements of a line, and their ranks within their run."""
    length = extent(kernel.line)
    height, width = width_for(length, _HEIGHT), width_for(length, _WIDTH)
    block = Symbol.index("block", symbolic.ceil_div(length, height))
    line = Scope(program).program_at((*kernel.axes, block))
    ours = line.along(ROWS, (kernel.line,), height, line.index(block.dim * height))
    key, place = ours.value(kernel.body), ours.indices[kernel.line]
    counts = program.spread(program.constant(0, place.dtype), (height, width))
    with line.share(length, width, block.dim * height // _RUN * _RUN, _RUN) as start:
        others = line.columns((kernel.line,), width, start)
        is_earlier = f"{others.indices[kernel.line]} < {place}"
        precedes = _precedes(program, kernel, others.value(kernel.body), key, is_earlier)
        program.write(f"{counts} += ({others.existing(frozenset([COLUMNS]), precedes)}).to({type_name(place.dtype)})")
    return ours, _summed(program, counts)


class _Runs:
    """The sorted runs of all lines. Of each, only as many elements are kept as the whole line must give."""

    def __init__(self, kernel: Sort) -> None:
        self.kernel, self.length = kernel, extent(kernel.line)
        self.run = Symbol.index("run", symbolic.ceil_div(self.length, _RUN))
        self.place = Symbol.index("place in the run", symbolic.minimum(extent(kernel.rank), _RUN))
        axes = (*kernel.axes, self.run, self.place)
        self.key, self.origin = (
            Load(dtype, dims=(flattened(axes),), buffer=Handover(dtype, volume(axes)))
            for dtype in (kernel.body.dtype, DType.I64)
        )
        self.kept: Dim = symbolic.minimum(self.length - self.run.dim * _RUN, extent(self.place))

    def write_sort(self, program: Program) -> None:
        kernel = self.kernel
        ours, rank = _ranked_in_run(program, kernel)
        key, origin = ours.value(kernel.body), program.convert(ours.indices[kernel.line], DType.I64)
        scope = _at_rank(ours.at({self.run: ours.index(kernel.line.dim // _RUN)}), self.place, rank)
        scope.store(self.key, key)
        scope.store(self.origin, origin)

    def write_merge(self, program: Program) -> None:
        kernel, run, place = self.kernel, self.run, self.place
        height, width = width_for(extent(place), _HEIGHT), width_for(extent(run), _RUNS_AT_ONCE)
        block = Symbol.index("block", symbolic.ceil_div(extent(place), height))
        line = Scope(program).program_at((*kernel.axes, run, block))
        ours = line.along(ROWS, (place,), height, line.index(block.dim * height))
        ours = _only(ours, f"{ours.indices[place]} < {ours.index(self.kept)}")
        key, counts = ours.value(self.key), program.spread(program.constant(0, DType.I64), (height, width))
        with ours.sweep((run,), width) as others:
            # Within an element's own run, those that precede it are the ones before it.
            found = self._bisected(others, key, f"{others.indices[run]} < {ours.indices[run]}")
            is_own = f"{others.indices[run]} == {ours.indices[run]}"
            program.write(f"{counts} += tl.where({is_own}, {ours.indices[place]}, {found})")
        _at_rank(ours, kernel.rank, _summed(program, counts)).store(kernel.target, ours.value(self.origin))

    def _bisected(self, runs: Scope, key: Val, is_earlier: str) -> Val:
        """For each key and each of these runs, how many of its elements precede the key."""
        program, kept = runs.program, runs.index(self.kept)
        count = program.spread(program.constant(0, DType.I32), runs.shape)
        for bit in reversed(range(symbolic.bounds(extent(self.place))[1].bit_length())):
            probe = program.define(f"{count} + {(1 << bit) - 1}", DType.I32, count)
            is_kept = program.define(f"{probe} < {kept}", DType.BOOL, count)
            exists = program.define(str(runs.existing(count.axes, is_kept)), DType.BOOL, count)
            other = replace(runs.at({self.place: probe}), masks={ROWS: exists}).value(self.key)
            precedes = _precedes(program, self.kernel, other, key, is_earlier)
            count = program.define(f"tl.where({exists} & {precedes}, {probe} + 1, {count})", DType.I32, count)
        return count


def _summed(program: Program, counts: Val) -> Val:
    return program.define(f"tl.reduce({counts}, 1, combine_add, keep_dims=True)", counts.dtype, axes=[ROWS])


def _only(scope: Scope, condition: str) -> Scope:
    """The place of just those rows of the tile for which a condition holds."""
    rows = frozenset([ROWS])
    mask = scope.program.define(str(scope.existing(rows, Val(f"({condition})", DType.BOOL))), DType.BOOL, axes=rows)
    return replace(scope, masks={ROWS: mask})


def _at_rank(scope: Scope, axis: Symbol, rank: Val) -> Scope:
    """The place of the elements whose rank lies on an axis."""
    return _only(scope.at({axis: rank}), f"{rank} < {scope.program.number(extent(axis))}")


def _precedes(program: Program, kernel: Sort, x: Val, y: Val, is_earlier: str) -> Val:
    wins, loses = _before(program, kernel, x, y), _before(program, kernel, y, x)
    return program.define(f"{wins} | (~{loses} & ({is_earlier}))", DType.BOOL)


def _before(program: Program, kernel: Sort, x: Val, y: Val) -> Val:
    low, high = (y, x) if kernel.descending else (x, y)
    plainly = elementwise.apply(program, "lt", low, high)
    if not low.dtype.is_float:
        return plainly
    is_number = [elementwise.apply(program, "eq", side, side) for side in (low, high)]
    return program.define(f"{plainly} | ({is_number[0]} & ~{is_number[1]})", DType.BOOL, plainly)
