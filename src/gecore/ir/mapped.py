"""Constants that stay in their file, and are in the process's memory only while they are being read."""

from __future__ import annotations

import mmap
from pathlib import Path

import numpy as np

from gecore.ir.dtypes import Array


class _ReadOnlyMap(mmap.mmap):
    """Told apart from a caller's own map, whose pages may hold changes that its file does not."""


def map_file(path: Path) -> Array:
    """A file's bytes, read-only."""
    if not path.stat().st_size:
        return np.zeros(0, np.uint8)
    with path.open("rb") as file:
        return np.frombuffer(_ReadOnlyMap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)


def release(array: Array) -> None:
    """If the array is a view of a mapped file, give up that file's pages. They come back when they are read."""
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if isinstance(owner, _ReadOnlyMap):
        owner.madvise(mmap.MADV_DONTNEED)
