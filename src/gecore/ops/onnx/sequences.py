"""Sequences of tensors in packed form, for those whose length or whose chosen item depends on data.

A packed sequence is two tensors. `elements` is a vector of all its items' elements, one item after another. `shapes`
is int64, with a row for each item: its sizes, and then -1 up to the table's width.

An attribute `sizes` holds what all the items' shapes are known to share, with -1 for each other size.
"""

from __future__ import annotations

from collections.abc import Sequence

from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import DIM_LIMIT, Dim, product
from gecore.ops import primitives as p
from gecore.ops.arrays import (
    along,
    as_indices,
    axis_of,
    broadcast_to,
    cast,
    check_rank,
    concat,
    flattened,
    full,
    move_axis,
    pad_axis,
    pick,
    reduce,
    reshape,
    scalar_of,
    slice_axis,
    stack,
    take,
)
from gecore.ops.declaration import operator, require
from gecore.ops.known import dims_of, require_all, tensor_of


def _size_of(x: Value, role: str) -> Dim:
    return dims_of(x, role)[0]


def _place(position: Value, length: Dim, last: Dim) -> Value:
    """A position that may count from the end, as an int64 scalar from 0 to `last`."""
    position = cast(scalar_of(as_indices(position), "the position"), DType.I64)
    place = p.select(position < 0, position + length, position)
    require_all((place >= 0) & (place <= last), "the position is out of range for the sequence")
    return place


def _offset(shapes: Value, place: Value) -> Dim:
    """How many elements lie before the item at a place."""
    counts = flattened(reduce(p.abs_(shapes), "mul", [1]))
    return _size_of(reduce(p.select(p.iota(size=shapes.shape[0]) < place, counts, 0), "add", [0]), "an offset")


def _spliced(x: Value, start: Dim, end: Dim, middle: Sequence[Value]) -> Value:
    """x with other rows, or none, in place of those from `start` to `end`."""
    return concat([slice_axis(x, 0, 0, start), *middle, slice_axis(x, 0, end, x.shape[0] - end)], 0)


def _row(item: Value, width: int) -> Value:
    return reshape(tensor_of([*item.shape, *[-1] * (width - item.rank)]), (1, width))


def _widened(shapes: Value, width: int) -> Value:
    return pad_axis(shapes, 1, 0, width - shapes.shape[1], -1)


def _shape_in(row: Value, sizes: Sequence[int]) -> list[Dim]:
    return [size if size >= 0 else _size_of(pick(row, 0, axis), "an item's size") for axis, size in enumerate(sizes)]


def _packed_rows(outer: Dim, length: Dim, parts: Value) -> Value:
    """Where each row of a tensor [outer, length, ...] lies once it is cut along axis 1 into these parts, and packed."""
    starts = p.scan(parts, reducer="add", axis=0) - parts
    blank = full([length + 1], 0, DType.I64)  # an empty part may start at the very end
    marks = p.scatter(blank, starts, [starts], axes=[0], reducer="max")
    start = slice_axis(p.scan(marks, reducer="max", axis=0), 0, 0, length)
    size = take(p.scatter(blank, parts, [starts], axes=[0], reducer="max"), start, 0)
    first = start * (outer - 1) + p.iota(size=length)
    return along(first, 1, 2) + along(p.iota(size=outer), 0, 2) * along(size, 1, 2)


@operator("elements shapes", domain="onnx")
def PackSequence(items: Sequence[Value], *, dtype: DType, width: int) -> tuple[Value, Value]:
    """Tensors as a packed sequence."""
    if not items:
        return full([0], 0, dtype), full([0, width], 0, DType.I64)
    return concat([flattened(item) for item in items], 0), concat([_row(item, width) for item in items], 0)


@operator(domain="onnx")
def WidenShapes(shapes: Value, *, width: int) -> Value:
    """A table of shapes with room for items of a higher rank."""
    return _widened(shapes, width)


@operator(domain="onnx")
def SequenceAt(elements: Value, shapes: Value, position: Value, *, sizes: Sequence[int]) -> Value:
    """One item of a packed sequence."""
    place = _place(position, shapes.shape[0], shapes.shape[0] - 1)
    shape = _shape_in(take(shapes, place, 0), sizes)
    start = _offset(shapes, place) if min(sizes, default=0) < 0 else _size_of(place, "the position") * product(shape)
    require(start + product(shape), "<=", elements.shape[0], "the position is out of range for the sequence")
    return reshape(slice_axis(elements, 0, start, product(shape)), shape)


