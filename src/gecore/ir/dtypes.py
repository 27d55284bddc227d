"""Element types."""

from __future__ import annotations

import enum
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

from gecore.errors import GeError

Array = npt.NDArray[Any]

# The coded types, with their names in ml_dtypes and their widths in bits.
_CODED = {
    "f8e4m3fn": ("float8_e4m3fn", 8),
    "f8e4m3fnuz": ("float8_e4m3fnuz", 8),
    "f8e5m2": ("float8_e5m2", 8),
    "f8e5m2fnuz": ("float8_e5m2fnuz", 8),
    "f8e8m0": ("float8_e8m0fnu", 8),
    "f6e2m3": ("float6_e2m3fn", 6),
    "f6e3m2": ("float6_e3m2fn", 6),
    "f4e2m1": ("float4_e2m1fn", 4),
    "i4": ("int4", 4),
    "u4": ("uint4", 4),
    "i2": ("int2", 2),
    "u2": ("uint2", 2),
}


class DType(enum.Enum):
    """An element type. The value is its name in the text form.

    An element of a *coded* type (float8 and smaller) is the low bits of one byte. It can be moved and converted, but
    has no arithmetic, so it counts as neither float nor integer.
    """

    BOOL = "bool"
    I8 = "i8"
    I16 = "i16"
    I32 = "i32"
    I64 = "i64"
    U8 = "u8"
    U16 = "u16"
    U32 = "u32"
    U64 = "u64"
    F16 = "f16"
    BF16 = "bf16"
    F32 = "f32"
    F64 = "f64"
    F8E4M3FN = "f8e4m3fn"
    F8E4M3FNUZ = "f8e4m3fnuz"
    F8E5M2 = "f8e5m2"
    F8E5M2FNUZ = "f8e5m2fnuz"
    F8E8M0 = "f8e8m0"
    F6E2M3 = "f6e2m3"
    F6E3M2 = "f6e3m2"
    F4E2M1 = "f4e2m1"
    I4 = "i4"
    U4 = "u4"
    I2 = "i2"
    U2 = "u2"

    def __init__(self, label: str) -> None:
        self.is_coded = label in _CODED
        self.is_coded_integer = self.is_coded and label[0] in "iu"
        self.is_float = "f" in label and not self.is_coded
        self.is_integer = label[0] in "iu" and not self.is_coded
        self.is_signed = self.is_integer and label[0] == "i"  # a signed *integer*
        name, bits = (_CODED | {"bool": ("bool", 8), "bf16": ("bfloat16", 16)}).get(label, ("", 0))
        self.bits = bits or int(label[1:])
        self.size = -(-self.bits // 8)
        self.numpy: np.dtype[Any] = np.dtype(name or f"{label[0]}{self.size}")

    def __str__(self) -> str:
        return self.numpy.name

    @staticmethod
    def of(dtype: npt.DTypeLike) -> DType:
        """The element type of a NumPy type."""
        try:
            return _BY_NUMPY[np.dtype(dtype)]
        except KeyError:
            raise GeError(f"tensors of type {np.dtype(dtype)} are not supported") from None

    @property
    def lowest(self) -> float:
        """The value that no other lies below: the identity of a maximum."""
        if self.is_float:
            return -np.inf
        if self.is_coded:
            return self._finite_range[0]
        return int(np.iinfo(self.numpy).min) if self.is_integer else False

    @property
    def highest(self) -> float:
        """The value that no other lies above: the identity of a minimum."""
        if self.is_float:
            return np.inf
        if self.is_coded:
            return self._finite_range[1]
        return int(np.iinfo(self.numpy).max) if self.is_integer else True

    @property
    def _finite_range(self) -> tuple[float, float]:
        describe: Any = ml_dtypes.iinfo if self.is_coded_integer else ml_dtypes.finfo
        limits = describe(self.numpy)
        return float(limits.min), float(limits.max)


_BY_NUMPY = {dtype.numpy: dtype for dtype in DType}
