"""The values of the vector language, and the LLVM IR text that their operators write.

The text is written directly, because building it with `llvmlite.ir` takes longer than compiling it.
"""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable

import numpy as np

from gecore.backends.cpu.target import Target
from gecore.ir.dtypes import DType

NARROW_FLOATS = (DType.F16, DType.BF16)
SIGNED = {1: DType.I8, 2: DType.I16, 4: DType.I32, 8: DType.I64}  # by size in bytes
UNSIGNED = {1: DType.U8, 2: DType.U16, 4: DType.U32, 8: DType.U64}

_REGISTER_TYPES = {dtype: f"i{8 * dtype.size}" for dtype in DType if dtype.is_integer or dtype.is_coded} | {
    DType.BOOL: "i1",
    DType.F16: "float",
    DType.BF16: "float",
    DType.F32: "float",
    DType.F64: "double",
}
_INTEGER_FOLDS: dict[str, Callable[[int, int], int]] = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
_RIGHT_IDENTITIES = {"add": 0, "sub": 0, "mul": 1, "udiv": 1, "shl": 0, "lshr": 0, "ashr": 0}


def vector_of(element: str, lanes: int) -> str:
    """The LLVM type of `lanes` values of the LLVM type `element`."""
    return element if lanes == 1 else f"<{lanes} x {element}>"


def register_type(dtype: DType, lanes: int = 1) -> str:
    """The LLVM type of a `Val`."""
    return vector_of(_REGISTER_TYPES[dtype], lanes)


def representable(value: float, dtype: DType) -> float:
    """`value` as `dtype` holds it: floats round and integers wrap. To a kernel, a coded type is its byte."""
    if dtype.is_float:
        with np.errstate(over="ignore"):
            return float(dtype.numpy.type(float(value)))
    if dtype is DType.BOOL:
        return bool(value)
    if value != int(value):
        raise TypeError(f"{value} is not a value of {dtype}")
    modulus = 1 << (8 * dtype.size)
    lowest = -modulus // 2 if dtype.is_signed else 0
    return (int(value) - lowest) % modulus + lowest


def _literal(value: float, dtype: DType) -> str:
    if dtype.is_float:
        # LLVM spells every float by the bits of the equal double.
        return "0x" + struct.pack(">d", math.nan if math.isnan(value) else value).hex().upper()
    return str(value).lower()


