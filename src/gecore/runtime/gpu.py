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

    def __init__(self, output_count: int) -> None:
        self._spares = [Spares() for _ in range(output_count)]

    def run(self, model: Model, feeds: object, out: object, stream: object, timeout: float | None) -> list[Any] | None:
        """None, without running, if nothing lies on a GPU and no stream is named."""
        named = named_feeds(feeds, model._all_inputs)
        values = [named.get(spec.name) for spec in model._all_inputs]
        given = [None] * len(model.outputs) if out is None else list(in_order(out, model.outputs))
        gpus = {gpu for value in (*values, *given) if (gpu := gpu_of(value)) is not None}
        if not gpus and stream is None:
            return None
        if len(gpus) > 1:
            raise GeError(f"the tensors lie on the GPUs {sorted(gpus)}: move them to one")
        gpu = model._native.choose_gpu(gpus.pop() if gpus else -1)
        known = _callers_stream([*values, *given], gpu) if stream is None else stream
        handle, held = DEFAULT_STREAM if known is None else _handle_of(known), []

        def place(value: object, dtype: Any, label: str) -> tuple[int, tuple[int, ...]]:
            if gpu_of(value) is None:
                raise GeError(f"{label} must lie on the GPU too, or be left out")
            held.append(tensor := borrow(value, dtype, handle, label))
            return tensor.address, tensor.shape

        def allocate(index: int, shape: tuple[int, ...]) -> tuple[GpuArray, int]:
            array = GpuArray(shape, model.outputs[index].dtype, gpu, handle, self._spares[index])
            return array, array.address

        inputs = [
            x if x is None else dense(x, spec) if gpu_of(x) is None else place(x, spec.dtype, f"input '{spec.name}'")
            for x, spec in zip(values, model._all_inputs)
        ]
        outputs = [
            y if y is None else place(y, spec.dtype, f"the array for output '{spec.name}'")
            for y, spec in zip(given, model.outputs)
        ]
        # A library whose stream is unknown may reuse an input's memory as soon as this returns.
        made = model._native.run_on_gpu(inputs, outputs, allocate, gpu, handle, known is None, timeout, model._host)
        return [new if old is None else old for new, old in zip(made, given)]


def _callers_stream(values: Sequence[object], gpu: int) -> object:
    """The stream that the tensors' own library works on, if that can be told."""
    torch, tensors = sys.modules.get("torch"), [value for value in values if gpu_of(value) is not None]
    if torch is not None and all(isinstance(value, torch.Tensor) for value in tensors):
        return torch.cuda.current_stream(gpu)
    streams = {value._stream if isinstance(value, GpuArray) else None for value in tensors}
    return streams.pop() if len(streams) == 1 else None


def _handle_of(stream: Any) -> int:
    handle = stream.__cuda_stream__()[1] if hasattr(stream, "__cuda_stream__") else stream
    handle = getattr(handle, "cuda_stream", getattr(handle, "ptr", handle))  # PyTorch's and CuPy's
    if isinstance(handle, bool) or not isinstance(handle, int) or not (0 <= handle <= 2 or 4096 <= handle < 1 << 64):
        raise GeError(f"stream must be a CUDA stream or its handle, not {stream!r}")
    return handle or DEFAULT_STREAM
