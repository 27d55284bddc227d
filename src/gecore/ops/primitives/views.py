"""Primitives that make tensors or rearrange their elements, and compute nothing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from gecore.errors import GeError
from gecore.ir import symbolic
from gecore.ir.dtypes import Array, DType
from gecore.ir.graph import Node, Value
from gecore.ir.symbolic import Dim, product
from gecore.ir.types import Shape, TensorType, show_shape
from gecore.ops.declaration import Index, Primitive, primitive, require


@primitive
def const(*, value: Array) -> TensorType:
    """A tensor known at compile time."""
    return TensorType(DType.of(value.dtype), value.shape)


const.meaning(lambda *, value: value)


@primitive
def dims(*, value: Array, dtype: DType) -> TensorType:
    """A small integer tensor whose elements are symbolic dimensions; `value` is an object array."""
    return TensorType(dtype, value.shape)


dims.meaning(lambda *, value, dtype: value.astype(np.int64).astype(dtype.numpy))


@primitive
def iota(*, size: Dim) -> TensorType:
    """0, 1, ... size - 1, as int64."""
    require(0, "<=", size, "a size cannot be negative")
    return TensorType(DType.I64, (size,))


iota.meaning(lambda *, size: np.arange(size, dtype=np.int64))


def _bind(x: Value, *, binds: Sequence[symbolic.Symbol]) -> list[TensorType]:
    """Give each symbol the value of one element of an int64 vector: where a size depends on data."""
    if x.type != TensorType(DType.I64, (len(binds),)):
        raise GeError(f"cannot read {len(binds)} sizes from {x.type}")
    return []


bind: Primitive[..., tuple[()]] = Primitive("bind", _bind, outputs="")


@primitive
def reshape(x: Value, *, shape: Sequence[Dim]) -> TensorType:
    """The same elements in the same row-major order, under another shape."""
    reason = f"cannot reshape {show_shape(x.shape)} to {show_shape(tuple(shape))}"
    for size in shape:
        require(0, "<=", size, reason)
    require(x.type.size, "==", product(shape), reason)
    return TensorType(x.dtype, tuple(shape))


reshape.moves(lambda x, *, shape: x.reshape(shape))
reshape.view(lambda node, index: reshape_index(index, node.output.shape, node.operands[0].shape))


def reshape_groups(old: Shape, new: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of axes of two shapes that hold the same elements. Axes of size 1 are left out."""
    left = [axis for axis, size in enumerate(old) if size != 1]
    right = [axis for axis, size in enumerate(new) if size != 1]

    def matching_runs(step: int) -> tuple[list[int], list[int]] | None:
        for length in range(2, len(left) + len(right) + 1):
            for count in range(max(1, length - len(right)), min(length - 1, len(left)) + 1):
                ours, theirs = left[::step][:count], right[::step][: length - count]
                if product(old[axis] for axis in ours) == product(new[axis] for axis in theirs):
                    return ours[::step], theirs[::step]
        return None

    # Sizes that are equal only by a requirement match nowhere, so work from both ends and leave them between.
    for step in (1, -1):
        while runs := matching_runs(step):
            yield runs
            left, right = [a for a in left if a not in runs[0]], [a for a in right if a not in runs[1]]
    if left or right:
        yield left, right


def reshape_index(index: Index, old: Shape, new: Shape) -> Index:
    """The index under the shape `new` of the element at `index` under the shape `old`."""
    result: list[Dim] = [0] * len(new)
    if 0 in old or 0 in new:
        return tuple(result)
    for ours, theirs in reshape_groups(old, new):
        flat: Dim = 0
        for axis in ours:
            flat = flat * old[axis] + index[axis]
        flat = symbolic.recombine(flat)
        stride: Dim = 1
        for axis in reversed(theirs):
            result[axis] = flat // stride if axis == theirs[0] else flat // stride % new[axis]
            stride = stride * new[axis]
    return tuple(result)


@primitive
def transpose(x: Value, *, perm: Sequence[int]) -> TensorType:
    """Axis i of the result is axis `perm[i]` of x."""
    if sorted(perm) != list(range(x.rank)):
        raise GeError(f"{list(perm)} is not an order of the axes of {x.type}")
    return TensorType(x.dtype, tuple(x.shape[axis] for axis in perm))


transpose.moves(lambda x, *, perm: x.transpose(perm))
transpose.view(lambda node, index: tuple(index[node.attrs["perm"].index(axis)] for axis in range(len(index))))


@primitive
def broadcast(x: Value, *, shape: Sequence[Dim]) -> TensorType:
    """Repeat the axes of size 1. The rank stays. A symbolic axis may turn out to be 1, or the new size."""
    reason = f"cannot broadcast {show_shape(x.shape)} to {show_shape(tuple(shape))}"
    if len(shape) != x.rank:
        raise GeError(reason)
    for old, new in zip(x.shape, shape, strict=True):
        require(0, "<=", new, reason)
        if symbolic.differ(old, 1):
            require(old, "==", new, reason)
        elif old not in (1, new):
            require(_distance(old, 1, new), "==", 0, f"{reason}, since {old} is neither 1 nor {new}")
    return TensorType(x.dtype, tuple(shape))


