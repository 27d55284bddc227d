"""The tensors that a Python operator of `ge.custom_op` sees while a model runs: an address, and what lies there."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from ge._arguments import checked, integer, sizes
from gecore.errors import GeError
from gecore.ir.dtypes import Array
from gecore.ir.ge_enums import DataType, Format, data_type_of

__all__ = ["ExpandDimsType", "Shape", "StorageFormat", "StorageShape", "Tensor", "TensorPlacement"]

_HIGHEST_RANK = 25
_RULE_BITS = 56


class TensorPlacement(enum.IntEnum):
    ON_DEVICE_HBM = 0
    ON_HOST = 1
    FOLLOWING = 2
    ON_DEVICE_P2P = 3
    END = 4


@dataclass
class _Lease:
    """Shared by all the views of one call of `execute`."""

    has_ended: bool = False

    def check(self) -> None:
        if self.has_ended:
            raise GeError("the context and its tensors serve only until execute returns")


class _View:
    _lease = _Lease()  # what a user has made never expires

    def __getattribute__(self, name: str) -> object:
        if not name.startswith("_"):
            self._lease.check()
        return super().__getattribute__(name)

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"'{name}' of a {type(self).__name__} cannot be assigned to")
        super().__setattr__(name, value)

    def _lend(self, lease: _Lease) -> None:
        self._lease = lease
        for part in vars(self).values():
            if isinstance(part, _View):
                part._lend(lease)


class Shape(_View):
    """The sizes of a StorageShape."""

    _dims: list[int]

    def __init__(self) -> None:
        raise TypeError("a Shape comes from a StorageShape or a Tensor")

    @staticmethod
    def _of(dims: Shape | Sequence[int]) -> Shape:
        shape = Shape.__new__(Shape)
        shape._dims = dims.dims if isinstance(dims, Shape) else list(sizes(dims))
        if len(shape._dims) > _HIGHEST_RANK:
            raise ValueError(f"a shape has at most {_HIGHEST_RANK} axes, not {len(shape._dims)}")
        return shape

    @property
    def dims(self) -> list[int]:
        return list(self._dims)

    @property
    def dim_num(self) -> int:
        return len(self._dims)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._dims)

    def is_scalar(self) -> bool:
        return not self._dims

    def set_scalar(self) -> None:
        self._dims = []

    def get_dim(self, index: int) -> int:
        return self._dims[self._axis(index)]

    def set_dim(self, index: int, value: int) -> None:
        self._dims[self._axis(index)] = integer(value, "value")

    def append_dim(self, value: int) -> Self:
        """Does nothing at the highest rank."""
        self._dims = [*self._dims, integer(value, "value")][:_HIGHEST_RANK]
        return self

    def _axis(self, index: int) -> int:
        if not 0 <= integer(index, "index") < len(self._dims):
            raise ValueError(f"the shape {self._dims} has no axis {index}")
        return index

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Shape) and self.dims == other.dims

    def __repr__(self) -> str:
        return f"Shape({self._dims})"


class StorageShape(_View):
    """The shape that a tensor means, and the one in which it is stored. Here they are the same."""

    def __init__(
        self, origin_shape: Shape | Sequence[int] = (), storage_shape: Shape | Sequence[int] | None = None
    ) -> None:
        self._origin = Shape._of(origin_shape)
        self._storage = Shape._of(origin_shape if storage_shape is None else storage_shape)

    @property
    def origin_shape(self) -> Shape:
        return self._origin

    @property
    def storage_shape(self) -> Shape:
        return self._storage

    def set_origin_shape(self, shape: Shape | Sequence[int]) -> None:
        self._origin._dims = Shape._of(shape)._dims

    def set_storage_shape(self, shape: Shape | Sequence[int]) -> None:
        self._storage._dims = Shape._of(shape)._dims

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StorageShape) and (self._origin, self._storage) == (other._origin, other._storage)

    def __repr__(self) -> str:
        return f"StorageShape({self._origin._dims}, {self._storage._dims})"


class ExpandDimsType(_View):
    """Where axes are inserted: "0110", or an int with the length in its top 8 bits and axis i in bit i."""

    def __init__(self, rule: str | int = 0) -> None:
        if not isinstance(rule, str):
            self._length, self._mask = divmod(integer(rule, "rule") % 2**64, 1 << _RULE_BITS)
        elif len(rule) > _RULE_BITS or rule.strip("01"):
            raise ValueError(f"a rule is up to {_RULE_BITS} of the digits 0 and 1, not {rule!r}")
        else:
            self._length, self._mask = len(rule), int(rule[::-1] or "0", 2)

    @property
    def full_size(self) -> int:
        return self._length

    def is_expand_index(self, index: int) -> bool:
        return integer(index, "index") >= 0 and bool(self._mask >> int(index) & 1)

    def set_expand_index(self, index: int) -> None:
        if not 0 <= integer(index, "index") < _RULE_BITS:
            raise ValueError(f"the index must be from 0 to {_RULE_BITS - 1}, not {index}")
        self._mask |= 1 << int(index)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ExpandDimsType) and (self._length, self._mask) == (other._length, other._mask)


class StorageFormat(_View):
    def __init__(
        self,
        origin_format: Format = Format.FORMAT_ND,
        storage_format: Format = Format.FORMAT_ND,
        expand_dims_type: ExpandDimsType | None = None,
    ) -> None:
        self._expansion = ExpandDimsType()
        self.set_origin_format(origin_format)
        self.set_storage_format(storage_format)
        self.set_expand_dims_type(expand_dims_type or ExpandDimsType())

    @property
    def origin_format(self) -> Format:
        return self._origin

    @property
    def storage_format(self) -> Format:
        return self._storage

    @property
    def expand_dims_type(self) -> ExpandDimsType:
        return self._expansion

    def set_origin_format(self, value: Format) -> None:
        self._origin = Format(integer(value, "a format"))

    def set_storage_format(self, value: Format) -> None:
        self._storage = Format(integer(value, "a format"))

    def set_expand_dims_type(self, value: ExpandDimsType) -> None:
        self._expansion._length = checked(value, ExpandDimsType, "expand_dims_type").full_size
        self._expansion._mask = value._mask

    def __eq__(self, other: object) -> bool:
        parts = ("origin_format", "storage_format", "expand_dims_type")
        return isinstance(other, StorageFormat) and all(getattr(self, x) == getattr(other, x) for x in parts)


class Tensor(_View):
    """The device is the processor, so `addr` is an ordinary address."""

    _array: Array
    _shape: StorageShape
    _format: StorageFormat

    def __init__(self) -> None:
        raise TypeError("a runtime Tensor comes from the context of a custom operator")

    @staticmethod
    def _of(
        array: Array, lease: _Lease, shape: StorageShape | None = None, format: StorageFormat | None = None
    ) -> Tensor:
        tensor, format = Tensor.__new__(Tensor), format or StorageFormat()
        tensor._array, tensor._shape = array, StorageShape(shape.origin_shape if shape else array.shape, array.shape)
        tensor._format = StorageFormat(format.origin_format, format.storage_format, format.expand_dims_type)
        tensor._lend(lease)
        return tensor

    def numpy(self) -> Array:
        """A view of the elements. GE has no such method."""
        return self._array

    @property
    def addr(self) -> int:
        return self._array.ctypes.data

    @property
    def size(self) -> int:
        """In bytes."""
        return self._array.nbytes

    @property
    def shape_size(self) -> int:
        """In elements."""
        return self._array.size

    @property
    def shape(self) -> StorageShape:
        return self._shape

    @property
    def origin_shape(self) -> Shape:
        return self._shape.origin_shape

    @property
    def storage_shape(self) -> Shape:
        return self._shape.storage_shape

    @property
    def format(self) -> StorageFormat:
        return self._format

    @property
    def origin_format(self) -> Format:
        return self._format.origin_format

    @property
    def storage_format(self) -> Format:
        return self._format.storage_format

    @property
    def expand_dims_type(self) -> ExpandDimsType:
        return self._format.expand_dims_type

    @property
    def data_type(self) -> DataType:
        return data_type_of(self._array.dtype)

    @property
    def placement(self) -> TensorPlacement:
        return TensorPlacement.ON_DEVICE_HBM
