"""Element types."""

from __future__ import annotations

import enum
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

from gecore.errors import GeError

Array = npt.NDArray[Any]


class DType(enum.Enum):
    """An element type. The value is its name in the text form."""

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

    def __init__(self, label: str) -> None:
        self.is_float = "f" in label
        self.is_signed = label[0] == "i"  # a signed *integer*
        self.is_integer = label[0] in "iu"
        self.size = 1 if label == "bool" else int(label.lstrip("biuf")) // 8
        names = {"bool": np.bool_, "bf16": ml_dtypes.bfloat16}
        self.numpy: np.dtype[Any] = np.dtype(names.get(label) or f"{label[0]}{self.size}")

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
        return int(np.iinfo(self.numpy).min) if self.is_integer else False

    @property
    def highest(self) -> float:
        """The value that no other lies above: the identity of a minimum."""
        if self.is_float:
            return np.inf
        return int(np.iinfo(self.numpy).max) if self.is_integer else True


_BY_NUMPY = {dtype.numpy: dtype for dtype in DType}
