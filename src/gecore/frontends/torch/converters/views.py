"""Operators that rearrange, cut, join and pad, and those that write into a view."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from gecore.errors import GeError
from gecore.frontends.torch.converters.operands import Scalar, as_tensor, axes_in, axis_in, resized
from gecore.frontends.torch.registry import aten, converts
from gecore.frontends.torch.tensors import expression, inverse, is_dense, memory_order
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim, ceil_div, maximum, minimum, product, total
from gecore.ops import primitives as p
from gecore.ops.arithmetic import Bitcast
from gecore.ops.arrays import (
    along,
    axes_of,
    axis_of,
    broadcast_to,
    cast,
    concat,
    flattened,
    flip,
    full,
    move_axis,
    pick,
    places,
    reshape,
    slice_axis,
    take,
    transpose,
    with_axes,
    without_axes,
)
from gecore.ops.declaration import require
from gecore.ops.known import tensor_of
from gecore.ops.shapes import Reshape, Tile, Transpose
from gecore.ops.slicing import ConcatD, Pack, pad, source_place, split


@aten("view.default _unsafe_view reshape")
def _view(x: Value, shape: Sequence[Dim]) -> Value:
    others = product(size for size in shape if size != -1)
    return Reshape(x, tensor_of([x.type.size // others if size == -1 else size for size in shape]), allowzero=1)


@aten("view.dtype")
def _view_as_type(x: Value, *_: object, dtype: DType) -> Value:
    return Bitcast(x, type=dtype, keep_dim=True)


@aten("permute")
def _permute(x: Value, dims: Sequence[int]) -> Value:
    return Transpose(x, tensor_of(axes_of(dims, x.rank)))


@aten("transpose.int t")
def _transpose(x: Value, first: int = 0, second: int = -1) -> Value:
    swap = {axis_in(x, first): axis_in(x, second), axis_in(x, second): axis_in(x, first)}
    return _permute(x, [swap.get(axis, axis) for axis in range(x.rank)])


@aten("expand")
def _expand(x: Value, shape: Sequence[Dim]) -> Value:
    return broadcast_to(x, [x.shape[axis] if size == -1 else size for axis, size in enumerate(shape, -len(shape))])


@converts("prims.broadcast_in_dim")
def _broadcast_in_dim(x: Value, shape: Sequence[Dim], kept: Sequence[int]) -> Value:
    return broadcast_to(with_axes(x, [axis for axis in range(len(shape)) if axis not in kept]), shape)


@aten("squeeze")
def _squeeze(x: Value, dims: int | Sequence[int] | None = None, *, meta_inputs: Sequence[Any]) -> Value:
    """The rank is the traced one, even where an open size has since been fixed at 1."""
    axes = [] if dims in ([], ()) else axes_in(x, dims)
    return without_axes(x, [axis for axis in axes if expression(meta_inputs[0].shape[axis]) == 1])


@aten("unsqueeze")
def _unsqueeze(x: Value, dim: int) -> Value:
    return with_axes(x, [axis_of(dim, x.rank + 1)])


def _from_start(place: Dim, extent: Dim) -> Dim:
    return place + extent * minimum(maximum(-place, 0), 1)


def _place_in(x: Value, axis: int, index: Dim) -> Dim:
    place, reason = _from_start(index, x.shape[axis]), f"index {index} is out of range for axis {axis} of {x.type}"
    require(0, "<=", place, reason)
    require(place + 1, "<=", x.shape[axis], reason)
    return place


def _span(extent: Dim, start: Dim | None, end: Dim | None, step: Dim) -> tuple[Dim, Dim]:
    """The first place and the length of a slice with Python's bounds."""
    first, last = (
        default if bound is None else minimum(maximum(_from_start(bound, extent), 0), extent)
        for bound, default in ((start, 0), (end, extent))
    )
    return first, ceil_div(maximum(last - first, 0), step)


@aten("select.int")
def _select(x: Value, dim: int, index: Dim) -> Value:
    return pick(x, dim, _place_in(x, dim, index))


