"""The figures of a plan, as a model's summary shows them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from gecore.ir import symbolic
from gecore.ir.graph import Graph
from gecore.ir.symbolic import DIM_LIMIT, Symbol
from gecore.planning.buffers import Home
from gecore.planning.memory import measure, typical
from gecore.planning.plan import (
    Allocate,
    Callback,
    Fork,
    Launch,
    Plan,
    Repeat,
    Reserve,
    Step,
    all_steps,
    blocks_of,
    needed_symbols,
)


def input_elements(graph: Graph) -> int:
    """How large a gear is. The largest is compiled first, so that the weights which all share are laid out for it."""
    return sum(typical(x.type.size) for x in graph.inputs)


def kernel_count(plan: Plan) -> int:
    """How many kernels the plan launches, counting those in a loop once."""
    return sum(isinstance(step, Launch) for step in all_steps(plan.steps))


def stream_count(plan: Plan) -> int:
    """The most streams that run side by side."""
    return 1 + max((segment.stream for fork in _forks(plan) for segment in fork.segments), default=0)


def event_count(plan: Plan) -> int:
    """How often a stream waits for another: within a fork, and where a fork starts and joins each further stream."""
    count = 0
    for fork in _forks(plan):
        count += 2 * max(segment.stream for segment in fork.segments)
        count += sum(
            fork.segments[other].stream != segment.stream for segment in fork.segments for other in segment.after
        )
    return count


def _forks(plan: Plan) -> list[Fork]:
    return [step for step in plan.steps if isinstance(step, Fork)]


def largest_memory(plans: Sequence[Plan]) -> list[int] | None:
    """Arena, live peak and unshared bytes at the largest shapes, or None if a size has no stated end."""
    steps = [step for plan in plans for step in all_steps(plan.steps)]
    symbols = {symbol for step in steps if _region(step) for symbol in needed_symbols(step)}
    if any(s.hi >= DIM_LIMIT for s in symbols) or any(isinstance(step, Repeat) and step.stacks for step in steps):
        return None
    if any(isinstance(step, Callback) and step.symbols for step in steps):
        return None
    return _most([plan.steps for plan in plans], {symbol: symbol.hi for symbol in symbols})


def _region(step: Step) -> Reserve | None:
    if isinstance(step, Allocate) and step.buffer.home is Home.RESULT:
        return Reserve((step.buffer,), (step.buffer.bytes,), step.buffer.bytes)
    return step if isinstance(step, Reserve) else None


def _most(alternatives: Sequence[Sequence[Step]], sizes: Mapping[Symbol, int]) -> list[int]:
    """The figures of gears or branches, of which only one runs."""
    figures = [[0, 0, 0]]
    for steps in alternatives:
        parts = [[0, 0, 0]]
        for step in steps:
            if region := _region(step):
                extent = measure(region, lambda size: symbolic.evaluate(size, sizes), max)
                parts.append([extent.arena, extent.live_peak, extent.unshared])
            parts.append(_most([step.steps] if isinstance(step, Fork) else [b.steps for b in blocks_of(step)], sizes))
        figures.append(list(map(sum, zip(*parts))))
    return list(map(max, zip(*figures)))
