"""Stages that finish one row at a time, as in a softmax or a norm."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gecore.backends.cpu.kernels.scope import Scope
from gecore.backends.cpu.kernels.stage import choose_vectors, reads_of, stage_cycles, write_stage
from gecore.backends.cpu.language.vector import Val
from gecore.backends.cpu.target import Target
from gecore.ir import symbolic
from gecore.ir.symbolic import Dim, Symbol
from gecore.planning.buffers import Buffer, Home
from gecore.planning.elements import Element, Load, Lookup, substitution, symbols_in
from gecore.planning.kernels import Loops, Stage, extent, volume
from gecore.planning.memory import typical

_MOST_ROWS_TOGETHER = 8


def row_cycles(kernel: Loops, target: Target) -> Dim:
    """Roughly how long one step of the outer loops takes."""
    return symbolic.total(stage_cycles(stage, choose_vectors(stage, target), stage.axes) for stage in kernel.stages)


def write_rows(scope: Scope, kernel: Loops, begin: Val, end: Val) -> None:
    """Each stage waits for the last one's result. So a few short rows take a stage together, and fill the waits."""
    e, target = scope.frame.e, scope.frame.target
    longest = max(typical(volume(stage.axes + stage.reduced)) * stage.target.dtype.size for stage in kernel.stages)
    together = min(target.l1_bytes // 4 // max(longest, 1), _MOST_ROWS_TOGETHER, typical(volume(kernel.outer)))
    together = max(together, 1)
    slot = Symbol.index("slot", together)
    stages = _with_slots(kernel, slot) if together > 1 else kernel.stages
    with e.loop(begin, end, together) as first:
        for feeder, stage in _paired(stages, target):
            with e.loop(first, e.minimum(first + together, end)) as row:
                place = scope.unflattened(kernel.outer, row).at({slot: row - first})
                write_stage(place, stage, choose_vectors(stage, target), stage.axes, feeder=feeder)


def _with_slots(kernel: Loops, slot: Symbol) -> list[Stage]:
    """The stages, with one copy for each slot of the scratch memory that all rows would share."""
    copies = {
        x.buffer: Buffer(Home.SCRATCH, x.dtype, x.buffer.size * extent(slot))
        for x in (stage.target for stage in kernel.stages)
        # A chain's block has room for each row already.
        if isinstance(x, Load) and x.buffer.home is Home.SCRATCH and symbols_in(x).isdisjoint(kernel.outer)
    }

    def moved(element: Element) -> Element:
        if not isinstance(element, Load) or (old := element.buffer) not in copies:
            return element
        return replace(element, buffer=copies[old], dims=(element.dims[0] + slot.dim * old.size,))

    return [stage.changed(moved) for stage in kernel.stages]


def _paired(stages: Sequence[Stage], target: Target) -> Iterator[tuple[Stage | None, Stage]]:
    """Each stage that has loops of its own, with the one before it if that can run inside them."""
    pending = list(stages)
    while pending:
        stage = pending.pop(0)
        feeder = _as_feeder(stage, pending[0], target) if pending else None
        yield feeder, pending.pop(0) if feeder else stage


def _as_feeder(stage: Stage, reduction: Stage, target: Target) -> Stage | None:
    """Element-wise work along the axis of a reduction that reads each result where it has just been stored."""
    if stage.term is not None or reduction.axes or len(stage.axes) != 1 or len(reduction.reduced) != 1:
        return None
    (own,), (axis,), vectors = stage.axes, reduction.reduced, choose_vectors(reduction, target)
    if extent(own) != extent(axis) or vectors.axis != axis or choose_vectors(stage, target).axis != own:
        return None
    feeder = stage.changed(substitution({own: axis.dim}), axes=(axis,))
    if not isinstance(result := feeder.target, Load) or any(isinstance(x, Lookup) for x in reduction.summed):
        return None
    reads = reads_of(feeder, reduction)
    return feeder if reads and all((x.dims, x.dtype) == (result.dims, result.dtype) for x in reads) else None
