"""Blocks of memory, and how a tensor lies in one."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from functools import cached_property

from gecore.ir import symbolic
from gecore.ir.dtypes import Array, DType
from gecore.ir.symbolic import Dim
from gecore.ir.types import Shape

# Buffers start on cache lines, so that vectors do not straddle them and threads do not share them.
ALIGNMENT = 64

# A layout: the axes of a tensor, from the one with the longest stride to the one with the shortest.
Order = tuple[int, ...]


class Home(enum.Enum):
    """Who owns a buffer's memory."""

    INPUT = enum.auto()  # the caller
    OUTPUT = enum.auto()  # the caller, once the call returns
    WEIGHT = enum.auto()  # the model's file
    ARENA = enum.auto()  # the call, which reuses it
    SCRATCH = enum.auto()  # one thread, within one kernel
    RESULT = enum.auto()  # a region of its own: for what a branch or a loop gives, or a host function sizes
    STATE = enum.auto()  # the model, from one call to the next


@dataclass(eq=False)
class Buffer:
    """Memory for `size` elements."""

    home: Home
    dtype: DType
    size: Dim
    number: int = 0  # which output it is
    content: Array | None = None  # of a weight, in the order of memory
    below: list[Buffer] = field(default_factory=list)  # in the arena: it starts where the highest of these ends
    takes_over: Buffer | None = None  # the dead buffer whose bytes it is written into

    @property
    def memory(self) -> Buffer:
        """The buffer that has a place of its own, and holds this one."""
        return self.takes_over or self

    @cached_property
    def bytes(self) -> Dim:
        """The size in bytes, rounded up to the alignment."""
        return aligned(self.size * self.dtype.size)


def aligned(size: Dim) -> Dim:
    """A number of bytes, rounded up to the alignment."""
    return symbolic.ceil_div(size, ALIGNMENT) * ALIGNMENT


@dataclass(frozen=True)
class Storage:
    """Where each element of a tensor is: at `offset + sum(index * strides)` elements into the buffer."""

    buffer: Buffer
    strides: tuple[Dim, ...]
    offset: Dim = 0

    def at(self, index: tuple[Dim, ...]) -> Dim:
        """The offset of one element."""
        terms = [i * stride for i, stride in zip(index, self.strides, strict=True)]
        return symbolic.recombine(symbolic.total([self.offset, *terms]))


def dense_strides(shape: Shape, order: Order) -> tuple[Dim, ...]:
    """The strides of a tensor without gaps. Axes that `order` leaves out get the stride 0."""
    strides: list[Dim] = [0] * len(shape)
    stride: Dim = 1
    for axis in reversed(order):
        strides[axis] = stride
        stride = stride * shape[axis]
    return tuple(strides)
