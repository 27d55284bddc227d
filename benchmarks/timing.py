"""Timing several functions side by side."""

import statistics
import time
from collections.abc import Callable, Mapping


def best_seconds(runs: Mapping[str, Callable[[], object]], turns: int = 7, seconds: float = 0.25) -> dict[str, float]:
    """Each function's best median. They take short turns, so that the machine's noise falls on all alike."""
    best = dict.fromkeys(runs, float("inf"))
    for _ in range(turns):
        for name, run in runs.items():
            times, deadline = [], time.perf_counter() + seconds
            while len(times) < 3 or time.perf_counter() < deadline:
                start = time.perf_counter()
                run()
                times.append(time.perf_counter() - start)
            best[name] = min(best[name], statistics.median(times))
            time.sleep(0.02)  # lets spinning workers fall asleep
    return best
