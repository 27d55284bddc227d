"""The tensors that a model keeps from call to call.

Each has two regions, and a few of the call's state words, which are zero after a reset. A call that fails
leaves a state as it was: a successor is written to the other region, or behind the kept elements, and counts
only once the call has succeeded.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence

from gecore.backends.cpu.entry.host import I64, Host, Word, literal_text
from gecore.backends.cpu.language.vector import Ptr, Val
from gecore.ir import symbolic
from gecore.ir.dtypes import Array, DType
from gecore.planning.plan import State


class _Field(enum.IntEnum):
    STARTED = 0
    DATA = 1
    SIDE = 2  # which of the two regions holds the data
    CAPACITY = 3
    SHAPE = 4


def state_words(states: Sequence[State]) -> int:
    """How many words these states take."""
    return sum(_Field.SHAPE + state.input.rank for state in states)


class KeptState:
    """The code for one state. It starts as its input's default or else as zeros, with each open size at its least."""

    def __init__(self, host: Host, state: State, first_word: int, default: Array | None) -> None:
        self.host, self.e, self.state, self.default = host, host.e, state, default
        self.words = host.e.load_ptr(host.word(Word.STATE)).at(first_word, I64)
        self.fresh = self.get(_Field.STARTED).eq(0)
        self.first_region = host.new_region()
        host.new_region()
        self.name = f"the state '{literal_text(state.input.name)}'"

    def field(self, field: int) -> Ptr:
        return self.words.at(field, I64)

    def get(self, field: int) -> Val:
        return self.e.load(self.field(field), I64)

    def spare_region(self) -> Val:
        return (self.get(_Field.SIDE) ^ 1) + self.first_region

    def move_to_spare(self, data: Ptr) -> None:
        self.e.store_ptr(self.field(_Field.DATA), data)
        self.e.store(self.field(_Field.SIDE), self.get(_Field.SIDE) ^ 1)

    def read_sizes(self) -> None:
        """Bind the symbols that no input has bound, and check the other sizes."""
        host, e = self.host, self.e
        for axis, dim in enumerate(self.state.input.shape):
            kept, symbol = self.get(_Field.SHAPE + axis), symbolic.as_symbol(dim)
            if self.default is not None:
                kept = e.select(self.fresh, self.default.shape[axis], kept)
            counts = ~self.fresh if self.default is None else e.const(True, DType.BOOL)
            if symbol is not None and symbol not in host.symbols:
                host.symbols[symbol] = size = e.select(counts, kept, symbol.lo)
                message = f"axis {axis} of {self.name} is {{0}}, outside {symbol.lo} to {symbol.hi}: call reset()"
                host.fail_if((size < symbol.lo) | (size > symbol.hi), message, size)
            else:
                message = f"axis {axis} of {self.name} is {{0}}, but these inputs need {{1}}: call reset() first"
                host.fail_if(counts & kept.ne(host.size(dim)), message, kept, host.size(dim))

    def make_room(self) -> None:
        host, e, state = self.host, self.e, self.state
        x = state.input
        with e.when(self.fresh):
            size = host.byte_count(x.type.size * x.dtype.size)
            data = host.reserve(self.spare_region(), size)
            if self.default is None:
                host.clear(data, size)
            else:
                host.copy(data, host.weight(host.library.weights.plain(self.default)), size)
            self.move_to_spare(data)
            if state.capacity is not None:
                e.store(self.field(_Field.CAPACITY), host.size(x.shape[state.axis]))
        if state.capacity is None:
            host.regions[state.successor] = e.variable(self.spare_region())
        else:
            self.grow(state.capacity)
        host.pointers[state.buffer] = e.load_ptr(self.field(_Field.DATA))

    def grow(self, capacity: symbolic.Symbol) -> None:
        """Double the room along the growing axis whenever it runs out, so that an element is moved once on average."""
        host, e, state = self.host, self.e, self.state
        x, axis = state.input, state.axis
        needed, old = host.size(state.output.shape[axis]), self.get(_Field.CAPACITY)
        host.fail_if(
            needed > symbolic.DIM_LIMIT, f"axis {axis} of {self.name} would grow to {{0}}: call reset()", needed
        )
        # An odd number keeps the lines along the axis from falling into the same sets of the cache.
        host.symbols[capacity] = room = e.select(needed > old, needed * 2 - 1, old)
        with e.when(needed > old):
            step = host.size(symbolic.product(x.shape[axis + 1 :]) * x.dtype.size)
            source, data = (
                e.load_ptr(self.field(_Field.DATA)),
                host.reserve(self.spare_region(), host.byte_count(state.buffer.bytes)),
            )
            with e.loop(0, host.size(symbolic.product(x.shape[:axis]))) as line:
                ends = data.at(line * room * step, DType.U8), source.at(line * old * step, DType.U8)
                host.copy(*ends, host.size(x.shape[axis]) * step)
            self.move_to_spare(data)
            e.store(self.field(_Field.CAPACITY), room)

    def check_successor(self) -> None:
        """Work out the new sizes, which may overflow, before any state is changed."""
        self.sizes = [self.host.size(size) for size in self.state.output.shape]

    def commit(self) -> None:
        if self.state.capacity is None:
            self.move_to_spare(self.host.pointers[self.state.successor])
        for axis, size in enumerate(self.sizes):
            self.e.store(self.field(_Field.SHAPE + axis), size)
        self.e.store(self.field(_Field.STARTED), self.e.index(1))
