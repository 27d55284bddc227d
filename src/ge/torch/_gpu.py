"""Segments whose tensors lie on a GPU. They run on PyTorch's current stream, and write into its allocator's memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import fx

from gecore.errors import GeError
from gecore.frontends.torch.segments import SegmentSource
from gecore.frontends.torch.tensors import TORCH_DTYPES, as_array, inverse, memory_order, type_of
from gecore.frontends.torch.translation import meta_of
from gecore.ir.dtypes import DType
from gecore.runtime.model import Model


def _is_on_gpu(meta: object) -> bool:
    return isinstance(meta, torch.Tensor) and meta.is_cuda


def _current_stream(device: torch.device) -> int:
    return int(torch.cuda.current_stream(device).cuda_stream)


def _place(x: torch.Tensor) -> tuple[int, tuple[int, ...]]:
    return x.data_ptr(), tuple(x.shape)


def gpu_among(nodes: Iterable[fx.Node]) -> torch.device | None:
    """The GPU that these nodes' tensors lie on, if any does."""
    devices = {meta.device for meta in map(meta_of, nodes) if _is_on_gpu(meta)}
    if len(devices) > 1:
        raise GeError(f"a graph has tensors on {' and '.join(sorted(map(str, devices)))}: compile a part for each GPU")
    return next(iter(devices), None)


def target_of(device: torch.device) -> str:
    return "cuda:sm_{}{}".format(*torch.cuda.get_device_capability(device))


def _feeder(node: fx.Node) -> Callable[[Any], Any]:
    """What turns an argument into a dense tensor on the GPU, or an array on the host."""
    meta = meta_of(node)
    if not isinstance(meta, torch.Tensor):
        return partial(np.array, dtype=type_of(meta).numpy)
    order, dtype, on_gpu = memory_order(meta), meta.dtype, _is_on_gpu(meta)
    is_ordered, is_plain = order == tuple(range(meta.dim())), not meta.is_complex() and not meta.is_neg()

    def feed(x: torch.Tensor) -> Any:
        if x.dtype is not dtype:
            raise GeError(f"'{node.name}' is {x.dtype}, but PyTorch has inferred {dtype}")
        x = (x if is_ordered else x.permute(order)).contiguous()
        x = x.clone() if x._is_zerotensor() else x
        if not on_gpu:
            return as_array(x)
        x = x if is_plain else x.resolve_conj().resolve_neg()
        return torch.view_as_real(x) if not is_plain and x.is_complex() else x

    return feed


def _taker(node: fx.Node) -> Callable[[torch.Tensor], Any]:
    """What turns a segment's output into the tensor, with its strides, or the scalar that PyTorch expects."""
    meta = meta_of(node)
    if not isinstance(meta, torch.Tensor):
        return torch.Tensor.item  # type: ignore[no-any-return]
    order, is_complex, on_gpu = inverse(memory_order(meta)), meta.is_complex(), _is_on_gpu(meta)
    is_ordered = order == tuple(range(meta.dim()))

    def take(y: torch.Tensor) -> torch.Tensor:
        y = torch.view_as_complex(y) if is_complex else y
        y = y if is_ordered else y.permute(order).detach()  # autograd must not take it for a view
        return y if on_gpu else y.cpu()

    return take


class GpuSegmentCall:
    """`run` takes `arguments`. It need not wait, since PyTorch reuses memory only in the order of its stream."""

    def __init__(self, model: Model, source: SegmentSource, device: torch.device) -> None:
        if model.device != "cuda":
            raise GeError(f'the tensors lie on {device}, but the target is a CPU: leave it out, or choose "cuda"')
        self.arguments = source.inputs
        feeders, takers = list(map(_feeder, source.inputs)), list(map(_taker, source.outputs))
        dtypes, gpu = [TORCH_DTYPES[DType.of(spec.dtype)] for spec in model.outputs], device.index or 0

        def allocate(index: int, shape: tuple[int, ...]) -> tuple[torch.Tensor, int]:
            y = torch.empty(shape, dtype=dtypes[index], device=device)
            return y, _place(y)[0]

        def run(*args: Any) -> list[Any]:
            held = [feed(x) for feed, x in zip(feeders, args)]
            inputs = [x if isinstance(x, np.ndarray) else _place(x) for x in held]
            if model._host is not None:
                model._host.find_functions()
            stream, outputs = _current_stream(device), [None] * len(dtypes)
            results = model._native.run_on_gpu(inputs, outputs, allocate, gpu, stream, False, None, model._host)
            return [take(y) for take, y in zip(takers, results)]

        self.run = run
