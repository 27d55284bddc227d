"""The arena: which buffers share bytes.

The compiler fixes which buffer lies above which, and the model adds up the offsets when it knows the sizes.
Buffers whose sizes depend on data cannot be placed on entry, so each step that binds symbols starts a region.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any, Generic, Protocol, Self, TypeVar

from gecore.ir import symbolic
from gecore.ir.symbolic import Dim, Symbol
from gecore.planning.buffers import Buffer, Home
from gecore.planning.plan import Reserve, Step, bound_by, touched

# Open sizes are packed as if they were this large. Any size is right; those near it waste the least.
_TYPICAL_SIZE = 96

Lifetimes = dict[Buffer, tuple[int, int]]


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


def lifetimes(steps: list[Step], own: set[Buffer]) -> Lifetimes:
    """The first and the last step that uses each of a block's `own` buffers."""
    spans: Lifetimes = {}
    for time, step in enumerate(steps):
        for buffer in touched(step):
            if buffer in own:
                spans[buffer] = spans.get(buffer, (time, time))[0], time
    return spans


def place_buffers(steps: list[Step], buffers: list[Buffer], reuse: bool) -> list[Step]:
    """Stack a block's arena buffers, and add the steps that reserve them."""
    spans = lifetimes(steps, {buffer for buffer in buffers if buffer.home is Home.ARENA})
    ready = {symbol: time + 1 for time, step in enumerate(steps) for symbol in bound_by(step)}
    regions: dict[int, Lifetimes] = defaultdict(dict)
    for buffer, span in spans.items():
        regions[max((ready.get(symbol, 0) for symbol in symbolic.symbols_of(buffer.size)), default=0)][buffer] = span
    reserves: dict[int, list[Step]] = defaultdict(list)
    for region in regions.values():
        # As late as can be, when the requirements that its sizes rest on have been checked.
        first = min(start for start, _ in region.values())
        reserves[first].append(Reserve(_pack(region) if reuse else _line_up(list(region)), _crowds(region)))
    return [new for time, step in enumerate(steps) for new in (*reserves[time], step)]


def measure(region: Reserve, size: Callable[[Dim], N], larger: Callable[[N, N], N]) -> Extent[N]:
    """Add up a region's offsets, in integers now or in a back end's values for when the model runs."""
    starts: dict[Buffer, N] = {}
    ends: dict[Buffer, N] = {}
    for buffer in region.buffers:
        starts[buffer] = reduce(larger, (ends[lower] for lower in buffer.below), size(0))
        ends[buffer] = starts[buffer] + size(buffer.bytes)
    covered = {lower for buffer in region.buffers for lower in buffer.below}
    top = reduce(larger, (end for buffer, end in ends.items() if buffer not in covered))
    unshared = size(symbolic.total(buffer.bytes for buffer in region.buffers))
    return Extent(starts, top, reduce(larger, map(size, region.crowds)), unshared)


def _crowds(spans: Lifetimes) -> tuple[Dim, ...]:
    totals = dict.fromkeys(symbolic.total(buffer.bytes for buffer in alive) for alive in live_sets(spans))
    fullest: dict[Dim, Dim] = {}  # of totals that differ by a constant, only the highest counts
    for total in totals:
        varying = total - symbolic.terms_of(total).get((), 0)
        fullest[varying] = symbolic.maximum(total, fullest.get(varying, total))
    return tuple(fullest.values())


def typical(size: Dim) -> int:
    """A likely value of a size, for choices that affect only speed or memory."""
    guesses: dict[Symbol, int] = {s: min(max(_TYPICAL_SIZE, s.lo), s.hi) for s in symbolic.symbols_of(size)}
    return symbolic.evaluate(size, guesses)


def live_sets(spans: Lifetimes) -> Iterator[list[Buffer]]:
    """The buffers alive at each moment at which one is born."""
    alive: list[Buffer] = []
    for buffer, (start, _) in sorted(spans.items(), key=lambda item: item[1][0]):
        alive = [*(other for other in alive if spans[other][1] >= start), buffer]
        yield alive


def _line_up(buffers: list[Buffer]) -> tuple[Buffer, ...]:
    for lower, upper in zip(buffers, buffers[1:], strict=False):
        upper.below = [lower]
    return tuple(buffers)


def _pack(spans: Lifetimes) -> tuple[Buffer, ...]:
    """Place the buffers one by one in the lowest gap that they fit, in whichever of a few orders ends lowest."""
    rivals: dict[Buffer, list[Buffer]] = {buffer: [] for buffer in spans}
    for *others, newest in live_sets(spans):
        rivals[newest] += others
        for other in others:
            rivals[other].append(newest)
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
        buffer.below = [r for r in lower if top is None or r is top or not _overlap(spans[r], spans[top])]
    return tuple(stacked)


def _overlap(a: tuple[int, int], b: tuple[int, int]) -> bool:
    return a[0] <= b[1] and b[0] <= a[1]
