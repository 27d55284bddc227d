"""Running a model with and without a trace, and reading the trace's events."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gecore.errors import GeError
from gecore.ir.dtypes import Array
from gecore.runtime import _native

_RESUME = -1  # GE_MARK_RESUME
_TURN_SECONDS, _FEWEST_TURNS, _LONGEST_TURN = 0.005, 3, 50
_MOST_EVENTS = 1 << 24  # of one thread in one run
_KEPT_RUNS, _KEPT_EVENTS = 2000, 1 << 22


@dataclass(frozen=True)
class Run:
    """The events of one traced run, in the order of time. Times are in ticks from its start."""

    ticks: int
    what: Array
    value: Array
    thread: Array
    start: Array  # when the thread's event before this one was
    end: Array

    @property
    def is_kernel(self) -> Array:
        return np.asarray(self.what > _RESUME)

    def shares(self) -> Array:
        """The ticks of each kernel's call, where calls that overlap split the time between them.

        While none runs, streams start or wait for each other. That time goes to the call that ends the wait.
        """
        start, end = self.start[self.is_kernel], self.end[self.is_kernel]
        moments = np.concatenate([start, end])
        order = np.argsort(moments, kind="stable")
        running = np.cumsum(np.where(order < len(start), 1, -1))
        lengths, passed, waited = np.diff(moments[order]), np.zeros(len(moments)), np.zeros(len(moments))
        passed[order[1:]] = np.cumsum(lengths / np.maximum(running[:-1], 1))
        waited[order[1:]] = lengths * (running[:-1] == 0)
        return np.asarray(passed[len(start) :] - passed[: len(start)] + waited[: len(start)])

    def by_sizes(self) -> Iterator[tuple[dict[int, int], Array]]:
        """The kernels called, in stretches, each with the values that the symbols had then."""
        sizes: dict[int, int] = {}
        changes = np.flatnonzero(self.what < _RESUME).tolist()
        for first, stop in pairwise([-1, *changes, len(self.what)]):
            if first >= 0:
                sizes[-2 - int(self.what[first])] = int(self.value[first])
            called = self.what[first + 1 : stop]
            yield sizes, called[called > _RESUME]


@dataclass(frozen=True)
class Recording:
    """Traced and plain runs, which took short turns so that the machine's noise fell on both alike."""

    traced: list[Run]
    plain_ticks: list[int]
    tick_seconds: float

    def medians(self) -> tuple[dict[int, float], Run]:
        """Each kernel's median ticks in a run, and the run that comes closest to those."""
        called = [run.what[run.is_kernel] for run in self.traced]
        numbers = np.unique(np.concatenate(called))
        places = (np.searchsorted(numbers, each) for each in called)
        ticks = np.array([np.bincount(at, run.shares(), len(numbers)) for at, run in zip(places, self.traced)])
        medians = np.median(ticks, axis=0)
        closest = self.traced[int(np.abs(ticks - medians).sum(axis=1).argmin())]
        return dict(zip(numbers.tolist(), medians.tolist(), strict=True)), closest


def record(native: _native.Model, run: Callable[[], object], seconds: float) -> Recording:
    """Call `run`, which runs the native model on this thread, for about so many seconds."""
    first_second, first_tick = time.perf_counter(), _native.ticks()
    tracer = _Tracer(native, run)
    tracer.turn(1)  # the first run maps the weights and makes the arena
    started = time.perf_counter()
    run()
    count = min(int(_TURN_SECONDS / (time.perf_counter() - started)) + 1, _LONGEST_TURN)
    traced: list[Run] = []
    plain: list[int] = []
    events = 0
    while len(plain) < _FEWEST_TURNS * count or (
        time.perf_counter() < started + seconds and len(traced) < _KEPT_RUNS and events < _KEPT_EVENTS
    ):
        if count > 1:
            run()  # reading the last trace has cooled the caches
        plain += [end - start for start, end in pairwise(_moments(run, count))]
        traced += tracer.turn(count)
        events += count * len(traced[-1].what)
    return Recording(traced, plain, (time.perf_counter() - first_second) / (_native.ticks() - first_tick))


def _moments(run: Callable[[], object], count: int) -> list[int]:
    moments = [_native.ticks()]
    for _ in range(count):
        run()
        moments.append(_native.ticks())
    return moments


class _Tracer:
    def __init__(self, native: _native.Model, run: Callable[[], object]) -> None:
        self.native, self.run = native, run
        self.events = np.zeros((native.threads, 1 << 12, 2), np.int64)

    def turn(self, count: int) -> list[Run]:
        """Trace several runs in a row. If their events find no room, they are repeated."""
        while True:
            self.events[:, 0] = 0
            self.native.trace(self.events)
            try:
                moments = _moments(self.run, count)
            finally:
                self.native.trace(None)
            most = int(self.events[:, 0, 1].max())
            if most < self.events.shape[1]:
                return self._runs(moments)
            if most > _MOST_EVENTS * count:
                raise GeError(
                    f"one run calls more than {_MOST_EVENTS} kernels: profile it with fewer turns of its loops"
                )
            self.events = np.zeros((self.native.threads, most * 5 // 4, 2), np.int64)

    def _runs(self, moments: list[int]) -> list[Run]:
        columns = []
        for thread, row in enumerate(self.events):
            what, value = row[1 : 1 + row[0, 1]].T
            end = np.maximum.accumulate(np.where(what >= _RESUME, value, 0))  # a symbol has no time of its own
            columns.append(np.stack([what, value, np.full_like(what, thread), np.append(end[:1], end[:-1]), end]))
        table = np.concatenate(columns, axis=1)
        table = table[:, np.argsort(table[-1], kind="stable")]
        parts = np.split(table, np.searchsorted(table[-1], moments[1:-1]), axis=1)
        return [
            Run(last - first, part[0], part[1], part[2], part[3] - first, part[4] - first)
            for (first, last), part in zip(pairwise(moments), parts, strict=True)
        ]
