"""Between Arrow's columns and tensors: a column has one tensor in each row, and their shapes may differ."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gecore.errors import GeError
from gecore.runtime.host import Array

_VARIABLE_TENSORS = ("arrow.variable_shape_tensor", "ray.data.arrow_variable_shaped_tensor")
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)


class BadRow(GeError):
    """A fault in one row, which is counted within its table."""

    def __init__(self, row: int, message: str) -> None:
        super().__init__(message)
        self.row = int(row)


@dataclass(frozen=True)
class Tensors:
    """A tensor for each row."""

    values: Array  # all of their elements, in a row
    starts: Array  # where each row's are
    shapes: Array  # of shape [rows, rank]
    missing: Array  # whether a row is null, or holds one

    def stacked(self, rows: Array, shape: Sequence[int]) -> Array:
        """Some rows, which must all have as many elements as `shape`, along a new first axis."""
        if not (size := math.prod(shape)):
            return np.empty((len(rows), *shape), self.values.dtype)
        starts = self.starts[rows]
        if (starts[1:] - starts[:-1] == size).all():
            return self.values[starts[0] : starts[-1] + size].reshape(len(rows), *shape)
        return np.lib.stride_tricks.sliding_window_view(self.values, size)[starts].reshape(len(rows), *shape)


def row_type(kind: pa.DataType) -> tuple[int, pa.DataType]:
    """The rank of the tensor in each row of such a column, and the type of its elements."""
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name in _VARIABLE_TENSORS:
            shape = kind.storage_type.field("shape").type
            return getattr(shape, "list_size", None) or kind.ndim, kind.storage_type.field("data").type.value_type
        rank, element = row_type(kind.storage_type)
        return len(kind.shape) if _is_flat_tensor(kind) else rank, element
    if isinstance(kind, _LISTS):
        rank, element = row_type(kind.value_type)
        return rank + 1, element
    return 0, kind.value_type if pa.types.is_dictionary(kind) else kind


def _is_flat_tensor(kind: pa.BaseExtensionType) -> bool:
    """Arrow's and Ray's fixed tensors are flat lists, whose shape is in their type."""
    return hasattr(kind, "shape") and row_type(kind.storage_type)[0] == 1


def can_feed(element: pa.DataType, dtype: np.dtype[Any]) -> bool:
    """Whether elements of this type can become those of an input, if their values allow."""
    kinds = pa.types
    if kinds.is_null(element):
        return True
    if dtype.kind == "O":
        return bool(kinds.is_string(element) or kinds.is_large_string(element) or kinds.is_string_view(element))
    return any(test(element) for test in (kinds.is_integer, kinds.is_floating, kinds.is_boolean, kinds.is_decimal))


def tensors_of(column: pa.Array, dtype: np.dtype[Any], nulls_as_nan: bool = False) -> Tensors:
    """A column's tensors, with elements of this type. Only the rounding of floats may be lost."""
    kind = column.type
    if not isinstance(kind, pa.BaseExtensionType):
        return _from_lists(column, dtype, nulls_as_nan)
    if kind.extension_name in _VARIABLE_TENSORS:
        data, shape = (pc.struct_field(column.storage, name) for name in ("data", "shape"))
        flat, sizes = _from_lists(data, dtype, nulls_as_nan), _from_lists(shape, np.dtype(np.int64), False)
        flat, rank = replace(flat, missing=flat.missing | sizes.missing), row_type(kind)[0]
        _refuse((sizes.shapes[:, 0] != rank) & ~flat.missing, f"has a shape without {rank} sizes")
        shapes = np.zeros((len(column), rank), np.int64)
        if len(present := np.flatnonzero(~flat.missing)):
            shapes[present] = sizes.stacked(present, [rank])
    elif _is_flat_tensor(kind):
        flat = _from_lists(column.storage, dtype, nulls_as_nan)
        shapes = np.tile(np.array(kind.shape, np.int64), (len(column), 1))
    else:
        return tensors_of(column.storage, dtype, nulls_as_nan)
    wrong = (shapes.prod(axis=1) != flat.shapes[:, 0]) | (shapes < 0).any(axis=1)
    _refuse(wrong & ~flat.missing, "has more or fewer elements than its shape says")
    tensors = replace(flat, shapes=shapes)
    # Of a variable shape's permutation, pyarrow tells only in the type's text.
    found = re.search(r"permutation=\[([0-9,]+)\]", str(kind))
    order = list(map(int, found[1].split(","))) if found else []
    return tensors if order == sorted(order) else _transposed(tensors, order)


def _transposed(tensors: Tensors, order: Sequence[int]) -> Tensors:
    """Arrow's tensors may be stored with their axes in another order than they are meant to have."""
    values = tensors.values.copy()
    for start, shape in zip(tensors.starts[~tensors.missing], tensors.shapes[~tensors.missing]):
        place = slice(start, start + shape.prod())
        values[place] = tensors.values[place].reshape(shape).transpose(order).ravel()
    return replace(tensors, values=values, shapes=tensors.shapes[:, order])


