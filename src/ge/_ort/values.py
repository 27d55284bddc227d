"""`OrtValue` and `IOBinding`, for the CPU."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ge._ort.description import tensor_type
from gecore.errors import GeError
from gecore.runtime.exchange import as_array

if TYPE_CHECKING:
    import numpy.typing as npt

    from ge._ort.session import InferenceSession
    from gecore.runtime.model import Array


class OrtValue:
    """A tensor that shares the memory of an array."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        _check_device(device_type)
        return cls(as_array(numpy_obj, "the value"))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: npt.DTypeLike | int, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        _check_device(device_type)
        return cls(np.zeros(shape, _dtype(element_type)))

    def numpy(self) -> Array:
        return self._array

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype, copy=copy)

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return tensor_type(self._array.dtype)

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return isinstance(self._array, np.ndarray)

    def update_inplace(self, array: Array) -> None:
        if (array.shape, array.dtype) != (self._array.shape, self._array.dtype):
            raise GeError(f"the value is {self._array.dtype}{self.shape()}, not {array.dtype}{list(array.shape)}")
        self._array[...] = array


class IOBinding:
    """The inputs and the outputs of `run_with_iobinding`. An output without memory gets a new array in each run."""

    def __init__(self, session: InferenceSession) -> None:
        self.feeds: dict[str, Any] = {}
        self.destinations: dict[str, Array | None] = {}
        self.results: list[Array] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self.feeds[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.feeds[name] = ortvalue.numpy()

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: npt.DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _check_device(device_type)
        self.feeds[name] = _array_at(name, buffer_ptr, element_type, shape)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: npt.DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _check_device(device_type)
        self.destinations[name] = None if buffer_ptr is None else _array_at(name, buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self.destinations[name] = ortvalue.numpy()

    def get_outputs(self) -> list[OrtValue]:
        return list(map(OrtValue, self.results))

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [array.copy() for array in self.results]

    def clear_binding_inputs(self) -> None:
        self.feeds.clear()

    def clear_binding_outputs(self) -> None:
        self.destinations.clear()
        self.results = []

    def synchronize_inputs(self) -> None:
        """The CPU's memory is never behind."""

    synchronize_outputs = synchronize_inputs


def _check_device(device_type: str) -> None:
    if device_type != "cpu":
        raise GeError(f"the device {device_type!r} is not available: use 'cpu'")


def _dtype(element_type: npt.DTypeLike | int) -> np.dtype[Any]:
    """NumPy's type, from that or from ONNX's number for it."""
    try:
        if not isinstance(element_type, int):
            return np.dtype(element_type)
        from onnx.helper import tensor_dtype_to_np_dtype

        return tensor_dtype_to_np_dtype(element_type)
    except (KeyError, TypeError):
        raise GeError(f"{element_type!r} is not an element type") from None


def _array_at(name: str, address: int, element_type: npt.DTypeLike | int | None, shape: Sequence[int] | None) -> Array:
    if element_type is None or shape is None or min(shape, default=0) < 0:
        raise GeError(f"binding '{name}' to an address needs its element type and all its sizes")
    dtype, count = _dtype(element_type), math.prod(shape)
    if count == 0:
        return np.empty(shape, dtype)
    if not address or dtype.hasobject:
        raise GeError(f"'{name}' can be bound only to numbers, at an address other than 0")
    memory = (ctypes.c_char * (count * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)
