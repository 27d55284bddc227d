"""Element-wise arithmetic, comparisons and casts. Operands broadcast as in NumPy."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ops import primitives as p
from gecore.ops.arrays import broadcast_to, cast, channel_axis, clamp, full, is_number, per_channel, widely, widened
from gecore.ops.bits import regroup_bits
from gecore.ops.declaration import operator


def sign(x: Value) -> Value:
    """-1, 0 or 1; NaN stays."""
    if x.dtype.is_float:
        return p.select(x > 0, 1, p.select(x < 0, p.scalar(-1, x.dtype), x))
    return clamp(x, -1, 1) if x.dtype.is_signed else p.minimum(x, 1)


def is_nan(x: Value) -> Value:
    """Where x is not a number."""
    return ~p.eq(x, x)


def floor_remainder(a: Value, b: Value) -> Value:
    """The remainder with the sign of the divisor."""
    rest = p.rem(a, b)
    if not (a.dtype.is_float or a.dtype.is_signed):
        return rest
    # A product of signs, not two comparisons, can be decided for symbolic dimensions.
    result = p.select(rest * sign(b) < 0, rest + b, rest)
    return p.select(p.eq(rest, 0), sign(b) * 0, result) if a.dtype.is_float else result


def floor_quotient(a: Value, b: Value) -> Value:
    """a / b, rounded down."""
    if a.dtype.is_float:
        return p.floor(a / b)
    return a / b - cast(p.rem(a, b) * sign(b) < 0, a.dtype)


def _truth(x: Value) -> Value:
    if x.dtype is not DType.BOOL:
        raise GeError(f"a logical operator needs bool, not {x.dtype}")
    return x


def _affine(x: Value, scale: float, shift: float) -> Value:
    scaled = x if scale == 1 else x * scale
    return scaled if shift == 0 else scaled + shift


def _log_of_base(base: float) -> float:
    if base != -1 and base <= 0:
        raise GeError(f"the base must be positive, or -1 for e, not {base}")
    return 1 if base == -1 else math.log(base)


@operator()
def Add(x1: Value, x2: Value) -> Value:
    """x1 + x2."""
    return x1 + x2


@operator()
def AddV2(x1: Value, x2: Value) -> Value:
    """The same as Add."""
    return x1 + x2


@operator()
def Sub(x1: Value, x2: Value) -> Value:
    """x1 - x2."""
    return x1 - x2


@operator()
def Mul(x1: Value, x2: Value) -> Value:
    """x1 * x2."""
    return x1 * x2


@operator()
def Div(x1: Value, x2: Value) -> Value:
    """x1 / x2. Integers round down."""
    return x1 / x2 if x1.dtype.is_float else floor_quotient(x1, x2)


@operator()
def RealDiv(x1: Value, x2: Value) -> Value:
    """x1 / x2 in the type of x1, so integers round toward zero."""
    return x1 / x2


@operator()
def FloorDiv(x1: Value, x2: Value) -> Value:
    """x1 / x2, rounded down."""
    return floor_quotient(x1, x2)


@operator()
def TruncateDiv(x1: Value, x2: Value) -> Value:
    """x1 / x2, rounded toward zero."""
    quotient = x1 / x2
    return p.select(quotient < 0, p.ceil(quotient), p.floor(quotient)) if x1.dtype.is_float else quotient


@operator()
def Mod(x1: Value, x2: Value) -> Value:
    """The remainder, with the sign of x1."""
    return p.rem(x1, x2)


@operator()
def FloorMod(x1: Value, x2: Value) -> Value:
    """The remainder, with the sign of x2."""
    return floor_remainder(x1, x2)


@operator()
def Pow(x1: Value, x2: Value) -> Value:
    """x1 to the power x2, in the type of x1."""
    shape = p.common_shape(x1.shape, x2.shape)
    if is_number(x2, 2):
        return broadcast_to(x1 * x1, shape)
    if is_number(x2, 3):
        return broadcast_to(widely(lambda x: x * x * x, x1) if x1.dtype.is_float else x1 * x1 * x1, shape)
    if x1.dtype is x2.dtype:
        return p.pow_(x1, x2)
    common = widened(x1).dtype if x1.dtype.is_float else DType.F64 if x2.dtype.is_float else DType.I64
    return cast(p.pow_(cast(x1, common), cast(x2, common)), x1.dtype)


@operator()
def Maximum(x1: Value, x2: Value) -> Value:
    """The larger of the two; NaN if either is."""
    return p.maximum(x1, x2)


@operator()
def Minimum(x1: Value, x2: Value) -> Value:
    """The smaller of the two; NaN if either is."""
    return p.minimum(x1, x2)


@operator()
def SquaredDifference(x1: Value, x2: Value) -> Value:
    """(x1 - x2) squared."""
    return Square(x1 - x2)


@operator()
def BitwiseAnd(x1: Value, x2: Value) -> Value:
    """x1 & x2."""
    return x1 & x2


@operator()
def BitwiseOr(x1: Value, x2: Value) -> Value:
    """x1 | x2."""
    return x1 | x2


@operator()
def BitwiseXor(x1: Value, x2: Value) -> Value:
    """x1 ^ x2."""
    return x1 ^ x2


@operator()
def Equal(x1: Value, x2: Value) -> Value:
    """x1 == x2."""
    return p.eq(x1, x2)


@operator()
def NotEqual(x1: Value, x2: Value) -> Value:
    """x1 != x2."""
    return ~p.eq(x1, x2)


@operator()
def Less(x1: Value, x2: Value) -> Value:
    """x1 < x2."""
    return x1 < x2


@operator()
def LessEqual(x1: Value, x2: Value) -> Value:
    """x1 <= x2."""
    return x1 <= x2


@operator()
def Greater(x1: Value, x2: Value) -> Value:
    """x1 > x2."""
    return x1 > x2


@operator()
def GreaterEqual(x1: Value, x2: Value) -> Value:
    """x1 >= x2."""
    return x1 >= x2


@operator()
def LogicalAnd(x1: Value, x2: Value) -> Value:
    """Whether both are true."""
    return _truth(x1) & x2


@operator()
def LogicalOr(x1: Value, x2: Value) -> Value:
    """Whether either is true."""
    return _truth(x1) | x2


@operator()
def LogicalNot(x: Value) -> Value:
    """Whether x is false."""
    return ~_truth(x)


@operator()
def Abs(x: Value) -> Value:
    """The magnitude."""
    return p.abs_(x)


@operator()
def Neg(x: Value) -> Value:
    """-x."""
    return -x


@operator()
def Sign(x: Value) -> Value:
    """-1, 0 or 1."""
    return sign(x)


@operator()
def Sqrt(x: Value) -> Value:
    """The square root."""
    return p.sqrt(x)


@operator()
def Rsqrt(x: Value) -> Value:
    """1 / sqrt(x)."""
    return widely(lambda x: 1 / p.sqrt(x), x)


@operator()
def Square(x: Value) -> Value:
    """x * x."""
    return x * x


@operator()
def Reciprocal(x: Value) -> Value:
    """1 / x."""
    return 1 / x


@operator()
def Exp(x: Value, *, base: float = -1.0, scale: float = 1.0, shift: float = 0.0) -> Value:
    """base to the power scale * x + shift. The base -1 means e."""
    return widely(lambda x: p.exp(_affine(_affine(x, scale, shift), _log_of_base(base), 0)), x)


@operator()
def Log(x: Value, *, base: float = -1.0, scale: float = 1.0, shift: float = 0.0) -> Value:
    """The logarithm of scale * x + shift. The base -1 means e."""
    result = p.log(_affine(widened(x), scale, shift))
    return cast(result if base == -1 else result / _log_of_base(base), x.dtype)


@operator()
def Expm1(x: Value) -> Value:
    """exp(x) - 1, accurate near zero."""
    return p.expm1(x)


@operator()
def Log1p(x: Value) -> Value:
    """log(1 + x), accurate near zero."""
    return p.log1p(x)


@operator()
def Sin(x: Value) -> Value:
    """The sine."""
    return p.sin(x)


@operator()
def Cos(x: Value) -> Value:
    """The cosine."""
    return p.cos(x)


@operator()
def Tan(x: Value) -> Value:
    """The tangent."""
    return widely(lambda x: p.sin(x) / p.cos(x), x)


@operator()
def Erf(x: Value) -> Value:
    """The error function."""
    return p.erf(x)


@operator()
def Floor(x: Value) -> Value:
    """x, rounded down."""
    return x if x.dtype.is_integer else p.floor(x)


@operator()
def Ceil(x: Value) -> Value:
    """x, rounded up."""
    return x if x.dtype.is_integer else p.ceil(x)


@operator()
def Rint(x: Value) -> Value:
    """The nearest whole number. Ties go to even."""
    return Round(x)


@operator()
def Round(x: Value, *, decimals: int = 0) -> Value:
    """x, rounded to so many decimals. Ties go to even."""
    if decimals == 0:
        return x if x.dtype.is_integer else p.rint(x)
    return widely(lambda x: p.rint(x * 10.0**decimals) / 10.0**decimals, x)


@operator()
def IsNan(x: Value) -> Value:
    """Whether x is not a number."""
    return is_nan(x)


@operator()
def IsInf(x: Value) -> Value:
    """Whether x is infinite."""
    return p.eq(p.abs_(x), math.inf) if x.dtype.is_float else full(x.shape, False, DType.BOOL)


@operator()
def IsFinite(x: Value) -> Value:
    """Whether x is neither infinite nor NaN."""
    return p.abs_(x) < math.inf if x.dtype.is_float else full(x.shape, True, DType.BOOL)


@operator()
def Adds(x: Value, *, value: float) -> Value:
    """x plus a number."""
    return widely(lambda x: x + value, x) if x.dtype.is_float else x + value


@operator()
def Muls(x: Value, *, value: float) -> Value:
    """x times a number."""
    return widely(lambda x: x * value, x) if x.dtype.is_float else x * value


@operator()
def AddN(x: Sequence[Value], *, N: int) -> Value:
    """The sum of all N inputs."""
    if not x or len(x) != N:
        raise GeError(f"N is {N}, but there are {len(x)} inputs")
    return functools.reduce(p.add, x)


@operator()
def BiasAdd(x: Value, bias: Value, *, data_format: str = "NHWC") -> Value:
    """x plus one number for each channel."""
    return x + per_channel(bias, x, channel_axis(data_format, x.rank), "the bias")


@operator()
def ClipByValue(x: Value, clip_value_min: Value, clip_value_max: Value) -> Value:
    """x within the bounds. Where they cross, the upper one wins."""
    shape = p.common_shape(x.shape, clip_value_min.shape, clip_value_max.shape)
    if not is_number(clip_value_min, x.dtype.lowest):
        x = p.maximum(x, clip_value_min)
    if not is_number(clip_value_max, x.dtype.highest):
        x = p.minimum(x, clip_value_max)
    return broadcast_to(x, shape)


@operator("result")
def SelectV2(condition: Value, then: Value, else_: Value) -> Value:
    """`then` where the condition holds, and `else` elsewhere."""
    return p.select(condition, then, else_)


@operator()
def Cast(x: Value, *, dst_type: DType) -> Value:
    """x in another type. Floats become integers toward zero."""
    return cast(x, dst_type)


@operator()
def Bitcast(x: Value, *, type: DType, keep_dim: bool = False) -> Value:
    """The same bits, read as another type. A narrower one adds a last axis, and a wider one takes it away.

    With `keep_dim` the last axis grows or shrinks instead.
    """
    if x.dtype.bits != type.bits and min(x.dtype.bits, type.bits) < 8:
        raise GeError(f"cannot read the bits of {x.dtype} as {type}")
    if x.dtype.size != type.size:
        return regroup_bits(x, type, keep_dim)
    if x.dtype is type:
        return x
    if DType.BOOL in (x.dtype, type) and x.dtype.size == type.size:
        return cast(x, type)
    return p.bitcast(x, dtype=type)
