"""Keeping Python's garbage collector out of the time of a first call."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

_NEVER = 1 << 30


@contextlib.contextmanager
def no_full_collections() -> Iterator[None]:
    """Each walks over all of PyTorch's objects, and compiling sets off a dozen. Young objects are still collected."""
    young, middle, old = gc.get_threshold()
    if old >= _NEVER:  # another thread has done it, and will undo it
        yield
        return
    gc.set_threshold(young, middle, _NEVER)
    try:
        yield
    finally:
        gc.set_threshold(young, middle, old)
