"""Tensors in a GPU's memory: ours, which a run returns, and other libraries', which it reads through DLPack."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gecore.errors import GeError
from gecore.runtime import _native
from gecore.runtime.exchange import TYPE_NAMES

if TYPE_CHECKING:
    import numpy.typing as npt

_CUDA, _CUDA_MANAGED = 2, 13  # of DLDeviceType
# CUDA's handle of the legacy default stream, which DLPack wants in place of 0.
DEFAULT_STREAM = 1
_NO_ORDERING = -1


class _Block:
    """Memory of a GPU that only work on `stream` has used, unless that is None."""

    _release = staticmethod(_native.cuda_free)  # the module may be gone when the interpreter exits
    address = 0

    def __init__(self, gpu: int, size: int, stream: int) -> None:
        self.gpu, self.size = gpu, size
        self.stream: int | None = stream
        self.address = _native.cuda_allocate(gpu, size)

    def __del__(self) -> None:
        if self.address:
            self._release(self.gpu, self.address)


class Spares(deque[_Block]):
    """Blocks that one output has had. Freeing one waits for the whole GPU; using it again on its stream does not."""

    def __init__(self) -> None:
        super().__init__(maxlen=2)

    def take(self, gpu: int, size: int, stream: int) -> _Block:
        try:
            block = self.pop()
        except IndexError:
            return _Block(gpu, size, stream)
        fits = block.stream == stream and size <= block.size <= 2 * size
        return block if fits else _Block(gpu, size + size // 4 * (block.size < size), stream)


class GpuArray:
    """A dense tensor that a model has left on a GPU. `torch.from_dlpack` and its like take it without a copy."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], gpu: int, stream: int, spares: Spares) -> None:
        self.shape, self.dtype, self.gpu = shape, dtype, gpu
        self.stream, self._spares = stream, spares
        self._block = spares.take(gpu, math.prod(shape) * dtype.itemsize, stream)

    def __del__(self) -> None:
        if hasattr(self, "_block"):
            self._spares.append(self._block)

    @property
    def address(self) -> int:
        return self._block.address

    def numpy(self) -> npt.NDArray[Any]:
        """A copy in the host's memory, once the run has finished."""
        array = np.empty(self.shape, self.dtype)
        _native.cuda_copy(self.gpu, array.ctypes.data, self.address, array.nbytes, self.stream)
        return array

    def __array__(self, *args: object, **options: object) -> npt.NDArray[Any]:
        raise TypeError("the array lies on a GPU: call its numpy() for a copy")

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("the array lies on a GPU: call its numpy() for a copy")

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, self.gpu

    def __dlpack__(
        self, *, stream: int | None = None, max_version: object = None, dl_device: object = None, copy: object = None
    ) -> object:
        """What the consumer queues on `stream` from now on follows the run."""
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("the array can only be lent where it lies: call its numpy() for a copy")
        bits = 8 * self.dtype.itemsize
        codes = [code for code, name in TYPE_NAMES.items() if name.format(bits) == self.dtype.name]
        if not codes:
            raise BufferError(f"DLPack has no type for {self.dtype} with one element in a byte")
        if (stream := stream or DEFAULT_STREAM) != self.stream:
            self._block.stream = None
            if stream != _NO_ORDERING:
                _native.cuda_order(self.gpu, self.stream, stream)
        return _native.make_capsule(self, self.gpu, self.address, self.shape, codes[0], bits)

    def __repr__(self) -> str:
        return f"<GpuArray {self.dtype}{list(self.shape)} on GPU {self.gpu}>"


@dataclass(frozen=True)
class Borrowed:
    """Another library's tensor, for as long as `capsule` lives."""

    capsule: object
    address: int
    shape: tuple[int, ...]


def gpu_of(value: Any) -> int | None:
    """The GPU on which a tensor lies, or None for anything else."""
    if getattr(value, "is_cuda", None) is True:  # PyTorch answers this far sooner
        return int(value.get_device())
    try:
        kind, number = value.__dlpack_device__()
    except Exception:  # no tensor, or one that DLPack has no device for: the host's path says what is wrong
        return None
    return int(number) if kind in (_CUDA, _CUDA_MANAGED) else None


def borrow(value: Any, dtype: np.dtype[Any], stream: int, label: str) -> Borrowed:
    """A dense tensor of this type. Its library orders the work that it has queued before what follows on `stream`."""
    if getattr(value, "is_neg", bool)():  # PyTorch would export the elements without the sign that it keeps aside
        raise GeError(f"{label} is a negated view: call its resolve_neg() first")
    try:
        address, shape, strides, code, bits = _native.read_capsule(capsule := value.__dlpack__(stream=stream))
    except Exception as error:  # the exporter's own reason, such as a gradient that it tracks
        raise GeError(f"{label} cannot be taken through DLPack: {error}") from error
    if (name := TYPE_NAMES.get(code, "DLPack's type {1} of {0} bits").format(bits, code)) != dtype.name:
        raise GeError(f"{label} must be {dtype}, not {name}")
    dense = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    if strides and 0 not in shape and any(size > 1 and a != b for size, a, b in zip(shape, strides, dense)):
        raise GeError(f"{label} lies on a GPU, where it must be dense and row-major: pass a contiguous copy")
    return Borrowed(capsule, address, shape)
