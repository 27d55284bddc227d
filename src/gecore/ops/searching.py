"""Operators that find places: of extremes, of the k largest, of what is not zero."""

from __future__ import annotations

from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ops import primitives as p
from gecore.ops.arithmetic import is_nan
from gecore.ops.arrays import (
    axis_of,
    cast,
    check_rank,
    flattened,
    full,
    int_of,
    move_axis,
    pad_axis,
    pick,
    places,
    reduce,
    reshape,
    scalar_of,
    slice_axis,
    stack,
    static_size,
    take,
    without_axes,
)
from gecore.ops.declaration import operator, require
from gecore.ops.known import dims_of


def place_of_extreme(x: Value, reducer: p.Reducer, axis: int, last: bool = False) -> Value:
    """The first or last place of the maximum or minimum along an axis, which is kept. NaN beats any number."""
    require(1, "<=", x.shape[axis], f"axis {axis} of {x.type} is empty, so it has no extreme")
    hit = p.eq(x, reduce(x, reducer, [axis]))
    if x.dtype.is_float:
        hit = hit | is_nan(x)
    return reduce(p.select(hit, places(x, axis), -1 if last else x.shape[axis]), "max" if last else "min", [axis])


def true_places(mask: Value) -> Value:
    """The places at which a bool vector is true."""
    ones = cast(mask, DType.I64)
    (count,) = dims_of(reduce(ones, "add", [0]), "the count", 0, symbolic.bounds(mask.shape[0])[1])
    # The false ones all go to a spare place at the end.
    targets = p.select(mask, p.scan(ones, reducer="add", axis=0) - 1, count)
    found = p.scatter(full([count + 1], 0, DType.I64), places(mask, 0), [targets], axes=[0], reducer="set")
    return slice_axis(found, 0, 0, count)


def distinct(x: Value, axis: int, in_order: bool) -> tuple[Value, Value, Value, Value]:
    """The distinct slices along an axis, where each first comes, which of them each of x's is, and their counts.

    They are sorted if `in_order`, and otherwise come as they are first seen.
    """
    total, slices = x.shape[axis], move_axis(x, axis, 0)
    width = static_size(symbolic.product(slices.shape[1:]), "the size of a slice")
    rows, order = reshape(slices, (total, width)), p.iota(size=total)
    for column in reversed(range(width)):  # stable sorts, so the first column decides first
        order = take(order, p.argsort(take(pick(rows, 1, column), order, 0), axis=0, descending=False), 0)
    rows = take(rows, order, 0)
    same = p.eq(rows, slice_axis(pad_axis(rows, 0, 1, 0), 0, 0, total))
    is_first = ~flattened(reduce(same, "min", [1])) | p.eq(p.iota(size=total), 0)
    starts, group = true_places(is_first), p.scan(cast(is_first, DType.I64), reducer="add", axis=0) - 1
    firsts = take(order, starts, 0)
    inverse = p.scatter(full([total], 0, DType.I64), group, [order], axes=[0], reducer="set")
    counts = p.scatter(full(starts.shape, 0, DType.I64), full([total], 1, DType.I64), [group], axes=[0], reducer="add")
    if not in_order:
        by_first = p.argsort(firsts, axis=0, descending=False)
        firsts, counts = take(firsts, by_first, 0), take(counts, by_first, 0)
        inverse = take(p.argsort(by_first, axis=0, descending=False), inverse, 0)
    return take(x, firsts, axis), firsts, inverse, counts


@operator()
def ArgMaxV2(x: Value, dimension: Value, *, dtype: DType = DType.I64) -> Value:
    """The first place of the maximum along an axis, which is dropped."""
    axis = axis_of(int_of(dimension, "the axis"), x.rank)
    return cast(without_axes(place_of_extreme(x, "max", axis), [axis]), dtype)


@operator()
def ArgMin(x: Value, dimension: Value, *, dtype: DType = DType.I64) -> Value:
    """The first place of the minimum along an axis, which is dropped."""
    axis = axis_of(int_of(dimension, "the axis"), x.rank)
    return cast(without_axes(place_of_extreme(x, "min", axis), [axis]), dtype)


@operator("values indices")
def TopK(x: Value, k: Value, *, sorted: bool = True, largest: bool = True, dim: int = -1) -> tuple[Value, Value]:
    """The k largest or smallest elements along an axis, in order, and their int32 places. Ties go by place."""
    axis = axis_of(dim, x.rank)
    (count,) = dims_of(scalar_of(k, "k"), "k", 0, symbolic.bounds(x.shape[axis])[1])
    require(0, "<=", count, "k cannot be negative")
    require(count, "<=", x.shape[axis], f"k must fit axis {axis} of {x.type}")
    indices = p.argsort(x, axis=axis, descending=bool(largest), count=count)
    return p.gather(x, [indices], axes=[axis]), cast(indices, DType.I32)


@operator("values indices")
def TopKV2(
    x: Value, k: Value, *, sorted: bool = True, dim: int = -1, largest: bool = True, indices_dtype: DType = DType.I32
) -> tuple[Value, Value]:
    """TopK, with a choice of the places' type."""
    values, indices = TopK(x, k, sorted=sorted, largest=largest, dim=dim)
    return values, cast(indices, indices_dtype)


@operator()
def NonZero(x: Value, *, transpose: bool = False, dtype: DType = DType.I64) -> Value:
    """The coordinates of the elements that are not zero: [count, rank], or with `transpose` [rank, count]."""
    found = true_places(flattened(x if x.dtype is DType.BOOL else ~p.eq(x, 0)))
    if not x.rank:
        return full((0, *found.shape) if transpose else (*found.shape, 0), 0, dtype)
    coordinates = []
    for size in reversed(x.shape[1:]):
        coordinates.append(p.rem(found, size))
        found = found / size
    return cast(stack([found, *reversed(coordinates)], 0 if transpose else 1), dtype)


@operator()
def Where(x: Value) -> Value:
    """The int64 coordinates [count, rank] of the elements that are not zero."""
    return NonZero(x)


@operator("y idx")
def Unique(x: Value, *, out_idx: DType = DType.I32) -> tuple[Value, Value]:
    """The distinct elements of a vector as they are first seen, and which of them each of x's is."""
    check_rank(x, "x", 1, 1)
    y, _, inverse, _ = distinct(x, 0, in_order=False)
    return y, cast(inverse, out_idx)
