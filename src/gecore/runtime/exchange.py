"""Other libraries' tensors as NumPy arrays over the same memory: by `__array__`, DLPack or the buffer protocol."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gecore.errors import GeError
from gecore.runtime import _native

if TYPE_CHECKING:
    import numpy.typing as npt

# The values of DLDataTypeCode and DLDeviceType in dlpack.h.
TYPE_NAMES = {
    0: "int{}",
    1: "uint{}",
    2: "float{}",
    4: "bfloat{}",
    5: "complex{}",
    6: "bool",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
    14: "float8_e8m0fnu",
}
_CPU = 1
_REFUSALS = (TypeError, ValueError, RuntimeError, BufferError)


def as_array(value: object, label: str) -> npt.NDArray[Any]:
    """Anything that holds elements. `label` names it in an error."""
    if isinstance(value, bytes):
        return np.frombuffer(value, np.uint8)
    is_tensor = _speaks_dlpack(value)
    try:
        # Without these, NumPy would make an array of one object of it.
        if not is_tensor or hasattr(value, "__array__") or has_buffer(value):
            return np.asarray(value)
    except _REFUSALS as error:
        if not is_tensor:
            raise GeError(f"{label} is not an array: {error}") from error
    return _from_dlpack(value, label, writable=False)


def as_destination(value: object, label: str) -> npt.NDArray[Any] | None:
    """A view that is never a copy, so that writing to it changes `value`. None if `value` lends no memory."""
    if isinstance(value, np.ndarray):
        return value
    if has_buffer(value):
        return np.asarray(memoryview(value))  # type: ignore[arg-type]
    return _from_dlpack(value, label, writable=True) if _speaks_dlpack(value) else None


def has_buffer(value: object) -> bool:
    try:
        memoryview(value).release()  # type: ignore[arg-type]
    except _REFUSALS:
        return False
    return True


def _speaks_dlpack(value: object) -> bool:
    return hasattr(value, "__dlpack__") or type(value).__name__ == "PyCapsule"


def _from_dlpack(value: object, label: str, writable: bool) -> npt.NDArray[Any]:
    import ml_dtypes  # noqa: F401  # tells NumPy the names of its types

    if getattr(value, "is_neg", bool)():  # PyTorch would export the elements without the sign that it keeps aside
        raise GeError(f"{label} is a negated view: call its resolve_neg() first")
    if (found := _native.view_dlpack(value, writable)) is None:
        raise GeError(f"{label} cannot be {'written' if writable else 'read'} through DLPack: {_why_not(value)}")
    bits, code, width = found
    try:
        if bits is not None:
            return bits.view(TYPE_NAMES[code].format(width))
    except (KeyError, TypeError):
        pass
    raise GeError(f"{label} has a type that no model takes: DLPack's code {code}, with {width} bits")


def _why_not(value: Any) -> str:
    if not hasattr(value, "__dlpack__"):
        return "the capsule has been used already, or holds no tensor of the CPU"
    try:
        if hasattr(value, "__dlpack_device__") and (device := int(value.__dlpack_device__()[0])) != _CPU:
            return f"it lies on a device of DLPack's type {device}. Copy it to the CPU, or compile for a GPU"
        value.__dlpack__()
    except Exception as error:  # the exporter's own reason, such as a gradient that it tracks
        return str(error)
    return "it is read-only, or not a tensor"
