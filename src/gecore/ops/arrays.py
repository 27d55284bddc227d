"""Array helpers that expansions share. They check what users give, and add no node that would change nothing."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Operand, Value
from gecore.ir.symbolic import Dim, product
from gecore.ir.types import show_shape
from gecore.ops import primitives as p
from gecore.ops.coding import convert
from gecore.ops.declaration import require
from gecore.ops.known import dims_of, ints_of, parts_of


def axis_of(axis: int, rank: int) -> int:
    """An axis that may count from the end, as one that counts from the start."""
    if not -rank <= axis < rank:
        raise GeError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axes_of(axes: Iterable[int], rank: int) -> list[int]:
    """Distinct axes in the order given, counted from the start."""
    result = [axis_of(axis, rank) for axis in axes]
    if len(set(result)) < len(result):
        raise GeError(f"the axes {result} name one axis twice")
    return result


def check_choice(name: str, given: str, choices: Collection[str]) -> None:
    """Refuse a string attribute that has no meaning."""
    if given not in choices:
        raise GeError(f"{name} is '{given}', but must be one of {', '.join(choices)}")


def check_rank(x: Value, role: str, lo: int, hi: int | None = None) -> None:
    """Refuse a tensor with fewer than `lo` axes or more than `hi`."""
    if x.rank < lo or (hi is not None and x.rank > hi):
        wanted = f"at least {lo}" if hi is None else str(lo) if lo == hi else f"{lo} to {hi}"
        raise GeError(f"{role} must have rank {wanted}, but is {x.type}")


def check_length(items: Collection[object], role: str, length: int) -> None:
    """Refuse a list of the wrong length."""
    if len(items) != length:
        raise GeError(f"{role} must have {length} entries, not {len(items)}")


def check_count(parts: Collection[Value], count: int) -> None:
    """Refuse an attribute N that is not the number of repeated inputs. Where N is optional, 1 means "not given"."""
    if not parts or count not in (1, len(parts)):
        raise GeError(f"N is {count}, but there are {len(parts)} inputs")


def refuse(reason: str, **given: object) -> None:
    """Refuse those of these inputs and attributes that are present and not zero."""
    if names := [name for name, item in given.items() if item]:
        raise GeError(f"{' and '.join(names)} {'are' if names[1:] else 'is'} not supported: {reason}")


def static_size(size: Dim, role: str) -> int:
    """A dimension that decides the structure of an expansion."""
    if not isinstance(size, int):
        raise GeError(f"{role} must be known at compile time, but is {size}")
    return size


def scalar_of(x: Value, role: str) -> Value:
    """A tensor of one element, at rank 0."""
    require(x.type.size, "==", 1, f"{role} must have one element")
    return reshape(x, ())


def int_of(x: Value, role: str) -> int:
    """The only element of a tensor that decides a rank or an axis."""
    return ints_of(scalar_of(x, role), role)[0]


def entries_of(x: Value, role: str) -> list[Dim | Value]:
    """The elements of an integer tensor: as dimensions where they are known, and otherwise as int64 scalars."""
    if x.known is not None or not x.dtype.is_integer:
        return list(dims_of(x, role))
    if parts := parts_of(x):
        return [entry for part in parts for entry in entries_of(part, role)]
    vector = flattened(cast(x, DType.I64))
    return [pick(vector, 0, place) for place in range(static_size(vector.shape[0], f"the length of {role}"))]


def is_number(x: Value, number: float) -> bool:
    """Whether x is known to be this one number."""
    return x.constant is not None and x.constant.size == 1 and bool(x.constant.item() == number)


def cast(x: Value, dtype: DType) -> Value:
    """x in this type."""
    return convert(x, dtype)


def widened(x: Value) -> Value:
    """Floats in at least 32 bits, so that a chain of steps rounds to 16 bits only once."""
    if not x.dtype.is_float:
        raise GeError(f"this needs floating-point numbers, not {x.dtype}")
    return cast(x, DType.F32) if x.dtype.size < 4 else x


def widely(function: Callable[[Value], Value], x: Value) -> Value:
    """A function of floats, computed in at least 32 bits."""
    return cast(function(widened(x)), x.dtype)


def clamp(x: Value, lo: Operand, hi: Operand) -> Value:
    """x within the bounds. Where they cross, `hi` wins."""
    return p.minimum(p.maximum(x, lo), hi)


def reshape(x: Value, shape: Iterable[Dim]) -> Value:
    """x under another shape."""
    shape = tuple(shape)
    return x if shape == x.shape else p.reshape(x, shape=shape)


def flattened(x: Value) -> Value:
    """x as a vector."""
    return reshape(x, [x.type.size])


def without_axes(x: Value, axes: Collection[int]) -> Value:
    """x without these axes of size 1."""
    return reshape(x, (size for axis, size in enumerate(x.shape) if axis not in axes))


def with_axes(x: Value, axes: Collection[int]) -> Value:
    """x with new axes of size 1 at these places of the result."""
    sizes = iter(x.shape)
    return reshape(x, [1 if axis in axes else next(sizes) for axis in range(x.rank + len(axes))])


def transpose(x: Value, perm: Iterable[int]) -> Value:
    """x with its axes in another order."""
    perm = tuple(perm)
    return x if perm == tuple(range(x.rank)) else p.transpose(x, perm=perm)


def move_axis(x: Value, source: int, destination: int) -> Value:
    """x with one axis at another place."""
    perm = [axis for axis in range(x.rank) if axis != source % x.rank]
    perm.insert(destination % x.rank, source % x.rank)
    return transpose(x, perm)


def broadcast_to(x: Value, shape: Iterable[Dim]) -> Value:
    """x repeated to this shape."""
    shape = tuple(shape)
    x = p.fit(x, shape)
    return x if x.shape == shape else p.broadcast(x, shape=shape)


def full(shape: Iterable[Dim], number: float, dtype: DType) -> Value:
    """One number, repeated."""
    return broadcast_to(p.scalar(number, dtype), shape)


def slice_axis(x: Value, axis: int, start: Dim, size: Dim, step: Dim = 1) -> Value:
    """A slice along one axis. The caller keeps it inside x."""
    if (start, size, step) == (0, x.shape[axis], 1):
        return x

    def only_here(here: Dim, elsewhere: Sequence[Dim]) -> tuple[Dim, ...]:
        return tuple(here if other == axis % x.rank else item for other, item in enumerate(elsewhere))

    starts, steps = only_here(start, [0] * x.rank), only_here(step, [1] * x.rank)
    return p.slice_(x, starts=starts, steps=steps, sizes=only_here(size, x.shape))


def pick(x: Value, axis: int, place: Dim) -> Value:
    """One place along an axis, which is dropped. The caller keeps it inside x."""
    return without_axes(slice_axis(x, axis, place, 1), [axis % x.rank])


def flip(x: Value, axis: int) -> Value:
    """x backwards along an axis."""
    size = x.shape[axis]
    return x if size in (0, 1) else slice_axis(x, axis, size - 1, size, -1)


def concat(parts: Sequence[Value], axis: int) -> Value:
    """Tensors joined along an axis."""
    return parts[0] if len(parts) == 1 else p.concat(parts, axis=axis)


def stack(parts: Sequence[Value], axis: int = 0) -> Value:
    """Tensors of one shape, along a new axis."""
    return concat([with_axes(part, [axis]) for part in parts], axis)


def pad_axis(x: Value, axis: int, before: Dim, after: Dim, fill: float = 0) -> Value:
    """x between copies of a number along one axis."""
    if (before, after) == (0, 0):
        return x
    widths = [(before, after) if other == axis % x.rank else (0, 0) for other in range(x.rank)]
    return p.pad(x, p.scalar(fill, x.dtype), widths=widths)


def conform(x: Value, shape: Iterable[Dim], role: str) -> Value:
    """x, which must have this shape, with its dimensions written in the same way."""
    shape = tuple(shape)
    if shape == x.shape:
        return x
    reason = f"{role} must have the shape {show_shape(shape)}, but is {x.type}"
    if len(shape) != x.rank:
        raise GeError(reason)
    for old, new in zip(x.shape, shape, strict=True):
        require(old, "==", new, reason)
    return p.slice_(x, starts=(0,) * x.rank, steps=(1,) * x.rank, sizes=shape)


def along(vector: Value, axis: int, rank: int) -> Value:
    """A vector that lies along one axis of this rank."""
    return reshape(vector, (vector.type.size if other == axis % rank else 1 for other in range(rank)))


def per_channel(vector: Value, x: Value, axis: int, role: str) -> Value:
    """A vector with one element for each place along an axis of x, ready to broadcast against it."""
    return along(conform(vector, [x.shape[axis]], role), axis, x.rank)


def places(x: Value, axis: int) -> Value:
    """Each element's place along an axis, ready to broadcast against x."""
    return along(p.iota(size=x.shape[axis]), axis, x.rank)


