"""Converters of gathers, scatters and masks."""

from __future__ import annotations

from gecore.frontends.onnx.registry import constant, converts
from gecore.ir.graph import Value
from gecore.ops import indexing as ge

converts("ScatterElements", "Scatter")(ge.ScatterElements)


@converts("Gather")
def _gather(x: Value, indices: Value, *, axis: int) -> Value:
    return ge.GatherV2(x, indices, constant(axis), negative_index_support=True)


@converts("GatherElements")
def _gather_elements(x: Value, indices: Value, *, axis: int) -> Value:
    return ge.GatherElements(x, indices, dim=axis)
