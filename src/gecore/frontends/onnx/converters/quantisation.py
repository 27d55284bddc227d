"""Converters of quantised operators."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from gecore.errors import GeError
from gecore.frontends.onnx.converters.elementwise import cast
from gecore.frontends.onnx.registry import constant, converts, same_name
from gecore.frontends.onnx.tensors import dtype_of, unpacked
from gecore.ir.dtypes import Array, DType
from gecore.ir.graph import Value
from gecore.ops.arithmetic import Add, Mul, RealDiv
from gecore.ops.onnx import quantisation as ops
from gecore.ops.onnx.gguf import DequantizePacked
from gecore.ops.shapes import Reshape, Unsqueeze

same_name(ops.ConvInteger, ops.DynamicQuantizeLinear, ops.MatMulInteger)


@converts("QuantizeLinear")
def quantize(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    dtype = zero_point.dtype if zero_point else dtype_of(output_dtype) if output_dtype else DType.U8
    scale = cast(scale, dtype_of(precision)) if precision else scale
    if output_dtype and dtype_of(output_dtype) is not dtype:
        raise GeError(f"output_dtype is {dtype_of(output_dtype)}, but the zero point is {dtype}")
    return ops.QuantizeLinear(
        x, scale, zero_point, axis=axis, block_size=block_size, dtype=dtype, saturate=bool(saturate)
    )


@converts("DequantizeLinear")
def dequantize(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = dtype_of(output_dtype) if output_dtype else DType.F32 if scale.dtype.is_coded else scale.dtype
    return ops.DequantizeLinear(x, scale, zero_point, axis=axis, block_size=block_size, dtype=dtype)


@converts("DequantizePacked")
def _dequantize_packed(x: Value, *, format: str, shape: Sequence[int], output_dtype: int) -> Value:
    return DequantizePacked(x, format=format, shape=shape, dtype=dtype_of(output_dtype), codebook=_codebook(format))


def _codebook(format: str) -> Array | None:
    """The table of a GGUF format that has one. These have thousands of rows, and come with onnx's reference."""
    try:
        codebooks = importlib.import_module("onnx.reference.ops._gguf_codebooks").CODEBOOKS
    except ImportError:
        return None
    name = format.removeprefix("gguf:").replace("iq1_m", "iq1_s").replace("_", "") + "_grid"
    if name not in codebooks:
        return None
    width, values, bits, digits = codebooks[name]
    places = unpacked(np.frombuffer(bytes.fromhex(digits), np.uint8), bits, len(digits) * 4 // bits)
    return np.array(values, np.float32)[places].reshape(-1, width)


def _requantized(sums: Value, a_scale: Value, b_scale: Value, y_scale: Value, y_zero_point: Value) -> Value:
    factor = RealDiv(Mul(cast(a_scale, DType.F32), cast(b_scale, DType.F32)), cast(y_scale, DType.F32))
    return quantize(Mul(cast(sums, DType.F32), factor), constant(1, "f4"), y_zero_point)


@converts("QLinearMatMul")
def _q_linear_matmul(
    a: Value, a_scale: Value, a_zero: Value, b: Value, b_scale: Value, b_zero: Value, y_scale: Value, y_zero: Value
) -> Value:
    if a_scale.rank == 1 and min(a.rank, b.rank) > 1:
        a_scale = Unsqueeze(a_scale, axes=[1])
    return _requantized(ops.MatMulInteger(a, b, a_zero, b_zero), a_scale, b_scale, y_scale, y_zero)


@converts("QLinearConv")
def _q_linear_conv(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value | None = None,
    **attributes: Any,
) -> Value:
    sums = ops.ConvInteger(x, w, x_zero, w_zero, **attributes)
    channels = constant([-1, *[1] * (x.rank - 2)])
    sums = Add(sums, Reshape(bias, channels)) if bias else sums
    return _requantized(sums, x_scale, Reshape(w_scale, channels), y_scale, y_zero)