@aten("slice.Tensor")
def _slice(x: Value, dim: int, start: Dim | None, end: Dim | None, step: Dim) -> Value:
    return slice_axis(x, dim, *_span(x.shape[dim], start, end, step), step)


@aten("split_with_sizes")
def _split_with_sizes(x: Value, sizes: Sequence[Dim], dim: int) -> Sequence[Value]:
    return split(x, axis_in(x, dim), sizes)


@aten("cat")
def _cat(parts: Sequence[Value], dim: int, *, dtype: DType) -> Value:
    return ConcatD([cast(part, dtype) for part in parts], concat_dim=dim, N=len(parts))


@aten("stack")
def _stack(parts: Sequence[Value], dim: int, *, dtype: DType) -> Value:
    return Pack([cast(part, dtype) for part in parts], axis=dim, N=len(parts))


@converts("aten.flip prims.rev")
def _flip(x: Value, dims: Sequence[int]) -> Value:
    return functools.reduce(flip, axes_in(x, dims) if dims else [], x)


@aten("repeat")
def _repeat(x: Value, counts: Sequence[Dim]) -> Value:
    return Tile(with_axes(x, range(len(counts) - x.rank)), tensor_of(counts))


def _diagonal_places(x: Value, offset: int, first: int, second: int) -> tuple[list[int], list[Value]]:
    """An order of the axes that ends in the two, and the diagonal's places along them."""
    axes = axes_of((first, second), x.rank)
    starts = max(-offset, 0), max(offset, 0)
    length = maximum(minimum(*(x.shape[axis] - start for axis, start in zip(axes, starts))), 0)
    order = [*(axis for axis in range(x.rank) if axis not in axes), *axes]
    return order, [along(p.iota(size=length) + start, -2, x.rank) for start in starts]


@aten("diagonal.default")
def _diagonal(x: Value, offset: int, first: int, second: int) -> Value:
    order, indices = _diagonal_places(x, offset, first, second)
    return without_axes(p.gather(transpose(x, order), indices, axes=[x.rank - 2, x.rank - 1]), [x.rank - 1])


@aten("diagonal_scatter")
def _diagonal_scatter(x: Value, source: Value, offset: int, first: int, second: int) -> Value:
    order, indices = _diagonal_places(x, offset, first, second)
    updates = with_axes(cast(source, x.dtype), [x.rank - 1])
    result = p.scatter(transpose(x, order), updates, indices, axes=[x.rank - 2, x.rank - 1], reducer="set")
    return transpose(result, inverse(order))


@aten("unfold")
def _unfold(x: Value, dim: int, size: Dim, step: Dim) -> Value:
    if not x.rank:
        return broadcast_to(x, [size])
    axis = axis_in(x, dim)
    count = (x.shape[axis] - size) // step + 1
    if size == step:
        windows = reshape(slice_axis(x, axis, 0, count * size), resized(x.shape, axis, count, size))
    else:
        windows = take(x, _strided_places((count, size), (step, 1), 0), axis)
    return move_axis(windows, axis + 1, -1)


def _strided_places(shape: Sequence[Dim], strides: Sequence[Dim], offset: Dim) -> Value:
    steps = (along(p.iota(size=size), axis, len(shape)) * strides[axis] for axis, size in enumerate(shape))
    return functools.reduce(p.add, steps, p.scalar(offset, DType.I64))


def _places_in_storage(
    x: Value, meta: torch.Tensor, shape: Sequence[Dim], strides: Sequence[Dim], offset: Dim | None
) -> Value:
    """Where the elements of a strided view lie among those of x, taken in the order of memory."""
    own_offset = expression(meta.storage_offset())
    if not is_dense(meta) or (offset is not None and not own_offset.is_Integer):
        raise GeError("it reads the storage around its tensor")
    start = 0 if offset is None else offset - int(own_offset)
    if 0 not in shape:
        last = start + total((size - 1) * stride for size, stride in zip(shape, strides))
        require(0, "<=", start, "it reads the storage before its tensor")
        require(last + 1, "<=", x.type.size, "it reads the storage after its tensor")
    return _strided_places(shape, strides, start)


