"""The arena: which buffers share bytes.

The compiler fixes which buffer lies above which, and the model adds up the offsets when it knows the sizes.
Buffers whose sizes depend on data cannot be placed on entry, so each step that binds symbols starts a region.
"""

from __future__ import annotations

import heapq
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any, Generic, Protocol, Self, TypeVar

from gecore.ir import symbolic
from gecore.ir.symbolic import Dim, Symbol
from gecore.planning.buffers import Buffer
from gecore.planning.plan import Fork, Reserve, Step, bound_by, touched

# Open sizes are packed as if they were this large. Any size is right; those near it waste the least.
_TYPICAL_SIZE = 96
# Packing takes time by the square of how many buffers are alive at once, so more than this go into further regions.
_MOST_ALIVE = 512

Lifetimes = dict[Buffer, tuple[int, int]]
Rivals = dict[Buffer, dict[Buffer, None]]  # sets that keep their order, so that a model always compiles alike


class _Number(Protocol):
    def __add__(self, other: Any, /) -> Self: ...


N = TypeVar("N", bound=_Number)


@dataclass(frozen=True)
class Extent(Generic[N]):
    """Where a region's buffers start, and its bytes: as placed, alive at once at most, and without any reuse."""

    starts: dict[Buffer, N]
    arena: N
    live_peak: N
    unshared: N


def lifetimes(steps: Sequence[Step], own: Collection[Buffer]) -> Lifetimes:
    """The first and the last step that uses each of a block's `own` buffers."""
    spans: Lifetimes = {}
    for time, step in enumerate(steps):
        for buffer in touched(step):
            if buffer in own:
                spans[buffer] = spans.get(buffer, (time, time))[0], time
    return spans


def place_buffers(steps: Sequence[Step], own: Collection[Buffer], reuse: bool) -> list[Step]:
    """Stack a block's `own` buffers in the arena, and add the steps that reserve them."""
    ready = {symbol: time + 1 for time, step in enumerate(steps) for symbol in bound_by(step)}
    regions: dict[int, Lifetimes] = defaultdict(dict)
    for buffer, span in lifetimes(steps, own).items():
        regions[max((ready.get(symbol, 0) for symbol in symbolic.symbols_of(buffer.size)), default=0)][buffer] = span
    reserves: dict[int, list[Step]] = defaultdict(list)
    tenants = Counter(buffer.memory for buffer in own)
    turns = {time: _Turns(step) for time, step in enumerate(steps) if isinstance(step, Fork)}
    for spans in (tier for whole in regions.values() for tier in _tiers(whole)):
        rivals = _rivals(spans, turns)
        stacked = _pack(spans, rivals) if reuse else _line_up(list(spans))
        unshared = symbolic.total(buffer.bytes * tenants[buffer] for buffer in spans)
        # As late as can be, when the requirements that its sizes rest on have been checked.
        reserves[min(start for start, _ in spans.values())].append(Reserve(stacked, _crowds(spans, rivals), unshared))
    return [new for time, step in enumerate(steps) for new in (*reserves[time], step)]


def _tiers(spans: Lifetimes) -> list[Lifetimes]:
    """The buffers in as few groups as it takes to keep each within `_MOST_ALIVE`."""
    tiers: list[tuple[Lifetimes, list[int]]] = []  # each with a heap of the times at which its living ones die
    for buffer, (born, dies) in spans.items():
        for _, deaths in tiers:
            while deaths and deaths[0] < born:
                heapq.heappop(deaths)
        if all(len(deaths) == _MOST_ALIVE for _, deaths in tiers):
            tiers.append(({}, []))
        members, deaths = next(tier for tier in tiers if len(tier[1]) < _MOST_ALIVE)
        members[buffer] = born, dies
        heapq.heappush(deaths, dies)
    return [members for members, _ in tiers]


class _Turns:
    """What the events of a fork prove about the order of its steps, with one bit for each step."""

    def __init__(self, fork: Fork) -> None:
        self.users: dict[Buffer, int] = defaultdict(int)
        self.finished: dict[Buffer, int] = {}  # before any of a buffer's users starts
        ends: list[int] = []
        bit = 1
        for segment in fork.segments:
            finished = reduce(operator.or_, (ends[other] for other in segment.after), 0)
            for step in segment.steps:
                for buffer in touched(step):
                    self.users[buffer] |= bit
                    self.finished[buffer] = self.finished.get(buffer, finished) & finished
                finished, bit = finished | bit, bit << 1
            ends.append(finished)

    def in_turn(self, first: Buffer, second: Buffer) -> bool:
        return not self.users[first] & ~self.finished[second]


