"""Reductions and running totals."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ops import primitives as p
from gecore.ops.arrays import (
    axis_of,
    cast,
    flip,
    int_of,
    mean,
    pad_axis,
    reduce,
    slice_axis,
    widened,
    without_axes,
)
from gecore.ops.declaration import operator
from gecore.ops.known import ints_of, tensor_of


def reduce_by(
    function: Callable[[list[int]], Value], x: Value, axes: Value, keep_dims: bool, noop_with_empty_axes: bool
) -> Value:
    """What all reductions share. `function` gets the axes, and keeps them at size 1."""
    chosen = sorted({axis_of(axis, x.rank) for axis in ints_of(axes, "the axes")})
    if not chosen and not noop_with_empty_axes:
        chosen = list(range(x.rank))
    result = function(chosen)
    return result if keep_dims else without_axes(result, chosen)


def accumulate(x: Value, reducer: p.Reducer, axis: Value, exclusive: bool, reverse: bool) -> Value:
    """Each element combined with those before it, or with `reverse` after it. `exclusive` leaves its own out."""
    chosen = axis_of(int_of(axis, "the axis"), x.rank)
    result = p.scan(flip(x, chosen) if reverse else x, reducer=reducer, axis=chosen)
    if exclusive:
        result = slice_axis(pad_axis(result, chosen, 1, 0, p.identity(reducer, x.dtype)), chosen, 0, x.shape[chosen])
    return flip(result, chosen) if reverse else result


@operator()
def ReduceSum(x: Value, axes: Value, *, keep_dims: bool = False, noop_with_empty_axes: bool = True) -> Value:
    """The sum over some axes. No axes mean none, or without `noop_with_empty_axes` all."""
    return reduce_by(lambda chosen: reduce(x, "add", chosen), x, axes, keep_dims, noop_with_empty_axes)


@operator()
def ReduceProd(x: Value, axes: Value, *, keep_dims: bool = False, noop_with_empty_axes: bool = True) -> Value:
    """The product over some axes."""
    return reduce_by(lambda chosen: reduce(x, "mul", chosen), x, axes, keep_dims, noop_with_empty_axes)


@operator()
def ReduceMax(x: Value, axes: Value, *, keep_dims: bool = False, noop_with_empty_axes: bool = True) -> Value:
    """The maximum over some axes."""
    return reduce_by(lambda chosen: reduce(x, "max", chosen), x, axes, keep_dims, noop_with_empty_axes)


@operator()
def ReduceMin(x: Value, axes: Value, *, keep_dims: bool = False, noop_with_empty_axes: bool = True) -> Value:
    """The minimum over some axes."""
    return reduce_by(lambda chosen: reduce(x, "min", chosen), x, axes, keep_dims, noop_with_empty_axes)


@operator()
def ReduceMean(x: Value, axes: Value, *, keep_dims: bool = False, noop_with_empty_axes: bool = True) -> Value:
    """The mean over some axes. That of integers rounds toward zero."""

    def average(chosen: list[int]) -> Value:
        if symbolic.product(x.shape[axis] for axis in chosen) == 1:
            return x
        return cast(mean(widened(x) if x.dtype.is_float else cast(x, DType.I64), chosen), x.dtype)

    return reduce_by(average, x, axes, keep_dims, noop_with_empty_axes)


@operator()
def ReduceSumD(x: Value, *, axes: Sequence[int], keep_dims: bool = False) -> Value:
    """ReduceSum, with the axes as an attribute. No axes mean all."""
    return ReduceSum(x, tensor_of(axes), keep_dims=keep_dims, noop_with_empty_axes=False)


@operator()
def ReduceMeanD(x: Value, *, axes: Sequence[int], keep_dims: bool = False, noop_with_empty_axes: bool = False) -> Value:
    """ReduceMean, with the axes as an attribute."""
    return ReduceMean(x, tensor_of(axes), keep_dims=keep_dims, noop_with_empty_axes=noop_with_empty_axes)


@operator()
def ReduceAll(x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
    """Whether all elements along some axes are true, or not zero."""
    return ReduceMin(cast(x, DType.BOOL), axes, keep_dims=keep_dims)


@operator()
def ReduceAny(x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
    """Whether any element along some axes is true, or not zero."""
    return ReduceMax(cast(x, DType.BOOL), axes, keep_dims=keep_dims)


@operator()
def Cumsum(x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
    """The running sum along an axis."""
    return accumulate(x, "add", axis, exclusive, reverse)
