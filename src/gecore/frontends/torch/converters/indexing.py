"""Reading and writing by index."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import torch

from gecore.frontends.torch.converters.operands import Scalar, as_tensor, at_least_vector, axis_in, spread_over
from gecore.frontends.torch.registry import aten
from gecore.frontends.torch.tensors import expression, inverse
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim, product
from gecore.ops import primitives as p
from gecore.ops.arithmetic import Div
from gecore.ops.arrays import (
    along,
    as_indices,
    broadcast_to,
    cast,
    flattened,
    full,
    pad_axis,
    pick,
    places,
    reduce,
    refuse,
    reshape,
    slice_axis,
    take,
    transpose,
    widened,
    with_axes,
    without_axes,
)
from gecore.ops.indexing import GatherElements, GatherV2
from gecore.ops.known import dims_of, require_all, tensor_of
from gecore.ops.searching import NonZero, true_places

_REDUCERS: dict[str, p.Reducer] = {
    "add": "add",
    "amax": "max",
    "amin": "min",
    "mean": "add",
    "multiply": "mul",
    "prod": "mul",
    "sum": "add",
}


def _from_start_only(indices: Value, extent: Dim) -> Value:
    """For the operators in which a negative index is an error, and does not count from the end."""
    indices = as_indices(indices)
    return p.select(indices < 0, p.minimum(indices, -1 - extent), indices)


@aten("embedding")
def _embedding(table: Value, indices: Value, *options_of_the_gradient: object) -> Value:
    return GatherV2(table, _from_start_only(indices, table.shape[0]), tensor_of([0]))


@aten("index_select")
def _index_select(x: Value, dim: int, indices: Value) -> Value:
    if not x.rank:
        return x
    return GatherV2(x, flattened(_from_start_only(indices, x.shape[dim])), tensor_of([dim]))


@aten("gather")
def _gather(x: Value, dim: int, indices: Value) -> Value:
    if 0 in indices.shape:
        return full(indices.shape, 0, x.dtype)
    x = at_least_vector(x)
    result = GatherElements(x, at_least_vector(_from_start_only(indices, x.shape[dim])), dim=dim)
    return reshape(result, indices.shape)


@aten("scatter scatter_reduce")
def _scatter(
    x: Value, dim: int, indices: Value, source: Scalar, how: str = "", *, reduce: str = "", include_self: bool = True
) -> Value:
    if 0 in indices.shape:
        return x
    how, shape, x = how or reduce, x.shape, at_least_vector(x)
    axes, indices = [axis_in(x, dim)], at_least_vector(_from_start_only(indices, x.shape[dim]))
    updates = as_tensor(source, x.dtype)
    if updates.rank:
        updates = p.slice_(updates, starts=[0] * x.rank, steps=[1] * x.rank, sizes=indices.shape)
    updates = broadcast_to(updates, indices.shape)
    if not how:
        return reshape(p.scatter(x, updates, [indices], axes=axes, reducer="set"), shape)
    reducer = _REDUCERS[how]
    if not include_self:
        neutral = full(indices.shape, p.identity(reducer, x.dtype), x.dtype)
        x = p.scatter(x, neutral, [indices], axes=axes, reducer="set")
    result = p.scatter(x, updates, [indices], axes=axes, reducer=reducer)
    if how == "mean":
        ones = full(indices.shape, 1, x.dtype)
        counts = p.scatter(full(x.shape, include_self, x.dtype), ones, [indices], axes=axes, reducer="add")
        result = Div(result, p.maximum(counts, 1))
    return reshape(result, shape)


aten("scatter_add")(partial(_scatter, reduce="add"))


@aten("nonzero")
def nonzero(x: Value) -> Value:
    return NonZero.body(x)  # type: ignore[no-any-return]  # expanded, as it binds a size


def _is_mask(index: Value) -> bool:
    return index.dtype in (DType.BOOL, DType.U8)


class _Indexed:
    """`x[indices]` with x's axes in an order in which the indexed ones lie together, from `first` to `end`."""

    def __init__(self, x: Value, indices: Sequence[Value | None]) -> None:
        by_axis: list[Value | None] = []
        for index in indices:
            if index is not None and _is_mask(index):
                found = nonzero(index)
                by_axis += [pick(found, 1, axis) for axis in range(index.rank)]
            else:
                by_axis.append(index and as_indices(index))
        axes = [axis for axis, index in enumerate(by_axis) if index]
        self.order = list(range(x.rank))
        if axes[-1] - axes[0] >= len(axes):  # with a slice between them, they come first
            self.order = [*axes, *(axis for axis in self.order if axis not in axes)]
        self.first = self.order.index(axes[0])
        self.end = self.first + len(axes)
        self.x, self.indices = transpose(x, self.order), [index for index in by_axis if index]
        self.picked = p.common_shape(*(index.shape for index in self.indices))
        self.before, self.after = self.x.shape[: self.first], self.x.shape[self.end :]


