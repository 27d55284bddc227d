"""Operators that cut, join and pad tensors."""

from __future__ import annotations

from collections.abc import Sequence

from gecore.errors import GeError
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import DIM_LIMIT, Dim, at_most, maximum, minimum
from gecore.ops import primitives as p
from gecore.ops.arithmetic import floor_remainder
from gecore.ops.arrays import (
    axes_of,
    axis_of,
    broadcast_to,
    check_choice,
    check_count,
    check_length,
    clamp,
    concat,
    conform,
    entries_of,
    flip,
    int_of,
    pick,
    reshape,
    scalar_of,
    slice_axis,
    stack,
    take,
)
from gecore.ops.declaration import operator, require
from gecore.ops.known import dims_of, ints_of, tensor_of

# Beyond the end of any axis, and small enough that sums of it do not overflow.
_FAR = 2**61

# A bound of a slice: a dimension where it is known, and otherwise an int64 scalar.
_Bound = Dim | Value


def _from_start(place: Dim, extent: Dim) -> Dim:
    """A place that may count from the end, as one from the start. It may still lie outside the axis."""
    if isinstance(place, int) and abs(place) >= _FAR:
        return extent if place > 0 else -1
    # A place like `extent - 1` is negative only on an empty axis, where every slice is empty.
    if at_most(0, place) or at_most(extent, place + 1) or at_most(extent, 2 * (place + 1)):
        return place
    return place + extent * minimum(maximum(-place, 0), 1)


def _known_span(extent: Dim, begin: Dim, end: Dim, step: int, earliest: int) -> tuple[Dim, Dim]:
    if step == 1 and isinstance(begin, int) and -_FAR < begin < 0 and at_most(extent, end):
        size = minimum(extent, -begin)  # of `x[-k:]`, in a form whose bounds show
        return extent - size, size
    begin, end = maximum(_from_start(begin, extent), earliest if step < 0 else 0), _from_start(end, extent)
    if step > 0:
        length = minimum(end, extent) - begin
    else:
        begin = minimum(begin, extent - 1)
        length = begin - maximum(end, -1)
    return begin, symbolic.ceil_div(maximum(length, 0), abs(step))


def _computed_span(extent: Dim, bounds: Sequence[_Bound], earliest: int) -> tuple[Dim, Dim, Dim]:
    begin, end, step = (x if isinstance(x, Value) else p.scalar(x, DType.I64) for x in bounds)
    begin, end = (p.select(x < 0, p.maximum(x, -_FAR) + extent, p.minimum(x, _FAR)) for x in (begin, end))
    step = clamp(step, -DIM_LIMIT, DIM_LIMIT)
    begin = clamp(begin, p.select(step < 0, earliest, 0), p.select(step < 0, extent - 1, extent))
    length = p.select(step < 0, begin - p.maximum(end, -1), p.minimum(end, extent) - begin)
    size = (p.maximum(length, 0) + p.abs_(step) - 1) / p.abs_(step)
    longest = symbolic.bounds(extent)[1]
    (stride,) = dims_of(step, "the step", -DIM_LIMIT)
    require(stride, "!=", 0, "the step of a slice cannot be 0")
    return dims_of(begin, "the start", -1, longest)[0], dims_of(size, "the size", 0, longest)[0], stride


def _strided(x: Value, axis: int, begin: _Bound, end: _Bound, step: _Bound, earliest: int) -> Value:
    if isinstance(begin, Value) or isinstance(end, Value) or not isinstance(step, int):
        return slice_axis(x, axis, *_computed_span(x.shape[axis], (begin, end, step), earliest))
    if step == 0:
        raise GeError("the step of a slice cannot be 0")
    step = max(-DIM_LIMIT, min(step, DIM_LIMIT))
    start, size = _known_span(x.shape[axis], begin, end, step, earliest)
    return slice_axis(x, axis, 0 if size == 0 else start, size, 1 if size in (0, 1) else step)


