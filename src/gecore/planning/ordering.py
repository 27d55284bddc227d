"""The order of a block's steps, chosen so that little memory is alive at once."""

from __future__ import annotations

import bisect
from collections import Counter
from collections.abc import Sequence

from gecore.planning.buffers import Buffer, Home
from gecore.planning.memory import typical
from gecore.planning.plan import Step, touched

# How many of the steps that are ready the greedy order weighs, which keeps its time linear.
_CHOICES = 16


def reorder(steps: Sequence[Step], before: Sequence[set[int]]) -> list[Step]:
    """The best of a few orders. The given one wins a tie, since it tends to use values while they are cached."""
    used = [[buffer for buffer in dict.fromkeys(touched(step)) if buffer.home is Home.ARENA] for step in steps]
    sizes = {buffer: typical(buffer.bytes) for buffers in used for buffer in buffers}
    orders = list(range(len(steps))), _on_demand(before), _greedy(before, used, sizes)
    return [steps[time] for time in min(orders, key=lambda order: _peak(order, used, sizes))]


def _peak(order: list[int], used: list[list[Buffer]], sizes: dict[Buffer, int]) -> int:
    uses = Counter(buffer for buffers in used for buffer in buffers)
    left, alive, peak = uses.copy(), 0, 0
    for time in order:
        alive += sum(sizes[buffer] for buffer in used[time] if left[buffer] == uses[buffer])
        peak = max(peak, alive)
        left.subtract(used[time])
        alive -= sum(sizes[buffer] for buffer in used[time] if not left[buffer])
    return peak


def _on_demand(before: Sequence[set[int]]) -> list[int]:
    """Each step just before the first that needs it, and of those that one needs, the longest chain first."""
    depths: list[int] = []
    for earlier in before:
        depths.append(1 + max((depths[time] for time in earlier), default=0))
    needed = set().union(*before)
    pending = [(time, False) for time in reversed(range(len(before))) if time not in needed]
    order: dict[int, None] = {}
    while pending:
        time, ready = pending.pop()
        if ready:
            order[time] = None
        elif time not in order:
            pending.append((time, True))
            pending += [(other, False) for other in sorted(before[time], key=lambda t: (depths[t], -t))]
    return list(order)


def _greedy(before: Sequence[set[int]], used: list[list[Buffer]], sizes: dict[Buffer, int]) -> list[int]:
    """Always the step that frees the most, or takes the least."""
    uses = Counter(buffer for buffers in used for buffer in buffers)
    left, waiting = uses.copy(), [len(earlier) for earlier in before]
    after: list[list[int]] = [[] for _ in before]
    for time, earlier in enumerate(before):
        for other in earlier:
            after[other].append(time)

    def growth(time: int) -> int:
        return sum(sizes[buffer] * ((left[buffer] == uses[buffer]) - (left[buffer] == 1)) for buffer in used[time])

    ready, order = [time for time, count in enumerate(waiting) if not count], []
    while ready:
        time = min(ready[:_CHOICES], key=growth)
        ready.remove(time)
        order.append(time)
        left.subtract(used[time])
        for other in after[time]:
            waiting[other] -= 1
            if not waiting[other]:
                bisect.insort(ready, other)
    return order
