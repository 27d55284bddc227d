"""Reductions, running totals and softmax."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from gecore.frontends.torch.converters.operands import Scalar, as_operand, as_tensor, axes_in, axis_in
from gecore.frontends.torch.registry import aten, converts
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import product
from gecore.ops import primitives as p
from gecore.ops.activations import LogSoftmaxV2, SoftmaxV2
from gecore.ops.arithmetic import Square
from gecore.ops.arrays import cast, mean, reduce, widened, without_axes
from gecore.ops.known import tensor_of
from gecore.ops.reductions import ReduceAll, ReduceAny, ReduceMax, ReduceMean, ReduceMin, ReduceProd, ReduceSum

Axes = int | Sequence[int] | None


def _reduce(how: Callable[..., Value], x: Value, dims: Axes = None, keep: bool = False, *, dtype: DType) -> Value:
    return how(as_operand(cast(x, dtype), dtype), tensor_of(axes_in(x, dims)), keep_dims=keep)


aten("sum")(partial(_reduce, ReduceSum))
aten("prod")(partial(_reduce, ReduceProd))
aten("mean")(partial(_reduce, ReduceMean))
aten("amax max.default")(partial(_reduce, ReduceMax))
aten("amin min.default")(partial(_reduce, ReduceMin))
converts("prims.sum")(lambda x, dims, *, output_dtype=None: ReduceSum(x, tensor_of(dims)))
converts("prims.prod")(lambda x, dims, *, output_dtype=None: ReduceProd(x, tensor_of(dims)))


def _reduce_truth(how: Callable[..., Value], x: Value, dims: Axes = None, keep: bool = False) -> Value:
    """Here alone, an empty list means no axes."""
    return how(x, tensor_of([] if dims in ([], ()) else axes_in(x, dims)), keep_dims=keep)


aten("any")(partial(_reduce_truth, ReduceAny))
aten("all")(partial(_reduce_truth, ReduceAll))


@aten("var_mean.correction")
def _variance_and_mean(x: Value, dims: Axes, *, correction: Scalar = 1, keepdim: bool) -> tuple[Value, Value]:
    axes, wide = axes_in(x, dims), widened(x)
    centre = mean(wide, axes)
    count = as_tensor(product(x.shape[axis] for axis in axes), wide.dtype)
    variance = reduce(Square(wide - centre), "add", axes) / p.maximum(count - as_tensor(correction, wide.dtype), 0)
    dropped = [] if keepdim else axes
    return without_axes(variance, dropped), without_axes(centre, dropped)


@aten("var.correction")
def _variance(x: Value, dims: Axes, *, correction: Scalar = 1, keepdim: bool) -> Value:
    return _variance_and_mean(x, dims, correction=correction, keepdim=keepdim)[0]


@converts("prims.var")
def _primitive_variance(x: Value, dims: Axes, correction: Scalar) -> Value:
    return _variance(x, dims, correction=correction, keepdim=False)


def _scan(reducer: p.Reducer, x: Value, dim: int, *, dtype: DType) -> Value:
    """Floats are accumulated in float64, as PyTorch does."""
    wide = cast(cast(x, dtype), DType.F64 if dtype.is_float else dtype)
    return p.scan(wide, reducer=reducer, axis=axis_in(x, dim)) if x.rank else wide


aten("cumsum")(partial(_scan, "add"))
aten("cumprod")(partial(_scan, "mul"))


@aten("_softmax")
def _softmax(x: Value, dim: int, half_to_float: bool) -> Value:
    return SoftmaxV2(widened(x), axes=axes_in(x, dim))


@aten("_log_softmax")
def _log_softmax(x: Value, dim: int, half_to_float: bool) -> Value:
    return LogSoftmaxV2(widened(x), axes=axes_in(x, dim))


@aten("_safe_softmax")
def _safe_softmax(x: Value, dim: int, *_: object, dtype: DType) -> Value:
    """A line that is all -inf gives zeros."""
    x, axes = as_operand(x, dtype), axes_in(x, dim)
    return p.select(p.eq(reduce(x, "max", axes), -math.inf), 0, SoftmaxV2(x, axes=axes))
