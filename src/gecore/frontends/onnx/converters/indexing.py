"""Converters of gathers, scatters and masks."""

from __future__ import annotations

from gecore.errors import GeError
from gecore.frontends.onnx.converters.elementwise import cast
from gecore.frontends.onnx.registry import Site, constant, converts, same_name
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ops import indexing as ge
from gecore.ops.arithmetic import Add, Less, SelectV2
from gecore.ops.known import ints_of
from gecore.ops.onnx import indexing as own
from gecore.ops.shapes import Reshape

same_name(own.Col2Im, own.Compress, own.ReverseSequence, own.TensorScatter, own.Unique)
converts("ScatterElements", "Scatter")(ge.ScatterElements)


@converts("Gather")
def _gather(x: Value, indices: Value, *, axis: int) -> Value:
    return ge.GatherV2(x, indices, constant(axis), negative_index_support=True)


@converts("GatherElements")
def _gather_elements(x: Value, indices: Value, *, axis: int) -> Value:
    return ge.GatherElements(x, indices, dim=axis)


@converts("GatherND")
def _gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    if batch_dims:
        return own.GatherND(x, indices, batch_dims=batch_dims)
    return ge.GatherNd(x, indices, negative_index_support=True)


@converts("ScatterND")
def _scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    if reduction != "none":
        return own.ScatterND(x, indices, updates, reduction=reduction)
    return ge.TensorScatterUpdate(x, indices, updates)


@converts("Trilu")
def _trilu(x: Value, k: Value | None = None, *, upper: int) -> Value:
    if k is not None and (k.constant is None or k.constant.size != 1):
        return own.Trilu(x, k, upper=upper)
    diagonal = ints_of(k, "k")[0] if k else 0
    return ge.Triu(x, diagonal=diagonal) if upper else ge.Tril(x, diagonal=diagonal)


@converts("OneHot")
def _one_hot(indices: Value, depth: Value, values: Value, *, axis: int, site: Site) -> Value:
    if values.type.size != 2:
        raise GeError(f"the values must be [off, on], but are {values.type}")
    indices, depth = cast(indices, DType.I64), Reshape(cast(depth, DType.I64), constant([]))
    if site.opset >= 11:
        indices = SelectV2(Less(indices, constant(0)), Add(indices, depth), indices)
    off, on = (_gather(values, constant(place), axis=0) for place in (0, 1))
    return ge.OneHot(indices, depth, on, off, axis=axis)
