"""Operators that read or write by index, and those that mask by place. Indices may count from the end."""

from __future__ import annotations

from collections.abc import Sequence

from gecore.errors import GeError
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.graph import Operand, Value
from gecore.ops import primitives as p
from gecore.ops.arithmetic import floor_quotient
from gecore.ops.arrays import (
    along,
    as_indices,
    axis_of,
    cast,
    check_choice,
    check_rank,
    conform,
    full,
    int_of,
    pick,
    places,
    refuse,
    reshape,
    scalar_of,
    slice_axis,
    static_size,
    take,
    widened,
    with_axes,
    without_axes,
)
from gecore.ops.declaration import operator, require
from gecore.ops.known import dims_of, tensor_of

_REDUCERS: dict[str, p.Reducer] = {"add": "add", "mul": "mul", "max": "max", "min": "min"}


def _scatter(x: Value, updates: Value, indices: Sequence[Value], axes: Sequence[int], reduction: str) -> Value:
    check_choice("reduction", reduction, ("none", *_REDUCERS, "mean"))
    if reduction != "mean":
        return p.scatter(x, updates, indices, axes=axes, reducer=_REDUCERS.get(reduction, "set"))
    wide = widened(x).dtype if x.dtype.is_float else DType.I64
    sums = _scatter(cast(x, wide), cast(updates, wide), indices, axes, "add")
    counts = _scatter(full(x.shape, 1, wide), full(updates.shape, 1, wide), indices, axes, "add")
    return cast(sums / counts if wide.is_float else floor_quotient(sums, counts), x.dtype)


def _tuple_length(x: Value, indices: Value, batch_dims: int = 0) -> int:
    check_rank(indices, "the indices", batch_dims + 1)
    length = static_size(indices.shape[-1], "the last axis of the indices")
    if batch_dims < 0 or not 1 <= length <= x.rank - batch_dims:
        raise GeError(f"the indices {indices.type} do not address {x.type} after {batch_dims} batch axes")
    return length


def gather_nd(x: Value, indices: Value, batch_dims: int) -> Value:
    """The parts of x that the rows of the indices address. The first `batch_dims` axes of both go together."""
    length = _tuple_length(x, indices, batch_dims)
    indices = conform(as_indices(indices), (*x.shape[:batch_dims], *indices.shape[batch_dims:]), "the indices")
    table = with_axes(x, range(batch_dims, indices.rank - 1))
    axes = range(indices.rank - 1, indices.rank - 1 + length)
    spread = (*indices.shape[:-1], *[1] * (x.rank - batch_dims))
    columns = [reshape(pick(indices, -1, column), spread) for column in range(length)]
    return without_axes(p.gather(table, columns, axes=list(axes)), axes)


def scatter_nd(x: Value, indices: Value, updates: Value, reduction: str) -> Value:
    """x, with the updates put or combined into the parts that the rows of the indices address."""
    length = _tuple_length(x, indices)
    count, part = symbolic.product(indices.shape[:-1]), x.shape[length:]
    updates = conform(updates, (*indices.shape[:-1], *part), "the updates")
    rows = reshape(as_indices(indices), (count, length))
    columns = [along(pick(rows, 1, column), 0, x.rank) for column in range(length)]
    updates = reshape(updates, (count, *[1] * (length - 1), *part))
    return _scatter(x, updates, columns, list(range(length)), reduction)


def triangle(x: Value, diagonal: Operand, upper: bool) -> Value:
    """x with zeros on one side of a diagonal of its last two axes."""
    check_rank(x, "the input", 2)
    offset = places(x, -1) - places(x, -2)
    return p.select(offset >= diagonal if upper else offset <= diagonal, x, 0)


@operator()
def GatherV2(
    x: Value,
    indices: Value,
    axis: Value,
    *,
    batch_dims: int = 0,
    is_preprocessed: bool = False,
    negative_index_support: bool = False,
) -> Value:
    """x with one axis replaced by those of the indices. The first `batch_dims` axes of both go together."""
    refuse("give plain indices", is_preprocessed=is_preprocessed)
    chosen = axis_of(int_of(axis, "the axis"), x.rank)
    batch_dims += indices.rank * (batch_dims < 0)
    if not 0 <= batch_dims <= min(chosen, indices.rank):
        raise GeError(f"{batch_dims} batch axes do not fit axis {chosen} and the indices {indices.type}")
    if indices.constant is not None and indices.constant.size == 1 and indices.dtype.is_integer and not batch_dims:
        # One fixed index makes a view. If it cannot be in range, the gather reports that when it runs.
        index, extent = int(indices.constant.item()), x.shape[chosen]
        needed = max(index + 1, -index)
        if not symbolic.below(extent, needed):
            require(needed, "<=", extent, f"index {index} is out of range for axis {chosen} of {x.type}")
            line = slice_axis(x, chosen, index if index >= 0 else extent + index, 1)
            return reshape(line, (*x.shape[:chosen], *indices.shape, *x.shape[chosen + 1 :]))
    return take(x, indices, chosen, batch_dims)


