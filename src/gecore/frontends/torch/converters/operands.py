"""PyTorch's rules for scalars, types and axes, which all converters share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gecore.errors import GeError
from gecore.frontends.torch.registry import aten
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim, Expr
from gecore.ops import primitives as p
from gecore.ops.arithmetic import Mul
from gecore.ops.arrays import axes_of, axis_of, broadcast_to, cast, reshape, static_size, without_axes
from gecore.ops.shapes import Const

# A tensor, or a scalar of any kind.
Scalar = Value | float | Expr


def as_tensor(x: Scalar, dtype: DType) -> Value:
    """A tensor or a scalar in this type. As in PyTorch, an integer that does not fit wraps."""
    if isinstance(x, Expr):
        return p.scalar(x, dtype)
    if not isinstance(x, Value):
        with np.errstate(all="ignore"):
            return Const(value=np.array(x).astype(dtype.numpy))
    if x.dtype.is_float and dtype.is_integer and dtype.size < 4:
        x = cast(x, DType.I64)
    return cast(x, dtype)


def computing_type(dtype: DType) -> DType:
    """16-bit floats are computed in 32 bits, and rounded once."""
    return DType.F32 if dtype.is_float and dtype.size < 4 else dtype


def as_operand(x: Scalar, dtype: DType) -> Value:
    """x in the type in which a result of type `dtype` is computed."""
    return as_tensor(x, computing_type(dtype))


def equals(x: Scalar, number: float) -> bool:
    """Whether a scalar is known to be this number."""
    return isinstance(x, int | float) and x == number


def scaled(x: Value, factor: Scalar) -> Value:
    return x if equals(factor, 1) else Mul(x, as_tensor(factor, x.dtype))


def static_number(x: Scalar, role: str) -> float:
    """A scalar that becomes an attribute."""
    if not isinstance(x, int | float):
        raise GeError(f"{role} must be known at compile time")
    return x


def static_sizes(sizes: Sequence[Dim], count: int, role: str) -> list[int]:
    """One size for each spatial axis. A single one stands for all."""
    return [static_size(size, role) for size in (list(sizes) * count if len(sizes) == 1 else sizes)]


def axis_in(x: Value, dim: int) -> int:
    """A tensor of rank 0 counts as having one axis."""
    return axis_of(dim, max(x.rank, 1))


def axes_in(x: Value, dims: int | Sequence[int] | None) -> list[int]:
    """The axes of a reduction: all of them if none is named."""
    dims = [dims] if isinstance(dims, int) else dims
    return sorted(axes_of(dims, x.rank)) if dims and x.rank else list(range(x.rank))


def at_least_vector(x: Value) -> Value:
    return x if x.rank else reshape(x, [1])


def resized(shape: Sequence[Dim], axis: int, *sizes: Dim) -> tuple[Dim, ...]:
    """A shape with others in the place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def pointwise(names: str, operands: int = 1) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    """Registers a function of ATen whose first arguments are promoted to the result's type."""

    def register(function: Callable[..., Value]) -> Callable[..., Value]:
        @aten(names)
        def convert(*args: Any, dtype: DType, **kwargs: Any) -> Value:
            promoted = [None if x is None else as_operand(x, dtype) for x in args[:operands]]
            return function(*promoted, *args[operands:], **kwargs)

        return function

    return register


def spread_over(x: Value, shape: Sequence[Dim]) -> Value:
    """x as it is assigned to a tensor of this shape: it may have more axes, if the first ones have the size 1."""
    return broadcast_to(without_axes(x, range(x.rank - len(shape))), shape)
