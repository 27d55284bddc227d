"""The register operations of the vector language: selecting, rearranging and converting lanes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import overload

from gecore.backends.cpu.language.control import FunctionWriter
from gecore.backends.cpu.language.values import NARROW_FLOATS, Ptr, Val, register_type, vector_of
from gecore.ir.dtypes import DType

# x86 shuffles are cheap inside groups of this many bytes, and for whole groups.
_SHUFFLE_GROUP_BYTES = 16
_F16_TO_F32_BIAS = (127 - 15) << 23


class LaneWriter(FunctionWriter):
    """Adds the operations that touch no memory."""

    def iota(self, lanes: int, dtype: DType = DType.I64) -> Val:
        """0, 1, ... in successive lanes."""
        if lanes == 1:
            return self.const(0, dtype)
        return Val(self, f"<{', '.join(self.const(lane, dtype).typed for lane in range(lanes))}>", dtype, lanes)

    def first_lanes(self, count: Val | int, lanes: int) -> Val:
        """True in the lanes below `count`, which may be any i64."""
        count = self.index(count)
        if lanes == 1:
            return count > 0
        if count.constant is not None:
            flags = ", ".join(self.const(lane < count.constant, DType.BOOL).typed for lane in range(lanes))
            return Val(self, f"<{flags}>", DType.BOOL, lanes)
        return self.iota(lanes, DType.I32) < self.convert(self.minimum(self.maximum(count, 0), lanes), DType.I32)

    @overload
    def select(self, condition: Val, a: Ptr, b: Ptr) -> Ptr: ...
    @overload
    def select(self, condition: Val, a: Val | float, b: Val | float) -> Val: ...
    def select(self, condition: Val, a: Val | Ptr | float, b: Val | Ptr | float) -> Val | Ptr:
        """`a` where `condition` holds, else `b`. Two Python integers give an i64."""
        if isinstance(a, Ptr) or isinstance(b, Ptr):
            assert isinstance(a, Ptr) and isinstance(b, Ptr)
            return Ptr(self, self.define_pure(f"select {condition.typed}, {a.typed}, {b.typed}"))
        if isinstance(a, int) and isinstance(b, int):
            a = self.index(a)
        lanes = max(x.lanes for x in (condition, a, b) if isinstance(x, Val))
        a, b = (self.splat(x, lanes) for x in self.unify(a, b))
        chosen = self.compute(f"select {condition.typed}, {a.typed}, {b.typed}", a.dtype, lanes)
        self._selections.add(chosen.name)
        return chosen

    def fma(self, a: Val | float, b: Val | float, c: Val | float) -> Val:
        """`a * b + c`, rounded once where the target can do that."""
        a, b, c = self.unify(a, b, c)
        return self.intrinsic("fma", a, b, c) if a.dtype.is_float and self.target.has_fma else a * b + c

    def minimum(self, a: Val | float, b: Val | float) -> Val:
        """`a if a < b else b`, so `b` beside a NaN."""
        a, b = self._comparable(a, b)
        return self.select(a < b, a, b)

    def maximum(self, a: Val | float, b: Val | float) -> Val:
        """`a if a > b else b`, so `b` beside a NaN."""
        a, b = self._comparable(a, b)
        return self.select(a > b, a, b)

    def _comparable(self, a: Val | float, b: Val | float) -> list[Val]:
        return self.unify(self.index(a) if isinstance(a, int) and isinstance(b, int) else a, b)

    def checked_add(self, a: Val | int, b: Val | int) -> tuple[Val, Val]:
        """The i64 sum, and whether it overflowed."""
        return self._checked("sadd", a, b)

    def checked_mul(self, a: Val | int, b: Val | int) -> tuple[Val, Val]:
        """The i64 product, and whether it overflowed."""
        return self._checked("smul", a, b)

    def _checked(self, operation: str, a: Val | int, b: Val | int) -> tuple[Val, Val]:
        operands = ("i64", self.index(a).name), ("i64", self.index(b).name)
        pair = self.define_pure(self.declared_call(f"llvm.{operation}.with.overflow.i64", "{i64, i1}", *operands))
        field = f"extractvalue {{i64, i1}} {pair}"
        return self.compute(f"{field}, 0", DType.I64, 1), self.compute(f"{field}, 1", DType.BOOL, 1)

    def extract(self, value: Val, lane: Val | int) -> Val:
        """One lane, as a scalar."""
        if value.lanes == 1:
            return value
        return self.compute(f"extractelement {value.typed}, {self.index(lane).typed}", value.dtype, 1)

    def insert(self, value: Val, lane: Val | int, element: Val) -> Val:
        """`value` with the scalar `element` in one lane."""
        if value.lanes == 1:
            return element
        instruction = f"insertelement {value.typed}, {element.typed}, {self.index(lane).typed}"
        return self.compute(instruction, value.dtype, value.lanes)

    def pack(self, elements: Sequence[Val]) -> Val:
        """The vector of these scalars."""
        packed = self.const(0, elements[0].dtype, len(elements))
        for lane, element in enumerate(elements):
            packed = self.insert(packed, lane, element)
        return packed

    def shuffle(self, a: Val, b: Val | None, indices: Sequence[int]) -> Val:
        """The chosen lanes of `a` followed by `b`."""
        a, b = self.unify(a, a if b is None else b)
        if len(indices) == 1 or a.lanes == 1:
            return self.pack([self.extract((a, b)[index // a.lanes], index % a.lanes) for index in indices])
        order = f"<{len(indices)} x i32> <{', '.join(f'i32 {index}' for index in indices)}>"
        return self.compute(f"shufflevector {a.typed}, {b.typed}, {order}", a.dtype, len(indices))

    def free_registers(self) -> None:
        """Let no vector stay in a register across this point, so that the code after it has them all."""
        bank = "v" if self.target.architecture == "aarch64" else "xmm"
        count = self.target.registers if bank == "v" or "avx512f" in self.target.features else 16
        clobbers = ",".join(f"~{{{bank}{number}}}" for number in range(count))
        self.write(f'call void asm sideeffect "", "{clobbers}"()')

    def concatenate(self, parts: Sequence[Val]) -> Val:
        """One long vector of a power of two of equal ones. LLVM keeps it in as many registers."""
        if len(parts) == 1:
            return parts[0]
        low, high = self.concatenate(parts[: len(parts) // 2]), self.concatenate(parts[len(parts) // 2 :])
        return self.shuffle(low, high, range(2 * low.lanes))

    def transpose(self, rows: Sequence[Val]) -> list[Val]:
        """The columns of a square of vectors, whose side is a power of two."""
        lanes = len(rows)
        if lanes & (lanes - 1) or any(row.lanes != lanes for row in rows):
            raise ValueError(f"cannot transpose {rows}")
        group = min(lanes, self.target.lanes(rows[0].dtype) * _SHUFFLE_GROUP_BYTES // self.target.vector_bytes)
        columns = [row for top in range(0, lanes, group) for row in self._transpose_in_groups(rows[top : top + group])]
        for first in range(group):
            columns[first::group] = self._transpose_whole_groups(columns[first::group], group)
        return columns

    def _transpose_in_groups(self, rows: Sequence[Val]) -> list[Val]:
        """Transposes each of the squares that lie side by side in `rows`, by repeated interleaving."""
        side, lanes = len(rows), rows[0].lanes
        half = side // 2
        low = [lane // side * side + lane % side // 2 + lane % 2 * lanes for lane in range(lanes)]
        orders = low, [index + half for index in low]
        for _ in range(side.bit_length() - 1):
            rows = [self.shuffle(rows[i], rows[i + half], order) for i in range(half) for order in orders]
        return list(rows)

    def _transpose_whole_groups(self, rows: Sequence[Val], group: int) -> list[Val]:
        """Transposes a square whose elements are `group` lanes each, by repeatedly parting even and odd ones."""
        even = [lane // group * 2 * group + lane % group for lane in range(rows[0].lanes)]
        orders = even, [index + group for index in even]
        for _ in range(len(rows).bit_length() - 1):
            rows = [self.shuffle(rows[i], rows[i + 1], order) for order in orders for i in range(0, len(rows), 2)]
        return list(rows)

    def fold_lanes(self, value: Val, combine: Callable[[Val, Val], Val]) -> Val:
        """Reduces a vector to a scalar by combining its halves."""
        if value.lanes == 1:
            return value
        half = value.lanes // 2
        low, high = (self.shuffle(value, None, range(start, start + half)) for start in (0, half))
        folded = self.fold_lanes(combine(low, high), combine)
        return combine(folded, self.extract(value, 2 * half)) if value.lanes % 2 else folded

    def any(self, flags: Val) -> Val:
        """Whether some lane is true."""
        if flags.lanes == 1:
            return flags
        bits = self.define_pure(f"bitcast {flags.typed} to i{flags.lanes}")
        return self.compute(f"icmp ne i{flags.lanes} {bits}, 0", DType.BOOL, 1)

    def convert(self, value: Val, dtype: DType) -> Val:
        """The same number in another type, as in C. A float that an integer type cannot hold gives any value."""
        source = value.dtype
        if source is dtype:
            return value
        if dtype is DType.BOOL:
            return value.ne(0)
        if value.constant is not None and (dtype.is_float if source.is_float else dtype.is_integer):
            return self.const(value.constant, dtype, value.lanes)
        if dtype in NARROW_FLOATS:
            return self._widen(self._narrow(self._float32_to_round(value), dtype), dtype)
        if register_type(source) == register_type(dtype):
            return Val(self, value.name, dtype, value.lanes)
        if source.is_float and dtype.is_float:
            return self._cast("fpext" if dtype is DType.F64 else "fptrunc", value, dtype)
        if source.is_float:
            truncated = self._cast("fptosi" if dtype.is_signed else "fptoui", value, dtype)
            return self.compute(f"freeze {truncated.typed}", dtype, value.lanes)
        if dtype.is_float:
            return self._cast("sitofp" if source.is_signed else "uitofp", value, dtype)
        if dtype.size < source.size:
            return self._cast("trunc", value, dtype)
        return self._cast("sext" if source.is_signed else "zext", value, dtype)

    def bitcast(self, value: Val, dtype: DType) -> Val:
        """The value of `dtype` that has the same bytes in memory."""
        source = value.dtype
        if source.size != dtype.size:
            raise TypeError(f"cannot reinterpret {source} as {dtype}")
        if source is dtype:
            return value
        if source in NARROW_FLOATS:
            return self.bitcast(self._narrow(value, source), dtype)
        if dtype in NARROW_FLOATS:
            return self._widen(self.convert(value, DType.U16), dtype)
        if source.is_float or dtype.is_float:
            return self._cast("bitcast", value, dtype)
        return self.convert(value, dtype)

    def reinterpret(self, value: Val, dtype: DType) -> Val:
        """The same bytes as integers of another width, and so in another number of lanes."""
        lanes = value.lanes * value.dtype.size // dtype.size
        return self.compute(f"bitcast {value.typed} to {register_type(dtype, lanes)}", dtype, lanes)

    def _cast(self, opcode: str, value: Val, dtype: DType) -> Val:
        return self.compute(f"{opcode} {value.typed} to {register_type(dtype, value.lanes)}", dtype, value.lanes)

    @property
    def _converts_float16(self) -> bool:
        # Elsewhere, and always for bfloat16, LLVM's own conversions call a run-time library.
        return "f16c" in self.target.features or "neon" in self.target.features

    def _float32_to_round(self, value: Val) -> Val:
        """A float32 that rounds to a narrow float as `value` does: its last bit is set if any bits were cut off."""
        if value.dtype is DType.F32 or value.dtype.size < 4:
            return self.convert(value, DType.F32)
        if value.dtype.is_integer and value.dtype.size == 8:
            shortened = (value | ((value & 0x7FF) + 0x7FF)) & -0x800
            value = self.select(self.intrinsic("fabs", self.convert(value, DType.F64)) < 2.0**53, value, shortened)
        exact = self.convert(value, DType.F64)
        nearest = self.convert(exact, DType.F32)
        exact_size, nearest_size = (self.intrinsic("fabs", x) for x in (exact, self.convert(nearest, DType.F64)))
        truncated = self.bitcast(nearest, DType.U32) - self.convert(nearest_size > exact_size, DType.U32)
        return self.bitcast(truncated | self.convert(nearest_size.ne(exact_size), DType.U32), DType.F32)

    def _widen(self, bits: Val, dtype: DType) -> Val:
        """The narrow float that these 16 bits encode."""
        if dtype is DType.BF16:
            wide = self.bitcast(self.convert(bits, DType.U32) << 16, DType.F32)
        elif self._converts_float16:
            half = vector_of("half", bits.lanes)
            name = self.define_pure(f"bitcast {bits.typed} to {half}")
            wide = self.compute(f"fpext {half} {name} to {register_type(DType.F32, bits.lanes)}", dtype, bits.lanes)
        else:
            wide = self._decode_float16(self.convert(bits, DType.I32))
        return Val(self, wide.name, dtype, bits.lanes, narrow_bits=bits)

    def _narrow(self, value: Val, dtype: DType) -> Val:
        """The 16 bits of the `dtype` nearest to a value that is held as float32, with ties to even."""
        if value.narrow_bits is not None and value.dtype is dtype:
            return value.narrow_bits
        value = self.convert(value, DType.F32)
        if dtype is DType.BF16:
            bits = self.bitcast(value, DType.U32)
            nearest = bits + ((bits >> 16) & 1) + 0x7FFF
            return self.convert(self.select(value.ne(value), bits | 0x400000, nearest) >> 16, DType.U16)
        if not self._converts_float16:
            return self.convert(self._encode_float16(value), DType.U16)
        half = vector_of("half", value.lanes)
        name = self.define_pure(f"fptrunc {value.typed} to {half}")
        return self.compute(f"bitcast {half} {name} to {register_type(DType.U16, value.lanes)}", DType.U16, value.lanes)

    def _decode_float16(self, bits: Val) -> Val:
        magnitude = bits & 0x7FFF
        subnormal = self.bitcast(self.convert(magnitude, DType.F32) * 2.0**-24, DType.I32)
        normal = (magnitude << 13) + _F16_TO_F32_BIAS
        wide = self.select(magnitude < 0x400, subnormal, self.select(magnitude < 0x7C00, normal, normal | 0x7F800000))
        return self.bitcast(wide | ((bits & 0x8000) << 16), DType.F32)

    def _encode_float16(self, value: Val) -> Val:
        magnitude = self.intrinsic("fabs", value)
        bits = self.bitcast(magnitude, DType.I32)
        # Floats near 0.5 are as far apart as float16's subnormals, so the addition does the rounding.
        subnormal = self.bitcast(magnitude + 0.5, DType.I32) & 0x7FF
        normal = self.minimum((bits + ((bits >> 13) & 1) + (0xFFF - _F16_TO_F32_BIAS)) >> 13, 0x7C00)
        narrow = self.select(magnitude < 2.0**-14, subnormal, self.select(magnitude <= math.inf, normal, 0x7E00))
        return narrow | ((self.bitcast(value, DType.I32) >> 16) & 0x8000)
