"""Arithmetic, comparisons, activations and casts."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from gecore.frontends.torch.converters.operands import (
    Scalar,
    as_operand,
    as_tensor,
    pointwise,
    scaled,
    spread_over,
    static_number,
)
from gecore.frontends.torch.registry import aten, converts
from gecore.frontends.torch.tensors import element_type, type_of
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ops import activations, arithmetic
from gecore.ops import primitives as p
from gecore.ops.arithmetic import is_nan
from gecore.ops.arrays import cast, clamp
from gecore.ops.indexing import MaskedFill
from gecore.ops.onnx import arithmetic as onnx_arithmetic

_UNARY: dict[str, Callable[[Value], Value]] = {
    "acos": onnx_arithmetic.Acos,
    "acosh": onnx_arithmetic.Acosh,
    "asin": onnx_arithmetic.Asin,
    "asinh": onnx_arithmetic.Asinh,
    "atan": onnx_arithmetic.Atan,
    "atanh": onnx_arithmetic.Atanh,
    "bitwise_not": p.not_,
    "ceil": arithmetic.Ceil,
    "cos": arithmetic.Cos,
    "cosh": onnx_arithmetic.Cosh,
    "erf": arithmetic.Erf,
    "exp": arithmetic.Exp,
    "exp2": lambda x: p.pow_(2, x),
    "expm1": arithmetic.Expm1,
    "floor": arithmetic.Floor,
    "hardsigmoid": lambda x: clamp(x + 3, 0, 6) / 6,
    "hardswish": activations.HardSwish,
    "log": arithmetic.Log,
    "log10": lambda x: arithmetic.Log(x, base=10.0),
    "log1p": arithmetic.Log1p,
    "log2": lambda x: arithmetic.Log(x, base=2.0),
    "mish": activations.Mish,
    "neg": arithmetic.Neg,
    "reciprocal": arithmetic.Reciprocal,
    "relu": activations.Relu,
    "round.default": arithmetic.Round,
    "rsqrt": arithmetic.Rsqrt,
    "sigmoid": activations.Sigmoid,
    "silu": activations.Swish,
    "sin": arithmetic.Sin,
    "sinh": onnx_arithmetic.Sinh,
    "sqrt": arithmetic.Sqrt,
    "tan": arithmetic.Tan,
    "tanh": activations.Tanh,
}
_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "bitwise_and": p.and_,
    "bitwise_left_shift __lshift__": p.shl,
    "bitwise_or": p.or_,
    "bitwise_right_shift __rshift__": p.shr,
    "bitwise_xor": p.xor,
    "fmax": lambda a, b: p.select(is_nan(b) | (a > b), a, b),
    "fmin": lambda a, b: p.select(is_nan(b) | (a < b), a, b),
    "fmod": arithmetic.Mod,
    "logical_and": arithmetic.LogicalAnd,
    "logical_or": arithmetic.LogicalOr,
    "logical_xor": p.xor,
    "maximum": arithmetic.Maximum,
    "minimum": arithmetic.Minimum,
    "mul": arithmetic.Mul,
    "remainder": arithmetic.FloorMod,
}
COMPARISONS: dict[str, Callable[[Value, Value], Value]] = {
    "eq": arithmetic.Equal,
    "ge": arithmetic.GreaterEqual,
    "gt": arithmetic.Greater,
    "le": arithmetic.LessEqual,
    "lt": arithmetic.Less,
    "ne": arithmetic.NotEqual,
}


def _compare(compare: Callable[[Value, Value], Value], a: Scalar, b: Scalar, *, meta_inputs: Sequence[Any]) -> Value:
    # Only the kind of an operand matters, and whether it has axes.
    kinds = [
        torch.empty([0] * min(x.dim(), 1), dtype=x.dtype)
        if isinstance(x, torch.Tensor)
        else type_of(x).numpy.type().item()
        for x in meta_inputs
    ]
    common = element_type(torch.result_type(*kinds))
    return compare(as_tensor(a, common), as_tensor(b, common))


for _name, _unary in _UNARY.items():
    pointwise(_name)(_unary)
for _name, _binary in _BINARY.items():
    pointwise(_name, 2)(_binary)
for _name, _binary in COMPARISONS.items():
    aten(_name)(partial(_compare, _binary))
pointwise("logical_not")(arithmetic.LogicalNot)
aten("isnan")(is_nan)
aten("isinf")(lambda x: arithmetic.IsInf(x))


@aten("alias clone detach lift_fresh lift_fresh_copy _lazy_clone resolve_conj resolve_neg conj_physical _conj_physical")
def _identity(x: Value) -> Value:
    return x


@converts("aten._to_copy prims.convert_element_type")
def _convert(x: Scalar, *_: object, dtype: DType) -> Value:
    return as_tensor(x, dtype)


@aten("copy")
def _copy(x: Value, source: Scalar, non_blocking: bool) -> Value:
    return spread_over(as_tensor(source, x.dtype), x.shape)


@pointwise("abs")
def _abs(x: Value) -> Value:
    return x if x.dtype is DType.BOOL else arithmetic.Abs(x)


@pointwise("sign sgn")
def _sign(x: Value) -> Value:
    return x if x.dtype is DType.BOOL else cast(x > 0, x.dtype) - cast(x < 0, x.dtype)


@pointwise("trunc")
def truncated(x: Value) -> Value:
    return p.select(x < 0, p.ceil(x), p.floor(x)) if x.dtype.is_float else x


@pointwise("round.decimals")
def _round(x: Value, *, decimals: int) -> Value:
    unit = 10.0 ** abs(decimals)
    return arithmetic.Round(x, decimals=decimals) if decimals >= 0 else p.rint(x / unit) * unit


@aten("signbit")
def has_sign_bit(x: Value) -> Value:
    if x.dtype.is_float:
        x = p.bitcast(x, dtype=DType(f"i{x.dtype.bits}"))
    return x < 0


@pointwise("copysign", 2)
def with_sign_of(x: Value, other: Value) -> Value:
    return p.select(has_sign_bit(other), -p.abs_(x), p.abs_(x))


@pointwise("add", 2)
def _add(a: Value, b: Value, factor: Scalar = 1, *, alpha: Scalar = 1) -> Value:
    """The overload for scalars takes the factor by place, and that for tensors by name."""
    return arithmetic.Add(a, scaled(scaled(b, factor), alpha))


@pointwise("sub", 2)
def _sub(a: Value, b: Value, factor: Scalar = 1, *, alpha: Scalar = 1) -> Value:
    return arithmetic.Sub(a, scaled(scaled(b, factor), alpha))


@pointwise("floor_divide", 2)
def floor_divide(a: Value, b: Value) -> Value:
    """As in Python: 1 // 0.1 is 9, although 1 / 0.1 rounds to 10."""
    if not a.dtype.is_float:
        return arithmetic.FloorDiv(a, b)
    rest = p.rem(a, b)
    quotient = (a - rest) / b - cast(~p.eq(rest, 0) & ((b < 0) ^ (rest < 0)), a.dtype)
    return p.select(p.eq(b, 0), a / b, p.ceil(quotient - 0.5) + 0.0)


