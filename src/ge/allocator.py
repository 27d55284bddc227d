"""Memory that a program provides for the outputs of `Session.run_graph_with_stream_async`."""

from __future__ import annotations

import abc

from ge._arguments import integer

__all__ = ["Allocator", "MemBlock"]


class MemBlock:
    """`size` bytes at an address of this process, such as one from `acl.rt.malloc`."""

    def __init__(self, addr: int, size: int) -> None:
        self._addr, self._size = integer(addr, "addr"), integer(size, "size")

    @property
    def addr(self) -> int:
        return self._addr

    @property
    def size(self) -> int:
        return self._size


class Allocator(abc.ABC):
    @abc.abstractmethod
    def malloc(self, size: int) -> MemBlock:
        """A block of at least this many bytes."""

    @abc.abstractmethod
    def free(self, block: MemBlock) -> None:
        """Gets the very object that `malloc` returned, once nothing refers to its tensor."""
