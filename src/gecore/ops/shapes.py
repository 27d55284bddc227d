"""Operators that make tensors, read their shapes or give them other ones."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence

import numpy as np

from gecore.errors import GeError
from gecore.ir import symbolic
from gecore.ir.dtypes import Array, DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim, product
from gecore.ir.types import show_shape
from gecore.ops import primitives as p
from gecore.ops.arrays import (
    axes_of,
    axis_of,
    broadcast_to,
    cast,
    check_length,
    check_rank,
    entries_of,
    flattened,
    full,
    int_of,
    is_number,
    pick,
    reduce,
    reshape,
    scalar_of,
    transpose,
    widened,
    with_axes,
    without_axes,
)
from gecore.ops.declaration import operator, require
from gecore.ops.known import dims_of, ints_of, tensor_of

_EMPTY = np.zeros(0, np.float32)


@operator()
def Const(*, value: Array = _EMPTY) -> Value:
    """A tensor known at compile time."""
    return p.const(value=value)


@operator()
def Constant(*, value: Array = _EMPTY) -> Value:
    """The same as Const."""
    return p.const(value=value)


@operator()
def FileConstant(
    *,
    file_path: str = "",
    file_id: str = "",
    shape: Sequence[int],
    dtype: DType,
    location: str = "",
    offset: int = 0,
    length: int = 0,
) -> Value:
    """A tensor whose raw bytes lie in a file, from `offset` on. They are read at compile time.

    `location` is another way to give the path, and `length`, if it is given, must be the tensor's size in bytes.
    """
    path, size = file_path or location, math.prod(shape) * dtype.size
    if not path:
        raise GeError("give file_path or location" + (f": file_id '{file_id}' names no file" if file_id else ""))
    if min(shape, default=0) < 0 or offset < 0:
        raise GeError(f"the shape {list(shape)} and the offset {offset} cannot be negative")
    if length not in (0, size):
        raise GeError(f"length is {length}, but {dtype}{list(shape)} takes {size} bytes")
    try:
        if (available := os.path.getsize(path)) < offset + size:
            raise GeError(f"'{path}' has {available} bytes, too few for {dtype}{list(shape)} at offset {offset}")
        raw = np.memmap(path, np.uint8, "r", offset, (size,)) if size else np.zeros(0, np.uint8)
    except OSError as error:
        raise GeError(f"cannot read the file_path '{path}': {error.strerror}") from None
    return p.const(value=np.asarray(raw).view(dtype.numpy).reshape(shape))


@operator()
def Identity(x: Value) -> Value:
    """x."""
    return x


@operator("y*")
def IdentityN(x: Sequence[Value]) -> tuple[Value, ...]:
    """All the inputs."""
    return tuple(x)


@operator()
def TensorMove(x: Value) -> Value:
    """A copy of x. Values never change, so the planner copies only where x's memory is updated meanwhile."""
    return x


@operator()
def StopGradient(x: Value) -> Value:
    """x."""
    return x


@operator()
def Shape(x: Value, *, dtype: DType = DType.I32) -> Value:
    """The sizes of x's axes."""
    return tensor_of(x.shape, dtype)


@operator("y*")
def ShapeN(x: Sequence[Value], *, dtype: DType = DType.I32) -> tuple[Value, ...]:
    """The shape of each input."""
    return tuple(tensor_of(each.shape, dtype) for each in x)


@operator()
def Rank(x: Value) -> Value:
    """The number of axes, as int32."""
    return p.scalar(x.rank, DType.I32)


@operator()
def Size(x: Value, *, dtype: DType = DType.I32) -> Value:
    """The number of elements."""
    return reshape(tensor_of([x.type.size], dtype), ())


@operator()
def ZerosLike(x: Value) -> Value:
    """Zeros of x's type and shape."""
    return full(x.shape, 0, x.dtype)


@operator()
def OnesLike(x: Value) -> Value:
    """Ones of x's type and shape."""
    return full(x.shape, 1, x.dtype)


@operator()
def Fill(dims: Value, value: Value) -> Value:
    """One value, repeated to a shape."""
    return broadcast_to(scalar_of(value, "the value"), dims_of(dims, "the shape"))


