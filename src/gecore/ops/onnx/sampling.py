"""ONNX's operators that read an image between its pixels."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from gecore.errors import GeError
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim
from gecore.ops import primitives as p
from gecore.ops.arrays import (
    along,
    as_indices,
    axes_of,
    cast,
    check_choice,
    check_length,
    check_rank,
    clamp,
    concat,
    conform,
    flattened,
    full,
    per_channel,
    pick,
    reduce,
    reshape,
    slice_axis,
    static_size,
    widened,
)
from gecore.ops.declaration import operator, require
from gecore.ops.known import dims_of
from gecore.ops.products import matmul
from gecore.ops.resize import Sampling, cubic_weight, resize
from gecore.ops.slicing import source_place


@operator(domain="onnx")
def Resize(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    """GE's Resize, with what opset 18 added: antialiasing, a choice of axes and a kept aspect ratio."""
    transform, excludes = coordinate_transformation_mode, bool(exclude_outside)
    sampling = Sampling(mode, transform, nearest_mode, cubic_coeff_a, excludes, extrapolation_value, bool(antialias))
    return resize(x, axes_of(axes or range(x.rank), x.rank), roi, scales, sizes, sampling, keep_aspect_ratio_policy)


# One neighbour along one axis: its place, its weight, and whether it counts.
_Tap = tuple[Value, Value, Value]


def _taps(position: Value, extent: Dim, mode: str, border: str) -> list[_Tap]:
    """The neighbours of positions along an axis. `border` is "zeros", or a mode of padding."""
    start = p.rint(position) if mode == "nearest" else p.floor(position)
    taps = []
    for offset in {"nearest": (0,), "linear": (0, 1), "cubic": (-1, 0, 1, 2)}[mode]:
        distance, place = p.abs_(start + offset - position), cast(start + offset, DType.I64)
        weight = cubic_weight(distance, -0.75) if mode == "cubic" else 1 - distance
        counts = (place >= 0) & (place < extent) if border == "zeros" else p.scalar(True, DType.BOOL)
        taps.append((source_place(place, extent, "edge" if border == "zeros" else border), weight, counts))
    return taps


