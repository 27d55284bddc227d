"""The small typed vector language in which CPU kernels are written, once for every target.

Python loops unroll while the code is written; `Emitter.loop` makes a machine loop:

    e = Emitter(target, [Ptr, DType.I64])
    data, size = e.parameters
    lanes = target.lanes(DType.F32)
    with e.loop(0, size, lanes) as i:
        at = data.at(i, DType.F32)
        e.store(at, e.load(at, DType.F32, lanes, count=size - i) * 2, count=size - i)
    block = toolchain.build({"double": e.finish()}, target)

`Emitter` gathers the language from `values` (arithmetic), `control` (functions and control flow) and `lanes`
(register operations), and adds memory access. Nothing here lets LLVM change a floating-point result.
"""

from __future__ import annotations

import functools

import numpy as np

from gecore.backends.cpu.language.control import Function, Variable
from gecore.backends.cpu.language.lanes import LaneWriter
from gecore.backends.cpu.language.values import NARROW_FLOATS, UNSIGNED, Ptr, Val, register_type, representable
from gecore.ir.dtypes import DType

__all__ = ["Emitter", "Function", "Ptr", "Val", "Variable"]


def _stored_as(dtype: DType) -> DType:
    """The type that moves between memory and registers."""
    return UNSIGNED[dtype.size] if dtype is DType.BOOL or dtype.is_coded or dtype in NARROW_FLOATS else dtype


def _powers_of_two_below(limit: int) -> list[int]:
    return [1 << bit for bit in range((limit - 1).bit_length())]


