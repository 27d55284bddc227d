"""Which steps must run before which, and how long each takes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from gecore.ir import symbolic
from gecore.ir.symbolic import Dim, Symbol
from gecore.planning.buffers import Buffer
from gecore.planning.elements import Apply, Load, Matrices, walk
from gecore.planning.kernels import (
    Chain,
    Contraction,
    Handwritten,
    Kernel,
    Loops,
    Tandem,
    Window,
    Winograd,
    extent,
    nests,
    volume,
)
from gecore.planning.options import Machine
from gecore.planning.plan import Launch, Step, bound_by, callbacks_in, needed_symbols, reads, writes

# A step that reads more parts than this stands for their writers, or many readers would need edges to them all.
_MOST_PARTS = 256


def predecessors(steps: Sequence[Step], checked: Collection[Symbol]) -> list[set[int]]:
    """For each step, earlier ones that it must follow.

    A step that binds one of the `checked` symbols keeps its place among all steps, since any later one may be
    safe only once a requirement on that symbol has been checked. Steps with effects keep their order.
    """
    owners: dict[Buffer, list[int]] = defaultdict(list)  # the last step that follows all earlier ones on a buffer
    writers: dict[Buffer, list[int]] = defaultdict(list)  # of its parts, since then
    readers: dict[Buffer, list[int]] = defaultdict(list)
    binders: dict[Symbol, int] = {}
    result: list[set[int]] = []
    fence = effect = -1
    for time, step in enumerate(steps):
        before = {binders[symbol] for symbol in needed_symbols(step) if symbol in binders} if binders else set()
        before.update([fence] if fence >= 0 else [])
        for buffer in dict.fromkeys(reads(step)):
            before.update(owners[buffer], writers[buffer])
            readers[buffer].append(time)
            if len(writers[buffer]) > _MOST_PARTS:
                owners[buffer], writers[buffer] = [time], []
        for buffer in dict.fromkeys(writes(step)):
            before.update(owners[buffer], readers[buffer])
            if _writes_fixed_part(buffer, step):
                writers[buffer].append(time)
            else:
                before.update(writers[buffer])
                owners[buffer], writers[buffer], readers[buffer] = [time], [], []
        before.discard(time)
        if any(callback.turn is not None for callback in callbacks_in(step)):
            before.update([effect] if effect >= 0 else [])
            effect = time
        binders.update(dict.fromkeys(bound_by(step), time))
        if any(symbol in checked for symbol in bound_by(step)):
            before.update(range(fence + 1, time))
            fence = time
        result.append(before)
    return result


def _writes_fixed_part(buffer: Buffer, step: Step) -> bool:
    """Whether a step only writes a buffer, such as a concatenation, at places that the plan's checker can list."""
    return (
        isinstance(step, Launch)
        and buffer not in reads(step)
        and not needed_symbols(step)
        and all(isinstance(nest.target, Load) for nest in nests(step.kernel))
    )


def work(kernel: Kernel, machine: Machine) -> Dim:
    """About how many cycles one worker needs for a kernel."""
    if isinstance(kernel, Chain | Tandem):
        return symbolic.total(work(part, machine) for part in kernel.parts)
    if isinstance(kernel, Handwritten):
        return symbolic.total(tensor.size for _, _, tensor in (*kernel.operands, *kernel.results))
    if isinstance(kernel, Loops):
        steps = (volume(stage.axes + stage.reduced) * sum(1 for _ in stage.inputs) for stage in kernel.stages)
        return volume(kernel.outer) * symbolic.total(steps) // machine.elements
    epilogue = 1 + sum(isinstance(element, Apply) for element in walk([kernel.body]))
    if isinstance(kernel, Contraction):
        results = volume(kernel.batch + kernel.rows) * extent(kernel.column)
        weights = kernel.right.array.nbytes if isinstance(kernel.right, Matrices) else 0
        arithmetic = results * volume(kernel.depth) // machine.multiply_adds
        return arithmetic + weights // machine.weight_bytes + results * epilogue // machine.elements
    if isinstance(kernel, Winograd):
        return kernel.multiply_adds // machine.multiply_adds + kernel.weights.nbytes // machine.weight_bytes
    if isinstance(kernel, Window):
        results = volume((*kernel.rows, kernel.width, kernel.channel))
        return results * (kernel.terms + epilogue) // machine.elements
    return volume((*kernel.axes, kernel.line)) * 64
