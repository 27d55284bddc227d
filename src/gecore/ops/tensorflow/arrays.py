"""Operators that move, select and search elements."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from gecore.errors import GeError
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim, product
from gecore.ops import primitives as p
from gecore.ops.arithmetic import floor_remainder
from gecore.ops.arrays import (
    as_indices,
    axes_of,
    axis_of,
    broadcast_to,
    cast,
    check_length,
    check_rank,
    concat,
    conform,
    flattened,
    flip,
    full,
    int_of,
    pad_axis,
    pick,
    places,
    reduce,
    reshape,
    scalar_of,
    slice_axis,
    stack,
    take,
    transpose,
    with_axes,
    without_axes,
)
from gecore.ops.declaration import operator, require
from gecore.ops.indexing import scatter_nd
from gecore.ops.known import dims_of, ints_of, require_all, tensor_of
from gecore.ops.searching import true_places
from gecore.ops.slicing import StridedSlice, pad


@operator(domain="tf")
def EnsureShape(input: Value, *, shape: Sequence[int]) -> Value:
    """The input, which must have this shape. -1 allows any size."""
    check_rank(input, "the input", len(shape), len(shape))
    return conform(input, (old if new < 0 else new for old, new in zip(input.shape, shape)), "the input")


@operator(domain="tf")
def Live(data: Value, pred: Value, *, when: bool) -> Value:
    """One output of a Switch that no Merge follows. A run in which the other one is taken fails."""
    require_all(pred if when else ~pred, "an output lies on the side of the Switch that is not taken")
    return data


@operator(domain="tf")
def ReverseV2(tensor: Value, axis: Value) -> Value:
    """The tensor, backwards along some axes."""
    return functools.reduce(flip, axes_of(ints_of(axis, "the axes"), tensor.rank), tensor)


@operator(domain="tf")
def Roll(input: Value, shift: Value, axis: Value) -> Value:
    """The elements, moved along some axes. What leaves at one end enters at the other."""
    axes = [axis_of(each, input.rank) for each in ints_of(axis, "the axes")]
    shifts = conform(flattened(cast(as_indices(shift), DType.I64)), [len(axes)], "the shifts")
    for place, each in enumerate(axes):
        size, by = input.shape[each], pick(shifts, 0, place)
        if isinstance(size, int) and size and by.constant is not None:
            cut = -int(by.constant) % size
            input = concat([slice_axis(input, each, cut, size - cut), slice_axis(input, each, 0, cut)], each)
        else:
            input = take(input, floor_remainder(p.iota(size=size) - by, p.scalar(size, DType.I64)), each)
    return input


def _blocks(x: Value, block_shape: Value, widths: Value, role: str) -> tuple[list[int], list[tuple[Dim, Dim]]]:
    block, flat = ints_of(block_shape, "the block's shape"), dims_of(widths, role)
    check_length(flat, role, 2 * len(block))
    check_rank(x, "the input", 1 + len(block))
    if min(block, default=1) < 1:
        raise GeError(f"the block's sizes must be positive, not {block}")
    for width in flat:
        require(0, "<=", width, f"{role} cannot be negative")
    return block, list(zip(flat[::2], flat[1::2]))


@operator(domain="tf")
def SpaceToBatchND(input: Value, block_shape: Value, paddings: Value) -> Value:
    """The padded input, with one batch for each place in a block."""
    block, widths = _blocks(input, block_shape, paddings, "the paddings")
    count = len(block)
    x = pad(input, [(0, 0), *widths, *[(0, 0)] * (input.rank - 1 - count)], "constant", None)
    outer, rest = [size // step for size, step in zip(x.shape[1:], block)], x.shape[1 + count :]
    for size, step in zip(x.shape[1:], block):
        require(size % step, "==", 0, "each padded size must be a multiple of the block's")
    y = reshape(x, (x.shape[0], *(size for pair in zip(outer, block) for size in pair), *rest))
    y = transpose(y, [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, y.rank)])
    return reshape(y, (product(block) * x.shape[0], *outer, *rest))


@operator(domain="tf")
def BatchToSpaceND(input: Value, block_shape: Value, crops: Value) -> Value:
    """The inverse of SpaceToBatchND."""
    block, widths = _blocks(input, block_shape, crops, "the crops")
    count, batch = len(block), input.shape[0] // product(block)
    y = reshape(input, (*block, batch, *input.shape[1:]))
    pairs = [axis for place in range(count) for axis in (count + 1 + place, place)]
    y = transpose(y, [count, *pairs, *range(2 * count + 1, y.rank)])
    y = reshape(y, (batch, *(size * step for size, step in zip(input.shape[1:], block)), *input.shape[1 + count :]))
    for axis, (before, after) in enumerate(widths, 1):
        require(before + after, "<=", y.shape[axis], "the crops are larger than the result")
        y = slice_axis(y, axis, before, y.shape[axis] - before - after)
    return y


@operator(domain="tf")
def BroadcastArgs(s0: Value, s1: Value) -> Value:
    """The shape that two shapes broadcast to."""
    return tensor_of(p.common_shape(tuple(dims_of(s0, "a shape")), tuple(dims_of(s1, "a shape"))), s0.dtype)


@operator(domain="tf")
def InvertPermutation(x: Value) -> Value:
    """The place of each number in a permutation."""
    check_rank(x, "the permutation", 1, 1)
    return cast(p.argsort(x, axis=0, descending=False), x.dtype)


@operator(domain="tf")
def UnravelIndex(indices: Value, dims: Value) -> Value:
    """The coordinates of flat indices in a tensor of this shape, along a new first axis."""
    coordinates = []
    for size in reversed(dims_of(dims, "the shape")):
        coordinates.append(p.rem(indices, size))
        indices = indices / size
    return stack(coordinates[::-1])


@operator(domain="tf")
def MatrixBandPart(input: Value, num_lower: Value, num_upper: Value) -> Value:
    """Zeros outside so many diagonals below and above the main one. A negative number keeps all."""
    check_rank(input, "the input", 2)
    lower, upper = (cast(scalar_of(x, "a number of diagonals"), DType.I64) for x in (num_lower, num_upper))
    offset = places(input, -1) - places(input, -2)
    return p.select(((lower < 0) | (-offset <= lower)) & ((upper < 0) | (offset <= upper)), input, 0)


def _one_diagonal(k: Value | None) -> int:
    chosen = {0} if k is None else set(ints_of(k, "k"))
    if len(chosen) != 1:
        raise GeError("a band of several diagonals is not supported")
    return chosen.pop()


def _diagonal_length(rows: Dim, columns: Dim, k: int) -> Dim:
    return symbolic.maximum(symbolic.minimum(rows + min(k, 0), columns - max(k, 0)), 0)


@operator(domain="tf")
def MatrixSetDiag(input: Value, diagonal: Value, k: Value | None = None) -> Value:
    """The matrices, with one diagonal replaced."""
    check_rank(input, "the input", 2)
    offset, (*batch, rows, columns) = _one_diagonal(k), input.shape
    length = _diagonal_length(rows, columns, offset)
    diagonal = conform(diagonal, (*batch, length), "the diagonal")
    by_row = pad_axis(diagonal, -1, max(-offset, 0), rows - length - max(-offset, 0))
    return p.select(p.eq(places(input, -1) - places(input, -2), offset), with_axes(by_row, [by_row.rank]), input)


@operator(domain="tf")
def MatrixDiag(
    diagonal: Value,
    k: Value | None = None,
    num_rows: Value | None = None,
    num_cols: Value | None = None,
    padding_value: Value | None = None,
) -> Value:
    """Matrices that hold one diagonal. A size of -1 is the least that fits; with two such, they are square."""
    check_rank(diagonal, "the diagonal", 1)
    offset, (*batch, length) = _one_diagonal(k), diagonal.shape
    rows, columns = (-1 if x is None else dims_of(scalar_of(x, "a size"), "a size")[0] for x in (num_rows, num_cols))
    if rows == columns == -1:
        rows = columns = length + abs(offset)
    rows, columns = (
        length - min(offset, 0) if rows == -1 else rows,
        length + max(offset, 0) if columns == -1 else columns,
    )
    fill = p.scalar(0, diagonal.dtype) if padding_value is None else scalar_of(padding_value, "the padding")
    return MatrixSetDiag(broadcast_to(fill, (*batch, rows, columns)), diagonal, k)


@operator(domain="tf")
def MatrixDiagPart(input: Value, k: Value | None = None, padding_value: Value | None = None) -> Value:
    """One diagonal of each matrix."""
    check_rank(input, "the input", 2)
    offset, (*batch, rows, columns) = _one_diagonal(k), input.shape
    start, length = offset if offset >= 0 else -offset * columns, _diagonal_length(rows, columns, offset)
    return take(reshape(input, (*batch, rows * columns)), p.iota(size=length) * (columns + 1) + start, len(batch))


@operator(domain="tf")
def Diag(diagonal: Value) -> Value:
    """A tensor of twice the rank, which holds the given one where the two halves of its index agree."""
    return reshape(MatrixDiag(flattened(diagonal)), diagonal.shape * 2)


@operator(domain="tf")
def DiagPart(input: Value) -> Value:
    """The inverse of Diag."""
    half = input.shape[: input.rank // 2]
    return reshape(MatrixDiagPart(reshape(conform(input, half * 2, "the input"), [product(half)] * 2)), half)


@operator(domain="tf")
def TensorStridedSliceUpdate(
    input: Value,
    begin: Value,
    end: Value,
    strides: Value,
    value: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    """The input, with the value in the place of what StridedSlice would give."""
    chosen = StridedSlice(
        reshape(p.iota(size=input.type.size), input.shape),
        begin,
        end,
        strides,
        begin_mask=begin_mask,
        end_mask=end_mask,
        ellipsis_mask=ellipsis_mask,
        new_axis_mask=new_axis_mask,
        shrink_axis_mask=shrink_axis_mask,
    )
    updates = flattened(broadcast_to(value, chosen.shape))
    return reshape(p.scatter(flattened(input), updates, [flattened(chosen)], axes=[0], reducer="set"), input.shape)


@operator(domain="tf")
def SparseToDense(sparse_indices: Value, output_shape: Value, sparse_values: Value, default_value: Value) -> Value:
    """A tensor of the default value, with the given values at their indices."""
    check_rank(sparse_indices, "the indices", 0, 2)
    rows = sparse_indices if sparse_indices.rank == 2 else reshape(sparse_indices, (sparse_indices.type.size, 1))
    dense = broadcast_to(scalar_of(default_value, "the default value"), dims_of(output_shape, "the shape"))
    return scatter_nd(dense, rows, broadcast_to(sparse_values, rows.shape[:1]), "none")


def as_rows(data: Value, keys: Value) -> Value:
    """The data with its leading axes, which must be those of the keys, joined into one."""
    inner = data.shape[keys.rank :]
    return reshape(conform(data, (*keys.shape, *inner), "the data"), (keys.type.size, *inner))


@operator("outputs*", domain="tf")
def DynamicPartition(data: Value, partitions: Value, *, num_partitions: int) -> list[Value]:
    """For each number, the slices of the data that it marks."""
    rows, keys = as_rows(data, partitions), flattened(as_indices(partitions))
    require_all((keys >= 0) & (keys < num_partitions), "a partition's number is out of range")
    return [take(rows, true_places(p.eq(keys, number)), 0) for number in range(num_partitions)]


@operator(domain="tf")
def DynamicStitch(parts: Sequence[Value]) -> Value:
    """The inverse of DynamicPartition. The first half of the inputs say where the slices of the second half go."""
    count = len(parts) // 2
    if not count or len(parts) % 2:
        raise GeError("there must be as many tensors of indices as of data")
    keys = concat([flattened(cast(as_indices(x), DType.I64)) for x in parts[:count]], 0)
    rows = concat([as_rows(data, x) for x, data in zip(parts, parts[count:])], 0)
    (size,) = dims_of(p.maximum(reduce(keys, "max", [0]), -1) + 1, "the length of the result")
    return scatter_nd(full((size, *rows.shape[1:]), 0, rows.dtype), with_axes(keys, [1]), rows, "none")


@operator("out idx", domain="tf")
def ListDiff(x: Value, y: Value, *, out_idx: DType = DType.I32) -> tuple[Value, Value]:
    """The elements of the vector x that y lacks, and their places."""
    check_rank(x, "x", 1, 1)
    check_rank(y, "y", 1, 1)
    kept = true_places(flattened(~reduce(p.eq(with_axes(x, [1]), with_axes(y, [0])), "max", [1])))
    return take(x, kept, 0), cast(kept, out_idx)


@operator(domain="tf")
def SearchSorted(sorted_inputs: Value, values: Value, *, upper: bool, out_type: DType = DType.I32) -> Value:
    """LowerBound, or UpperBound: where in its sorted row each value would be put."""
    check_rank(sorted_inputs, "the sorted inputs", 2, 2)
    check_rank(values, "the values", 2, 2)
    values, length = conform(values, (sorted_inputs.shape[0], values.shape[1]), "the values"), sorted_inputs.shape[1]
    table, found = pad_axis(sorted_inputs, 1, 1, 0), full(values.shape, 0, DType.I64)
    for bit in reversed(range(symbolic.bounds(length)[1].bit_length())):
        tried = found + 2**bit
        met = p.gather(table, [p.minimum(tried, length)], axes=[1])
        found = p.select((tried <= length) & (~(values < met) if upper else met < values), tried, found)
    return cast(found, out_type)


@operator(domain="tf")
def NthElement(input: Value, n: Value, *, reverse: bool = False) -> Value:
    """The element that would be at place n if the last axis were sorted."""
    check_rank(input, "the input", 1)
    axis, place = input.rank - 1, int_of(n, "n")
    order = p.argsort(input, axis=axis, descending=bool(reverse), count=place + 1)
    return without_axes(p.gather(input, [slice_axis(order, axis, place, 1)], axes=[axis]), [axis])