@operator(domain="onnx")
def GridSample(
    x: Value, grid: Value, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Value:
    """x [batch, channels, spatial...] at the points of a grid, whose coordinates run from -1 to 1, last axis first."""
    check_choice("mode", mode, ("nearest", "linear", "cubic"))
    borders = {"zeros": "zeros", "border": "edge", "reflection": "reflect" if align_corners else "symmetric"}
    check_choice("padding_mode", padding_mode, borders)
    check_rank(x, "the input", 3)
    check_rank(grid, "the grid", x.rank, x.rank)
    count, points = x.rank - 2, grid.shape[1:-1]
    grid = widened(conform(grid, (x.shape[0], *points, count), "the grid"))
    along_axes = []
    for place, extent in enumerate(x.shape[2:]):
        unit = reshape(pick(grid, -1, count - 1 - place), (x.shape[0], 1, *points)) + 1
        position = unit / 2 * (extent - 1) if align_corners else (unit * extent - 1) / 2
        along_axes.append(_taps(position, extent, mode, borders[padding_mode]))
    wide = x if mode == "nearest" else widened(x) if x.dtype.is_float else cast(x, DType.F64)
    terms = []
    for corner in itertools.product(*along_axes):
        indices, weights, counts = zip(*corner, strict=True)
        term = p.select(functools.reduce(p.and_, counts), p.gather(wide, indices, axes=list(range(2, x.rank))), 0)
        terms.append(term if mode == "nearest" else term * cast(functools.reduce(p.mul, weights), wide.dtype))
    return cast(functools.reduce(p.add, terms), x.dtype)


@operator(domain="onnx")
def RoiAlign(
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    """Each box (x1, y1, x2, y2) of an image, cut into bins that each pool a grid of bilinear samples."""
    check_choice("mode", mode, ("avg", "max"))
    check_choice("coordinate_transformation_mode", coordinate_transformation_mode, ("half_pixel", "output_half_pixel"))
    check_rank(x, "the input", 4, 4)
    check_rank(batch_indices, "batch_indices", 1, 1)
    require(1, "<=", min(output_height, output_width), "the output's height and width must be positive")
    centred, wide = coordinate_transformation_mode == "half_pixel", widened(x)
    corners = cast(conform(rois, (*batch_indices.shape, 4), "the boxes"), wide.dtype) * spatial_scale - 0.5 * centred
    # The axes below are box, channel, row of bins, row in the bin, column of bins, column in the bin.
    along_axes, counts, in_bin = [], [], []
    for axis, extent, bins, column in ((2, x.shape[2], output_height, 1), (4, x.shape[3], output_width, 0)):
        start, end = (along(pick(corners, 1, corner), 0, 6) for corner in (column, column + 2))
        pitch = (end - start if centred else p.maximum(end - start, 1)) / bins
        count = p.scalar(sampling_ratio, wide.dtype) if sampling_ratio > 0 else p.maximum(p.ceil(pitch), 0)
        most = concat([reshape(cast(count, DType.I64), [count.type.size]), full([1], 1, DType.I64)], 0)
        samples = along(cast(p.iota(size=dims_of(reduce(most, "max", [0]), "samples", 1)[0]), wide.dtype), axis + 1, 6)
        position = start + along(cast(p.iota(size=bins), wide.dtype), axis, 6) * pitch + (samples + 0.5) * pitch / count
        inside = (position >= -1) & (position <= extent)
        taps = _taps(clamp(position, 0, extent - 1), extent, "linear", "edge")
        along_axes.append([(place, p.select(inside, weight, 0)) for place, weight, _ in taps])
        counts.append(count)
        in_bin.append(samples < count)
    images, batch = reshape(wide, (*x.shape[:3], 1, x.shape[3], 1)), along(as_indices(batch_indices), 0, 6)
    terms = [
        p.gather(images, [batch, row, column], axes=[0, 2, 4]) * (row_weight * column_weight)
        for (row, row_weight), (column, column_weight) in itertools.product(*along_axes)
    ]
    used, total = in_bin[0] & in_bin[1], counts[0] * counts[1]
    if mode == "avg":
        pooled = reduce(p.select(used, functools.reduce(p.add, terms), 0), "add", [3, 5]) / total
    else:
        pooled = reduce(p.select(used, functools.reduce(p.maximum, terms), wide.dtype.lowest), "max", [3, 5])
    pooled = p.select(total > 0, pooled, 0)
    return cast(reshape(pooled, (*pooled.shape[:2], output_height, output_width)), x.dtype)


@operator(domain="onnx")
def MaxRoiPool(x: Value, rois: Value, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0) -> Value:
    """Each box (image, x1, y1, x2, y2), rounded to pixels and cut into bins, with each bin's maximum, or 0 if empty."""
    check_rank(x, "the input", 4, 4)
    check_rank(rois, "the boxes", 2, 2)
    check_length(pooled_shape, "pooled_shape", 2)
    require(1, "<=", min(pooled_shape), "pooled_shape must be positive")
    rois = widened(conform(rois, (rois.shape[0], 5), "the boxes"))
    scaled = rois * spatial_scale
    corners = p.select(scaled < 0, p.ceil(scaled - 0.5), p.floor(scaled + 0.5))
    # The axes below are box, channel, row of bins, row in the bin, column of bins, column in the bin.
    places, inside = [], []
    for axis, extent, bins, column in ((2, x.shape[2], pooled_shape[0], 2), (4, x.shape[3], pooled_shape[1], 1)):
        start, end = (along(pick(corners, 1, corner), 0, 6) for corner in (column, column + 2))
        pitch, number = p.maximum(end - start + 1, 1) / bins, along(cast(p.iota(size=bins), rois.dtype), axis, 6)
        first, stop = (
            cast(clamp(start + edge, 0, extent), DType.I64)
            for edge in (p.floor(number * pitch), p.ceil((number + 1) * pitch))
        )
        most = concat([flattened(stop - first), full([1], 1, DType.I64)], 0)
        place = first + along(p.iota(size=dims_of(reduce(most, "max", [0]), "a bin's size", 1)[0]), axis + 1, 6)
        places.append(p.minimum(place, extent - 1))
        inside.append(place < stop)
    images, batch = reshape(x, (*x.shape[:3], 1, x.shape[3], 1)), along(cast(pick(rois, 1, 0), DType.I64), 0, 6)
    pixels = p.select(inside[0] & inside[1], p.gather(images, [batch, *places], axes=[0, 2, 4]), x.dtype.lowest)
    is_filled = slice_axis(inside[0], 3, 0, 1) & slice_axis(inside[1], 5, 0, 1)
    pooled = p.select(is_filled, reduce(pixels, "max", [3, 5]), 0)
    return reshape(pooled, (*pooled.shape[:2], *pooled_shape))


@operator(domain="onnx")
def AffineGrid(theta: Value, size: Value, *, align_corners: int = 0) -> Value:
    """The grid for GridSample that applies affine maps [batch, n, n + 1] to an image of this size."""
    check_rank(theta, "theta", 3, 3)
    sizes = dims_of(size, "the size")
    if len(sizes) not in (4, 5):
        raise GeError(f"the size must have 4 or 5 entries, not {len(sizes)}")
    count = len(sizes) - 2
    maps = cast(widened(conform(theta, (sizes[0], count, count + 1), "theta")), DType.F64)
    maps = reshape(maps, (sizes[0], *[1] * count, count, count + 1))
    grid = pick(maps, -1, count)
    for axis, extent in enumerate(sizes[2:], 1):
        twice = along(cast(p.iota(size=extent), DType.F64), axis, grid.rank) * 2
        coordinate = twice / symbolic.maximum(extent - 1, 1) if align_corners else (twice + 1) / extent
        grid = grid + pick(maps, -1, count - axis) * (coordinate - 1)
    return cast(grid, theta.dtype)


@operator(domain="onnx")
def DeformConv(
    x: Value,
    w: Value,
    offset: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    offset_group: int = 1,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    """A convolution whose every tap is moved by an offset, read between the pixels, and weighted by a mask."""
    check_rank(x, "the input", 3)
    check_rank(w, "the weights", x.rank, x.rank)
    (batch, channels, *extents), filters, count = x.shape, w.shape[0], x.rank - 2
    kernel = [static_size(size, "the kernel's shape") for size in kernel_shape or w.shape[2:]]
    dilations, strides, pads = dilations or [1] * count, strides or [1] * count, pads or [0] * 2 * count
    for role, items in (("kernel_shape", kernel), ("dilations", dilations), ("strides", strides)):
        check_length(items, role, count)
    check_length(pads, "pads", 2 * count)
    if min(group, offset_group, *kernel, *dilations, *strides) < 1:
        raise GeError("the groups, the kernel's shape, the dilations and the strides must be positive")
    for size, parts in ((channels, group), (filters, group), (channels, offset_group)):
        require(size % parts, "==", 0, "the groups must divide the channels")
    w, taps = conform(w, (filters, channels // group, *kernel), "the weights"), math.prod(kernel)
    spans = [
        extent + pads[axis] + pads[count + axis] - dilations[axis] * (kernel[axis] - 1)
        for axis, extent in enumerate(extents)
    ]
    sizes = [(span - 1) // stride + 1 for span, stride in zip(spans, strides)]
    points, wide = symbolic.product(sizes), widened(x)
    offset = cast(conform(offset, (batch, offset_group * taps * count, *sizes), "the offsets"), wide.dtype)
    offset = reshape(offset, (batch, offset_group, taps, count, *sizes))
    # The axes below are batch, offset group, channel in the group, tap and point. Pixels are read by one flat index.
    spread, along_axes = (batch, offset_group, 1, taps, points), []
    for axis, tap_places in enumerate(np.indices(kernel, np.int64).reshape(count, taps)):
        start = along(p.iota(size=sizes[axis]) * strides[axis], 3 + axis, 3 + count)
        start = start + along(p.const(value=tap_places * dilations[axis] - pads[axis]), 2, 3 + count)
        position = reshape(cast(start, wide.dtype) + pick(offset, 3, axis), spread)
        along_axes.append(_taps(position, extents[axis], "linear", "zeros"))
    pixels = reshape(wide, (batch, offset_group, channels // offset_group, 1, symbolic.product(extents)))
    terms = []
    for corner in itertools.product(*along_axes):
        indices, weights, counts = zip(*corner, strict=True)
        flat = functools.reduce(
            p.add, (index * symbolic.product(extents[axis + 1 :]) for axis, index in enumerate(indices))
        )
        term = p.gather(pixels, [flat], axes=[4]) * functools.reduce(p.mul, weights)
        terms.append(p.select(functools.reduce(p.and_, counts), term, 0))
    samples = functools.reduce(p.add, terms)
    if mask is not None:
        samples = samples * reshape(
            cast(conform(mask, (batch, offset_group * taps, *sizes), "the mask"), wide.dtype), spread
        )
    depth = channels // group * taps
    y = matmul(
        reshape(cast(w, wide.dtype), (group, filters // group, depth)), reshape(samples, (batch, group, depth, points))
    )
    y = reshape(y, (batch, filters, *sizes))
    return cast(y if bias is None else y + per_channel(cast(bias, wide.dtype), y, 1, "the bias"), x.dtype)
