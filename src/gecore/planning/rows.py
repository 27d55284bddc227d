"""Joining reductions and the element-wise work around them into kernels that finish one row at a time.

This is all that softmax and the normalisations need: their stages share the loops over the rows, and what
passes between them never leaves the cache.
"""

from __future__ import annotations

from dataclasses import replace

from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim, Symbol
from gecore.planning.elements import Read, substitution
from gecore.planning.kernels import Loops, Stage, extent, volume

# Rows longer than this do not stay in the cache, and are better split between threads.
_LONGEST_ROW = 1 << 16
# Shorter rows do not fill a vector, so that a kernel of its own, whose vectors cross the rows, is faster.
_SHORTEST_ROW = 8
# With fewer rows than this to share out, only short ones are worth keeping on one thread.
_FEWEST_ROWS, _LONGEST_LONE_ROW = 8, 1 << 13
_MOST_STAGES = 12


def written(stage: Stage) -> Value:
    """The tensor that a stage writes."""
    assert isinstance(stage.destination, Read)
    return stage.destination.value


def shared_loops(stages: list[Stage], shared: int, new: Stage) -> int | None:
    """How many outer loops `new` can share with stages that share `shared`; None if it should stay apart."""
    everyone = [*stages, new]
    if len(stages) >= _MOST_STAGES or any(s.serial or s.running for s in everyone):
        return None
    if all(stage.term is None for stage in everyone):
        return None
    writers = {written(stage): stage for stage in stages}
    reads = [(read, writers[read.value]) for read in new.inputs if isinstance(read, Read) and read.value in writers]

    def stays_in_row(place: int) -> bool:
        axis = new.axes[place]
        return extent(axis) == extent(stages[0].axes[place]) and all(
            read.dims[writer.target.dims.index(writer.axes[place].dim)] == axis.dim for read, writer in reads
        )

    # Vectors need the axis along which the terms lie, so it stays inside the row.
    most = min(shared, *(len(stage.axes) - stage.in_columns for stage in everyone))
    count = 0
    while count < most and stays_in_row(count):
        count += 1
    inner = [stage.axes[count:] + stage.reduced for stage in everyone]
    lengths, rows = [volume(axes) for axes in inner], volume(new.axes[:count])
    static = [length for length in lengths if isinstance(length, int)]
    if len(static) < len(lengths):
        return count if all(len(axes) <= 1 for axes in inner) and count == min(len(s.axes) for s in everyone) else None
    if isinstance(rows, int) and rows < _FEWEST_ROWS:
        return count if max(static) <= _LONGEST_LONE_ROW else None
    return count if _SHORTEST_ROW <= max(static) <= _LONGEST_ROW else None


def join(stages: list[Stage], shared: int) -> Loops:
    """One kernel of these stages."""
    if len(stages) == 1:
        return Loops((), (stages[0],))
    outer = tuple(Symbol.index(f"row{place}", extent(axis)) for place, axis in enumerate(stages[0].axes[:shared]))

    def inside(stage: Stage) -> Stage:
        renamed: dict[Symbol, Dim] = {old: new.dim for old, new in zip(stage.axes, outer, strict=False)}
        return replace(stage.changed(substitution(renamed)), axes=stage.axes[shared:])

    return Loops(outer, tuple(map(inside, stages)))
