"""Element-wise primitives.

A node's operands have one rank, and along each axis the result's size or the literal size 1. Calling one of
these takes any operands that NumPy would broadcast, numbers too, and adds the views that this needs.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gecore.errors import GeError
from gecore.ir import symbolic
from gecore.ir.dtypes import Array, DType
from gecore.ir.graph import Operand, Value
from gecore.ir.symbolic import Dim, Expr
from gecore.ir.types import Shape, TensorType, show_shape
from gecore.ops.declaration import Primitive, primitive, require
from gecore.ops.primitives.views import broadcast, const, dims, reshape, slice_

Kinds = Callable[[DType], bool]


def refuse_coded(x: Value, work: str) -> None:
    """The coded types can only be moved: `arrays.cast` converts them by way of their bytes."""
    if x.dtype.is_coded:
        raise GeError(f"{work} is not defined for {x.dtype}: cast or dequantise the values first")


def scalar(number: float | Expr, dtype: DType) -> Value:
    """A number or a symbolic dimension as a tensor of rank 0."""
    if isinstance(number, Expr):
        size = dims(value=np.array(number, dtype=object), dtype=DType.I64)
        return size if dtype is DType.I64 else cast(size, dtype=dtype)
    if not dtype.is_float and not (dtype.lowest <= number <= dtype.highest and number == int(number)):
        raise GeError(f"the number {number} does not fit into {dtype}")
    with np.errstate(over="ignore"):
        return const(value=np.array(number).astype(dtype.numpy))


def common_size(a: Dim, b: Dim) -> Dim:
    """The size that two axes broadcast to."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    if _must_agree(a, b):
        return min(a, b, key=lambda size: len(str(size)))
    for unit, other in ((a, b), (b, a)):
        if unit == symbolic.minimum(other, 1):  # as `x[-1:]` is, beside x
            return other
    if symbolic.symbols_of(a) == symbolic.symbols_of(b) and not _is_stretched(a, b):
        for smaller, larger in ((a, b), (b, a)):
            if symbolic.at_most(smaller, larger) and not symbolic.at_most(larger, 1):  # as `n // 7` is, beside n
                return larger
    return symbolic.stretched(a, b)


def _is_stretched(*sizes: Dim) -> bool:
    """Whether one of them is already the result of a broadcast."""
    return any(atom.op == "max" and len(atom.symbols) > 1 for size in sizes for atom in symbolic.compounds_of(size))


# Values for symbols, among which is a multiple, and one more than a multiple, of each stride that models use.
_USUAL_SIZES = (2, 3, 8, 9, 64, 65, 840, 841, 80640, 80641)


@functools.lru_cache(maxsize=1 << 12)
def _must_agree(a: Dim, b: Dim) -> bool:
    """Two expressions of the same symbols that are often equal, like `n` and `min(n, 512)`, are meant to be."""
    if symbolic.at_most(a, 1) or symbolic.at_most(b, 1):
        return False
    if a == b or (symbolic.differ(a, 1) and symbolic.differ(b, 1)):
        return True
    symbols = symbolic.symbols_of(a)
    if symbols != symbolic.symbols_of(b) or _is_stretched(a, b):
        return False
    samples = ({symbol: min(max(size, symbol.lo), symbol.hi) for symbol in symbols} for size in _USUAL_SIZES)
    return any(symbolic.evaluate(a, sample) == symbolic.evaluate(b, sample) > 1 for sample in samples)


def common_shape(*shapes: Shape) -> Shape:
    """The shape that these broadcast to."""
    result: list[Dim] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis in range(-len(shape), 0):
            a, b = result[axis], shape[axis]
            if isinstance(a, int) and isinstance(b, int) and a != b and 1 not in (a, b):
                raise GeError(f"the shapes {' and '.join(map(show_shape, shapes))} do not broadcast")
            result[axis] = common_size(a, b)
    return tuple(result)


def fit(x: Value, shape: Shape) -> Value:
    """x at the rank of `shape`, with each axis either of that size or literally 1."""
    if x.rank > len(shape):
        raise GeError(f"cannot broadcast {show_shape(x.shape)} to {show_shape(shape)}")
    if x.rank < len(shape):
        x = reshape(x, shape=(1,) * (len(shape) - x.rank) + x.shape)
    pairs = list(zip(x.shape, shape, strict=True))
    agreed = tuple(new if old != 1 and _must_agree(old, new) else old for old, new in pairs)
    if agreed != x.shape:
        for old, new in zip(x.shape, agreed, strict=True):
            require(old, "==", new, f"the shapes {show_shape(x.shape)} and {show_shape(shape)} must agree")
        x = slice_(x, starts=(0,) * x.rank, steps=(1,) * x.rank, sizes=agreed)
    stretched = tuple(1 if old == 1 else new for old, new in pairs)
    return x if stretched == x.shape else broadcast(x, shape=stretched)