class Writer:
    """Collects the instructions of one function."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._lines: list[str] = []
        self._declarations: set[str] = set()
        self._extensions: set[str] = set()
        self._names = 0
        self._selections: set[str] = set()  # the names of the results of `select`
        # Pure instructions already written, for each enclosing block. llvmlite offers no cheap CSE pass.
        self._scopes: list[dict[str, str]] = [{}]

    def _fresh(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def require(self, *features: str) -> None:
        """Notes that the function uses instructions that only some processors of the target's level have."""
        self._extensions.update(feature for feature in features if feature not in self.target.features)

    def write(self, instruction: str) -> None:
        """Appends an instruction that has no result."""
        self._lines.append(instruction)

    def define(self, instruction: str) -> str:
        """Appends an instruction and returns the name of its result."""
        name = self._fresh("%v")
        self._lines.append(f"{name} = {instruction}")
        return name

    def define_pure(self, instruction: str) -> str:
        """Like `define`, for an instruction whose result depends on its operands alone."""
        for scope in self._scopes:
            if instruction in scope:
                return scope[instruction]
        name = self._scopes[-1][instruction] = self.define(instruction)
        return name

    def first_time(self, value: Val) -> bool:
        """True unless this was asked of the same value on every way to here: for checks that need be made once."""
        key = f"; seen {value.name}"
        if any(key in scope for scope in self._scopes):
            return False
        self._scopes[-1][key] = value.name
        return True

    def compute(self, instruction: str, dtype: DType, lanes: int) -> Val:
        """The result of a pure instruction."""
        return Val(self, self.define_pure(instruction), dtype, lanes)

    def declared_call(self, name: str, returns: str, *arguments: tuple[str, str]) -> str:
        """Declares an LLVM intrinsic and returns the text of a call. Each argument is a type and a value."""
        self._declarations.add(f"declare {returns} @{name}({', '.join(kind for kind, _ in arguments)})")
        return f"call {returns} @{name}({', '.join(f'{kind} {value}' for kind, value in arguments)})"

    def intrinsic(self, name: str, *operands: Val) -> Val:
        """A pure intrinsic of every target, such as "sqrt", whose result has the type of its first operand."""
        first = operands[0]
        call = self.declared_call(f"llvm.{name}.{first.mangled}", first.type, *((v.type, v.name) for v in operands))
        return self.compute(call, first.dtype, first.lanes)

    def const(self, value: float, dtype: DType, lanes: int = 1) -> Val:
        """`value` in every lane."""
        value = representable(value, dtype)
        text = _literal(value, dtype)
        return Val(self, text if lanes == 1 else f"splat ({_REGISTER_TYPES[dtype]} {text})", dtype, lanes, value)

    def index(self, value: Val | int) -> Val:
        """An i64 scalar."""
        if not isinstance(value, Val):
            return self.const(value, DType.I64)
        if value.dtype is not DType.I64 or value.lanes != 1:
            raise TypeError(f"an index must be an int64 scalar, not {value!r}")
        return value

    def splat(self, value: Val, lanes: int) -> Val:
        """A scalar in every lane. A vector of that many lanes passes through."""
        if value.lanes == lanes:
            return value
        if value.lanes != 1:
            raise TypeError(f"cannot spread {value!r} over {lanes} lanes")
        if value.constant is not None:
            return self.const(value.constant, value.dtype, lanes)
        kind = register_type(value.dtype, lanes)
        first = self.define_pure(f"insertelement {kind} poison, {value.typed}, i32 0")
        spread = f"shufflevector {kind} {first}, {kind} poison, <{lanes} x i32> zeroinitializer"
        return self.compute(spread, value.dtype, lanes)

    def unify(self, *operands: Val | float) -> list[Val]:
        """Gives the operands one type: numbers take the dtype of the `Val`s, and scalars spread beside vectors."""
        values = [operand for operand in operands if isinstance(operand, Val)]
        if len({value.dtype for value in values}) != 1:
            raise TypeError(f"operands must have one dtype: {operands}")
        dtype, lanes = values[0].dtype, max(value.lanes for value in values)
        return [self.splat(x, lanes) if isinstance(x, Val) else self.const(x, dtype, lanes) for x in operands]

    def binary(self, opcode: str, left: Val | float, right: Val | float) -> Val:
        """One of LLVM's binary instructions. Trivial index arithmetic folds here, so kernels need not avoid it."""
        a, b = self.unify(left, right)
        if a.dtype.is_integer:
            if a.constant is not None and b.constant is not None and opcode in _INTEGER_FOLDS:
                return self.const(_INTEGER_FOLDS[opcode](int(a.constant), int(b.constant)), a.dtype, a.lanes)
            if a.constant is not None and opcode in ("add", "mul"):
                a, b = b, a
            if b.constant is not None and b.constant == _RIGHT_IDENTITIES.get(opcode):
                return a
            if b.constant == 0 and opcode == "mul":
                return b
        result = self.compute(f"{opcode} {a.typed}, {b.name}", a.dtype, a.lanes)
        if opcode == "add" and b.constant is not None:
            base, offset = a.without_offset
            result._sum = base, offset + int(b.constant)
        return result


