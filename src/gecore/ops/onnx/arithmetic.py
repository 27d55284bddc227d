"""ONNX's element-wise functions and normalisations that GE lacks."""

from __future__ import annotations

import math
from collections.abc import Sequence

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ops import primitives as p
from gecore.ops.arithmetic import sign
from gecore.ops.arrays import axis_of, cast, check_choice, flattened, per_channel, reduce, widely, widened
from gecore.ops.declaration import operator
from gecore.ops.normalisation import scale_channels, standardise
from gecore.ops.reductions import accumulate, reduce_by

# Above this, x * x + 1 is x * x even in float64, and the square may overflow.
_LARGE = 1e9


def _asinh(x: Value) -> Value:
    size = p.abs_(x)
    small = p.log1p(size + size * size / (1 + p.sqrt(1 + size * size)))
    return sign(x) * p.select(size > _LARGE, p.log(size) + math.log(2), small)


def _acosh(x: Value) -> Value:
    return p.select(x > _LARGE, p.log(x) + math.log(2), p.log1p(x - 1 + p.sqrt(x - 1) * p.sqrt(x + 1)))


@operator(domain="onnx")
def Asin(x: Value) -> Value:
    """The inverse sine."""
    return widely(lambda x: p.atan(x / p.sqrt((1 - x) * (1 + x))), x)


@operator(domain="onnx")
def Acos(x: Value) -> Value:
    """The inverse cosine."""
    return widely(lambda x: 2 * p.atan(p.sqrt((1 - x) / (1 + x))), x)


@operator(domain="onnx")
def Atan(x: Value) -> Value:
    """The inverse tangent."""
    return p.atan(x)


@operator(domain="onnx")
def Sinh(x: Value) -> Value:
    """The hyperbolic sine."""
    return widely(lambda x: (p.expm1(x) - p.expm1(-x)) * 0.5, x)


@operator(domain="onnx")
def Cosh(x: Value) -> Value:
    """The hyperbolic cosine."""
    return widely(lambda x: (p.exp(x) + p.exp(-x)) * 0.5, x)


@operator(domain="onnx")
def Asinh(x: Value) -> Value:
    """The inverse hyperbolic sine."""
    return widely(_asinh, x)


@operator(domain="onnx")
def Acosh(x: Value) -> Value:
    """The inverse hyperbolic cosine."""
    return widely(_acosh, x)


@operator(domain="onnx")
def Atanh(x: Value) -> Value:
    """The inverse hyperbolic tangent."""
    return widely(lambda x: (p.log1p(x) - p.log1p(-x)) * 0.5, x)


@operator(domain="onnx")
def BitwiseNot(x: Value) -> Value:
    """x with each bit inverted."""
    return ~x


@operator(domain="onnx")
def BitShift(x: Value, y: Value, *, direction: str) -> Value:
    """x, shifted "LEFT" or "RIGHT" by y bits."""
    check_choice("direction", direction, ("LEFT", "RIGHT"))
    return p.shl(x, y) if direction == "LEFT" else p.shr(x, y)


@operator(domain="onnx")
def CumProd(x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    """The running product along an axis."""
    return accumulate(x, "mul", axis, bool(exclusive), bool(reverse))


def _real(x: Value) -> Value:
    return widened(x) if x.dtype.is_float else cast(x, DType.F64)


@operator(domain="onnx")
def ReduceL2(x: Value, axes: Value, *, keep_dims: bool = False, noop_with_empty_axes: bool = True) -> Value:
    """The Euclidean norm over some axes. The attributes are those of GE's reductions."""
    wide = _real(x)
    norm = reduce_by(
        lambda chosen: p.sqrt(reduce(wide * wide, "add", chosen)), x, axes, keep_dims, noop_with_empty_axes
    )
    return cast(norm, x.dtype)


@operator(domain="onnx")
def ReduceLogSumExp(x: Value, axes: Value, *, keep_dims: bool = False, noop_with_empty_axes: bool = True) -> Value:
    """log(sum(exp(x))) over some axes, in a form that cannot overflow."""

    def log_sum_exp(chosen: Sequence[int]) -> Value:
        wide = _real(x)
        largest = reduce(wide, "max", chosen)
        shift = p.select(p.abs_(largest) < math.inf, largest, 0)
        return cast(p.log(reduce(p.exp(wide - shift), "add", chosen)) + shift, x.dtype)

    return reduce_by(log_sum_exp, x, axes, keep_dims, noop_with_empty_axes)


@operator(domain="onnx")
def LpNormalization(x: Value, *, axis: int = -1, order: int = 2) -> Value:
    """x, divided by its 1-norm or 2-norm along an axis. Where the norm is 0, so is the result."""
    if order not in (1, 2):
        raise GeError(f"the order of the norm must be 1 or 2, not {order}")
    wide, axes = widened(x), [axis_of(axis, x.rank)]
    norm = reduce(p.abs_(wide), "add", axes) if order == 1 else p.sqrt(reduce(wide * wide, "add", axes))
    return cast(p.select(p.eq(norm, 0), 0, wide / norm), x.dtype)


@operator("y running_mean running_var", domain="onnx")
def BatchNormalizationTraining(
    x: Value, scale: Value, bias: Value, mean: Value, variance: Value, *, epsilon: float = 1e-5, momentum: float = 0.9
) -> tuple[Value, ...]:
    """Normalise by the batch's statistics, and update the running ones. Unlike GE's, the variance is biased."""
    channels = axis_of(1, x.rank)
    y, *statistics = standardise(x, [axis for axis in range(x.rank) if axis != channels], epsilon)
    running = []
    for old, new in zip((mean, variance), statistics, strict=True):
        kept = per_channel(cast(old, new.dtype), x, channels, "a running statistic")
        running.append(cast(flattened(kept * momentum + new * (1 - momentum)), old.dtype))
    return scale_channels(y, scale, bias, channels, x.dtype), *running