def as_indices(indices: Value) -> Value:
    """Integers of any width, in one that gathers and scatters take."""
    if not indices.dtype.is_integer:
        raise GeError(f"indices must be integers, not {indices.dtype}")
    return indices if indices.dtype is DType.I32 else cast(indices, DType.I64)


def take(x: Value, indices: Value, axis: int, batch_dims: int = 0) -> Value:
    """x with one axis replaced by those of the indices. The first `batch_dims` axes of both go together."""
    before, after, own = x.shape[:axis], x.shape[axis + 1 :], indices.shape[batch_dims:]
    width = max(len(own), 1)
    table = reshape(x, (*before, x.shape[axis], *[1] * (width - 1), *after))
    indices = conform(as_indices(indices), (*x.shape[:batch_dims], *own), "the indices")
    spread = (*x.shape[:batch_dims], *[1] * (axis - batch_dims), *(own or [1]), *[1] * len(after))
    return reshape(p.gather(table, [reshape(indices, spread)], axes=[axis]), (*before, *own, *after))


def reduce(x: Value, reducer: p.Reducer, axes: Iterable[int]) -> Value:
    """A reduction that keeps its axes, at size 1."""
    axes = sorted(axis for axis in axes if x.shape[axis] != 1)
    return p.reduce(x, reducer=reducer, axes=axes) if axes else x


def mean(x: Value, axes: Collection[int]) -> Value:
    """The mean over some axes, which are kept at size 1."""
    return reduce(x, "add", axes) / product(x.shape[axis] for axis in axes)


def channel_axis(data_format: str, rank: int) -> int:
    """Where a layout such as "NCHW" has its channels, in a tensor of any rank."""
    check_choice("data_format", data_format, ("NCHW", "NCDHW", "ND", "NHWC", "NDHWC"))
    return axis_of(-1 if data_format.endswith("C") else 1, rank)
