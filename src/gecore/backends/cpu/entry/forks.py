"""Streams. Each segment of a fork is a function of its own, which the runtime may run on any thread.

Addresses and sizes pass between the entry function and the segments through one array of words, which is read
only when a segment starts and written only when it ends.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from gecore.backends.cpu.entry.control import WriteSteps
from gecore.backends.cpu.entry.host import I64, Host, Service
from gecore.backends.cpu.language.vector import Emitter, Ptr, Val
from gecore.ir.symbolic import Symbol
from gecore.planning.buffers import Buffer
from gecore.planning.plan import Fork, Segment, blocks_of, bound_by, writes

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class _Fetching(dict[K, V], Generic[K, V]):
    """A dictionary that fetches what it lacks."""

    def __init__(self, fetch: Callable[[K], V]) -> None:
        self.fetch = fetch

    def __missing__(self, key: K) -> V:
        self[key] = value = self.fetch(key)
        return value


class _Exchange:
    """The words that pass through a fork, each under a kind and a key."""

    def __init__(self) -> None:
        self.slots: dict[tuple[str, object], int] = {}

    def at(self, array: Ptr, kind: str, key: object) -> Ptr:
        return array.at(self.slots.setdefault((kind, key), len(self.slots)), I64)


def write_fork(host: Host, fork: Fork, write_steps: WriteSteps) -> None:
    """Write the segments, and the call that runs them."""
    e, exchange = host.e, _Exchange()
    table: list[Val | Ptr] = []
    for number, segment in enumerate(fork.segments):
        function = e.function_address(_write_segment(host, segment, number, exchange, write_steps))
        table += function, e.index(segment.stream), e.index(sum(1 << other for other in segment.after))
    given: list[Val | Ptr] = []
    for kind, key in exchange.slots:
        if isinstance(key, Buffer) and key in (host.pointers if kind == "pointer" else host.regions):
            given.append(host.pointers[key] if kind == "pointer" else host.regions[key].get())
        else:
            given.append(host.symbols.get(key, e.index(0)) if isinstance(key, Symbol) else e.index(0))
    shared, streams = host.words(given, "shared"), 1 + max(segment.stream for segment in fork.segments)
    operands = host.call, host.words(table), len(fork.segments), streams, shared
    host.stop_if(e.call(host.service(Service.RUN_STREAMS), operands, I64).ne(0))
    for number, segment in enumerate(fork.segments):
        for symbol in _symbols_found(segment):
            host.symbols[symbol] = e.load(exchange.at(shared, "symbol", symbol), I64)
        for buffer in _buffers_moved(segment):
            host.pointers[buffer] = e.load_ptr(exchange.at(shared, "pointer", buffer))
        if _buffers_moved(segment):
            figures = (e.load(exchange.at(shared, "memory", (number, place)), I64) for place in range(3))
            host.count_memory(host.new_region(), *figures)


def _symbols_found(segment: Segment) -> list[Symbol]:
    return [symbol for step in segment.steps for symbol in bound_by(step)]


def _buffers_moved(segment: Segment) -> list[Buffer]:
    """The results of branches and loops, whose addresses are known only afterwards."""
    return [buffer for step in segment.steps if blocks_of(step) for buffer in writes(step)]


def _write_segment(outer: Host, segment: Segment, number: int, exchange: _Exchange, write_steps: WriteSteps) -> str:
    e = Emitter(outer.library.target, [Ptr, Ptr], I64)
    host, shared = outer.segment(e), e.parameters[1]

    def fetching(kind: str, load: Callable[[Ptr], V]) -> Callable[[object], V]:
        def fetch(key: object) -> V:
            with e.prologue():
                return load(exchange.at(shared, kind, key))

        return fetch

    host.symbols = _Fetching(fetching("symbol", lambda slot: e.load(slot, I64)))
    host.pointers = _Fetching(fetching("pointer", e.load_ptr))
    host.regions = _Fetching(fetching("region", lambda slot: e.variable(e.load(slot, I64))))
    host.on_stream, host.next_region = True, outer.next_region
    write_steps(host, segment.steps)
    outer.next_region = host.next_region
    for symbol in _symbols_found(segment):
        e.store(exchange.at(shared, "symbol", symbol), host.symbols[symbol])
    for buffer in _buffers_moved(segment):
        e.store_ptr(exchange.at(shared, "pointer", buffer), host.pointers[buffer])
    if _buffers_moved(segment):
        for place, size in enumerate(host.memory_used()):
            e.store(exchange.at(shared, "memory", (number, place)), size)
    return outer.library.name(e.finish(optimise=False))
