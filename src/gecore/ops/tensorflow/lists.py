"""TensorList and TensorArray as tensors. These operators are not TensorFlow's own.

A list is a `stack` of its items, in which those that were never set are zeros. Where the items may differ in size,
each is padded to the largest, and the int64 table `sizes` has a row with each one's own shape.
"""

from __future__ import annotations

from collections.abc import Sequence

from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim
from gecore.ops import primitives as p
from gecore.ops.arrays import (
    along,
    as_indices,
    broadcast_to,
    cast,
    check_rank,
    conform,
    flattened,
    pad_axis,
    pick,
    places,
    reduce,
    reshape,
    scalar_of,
    slice_axis,
    take,
    with_axes,
)
from gecore.ops.declaration import operator
from gecore.ops.known import dims_of, require_all, tensor_of
from gecore.ops.searching import true_places


def _checked(indices: Value, length: Dim) -> Value:
    """Indices that cannot count from the end: a negative one is as far out of range as a large one."""
    indices = cast(as_indices(indices), DType.I64)
    return p.select(indices < 0, indices - length, indices)


@operator(domain="tf")
def ListResize(stack: Value, length: Value) -> Value:
    """The first so many items, with unset ones added as needed."""
    (new,) = dims_of(scalar_of(length, "the length"), "the length")
    return slice_axis(pad_axis(stack, 0, 0, symbolic.maximum(new - stack.shape[0], 0)), 0, 0, new)


@operator(domain="tf")
def ListRead(stack: Value, indices: Value) -> Value:
    """The item at an index, or those at a vector of them."""
    return take(stack, _checked(indices, stack.shape[0]), 0)


@operator(domain="tf")
def ListWrite(stack: Value, indices: Value, items: Value, *, grows: bool = False) -> Value:
    """The list with an item at an index, or with a stack of them at a vector. If it `grows`, no index is too high."""
    check_rank(indices, "the indices", 0, 1)
    items = conform(items, (*indices.shape, *stack.shape[1:]), "what is put into the list")
    indices = flattened(cast(as_indices(indices), DType.I64))
    if grows:
        stack = ListResize(stack, p.maximum(p.maximum(reduce(indices, "max", [0]), -1) + 1, stack.shape[0]))
    targets = along(_checked(indices, stack.shape[0]), 0, stack.rank)
    return p.scatter(stack, reshape(items, (*indices.shape, *stack.shape[1:])), [targets], axes=[0], reducer="set")


@operator(domain="tf")
def ListSizes(stack: Value) -> Value:
    """The table for a list whose items are all as large as its stack."""
    return broadcast_to(tensor_of(stack.shape[1:]), (stack.shape[0], stack.rank - 1))


@operator("stack sizes", domain="tf")
def RaggedWrite(
    stack: Value, sizes: Value, indices: Value, items: Value, *, axes: Sequence[int], grows: bool = False
) -> tuple[Value, Value]:
    """ListWrite, where the items may differ in size along these of their axes."""
    check_rank(items, "what is put into the list", indices.rank + stack.rank - 1, indices.rank + stack.rank - 1)
    row = broadcast_to(tensor_of(items.shape[indices.rank :]), (*indices.shape, stack.rank - 1))
    for axis in axes:
        old, new = stack.shape[1 + axis], items.shape[indices.rank + axis]
        stack = pad_axis(stack, 1 + axis, 0, symbolic.maximum(old, new) - old)
        items = pad_axis(items, indices.rank + axis, 0, symbolic.maximum(old, new) - new)
    stack = ListWrite(stack, indices, items, grows=grows)
    return stack, ListWrite(ListResize(sizes, tensor_of(stack.shape[:1])), indices, row)


def _trimmed(stack: Value, sizes: Value, axes: Sequence[int]) -> Value:
    """A stack without its padding along some axes of the items, along which all that are set must agree."""
    for axis in axes:
        own = pick(sizes, 1, axis)
        largest = p.maximum(reduce(own, "max", [0]), 0)
        require_all(p.eq(own, largest) | p.eq(own, 0), "the items of the list differ in shape")
        (size,) = dims_of(largest, "an item's size")
        stack = slice_axis(stack, 1 + axis, 0, symbolic.minimum(size, stack.shape[1 + axis]))
    return stack


@operator(domain="tf")
def RaggedRead(stack: Value, sizes: Value, indices: Value, *, axes: Sequence[int]) -> Value:
    """ListRead for such a list. The items that are read together must have one shape."""
    check_rank(indices, "the indices", 0, 1)
    items = _trimmed(ListRead(stack, flattened(indices)), ListRead(sizes, flattened(indices)), axes)
    return reshape(items, (*indices.shape, *items.shape[1:]))


@operator("tensor lengths", domain="tf")
def ListConcat(stack: Value, sizes: Value | None = None, *, axes: Sequence[int] = ()) -> tuple[Value, Value]:
    """The items, joined along their first axis, and each one's length."""
    check_rank(stack, "the stack of the items", 2)
    stack = stack if sizes is None else _trimmed(stack, sizes, [axis for axis in axes if axis])
    count, longest, *rest = stack.shape
    rows = reshape(stack, (count * longest, *rest))
    if sizes is None or 0 not in axes:
        return rows, broadcast_to(tensor_of([longest]), [count])
    lengths = conform(pick(sizes, 1, 0), [count], "the sizes")
    is_used = along(p.iota(size=longest), 1, 2) < with_axes(lengths, [1])
    return take(rows, true_places(flattened(is_used)), 0), lengths


@operator("stack sizes", domain="tf")
def ListSplit(tensor: Value, lengths: Value) -> tuple[Value, Value]:
    """The inverse of ListConcat."""
    check_rank(tensor, "the tensor", 1)
    check_rank(lengths, "the lengths", 1, 1)
    lengths, total = cast(as_indices(lengths), DType.I64), tensor.shape[0]
    require_all(p.eq(reduce(lengths, "add", [0]), total) & (lengths >= 0), "the lengths must add up to the tensor's")
    (longest,) = dims_of(p.maximum(reduce(lengths, "max", [0]), 0), "the longest length")
    starts, offsets = with_axes(p.scan(lengths, reducer="add", axis=0) - lengths, [1]), p.iota(size=longest)
    sources = p.select(offsets < with_axes(lengths, [1]), starts + offsets, total)
    stack = take(pad_axis(tensor, 0, 0, 1), sources, 0)
    shapes = ListSizes(stack)
    return stack, p.select(p.eq(places(shapes, 1), 0), with_axes(lengths, [1]), shapes)
