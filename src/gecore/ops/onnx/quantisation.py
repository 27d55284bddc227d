"""ONNX's casts to small types, its linear quantisation, and its products of integers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import ceil_div
from gecore.ops import primitives as p
from gecore.ops.arrays import (
    along,
    axis_of,
    broadcast_to,
    cast,
    clamp,
    conform,
    is_number,
    per_channel,
    reduce,
    reshape,
    scalar_of,
    slice_axis,
    widened,
    with_axes,
)
from gecore.ops.coding import convert, decoded
from gecore.ops.declaration import operator
from gecore.ops.onnx.windows import Conv
from gecore.ops.products import matmul


def _spread(parameter: Value, x: Value, axis: int, block_size: int, role: str) -> Value:
    """A scale or a zero point for the whole tensor, for an axis or for blocks, ready to broadcast against x."""
    if parameter.type.size == 1:
        return reshape(parameter, ())
    axis = axis_of(axis, x.rank)
    if block_size <= 0 and parameter.rank == 1 and not isinstance(parameter.shape[0], int):  # it may still be 1
        return p.fit(along(parameter, axis, x.rank), x.shape)
    if block_size <= 0:
        return per_channel(parameter, x, axis, role)
    before, blocks, after = x.shape[:axis], ceil_div(x.shape[axis], block_size), x.shape[axis + 1 :]
    parameter = with_axes(conform(parameter, (*before, blocks, *after), role), [axis + 1])
    repeated = broadcast_to(parameter, (*before, blocks, block_size, *after))
    return slice_axis(reshape(repeated, (*before, blocks * block_size, *after)), axis, 0, x.shape[axis])


def _centred(x: Value, zero_point: Value | None) -> Value:
    """Quantised integers less their zero point, as int32."""
    if not x.dtype.is_integer or x.dtype.size > 4:
        raise GeError(f"quantised values must be integers of at most 32 bits, not {x.dtype}")
    wide = cast(x, DType.I32)
    if zero_point is None or is_number(zero_point, 0):
        return wide
    return wide - p.fit(cast(zero_point, DType.I32), x.shape)


def _saturated(x: Value, dtype: DType) -> Value:
    if not (dtype.is_integer or dtype.is_coded_integer):
        raise GeError(f"quantised values must be integers or floats of at most 8 bits, not {dtype}")
    cast_saturates = x.dtype.is_float and dtype.is_integer
    return cast(x if cast_saturates else clamp(x, dtype.lowest, dtype.highest), dtype)


def _is_coded_float(dtype: DType) -> bool:
    return dtype.is_coded and not dtype.is_coded_integer


@operator(domain="onnx")
def Cast(
    x: Value, *, dtype: DType, saturate: bool = True, round_mode: str = "up", saturate_infinity: bool = True
) -> Value:
    """x in another type, with a choice of overflow for the 8-bit floats and of rounding for float8_e8m0fnu."""
    if not saturate_infinity and (x := decoded(x)).dtype.is_float:
        x = p.select(p.eq(p.abs_(x), math.inf), math.nan, x)
    return convert(x, dtype, saturate, round_mode)


@operator(domain="onnx")
def QuantizeLinear(
    x: Value,
    y_scale: Value,
    y_zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    dtype: DType,
    saturate: bool = True,
) -> Value:
    """round(x / scale) + zero point, saturated. The division is in the scale's type."""
    y_scale = cast(y_scale, DType.F64) if y_scale.dtype.is_integer else decoded(y_scale)
    ratio = cast(x, y_scale.dtype) / _spread(y_scale, x, axis, block_size, "the scale")
    y = widened(ratio) if _is_coded_float(dtype) else p.rint(widened(ratio))
    if y_zero_point is not None:
        y = y + _spread(cast(y_zero_point, y.dtype), x, axis, block_size, "the zero point")
    return convert(y, dtype, saturate) if _is_coded_float(dtype) else _saturated(y, dtype)


@operator(domain="onnx")
def DequantizeLinear(
    x: Value, x_scale: Value, x_zero_point: Value | None = None, *, axis: int = 1, block_size: int = 0, dtype: DType
) -> Value:
    """(x - zero point) * scale."""
    scale = widened(_spread(decoded(x_scale), x, axis, block_size, "the scale"))
    zero_point = x_zero_point and _spread(decoded(x_zero_point), x, axis, block_size, "the zero point")
    if _is_coded_float(x.dtype):
        centred = decoded(x) - cast(zero_point, DType.F32) if zero_point else decoded(x)
    else:
        centred = _centred(decoded(x), zero_point)
    return cast(cast(centred, scale.dtype) * scale, dtype)


@operator("y y_scale y_zero_point", domain="onnx")
def DynamicQuantizeLinear(x: Value) -> tuple[Value, Value, Value]:
    """x as uint8, with the scale and the zero point that fit its range and 0."""
    x = widened(x)
    lo = p.minimum(reshape(reduce(x, "min", range(x.rank)), ()), 0)
    hi = p.maximum(reshape(reduce(x, "max", range(x.rank)), ()), 0)
    scale = p.select(p.eq(lo, hi), 1, (hi - lo) / 255)
    zero_point = p.rint(clamp(-lo / scale, 0, 255))
    return _saturated(p.rint(x / scale) + zero_point, DType.U8), scale, cast(zero_point, DType.U8)


@operator(domain="onnx")
def MatMulInteger(a: Value, b: Value, a_zero_point: Value | None = None, b_zero_point: Value | None = None) -> Value:
    """The int32 product of two quantised factors. A vector of zero points is for a's rows, or for b's columns."""
    if a_zero_point is not None and a_zero_point.rank == 1 and a.rank > 1:
        a_zero_point = with_axes(a_zero_point, [1])
    return matmul(_centred(a, a_zero_point), _centred(b, b_zero_point))


@operator(domain="onnx")
def ConvInteger(
    x: Value,
    w: Value,
    x_zero_point: Value | None = None,
    w_zero_point: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    """The int32 convolution of quantised operands. The filter may have a zero point for each output channel."""
    x = _centred(x, x_zero_point and scalar_of(x_zero_point, "the input's zero point"))
    w = _centred(w, w_zero_point and _spread(w_zero_point, w, 0, 0, "the filter's zero point"))
    return Conv(
        x, w, auto_pad=auto_pad, dilations=dilations, group=group, kernel_shape=kernel_shape, pads=pads, strides=strides
    )
