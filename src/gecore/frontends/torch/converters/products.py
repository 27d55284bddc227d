"""Matrix products and distances."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gecore.frontends.torch.converters.operands import Scalar, as_operand, as_tensor, equals, scaled
from gecore.frontends.torch.registry import aten
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ops import primitives as p
from gecore.ops.arithmetic import Add, Pow
from gecore.ops.arrays import axes_of, cast, reduce, static_size, take, widened, with_axes, without_axes
from gecore.ops.products import BatchMatMulV2, Einsum, MatMulV2
from gecore.ops.shapes import Const


@aten("mm _int_mm")
def _mm(a: Value, b: Value, *_: object, dtype: DType) -> Value:
    return MatMulV2(cast(a, dtype), cast(b, dtype))


@aten("bmm mv dot")
def _bmm(a: Value, b: Value, *_: object, dtype: DType) -> Value:
    return BatchMatMulV2(cast(a, dtype), cast(b, dtype))


def _added(y: Value, term: Value, alpha: Scalar, beta: Scalar) -> Value:
    """With a beta of 0, not even a NaN in the term counts."""
    y = scaled(as_operand(y, y.dtype), alpha)
    return y if equals(beta, 0) else Add(y, scaled(cast(term, y.dtype), beta))


@aten("addmm.default")
def _addmm(term: Value, a: Value, b: Value, *, beta: Scalar, alpha: Scalar, dtype: DType) -> Value:
    return _added(_mm(a, b, dtype=dtype), term, alpha, beta)


@aten("baddbmm.default addmv")
def _baddbmm(term: Value, a: Value, b: Value, *, beta: Scalar, alpha: Scalar, dtype: DType) -> Value:
    return _added(_bmm(a, b, dtype=dtype), term, alpha, beta)


@aten("addbmm")
def _addbmm(term: Value, a: Value, b: Value, *, beta: Scalar, alpha: Scalar) -> Value:
    return _added(Einsum([a, b], equation="bik,bkj->ij", N=2), term, alpha, beta)


@aten("_trilinear")
def _trilinear(a: Value, b: Value, c: Value, *axes_and_unrolled: Any) -> Value:
    """The product of three tensors, each without some of the axes, summed over some."""
    *absent, summed, _ = axes_and_unrolled
    rank = a.rank + len(absent[0])
    *inputs, output = (
        "".join(chr(ord("a") + axis) for axis in range(rank) if axis not in axes_of(axes, rank))
        for axes in (*absent, summed)
    )
    return Einsum([a, b, c], equation=f"{','.join(inputs)}->{output}", N=3)


def _length(differences: Value, order: float) -> Value:
    """The norm of this order along the last axis."""
    sizes, axes = p.abs_(widened(differences)), [differences.rank - 1]
    if order == 0:
        result = reduce(p.minimum(p.ceil(sizes), 1), "add", axes)
    elif order == math.inf:
        result = p.maximum(reduce(sizes, "max", axes), 0)
    elif order == 1:
        result = reduce(sizes, "add", axes)
    else:
        sums = reduce(Pow(sizes, as_tensor(order, sizes.dtype)), "add", axes)
        result = p.sqrt(sums) if order == 2 else p.pow_(sums, 1 / order)
    return without_axes(result, axes)


@aten("_cdist_forward")
def _cdist(a: Value, b: Value, order: float, mode: int | None) -> Value:
    return _length(with_axes(a, [a.rank - 1]) - with_axes(b, [b.rank - 2]), order)


@aten("_pdist_forward")
def _pdist(x: Value, order: float) -> Value:
    pairs = np.triu_indices(static_size(x.shape[0], "the number of points"), 1)
    first, second = (take(x, Const(value=rows.astype(np.int64)), 0) for rows in pairs)
    return _length(first - second, order)
