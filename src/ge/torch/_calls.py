"""Running a compiled segment on PyTorch's tensors, without copies and in as few Python calls as will do."""

from __future__ import annotations

import ctypes
import operator
import sys
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import fx

from gecore.errors import GeError
from gecore.frontends.torch.segments import SegmentSource
from gecore.frontends.torch.tensors import as_array, inverse, memory_order, type_of
from gecore.frontends.torch.translation import meta_of
from gecore.ir.dtypes import Array
from gecore.runtime.model import Model

# All of memory as one buffer, from address 1 since NumPy takes 0 for none. An array made from it does not keep its
# tensor alive. `Tensor.numpy` would, and it would forbid resizing that tensor for good.
_MEMORY: Any = (ctypes.c_char * (sys.maxsize - 1)).from_address(1)
_address_of = torch.Tensor.data_ptr


def _feeder(node: fx.Node) -> Callable[[Any], Array]:
    """What turns an argument into the array that a segment takes."""
    meta = meta_of(node)
    dtype = type_of(meta).numpy
    if not isinstance(meta, torch.Tensor):
        return partial(np.array, dtype=dtype)
    order, torch_dtype = memory_order(meta), meta.dtype
    is_ordered, is_plain = order == tuple(range(meta.dim())), not meta.is_complex() and not meta.is_neg()

    def feed(x: torch.Tensor) -> Array:
        if x.dtype is not torch_dtype:
            raise GeError(f"'{node.name}' is {x.dtype}, but PyTorch has inferred {torch_dtype}")
        if not is_ordered:
            x = x.permute(order)
        if is_plain and x.is_contiguous() and (address := x.data_ptr()):
            return np.ndarray(x.shape, dtype, _MEMORY, address - 1)
        return as_array(x.clone() if x._is_zerotensor() else x.contiguous())

    return feed


def _taker(node: fx.Node) -> Callable[[Array], Any]:
    """What turns a segment's output into the tensor, with its strides, or the scalar that PyTorch expects."""
    meta = meta_of(node)
    if not isinstance(meta, torch.Tensor):
        return np.ndarray.item
    dtype, order = type_of(meta), inverse(memory_order(meta))
    is_ordered, is_shared = order == tuple(range(meta.dim())), dtype.numpy.kind != "V" and not dtype.is_coded
    if is_ordered and is_shared and not meta.is_complex():
        return torch.from_numpy  # type: ignore[no-any-return]
    torch_dtype, is_complex = meta.dtype, meta.is_complex()

    def take(array: Array) -> torch.Tensor:
        if is_complex:
            array = array.view(f"c{2 * dtype.size}")[..., 0]
        if is_shared:
            return torch.from_numpy(array.transpose(order))
        return torch.from_numpy(array.view(f"i{dtype.size}").transpose(order)).view(torch_dtype)

    return take


class SegmentCall:
    """`run` takes `arguments`: first those that are `resident`, whose arrays serve until one of them moves."""

    def __init__(self, model: Model, source: SegmentSource, resident: Collection[fx.Node]) -> None:
        self.arguments = sorted(source.inputs, key=lambda node: node not in resident)
        count = sum(node in resident for node in source.inputs)
        feeders, takers = list(map(_feeder, self.arguments)), list(map(_taker, source.outputs))
        others, run_model = feeders[count:], model.run
        places = {node: place for place, node in enumerate(self.arguments)}
        order = [places[node] for node in source.inputs]
        in_order = list if order == sorted(order) else operator.itemgetter(*order)
        last: tuple[list[int], list[Array]] = [], []

        def run(*args: Any) -> list[Any]:
            nonlocal last
            arrays = [feed(x) for feed, x in zip(others, args[count:])]
            if count:
                known, weights = last
                if known != (addresses := list(map(_address_of, args[:count]))):
                    weights = [feed(x) for feed, x in zip(feeders, args[:count])]
                    if all(array.base is _MEMORY for array in weights):  # and none is a copy
                        last = addresses, weights
                arrays = weights + arrays
            return [take(array) for take, array in zip(takers, run_model(in_order(arrays)))]

        self.run = run
