"""Converters of the operators that make, reshape, cut, join and pad tensors."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence

import numpy as np
from onnx import SparseTensorProto, TensorProto

from gecore.errors import GeError
from gecore.frontends.onnx.converters.elementwise import cast
from gecore.frontends.onnx.registry import Site, constant, converts, same_name
from gecore.frontends.onnx.tensors import dtype_of
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import product
from gecore.ops import shapes as ge
from gecore.ops import slicing
from gecore.ops.arrays import axis_of, check_choice
from gecore.ops.onnx import indexing

same_name(ge.Flatten, ge.Expand, ge.Tile, indexing.DepthToSpace, indexing.SpaceToDepth)


@converts("Reshape")
def _reshape(x: Value, shape: Value, *, allowzero: int = 0, site: Site) -> Value:
    """An export at a fixed batch writes that number into its shapes. If the caller has chosen another batch, a Reshape
    of each sample by itself, which could now only fail, keeps its input's batch instead."""
    sizes = [] if shape.constant is None or shape.rank != 1 else shape.constant.tolist()
    is_stale = x.rank and sizes and min(sizes) > 0 and (sizes[0], x.shape[0]) in site.scope.new_batches
    if is_stale and product(x.shape[1:]) == math.prod(sizes[1:]):
        message = f"the model reshapes to its exported batch size, {sizes[0]}: that is taken to mean the given batch"
        warnings.warn(message, stacklevel=1)
        return ge.Reshape(x, constant([0, *sizes[1:]]))
    return ge.Reshape(x, shape, allowzero=allowzero)


@converts("Constant")
def _constant(
    *,
    site: Site,
    value: TensorProto | None = None,
    sparse_value: SparseTensorProto | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Value:
    arrays = [site.scope.tensors.read(tensor) for tensor in (value, sparse_value) if tensor is not None]
    arrays += [np.array(numbers, np.float32) for numbers in (value_float, value_floats) if numbers is not None]
    arrays += [np.array(numbers, np.int64) for numbers in (value_int, value_ints) if numbers is not None]
    if len(arrays) != 1:
        raise GeError(f"it needs one value, but has {len(arrays)}")
    return ge.Const(value=arrays[0])


@converts("ConstantOfShape")
def _constant_of_shape(shape: Value, *, site: Site, value: TensorProto | None = None) -> Value:
    return ge.Fill(shape, constant(0, np.float32) if value is None else ge.Const(value=site.scope.tensors.read(value)))


@converts("Range")
def _range(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    return ge.Range(start, limit, delta)


@converts("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    """The sizes of x's axes from `start` to `end`."""
    sizes = ge.Shape(x, dtype=DType.I64)
    if start == 0 and end is None:
        return sizes
    return slicing.StridedSliceV2(sizes, constant([start]), constant([x.rank if end is None else end]))


@converts("Size")
def _size(x: Value) -> Value:
    return ge.Size(x, dtype=DType.I64)


@converts("Squeeze")
def _squeeze(x: Value, axes_input: Value | None = None, *, axes: Sequence[int] = (), site: Site) -> Value:
    return ge.SqueezeV3(x, axes_input) if site.opset >= 13 else ge.Squeeze(x, axis=axes)


@converts("Unsqueeze")
def _unsqueeze(x: Value, axes_input: Value | None = None, *, axes: Sequence[int] = ()) -> Value:
    return ge.UnsqueezeV3(x, axes_input) if axes_input else ge.Unsqueeze(x, axes=axes)


@converts("Transpose")
def _transpose(x: Value, perm: Value | None = None) -> Value:
    return ge.Transpose(x, perm or constant(range(x.rank)[::-1]))


@converts("Concat")
def _concat(*parts: Value, axis: int) -> Value:
    return slicing.ConcatD(parts, concat_dim=axis, N=len(parts)) if parts[1:] else ge.Identity(parts[0])


@converts("Slice")
def _slice(x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None) -> Value:
    return slicing.StridedSliceV2(x, starts, ends, axes, steps)


@converts("Split")
def _split(
    x: Value, split: Value | None = None, *, axis: int, num_outputs: int | None = None, site: Site
) -> Sequence[Value]:
    count = len(site.wanted)
    if split is not None and split.type.size != 0:
        return slicing.SplitV(x, split, constant(axis), num_split=count)
    if num_outputs not in (None, count):
        raise GeError(f"num_outputs is {num_outputs}, but it has {count} outputs")
    if num_outputs is None or x.shape[axis_of(axis, x.rank)] % count == 0:
        return slicing.Split(constant(axis), x, num_split=count)
    return indexing.Split(x, axis=axis, num_outputs=count)


@converts("Pad")
def _pad(x: Value, pads: Value, value: Value | None = None, axes: Value | None = None, *, mode: str) -> Value:
    check_choice("mode", mode, ("constant", "reflect", "edge", "wrap"))
    mode, value = "circular" if mode == "wrap" else mode, value and cast(value, x.dtype)
    if axes is not None:
        return indexing.Pad(x, pads, value, axes, mode=mode)
    return slicing.PadV3(x, pads, value, mode=mode, paddings_contiguous=False)


@converts("EyeLike")
def _eye_like(x: Value, *, k: int, dtype: int | None = None) -> Value:
    return indexing.EyeLike(x, dtype=x.dtype if dtype is None else dtype_of(dtype), k=k)
