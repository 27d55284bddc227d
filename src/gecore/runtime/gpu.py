"""A run whose caller has tensors on a GPU, or names a stream. Runs on NumPy arrays alone need none of this."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gecore.errors import GeError
from gecore.runtime.destinations import in_order
from gecore.runtime.feeds import dense, named_feeds
from gecore.runtime.gpu_arrays import DEFAULT_STREAM, GpuArray, Spares, borrow, gpu_of

if TYPE_CHECKING:
    from gecore.runtime.model import Model


class GpuRuns:
    """What a model keeps for such runs."""

    def __init__(self, model: Model) -> None:
        self._spares = [Spares() for _ in model.outputs]
        self._specs = [*model._all_inputs, *model.outputs]
        self._labels = [f"input '{spec.name}'" for spec in model._all_inputs]
        self._labels += [f"the array for output '{spec.name}'" for spec in model.outputs]
        self._torch_types = [f"torch.{spec.dtype.name}" for spec in self._specs]

    def run(self, model: Model, feeds: object, out: object, stream: object, timeout: float | None) -> list[Any] | None:
        """None, without running, if nothing lies on a GPU and no stream is named."""
        named, count = named_feeds(feeds, model._all_inputs), len(model._all_inputs)
        given = [None] * len(model.outputs) if out is None else list(in_order(out, model.outputs))
        values: list[Any] = [*(named.get(spec.name) for spec in model._all_inputs), *given]
        on_gpu = {place: gpu for place, value in enumerate(values) if (gpu := gpu_of(value)) is not None}
        if not on_gpu and stream is None:
            return None
        if len(gpus := set(on_gpu.values())) > 1:
            raise GeError(f"the tensors lie on the GPUs {sorted(gpus)}: move them to one")
        gpu = model._native.choose_gpu(gpus.pop() if gpus else -1)
        tensors = [values[place] for place in on_gpu]
        torch_stream = _torch_stream(tensors, gpu)
        known = (torch_stream or _own_stream(tensors)) if stream is None else _handle_of(stream)
        handle, capsules = known or DEFAULT_STREAM, []

        def bind(place: int, value: Any) -> object:
            if place not in on_gpu:
                if place >= count:
                    raise GeError(f"{self._labels[place]} must lie on the GPU too, or be left out")
                return dense(value, self._specs[place])
            # On its own stream a tensor needs no ordering, and DLPack would cost more than a small kernel.
            if handle == torch_stream and _is_plain(value, self._torch_types[place]):
                return value.data_ptr(), tuple(value.shape)
            capsules.append(tensor := borrow(value, self._specs[place].dtype, handle, self._labels[place]))
            if place >= count and isinstance(value, GpuArray):
                value.stream = handle
            return tensor.address, tensor.shape

        def allocate(index: int, shape: tuple[int, ...]) -> tuple[GpuArray, int]:
            array = GpuArray(shape, model.outputs[index].dtype, gpu, handle, self._spares[index])
            return array, array.address

        bound = [None if value is None else bind(place, value) for place, value in enumerate(values)]
        waits = known is None  # a library whose stream is unknown may reuse an input's memory as soon as this returns
        made = model._native.run_on_gpu(
            bound[:count], bound[count:], allocate, gpu, handle, waits, timeout, model._host
        )
        return [new if old is None else old for new, old in zip(made, given)]


def _torch_stream(tensors: Sequence[object], gpu: int) -> int | None:
    """PyTorch's current stream, if all the tensors are its own."""
    torch = sys.modules.get("torch")
    if torch is None or not tensors or not all(type(tensor) is torch.Tensor for tensor in tensors):
        return None
    return _handle_of(torch.cuda.current_stream(gpu))


def _own_stream(tensors: Sequence[object]) -> int | None:
    streams = {tensor.stream if isinstance(tensor, GpuArray) else None for tensor in tensors}
    return streams.pop() if len(streams) == 1 else None


def _is_plain(tensor: Any, type_name: str) -> bool:
    if str(tensor.dtype) != type_name or str(tensor.layout) != "torch.strided":
        return False
    return bool(tensor.is_contiguous() and not tensor.is_neg() and not tensor.requires_grad)


def _handle_of(stream: Any) -> int:
    handle = stream.__cuda_stream__()[1] if hasattr(stream, "__cuda_stream__") else stream
    handle = getattr(handle, "cuda_stream", getattr(handle, "ptr", handle))  # PyTorch's and CuPy's
    # Beyond those of the default streams, a handle is an address.
    if isinstance(handle, bool) or not isinstance(handle, int) or not (0 <= handle <= 2 or 4096 <= handle < 1 << 64):
        raise GeError(f"stream must be a CUDA stream or its handle, not {stream!r}")
    return handle or DEFAULT_STREAM
