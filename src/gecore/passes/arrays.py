"""Questions about constants. Weights are large, so each answer looks at a few elements before it reads them all."""

from __future__ import annotations

import hashlib
from functools import cached_property

import numpy as np

from gecore.ir.dtypes import Array

SAMPLE_SIZE = 256


def stored(array: Array) -> Array:
    """The array without the repeats of a NumPy broadcast: those axes have the size 1."""
    return array[(..., *(slice(None) if stride else slice(1) for stride in array.strides))]


def compact(array: Array) -> Array:
    """A view with the size 1 along each axis on which the bits never change."""
    bits = stored(array).view(f"u{array.itemsize}")
    for axis, size in enumerate(bits.shape):
        if size > 1:
            lines = bits.swapaxes(0, axis)
            if (lines[0] == lines[-1]).all() and (lines == lines[0]).all():
                bits = lines[:1].swapaxes(0, axis)
    return bits.view(array.dtype)


def uniform(array: Array) -> float | None:
    """The number that all elements equal, if there is one. The two zeros count as equal, and NaN as no number."""
    if array.size == 0:
        return None
    first = array.flat[0]
    if first != array.flat[array.size - 1] or (array.size > 1 and not (stored(array) == first).all()):
        return None
    number: float = first.item()
    return number


class Content:
    """An array as a dictionary key: equal where type, shape and bits are."""

    def __init__(self, array: Array) -> None:
        self.array = array
        if array.dtype == object:
            sample: object = tuple(array.flat)
        elif array.size <= SAMPLE_SIZE:
            sample = array.tobytes()
        else:
            sample = array.flat[np.linspace(0, array.size - 1, SAMPLE_SIZE, dtype=np.int64)].tobytes()
        self.fingerprint = (array.dtype, array.shape, sample)

    @cached_property
    def _digest(self) -> tuple[tuple[int, ...], bytes]:
        elements = np.ascontiguousarray(compact(self.array))
        return elements.shape, hashlib.sha256(elements.view(np.uint8).data).digest()

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Content) or self.fingerprint != other.fingerprint:
            return False
        a, b = self.array, other.array
        if a.size <= SAMPLE_SIZE or a.dtype == object or (a.ctypes.data, a.strides) == (b.ctypes.data, b.strides):
            return True
        return self._digest == other._digest


def same_content(a: Array | None, b: Array | None) -> bool:
    """Whether both are missing, or both hold the same bits."""
    return a is b or (a is not None and b is not None and Content(a) == Content(b))