@operator()
def Gather(
    x: Value,
    indices: Value,
    *,
    validate_indices: bool = True,
    batch_dims: int = 0,
    is_preprocessed: bool = False,
    negative_index_support: bool = False,
) -> Value:
    """GatherV2 along the first axis after the batch axes. Indices are always validated."""
    batch_dims += indices.rank * (batch_dims < 0)
    return GatherV2(x, indices, tensor_of([batch_dims]), batch_dims=batch_dims, is_preprocessed=is_preprocessed)


@operator()
def GatherElements(x: Value, index: Value, *, dim: int = 0) -> Value:
    """For each index, the element of x at the same place but for the axis `dim`."""
    dim = axis_of(dim, x.rank)
    check_rank(index, "the indices", x.rank, x.rank)
    for axis, size in enumerate(index.shape):
        if axis != dim:
            require(size, "<=", x.shape[axis], f"the indices {index.type} are larger than the data along axis {axis}")
            x = slice_axis(x, axis, 0, size)
    return p.gather(x, [as_indices(index)], axes=[dim])


@operator()
def GatherNd(x: Value, indices: Value, *, negative_index_support: bool = False) -> Value:
    """The parts of x that the rows of the indices address."""
    return gather_nd(x, indices, 0)


@operator()
def ScatterElements(data: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none") -> Value:
    """The data, with each update put or combined in at the same place but for one axis."""
    check_rank(indices, "the indices", data.rank, data.rank)
    updates = conform(updates, indices.shape, "the updates")
    return _scatter(data, updates, [as_indices(indices)], [axis_of(axis, data.rank)], reduction)


@operator()
def ScatterNd(indices: Value, x: Value, shape: Value) -> Value:
    """Zeros, with x added into the parts that the rows of the indices address."""
    return scatter_nd(full(dims_of(shape, "the shape"), 0, x.dtype), indices, x, "add")


@operator()
def TensorScatterUpdate(x: Value, indices: Value, updates: Value) -> Value:
    """x, with the updates in the parts that the rows of the indices address."""
    return scatter_nd(x, indices, updates, "none")


@operator()
def OneHot(x: Value, depth: Value, on_value: Value, off_value: Value, *, axis: int = -1) -> Value:
    """A new axis that holds `on_value` at the place x, and `off_value` elsewhere. A negative x is nowhere."""
    axis = axis_of(axis, x.rank + 1)
    (size,) = dims_of(scalar_of(depth, "the depth"), "the depth")
    hit = p.eq(with_axes(cast(as_indices(x), DType.I64), [axis]), along(p.iota(size=size), axis, x.rank + 1))
    return p.select(hit, scalar_of(on_value, "on_value"), scalar_of(off_value, "off_value"))


@operator()
def Select(condition: Value, x1: Value, x2: Value) -> Value:
    """x1 where the condition holds, and x2 elsewhere. The condition's axes are the leading ones of both."""
    check_rank(condition, "the condition", 0, x1.rank)
    condition = with_axes(condition, range(condition.rank, x1.rank))
    return p.select(p.fit(condition, x1.shape), x1, conform(x2, x1.shape, "x2"))


@operator()
def MaskedFill(x: Value, mask: Value, value: Value) -> Value:
    """x, with the value where the mask is true."""
    return p.select(mask, cast(value, x.dtype), x)


@operator()
def Tril(x: Value, *, diagonal: int = 0) -> Value:
    """x with zeros above a diagonal of its last two axes."""
    return triangle(x, diagonal, upper=False)


@operator()
def Triu(x: Value, *, diagonal: int = 0) -> Value:
    """x with zeros below a diagonal of its last two axes."""
    return triangle(x, diagonal, upper=True)