def _as_integer(x: Value) -> Value | None:
    """A scalar as int64, if it is known to be whole. Exporters cast a length to float to count up to it."""
    if not x.dtype.is_float:
        return cast(x, DType.I64)
    if x.constant is not None:
        return cast(x, DType.I64) if float(x.constant).is_integer() and abs(float(x.constant)) < 2**53 else None
    is_cast = x.producer is not None and x.producer.op == p.cast.key
    source = x.producer.operands[0] if x.producer and is_cast else None
    return cast(source, DType.I64) if source and source.dtype.is_integer else None


@operator()
def Range(start: Value, limit: Value, delta: Value, *, is_closed: bool = False) -> Value:
    """start, start + delta and so on, up to the limit, which only a closed range includes."""
    dtype = start.dtype
    if not dtype is limit.dtype is delta.dtype:
        raise GeError(f"start, limit and delta have different types: {dtype}, {limit.dtype} and {delta.dtype}")
    start, limit, delta = (
        scalar_of(widened(x) if dtype.is_float else cast(x, DType.I64), "each bound of a range")
        for x in (start, limit, delta)
    )
    if is_number(delta, 0):
        raise GeError("the step of a range cannot be 0")
    first, last, step = map(_as_integer, (start, limit, delta))
    if first and last and step:
        span, stride = p.select(step < 0, first - last, last - first), p.abs_(step)
        count = (p.maximum(span + int(is_closed), 0) + (stride - 1)) / stride
    else:
        steps = cast(limit - start, DType.F64) / cast(delta, DType.F64)
        count = cast(p.maximum(p.floor(steps) + 1 if is_closed else p.ceil(steps), 0), DType.I64)
    if delta.known is None:
        count = p.select(p.eq(delta, 0), -1, count)  # no length, so that a step of 0 is an error when it runs
    values = cast(p.iota(size=dims_of(count, "the length of a range")[0]), start.dtype)
    values = values if is_number(delta, 1) else values * delta
    return cast(values if is_number(start, 0) else values + start, dtype)


def _resolved(old: Sequence[Dim], wanted: Sequence[Dim], allowzero: bool) -> list[Dim]:
    reason = f"cannot reshape {show_shape(tuple(old))} to {show_shape(tuple(wanted))}"
    if wanted.count(-1) > 1 or (not allowzero and 0 in wanted[len(old) :]):
        raise GeError(reason)
    sizes = [old[axis] if size == 0 and not allowzero else size for axis, size in enumerate(wanted)]
    if -1 in sizes:
        others = product(size for size in sizes if size != -1)
        if symbolic.at_most(others, 0):
            raise GeError(f"{reason}: the other sizes do not decide the -1")
        sizes[sizes.index(-1)] = product(old) // others
    return sizes


def _wanted_sizes(old: Sequence[Dim], shape: Value, allowzero: bool) -> list[Dim]:
    """The entries of a shape. Those that depend on data have their 0 and -1 resolved before they become symbols."""
    entries = entries_of(shape, "the shape")
    known = [entry for entry in entries if not isinstance(entry, Value)]
    if len(known) == len(entries):
        return known
    sizes = flattened(cast(shape, DType.I64))
    if not allowzero:
        sizes = p.select(p.eq(sizes, 0), tensor_of([*old, *[0] * len(entries)][: len(entries)]), sizes)
    if -1 not in known:
        is_open = p.eq(sizes, -1)
        sizes = p.select(is_open, p.div(product(old), reduce(p.select(is_open, 1, sizes), "mul", [0])), sizes)
    return [
        dims_of(pick(sizes, 0, place), "the shape")[0] if isinstance(entry, Value) else entry
        for place, entry in enumerate(entries)
    ]


