"""Converters of reductions, running totals and searches."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from gecore.frontends.onnx.converters.elementwise import cast, softmax_axes, through_floats
from gecore.frontends.onnx.registry import Site, constant, converts, same_name
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ops import arithmetic, searching
from gecore.ops import reductions as ge
from gecore.ops.onnx.arithmetic import CumProd, ReduceL2, ReduceLogSumExp
from gecore.ops.onnx.indexing import Hardmax, LastArgExtreme
from gecore.ops.shapes import Unsqueeze

Step = Callable[[Value], Value]


def _reduction(
    op_type: str, reduce: Callable[..., Value], before: Step | None = None, after: Step | None = None
) -> None:
    @converts(op_type)
    def convert(x: Value, axes: Value | None = None, *, keepdims: int, noop_with_empty_axes: int = 0) -> Value:
        axes = axes or constant([] if noop_with_empty_axes else range(x.rank))
        x = before(x) if before else x
        y = reduce(x, axes, keep_dims=bool(keepdims), noop_with_empty_axes=bool(noop_with_empty_axes))
        return after(y) if after else y


_reduction("ReduceSum", ge.ReduceSum)
_reduction("ReduceMean", ge.ReduceMean)
_reduction("ReduceMax", ge.ReduceMax)
_reduction("ReduceMin", ge.ReduceMin)
_reduction("ReduceProd", ge.ReduceProd)
_reduction("ReduceL1", ge.ReduceSum, before=arithmetic.Abs)
_reduction("ReduceSumSquare", ge.ReduceSum, before=arithmetic.Square)
_reduction("ReduceLogSum", ge.ReduceSum, after=partial(through_floats, arithmetic.Log))
_reduction("ReduceL2", ReduceL2)
_reduction("ReduceLogSumExp", ReduceLogSumExp)
same_name(CumProd)


@converts("CumSum")
def _cumsum(x: Value, axis: Value, *, exclusive: int, reverse: int) -> Value:
    return ge.Cumsum(x, axis, exclusive=bool(exclusive), reverse=bool(reverse))


@converts("GlobalMaxPool")
def _global_max_pool(x: Value) -> Value:
    return ge.ReduceMax(x, constant(range(2, x.rank)), keep_dims=True)


def _place_of_extreme(op_type: str, first: Callable[[Value, Value], Value]) -> None:
    @converts(op_type)
    def convert(x: Value, *, axis: int, keepdims: int, select_last_index: int = 0) -> Value:
        largest = first is searching.ArgMaxV2
        y = LastArgExtreme(x, axis=axis, largest=largest) if select_last_index else first(x, constant(axis))
        return Unsqueeze(y, axes=[axis]) if keepdims else y


_place_of_extreme("ArgMax", searching.ArgMaxV2)
_place_of_extreme("ArgMin", searching.ArgMin)


@converts("Hardmax")
def _hardmax(x: Value, *, axis: int, site: Site) -> Value:
    return Hardmax(x, axes=softmax_axes(x, axis, site))


@converts("TopK")
def _top_k(x: Value, k: Value, *, axis: int, largest: int = 1, sorted: int = 1) -> tuple[Value, Value]:
    values, indices = searching.TopK(x, k, sorted=bool(sorted), largest=bool(largest), dim=axis)
    return values, cast(indices, DType.I64)


@converts("NonZero")
def _non_zero(x: Value) -> Value:
    return searching.NonZero(x, transpose=True)