class Val:
    """An immutable scalar (one lane) or vector.

    Integers wrap. Float16 and bfloat16 are held as float32, and these operators do not round them.
    `//` and `%` are unchecked and meant for non-negative indices, and a shift must be by less than the width;
    `elementwise.apply` has the versions that are defined for every input.
    """

    __slots__ = ("_sum", "constant", "dtype", "lanes", "name", "narrow_bits", "writer")

    def __init__(
        self,
        writer: Writer,
        name: str,
        dtype: DType,
        lanes: int,
        constant: float | None = None,
        narrow_bits: Val | None = None,
    ) -> None:
        self.writer = writer
        self.name = name
        self.dtype = dtype
        self.lanes = lanes
        self.constant = constant  # the value of every lane, where that is known
        self.narrow_bits = narrow_bits  # the 16 bits that a narrow float was widened from: it needs no rounding
        self._sum: tuple[Val, int] | None = None

    def __repr__(self) -> str:
        return f"Val({self.name}: {self.dtype} x {self.lanes})"

    def __bool__(self) -> bool:
        raise TypeError("a Val has no value until the code runs: use Emitter.when or Emitter.select")

    @property
    def type(self) -> str:
        """The LLVM type."""
        return register_type(self.dtype, self.lanes)

    @property
    def typed(self) -> str:
        """The value as an operand of an instruction."""
        return f"{self.type} {self.name}"

    @property
    def without_offset(self) -> tuple[Val, int]:
        """The integer to which constants were added to make this one, and their sum."""
        return self._sum or (self, 0)

    @property
    def age(self) -> int:
        """Greater for a value that was computed later, as that of an inner loop is."""
        return int(self.name[2:]) if self.name.startswith("%v") else 0

    @property
    def mangled(self) -> str:
        """The type as the names of intrinsics spell it."""
        element = _REGISTER_TYPES[self.dtype].replace("float", "f32").replace("double", "f64")
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def _arithmetic(self, opcode: str, left: Val | float, right: Val | float) -> Val:
        return self.writer.binary(f"f{opcode}" if self.dtype.is_float else opcode, left, right)

    def _compare(self, relation: str, other: Val | float) -> Val:
        a, b = self.writer.unify(self, other)
        if self.dtype.is_float:
            test = "fcmp une" if relation == "ne" else f"fcmp o{relation}"
        elif relation in ("eq", "ne"):
            test = f"icmp {relation}"
        else:
            test = f"icmp {'s' if self.dtype.is_signed else 'u'}{relation}"
        return self.writer.compute(f"{test} {a.typed}, {b.name}", DType.BOOL, a.lanes)

    def __add__(self, other: Val | float) -> Val:
        return self._arithmetic("add", self, other)

    def __sub__(self, other: Val | float) -> Val:
        return self._arithmetic("sub", self, other)

    def __rsub__(self, other: float) -> Val:
        return self._arithmetic("sub", other, self)

    def __mul__(self, other: Val | float) -> Val:
        return self._arithmetic("mul", self, other)

    def __truediv__(self, other: Val | float) -> Val:
        return self.writer.binary("fdiv", self, other)

    def __rtruediv__(self, other: float) -> Val:
        return self.writer.binary("fdiv", other, self)

    def __floordiv__(self, other: Val | int) -> Val:
        return self.writer.binary("udiv", self, other)

    def __rfloordiv__(self, other: int) -> Val:
        return self.writer.binary("udiv", other, self)

    def __mod__(self, other: Val | int) -> Val:
        return self.writer.binary("urem", self, other)

    def __rmod__(self, other: int) -> Val:
        return self.writer.binary("urem", other, self)

    def __neg__(self) -> Val:
        return self.writer.compute(f"fneg {self.typed}", self.dtype, self.lanes) if self.dtype.is_float else 0 - self

    def __and__(self, other: Val | int) -> Val:
        return self.writer.binary("and", self, other)

    def __or__(self, other: Val | int) -> Val:
        return self.writer.binary("or", self, other)

    def __xor__(self, other: Val | int) -> Val:
        return self.writer.binary("xor", self, other)

    def __invert__(self) -> Val:
        return self ^ -1

    def __lshift__(self, other: Val | int) -> Val:
        return self.writer.binary("shl", self, other)

    def __rlshift__(self, other: int) -> Val:
        return self.writer.binary("shl", other, self)

    def __rshift__(self, other: Val | int) -> Val:
        return self.writer.binary("ashr" if self.dtype.is_signed else "lshr", self, other)

    def __lt__(self, other: Val | float) -> Val:
        return self._compare("lt", other)

    def __le__(self, other: Val | float) -> Val:
        return self._compare("le", other)

    def __gt__(self, other: Val | float) -> Val:
        return self._compare("gt", other)

    def __ge__(self, other: Val | float) -> Val:
        return self._compare("ge", other)

    def eq(self, other: Val | float) -> Val:
        """Lane-wise `==`."""
        return self._compare("eq", other)

    def ne(self, other: Val | float) -> Val:
        """Lane-wise `!=`, which is true beside a NaN."""
        return self._compare("ne", other)

    __radd__ = __add__
    __rmul__ = __mul__
    __rand__ = __and__
    __ror__ = __or__
    __rxor__ = __xor__


class Ptr:
    """An address. The class itself stands for the type of a pointer parameter or result."""

    __slots__ = ("name", "writer")
    type = "ptr"

    def __init__(self, writer: Writer, name: str) -> None:
        self.writer = writer
        self.name = name

    @property
    def typed(self) -> str:
        """The address as an operand of an instruction."""
        return f"ptr {self.name}"

    def at(self, offset: Val | int, dtype: DType) -> Ptr:
        """The address `offset` elements of `dtype` further on. It may lie outside the buffer until it is used."""
        offset = self.writer.index(offset)
        if offset.constant == 0:
            return self
        return Ptr(
            self.writer, self.writer.define_pure(f"getelementptr i{8 * dtype.size}, {self.typed}, {offset.typed}")
        )
