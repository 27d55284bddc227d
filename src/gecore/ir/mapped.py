"""Constants that stay in a file, and are in the process's memory only while they are being read.

That is the model's own file or, for what the compiler makes of its weights, a temporary one without a name.
"""

from __future__ import annotations

import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np

from gecore.ir.dtypes import Array

_SMALLEST_SET_ASIDE = 1 << 18
_KEPT_BYTES = 1 << 26  # so much may stay in memory, so that small models touch no disk
_SHELF_BYTES = 1 << 28  # each map holds a file descriptor, so arrays share them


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


class _Shelf(_ReadOnlyMap):
    """A temporary file that arrays are appended to. It goes when the last of them does."""

    file: BinaryIO

    @staticmethod
    def of_size(size: int) -> _Shelf:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            file.truncate(size)
            shelf = _Shelf(file.fileno(), size, access=mmap.ACCESS_READ)
        except OSError:
            file.close()
            raise
        shelf.file = file
        weakref.finalize(shelf, file.close)
        return shelf

    def append(self, array: Array) -> Array:
        """It is written to the file, not through the map, so a full disk is an OSError and not a signal."""
        start = self.file.tell()
        order = np.argsort([-abs(stride) for stride in array.strides], kind="stable")  # a transpose stays a view
        dense = np.ascontiguousarray(array.transpose(order))
        self.file.write(dense.reshape(-1).view(np.uint8).data)
        self.file.flush()
        self.file.seek(-array.nbytes % mmap.PAGESIZE, 1)
        return np.frombuffer(self, array.dtype, array.size, start).reshape(dense.shape).transpose(np.argsort(order))


class _Made(threading.local):
    """What this thread has made, for as long as it is alive."""

    def __init__(self) -> None:
        self.kept: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
        self.shelves: weakref.WeakSet[_Shelf] = weakref.WeakSet()


_made = _Made()
os.register_at_fork(after_in_child=lambda: _made.shelves.clear())  # or both would append to one file


def set_aside(array: Array, sources: Iterable[Array] = ()) -> Array:
    """An array that the compiler has computed from these, moved into a temporary file once there is much of that.

    Where no file can be written, it stays in memory.
    """
    sources = list(sources)
    if array.nbytes < _SMALLEST_SET_ASIDE or 0 in array.strides or any(np.may_share_memory(array, x) for x in sources):
        return array
    for source in sources:
        release(source)
    if array.nbytes + sum(kept.nbytes for kept in _made.kept.values()) <= _KEPT_BYTES:
        owner = array.base if isinstance(array.base, np.ndarray) else array  # views of the array hold only that
        _made.kept[id(owner)] = owner
        return array
    try:
        shelf = next((shelf for shelf in _made.shelves if shelf.file.tell() + array.nbytes <= len(shelf)), None)
        _made.shelves.add(shelf := shelf or _Shelf.of_size(max(array.nbytes, _SHELF_BYTES)))
        return shelf.append(array)
    except OSError:
        _made.shelves.clear()
        return array
