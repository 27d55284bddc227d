"""PyTorch's tensors and element types in our terms."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy
import torch

from gecore.errors import GeError
from gecore.ir.dtypes import Array, DType
from gecore.ir.graph import Value
from gecore.ops.arrays import pick, stack
from gecore.ops.shapes import Const

_DTYPES = {getattr(torch, str(dtype)): dtype for dtype in DType if not dtype.is_coded or dtype.bits == 8}
TORCH_DTYPES = {ours: theirs for theirs, ours in _DTYPES.items()}
_DTYPES |= {torch.complex64: DType.F32, torch.complex128: DType.F64}
# NumPy and PyTorch share no name for the 16-bit and 8-bit floats, so elements cross as integers of their size.
CARRIERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
SCALARS = (bool, int, float, torch.SymBool, torch.SymInt, torch.SymFloat)


class Complex(NamedTuple):
    """A complex tensor. At a model's edges it is a real one with a last axis of 2."""

    real: Value
    imag: Value

    @staticmethod
    def from_pairs(x: Value) -> Complex:
        return Complex(pick(x, -1, 0), pick(x, -1, 1))

    def pairs(self) -> Value:
        return stack(self, self.real.rank)


def element_type(dtype: torch.dtype) -> DType:
    """For a complex type, that of its parts."""
    if dtype not in _DTYPES:
        raise GeError(f"tensors of type {dtype} are not supported")
    return _DTYPES[dtype]


def type_of(meta: Any) -> DType:
    """The element type of a tensor, or the one that holds a scalar."""
    if isinstance(meta, torch.Tensor):
        return element_type(meta.dtype)
    if isinstance(meta, bool | torch.SymBool):
        return DType.BOOL
    return DType.I64 if isinstance(meta, int | torch.SymInt) else DType.F64


def check_tensor(tensor: torch.Tensor) -> None:
    """Refuse a tensor that is no plain array in the memory of the CPU or a GPU."""
    element_type(tensor.dtype)
    if tensor.device.type not in ("cpu", "cuda"):
        raise GeError(f"a tensor is on the device '{tensor.device}', not on the CPU or a CUDA GPU")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise GeError("sparse and nested tensors are not supported")


def as_array(tensor: torch.Tensor) -> Array:
    """A view of a tensor's memory, or a copy from a GPU. Unlike `Tensor.numpy`, it leaves the tensor resizable."""
    check_tensor(tensor)
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    dtype = element_type(tensor.dtype)
    return np.from_dlpack(tensor.view(CARRIERS[dtype.size])).view(dtype.numpy)


def constant(tensor: torch.Tensor) -> Value | Complex:
    value = Const(value=as_array(tensor))
    return Complex.from_pairs(value) if tensor.is_complex() else value


def expression(size: Any) -> sympy.Expr:
    """A number or one of PyTorch's symbolic scalars. Comparing these, unlike the scalars, adds no guard."""
    return size.node.expr if hasattr(size, "node") else sympy.sympify(size)


def _example(size: int | torch.SymInt) -> int:
    """The size that was traced; for one that depends on data, any that is not special."""
    if isinstance(size, int):
        return size
    if size.node.hint is not None:
        return int(size.node.hint)
    examples = size.node.shape_env.backed_var_to_val
    return int(size.node.expr.xreplace({s: examples.get(s, sympy.Integer(7)) for s in size.node.expr.free_symbols}))


def _long_axes(meta: torch.Tensor) -> list[tuple[int, int, int]]:
    """The stride, size and number of each axis that has several elements, innermost first."""
    axes = zip(map(_example, meta.stride()), map(_example, meta.shape), itertools.count())
    return sorted((axis for axis in axes if axis[1] > 1), key=lambda axis: (axis[0], -axis[2]))


def memory_order(meta: torch.Tensor) -> tuple[int, ...]:
    """The axes in the order of their strides, outermost first. Those whose place makes no difference keep theirs."""
    moving = [axis for stride, _, axis in reversed(_long_axes(meta)) if stride]
    ordered = iter(moving)
    return tuple(next(ordered) if axis in moving else axis for axis in range(meta.dim()))


def is_dense(meta: torch.Tensor) -> bool:
    """Whether the elements fill a block of memory, in some order of the axes."""
    expected = 1
    for stride, size, _ in _long_axes(meta):
        if stride != expected:
            return False
        expected *= size
    return True


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(order.index(axis) for axis in range(len(order)))
