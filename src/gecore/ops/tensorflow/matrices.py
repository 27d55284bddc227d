"""Linear algebra on the small matrices of geometry, in the last two axes."""

from __future__ import annotations

import math

from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import product
from gecore.ops import primitives as p
from gecore.ops.arrays import (
    along,
    broadcast_to,
    cast,
    check_rank,
    concat,
    conform,
    move_axis,
    pick,
    places,
    reduce,
    reshape,
    slice_axis,
    stack,
    widened,
)
from gecore.ops.declaration import operator
from gecore.ops.known import require_all
from gecore.ops.subgraphs import repeat_for


@operator(domain="tf")
def Cross(a: Value, b: Value) -> Value:
    """The cross products of the vectors in the last axis."""
    check_rank(a, "a", 1)
    a = conform(a, (*a.shape[:-1], 3), "a")
    u, v = ([pick(x, -1, place) for place in range(3)] for x in (a, conform(b, a.shape, "b")))
    return stack([u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))], a.rank - 1)


@operator(domain="tf")
def MatrixSolve(matrix: Value, rhs: Value, *, adjoint: bool = False) -> Value:
    """The x for which matrix @ x is rhs, by Gauss-Jordan elimination with partial pivoting."""
    check_rank(matrix, "the matrix", 2)
    check_rank(rhs, "rhs", matrix.rank, matrix.rank)
    *batch, _, size = matrix.shape
    width = rhs.shape[-1]
    matrix, rhs = conform(matrix, (*batch, size, size), "the matrix"), conform(rhs, (*batch, size, width), "rhs")
    both = concat([move_axis(matrix, -2, -1) if adjoint else matrix, rhs], matrix.rank - 1)

    def eliminate(step: Value, a: Value) -> list[Value]:
        rows, here = places(a, 1), along(step, 0, 3)
        column = p.gather(a, [here], axes=[2])
        # A NaN counts as the best pivot, so that it reaches the result.
        strength = p.select(rows < here, -1, p.select(p.eq(column, column), p.abs_(column), math.inf))
        strongest = reduce(strength, "max", [1])
        require_all(strongest > 0, "the matrix is not invertible")
        best = reduce(p.select(p.eq(strength, strongest), rows, size - 1), "min", [1])
        a = p.gather(a, [p.select(p.eq(rows, here), best, p.select(p.eq(rows, best), here, rows))], axes=[1])
        row = p.gather(a, [here], axes=[1])
        row = row / p.gather(row, [here], axes=[2])
        return [p.select(p.eq(rows, here), row, a - p.gather(a, [here], axes=[2]) * row)]

    (solved,) = repeat_for(
        size, [reshape(cast(widened(both), DType.F64), (product(batch), size, size + width))], eliminate
    )
    return cast(reshape(slice_axis(solved, 2, size, width), rhs.shape), rhs.dtype)


@operator(domain="tf")
def MatrixInverse(input: Value, *, adjoint: bool = False) -> Value:
    """The inverse of each matrix."""
    check_rank(input, "the input", 2)
    identity = cast(p.eq(places(input, input.rank - 2), places(input, input.rank - 1)), input.dtype)
    return MatrixSolve(input, broadcast_to(identity, input.shape), adjoint=adjoint)