@operator("elements shapes", domain="onnx")
def SequenceInsert(
    elements: Value, shapes: Value, item: Value, position: Value | None = None, *, width: int
) -> tuple[Value, Value]:
    """A packed sequence with one more item, by default at its end."""
    shapes, row = _widened(shapes, width), _row(item, width)
    if position is None:
        return concat([elements, flattened(item)], 0), concat([shapes, row], 0)
    place = _place(position, shapes.shape[0], shapes.shape[0])
    start = symbolic.minimum(_offset(shapes, place), elements.shape[0])
    number = symbolic.minimum(_size_of(place, "the position"), shapes.shape[0])
    return _spliced(elements, start, start, [flattened(item)]), _spliced(shapes, number, number, [row])


@operator("elements shapes", domain="onnx")
def SequenceErase(elements: Value, shapes: Value, position: Value) -> tuple[Value, Value]:
    """A packed sequence without one of its items."""
    place = _place(position, shapes.shape[0], shapes.shape[0] - 1)
    start, end, number = _offset(shapes, place), _offset(shapes, place + 1), _size_of(place, "the position")
    require(end, "<=", elements.shape[0], "the position is out of range for the sequence")
    require(number + 1, "<=", shapes.shape[0], "the position is out of range for the sequence")
    return _spliced(elements, start, end, []), _spliced(shapes, number, number + 1, [])


@operator(domain="onnx")
def ConcatFromSequence(elements: Value, shapes: Value, *, sizes: Sequence[int], axis: int, new_axis: int = 0) -> Value:
    """The items of a packed sequence, joined along one of their axes or stacked along a new one."""
    axis, count = axis_of(axis, len(sizes) + bool(new_axis)), shapes.shape[0]
    require(1, "<=", count, "an empty sequence cannot be joined")
    is_ragged = not new_axis and sizes[axis] < 0
    first = take(shapes, p.scalar(0, DType.I64), 0)
    if shared := [other for other, size in enumerate(sizes) if size < 0 and (new_axis or other != axis)]:
        agrees = take(p.eq(shapes, along(first, 1, 2)), tensor_of(shared), 1)
        require_all(agrees, "the shapes of the sequence's items do not fit together")
    shape = _shape_in(first, [0 if is_ragged and other == axis else size for other, size in enumerate(sizes)])
    if not is_ragged:
        stacked = move_axis(reshape(elements, (count, *shape)), 0, axis)
        return stacked if new_axis else reshape(stacked, (*shape[:axis], count * shape[axis], *shape[axis + 1 :]))
    parts = pick(shapes, 1, axis)
    shape[axis] = _size_of(reduce(parts, "add", [0]), "the joined size")
    outer, inner = product(shape[:axis]), product(shape[axis + 1 :])
    rows = reshape(elements, (outer * shape[axis], inner))
    return reshape(rows if outer == 1 else take(rows, _packed_rows(outer, shape[axis], parts), 0), shape)


def _parts(length: Dim, split: Value | None) -> Value:
    """The length of each part of an axis."""
    if split is None:
        return full([length], 1, DType.I64)
    check_rank(split, "split", 0, 1)
    if split.rank == 0:
        (step,) = dims_of(split, "split", 1, DIM_LIMIT)
        require(1, "<=", step, "split must be positive")
        return p.minimum(p.sub(length, p.iota(size=symbolic.ceil_div(length, step)) * step), step)
    parts = cast(as_indices(split), DType.I64)
    fits = concat([parts >= 0, p.eq(reduce(parts, "add", [0]), length)], 0)
    require_all(fits, "the parts of split must not be negative, and must add up to the size of the axis")
    return parts


@operator("elements shapes", domain="onnx")
def SplitToSequence(x: Value, split: Value | None = None, *, axis: int = 0, keepdims: int = 1) -> tuple[Value, Value]:
    """x cut along an axis, as a packed sequence. `split` is each part's length or that of all parts, by default 1."""
    axis = axis_of(axis, x.rank)
    outer, length, inner = product(x.shape[:axis]), x.shape[axis], product(x.shape[axis + 1 :])
    parts = _parts(length, split)
    columns = [
        parts if other == axis else broadcast_to(tensor_of([size]), parts.shape)
        for other, size in enumerate(x.shape)
        if other != axis or keepdims or split is not None
    ]
    shapes = stack(columns or [-parts], 1)
    if split is None or outer == 1:
        return flattened(move_axis(x, axis, 0) if split is None else x), shapes
    rows = reshape(x, (outer * length, inner))
    places = reshape(_packed_rows(outer, length, parts), (outer * length, 1))
    return flattened(p.scatter(full(rows.shape, 0, x.dtype), rows, [places], axes=[0], reducer="set")), shapes


@operator(domain="onnx")
def OptionalGetElement(present: Value, x: Value) -> Value:
    """x, which stands for an optional's content only if `present` is true. Otherwise the run fails."""
    require_all(present, "the optional is empty")
    return x