@converts("aten.as_strided prims.as_strided")
def _as_strided(x: Value, *view: Any, meta_inputs: Sequence[Any]) -> Value:
    places = _places_in_storage(x, meta_inputs[0], *view)
    return take(flattened(transpose(x, memory_order(meta_inputs[0]))), places, 0)


@aten("as_strided_scatter")
def _as_strided_scatter(x: Value, source: Value, *view: Any, meta_inputs: Sequence[Any]) -> Value:
    places, order = flattened(_places_in_storage(x, meta_inputs[0], *view)), memory_order(meta_inputs[0])
    stored = transpose(x, order)
    result = p.scatter(flattened(stored), flattened(cast(source, x.dtype)), [places], axes=[0], reducer="set")
    return transpose(reshape(result, stored.shape), inverse(order))


@aten("resize")
def _resize(x: Value, shape: Sequence[Dim], *, meta_inputs: Sequence[Any], meta_outputs: torch.Tensor) -> Value:
    if not is_dense(meta_inputs[0]) or memory_order(meta_outputs) != tuple(range(len(shape))):
        raise GeError("it reads the storage around its tensor, or changes the memory format")
    stored = flattened(transpose(x, memory_order(meta_inputs[0])))
    return reshape(pad(stored, [(0, product(shape) - x.type.size)], "constant", None), shape)


@aten("slice_scatter")
def _slice_scatter(x: Value, source: Value, dim: int, start: Dim | None, end: Dim | None, step: Dim) -> Value:
    axis = axis_in(x, dim)
    first, length = _span(x.shape[axis], start, end, step)
    source = broadcast_to(cast(source, x.dtype), resized(x.shape, axis, length))
    if step != 1:
        return p.scatter(x, source, [places(source, axis) * step + first], axes=[axis], reducer="set")
    after = slice_axis(x, axis, first + length, x.shape[axis] - first - length)
    return concat([slice_axis(x, axis, 0, first), source, after], axis)


@aten("select_scatter")
def _select_scatter(x: Value, source: Value, dim: int, index: Dim) -> Value:
    place = _place_in(x, dim, index)
    return _slice_scatter(x, with_axes(source, [axis_in(x, dim)]), dim, place, place + 1, 1)


def _pad(mode: str, x: Value, widths: Sequence[Dim], fill: Scalar = 0) -> Value:
    """PyTorch lists the widths from the last axis on."""
    pairs = list(zip(widths[::2], widths[1::2]))[::-1]
    pairs = [(0, 0)] * (x.rank - len(pairs)) + pairs
    if mode == "constant":
        return pad(x, pairs, mode, as_tensor(fill, x.dtype))
    # A border mirrors the whole tensor, also the part that a negative width cuts off.
    grown = pad(x, [(maximum(before, 0), maximum(after, 0)) for before, after in pairs], mode, None)
    return pad(grown, [(minimum(before, 0), minimum(after, 0)) for before, after in pairs], "constant", None)


aten("constant_pad_nd")(partial(_pad, "constant"))
aten("reflection_pad1d reflection_pad2d reflection_pad3d")(partial(_pad, "reflect"))
aten("replication_pad1d replication_pad2d replication_pad3d")(partial(_pad, "edge"))


@aten("replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward")
def _replication_pad_backward(gradient: Value, x: Value, widths: Sequence[Dim]) -> Value:
    for axis, before in zip(reversed(range(x.rank)), widths[::2]):
        sources = source_place(places(gradient, axis) - before, x.shape[axis], "edge")
        zeros = full(resized(gradient.shape, axis, x.shape[axis]), 0, gradient.dtype)
        gradient = p.scatter(zeros, gradient, [sources], axes=[axis], reducer="add")
    return gradient