@operator()
def Reshape(x: Value, shape: Value, *, axis: int = 0, num_axes: int = -1, allowzero: int = 0) -> Value:
    """The same elements under another shape, which replaces `num_axes` axes from `axis` on.

    One size may be -1, for what is left. A 0 copies x's size unless `allowzero` is set. A size that is computed
    from symbolic dimensions stands for itself, even where it comes to 0 or -1.
    """
    check_rank(shape, "the shape", 0, 1)
    first = axis_of(axis, x.rank + 1)
    end = x.rank if num_axes == -1 else first + num_axes
    if not first <= end <= x.rank:
        raise GeError(f"{x.type} has no {num_axes} axes from axis {axis} on")
    old = x.shape[first:end]
    sizes = _resolved(old, _wanted_sizes(old, shape, bool(allowzero)), bool(allowzero))
    return reshape(x, (*x.shape[:first], *sizes, *x.shape[end:]))


@operator()
def Flatten(x: Value, *, axis: int = 1) -> Value:
    """x as a matrix, whose rows span the axes from `axis` on."""
    axis = axis if axis == x.rank else axis_of(axis, x.rank)
    return reshape(x, (product(x.shape[:axis]), product(x.shape[axis:])))


@operator()
def Squeeze(x: Value, *, axis: Sequence[int] = ()) -> Value:
    """x without these axes of size 1; if none is listed, without all of them."""
    axes = axes_of(axis, x.rank) or [place for place, size in enumerate(x.shape) if size == 1]
    for place, size in enumerate(x.shape):
        if place in axes:
            require(size, "==", 1, f"cannot squeeze axis {place} of {x.type}")
        elif not axis:
            reason = (
                f"without axes, Squeeze keeps axis {place}, whose size was open at compile time. "
                "To drop it, list the axes to squeeze or compile with a fixed input shape"
            )
            require(size, "!=", 1, reason)
    return without_axes(x, axes)


@operator()
def SqueezeV3(x: Value, axes: Value | None = None) -> Value:
    """Squeeze, with the axes as an input."""
    return Squeeze(x, axis=() if axes is None else ints_of(axes, "the axes"))


@operator()
def Unsqueeze(x: Value, *, axes: Sequence[int] = ()) -> Value:
    """x with new axes of size 1 at these places of the result."""
    return with_axes(x, axes_of(axes, x.rank + len(axes)))


@operator()
def UnsqueezeV3(x: Value, axes: Value) -> Value:
    """Unsqueeze, with the axes as an input."""
    return Unsqueeze(x, axes=ints_of(axes, "the axes"))


@operator()
def ExpandDims(x: Value, axis: Value) -> Value:
    """x with a new axis of size 1 at this place of the result."""
    return Unsqueeze(x, axes=[int_of(axis, "the axis")])


@operator()
def Transpose(x: Value, perm: Value) -> Value:
    """Axis i of the result is axis `perm[i]` of x."""
    return transpose(x, axes_of(ints_of(perm, "the order of axes"), x.rank))


@operator()
def TransposeD(x: Value, *, perm: Sequence[int]) -> Value:
    """Transpose, with the order as an attribute."""
    return Transpose(x, tensor_of(perm))


@operator()
def BroadcastTo(x: Value, shape: Value) -> Value:
    """x, repeated to a shape."""
    return broadcast_to(x, dims_of(shape, "the shape"))


@operator()
def Expand(x: Value, shape: Value) -> Value:
    """x, repeated to the shape that its own and the given one broadcast to."""
    wanted = tuple(dims_of(shape, "the shape"))
    common = p.common_shape(x.shape, wanted)
    broadcast_to(full(wanted, 0, DType.BOOL), common)  # only for what it requires of the given shape
    return broadcast_to(x, common)


@operator()
def Tile(x: Value, multiples: Value) -> Value:
    """Copies of x side by side, so many along each axis."""
    counts = dims_of(multiples, "the multiples")
    check_length(counts, "the multiples", x.rank)
    pairs = list(zip(counts, x.shape, strict=True))
    copies = broadcast_to(with_axes(x, range(0, 2 * x.rank, 2)), (size for pair in pairs for size in pair))
    return reshape(copies, (count * size for count, size in pairs))


@operator()
def TileD(x: Value, *, multiples: Sequence[int]) -> Value:
    """Tile, with the multiples as an attribute."""
    return Tile(x, tensor_of(multiples))
