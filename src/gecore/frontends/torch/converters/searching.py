"""Sorting, and operators that find places."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import torch

from gecore.frontends.torch.converters.indexing import nonzero
from gecore.frontends.torch.converters.operands import Scalar, as_tensor, at_least_vector, axis_in
from gecore.frontends.torch.registry import aten
from gecore.frontends.torch.tensors import TORCH_DTYPES, element_type
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim, bounds
from gecore.ops import primitives as p
from gecore.ops.arithmetic import is_nan
from gecore.ops.arrays import (
    cast,
    clamp,
    flattened,
    full,
    pad_axis,
    places,
    reduce,
    reshape,
    slice_axis,
    take,
    widened,
    without_axes,
)
from gecore.ops.searching import distinct, place_of_extreme, true_places


def _along_axis(x: Value, dim: int, keep: bool, find: Callable[[Value, int], Value]) -> tuple[Value, Value]:
    """The elements at the places that `find` gives along an axis, and those places."""
    axis, lines = axis_in(x, dim), at_least_vector(x)
    found = find(lines, axis)
    values = p.gather(lines, [found], axes=[axis])
    dropped = [] if keep and x.rank else [axis]
    return without_axes(values, dropped), without_axes(found, dropped)


@aten("sort.default")
def _sort(x: Value, dim: int, descending: bool) -> tuple[Value, Value]:
    return _along_axis(x, dim, True, lambda x, axis: p.argsort(x, axis=axis, descending=descending))


@aten("sort.stable")
def _stable_sort(x: Value, *, dim: int, descending: bool, stable: bool = True) -> tuple[Value, Value]:
    return _sort(x, dim, descending)


@aten("topk")
def _topk(x: Value, k: Dim, dim: int, largest: bool, in_order: bool) -> tuple[Value, Value]:
    return _along_axis(x, dim, True, lambda x, axis: p.argsort(x, axis=axis, descending=largest, count=k))


@aten("kthvalue")
def _kthvalue(x: Value, k: Dim, dim: int, keep: bool) -> tuple[Value, Value]:
    def find(x: Value, axis: int) -> Value:
        return slice_axis(p.argsort(x, axis=axis, descending=False, count=k), axis, k - 1, 1)

    return _along_axis(x, dim, keep, find)


def _median(skips_nan: bool, x: Value, dim: int | None = None, keep: bool = False) -> Value | tuple[Value, Value]:
    def find(x: Value, axis: int) -> Value:
        numbers, length = reduce(cast(p.eq(x, x), DType.I64), "add", [axis]), x.shape[axis]
        middle = p.maximum(numbers - 1, 0) / 2  # NaNs are sorted last
        rank = middle if skips_nan else p.select(numbers < length, numbers, middle)
        return p.gather(p.argsort(x, axis=axis, descending=False), [rank], axes=[axis])

    return _along_axis(flattened(x), 0, False, find)[0] if dim is None else _along_axis(x, dim, keep, find)


aten("median")(partial(_median, False))
aten("nanmedian")(partial(_median, True))


def _extreme(reducer: p.Reducer, x: Value, dim: int, keep: bool) -> tuple[Value, Value]:
    axis, lines = axis_in(x, dim), at_least_vector(x)
    dropped = [] if keep and x.rank else [axis]
    values, found = reduce(lines, reducer, [axis]), place_of_extreme(lines, reducer, axis)
    return without_axes(values, dropped), without_axes(found, dropped)


def _place_of_extreme(reducer: p.Reducer, x: Value, dim: int | None, keep: bool) -> Value:
    if dim is None:
        return reshape(_extreme(reducer, flattened(x), 0, False)[1], [1] * x.rank * keep)
    return _extreme(reducer, x, dim, keep)[1]


def _running_extreme(reducer: p.Reducer, x: Value, dim: int) -> tuple[Value, Value]:
    axis, lines = axis_in(x, dim), at_least_vector(x)
    values = p.scan(lines, reducer=reducer, axis=axis)
    found = p.scan(p.select(p.eq(lines, values) | is_nan(lines), places(lines, axis), 0), reducer="max", axis=axis)
    return reshape(values, x.shape), reshape(found, x.shape)


for _reducer in ("max", "min"):
    aten(f"{_reducer}.dim")(partial(_extreme, _reducer))
    aten(f"arg{_reducer}")(partial(_place_of_extreme, _reducer))
    aten(f"cum{_reducer}")(partial(_running_extreme, _reducer))


@aten("searchsorted")
def _searchsorted(
    table: Value, x: Scalar, *, right: bool, side: str = "", sorter: Value | None = None, out_int32: bool = False
) -> Value:
    """A binary search, which settles one bit of the place in each step."""
    x = x if isinstance(x, Value) else as_tensor(x, DType.F64 if isinstance(x, float) else DType.I64)
    common = element_type(torch.promote_types(TORCH_DTYPES[table.dtype], TORCH_DTYPES[x.dtype]))
    axes, length, table = [table.rank - 1], table.shape[-1], cast(table, common)
    table = table if sorter is None else p.gather(table, [sorter], axes=axes)
    wanted = cast(flattened(x) if table.rank == 1 else x, common)
    table, place = pad_axis(table, -1, 1, 0), full(wanted.shape, 0, DType.I64)
    for bit in reversed(range(bounds(length)[1].bit_length())):
        further = p.minimum(place + (1 << bit), length)
        entry = p.gather(table, [further], axes=axes)
        place = p.select(entry > wanted if right or side == "right" else entry >= wanted, place, further)
    return reshape(place, x.shape)


@aten("bucketize")
def _bucketize(x: Scalar, boundaries: Value, *, out_int32: bool, right: bool) -> Value:
    return _searchsorted(boundaries, x, right=right)


def _unique(x: Value, axis: int, inverse_shape: Sequence[Dim], with_inverse: bool, with_counts: bool) -> list[Value]:
    values, _, which, counts = distinct(x, axis, in_order=True)
    nothing = full([0], 0, DType.I64)
    return [values, reshape(which, inverse_shape) if with_inverse else nothing, counts if with_counts else nothing]


@aten("_unique2")
def _unique_elements(x: Value, in_order: bool, with_inverse: bool, with_counts: bool) -> list[Value]:
    return _unique(flattened(x), 0, x.shape, with_inverse, with_counts)


@aten("unique_dim")
def _unique_slices(x: Value, dim: int, in_order: bool, with_inverse: bool, with_counts: bool) -> list[Value]:
    return _unique(x, axis_in(x, dim), [x.shape[dim]], True, True)


@aten("unique_consecutive")
def _unique_consecutive(x: Value, with_inverse: bool, with_counts: bool, dim: int | None) -> list[Value]:
    lines, axis = (flattened(x), 0) if dim is None else (x, axis_in(x, dim))
    length, others = lines.shape[axis], [other for other in range(lines.rank) if other != axis]
    same = reduce(p.eq(lines, slice_axis(pad_axis(lines, axis, 1, 0), axis, 0, length)), "min", others)
    is_first = ~flattened(same) | p.eq(p.iota(size=length), 0)
    starts, which = true_places(is_first), p.scan(cast(is_first, DType.I64), reducer="add", axis=0) - 1
    counts = slice_axis(p.pad(starts, p.scalar(length, DType.I64), widths=[(0, 1)]), 0, 1, starts.shape[0]) - starts
    nothing = full([0], 0, DType.I64)
    if dim is None:
        which, counts = reshape(which, x.shape) if with_inverse else nothing, counts if with_counts else nothing
    return [take(lines, starts, axis), which, counts]


@aten("nonzero_static")
def _nonzero_static(x: Value, *, size: Dim, fill_value: int) -> Value:
    return slice_axis(pad_axis(nonzero(x), 0, 0, size, fill_value), 0, 0, size)


@aten("histc")
def _histc(x: Value, bins: int, lowest: float, highest: float) -> Value:
    x = flattened(widened(x))
    lo, hi = as_tensor(lowest, x.dtype), as_tensor(highest, x.dtype)
    if lowest == highest:
        lo, hi = reduce(x, "min", [0]), reduce(x, "max", [0])
        lo, hi = p.select(p.eq(lo, hi), lo - 1, lo), p.select(p.eq(lo, hi), hi + 1, hi)
    found = clamp(cast((x - lo) * bins / (hi - lo), DType.I64), 0, bins - 1)
    counted = cast((x >= lo) & (x <= hi), DType.I64)
    return p.scatter(full([bins], 0, DType.I64), counted, [found], axes=[0], reducer="add")