@aten("index.Tensor _unsafe_index")
def _index(x: Value, indices: Sequence[Value | None]) -> Value:
    view = _Indexed(x, indices)
    if len(view.indices) == 1:
        return take(view.x, view.indices[0], view.first)
    count = len(view.picked)
    table = with_axes(view.x, range(view.first, view.first + count))
    spread = [
        reshape(index, (*[1] * view.first, *index.shape, *[1] * (x.rank - view.first)))
        for index in (p.fit(index, view.picked) for index in view.indices)
    ]
    axes = list(range(view.first + count, view.end + count))
    return without_axes(p.gather(table, spread, axes=axes), axes)


@aten("index_put _unsafe_index_put")
def _index_put(x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool) -> Value:
    values, (*leading, last) = cast(values, x.dtype), indices
    if last and _is_mask(last) and not any(leading) and values.type.size == 1:  # needs no count of the mask
        mask = with_axes(cast(last, DType.BOOL), range(last.rank, x.rank - len(leading)))
        return p.select(mask, x + reshape(values, ()) if accumulate else reshape(values, ()), x)
    view = _Indexed(x, indices)
    values = spread_over(values, (*view.before, *view.picked, *view.after))
    updates = reshape(values, (*view.before, product(view.picked), *[1] * (len(view.indices) - 1), *view.after))
    lines = [along(broadcast_to(index, view.picked), view.first, x.rank) for index in view.indices]
    axes = list(range(view.first, view.end))
    result = p.scatter(view.x, updates, lines, axes=axes, reducer="add" if accumulate else "set")
    return transpose(result, inverse(view.order))


@aten("masked_select")
def _masked_select(x: Value, mask: Value) -> Value:
    shape = p.common_shape(x.shape, mask.shape)
    return take(flattened(broadcast_to(x, shape)), true_places(flattened(broadcast_to(mask, shape))), 0)


@aten("masked_scatter")
def _masked_scatter(x: Value, mask: Value, source: Value) -> Value:
    shape = p.common_shape(x.shape, mask.shape)
    x, mask = flattened(broadcast_to(x, shape)), flattened(broadcast_to(mask, shape))
    # Place 0 is a spare one, so that a source without elements can serve a mask without any.
    taken = p.select(mask, p.scan(cast(mask, DType.I64), reducer="add", axis=0), 0)
    return reshape(p.select(mask, take(pad_axis(flattened(source), 0, 1, 0), taken, 0), x), shape)


def runs_of(starts: Value, length: Dim) -> Value:
    """For each of `length` places, the last of the runs with these starts that begins at it or before it."""
    marks = p.scatter(
        full([length + 1], 0, DType.I64),
        full(starts.shape, 1, DType.I64),
        [as_indices(starts)],
        axes=[0],
        reducer="add",
    )
    return slice_axis(p.scan(marks, reducer="add", axis=0), 0, 0, length) - 1


@aten("repeat_interleave.Tensor")
def _repeat_interleave(counts: Value, *, output_size: Dim | None = None) -> Value:
    counts = cast(counts, DType.I64)
    require_all(counts >= 0, "a count of repeats cannot be negative")
    length = dims_of(reduce(counts, "add", [0]), "the length")[0] if output_size is None else output_size
    return runs_of(p.scan(counts, reducer="add", axis=0) - counts, length)


@aten("bincount")
def _bincount(x: Value, weights: Value | None, fewest: Dim, *, dtype: DType) -> Value:
    x = cast(x, DType.I64)
    (bins,) = dims_of(p.maximum(p.maximum(reduce(x, "max", [0]), -1) + 1, fewest), "the number of bins")
    updates = full(x.shape, 1, dtype) if weights is None else cast(weights, dtype)
    return p.scatter(full([bins], 0, dtype), updates, [_from_start_only(x, bins)], axes=[0], reducer="add")


