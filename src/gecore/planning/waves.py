"""Waves: independent small kernels side by side, for a device on which a launch costs more than such a kernel."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from gecore.ir.symbolic import Symbol
from gecore.planning.dependencies import predecessors, work
from gecore.planning.memory import typical
from gecore.planning.options import Machine
from gecore.planning.plan import Fork, Launch, Segment, Step

_MOST_STEPS = 256  # that one run of waves is sought among
_MOST_LAUNCHES = 32  # of one wave


class Wave(Fork):
    """A fork in which each stream has one launch, of fixed sizes, and none waits for another."""


def form_waves(steps: Sequence[Step], checked: Collection[Symbol], machine: Machine) -> list[Step]:
    """The steps, with each small kernel as early as its operands allow among those that wait for no other step."""
    before = predecessors(steps, checked)
    is_small = [
        isinstance(step, Launch) and not step.symbols and typical(work(step.kernel, machine)) < machine.wide_cycles
        for step in steps
    ]
    done: set[int] = set()
    result: list[Step] = []
    for start, step in enumerate(steps):
        if not is_small[start]:
            result.append(step)
            done.add(start)
        if start in done:
            continue
        depths: dict[int, int] = {}
        levels: dict[int, list[Step]] = defaultdict(list)
        for time in range(start, min(start + _MOST_STEPS, len(steps))):
            if is_small[time] and time not in done and all(t in done or t in depths for t in before[time]):
                depths[time] = 1 + max((depths.get(t, 0) for t in before[time]), default=0)
                levels[depths[time]].append(steps[time])
        done.update(depths)
        for level in levels.values():
            result += (_together(level[n : n + _MOST_LAUNCHES]) for n in range(0, len(level), _MOST_LAUNCHES))
    return result


def _together(steps: list[Step]) -> Step:
    return Wave(tuple(Segment(n, (), [step]) for n, step in enumerate(steps))) if len(steps) > 1 else steps[0]
