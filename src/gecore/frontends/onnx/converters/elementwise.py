"""Converters of arithmetic, comparisons, casts and activations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from gecore.errors import GeError
from gecore.frontends.onnx.registry import Site, constant, converts, same_name
from gecore.frontends.onnx.tensors import dtype_of
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ops import activations as act
from gecore.ops import arithmetic as ge
from gecore.ops.arrays import axis_of
from gecore.ops.onnx import arithmetic as own
from gecore.ops.onnx import quantisation
from gecore.ops.shapes import Identity, Unsqueeze, ZerosLike

same_name(ge.Add, ge.Sub, ge.Mul, ge.Pow, ge.Abs, ge.Neg, ge.Sign, ge.Sqrt, ge.Reciprocal, ge.Floor, ge.Ceil, ge.Round)
same_name(ge.Exp, ge.Log, ge.Expm1, ge.Log1p, ge.Sin, ge.Cos, ge.Tan)
same_name(ge.Equal, ge.Less, ge.Greater, ge.BitwiseAnd, ge.BitwiseOr, ge.BitwiseXor)
same_name(act.Relu, act.Sigmoid, act.Tanh, act.Elu, act.Softplus, act.Mish, act.HardSigmoid, act.HardSwish)
same_name(own.Asin, own.Acos, own.Atan, own.Sinh, own.Cosh, own.Asinh, own.Acosh, own.Atanh)
same_name(own.BitShift, own.BitwiseNot)
converts("LessOrEqual")(ge.LessEqual)
converts("GreaterOrEqual")(ge.GreaterEqual)
converts("And")(ge.LogicalAnd)
converts("Or")(ge.LogicalOr)
converts("Xor")(ge.NotEqual)
converts("Not")(ge.LogicalNot)
converts("Where")(ge.SelectV2)
converts("Gelu")(act.GeluV2)


def cast(x: Value, dtype: DType) -> Value:
    """x in this type, with a Cast only if it has another."""
    return x if x.dtype is dtype else ge.Cast(x, dst_type=dtype)


def through_floats(function: Callable[[Value], Value], x: Value) -> Value:
    """A function of floats, where ONNX also allows integers. Its result is then truncated."""
    return cast(function(cast(x, DType.F64)), x.dtype) if x.dtype.is_integer else function(x)


@converts("Erf")
def _erf(x: Value) -> Value:
    return through_floats(ge.Erf, x)


@converts("Shrink")
def _shrink(x: Value, *, bias: float, lambd: float) -> Value:
    def shrink(x: Value) -> Value:
        above, below, zero = (constant(number, x.dtype.numpy) for number in (lambd, -lambd, 0))
        positive = ge.SelectV2(ge.Greater(x, above), ge.Adds(x, value=-bias), zero)
        return ge.SelectV2(ge.Less(x, below), ge.Adds(x, value=bias), positive)

    return through_floats(shrink, x)


@converts("Div")
def _div(a: Value, b: Value) -> Value:
    return ge.RealDiv(a, b) if a.dtype.is_float else ge.TruncateDiv(a, b)


@converts("Mod")
def _mod(a: Value, b: Value, *, fmod: int) -> Value:
    return ge.Mod(a, b) if fmod else ge.FloorMod(a, b)


@converts("Max")
def _max(*operands: Value) -> Value:
    return functools.reduce(ge.Maximum, operands) if operands[1:] else Identity(operands[0])


@converts("Min")
def _min(*operands: Value) -> Value:
    return functools.reduce(ge.Minimum, operands) if operands[1:] else Identity(operands[0])


@converts("Sum")
def _sum(*operands: Value) -> Value:
    return ge.AddN(operands, N=len(operands))


@converts("Mean")
def _mean(*operands: Value) -> Value:
    return ge.RealDiv(_sum(*operands), constant(len(operands), operands[0].dtype.numpy))


@converts("IsNaN")
def _is_nan(x: Value) -> Value:
    return ge.IsNan(cast(x, DType.F32) if x.dtype.is_coded else x)


@converts("IsInf")
def _is_inf(x: Value, *, detect_negative: int, detect_positive: int) -> Value:
    x = cast(x, DType.F32) if x.dtype.is_coded else x
    if detect_negative and detect_positive:
        return ge.IsInf(x)
    if detect_negative or detect_positive:
        return ge.Equal(cast(x, DType.F64), constant(math.inf if detect_positive else -math.inf, "f8"))
    return ZerosLike(ge.IsInf(x))


@converts("Clip")
def _clip(x: Value, min: Value | None = None, max: Value | None = None) -> Value:
    lo = constant(x.dtype.lowest, x.dtype.numpy) if min is None else cast(min, x.dtype)
    hi = constant(x.dtype.highest, x.dtype.numpy) if max is None else cast(max, x.dtype)
    return ge.ClipByValue(x, lo, hi)


def _cast_to(x: Value, dtype: DType, site: Site, saturate: int = 1, round_mode: str = "up") -> Value:
    if not dtype.is_coded:
        return ge.Cast(x, dst_type=dtype)
    # Before opset 24, infinity becomes NaN in the two types that have no negative zero, even with `saturate`.
    to_nan = site.opset < 24 and dtype in (DType.F8E4M3FNUZ, DType.F8E5M2FNUZ)
    return quantisation.Cast(
        x, dtype=dtype, saturate=bool(saturate), round_mode=round_mode, saturate_infinity=not to_nan
    )


@converts("Cast")
def _cast(x: Value, *, to: int, site: Site, **overflow: Any) -> Value:
    return _cast_to(x, dtype_of(to), site, **overflow)


@converts("CastLike")
def _cast_like(x: Value, like: Value, *, site: Site, **overflow: Any) -> Value:
    return _cast_to(x, like.dtype, site, **overflow)


@converts("BitCast")
def _bit_cast(x: Value, *, to: int) -> Value:
    return ge.Bitcast(x, type=dtype_of(to))


@converts("LeakyRelu")
def _leaky_relu(x: Value, *, alpha: float) -> Value:
    return act.LeakyRelu(x, negative_slope=alpha)


@converts("PRelu")
def _prelu(x: Value, slope: Value) -> Value:
    # GE lays a vector along the channels, and ONNX along the last axis.
    return act.PRelu(x, Unsqueeze(slope, axes=[0]) if slope.rank == 1 and x.rank > 2 else slope)


@converts("Selu")
def _selu(x: Value, *, alpha: float, gamma: float) -> Value:
    if math.isclose(alpha, act.SELU_ALPHA, rel_tol=1e-7) and math.isclose(gamma, act.SELU_SCALE, rel_tol=1e-7):
        return act.Selu(x)
    return act.Elu(x, alpha=alpha, scale=gamma)


@converts("Celu")
def _celu(x: Value, *, alpha: float) -> Value:
    if alpha == 0:
        raise GeError("alpha cannot be 0")
    return act.Elu(x, alpha=alpha, input_scale=1 / alpha)


@converts("Swish")
def _swish(x: Value, *, alpha: float) -> Value:
    return act.Swish(x, scale=alpha)


@converts("Softsign")
def _softsign(x: Value) -> Value:
    return ge.RealDiv(x, ge.Adds(ge.Abs(x), value=1.0))


@converts("ThresholdedRelu")
def _thresholded_relu(x: Value, *, alpha: float) -> Value:
    return ge.SelectV2(ge.Greater(x, cast(constant(alpha, "f4"), x.dtype)), x, constant(0, x.dtype.numpy))


def softmax_axes(x: Value, axis: int, site: Site) -> list[int]:
    """Before opset 13, all the axes from `axis` on count together."""
    return [axis] if site.opset >= 13 else list(range(axis_of(axis, x.rank), x.rank))


@converts("Softmax")
def _softmax(x: Value, *, axis: int, site: Site) -> Value:
    return act.SoftmaxV2(x, axes=softmax_axes(x, axis, site))


@converts("LogSoftmax")
def _log_softmax(x: Value, *, axis: int, site: Site) -> Value:
    return act.LogSoftmaxV2(x, axes=softmax_axes(x, axis, site))