@aten("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    table: Value,
    indices: Value,
    offsets: Value,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    weights: Value | None,
    has_last_offset: bool,
    padding_index: int,
    *,
    meta_outputs: Sequence[torch.Tensor],
) -> list[Value]:
    """The sum, mean or maximum of each bag; then each index's bag, each bag's size, and where its maxima came from."""
    count, bag = offsets.shape[0] - has_last_offset, runs_of(offsets, indices.shape[0])
    rows = widened(_embedding(table, indices))
    rows = rows if weights is None else rows * with_axes(widened(weights), [1])
    targets = with_axes(p.select(p.eq(indices, padding_index), count, bag), [1])  # padding goes to a spare bag

    def combined(updates: Value, reducer: p.Reducer) -> Value:
        start = full((count + 1, updates.shape[1]), p.identity(reducer, updates.dtype), updates.dtype)
        return p.scatter(start, updates, [targets], axes=[0], reducer=reducer)

    sizes, result = combined(full(targets.shape, 1, DType.I64), "add"), combined(rows, "max" if mode == 2 else "add")
    sources = flattened(sizes)
    if mode == 1:
        result = result / cast(p.maximum(sizes, 1), result.dtype)
    elif mode == 2:
        hit = p.eq(rows, p.gather(result, [targets], axes=[0]))
        first = p.minimum(combined(p.select(hit, places(rows, 0), indices.shape[0]), "min"), indices.shape[0])
        sources, result = take(pad_axis(indices, 0, 0, 1), first, 0), p.select(sizes > 0, result, 0)
    # PyTorch leaves out what a mode has no use for, and sometimes counts the last offset as a bag.
    bag = slice_axis(bag, 0, 0, 0) if expression(meta_outputs[1].shape[0]) == 0 else bag
    lengths = [
        count + int(expression(meta.shape[0]) - expression(meta_outputs[0].shape[0])) for meta in meta_outputs[2:]
    ]
    per_bag = [slice_axis(x, 0, 0, length) for x, length in zip((flattened(sizes), sources), lengths)]
    return [slice_axis(result, 0, 0, count), bag, *per_bag]


@aten("_embedding_bag_backward")
def _embedding_bag_backward(
    gradient: Value,
    indices: Value,
    offsets: Value,
    bag_of_index: Value,
    sizes: Value,
    sources: Value,
    rows: Dim,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    weights: Value | None,
    padding_index: int,
) -> Value:
    refuse("leave them off", scale_grad_by_freq=scale_grad_by_freq, sparse=sparse)
    gradient, sizes = widened(gradient), with_axes(slice_axis(sizes, 0, 0, gradient.shape[0]), [1])
    zeros = full((rows, gradient.shape[1]), 0, gradient.dtype)
    if mode == 2:
        return p.scatter(zeros, p.select(sizes > 0, gradient, 0), [as_indices(sources)], axes=[0], reducer="add")
    gradient = gradient / cast(p.maximum(sizes, 1), gradient.dtype) if mode == 1 else gradient
    shares = take(pad_axis(gradient, 0, 0, 1), runs_of(offsets, indices.shape[0]), 0)  # some may lie past the last bag
    shares = shares if weights is None else shares * with_axes(widened(weights), [1])
    targets = with_axes(as_indices(indices), [1])
    return p.scatter(zeros, p.select(p.eq(targets, padding_index), 0, shares), [targets], axes=[0], reducer="add")


@aten("_embedding_bag_per_sample_weights_backward")
def _bag_weights_backward(
    gradient: Value, table: Value, indices: Value, offsets: Value, bag_of_index: Value, mode: int, padding_index: int
) -> Value:
    shares = take(pad_axis(widened(gradient), 0, 0, 1), runs_of(offsets, indices.shape[0]), 0)
    sums = flattened(reduce(shares * widened(take(table, indices, 0)), "add", [1]))
    return p.select(p.eq(indices, padding_index), 0, sums)


@aten("masked_scatter_backward")
def _masked_scatter_backward(gradient: Value, mask: Value, shape: Sequence[Dim]) -> Value:
    mask, count = flattened(broadcast_to(mask, gradient.shape)), product(shape)
    targets = p.select(mask, p.scan(cast(mask, DType.I64), reducer="add", axis=0), 0)  # place 0 is a spare one
    taken = p.scatter(full([count + 1], 0, gradient.dtype), flattened(gradient), [targets], axes=[0], reducer="set")
    return reshape(slice_axis(taken, 0, 1, count), shape)
