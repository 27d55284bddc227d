"""Tensors with their data."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from ge._arguments import Uncopyable, checked, path, sizes
from ge.graph.tensor_desc import Shape, TensorDesc
from ge.graph.types import Placement
from gecore.errors import GeError
from gecore.ir.built import TensorData
from gecore.ir.dtypes import Array
from gecore.ir.ge_enums import DataType, Format, data_type_of, numpy_type


class Tensor(Uncopyable):
    """Elements in row-major order, from a list, an array or a file of raw bytes.

    A list is converted to `data_type`, by default DT_FLOAT. An array keeps its own type by default, and if it is dense
    and of that type, the tensor shares its memory. Without `shape` data has its own, but a list of one is a scalar.
    """

    def __init__(
        self,
        data: Sequence[Any] | Array | np.generic | None = None,
        file_path: str | os.PathLike[str] | None = None,
        data_type: DataType | None = None,
        format: Format = Format.FORMAT_ND,
        shape: Sequence[int] | None = None,
        placement: Placement = Placement.PLACEMENT_HOST,
    ) -> None:
        checked(format, Format, "format")
        if data_type is not None:
            checked(data_type, DataType, "data_type")
        dims = None if shape is None else sizes(shape)
        self._placement = checked(placement, Placement, "placement")
        self._is_taken = False  # whether a builder has made it an attribute
        self._tensor = TensorData()
        if data is None and file_path is None:
            return
        if data is not None and file_path is not None:
            raise GeError("a Tensor takes either data or file_path, not both")
        if dims and min(dims) < 0:
            raise GeError(f"a Tensor with data needs a shape of known sizes, not {list(dims)}")
        if data is None:
            dtype = numpy_type(DataType.DT_FLOAT if data_type is None else data_type)
            array = _read_file(path(file_path, "file_path"), dtype, dims or ())
        else:
            array = _shaped(_elements(data, data_type), dims, is_list=not isinstance(data, np.ndarray))
        self._tensor = TensorData.of(array, format)

    @classmethod
    def _of(cls, tensor: TensorData, placement: Placement = Placement.PLACEMENT_HOST) -> Tensor:
        handle = cls.__new__(cls)
        handle._tensor, handle._placement, handle._is_taken = tensor, placement, False
        return handle

    @classmethod
    def from_numpy(cls, array: Array | np.generic, format: Format = Format.FORMAT_ND) -> Tensor:
        """A tensor in the array's own memory. Only an array that is not dense is copied."""
        if not isinstance(array, np.ndarray | np.generic):
            raise TypeError(f"array must be a NumPy array, not {type(array).__name__}")
        return cls(array, format=format)

    def numpy(self) -> Array:
        """An array in the tensor's own memory."""
        return self._tensor.array

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    @property
    def data(self) -> Any:
        """Nested lists, or a bare number for a scalar."""
        if self._tensor.is_unset:
            raise ValueError("the tensor has no data")
        return self.numpy().tolist()

    @property
    def format(self) -> Format:
        return self._tensor.descriptor.format

    @property
    def data_type(self) -> DataType:
        return self._tensor.descriptor.data_type

    @property
    def shape(self) -> Shape:
        return Shape(self._tensor.descriptor.shape)

    @property
    def placement(self) -> Placement:
        return self._placement

    def get_data(self) -> Any:
        return self.data

    def get_format(self) -> Format:
        return self.format

    def get_data_type(self) -> DataType:
        return self.data_type

    def get_shape(self) -> Shape:
        return self.shape

    def get_placement(self) -> Placement:
        return self.placement

    def get_tensor_desc(self) -> TensorDesc:
        return TensorDesc._copy_of(self._tensor.descriptor)

    def set_format(self, format: Format) -> Self:
        """Relabels the data without moving it."""
        self._tensor.descriptor.format = checked(format, Format, "format")
        return self

    def set_data_type(self, data_type: DataType) -> Self:
        """Relabels the bytes without converting them."""
        self._tensor.descriptor.data_type = checked(data_type, DataType, "data_type")
        return self

    def to_device(self) -> Self:
        return self._move(Placement.PLACEMENT_DEVICE, "device")

    def to_host(self) -> Self:
        return self._move(Placement.PLACEMENT_HOST, "host")

    def _move(self, placement: Placement, name: str) -> Self:
        if self._placement is placement:
            raise ValueError(f"the tensor is already on the {name}")
        self._placement = placement
        return self

    def __str__(self) -> str:
        try:
            data = self.data
        except (ValueError, GeError) as error:
            data = f"<{error}>"
        lines = [f"Tensor format is {int(self.format)},", f"data_type is {int(self.data_type)},"]
        return "".join(f"\n{' ' * 8}{line}" for line in (*lines, f"shape is {self.shape},", f"data is {data}", ""))


def _elements(data: object, data_type: DataType | None) -> Array:
    if isinstance(data, np.ndarray | np.generic):
        array = np.asarray(data)
        dtype = numpy_type(data_type_of(array.dtype.newbyteorder("=")) if data_type is None else data_type)
    elif isinstance(data, list | tuple | range):
        dtype = numpy_type(DataType.DT_FLOAT if data_type is None else data_type)
        # As objects, integers beyond 2**53 stay exact beside floats and negative numbers.
        array = np.array(data, dtype=object)
        kinds = set(map(type, array.flat))
        allowed = bool | np.bool_ if dtype.kind == "b" else int | float | complex | np.generic
        for kind in kinds:
            if not issubclass(kind, allowed) or issubclass(kind, str | bytes):
                raise TypeError(
                    f"data must hold only {'bools' if dtype.kind == 'b' else 'numbers'}, not a {kind.__name__}"
                )
        try:
            if dtype.kind in "iu":
                array = np.array([int(item) % 2**64 for item in array.flat], np.uint64).reshape(array.shape)
            else:
                array = array.astype(np.complex128 if dtype.kind == "c" else np.float64)
        except (OverflowError, ValueError) as error:
            raise GeError(f"data cannot be converted to {dtype}: {error}") from None
    else:
        raise TypeError(f"data must be a list or an array, not {type(data).__name__}")
    with np.errstate(all="ignore"):
        return array.astype(dtype, copy=False)


def _shaped(array: Array, dims: tuple[int, ...] | None, is_list: bool) -> Array:
    if dims is None:
        return array.reshape(()) if is_list and array.shape == (1,) else array
    if array.size != math.prod(dims):
        raise GeError(f"the shape {list(dims)} has {math.prod(dims)} elements, but data has {array.size}")
    return array.reshape(dims)


def _read_file(name: str, dtype: np.dtype[Any], dims: tuple[int, ...]) -> Array:
    needed = math.prod(dims) * dtype.itemsize
    try:
        if (size := os.path.getsize(name)) < needed:
            raise GeError(f"'{name}' has {size} bytes, but {dtype}{list(dims)} takes {needed}")
        return np.fromfile(name, np.uint8, needed).view(dtype).reshape(dims)
    except OSError as error:
        raise GeError(f"cannot read '{name}': {error.strerror}") from None