@pointwise("div true_divide", 2)
def _div(a: Value, b: Value, *, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "floor":
        return floor_divide(a, b)
    return arithmetic.TruncateDiv(a, b) if rounding_mode else arithmetic.RealDiv(a, b)


@pointwise("pow", 2)
def _pow(x: Value, exponent: Value) -> Value:
    shortcuts: dict[float, Callable[[Value], Value]] = {1: _identity}
    if x.dtype.is_float:
        shortcuts |= {0.5: p.sqrt, -0.5: arithmetic.Rsqrt, -1: arithmetic.Reciprocal, -2: lambda x: 1 / (x * x)}
    if exponent.rank == 0 and exponent.constant is not None and exponent.constant.item() in shortcuts:
        return shortcuts[exponent.constant.item()](x)
    return arithmetic.Pow(x, exponent)


@pointwise("atan2", 2)
def angle_of(y: Value, x: Value) -> Value:
    rise, run = p.abs_(y), p.abs_(x)
    angle = p.atan(p.select(p.eq(rise, 0) & p.eq(run, 0), 0, p.select(p.eq(rise, run), 1, rise / run)))
    return with_sign_of(p.select(has_sign_bit(x), math.pi - angle, angle), y)


@pointwise("hypot", 2)
def hypotenuse(a: Value, b: Value) -> Value:
    a, b = p.abs_(a), p.abs_(b)
    long, short = p.maximum(a, b), p.minimum(a, b)
    ratio = p.select(p.eq(long, 0), 0, short / long)
    return p.select(p.eq(a, math.inf) | p.eq(b, math.inf), math.inf, long * p.sqrt(1 + ratio * ratio))


@pointwise("clamp clamp_min hardtanh", 3)
def _clamp(x: Value, lo: Value | None, hi: Value | None = None) -> Value:
    x = x if lo is None else arithmetic.Maximum(x, lo)
    return x if hi is None else arithmetic.Minimum(x, hi)


pointwise("clamp_max", 2)(arithmetic.Minimum)


@aten("where.self")
def _where(condition: Value, a: Value, b: Value, *, dtype: DType) -> Value:
    return arithmetic.SelectV2(cast(condition, DType.BOOL), as_tensor(a, dtype), as_tensor(b, dtype))


@aten("masked_fill")
def _masked_fill(x: Value, mask: Value, fill: Scalar) -> Value:
    return MaskedFill(x, mask, as_tensor(fill, x.dtype))


@pointwise("gelu")
def _gelu(x: Value, *, approximate: str) -> Value:
    return activations.GeluV2(x, approximate=approximate)


@pointwise("leaky_relu")
def _leaky_relu(x: Value, slope: Scalar) -> Value:
    return activations.LeakyRelu(x, negative_slope=static_number(slope, "the slope"))


@pointwise("elu")
def _elu(x: Value, *factors: Scalar) -> Value:
    alpha, scale, input_scale = (static_number(factor, "each factor") for factor in factors)
    return activations.Elu(x, alpha=alpha, scale=scale, input_scale=input_scale)


@converts("prims.fma")
def _fused_multiply_add(a: Scalar, b: Scalar, c: Scalar, *, dtype: DType) -> Value:
    return as_operand(a, dtype) * as_operand(b, dtype) + as_operand(c, dtype)


@pointwise("angle")
def _angle(x: Value) -> Value:
    return p.select(is_nan(x), x, cast(x < 0, x.dtype) * math.pi)
