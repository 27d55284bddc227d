"""Converters of TensorList and TensorArray.

A TensorArray has a handle and a flow, which orders the operators on it. Here the flow is the list itself.
"""

from __future__ import annotations

from dataclasses import replace

from gecore.errors import GeError
from gecore.frontends.tensorflow.items import Item, TensorList
from gecore.frontends.tensorflow.registry import constant, converts
from gecore.frontends.tensorflow.tensors import Sizes
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ops.arithmetic import Cast, Maximum, Sub
from gecore.ops.indexing import Gather
from gecore.ops.shapes import Fill, Range, Reshape, Shape
from gecore.ops.slicing import ConcatD, Slice
from gecore.ops.tensorflow import lists as ops


def _zeros(shape: Value, dtype: DType) -> Value:
    return Fill(shape, constant(0, dtype.numpy))


def _sizes(x: Value, start: int, count: int = -1) -> Value:
    return Slice(Shape(x), constant([start]), constant([count]))


def shaped(blank: TensorList, element_shape: Value) -> TensorList:
    """A list that has no item yet, with room for items of this shape."""
    shape = ConcatD([_sizes(blank.stack, 0, 1), Cast(element_shape, dst_type=DType.I32)], concat_dim=0)
    return replace(blank, stack=_zeros(shape, blank.stack.dtype), is_shaped=True)


def sizes_of(items: TensorList) -> Value:
    """The table of the items' shapes."""
    return items.sizes or ops.ListSizes(items.stack)


def _hinted(items: TensorList, element_shape: Value | Sizes) -> TensorList:
    """A list with the shape of its items, if it had none and this one is whole."""
    if items.is_shaped or element_shape is None:
        return items
    shape = element_shape if isinstance(element_shape, Value) else constant(element_shape)
    is_whole = (
        shape.rank and shape.known is not None and all(symbolic.at_most(0, size) for size in shape.known.tolist())
    )
    return shaped(items, shape) if is_whole else items


def _readable(items: TensorList, element_shape: Value | Sizes) -> TensorList:
    if not (items := _hinted(items, element_shape)).is_shaped:
        raise GeError("it reads a list that was never given an item, and whose element_shape is open")
    return items


def _blank(length: Value, dtype: DType, element_shape: Value | Sizes, grows: bool = False) -> TensorList:
    return _hinted(TensorList(_zeros(Reshape(length, constant([1])), dtype), False, grows=grows), element_shape)


def _written(items: TensorList, indices: Value, new: Value, grows: bool) -> TensorList:
    if not items.is_shaped:
        items = shaped(items, _sizes(new, indices.rank))
    old_shape, new_shape = items.stack.shape[1:], new.shape[indices.rank :]
    if (items.stack.dtype, len(old_shape)) != (new.dtype, len(new_shape)):
        raise GeError(f"a list of {items.stack.dtype} tensors of rank {len(old_shape)} cannot hold {new.type}")
    ragged = tuple(axis for axis, size in enumerate(old_shape) if axis in items.ragged or size != new_shape[axis])
    if not ragged:
        return replace(items, stack=ops.ListWrite(items.stack, indices, new, grows=grows))
    stack, sizes = ops.RaggedWrite(items.stack, sizes_of(items), indices, new, axes=ragged, grows=grows)
    return replace(items, stack=stack, sizes=sizes, ragged=ragged)


@converts("TensorListReserve")
def _reserve(element_shape: Value, num_elements: Value, *, element_dtype: DType) -> TensorList:
    return _blank(num_elements, element_dtype, element_shape)


@converts("EmptyTensorList")
def _empty(element_shape: Value, max_num_elements: Value, *, element_dtype: DType) -> TensorList:
    return _blank(constant(0), element_dtype, element_shape)


@converts("TensorListFromTensor")
def _from_tensor(tensor: Value, element_shape: Value) -> TensorList:
    if not tensor.rank:
        raise GeError("a scalar cannot be cut into a list")
    return TensorList(tensor)


@converts("TensorListLength")
def _length(items: TensorList) -> Value:
    return Gather(Shape(items.stack), constant(0))