@operator()
def StridedSliceV2(
    x: Value,
    begin: Value,
    end: Value,
    axes: Value | None = None,
    strides: Value | None = None,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    """x[begin:end:stride] along some axes; by default the leading ones. Bounds are clamped to the axis.

    Bit i of a mask makes entry i open at its beginning or its end, `...`, a new axis, or a single index.
    """
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    return _masked_slice(x, begin, end, axes, strides, masks, earliest=0)


def _masked_slice(
    x: Value, begin: Value, end: Value, axes: Value | None, strides: Value | None, masks: Sequence[int], earliest: int
) -> Value:
    """A backward slice that begins before its axis begins at `earliest`: 0 in ONNX, but -1 in NumPy and TensorFlow."""
    begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask = masks
    begins, ends = entries_of(begin, "the starts"), entries_of(end, "the ends")
    count = len(begins)
    steps = [1] * count if strides is None else entries_of(strides, "the steps")
    check_length(ends, "the ends", count)
    check_length(steps, "the steps", count)
    cuts = [entry for entry in range(count) if not (ellipsis_mask | new_axis_mask) >> entry & 1]
    if ellipsis_mask.bit_count() > 1 or (axes is not None and len(cuts) < count):
        raise GeError("a slice may hold one ellipsis, and neither that nor a new axis together with `axes`")
    if axes is None:
        # The entries after an ellipsis count from the last axis.
        chosen = [place - len(cuts) if 0 < ellipsis_mask < 1 << entry else place for place, entry in enumerate(cuts)]
    else:
        chosen = ints_of(axes, "the axes")
        check_length(chosen, "the axes", count)
    axis_at = dict(zip(cuts, axes_of(chosen, x.rank), strict=True))
    for entry, axis in axis_at.items():
        first, last, step = begins[entry], ends[entry], steps[entry]
        if shrink_axis_mask >> entry & 1:
            x = take(x, reshape(first if isinstance(first, Value) else p.scalar(first, DType.I64), [1]), axis)
            continue
        if begin_mask >> entry & 1:
            first = _far_end(step, -1)
        if end_mask >> entry & 1:
            last = _far_end(step, 1)
        x = _strided(x, axis, first, last, step, earliest)
    shape: list[Dim] = []
    for axis in range(x.rank + 1):
        for entry in range(count):
            if new_axis_mask >> entry & 1 and not ellipsis_mask >> entry & 1:
                earlier = sum(cut < entry for cut in cuts)
                skipped = x.rank - len(cuts) if 0 < ellipsis_mask < 1 << entry else 0
                shape += [1] * (earlier + skipped == axis)
        if not any(shrink_axis_mask >> entry & 1 for entry, cut in axis_at.items() if cut == axis):
            shape += x.shape[axis : axis + 1]
    return reshape(x, shape)


@operator()
def StridedSlice(
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    """StridedSliceV2 along the leading axes, as in TensorFlow."""
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    return _masked_slice(x, begin, end, None, strides, masks, earliest=-1)


def _far_end(step: _Bound, direction: int) -> _Bound:
    """A bound beyond the end that the steps lead to (direction 1) or come from (-1)."""
    if isinstance(step, int):
        return _FAR * direction * (1 if step > 0 else -1)
    return p.select(p.lt(step, 0), -_FAR * direction, _FAR * direction)


@operator()
def Slice(x: Value, offsets: Value, size: Value) -> Value:
    """A block that must lie inside x. A size of -1 runs to the end of its axis."""
    starts, sizes = dims_of(offsets, "the offsets"), entries_of(size, "the size")
    check_length(starts, "the offsets", x.rank)
    check_length(sizes, "the size", x.rank)
    for axis, (extent, start, length) in enumerate(zip(x.shape, starts, sizes, strict=True)):
        if isinstance(length, Value):
            (length,) = dims_of(p.select(p.eq(length, -1), extent - start, length), "the size")
        elif length == -1:
            length = extent - start
        reason = f"the offsets and the size must keep the slice inside axis {axis}"
        require(0, "<=", minimum(start, length), reason)
        require(start + length, "<=", extent, reason)
        x = slice_axis(x, axis, start, length)
    return x


@operator()
def SliceD(x: Value, *, offsets: Sequence[int], size: Sequence[int]) -> Value:
    """Slice, with the block as attributes."""
    return Slice(x, tensor_of(offsets), tensor_of(size))


@operator()
def ConcatD(x: Sequence[Value], *, concat_dim: int, N: int = 1) -> Value:
    """The inputs, joined along an axis."""
    if not x:
        raise GeError("there is nothing to join")
    check_count(x, N)
    # Exporters write an empty cache as a vector of no elements, whatever the rank of the other parts.
    parts = [part for part in x if part.shape != (0,)] or x
    return concat(parts, axis_of(concat_dim, parts[0].rank))


@operator()
def ConcatV2D(x: Sequence[Value], *, concat_dim: int, N: int = 1) -> Value:
    """The same as ConcatD."""
    return ConcatD(x, concat_dim=concat_dim, N=N)


@operator()
def Concat(concat_dim: Value, x: Sequence[Value], *, N: int = 1) -> Value:
    """ConcatD, with the axis as the first input."""
    return ConcatD(x, concat_dim=int_of(concat_dim, "the axis"), N=N)


@operator()
def ConcatV2(x: Sequence[Value], concat_dim: Value, *, N: int = 1) -> Value:
    """ConcatD, with the axis as the last input."""
    return Concat(concat_dim, x, N=N)


@operator()
def Pack(x: Sequence[Value], *, axis: int = 0, N: int = 1) -> Value:
    """The inputs, which have one shape, along a new axis."""
    check_count(x, N)
    return stack([conform(part, x[0].shape, "each input") for part in x], axis_of(axis, x[0].rank + 1))


@operator("y*")
def Unpack(x: Value, *, num: int, axis: int = 0) -> tuple[Value, ...]:
    """Each of the `num` places along an axis, which is dropped."""
    axis = axis_of(axis, x.rank)
    require(x.shape[axis], "==", num, f"num must be the size of axis {axis} of {x.type}")
    return tuple(pick(x, axis, place) for place in range(num))


def split(x: Value, axis: int, sizes: Sequence[Dim]) -> tuple[Value, ...]:
    """x in consecutive parts of these sizes."""
    reason = f"cannot split axis {axis} of {x.type} into the sizes {list(sizes)}"
    require(symbolic.total(sizes), "==", x.shape[axis], reason)
    for size in sizes:
        require(0, "<=", size, reason)
    return tuple(slice_axis(x, axis, symbolic.total(sizes[:place]), size) for place, size in enumerate(sizes))


@operator("y*")
def Split(split_dim: Value, x: Value, *, num_split: int) -> tuple[Value, ...]:
    """x in equal parts along an axis."""
    if num_split < 1:
        raise GeError(f"cannot split into {num_split} parts")
    axis = axis_of(int_of(split_dim, "the axis"), x.rank)
    return split(x, axis, [x.shape[axis] // num_split] * num_split)


@operator("y*")
def SplitD(x: Value, *, split_dim: int, num_split: int) -> tuple[Value, ...]:
    """Split, with the axis as an attribute."""
    return Split(tensor_of([split_dim]), x, num_split=num_split)


@operator("y*")
def SplitV(x: Value, size_splits: Value, split_dim: Value, *, num_split: int) -> tuple[Value, ...]:
    """x in parts of the given sizes along an axis. One size known at compile time may be -1, for what is left."""
    axis = axis_of(int_of(split_dim, "the axis"), x.rank)
    sizes = dims_of(size_splits, "the sizes")
    check_length(sizes, "the sizes", num_split)
    if -1 in sizes:
        sizes[sizes.index(-1)] = x.shape[axis] - symbolic.total(sizes) - 1
    return split(x, axis, sizes)


def source_place(place: Value, extent: Dim, mode: str) -> Value:
    """For places that may lie outside an axis, the ones inside that this mode of padding copies."""
    if mode == "edge":
        return clamp(place, 0, extent - 1)
    if mode == "circular":
        return floor_remainder(place, p.scalar(extent, DType.I64))
    mirror = 2 * extent - (2 if mode == "reflect" else 1)
    period = maximum(mirror, 1) if mode == "reflect" else 2 * extent
    place = floor_remainder(place, p.scalar(period, DType.I64))
    return p.minimum(place, p.sub(mirror, place))


def _pad_with_copies(x: Value, axis: int, before: Dim, after: Dim, mode: str) -> Value:
    extent, skip = x.shape[axis], int(mode == "reflect")
    if not at_most(1 if mode == "edge" else maximum(before, after) + skip, extent):
        return take(x, source_place(p.iota(size=extent + before + after) - before, extent, mode), axis)

    def border(width: Dim, at_end: bool) -> Value:
        if mode == "edge":
            line = slice_axis(x, axis, extent - 1 if at_end else 0, 1)
            return broadcast_to(line, (*x.shape[:axis], width, *x.shape[axis + 1 :]))
        if mode == "circular":
            return slice_axis(x, axis, 0 if at_end else extent - width, width)
        return flip(slice_axis(x, axis, extent - skip - width if at_end else skip, width), axis)

    left = [] if before == 0 else [border(before, at_end=False)]
    right = [] if after == 0 else [border(after, at_end=True)]
    return concat([*left, x, *right], axis)


def pad(x: Value, widths: Sequence[tuple[Dim, Dim]], mode: str, fill: Value | None) -> Value:
    """x with (before, after) more elements along each axis, or fewer where a width is negative."""
    check_choice("mode", mode, ("constant", "reflect", "edge", "symmetric", "circular"))
    sizes = [extent + before + after for extent, (before, after) in zip(x.shape, widths, strict=True)]
    added = [(maximum(before, 0), maximum(after, 0)) for before, after in widths]
    reason = f"the negative padding removes more than all of {x.type}"
    if mode == "constant" and any(pair != (0, 0) for pair in added):
        fill = p.scalar(0, x.dtype) if fill is None or fill.type.size == 0 else scalar_of(fill, "the padding's value")
        x = p.pad(x, fill, widths=added)
    for axis, (before, after) in enumerate(widths):
        kept = sizes[axis] if mode == "constant" else x.shape[axis] + minimum(before, 0) + minimum(after, 0)
        require(0, "<=", kept, reason)
        x = slice_axis(x, axis, maximum(-before, 0), kept)
        if mode != "constant" and added[axis] != (0, 0):
            x = slice_axis(_pad_with_copies(x, axis, *added[axis], mode), axis, 0, sizes[axis])
    return x


@operator()
def Pad(x: Value, paddings: Value) -> Value:
    """x with a border of zeros. The widths are [rank, 2]: before and after each axis."""
    return PadV3(x, paddings)


@operator()
def PadV2(x: Value, paddings: Value, constant_values: Value) -> Value:
    """Pad, with another value than zero."""
    return PadV3(x, paddings, constant_values)


@operator()
def PadV3(
    x: Value,
    paddings: Value,
    constant_values: Value | None = None,
    *,
    mode: str = "constant",
    paddings_contiguous: bool = True,
) -> Value:
    """x with a border. The widths come as (before, after) for each axis, or else all befores and then all afters."""
    widths = dims_of(paddings, "the paddings", -DIM_LIMIT)
    check_length(widths, "the paddings", 2 * x.rank)
    sides = (widths[::2], widths[1::2]) if paddings_contiguous else (widths[: x.rank], widths[x.rank :])
    return pad(x, list(zip(sides[0], sides[1], strict=True)), mode, constant_values)
