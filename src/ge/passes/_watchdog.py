"""Stops users' code that does not return."""

from __future__ import annotations

import ctypes
import math
import os
import threading
from collections.abc import Callable
from typing import TypeVar

from gecore.errors import GeError

T = TypeVar("T")

LIMIT_VARIABLE = "GE_PASS_TIMEOUT"
_DEFAULT_SECONDS = 30
_TICK_SECONDS = 0.05


class Overdue(BaseException):
    """No Exception, so that a loop around `except Exception` does not swallow it."""


class Watchdog:
    """Raises Overdue in the watched thread once that has gone for too long without a call of `reset`.

    It counts ticks rather than reading a clock, so the time for which a process is suspended does not count.
    """

    def __init__(self) -> None:
        text = os.environ.get(LIMIT_VARIABLE, "").strip() or str(_DEFAULT_SECONDS)
        try:
            self.seconds = float(text)
        except ValueError:
            self.seconds = math.nan
        if not self.seconds >= 0:
            raise GeError(f"{LIMIT_VARIABLE} must be a number of seconds, or 0 for no limit, not {text!r}")
        self._ticks = 0

    def reset(self) -> None:
        self._ticks = 0

    def watch(self, work: Callable[[], T]) -> T:
        if not self.seconds:
            return work()
        watched, done, lock = ctypes.c_ulong(threading.get_ident()), threading.Event(), threading.Lock()

        def count() -> None:
            while not done.wait(_TICK_SECONDS):
                self._ticks += 1
                with lock:
                    if self._ticks * _TICK_SECONDS > self.seconds and not done.is_set():
                        self._ticks -= 20  # again in a second, should it be caught
                        ctypes.pythonapi.PyThreadState_SetAsyncExc(watched, ctypes.py_object(Overdue))

        self.reset()
        thread = threading.Thread(target=count, name="ge-pass-watchdog", daemon=True)
        thread.start()
        try:
            try:
                return work()
            finally:
                with lock:
                    done.set()
        finally:
            done.set()  # Overdue may have struck just before the line above
            thread.join()
