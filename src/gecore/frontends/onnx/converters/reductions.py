"""Converters of reductions, running totals and searches."""

from __future__ import annotations

from collections.abc import Callable

from gecore.frontends.onnx.registry import constant, converts
from gecore.ir.graph import Value
from gecore.ops import arithmetic
from gecore.ops import reductions as ge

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
converts("CumSum")(ge.Cumsum)
