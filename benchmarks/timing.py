"""Timing several functions side by side."""

import statistics
import time
from collections.abc import Callable, Mapping


def median_seconds(
    runs: Mapping[str, Callable[[], object]], seconds: float = 3, turn: float = 0.01
) -> dict[str, float]:
    """Each function's median time. They take very short turns, so that the machine's noise falls on all alike."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        for name, run in runs.items():
            start = time.perf_counter()
            deadline = start + turn
            while start < deadline:
                run()
                times[name].append(time.perf_counter() - start)
                start = time.perf_counter()
    return {name: statistics.median(each) for name, each in times.items()}