def _distance(x: Dim, a: Dim, b: Dim) -> Dim:
    return symbolic.minimum(symbolic.maximum(x - a, a - x), symbolic.maximum(x - b, b - x))


broadcast.moves(lambda x, *, shape: np.broadcast_to(x, shape))


@broadcast.view
def _broadcast_index(node: Node, index: Index) -> Index:
    def source(position: Dim, old: Dim, new: Dim) -> Dim:
        if old == new or symbolic.differ(old, 1):
            return position
        return position * (symbolic.minimum(old, 2) - 1)

    return tuple(map(source, index, node.operands[0].shape, node.output.shape))


@primitive
def slice_(x: Value, *, starts: Sequence[Dim], steps: Sequence[Dim], sizes: Sequence[Dim]) -> TensorType:
    """Along each axis, `size` elements from `start` on, `step` apart. Whoever adds it keeps them inside x."""
    if not len(starts) == len(steps) == len(sizes) == x.rank:
        raise GeError(f"a slice of {x.type} needs {x.rank} starts, steps and sizes")
    for extent, start, step, size in zip(x.shape, starts, steps, sizes, strict=True):
        ends = (start, start + (size - 1) * step)
        outside = any(symbolic.below(end, 0) or symbolic.at_most(extent, end) for end in ends)
        if symbolic.below(size, 0) or (outside and symbolic.below(0, size)):
            raise GeError(f"{size} elements from {start} on, {step} apart, do not fit into an axis of {extent}")
    return TensorType(x.dtype, tuple(sizes))


@slice_.moves
def _slice(x: Array, *, starts: Sequence[int], steps: Sequence[int], sizes: Sequence[int]) -> Array:
    for axis, (start, step, size) in enumerate(zip(starts, steps, sizes, strict=True)):
        along = slice(start, None, step or 1) if size else slice(0)
        x = x[(slice(None),) * axis + (along,)][(slice(None),) * axis + (slice(size),)]
    return x


@slice_.view
def _slice_index(node: Node, index: Index) -> Index:
    return tuple(
        start + step * i for start, step, i in zip(node.attrs["starts"], node.attrs["steps"], index, strict=True)
    )


@primitive
def concat(parts: Sequence[Value], *, axis: int) -> TensorType:
    """Join tensors along an axis."""
    if not parts or not 0 <= axis < parts[0].rank:
        raise GeError(f"cannot join {len(parts)} tensors along axis {axis}")
    first = parts[0]
    for part in parts[1:]:
        reason = f"cannot join {first.type} and {part.type} along axis {axis}"
        if (part.dtype, part.rank) != (first.dtype, first.rank):
            raise GeError(reason)
        for other in range(first.rank):
            if other != axis:
                require(part.shape[other], "==", first.shape[other], reason)
    length = symbolic.total(part.shape[axis] for part in parts)
    return TensorType(first.dtype, (*first.shape[:axis], length, *first.shape[axis + 1 :]))


concat.moves(lambda parts, *, axis: np.concatenate(parts, axis))


@primitive
def pad(x: Value, fill: Value, *, widths: Sequence[tuple[Dim, Dim]]) -> TensorType:
    """Surround x with a scalar: (before, after) elements along each axis."""
    if len(widths) != x.rank or fill.type != TensorType(x.dtype, ()):
        raise GeError(f"padding {x.type} needs {x.rank} pairs of widths and a scalar of its type")
    for pair in widths:
        for width in pair:
            require(0, "<=", width, "padding cannot be negative")
    return TensorType(x.dtype, tuple(size + a + b for size, (a, b) in zip(x.shape, widths, strict=True)))


@pad.moves
def padded(x: Array, fill: Array | float, *, widths: Sequence[tuple[int, int]]) -> Array:
    """x in the middle of an array of `fill`."""
    result = np.full([size + a + b for size, (a, b) in zip(x.shape, widths, strict=True)], fill, x.dtype)
    result[tuple(slice(a, a + size) for size, (a, _) in zip(x.shape, widths, strict=True))] = x
    return result


@primitive
def copy(x: Value, *, order: Sequence[int]) -> TensorType:
    """x, written out with its axes in this order in memory, outermost first. Only layout choice adds it."""
    return x.type


copy.moves(lambda x, *, order: x)


@primitive
def packed(x: Value) -> TensorType:
    """x, which the model must hold as it is: what is computed from it is not folded into a larger constant.

    A product whose right side is made from it unpacks that as it goes.
    """
    return x.type


packed.moves(lambda x: x)
packed.view(lambda node, index: index)


@primitive
def seed() -> TensorType:
    """A random uint64, new for each node and each call. Random operators derive their numbers from it."""
    return TensorType(DType.U64, ())


seed.meaning(lambda: np.random.default_rng().integers(2**64, dtype=np.uint64))
seed.varies = True