def aligned_shape(shapes: Sequence[Shape]) -> Shape:
    """The result's shape, for operands that already fit one another."""
    if any(len(shape) != len(shapes[0]) for shape in shapes):
        raise GeError(f"the shapes {' and '.join(map(show_shape, shapes))} differ in rank")
    result: list[Dim] = []
    for sizes in zip(*shapes, strict=True):
        distinct = set(sizes) - {1}
        if len(distinct) > 1:
            raise GeError(f"the shapes {' and '.join(map(show_shape, shapes))} do not broadcast")
        result.append(distinct.pop() if distinct else 1)
    return tuple(result)


class Elementwise(Primitive[..., Value]):
    """A function of one element of each operand. `costly` ones are never computed twice to save a store."""

    def __init__(
        self,
        name: str,
        arity: int,
        kinds: Kinds,
        reference: Callable[..., Any],
        on_dims: Callable[..., Dim | None] | None = None,
        *,
        compares: bool = False,
        costly: bool = False,
    ) -> None:
        def infer(operands: Sequence[Value]) -> TensorType:
            if len(operands) != arity:
                raise GeError(f"{name} takes {arity} operands, not {len(operands)}")
            data = operands[-2:]
            if data[0].dtype != data[-1].dtype:
                raise GeError(f"the operands have different types, {data[0].dtype} and {data[-1].dtype}")
            if name != "select":
                refuse_coded(data[0], name)
            if not kinds(data[0].dtype):
                raise GeError(f"{name} is not defined for {data[0].dtype}")
            if arity == 3 and operands[0].dtype is not DType.BOOL:
                raise GeError(f"the condition is {operands[0].dtype}, not bool")
            return TensorType(DType.BOOL if compares else data[0].dtype, aligned_shape([x.shape for x in operands]))

        def on_arrays(operands: Sequence[Array]) -> Array:
            return np.asarray(reference(*operands)).astype(np.bool_ if compares else operands[-1].dtype, copy=False)

        def on_dim_arrays(operands: Sequence[Array]) -> Array | None:
            assert on_dims is not None
            result = np.asarray(np.frompyfunc(on_dims, arity, 1)(*operands), dtype=object)
            return None if any(item is None for item in result.flat) else result

        super().__init__(name, infer)
        self.costly = costly
        self.reference = on_arrays
        self.on_dims = on_dim_arrays if on_dims else None

    def __call__(self, *operands: Operand) -> Value:
        dtype = next((x.dtype for x in operands[-2:] if isinstance(x, Value)), DType.I64)
        values = [x if isinstance(x, Value) else scalar(x, dtype) for x in operands]
        shape = common_shape(*(x.shape for x in values))
        return self.emit([fit(x, shape) for x in values], {})[0]


def _any(dtype: DType) -> bool:
    return True


def _number(dtype: DType) -> bool:
    return dtype is not DType.BOOL


def _float(dtype: DType) -> bool:
    return dtype.is_float


def _bits(dtype: DType) -> bool:
    return not dtype.is_float


def _integer(dtype: DType) -> bool:
    return dtype.is_integer


def _function(name: str, reference: Callable[[Array], Any]) -> Elementwise:
    return Elementwise(name, 1, _float, lambda x: reference(x.astype(np.float64)), costly=True)


