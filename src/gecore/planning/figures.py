"""The figures of a plan that a model's summary shows."""

from __future__ import annotations

from collections.abc import Sequence

from gecore.ir import symbolic
from gecore.ir.symbolic import DIM_LIMIT, Symbol
from gecore.planning.buffers import Home
from gecore.planning.memory import measure
from gecore.planning.plan import Allocate, Launch, Plan, Repeat, Reserve, all_steps


def kernel_count(plan: Plan) -> int:
    """How many kernels the plan launches, counting those in a loop once."""
    return sum(isinstance(step, Launch) for step in all_steps(plan.steps))


def largest_memory(plans: Sequence[Plan]) -> list[int] | None:
    """Arena, live peak and unshared bytes at the largest shapes, or None if a size has no stated end."""
    figures = [memory for plan in plans if (memory := _largest_memory(plan)) is not None]
    return max(figures) if len(figures) == len(plans) else None


def _largest_memory(plan: Plan) -> list[int] | None:
    totals = [0, 0, 0]
    for step in all_steps(plan.steps):
        if isinstance(step, Allocate) and step.buffer.home is Home.RESULT:
            step = Reserve((step.buffer,), (step.buffer.bytes,))
        if isinstance(step, Repeat) and step.stacks:
            return None
        if isinstance(step, Reserve):
            ends: dict[Symbol, int] = {s: s.hi for buffer in step.buffers for s in symbolic.symbols_of(buffer.size)}
            if any(end >= DIM_LIMIT for end in ends.values()):
                return None
            extent = measure(step, lambda size: symbolic.evaluate(size, ends), max)  # noqa: B023 (called at once)
            totals = [a + b for a, b in zip(totals, (extent.arena, extent.live_peak, extent.unshared), strict=True)]
    return totals