def _rivals(spans: Lifetimes, turns: Mapping[int, _Turns]) -> Rivals:
    """For each buffer, those that may be alive together with it."""

    def precedes(first: Buffer, second: Buffer) -> bool:
        time = spans[first][1]
        return time == spans[second][0] and time in turns and turns[time].in_turn(first, second)

    rivals: Rivals = {buffer: {} for buffer in spans}
    alive: list[Buffer] = []
    for buffer in sorted(spans, key=lambda buffer: spans[buffer][0]):
        alive = [other for other in alive if spans[other][1] >= spans[buffer][0]]
        for other in alive:
            if not precedes(other, buffer) and not precedes(buffer, other):
                rivals[buffer][other] = rivals[other][buffer] = None
        alive.append(buffer)
    return rivals


def measure(region: Reserve, size: Callable[[Dim], N], larger: Callable[[N, N], N]) -> Extent[N]:
    """Add up a region's offsets, in integers now or in a back end's values for when the model runs."""
    starts: dict[Buffer, N] = {}
    ends: dict[Buffer, N] = {}
    for buffer in region.buffers:
        starts[buffer] = reduce(larger, (ends[lower] for lower in buffer.below), size(0))
        ends[buffer] = starts[buffer] + size(buffer.bytes)
    covered = {lower for buffer in region.buffers for lower in buffer.below}
    top = reduce(larger, (end for buffer, end in ends.items() if buffer not in covered))
    return Extent(starts, top, reduce(larger, map(size, region.crowds)), size(region.unshared))


def _crowds(spans: Lifetimes, rivals: Rivals) -> tuple[Dim, ...]:
    """For each buffer, the bytes of a set of buffers that can all be alive when it is born."""
    totals: dict[Dim, None] = {}
    sizes = {buffer: typical(buffer.bytes) for buffer in spans}
    for buffer, (born, _) in spans.items():
        crowd = [buffer]
        for other in sorted((r for r in rivals[buffer] if spans[r][0] <= born), key=lambda r: -sizes[r]):
            # Only inside a fork can two that are both alive at a step be proved to take turns.
            if spans[other][0] < born < spans[other][1] or all(member in rivals[other] for member in crowd):
                crowd.append(other)
        totals[symbolic.total(member.bytes for member in crowd)] = None
    fullest: dict[Dim, Dim] = {}  # of totals that differ by a constant, only the highest counts
    for total in totals:
        varying = total - symbolic.terms_of(total).get((), 0)
        fullest[varying] = symbolic.maximum(total, fullest.get(varying, total))
    return tuple(fullest.values())


def typical(size: Dim, usual: int = _TYPICAL_SIZE) -> int:
    """A likely value of a size, for choices that affect only speed or memory."""
    guesses: dict[Symbol, int] = {s: min(max(usual, s.lo), s.hi) for s in symbolic.symbols_of(size)}
    return symbolic.evaluate(size, guesses)


def _line_up(buffers: list[Buffer]) -> tuple[Buffer, ...]:
    for lower, upper in pairwise(buffers):
        upper.below = [lower]
    return tuple(buffers)


def _pack(spans: Lifetimes, rivals: Rivals) -> tuple[Buffer, ...]:
    """Place the buffers one by one in the lowest gap that they fit, in whichever of a few orders ends lowest."""
    sizes = {buffer: max(typical(buffer.bytes), 1) for buffer in spans}

    def offsets_for(order: list[Buffer]) -> dict[Buffer, int]:
        offsets: dict[Buffer, int] = {}
        for buffer in order:
            offset = 0
            for start, end in sorted((offsets[r], offsets[r] + sizes[r]) for r in rivals[buffer] if r in offsets):
                if start >= offset + sizes[buffer]:
                    break
                offset = max(offset, end)
            offsets[buffer] = offset
        return offsets

    orders = (
        sorted(spans, key=lambda buffer: -sizes[buffer]),
        sorted(spans, key=lambda buffer: -sizes[buffer] * (spans[buffer][1] - spans[buffer][0] + 1)),
        sorted(spans, key=lambda buffer: -sizes[buffer] - sum(sizes[rival] for rival in rivals[buffer])),
        list(spans),
    )
    best = min(map(offsets_for, orders), key=lambda offsets: max(at + sizes[b] for b, at in offsets.items()))
    stacked = sorted(spans, key=best.__getitem__)
    for buffer in stacked:
        lower = [rival for rival in rivals[buffer] if best[rival] < best[buffer]]
        # One that is alive together with the highest of them lies below that one already.
        top = max(lower, key=best.__getitem__, default=None)
        buffer.below = [r for r in lower if top is None or r is top or r not in rivals[top]]
    return tuple(stacked)
