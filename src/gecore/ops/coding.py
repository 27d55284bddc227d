"""Conversions to and from the coded types (float8 and smaller), as integer and float primitives on their bytes."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ops import primitives as p

# How much to add to the fraction of a float64 before it is cut off.
_EXPONENT_ROUNDINGS = {"up": 2**52 - 1, "nearest": 2**51, "down": 0}


def convert(x: Value, dtype: DType, saturate: bool = True, round_mode: str = "up") -> Value:
    """x in any type. `saturate` concerns only the 8-bit floats, and `round_mode` only float8_e8m0fnu."""
    if x.dtype is dtype:
        return x
    x = decoded(x)
    if not dtype.is_coded:
        return _as(x, dtype)
    if dtype.is_coded_integer:
        code = _integer_code(x, dtype)
    elif dtype is DType.F8E8M0:
        code = _power_of_two_code(_as(x, DType.F64), saturate, round_mode)
    else:
        # Float32 holds every narrower type exactly, and a wider one must not be rounded twice.
        wide = _as(x, DType.F64 if x.dtype is DType.F64 else DType.F32)
        code = _float_code(wide, dtype, saturate or dtype.bits < 8)
    return p.bitcast(_as(code, DType.U8), dtype=dtype)


def decoded(x: Value) -> Value:
    """x in a type that has arithmetic, and holds all its values."""
    if not x.dtype.is_coded:
        return x
    if x.dtype.is_coded_integer:
        code, spare = p.bitcast(x, dtype=DType.I8 if x.dtype.lowest < 0 else DType.U8), 8 - x.dtype.bits
        return p.shr(p.shl(code, spare), spare)
    table = np.arange(256, dtype=np.uint8).view(x.dtype.numpy).astype(np.float32)
    places = p.reshape(_as(p.bitcast(x, dtype=DType.U8), DType.I32), shape=(*x.shape, 1))
    values = p.gather(p.const(value=table.reshape(*[1] * x.rank, 256)), [places], axes=[x.rank])
    return p.reshape(values, shape=x.shape)


def _as(x: Value, dtype: DType) -> Value:
    return x if x.dtype is dtype else p.cast(x, dtype=dtype)


def _float_limits(dtype: DType) -> Any:
    return ml_dtypes.finfo(dtype.numpy)  # type: ignore[no-untyped-call]


def _code_of(number: float, dtype: DType) -> int:
    return int(np.array(number, np.float32).astype(dtype.numpy).view(np.uint8))


def _integer_code(x: Value, dtype: DType) -> Value:
    """Integers wrap. ONNX leaves a float that is out of range undefined, and its reference gives 0."""
    whole = _as(x, DType.I32)
    if x.dtype.is_float:
        whole = p.select(p.and_(p.le(dtype.lowest, whole), p.le(whole, dtype.highest)), whole, 0)
    return p.and_(whole, 2**dtype.bits - 1)


def _float_code(x: Value, dtype: DType, saturate: bool) -> Value:
    """The code of the nearest number, with ties to even."""
    wide, narrow = _float_limits(x.dtype), _float_limits(dtype)
    word, bias = DType.I64 if x.dtype is DType.F64 else DType.I32, wide.maxexp - 1
    is_number = p.eq(x, x)
    size = p.minimum(p.abs_(x), 2 * dtype.highest)
    # Codes count the steps from 0. Each binade has 2^nmant steps, and the subnormals have those of the lowest one.
    exponent = p.maximum(p.shr(p.bitcast(size, dtype=word), wide.nmant) - bias, narrow.minexp)
    steps_per_unit = p.bitcast(p.shl(bias + narrow.nmant - exponent, wide.nmant), dtype=x.dtype)
    code = p.shl(exponent - narrow.minexp, narrow.nmant) + _as(p.rint(size * steps_per_unit), word)
    # The code after that of the highest number is the infinity of a type that has one, and otherwise its NaN.
    code = p.minimum(code, _code_of(dtype.highest, dtype) + (not saturate))
    code = p.select(is_number, code, _code_of(math.nan, dtype))
    is_negative = p.lt(p.bitcast(x, dtype=word), 0)
    if _code_of(-0.0, dtype) == 0:  # the code of a negative zero is this type's NaN
        is_negative = p.and_(is_negative, p.lt(0, code))
    return p.select(is_negative, p.or_(code, 1 << (dtype.bits - 1)), code)


def _power_of_two_code(x: Value, saturate: bool, round_mode: str) -> Value:
    """The biased exponent of float8_e8m0fnu, which has no sign and no zero. 255 is its NaN."""
    if round_mode not in _EXPONENT_ROUNDINGS:
        raise GeError(f"round_mode is '{round_mode}', but must be one of {', '.join(_EXPONENT_ROUNDINGS)}")
    size = p.abs_(x)
    inside = p.minimum(p.maximum(size, DType.F8E8M0.lowest), DType.F8E8M0.highest)
    code = p.shr(p.bitcast(inside, dtype=DType.I64) + _EXPONENT_ROUNDINGS[round_mode], 52) - (1023 - 127)
    return p.select(p.eq(size, size if saturate else inside), code, 255)
