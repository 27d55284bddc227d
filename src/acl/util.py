"""Between addresses and Python's bytes and arrays. These have no code to return, so they raise."""

from __future__ import annotations

import ctypes
import math
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from acl._library import call, text

_NUMPY_TYPES = {np.dtype(code).num: np.dtype(code) for code in "?bBhHiIlLqQefdFD"}

# Programs write `bytes_to_ptr(array.tobytes())`, whose object would be gone before the copy that follows.
_recently_lent: deque[object] = deque(maxlen=8)


def bytes_to_ptr(data: bytes | bytearray | memoryview) -> int:
    """The address of the object's own bytes."""
    return numpy_to_ptr(np.frombuffer(data, np.uint8))


def numpy_to_ptr(array: npt.NDArray[Any]) -> int:
    """The address of the array's own elements."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"expected a NumPy array, not a {type(array).__name__}")
    if not array.flags.c_contiguous:
        raise ValueError("the array is not contiguous: use numpy_contiguous_to_ptr")
    _recently_lent.append(array)
    return array.ctypes.data


def numpy_contiguous_to_ptr(array: npt.NDArray[Any]) -> tuple[int, npt.NDArray[Any]]:
    """An address, and the array that it belongs to: this one if it is contiguous, or else a copy."""
    contiguous = np.asarray(array, order="C")
    return numpy_to_ptr(contiguous), contiguous


def ptr_to_bytes(ptr: int, size: int) -> bytes:
    return bytes(_view(ptr, size))


def ptr_to_numpy(ptr: int, shape: Sequence[int], type: int) -> npt.NDArray[Any]:
    """A view of the memory, valid until that is freed. `type` is NumPy's `dtype.num`."""
    if type not in _NUMPY_TYPES:
        raise ValueError(f"{type!r} is not the dtype.num of a numeric type, such as 11 for float32")
    dtype = _NUMPY_TYPES[type]
    return np.frombuffer(_view(ptr, math.prod(shape) * dtype.itemsize), dtype).reshape(shape)


def _view(ptr: int, size: int) -> memoryview:
    if call("geCheckHostMemory", "zz", ptr, size):
        raise ValueError(text(call("aclGetRecentErrMsg", ":s")))
    return memoryview((ctypes.c_uint8 * size).from_address(int(ptr)) if size else b"")
