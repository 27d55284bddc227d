"""Operators that make tensors. An empty one is zeros."""

from __future__ import annotations

from collections.abc import Sequence

from gecore.frontends.torch.converters.operands import Scalar, as_tensor, scaled
from gecore.frontends.torch.registry import aten, converts
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim
from gecore.ops import primitives as p
from gecore.ops.arrays import broadcast_to
from gecore.ops.indexing import triangle
from gecore.ops.shapes import Range


def _filled(shape: Sequence[Dim], value: Scalar, dtype: DType) -> Value:
    return broadcast_to(as_tensor(value, dtype), shape)


@aten("full")
def _full(shape: Sequence[Dim], value: Scalar, *, dtype: DType) -> Value:
    return _filled(shape, value, dtype)


@aten("full_like fill")
def _full_like(x: Value, value: Scalar, *, dtype: DType) -> Value:
    return _filled(x.shape, value, dtype)


@aten("zeros empty empty_strided empty_permuted _efficientzerotensor")
def _zeros(shape: Sequence[Dim], *layout: object, dtype: DType) -> Value:
    return _filled(shape, 0, dtype)


@aten("scalar_tensor")
def _scalar_tensor(value: Scalar, *, dtype: DType) -> Value:
    return as_tensor(value, dtype)


@aten("arange")
def _arange(*bounds: Scalar, dtype: DType) -> Value:
    start, end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    whole = all(x.dtype.is_integer if isinstance(x, Value) else not isinstance(x, float) for x in bounds)
    first, last, delta = (as_tensor(x, DType.I64 if whole else DType.F64) for x in (start, end, step))
    return Range.body(first, last, delta)  # type: ignore[no-any-return]  # expanded, as it may bind a size


@converts("prims.iota")
def _iota(length: Dim, *, start: Scalar, step: Scalar) -> Value:
    return scaled(p.iota(size=length), step) + as_tensor(start, DType.I64)


@aten("tril")
def _tril(x: Value, diagonal: Dim) -> Value:
    return triangle(x, diagonal, upper=False)


@aten("triu")
def _triu(x: Value, diagonal: Dim) -> Value:
    return triangle(x, diagonal, upper=True)
