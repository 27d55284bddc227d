"""Which of PyTorch's operators it takes apart for us: those without a converter, where it knows how."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import _decomp
from torch._subclasses.fake_tensor import is_fake

import gecore.frontends.torch.converters  # noqa: F401  (registers them)
from gecore.frontends.torch.registry import converter_for
from gecore.frontends.torch.tensors import inverse, memory_order

Decompositions = dict[Any, Callable[..., Any]]
_ATEN = torch.ops.aten

# Beyond those that lead to Core ATen. PyTorch has others, but they end in primitives that we lack.
_FURTHER = """
    _addmm_activation _batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d as_strided_copy batch_norm_backward
    dist ldexp linalg_vector_norm logsumexp narrow_copy native_batch_norm new_empty_strided permute_copy
    rrelu_with_noise_backward special_ndtr tril_indices triu_indices unbind_copy upsample_bicubic2d upsample_bilinear2d
    upsample_linear1d upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_nearest2d_backward
    upsample_trilinear3d view_copy
"""
# The operators over lists that optimisers use, each with the operator on one tensor.
_FOREACH = """
    abs add addcdiv addcmul clamp_max clamp_min copy cos div erf exp expm1 lerp log log1p max maximum minimum mul neg
    norm pow reciprocal rsqrt sigmoid sign sin sqrt sub tanh
"""
_PER_TENSOR: dict[str, Callable[..., Any]] = {
    "addcdiv": lambda x, a, b, value=1: x + value * a / b,
    "addcmul": lambda x, a, b, value=1: x + value * a * b,
    "copy": _ATEN.copy.default,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": torch.linalg.vector_norm,
}


def _dropout(x: torch.Tensor, chance: float, training: bool | None) -> tuple[torch.Tensor, torch.Tensor]:
    """The mask is drawn in the order of memory, as in eager mode."""
    if training is False or chance == 0:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    order = memory_order(x)
    blank = x.new_empty([x.shape[axis] for axis in order], dtype=torch.bool)
    kept = _ATEN.bernoulli.p(blank, 1 - chance).permute(inverse(order))
    return x * kept * (0.0 if chance == 1 else 1 / (1 - chance)), kept


def _normal(centre: Any, deviation: Any = 1.0, *, generator: None = None) -> torch.Tensor:
    return _ATEN.normal_functional(torch.empty_like(centre + deviation)) * deviation + centre


def _multinomial(weights: torch.Tensor, count: int, replacement: bool = False, *, generator: None = None) -> Any:
    """The winners of a race with exponential times, as in eager mode."""
    if replacement and count != 1:
        return NotImplemented
    totals = weights.sum(-1)
    is_valid = (weights >= 0).all() & (totals > 0).all() & totals.isfinite().all()
    _ATEN._assert_async.msg(is_valid, "the probabilities must be finite, not negative, and not all zero")
    return (weights / _ATEN.exponential(weights)).topk(count).indices


def _index_reduce(
    x: torch.Tensor, dim: int, index: torch.Tensor, source: torch.Tensor, how: str, **options: bool
) -> Any:
    lined_up = index.long().reshape([-1 if axis == dim % x.dim() else 1 for axis in range(x.dim())])
    return x.scatter_reduce(dim, lined_up.expand_as(source), source, how, **options)


def _put(x: torch.Tensor, index: torch.Tensor, source: torch.Tensor, accumulate: bool = False) -> torch.Tensor:
    return x.flatten().index_put((index.flatten(),), source.flatten(), accumulate).view(x.shape)


def _embedding_renorm(table: torch.Tensor, indices: torch.Tensor, largest: float, order: float) -> torch.Tensor:
    rows = table[indices.flatten()]
    norms = torch.linalg.vector_norm(rows, order, 1, keepdim=True)
    return table.index_put((indices.flatten(),), torch.where(norms > largest, rows * (largest / (norms + 1e-7)), rows))


def _for_each(function: Callable[..., Any], *args: Any, **kwargs: Any) -> list[torch.Tensor]:
    count = max(len(arg) for arg in args if isinstance(arg, list | tuple))
    columns = [arg if isinstance(arg, list | tuple) or getattr(arg, "ndim", 0) == 1 else [arg] * count for arg in args]
    return [function(*row, **kwargs) for row in zip(*columns)]


@functools.cache
def _known() -> Decompositions:
    table: Decompositions = _decomp._core_aten_decompositions_post_autograd()
    table |= _decomp.get_decompositions([getattr(_ATEN, name) for name in _FURTHER.split()])
    table |= {
        _ATEN.embedding_renorm.default: _embedding_renorm,
        _ATEN.index_reduce.default: _index_reduce,
        _ATEN.multinomial.default: _multinomial,
        _ATEN.native_dropout.default: _dropout,
        _ATEN.put.default: _put,
    }
    table |= dict.fromkeys([_ATEN.normal.Tensor_Tensor, _ATEN.normal.Tensor_float, _ATEN.normal.float_Tensor], _normal)
    for name in _FOREACH.split():
        packet, function = getattr(_ATEN, f"_foreach_{name}"), _PER_TENSOR.get(name) or getattr(torch, name)
        for overload in (getattr(packet, each) for each in packet.overloads()):
            if not overload._schema.is_mutable:
                table[overload] = partial(_for_each, function)
    return table


def decompositions() -> Decompositions:
    """For graphs that AOTAutograd traces, which has already taken all composite operators apart."""
    return {op: function for op, function in _known().items() if converter_for(op) is None}


def export_decompositions() -> Decompositions:
    """For exported programs, in which a composite operator with a converter of its own stays whole."""
    composites = torch.export.default_decompositions().materialize()
    return {op: function for op, function in (composites | _known()).items() if converter_for(op) is None}


def _recurrent_shapes(real: Callable[..., Any], x: torch.Tensor, first: Any, *options: Any) -> Any:
    if not is_fake(x):
        return real(x, first, *options)
    states, ways = [first] if isinstance(first, torch.Tensor) else first, 1 + options[-2]
    return x.new_empty((*x.shape[:2], ways * states[0].shape[-1])), *map(torch.empty_like, states)


@contextlib.contextmanager
def whole_recurrent_layers() -> Iterator[None]:
    """PyTorch finds the shapes of a recurrent layer by unrolling it, which is slow and fixes the length."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    with contextlib.ExitStack() as patches:
        for op in (_ATEN.lstm.input, _ATEN.gru.input, _ATEN.rnn_tanh.input, _ATEN.rnn_relu.input):
            shapes = partial(_recurrent_shapes, op.py_kernels[key])
            patches.callback(op._dispatch_cache.clear)
            patches.enter_context(mock.patch.dict(op.py_kernels, {key: shapes}))
            patches.enter_context(mock.patch.dict(_decomp.decomposition_table, {op: shapes}))
            op._dispatch_cache.clear()
        yield
