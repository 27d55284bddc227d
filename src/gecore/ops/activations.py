"""Activation functions and softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence

from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ops import primitives as p
from gecore.ops.arrays import (
    along,
    axes_of,
    axis_of,
    cast,
    channel_axis,
    check_choice,
    clamp,
    per_channel,
    reduce,
    widely,
    widened,
)
from gecore.ops.declaration import operator
from gecore.ops.slicing import split

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805


def _sigmoid(x: Value) -> Value:
    return 1 / (1 + p.exp(-x))


def _softplus(x: Value) -> Value:
    return p.maximum(x, 0) + p.log1p(p.exp(-p.abs_(x)))


def _gelu_by_tanh(x: Value) -> Value:
    return x * 0.5 * (1 + p.tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)))


def _gelu_by_erf(x: Value) -> Value:
    return x * 0.5 * (1 + p.erf(x * math.sqrt(0.5)))


def _below_maximum(x: Value, axes: Sequence[int]) -> Value:
    wide = widened(x)
    return wide - reduce(wide, "max", axes)


@operator()
def Relu(x: Value) -> Value:
    """max(x, 0)."""
    return p.maximum(x, 0)


@operator()
def Relu6(x: Value) -> Value:
    """x within 0 and 6."""
    return clamp(x, 0, 6)


@operator()
def LeakyRelu(x: Value, *, negative_slope: float = 0.0) -> Value:
    """x, times the slope where it is negative."""
    return widely(lambda x: p.select(x < 0, x * negative_slope, x), x)


@operator()
def PRelu(x: Value, weight: Value, *, data_format: str = "NCHW") -> Value:
    """x, times the weight where it is negative. There is one weight, or one for each channel."""
    if weight.rank == 1 and x.rank > 1:
        axis = channel_axis(data_format, x.rank)
        weight = along(weight, axis, x.rank) if weight.shape == (1,) else per_channel(weight, x, axis, "the weight")
    return p.select(x < 0, x * p.fit(weight, x.shape), x)


@operator()
def Sigmoid(x: Value) -> Value:
    """1 / (1 + exp(-x))."""
    return widely(_sigmoid, x)


@operator()
def Tanh(x: Value) -> Value:
    """The hyperbolic tangent."""
    return p.tanh(x)


@operator()
def Elu(x: Value, *, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> Value:
    """scale * x above zero, and scale * alpha * (exp(input_scale * x) - 1) below."""
    return widely(lambda x: p.select(x > 0, x * scale, p.expm1(x * input_scale) * (alpha * scale)), x)


@operator()
def Selu(x: Value) -> Value:
    """Elu with the constants that keep a mean of 0 and a variance of 1."""
    return Elu(x, alpha=SELU_ALPHA, scale=SELU_SCALE)


@operator()
def Softplus(x: Value) -> Value:
    """log(1 + exp(x)), in a form that cannot overflow."""
    return widely(_softplus, x)


@operator()
def Mish(x: Value) -> Value:
    """x * tanh(softplus(x))."""
    return widely(lambda x: x * p.tanh(_softplus(x)), x)


@operator()
def Swish(x: Value, *, scale: float = 1.0) -> Value:
    """x * sigmoid(scale * x)."""
    return widely(lambda x: x / (1 + p.exp(x * -scale)), x)


@operator("output_y")
def HardSigmoid(input_x: Value, *, alpha: float = 0.16666666, beta: float = 0.5) -> Value:
    """alpha * x + beta, within 0 and 1."""
    return widely(lambda x: clamp(x * alpha + beta, 0, 1), input_x)


@operator()
def HardSwish(x: Value) -> Value:
    """x times x / 6 + 1 / 2, the latter within 0 and 1."""
    return widely(lambda x: x * clamp(x * (1 / 6) + 0.5, 0, 1), x)


@operator()
def Gelu(x: Value) -> Value:
    """The tanh approximation of GELU."""
    return widely(_gelu_by_tanh, x)


@operator()
def FastGelu(x: Value) -> Value:
    """x * sigmoid(1.702 * x), which is close to GELU."""
    return Swish(x, scale=1.702)


@operator()
def GeluV2(x: Value, *, approximate: str = "none") -> Value:
    """x times the normal distribution function of x, or its "tanh" approximation."""
    check_choice("approximate", approximate, ("none", "tanh"))
    return widely(_gelu_by_tanh if approximate == "tanh" else _gelu_by_erf, x)


@operator()
def SwiGlu(x: Value, *, dim: int = -1) -> Value:
    """The swish of the first half of an axis, times its second half."""
    axis = axis_of(dim, x.rank)
    gate, linear = split(widened(x), axis, [x.shape[axis] // 2] * 2)
    return cast(Swish(gate) * linear, x.dtype)


@operator()
def SoftmaxV2(x: Value, *, axes: Sequence[int] = (-1,), half_to_float: bool = False) -> Value:
    """exp(x), divided by its sum over all the axes together."""
    axes = axes_of(axes, x.rank)
    powers = p.exp(_below_maximum(x, axes))
    result = powers * (1 / reduce(powers, "add", axes))
    return result if half_to_float and x.dtype is DType.F16 else cast(result, x.dtype)


@operator("logsoftmax")
def LogSoftmaxV2(logits: Value, *, axes: Sequence[int] = (-1,)) -> Value:
    """The logarithm of the softmax."""
    axes = axes_of(axes, logits.rank)
    shifted = _below_maximum(logits, axes)
    # The maximum's own 1 stays out of the sum, where it would round away all that a confident answer lacks.
    is_maximum = p.eq(shifted, 0)
    ties = reduce(cast(is_maximum, shifted.dtype), "add", axes) - 1
    return cast(shifted - p.log1p(reduce(p.select(is_maximum, 0, p.exp(shifted)), "add", axes) + ties), logits.dtype)