def _divide(a: Array, b: Array) -> Any:
    if not DType.of(a.dtype).is_integer:
        return a / b
    divisor = np.where(b == 0, 1, b).astype(b.dtype)
    return np.where(b == 0, 0, (a - _remainder(a, divisor)) // divisor)


def _remainder(a: Array, b: Array) -> Any:
    if not DType.of(a.dtype).is_integer:
        return np.fmod(a, b)
    return np.fmod(a, np.where((b == 0) | ((b < 0) & (b + 1 == 0)), 1, b).astype(b.dtype))


def _power(a: Array, b: Array) -> Any:
    if not DType.of(a.dtype).is_integer:
        a, b = a.astype(np.float64), b.astype(np.float64)
        # For a single exponent of 0.5 NumPy takes a square root, which differs from C's pow at -inf and -0.0.
        return np.power(np.where((b == 0.5) & (np.isinf(a) | (a == 0)), np.abs(a), a), b)
    result = np.power(a, np.where(b < 0, b & 1, b))
    return np.where((b < 0) & (np.abs(a) != 1), 0, result)


def _shift(a: Array, count: Array, left: bool) -> Any:
    inside = (count >= 0) & (count < 8 * a.itemsize)
    count = np.where(inside, count, 8 * a.itemsize - 1).astype(a.dtype)
    return np.where(inside, a << count, 0) if left else np.where(inside | (a < 0), a >> count, 0)


def _truncated_dims(a: Dim, b: Dim) -> Dim | None:
    if b == 0 or not symbolic.at_most(0, b):
        return None
    return a // b if symbolic.at_most(0, a) else symbolic.maximum(a, 0) // b - symbolic.maximum(-a, 0) // b


def _remainder_dims(a: Dim, b: Dim) -> Dim | None:
    return a % b if b != 0 and symbolic.at_most(0, a) and symbolic.at_most(0, b) else None


def _decided(yes: bool, no: bool) -> bool | None:
    return True if yes else False if no else None


neg = Elementwise("neg", 1, _number, np.negative, lambda a: -a)
abs_ = Elementwise("abs", 1, _number, np.abs, lambda a: symbolic.maximum(a, -a))
add = Elementwise("add", 2, _any, np.add, lambda a, b: a + b)
sub = Elementwise("sub", 2, _number, np.subtract, lambda a, b: a - b)
mul = Elementwise("mul", 2, _any, np.multiply, lambda a, b: a * b)
# Integers: toward zero, and anything divided by zero is zero.
div = Elementwise("div", 2, _number, _divide, _truncated_dims, costly=True)
# With the sign of the dividend.
rem = Elementwise("rem", 2, _number, _remainder, _remainder_dims, costly=True)
pow_ = Elementwise("pow", 2, _number, _power, costly=True)
# NaN on either side gives NaN.
maximum = Elementwise("max", 2, _any, np.maximum, symbolic.maximum)
minimum = Elementwise("min", 2, _any, np.minimum, symbolic.minimum)
not_ = Elementwise("not", 1, _bits, np.invert)
and_ = Elementwise("and", 2, _bits, np.bitwise_and)
or_ = Elementwise("or", 2, _bits, np.bitwise_or)
xor = Elementwise("xor", 2, _bits, np.bitwise_xor)
shl = Elementwise("shl", 2, _integer, lambda a, b: _shift(a, b, left=True))
shr = Elementwise("shr", 2, _integer, lambda a, b: _shift(a, b, left=False))
eq = Elementwise("eq", 2, _any, np.equal, lambda a, b: _decided(a == b, symbolic.differ(a, b)), compares=True)
lt = Elementwise(
    "lt", 2, _any, np.less, lambda a, b: _decided(symbolic.below(a, b), symbolic.at_most(b, a)), compares=True
)
le = Elementwise(
    "le", 2, _any, np.less_equal, lambda a, b: _decided(symbolic.at_most(a, b), symbolic.below(b, a)), compares=True
)
select = Elementwise("select", 3, _any, np.where, lambda condition, a, b: a if condition else b)
floor = Elementwise("floor", 1, _float, np.floor)
ceil = Elementwise("ceil", 1, _float, np.ceil)
rint = Elementwise("rint", 1, _float, np.rint)
sqrt = _function("sqrt", np.sqrt)
exp = _function("exp", np.exp)
expm1 = _function("expm1", np.expm1)
log = _function("log", np.log)
log1p = _function("log1p", np.log1p)
tanh = _function("tanh", np.tanh)
erf = _function("erf", np.vectorize(math.erf, otypes=[np.float64]))
sin = _function("sin", np.sin)
cos = _function("cos", np.cos)
atan = _function("atan", np.arctan)


@primitive
def cast(x: Value, *, dtype: DType) -> TensorType:
    """Convert each element. Floats become integers toward zero and saturating, NaN as 0; integers wrap."""
    if x.dtype.is_coded or dtype.is_coded:
        raise GeError(f"a plain cast from {x.dtype} to {dtype} is not defined: use the operator Cast")
    return TensorType(dtype, x.shape)


@cast.meaning
def _cast(x: Array, *, dtype: DType) -> Array:
    if not (DType.of(x.dtype).is_float and dtype.is_integer):
        return x.astype(dtype.numpy)
    wide = x.astype(np.float64)
    low, high = wide <= dtype.lowest, wide >= float(dtype.highest)
    inside = np.where(low | high | np.isnan(wide), 0, wide).astype(dtype.numpy)
    return np.where(
        low, np.array(dtype.lowest, dtype.numpy), np.where(high, np.array(dtype.highest, dtype.numpy), inside)
    )


def _cast_dims(x: Array, *, dtype: DType) -> Array | None:
    if dtype not in (DType.I32, DType.I64):
        return None
    for size in x.flat:
        if isinstance(size, int) and not dtype.lowest <= size <= dtype.highest:
            return None
        if dtype is DType.I32:
            require(symbolic.maximum(size, -size), "<=", int(dtype.highest), "a size must fit into int32")
    return x


cast.on_dims = _cast_dims


@primitive
def bitcast(x: Value, *, dtype: DType) -> TensorType:
    """The same bits, read as another type of the same size."""
    if dtype.size != x.dtype.size or DType.BOOL in (dtype, x.dtype):
        raise GeError(f"cannot read the bits of {x.dtype} as {dtype}")
    return TensorType(dtype, x.shape)


bitcast.meaning(lambda x, *, dtype: x.view(dtype.numpy))


def is_elementwise(declaration: object) -> bool:
    """Whether each element of the result depends only on the operands' elements at the same place."""
    return isinstance(declaration, Elementwise) or declaration in (cast, bitcast)