@converts("TensorListElementShape")
def _element_shape(items: TensorList, *, shape_type: DType) -> Value:
    return Cast(_sizes(items.stack, 1) if items.is_shaped else constant(-1), dst_type=shape_type)


@converts("TensorListGetItem", "TensorListGather")
def _get(items: TensorList, indices: Value, element_shape: Value | None = None) -> Value:
    items = _readable(items, element_shape)
    if items.sizes is None:
        return ops.ListRead(items.stack, indices)
    return ops.RaggedRead(items.stack, items.sizes, indices, axes=items.ragged)


@converts("TensorListStack")
def _stack(items: TensorList, element_shape: Value) -> Value:
    items = _readable(items, element_shape)
    return _get(items, Range(constant(0), _length(items), constant(1))) if items.ragged else items.stack


@converts("TensorListSetItem")
def _set(items: TensorList, index: Value, item: Value, *, resize_if_index_out_of_bounds: bool = False) -> TensorList:
    return _written(items, index, item, resize_if_index_out_of_bounds)


@converts("TensorListPushBack")
def _push(items: TensorList, item: Value) -> TensorList:
    return _written(items, _length(items), item, grows=True)


@converts("TensorListPopBack", outputs="output_handle tensor")
def _pop(items: TensorList, element_shape: Value) -> tuple[TensorList, Value]:
    last = Sub(_length(items), constant(1))
    return _resize(items, last), _get(items, last, element_shape)


@converts("TensorListResize")
def _resize(items: TensorList, size: Value) -> TensorList:
    sizes = items.sizes and ops.ListResize(items.sizes, size)
    return replace(items, stack=ops.ListResize(items.stack, size), sizes=sizes)


@converts("TensorListScatterIntoExistingList")
def _scatter_into(items: TensorList, tensor: Value, indices: Value) -> TensorList:
    return _written(items, indices, tensor, grows=True)


@converts("TensorListScatter", "TensorListScatterV2")
def _scatter(tensor: Value, indices: Value, element_shape: Value, num_elements: Value | None = None) -> TensorList:
    length = constant(0) if num_elements is None else Maximum(num_elements, constant(0))
    return _scatter_into(_blank(length, tensor.dtype, None), tensor, indices)


@converts("TensorListConcat", "TensorListConcatV2", outputs="tensor lengths")
def _concat(items: TensorList, element_shape: Value | None = None, leading_dims: Value | None = None) -> list[Value]:
    items = _readable(items, element_shape)
    return list(ops.ListConcat(items.stack, items.sizes, axes=items.ragged))


@converts("TensorListSplit")
def _split(tensor: Value, element_shape: Item, lengths: Value) -> TensorList:
    stack, sizes = ops.ListSplit(tensor, lengths)
    return TensorList(stack, ragged=(0,), sizes=sizes)


@converts("TensorArrayV3", outputs="handle flow")
def _array(size: Value, *, dtype: DType, element_shape: Sizes = None, dynamic_size: bool = False) -> list[TensorList]:
    return [_blank(size, dtype, element_shape, dynamic_size)] * 2


@converts("TensorArrayReadV3", "TensorArrayGatherV3")
def _array_read(handle: Item, indices: Value, flow: TensorList, *, element_shape: Sizes = None) -> Value:
    return _get(_hinted(flow, element_shape), indices)


@converts("TensorArrayWriteV3", "TensorArrayScatterV3")
def _array_write(handle: Item, indices: Value, value: Value, flow: TensorList) -> TensorList:
    return _written(flow, indices, value, flow.grows)


@converts("TensorArraySizeV3")
def _array_size(handle: Item, flow: TensorList) -> Value:
    return _length(flow)


@converts("TensorArrayConcatV3", outputs="value lengths")
def _array_concat(handle: Item, flow: TensorList) -> list[Value]:
    return _concat(flow)


@converts("TensorArraySplitV3")
def _array_split(handle: Item, value: Value, lengths: Value, flow: TensorList) -> TensorList:
    return replace(_split(value, handle, lengths), grows=flow.grows)
