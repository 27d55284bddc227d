"""Between tensors and the numbers that the compiler works with: axes, sizes and shapes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gecore import limits
from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import DIM_LIMIT, Dim
from gecore.ops import primitives as p
from gecore.ops.declaration import NeedsConstant, builder, require


def ints_of(x: Value, role: str) -> list[int]:
    """The elements of a tensor that decides a rank or an axis. `role` says what it is, as in "the axes"."""
    if not x.dtype.is_integer:
        raise GeError(f"{role} must be integers, not {x.dtype}")
    if x.type.size == 0:
        return []
    if x.constant is None:
        raise NeedsConstant(f"{role} must be known at compile time", [x])
    return [int(item) for item in x.constant.flat]


def parts_of(x: Value) -> list[Value]:
    """The tensors whose elements, one after another, are those of the integer tensor x, if it was put together.

    A shape in which one size depends on data is not known as a whole, but its other parts are.
    """
    parts, pending = list[Value](), list(reversed(_sources_of(x)))
    while pending and len(parts) <= limits.MAX_EXPANSION:
        part = pending.pop()
        if part.known is None and (sources := _sources_of(part)):
            pending += reversed(sources)
        else:
            parts.append(part)
    return [] if pending else parts


def _sources_of(x: Value) -> list[Value]:
    node = x.producer
    if node is None:
        return []
    joins = node.op == p.concat.key and node.attrs["axis"] == 0
    widens = node.op == p.cast.key and (node.operands[0].dtype, x.dtype) == (DType.I32, DType.I64)
    return node.operands if joins or widens or node.op == p.reshape.key else []


def dims_of(x: Value, role: str, lo: int = 0, hi: int = DIM_LIMIT) -> list[Dim]:
    """The elements of an integer tensor as dimensions.

    Where they depend on data they become new symbols, and a value outside `lo..hi` is an error at run time.
    """
    if not x.dtype.is_integer:
        raise GeError(f"{role} must be integers, not {x.dtype}")
    if x.known is not None:
        return list(x.known.ravel().tolist())
    if parts := parts_of(x):
        return [size for part in parts for size in dims_of(part, role, lo, hi)]
    count, active = x.type.size, builder()
    if not isinstance(count, int):
        raise GeError(f"the length of {role} must be known at compile time, but is {count}")
    if count > limits.MAX_EXPANSION:
        raise GeError(f"{role} has {count} elements, but the limit is {limits.MAX_EXPANSION:,}")
    if x not in active.bound:
        symbols = tuple(active.new_symbol(lo, hi) for _ in range(count))
        if symbols:
            p.bind(p.reshape(p.cast(x, dtype=DType.I64), shape=(count,)), binds=symbols)
        active.bound[x] = tuple(symbol.dim for symbol in symbols)
    return list(active.bound[x])


def tensor_of(sizes: Sequence[Dim], dtype: DType = DType.I64) -> Value:
    """Dimensions as a vector."""
    if all(isinstance(size, int) for size in sizes):
        return p.const(value=np.array(sizes, np.int64).astype(dtype.numpy))
    vector = p.dims(value=np.array(sizes, dtype=object), dtype=DType.I64)
    return vector if dtype is DType.I64 else p.cast(vector, dtype=dtype)


def require_all(holds: Value, reason: str) -> None:
    """Demand that every element of a bool tensor is true: now if it is known, and otherwise when the model runs."""
    faults = p.reshape(p.cast(~holds, dtype=DType.I64), shape=(holds.type.size,))
    count = p.reduce(faults, reducer="add", axes=[0])
    require(dims_of(p.minimum(count, 1), reason, 0, 1)[0], "==", 0, reason)
