"""Primitives that take or give indices as data.

In a gather or a scatter all operands have one rank. The element at a place meets the element of x at the same
place, but for the listed `axes`, along each of which one tensor of indices says where. An index may count
from the end; one that is out of range is an error when the model runs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from gecore.errors import GeError
from gecore.ir.dtypes import Array, DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim, Expr
from gecore.ir.types import Shape, TensorType
from gecore.ops.declaration import primitive, require
from gecore.ops.primitives.elementwise import aligned_shape, refuse_coded
from gecore.ops.primitives.reductions import UFUNCS, Reducer


def _index_shapes(x: Value, indices: Sequence[Value], axes: Sequence[int]) -> list[Shape]:
    if not axes or len(indices) != len(axes) or list(axes) != sorted(set(axes) & set(range(x.rank))):
        raise GeError(f"{list(axes)} are not {len(indices)} distinct axes of {x.type} in rising order")
    for index in indices:
        if index.dtype not in (DType.I32, DType.I64):
            raise GeError(f"indices must be int32 or int64, not {index.dtype}")
    return [index.shape for index in indices]


def _places(x: Array, indices: Sequence[Array], axes: Sequence[int], shape: Sequence[int]) -> tuple[Array, ...]:
    places = list(np.indices(list(map(min, shape, x.shape)), sparse=True))
    for axis, index in zip(axes, indices, strict=True):
        size, used = x.shape[axis], np.broadcast_to(index, shape)
        if (outside := (used < -size) | (used >= size)).any():
            raise GeError(f"index {used[outside][0]} is out of range for an axis of size {size}")
        places[axis] = used
    return tuple(np.broadcast_to(place, shape) for place in places)


@primitive
def gather(x: Value, indices: Sequence[Value], *, axes: Sequence[int]) -> TensorType:
    """Read x where the indices say. The indices and x's other axes broadcast together."""
    shapes = _index_shapes(x, indices, axes)
    others = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return TensorType(x.dtype, aligned_shape([others, *shapes]))


@gather.meaning
def _gather(x: Array, indices: Sequence[Array], *, axes: Sequence[int]) -> Array:
    others = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return x[_places(x, indices, axes, np.broadcast_shapes(others, *(index.shape for index in indices)))]


def _gather_dims(x: Array, indices: Sequence[Array], *, axes: Sequence[int]) -> Array | None:
    if any(isinstance(item, Expr) for index in indices for item in index.flat):
        return None
    return _gather(x, [index.astype(np.int64) for index in indices], axes=axes)


gather.on_dims = _gather_dims


@primitive
def scatter(
    x: Value, updates: Value, indices: Sequence[Value], *, axes: Sequence[int], reducer: Reducer | Literal["set"]
) -> TensorType:
    """x, with the updates put or combined in, in row-major order. The indices broadcast to the updates' shape."""
    shapes = _index_shapes(x, indices, axes)
    if reducer != "set":
        refuse_coded(x, "a scatter that combines")
    reason = f"cannot scatter {updates.type} into {x.type}"
    if (updates.dtype, updates.rank) != (x.dtype, x.rank) or aligned_shape([updates.shape, *shapes]) != updates.shape:
        raise GeError(reason)
    for axis in range(x.rank):
        if axis not in axes:
            require(updates.shape[axis], "<=", x.shape[axis], reason)
    return x.type


@scatter.meaning
def _scatter(x: Array, updates: Array, indices: Sequence[Array], *, axes: Sequence[int], reducer: str) -> Array:
    result, places = x.copy(), tuple(place.ravel() for place in _places(x, indices, axes, updates.shape))
    if reducer == "set":
        result[places] = updates.ravel()  # of equal places, NumPy lets the last one win
    else:
        UFUNCS[reducer].at(result, places, updates.ravel())
    return result


@primitive
def argsort(x: Value, *, axis: int, descending: bool, count: Dim | None = None) -> TensorType:
    """The int64 places that put each line along an axis in order, or the first `count` of them.

    Ties keep their order, and NaN counts as greatest.
    """
    refuse_coded(x, "sorting")
    if not 0 <= axis < x.rank:
        raise GeError(f"{x.type} has no axis {axis}")
    if count is None:
        return TensorType(DType.I64, x.shape)
    require(0, "<=", count, "a count cannot be negative")
    require(count, "<=", x.shape[axis], f"the count must fit axis {axis} of {x.type}")
    return TensorType(DType.I64, (*x.shape[:axis], count, *x.shape[axis + 1 :]))


@argsort.meaning
def _argsort(x: Array, *, axis: int, descending: bool, count: int | None = None) -> Array:
    keys = x.astype(np.float64) if DType.of(x.dtype).is_float else x
    if descending:
        places = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(keys, axis), axis, kind="stable"), axis)
    else:
        places = np.argsort(keys, axis, kind="stable")
    return np.asarray(places[(*[slice(None)] * axis, slice(count))], np.int64)
