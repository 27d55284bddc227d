"""The threads behind `run_async`. A process that never calls it does not import this."""

import threading
from collections.abc import Callable, Mapping
from concurrent import futures
from typing import Any, TypeVar

from gecore.errors import GeError

T = TypeVar("T")


class Background:
    """Starts one model's runs in the order of submission. Its threads start on demand, and end when it is freed."""

    def __init__(self, runs_at_once: int) -> None:
        self._pending: set[futures.Future[Any]] = set()
        self._this_thread = threading.local()
        self._executor = futures.ThreadPoolExecutor(
            runs_at_once, "ge-run", initializer=setattr, initargs=(self._this_thread, "is_ours", True)
        )

    def submit(self, run: Callable[[], T]) -> futures.Future[T]:
        future = self._executor.submit(run)
        self._pending.add(future)
        future.add_done_callback(self._pending.discard)
        return future

    def wait(self, timeout: float | None) -> None:
        """Waits for all that was submitted, unless called from a run or its callback, which would wait for itself."""
        if not self._pending or hasattr(self._this_thread, "is_ours"):
            return
        seconds = None if timeout is None else min(timeout, threading.TIMEOUT_MAX)
        if futures.wait(self._pending.copy(), seconds).not_done:
            raise GeError(
                f"the run was stopped by its timeout of {timeout:g} s while it waited for those from `run_async`"
            )


def snapshot(arrays: Any) -> Any:
    """The same arrays in a container of their own, so that the caller may refill theirs for the next run."""
    if isinstance(arrays, Mapping):
        return dict(arrays)
    return list(arrays) if isinstance(arrays, list) else arrays