def _refuse(rows: Array, fault: str) -> None:
    if rows.any():
        raise BadRow(int(rows.argmax()), fault)


def _from_lists(items: pa.Array, dtype: np.dtype[Any], nulls_as_nan: bool) -> Tensors:
    """Unwrap one depth of lists after another. `counts` has how many items of the current depth each row holds."""
    rows = len(items)
    counts, sizes = np.ones(rows, np.int64), []
    missing, ragged = np.zeros(rows, bool), np.zeros(rows, bool)

    def owners(chosen: Array) -> Array:
        return np.searchsorted(np.cumsum(counts), np.flatnonzero(chosen), side="right")

    while isinstance(items.type, _LISTS):
        missing[owners(_nulls(items))] = True
        lengths = pc.list_value_length(items).fill_null(0).to_numpy().astype(np.int64)
        ends = np.cumsum(counts)
        sizes.append(np.where(counts > 0, np.append(lengths, 0)[ends - counts], 0))
        ragged[owners(lengths != np.repeat(sizes[-1], counts))] = True
        totals = np.append(0, np.cumsum(lengths))
        counts, items = totals[ends] - totals[ends - counts], pc.list_flatten(items)
    if pa.types.is_dictionary(items.type):
        items = items.dictionary_decode()
    values, nulls = _elements(items, dtype), _nulls(items) if items.null_count else None
    converted, lost = _converted(values, dtype)
    if lost is not None and lost.any():
        raise BadRow(owners(lost)[0], f"holds {values[lost][0]}, which {dtype} cannot hold")
    if nulls is not None and nulls_as_nan and "float" in dtype.name:
        converted = np.where(nulls, np.array(np.nan, dtype), converted)
    elif nulls is not None:
        missing[owners(nulls)] = True
    _refuse(ragged & ~missing, "holds lists of different lengths, which make no tensor")
    return Tensors(
        converted, np.cumsum(counts) - counts, np.array(sizes, np.int64).reshape(len(sizes), rows).T, missing
    )


def _nulls(items: pa.Array) -> Array:
    return np.asarray(items.is_null().to_numpy(zero_copy_only=False))


def _elements(items: pa.Array, dtype: np.dtype[Any]) -> Array:
    """With zeros in place of nulls, since NumPy would otherwise turn integers into floats."""
    if pa.types.is_null(items.type):
        return np.zeros(len(items), dtype)
    if pa.types.is_decimal(items.type):
        if "float" not in dtype.name:  # as they are, since a float64 would round away what the check must see
            return np.array([number or 0 for number in items.to_pylist()], object)
        items = items.cast(pa.float64())
    if items.null_count and (pa.types.is_integer(items.type) or pa.types.is_boolean(items.type)):
        items = items.fill_null(pa.scalar(0).cast(items.type))
    values: Array = items.to_numpy(zero_copy_only=False)
    return np.where(_nulls(items), 0, values) if items.null_count and values.dtype.kind == "f" else values


def _converted(values: Array, dtype: np.dtype[Any]) -> tuple[Array, Array | None]:
    """The values as `dtype`, and which of them it cannot hold."""
    if values.dtype == dtype:
        return values, None
    if values.dtype.kind == "O":  # decimals, for integers. One that is out of range wraps, and then differs
        converted = np.array([int(number) % 2**64 for number in values], np.uint64).astype(dtype)
        return converted, (converted if dtype.kind in "biu" else converted.astype(np.int8)).astype(object) != values
    with np.errstate(all="ignore"):
        converted = values.astype(dtype)
        if "float" in dtype.name:
            return converted, np.isfinite(values) & ~np.isfinite(converted)
        return converted, (converted if dtype.kind in "biu" else converted.astype(np.int8)) != values


def side_by_side(scalars: Sequence[Tensors]) -> Tensors:
    """Columns of scalars as one column of vectors."""
    rows, width = len(scalars[0].starts), len(scalars)
    values = np.stack([each.values for each in scalars], axis=1).ravel()
    missing = np.logical_or.reduce([each.missing for each in scalars])
    return Tensors(values, np.arange(rows) * width, np.full((rows, 1), width), missing)


def column_type(dtype: np.dtype[Any], rank: int) -> pa.DataType:
    """For tensors of this type: plain lists of lists, which every reader of Parquet knows."""
    kind = pa.string() if dtype.kind == "O" else pa.from_numpy_dtype(_stored(dtype))
    for _ in range(rank):
        kind = pa.list_(kind)
    return kind


def _stored(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Arrow lacks bfloat16 and the smaller types, so those are widened."""
    return dtype if dtype.isbuiltin == 1 else np.dtype(np.int8 if "int" in dtype.name else np.float32)


def column_of(stacked: Array) -> pa.Array:
    """A column with a row for each index of the first axis."""
    items = pa.array(stacked.ravel().astype(_stored(stacked.dtype), copy=False), column_type(stacked.dtype, 0))
    for axis in reversed(range(1, stacked.ndim)):
        offsets = np.arange(math.prod(stacked.shape[:axis]) + 1) * stacked.shape[axis]
        items = pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), items)
    return items
