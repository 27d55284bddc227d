"""The determinant."""

from __future__ import annotations

from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import product
from gecore.ops import primitives as p
from gecore.ops.arrays import along, cast, check_rank, conform, full, places, reduce, reshape, widened
from gecore.ops.declaration import operator
from gecore.ops.subgraphs import repeat_for


@operator(domain="onnx")
def Det(x: Value) -> Value:
    """The determinant of each matrix in the last two axes, by Gaussian elimination with partial pivoting."""
    check_rank(x, "the input", 2)
    *batch, _, size = x.shape
    count = product(batch)
    square = cast(widened(conform(x, (*batch, size, size), "the input")), DType.F64)

    def eliminate(step: Value, a: Value, determinant: Value) -> list[Value]:
        rows, here = places(a, 1), along(step, 0, 3)
        column = p.gather(a, [here], axes=[2])
        # A NaN counts as the best pivot, so that it reaches the result.
        strength = p.select(rows < here, -1, p.select(p.eq(column, column), p.abs_(column), float("inf")))
        best = reduce(p.select(p.eq(strength, reduce(strength, "max", [1])), rows, size - 1), "min", [1])
        a = p.gather(a, [p.select(p.eq(rows, here), best, p.select(p.eq(rows, best), here, rows))], axes=[1])
        row, column = p.gather(a, [here], axes=[1]), p.gather(a, [here], axes=[2])
        pivot = p.gather(row, [here], axes=[2])
        rest = p.select((rows > here) & ~p.eq(pivot, 0), a - column / pivot * row, a)
        return [rest, determinant * p.select(p.eq(best, here), pivot, -pivot)]

    _, result = repeat_for(size, [reshape(square, (count, size, size)), full((count, 1, 1), 1, DType.F64)], eliminate)
    return cast(reshape(result, batch), x.dtype)
