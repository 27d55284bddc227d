"""Reductions over segments, counts, and the sparse tensors that embeddings look up."""

from __future__ import annotations

import numpy as np

from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim
from gecore.ops import primitives as p
from gecore.ops.arrays import (
    along,
    as_indices,
    cast,
    check_choice,
    check_rank,
    concat,
    conform,
    flattened,
    full,
    pad_axis,
    pick,
    places,
    reduce,
    reshape,
    scalar_of,
    slice_axis,
    take,
    transpose,
    widened,
    with_axes,
)
from gecore.ops.declaration import operator
from gecore.ops.known import dims_of, require_all
from gecore.ops.searching import true_places
from gecore.ops.tensorflow.arrays import as_rows

_REDUCERS: dict[str, p.Reducer] = {
    "Sum": "add", "Mean": "add", "SqrtN": "add", "Prod": "mul", "Max": "max", "Min": "min"
}  # fmt: skip


def _combined(rows: Value, keys: Value, count: Dim, reducer: p.Reducer) -> Value:
    """For each key below the count, its rows combined. Those with a negative key go to a spare place."""
    start = p.identity(reducer, rows.dtype)
    if rows.dtype.is_float and reducer in ("max", "min"):
        start = float(np.nextafter(np.array(start, rows.dtype.numpy), np.array(0, rows.dtype.numpy)))  # finite
    blank = full((count + 1, *rows.shape[1:]), start, rows.dtype)
    targets = along(p.maximum(keys, -1) + 1, 0, rows.rank)
    return slice_axis(p.scatter(blank, rows, [targets], axes=[0], reducer=reducer), 0, 1, count)


@operator(domain="tf")
def SegmentReduce(data: Value, segment_ids: Value, num_segments: Value | None = None, *, kind: str) -> Value:
    """All of TensorFlow's segment operators: the "Sum", "Mean", "SqrtN", "Prod", "Max" or "Min" of each segment.

    Without `num_segments` the highest id decides, and the maximum and the minimum of an empty segment are 0.
    """
    check_choice("kind", kind, _REDUCERS)
    rows, keys = as_rows(data, segment_ids), flattened(cast(as_indices(segment_ids), DType.I64))
    if num_segments is None:
        (count,) = dims_of(p.maximum(reduce(keys, "max", [0]), -1) + 1, "the number of segments")
    else:
        (count,) = dims_of(scalar_of(num_segments, "num_segments"), "num_segments")
    is_sum = _REDUCERS[kind] == "add" and data.dtype.is_float
    result = _combined(widened(rows) if is_sum else rows, keys, count, _REDUCERS[kind])
    if kind in ("Sum", "Prod") or (kind in ("Max", "Min") and num_segments is not None):
        return cast(result, data.dtype)
    sizes = along(_combined(full(keys.shape, 1, DType.I64), keys, count, "add"), 0, result.rank)
    if kind in ("Max", "Min"):
        return p.select(sizes > 0, result, 0)
    divisor = cast(p.maximum(sizes, 1), result.dtype)
    return cast(result / (p.sqrt(divisor) if kind == "SqrtN" else divisor), data.dtype)


@operator(domain="tf")
def DenseBincount(input: Value, size: Value, weights: Value, *, binary_output: bool = False) -> Value:
    """How often each number below the size comes in a vector, or in each row of a matrix. Empty weights are ones."""
    check_rank(input, "the input", 1, 2)
    keys, (count,) = cast(as_indices(input), DType.I64), dims_of(scalar_of(size, "the size"), "the size")
    require_all(keys >= 0, "the numbers that are counted cannot be negative")
    is_plain = weights.type.size == 0 or binary_output
    weights = full(keys.shape, 1, weights.dtype) if is_plain else reshape(weights, keys.shape)
    blank, axis = full((*keys.shape[:-1], count + 1), 0, weights.dtype), keys.rank - 1
    bins = p.scatter(blank, weights, [p.minimum(keys, count)], axes=[axis], reducer="max" if binary_output else "add")
    return slice_axis(bins, axis, 0, count)


@operator("output_indices output_values empty_row_indicator reverse_index_map", domain="tf")
def SparseFillEmptyRows(indices: Value, values: Value, dense_shape: Value, default_value: Value) -> tuple[Value, ...]:
    """A sparse tensor with the default value at the start of each row that had none."""
    check_rank(indices, "the indices", 2, 2)
    (count,), own = dims_of(pick(dense_shape, 0, 0), "the number of rows"), pick(indices, 1, 0)
    is_empty = p.scatter(
        full([count], True, DType.BOOL), full(own.shape, False, DType.BOOL), [own], axes=[0], reducer="set"
    )
    added = true_places(is_empty)
    indices = concat([indices, pad_axis(with_axes(added, [1]), 1, 0, indices.shape[1] - 1)], 0)
    fill = scalar_of(default_value, "the default value")
    values = p.pad(conform(values, own.shape, "the values"), fill, widths=[(0, added.shape[0])])
    order = p.argsort(pick(indices, 1, 0), axis=0, descending=False)
    moved = slice_axis(p.argsort(order, axis=0, descending=False), 0, 0, own.shape[0])
    return take(indices, order, 0), take(values, order, 0), is_empty, moved


@operator("output_indices output_shape", domain="tf")
def SparseReshape(input_indices: Value, input_shape: Value, new_shape: Value) -> tuple[Value, Value]:
    """The indices and the shape of a sparse tensor under another shape, in which one size may be -1."""
    check_rank(input_indices, "the indices", 2, 2)
    check_rank(new_shape, "the new shape", 1, 1)

    def strides(shape: Value) -> Value:
        is_later = with_axes(places(shape, 0), [1]) < with_axes(places(shape, 0), [0])
        return flattened(reduce(p.select(is_later, shape, 1), "mul", [1]))

    old = conform(input_shape, input_indices.shape[1:], "the old shape")
    total = reduce(old, "mul", [0])
    new = p.select(new_shape < 0, total / reduce(p.abs_(new_shape), "mul", [0]), new_shape)
    require_all(p.eq(reduce(new, "mul", [0]), total), "the new shape must hold as many elements as the old one")
    return p.rem(reduce(input_indices * strides(old), "add", [1]) / strides(new), new), new


@operator(domain="tf")
def SparseTensorDenseMatMul(
    a_indices: Value, a_values: Value, a_shape: Value, b: Value, *, adjoint_a: bool = False, adjoint_b: bool = False
) -> Value:
    """The product of a sparse matrix and a dense one."""
    check_rank(b, "the dense factor", 2, 2)
    a_indices, outer = conform(a_indices, (a_values.type.size, 2), "the indices"), int(adjoint_a)
    terms = take(transpose(b, (1, 0)) if adjoint_b else b, pick(a_indices, 1, 1 - outer), 0) * along(a_values, 0, 2)
    return SegmentReduce(
        terms, pick(a_indices, 1, outer), pick(conform(a_shape, [2], "the shape"), 0, outer), kind="Sum"
    )
