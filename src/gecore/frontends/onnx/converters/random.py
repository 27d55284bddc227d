"""Converters of the operators that draw random numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gecore.frontends.onnx.converters.elementwise import cast
from gecore.frontends.onnx.converters.shapes import shape_of
from gecore.frontends.onnx.registry import Site, constant, converts
from gecore.frontends.onnx.tensors import dtype_of
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ops.arithmetic import GreaterEqual, RealDiv, SelectV2, Sub
from gecore.ops.arrays import is_number
from gecore.ops.onnx.random import Multinomial, RandomNormal, RandomUniform
from gecore.ops.shapes import Fill, Identity


def _distribution(op_type: str, draw: Callable[..., Value]) -> None:
    @converts(op_type)
    def of_shape(*, dtype: int, shape: Sequence[int], **attributes: Any) -> Value:
        return draw(constant(shape), dtype=dtype_of(dtype), **attributes)

    @converts(op_type + "Like")
    def like(x: Value, *, dtype: int | None = None, **attributes: Any) -> Value:
        return draw(shape_of(x), dtype=x.dtype if dtype is None else dtype_of(dtype), **attributes)


_distribution("RandomNormal", RandomNormal)
_distribution("RandomUniform", RandomUniform)


@converts("Multinomial")
def _multinomial(x: Value, *, dtype: int, **attributes: Any) -> Value:
    return Multinomial(x, dtype=dtype_of(dtype), **attributes)


@converts("Dropout")
def _dropout(
    x: Value, ratio: Value | None = None, training_mode: Value | None = None, *, seed: int | None = None, site: Site
) -> Sequence[Value]:
    if training_mode is None or is_number(training_mode, False):
        mask_type = DType.BOOL if site.opset >= 10 else x.dtype
        return [Identity(x), *(Fill(shape_of(x), constant(1, mask_type.numpy)) for _ in site.wanted[1:])]
    ratio = SelectV2(training_mode, cast(ratio, DType.F32) if ratio else constant(0.5, "f4"), constant(0, "f4"))
    kept = GreaterEqual(RandomUniform(shape_of(x), seed=seed), ratio)
    scaled = RealDiv(x, cast(Sub(constant(1, "f4"), ratio), x.dtype))
    return SelectV2(kept, scaled, constant(0, x.dtype.numpy)), kept
