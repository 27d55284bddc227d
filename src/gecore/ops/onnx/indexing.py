"""ONNX's operators that rearrange, select and search, where GE's cannot say the same."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from gecore.errors import GeError
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import DIM_LIMIT, Dim
from gecore.ops import primitives as p
from gecore.ops.arithmetic import floor_remainder
from gecore.ops.arrays import (
    along,
    as_indices,
    axes_of,
    axis_of,
    cast,
    check_choice,
    check_length,
    check_rank,
    conform,
    flattened,
    full,
    per_channel,
    places,
    reshape,
    scalar_of,
    slice_axis,
    take,
    transpose,
    without_axes,
)
from gecore.ops.declaration import operator, require
from gecore.ops.indexing import gather_nd, scatter_nd, triangle
from gecore.ops.known import dims_of, ints_of
from gecore.ops.searching import distinct, place_of_extreme, true_places
from gecore.ops.slicing import pad, split


@operator(domain="onnx")
def GatherND(data: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    """GE's GatherNd, where the first `batch_dims` axes of the data and the indices go together."""
    return gather_nd(data, indices, batch_dims)


@operator(domain="onnx")
def ScatterND(data: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    """GE's TensorScatterUpdate, where the updates may be combined with the data."""
    return scatter_nd(data, indices, updates, reduction)


@operator(domain="onnx")
def TensorScatter(
    past_cache: Value, update: Value, write_indices: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    """A cache with the update written along an axis, from each sample's own place on."""
    check_choice("mode", mode, ("linear", "circular"))
    axis = axis_of(axis, past_cache.rank)
    check_rank(update, "the update", past_cache.rank, past_cache.rank)
    shape = (*past_cache.shape[:axis], update.shape[axis], *past_cache.shape[axis + 1 :])
    update = conform(update, shape, "the update")
    targets = places(update, axis)
    if write_indices is not None:
        targets = targets + per_channel(cast(as_indices(write_indices), DType.I64), update, 0, "write_indices")
    if mode == "circular":
        targets = floor_remainder(targets, p.scalar(past_cache.shape[axis], DType.I64))
    return p.scatter(past_cache, update, [targets], axes=[axis], reducer="set")


@operator(domain="onnx")
def Trilu(x: Value, k: Value, *, upper: int = 1) -> Value:
    """GE's Triu or Tril, with the diagonal as an input."""
    return triangle(x, scalar_of(cast(as_indices(k), DType.I64), "k"), bool(upper))


@operator(domain="onnx")
def Pad(data: Value, pads: Value, constant_value: Value | None, axes: Value, *, mode: str = "constant") -> Value:
    """GE's PadV3 along the listed axes only: all widths before them, and then all after."""
    chosen, given = axes_of(ints_of(axes, "the axes"), data.rank), dims_of(pads, "the pads", -DIM_LIMIT)
    check_length(given, "the pads", 2 * len(chosen))
    widths = {axis: (given[place], given[len(chosen) + place]) for place, axis in enumerate(chosen)}
    return pad(data, [widths.get(axis, (0, 0)) for axis in range(data.rank)], mode, constant_value)


@operator("outputs*", domain="onnx")
def Split(x: Value, *, axis: int = 0, num_outputs: int) -> tuple[Value, ...]:
    """x in equal parts along an axis, but for the last ones, which get what is left."""
    if num_outputs < 1:
        raise GeError(f"cannot split into {num_outputs} parts")
    axis = axis_of(axis, x.rank)
    size = symbolic.ceil_div(x.shape[axis], num_outputs)
    ends = [0, *(symbolic.minimum(part * size, x.shape[axis]) for part in range(1, num_outputs)), x.shape[axis]]
    return split(x, axis, [end - start for start, end in itertools.pairwise(ends)])


def _check_blocks(x: Value, blocksize: int, mode: str) -> None:
    check_choice("mode", mode, ("DCR", "CRD"))
    check_rank(x, "the input", 4, 4)
    if blocksize < 1:
        raise GeError(f"blocksize must be positive, not {blocksize}")


@operator(domain="onnx")
def DepthToSpace(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    """Channels, spread over square blocks of pixels. The place in the block varies slowest in "DCR"."""
    _check_blocks(x, blocksize, mode)
    (batch, channels, height, width), block = x.shape, (blocksize, blocksize)
    depth = channels // blocksize**2
    if mode == "DCR":
        blocks = transpose(reshape(x, (batch, *block, depth, height, width)), (0, 3, 4, 1, 5, 2))
    else:
        blocks = transpose(reshape(x, (batch, depth, *block, height, width)), (0, 1, 4, 2, 5, 3))
    return reshape(blocks, (batch, depth, height * blocksize, width * blocksize))


@operator(domain="onnx")
def SpaceToDepth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    """The inverse of DepthToSpace."""
    _check_blocks(x, blocksize, mode)
    batch, depth, height, width = *x.shape[:2], x.shape[2] // blocksize, x.shape[3] // blocksize
    blocks = reshape(x, (batch, depth, height, blocksize, width, blocksize))
    blocks = transpose(blocks, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return reshape(blocks, (batch, depth * blocksize**2, height, width))


@operator(domain="onnx")
def ReverseSequence(x: Value, sequence_lens: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    """x with the first steps of each sample, so many as its length, in reverse."""
    batch_axis, time_axis = axes_of((batch_axis, time_axis), x.rank)
    length = per_channel(cast(as_indices(sequence_lens), DType.I64), x, batch_axis, "sequence_lens")
    step = places(x, time_axis)
    return p.gather(x, [p.select(step < length, length - 1 - step, step)], axes=[time_axis])


@operator(domain="onnx")
def EyeLike(x: Value, *, dtype: DType, k: int = 0) -> Value:
    """A matrix of x's shape, with ones on diagonal k."""
    check_rank(x, "the input", 2, 2)
    return cast(p.eq(places(x, 1) - places(x, 0), k), dtype)


@operator(domain="onnx")
def LastArgExtreme(x: Value, *, axis: int, largest: bool) -> Value:
    """The last place of the maximum or minimum along an axis, which is dropped."""
    axis = axis_of(axis, x.rank)
    return without_axes(place_of_extreme(x, "max" if largest else "min", axis, last=True), [axis])


@operator(domain="onnx")
def Hardmax(x: Value, *, axes: Sequence[int] = (-1,)) -> Value:
    """1 at the first maximum over some neighbouring axes together, and 0 elsewhere."""
    first, last = axis_of(axes[0], x.rank), axis_of(axes[-1], x.rank)
    lines = reshape(x, (*x.shape[:first], symbolic.product(x.shape[first : last + 1]), *x.shape[last + 1 :]))
    if 0 in lines.shape:
        return x
    return reshape(cast(p.eq(places(lines, first), place_of_extreme(lines, "max", first)), x.dtype), x.shape)


@operator(domain="onnx")
def Compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    """The slices along an axis, or else the elements, where the condition holds."""
    check_rank(condition, "the condition", 1, 1)
    chosen = true_places(cast(condition, DType.BOOL))
    return take(flattened(x), chosen, 0) if axis is None else take(x, chosen, axis_of(axis, x.rank))


@operator("y indices inverse_indices counts", domain="onnx")
def Unique(x: Value, *, axis: int | None = None, sorted: int = 1) -> tuple[Value, Value, Value, Value]:
    """The distinct slices along an axis, or else elements: sorted, or in the order in which they first come.

    Also where each first comes, which of them each of x's is, and how often each comes.
    """
    x, axis = (flattened(x), 0) if axis is None else (x, axis_of(axis, x.rank))
    return distinct(x, axis, in_order=bool(sorted))


@operator(domain="onnx")
def Col2Im(
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    """Blocks [batch, channels * block, positions], added up where they lie in an image."""
    check_rank(x, "the input", 3, 3)
    extents, sizes = dims_of(image_shape, "image_shape"), dims_of(block_shape, "block_shape", 1)
    count = len(extents)
    dilations, strides, pads = dilations or [1] * count, strides or [1] * count, pads or [0] * 2 * count
    for role, entries in (("block_shape", sizes), ("dilations", dilations), ("strides", strides), ("pads", pads[::2])):
        check_length(entries, role, count)
    if not count or len(pads) % 2 or min(*dilations, *strides) < 1 or min(pads) < 0:
        raise GeError("strides and dilations must be positive, and pads come in pairs that are not negative")
    padded = [extent + pads[axis] + pads[count + axis] for axis, extent in enumerate(extents)]
    target, rank = p.scalar(0, DType.I64), 2 * count
    for axis, (extent, size) in enumerate(zip(padded, sizes, strict=True)):
        require(1, "<=", size, "a block cannot be empty")
        positions: Dim = (extent - (size - 1) * dilations[axis] - 1) // strides[axis] + 1
        in_block = along(p.iota(size=size), axis, rank) * dilations[axis]
        target = target * extent + in_block + along(p.iota(size=positions), count + axis, rank) * strides[axis]
    lead = (x.shape[0], x.shape[1] // symbolic.product(sizes))
    updates, zeros = reshape(x, (*lead, target.type.size)), full((*lead, symbolic.product(padded)), 0, x.dtype)
    image = reshape(p.scatter(zeros, updates, [along(target, 2, 3)], axes=[2], reducer="add"), (*lead, *padded))
    for axis, extent in enumerate(extents):
        image = slice_axis(image, 2 + axis, pads[axis], extent)
    return image
