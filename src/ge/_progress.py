"""The progress of a long compile, on a terminal."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from gecore.compiler import Progress

QUIET_SECONDS = 1.0


@contextmanager
def terminal_progress() -> Iterator[Progress]:
    """Yields what to report to. It shows on standard error if that is a terminal, once the work has taken a while."""
    if not _stderr_is_terminal():
        yield lambda stage, done, total: None
        return

    from rich import console, progress

    display = progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description:<18}"),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task = display.add_task("reading the model", total=None)

    def report(stage: str, done: int, total: int) -> None:
        # A full bar would stop rich's clock and spinner for the stages that follow.
        display.update(task, description=stage, completed=done, total=total + 1)

    delay = threading.Timer(QUIET_SECONDS, display.start)
    delay.start()
    try:
        yield report
    finally:
        delay.cancel()
        delay.join()
        if display.live.is_started:
            display.stop()


def _stderr_is_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # there is none, or it is closed
        return False