class Emitter(LaneWriter):
    """Writes one function. Memory needs only the alignment of its elements.

    A `count` is the number of leading lanes that are valid: any i64, where more than there are means all and
    less than one means none. Memory under the other lanes is never touched.
    """

    def load(self, at: Ptr, dtype: DType, lanes: int = 1, count: Val | int | None = None, fill: float = 0) -> Val:
        """Consecutive elements. Lanes beyond `count` hold `fill`."""
        stored = _stored_as(dtype)
        count = self._simplified(count, lanes)
        if isinstance(count, int) and count == lanes:
            return self.bitcast(self._load_all(at, stored, lanes), dtype)
        filler = self._filler(fill, dtype, lanes)
        if isinstance(count, int) and count == 0:
            loaded = filler
        elif lanes > 1 and self._loads_with_mask(stored, count):
            mask = self.first_lanes(count, lanes)
            name = f"llvm.masked.load.{filler.mangled}.p0"
            operands = ("ptr", at.name), (mask.type, mask.name), (filler.type, filler.name)
            loaded = Val(self, self.define(self.declared_call(name, filler.type, *operands)), stored, lanes)
        else:
            loaded = self._load_in_pieces(at, count, filler)
        return self.bitcast(loaded, dtype)

    def store(self, at: Ptr, value: Val, count: Val | int | None = None) -> None:
        """Writes consecutive elements."""
        value = self.bitcast(value, _stored_as(value.dtype))
        count = self._simplified(count, value.lanes)
        if isinstance(count, int) and count == value.lanes:
            self._store_all(at, value)
        elif self.target.has_masks and value.lanes > 1:
            # AVX2 has masked stores too, but they take dozens of cycles on AMD's processors.
            mask = self.first_lanes(count, value.lanes)
            operands = (value.type, value.name), ("ptr", at.name), (mask.type, mask.name)
            self.write(self.declared_call(f"llvm.masked.store.{value.mangled}.p0", "void", *operands))
        else:
            self._store_in_pieces(at, value, count)

    @staticmethod
    def _simplified(count: Val | int | None, lanes: int) -> Val | int:
        """A count that is known now becomes an integer from 0 to `lanes`."""
        if isinstance(count, Val):
            if count.constant is None:
                return count
            count = int(count.constant)
        return lanes if count is None else min(max(int(count), 0), lanes)

    def _filler(self, fill: float, dtype: DType, lanes: int) -> Val:
        stored = _stored_as(dtype)
        return self.const(np.array(representable(fill, dtype), dtype.numpy).view(stored.numpy).item(), stored, lanes)

    def _loads_with_mask(self, stored: DType, count: Val | int) -> bool:
        return self.target.has_masks or (isinstance(count, Val) and stored.size >= 4 and "avx" in self.target.features)

    def _load_all(self, at: Ptr, stored: DType, lanes: int) -> Val:
        instruction = f"load {register_type(stored, lanes)}, {at.typed}, align {stored.size}"
        return Val(self, self.define(instruction), stored, lanes)

    def _store_all(self, at: Ptr, value: Val) -> None:
        # LLVM turns a selection that is stored over one of its operands, as in an in-place Relu, into a masked store.
        keep_plain = value.lanes > 1 and value.name in self._selections and "avx" in self.target.features
        self.write(f"store {'volatile ' * keep_plain}{value.typed}, {at.typed}, align {value.dtype.size}")

    def _load_in_pieces(self, at: Ptr, count: Val | int, filler: Val) -> Val:
        """One plain load for each bit of `count`, each put in front of the shorter ones that follow it in memory."""
        stored, lanes = filler.dtype, filler.lanes

        def prepend_piece(width: int, rest: Val) -> Val:
            piece = self._load_all(at.at(count & -2 * width, stored), stored, width)
            widened = self.shuffle(piece, None, [lane % width for lane in range(lanes)])
            return self.shuffle(widened, rest, [*range(width), *range(lanes, 2 * lanes - width)])

        if isinstance(count, int):
            for width in _powers_of_two_below(lanes):
                if count & width:
                    filler = prepend_piece(width, filler)
            return filler
        loaded = self.variable(filler)
        with self.branch(count >= lanes) as (whole, partial):
            with whole:
                loaded.set(self._load_all(at, stored, lanes))
            with partial:
                count = self.maximum(count, 0)
                for width in _powers_of_two_below(lanes):
                    with self.when((count & width).ne(0)):
                        loaded.set(prepend_piece(width, loaded.get()))
        return loaded.get()

    def _store_in_pieces(self, at: Ptr, value: Val, count: Val | int) -> None:
        """One plain store for each bit of `count`, the longest first."""
        widths = _powers_of_two_below(value.lanes)[::-1]

        def store_piece(width: int, rest: Val) -> Val:
            self._store_all(at.at(count & -2 * width, value.dtype), self.shuffle(rest, None, range(width)))
            return self.shuffle(rest, None, [(width + lane % width) % rest.lanes for lane in range(rest.lanes)])

        if isinstance(count, int):
            for width in widths:
                if count & width:
                    value = store_piece(width, value)
            return
        with self.branch(count >= value.lanes) as (whole, partial):
            with whole:
                self._store_all(at, value)
            with partial:
                count = self.maximum(count, 0)
                rest = self.variable(value)
                for width in widths:
                    with self.when((count & width).ne(0)):
                        rest.set(store_piece(width, rest.get()))

    def load_strided(
        self, at: Ptr, dtype: DType, lanes: int, stride: Val | int, count: Val | int | None = None, fill: float = 0
    ) -> Val:
        """Elements that lie `stride` elements apart, in either direction. Lanes beyond `count` hold `fill`."""
        count = self._simplified(count, lanes)
        loaded = filler = self._filler(fill, dtype, lanes)
        for lane, address in enumerate(self._strided_addresses(at, dtype, lanes, stride, count)):
            loaded = self.insert(loaded, lane, self._load_all(address, filler.dtype, 1))
        if isinstance(count, Val):
            loaded = self.select(self.first_lanes(count, lanes), loaded, filler)
        return self.bitcast(loaded, dtype)

    def store_strided(self, at: Ptr, value: Val, stride: Val | int, count: Val | int | None = None) -> None:
        """Writes elements that lie `stride` elements apart, in either direction."""
        value = self.bitcast(value, _stored_as(value.dtype))
        count = self._simplified(count, value.lanes)
        for lane, address in enumerate(self._strided_addresses(at, value.dtype, value.lanes, stride, count)):
            self._store_all(address, self.extract(value, lane))

    def _strided_addresses(self, at: Ptr, dtype: DType, lanes: int, stride: Val | int, count: Val | int) -> list[Ptr]:
        if isinstance(count, int):
            return [at.at(stride * lane, dtype) for lane in range(count)]
        return [self.select(count > lane, at.at(stride * lane, dtype), self._spare) for lane in range(lanes)]

    @functools.cached_property
    def _spare(self) -> Ptr:
        """Where invalid lanes read and write, which saves a branch for each lane."""
        slot = self._allocate("i64")
        self._allocations.append(f"store i64 0, ptr {slot}")
        return Ptr(self, slot)

    def gather(self, at: Ptr, dtype: DType, offsets: Val, mask: Val | None = None) -> Val:
        """The elements at `offsets` (i64, in elements). Lanes where `mask` is false give 0 and touch nothing."""
        stored, lanes = _stored_as(dtype), offsets.lanes
        if lanes == 1:
            loaded = self._load_all(self._scalar_address(at, stored, offsets, mask), stored, 1)
        else:
            zero = self.const(0, stored, lanes)
            operands = *self._lane_addresses(at, stored, offsets, mask), (zero.type, zero.name)
            call = self.declared_call(f"llvm.masked.gather.{zero.mangled}.v{lanes}p0", zero.type, *operands)
            loaded = Val(self, self.define(call), stored, lanes)
        return self.bitcast(loaded if mask is None else self.select(mask, loaded, 0), dtype)

    def scatter(self, at: Ptr, offsets: Val, value: Val, mask: Val | None = None) -> None:
        """Writes the lanes where `mask` holds to `offsets` (i64, in elements). Among equal offsets the last wins."""
        value = self.splat(self.bitcast(value, _stored_as(value.dtype)), offsets.lanes)
        if value.lanes == 1:
            self._store_all(self._scalar_address(at, value.dtype, offsets, mask), value)
            return
        operands = (value.type, value.name), *self._lane_addresses(at, value.dtype, offsets, mask)
        self.write(self.declared_call(f"llvm.masked.scatter.{value.mangled}.v{value.lanes}p0", "void", *operands))

    def _scalar_address(self, at: Ptr, stored: DType, offset: Val, mask: Val | None) -> Ptr:
        return at.at(offset, stored) if mask is None else self.select(mask, at.at(offset, stored), self._spare)

    def _lane_addresses(self, at: Ptr, stored: DType, offsets: Val, mask: Val | None) -> list[tuple[str, str]]:
        """The address and mask operands of LLVM's gather and scatter."""
        lanes = offsets.lanes
        kind = f"<{lanes} x ptr>"
        addresses = self.define_pure(f"getelementptr i{8 * stored.size}, {at.typed}, {offsets.typed}")
        if mask is not None and not (self.target.has_masks and stored.size >= 4):
            spare = self.define_pure(f"getelementptr i8, {self._spare.typed}, <{lanes} x i64> zeroinitializer")
            addresses = self.define_pure(f"select {mask.typed}, {kind} {addresses}, {kind} {spare}")
            mask = None
        mask = self.const(True, DType.BOOL, lanes) if mask is None else self.splat(mask, lanes)
        return [(kind, addresses), (mask.type, mask.name)]

    def prefetch(self, at: Ptr, level: int = 1) -> None:
        """Asks for the cache line at any address, valid or not, to be brought into cache level 1, 2 or 3."""
        read, locality, data = ("i32", "0"), ("i32", str(4 - level)), ("i32", "1")
        self.write(self.declared_call("llvm.prefetch.p0", "void", ("ptr", at.name), read, locality, data))

    def load_ptr(self, at: Ptr) -> Ptr:
        """The pointer that is stored at `at`."""
        return Ptr(self, self.define(f"load ptr, {at.typed}"))

    def store_ptr(self, at: Ptr, value: Ptr) -> None:
        """Stores a pointer."""
        self.write(f"store {value.typed}, {at.typed}")

    def claim(self, at: Ptr, value: Val) -> Val:
        """Stores an i64 in place of a zero, atomically. True for the one thread that has found the zero."""
        pair = self.define(f"cmpxchg {at.typed}, i64 0, {value.typed} monotonic monotonic")
        return Val(self, self.define(f"extractvalue {{i64, i1}} {pair}, 1"), DType.BOOL, 1)

    def address(self, pointer: Ptr) -> Val:
        """A pointer as an i64."""
        return self.compute(f"ptrtoint {pointer.typed} to i64", DType.I64, 1)

    def pointer(self, address: Val | int) -> Ptr:
        """An i64 as a pointer."""
        return Ptr(self, self.define_pure(f"inttoptr {self.index(address).typed} to ptr"))

    def is_null(self, pointer: Ptr) -> Val:
        """Whether the address is zero."""
        return self.compute(f"icmp eq {pointer.typed}, null", DType.BOOL, 1)
