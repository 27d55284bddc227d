"""Shapes and descriptions of tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Self

from ge._arguments import Uncopyable, checked, sizes
from gecore.ir.built import UNKNOWN_RANK, UNKNOWN_SIZE, Descriptor
from gecore.ir.ge_enums import DataType, Format


class Shape(list[int]):
    """Sizes, where -1 is an unknown one and -2 an unknown rank."""

    def __init__(self, dims: Sequence[int] | None = None) -> None:
        super().__init__(() if dims is None else sizes(dims, "dims"))

    def is_unknown_shape(self) -> bool:
        return UNKNOWN_SIZE in self or UNKNOWN_RANK in self

    def get_shape_size(self) -> int:
        """The number of elements: -1 if that is unknown and, as in GE, 0 for a scalar."""
        return -1 if self.is_unknown_shape() else math.prod(self) if self else 0


class TensorDesc(Uncopyable):
    """A shape, a format and an element type. The origin shape and format are set on their own."""

    def __init__(
        self,
        shape: Sequence[int] | None = None,
        format: Format = Format.FORMAT_ND,
        data_type: DataType = DataType.DT_FLOAT,
    ) -> None:
        self._descriptor = Descriptor()
        self.set_shape(() if shape is None else shape).set_format(format).set_data_type(data_type)

    @classmethod
    def _copy_of(cls, descriptor: Descriptor) -> TensorDesc:
        desc = cls()
        desc._descriptor = descriptor.copy()
        return desc

    @property
    def shape(self) -> Shape:
        return Shape(self._descriptor.shape)

    def get_shape(self) -> Shape:
        return self.shape

    def set_shape(self, shape: Sequence[int]) -> Self:
        self._descriptor.shape = sizes(shape)
        return self

    @property
    def origin_shape(self) -> Shape:
        return Shape(self._descriptor.origin_shape)

    def get_origin_shape(self) -> Shape:
        return self.origin_shape

    def set_origin_shape(self, shape: Sequence[int]) -> Self:
        self._descriptor.origin_shape = sizes(shape)
        return self

    @property
    def format(self) -> Format:
        return self._descriptor.format

    def get_format(self) -> Format:
        return self.format

    def set_format(self, format: Format) -> Self:
        self._descriptor.format = checked(format, Format, "format")
        return self

    @property
    def origin_format(self) -> Format:
        return self._descriptor.origin_format

    def get_origin_format(self) -> Format:
        return self.origin_format

    def set_origin_format(self, format: Format) -> Self:
        self._descriptor.origin_format = checked(format, Format, "format")
        return self

    @property
    def data_type(self) -> DataType:
        return self._descriptor.data_type

    def get_data_type(self) -> DataType:
        return self.data_type

    def set_data_type(self, data_type: DataType) -> Self:
        self._descriptor.data_type = checked(data_type, DataType, "data_type")
        return self

    def __repr__(self) -> str:
        return f"TensorDesc(shape={self.shape}, format={int(self.format)}, data_type={int(self.data_type)})"
