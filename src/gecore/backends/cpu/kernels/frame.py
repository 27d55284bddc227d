"""What every kernel has: its arguments, its scratch memory and its share of the work.

A kernel is `void kernel(int64 *arguments, int64 begin, int64 end, void *scratch)`, and runs chunks `begin` to
`end`. Its code names no buffer, offset or symbol, only argument slots, so equal kernels have equal code.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from gecore.backends.cpu.language.vector import Emitter, Ptr, Val
from gecore.backends.cpu.target import Target
from gecore.backends.weights import WeightPool
from gecore.ir import symbolic
from gecore.ir.dtypes import Array, DType
from gecore.ir.symbolic import Dim, Symbol
from gecore.planning.buffers import ALIGNMENT, Buffer, Home, aligned
from gecore.planning.elements import Lookup
from gecore.runtime._native import MAX_THREADS

# About how many cycles of work make a chunk: enough to hide the cost of handing it to another thread.
CHUNK_CYCLES = 6000
# How many threads the call has. It may decide how work is shared out, but never in which order a sum is taken.
THREADS = Symbol("threads of the call", 1, MAX_THREADS)
_UNITS_PER_THREAD = 6  # then the threads finish at about the same time


@dataclass(frozen=True)
class Address:
    """An argument: the address of an element of a buffer."""

    source: Buffer
    offset: Dim


@dataclass(frozen=True, eq=False)
class WeightAddress:
    """An argument: the address in the weights section of the `size` bytes that `pack` makes of an array."""

    source: Array
    form: Hashable  # equal for equal ways to pack
    size: int
    pack: Callable[[Array], Array]


@dataclass(frozen=True)
class FaultNumber:
    """An argument: the number under which a kernel reports a bad index of this lookup."""

    source: Lookup


@dataclass(frozen=True)
class FaultAddress:
    """An argument: where a kernel reports a fault."""


def pieces_for_threads(units: Dim, most: int, finest: int) -> Dim:
    """Into how many pieces to cut each unit of work.

    Up to `most` cost little, and let the threads finish together. Up to `finest` repeat much of one another's work,
    which pays only on threads that would have none.
    """
    units = symbolic.maximum(units, 1)
    even = symbolic.minimum(symbolic.ceil_div((THREADS.dim - 1) * _UNITS_PER_THREAD, units), most)
    spare = symbolic.minimum(THREADS.dim // units, finest) if finest > most else 1
    return symbolic.maximum(symbolic.maximum(even, spare), 1) if max(most, finest) > 1 else 1


Argument = Address | WeightAddress | FaultNumber | FaultAddress | Dim


class Frame:
    """One kernel while it is written."""

    def __init__(self, target: Target, weights: WeightPool) -> None:
        self.e = Emitter(target, [Ptr, DType.I64, DType.I64, Ptr])
        self.target, self.weights = target, weights
        self.arguments: dict[Argument, Val | Ptr] = {}
        self.chunks: Dim = 1
        self.scratch_bytes: Dim = 0
        self._scratch: dict[Buffer, Ptr] = {}
        self._zeros: dict[tuple[DType, int], Ptr] = {}

    def _next_slot(self) -> Ptr:
        slots: Ptr = self.e.parameters[0]
        return slots.at(len(self.arguments), DType.I64)

    def number(self, argument: Dim | FaultNumber) -> Val:
        """A size that no loop changes, which the entry function works out."""
        if isinstance(argument, int):
            return self.e.index(argument)
        if argument not in self.arguments:
            with self.e.prologue():
                self.arguments[argument] = self.e.load(self._next_slot(), DType.I64)
        value = self.arguments[argument]
        assert isinstance(value, Val)
        return value

    def pointer(self, argument: Address | WeightAddress | FaultAddress) -> Ptr:
        """An address that no loop changes."""
        if isinstance(argument, Address) and argument.source.home is Home.SCRATCH:
            buffer = argument.source
            if buffer not in self._scratch:
                self._scratch[buffer] = self.scratch(buffer.bytes)
            return self._scratch[buffer].at(self.number(argument.offset), buffer.dtype)
        if argument not in self.arguments:
            with self.e.prologue():
                self.arguments[argument] = self.e.load_ptr(self._next_slot())
        value = self.arguments[argument]
        assert isinstance(value, Ptr)
        return value

    def zeros(self, dtype: DType, count: int) -> Ptr:
        """A run that can be read in place of one that falls into the padding."""
        if (dtype, count) not in self._zeros:
            content = np.zeros(count, dtype.numpy)
            self._zeros[dtype, count] = self.pointer(Address(Buffer(Home.WEIGHT, dtype, count, content=content), 0))
        return self._zeros[dtype, count]

    def scratch(self, size: Dim) -> Ptr:
        """`size` bytes that belong to the running thread."""
        start = ALIGNMENT if self.scratch_bytes == 0 else self.scratch_bytes  # the first word is `unless_prepared`'s
        offset, self.scratch_bytes = self.number(start), start + aligned(size)
        base: Ptr = self.e.parameters[3]
        with self.e.prologue():
            return base.at(offset, DType.U8)

    @contextmanager
    def unless_prepared(self, number: Val) -> Iterator[None]:
        """Run the block, which fills scratch memory, unless this thread last ran it in this launch for `number`."""
        note: Ptr = self.e.parameters[3]
        with self.e.when(self.e.load(note, DType.I64).ne(number + 1)):
            yield
            self.e.store(note, number + 1)

    def share(self, units: Dim, cycles_each: Dim) -> tuple[Val, Val]:
        """Split `units` of work into chunks, and give the range that this call is to do."""
        per_chunk = CHUNK_CYCLES // symbolic.maximum(cycles_each, 1) + 1
        self.chunks = symbolic.ceil_div(units, per_chunk)
        _, begin, end, _ = self.e.parameters
        if self.chunks == 1:
            return self.e.index(0), self.number(units)
        return begin * self.number(per_chunk), self.e.minimum(end * self.number(per_chunk), self.number(units))

    @contextmanager
    def fault(self, condition: Val, lookup: Lookup) -> Iterator[list[Val]]:
        """Report the call's first fault if `condition` holds. The block adds the index and its limit to the list."""
        e, words, number = self.e, self.pointer(FaultAddress()), self.number(FaultNumber(lookup))
        with e.when(condition, likely=False), e.when(e.claim(words, number)):
            values: list[Val] = []
            yield values
            for place, value in enumerate(values, 1):
                e.store(words.at(place, DType.I64), value)
