"""Resampling and recolouring images [batch, height, width, channels]. Resampled ones are float32."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from gecore.errors import GeError
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim
from gecore.ops import primitives as p
from gecore.ops.arithmetic import floor_remainder
from gecore.ops.arrays import (
    along,
    as_indices,
    cast,
    check_choice,
    check_length,
    check_rank,
    clamp,
    conform,
    mean,
    pick,
    reduce,
    scalar_of,
    slice_axis,
    stack,
    take,
    widely,
    with_axes,
    without_axes,
)
from gecore.ops.declaration import operator, require
from gecore.ops.known import dims_of, require_all
from gecore.ops.resize import cubic_weight

# TensorFlow reads the weights of bicubic interpolation from a table with so many steps to a pixel.
_TABLE_STEPS = 1024


def _real(size: Dim) -> Value:
    return p.scalar(size, DType.F32)


def _counting(size: Dim, axis: int) -> Value:
    """0, 1, 2 and so on in float32, along one axis of a matrix."""
    return along(cast(p.iota(size=size), DType.F32), axis, 2)


def _new_sizes(images: Value, size: Value) -> list[Dim]:
    check_rank(images, "the images", 4, 4)
    sizes = dims_of(size, "the size", 1)
    check_length(sizes, "the size", 2)
    for each in sizes:
        require(1, "<=", each, "the new size must be positive")
    return sizes


def _resampled(images: Value, size: Value, taps: Callable[[int, Dim, Dim], tuple[Value, Value]]) -> Value:
    """`taps(axis, old size, new size)` gives the places that each result reads and their weights, as matrices."""
    x = cast(images, DType.F32)
    for axis, new in zip((2, 1), reversed(_new_sizes(images, size))):
        neighbours, weights = taps(axis, x.shape[axis], new)
        indices = clamp(cast(neighbours, DType.I64), 0, x.shape[axis] - 1)
        weighted = take(x, indices, axis) * with_axes(weights, range(2, 5 - axis))
        x = without_axes(reduce(weighted, "add", [axis + 1]), [axis + 1])
    return x


def _step(old: Dim, new: Dim, align_corners: bool) -> Value:
    plain = _real(old) / _real(new)
    return p.select(_real(new) > 1, _real(old - 1) / _real(new - 1), plain) if align_corners else plain


@operator(domain="tf")
def ResizeBicubic(
    images: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    """Images at the size [height, width], by cubic interpolation."""

    def taps(axis: int, old: Dim, new: Dim) -> tuple[Value, Value]:
        half = 0.5 * half_pixel_centers
        position = (_counting(new, 0) + half) * _step(old, new, align_corners) - half
        below, offsets = p.floor(position), _counting(4, 1) - 1
        distance = p.abs_(offsets - p.rint((position - below) * _TABLE_STEPS) / _TABLE_STEPS)
        neighbours, weights = below + offsets, cubic_weight(distance, -0.5 if half_pixel_centers else -0.75)
        if half_pixel_centers:
            weights = p.select((neighbours >= 0) & (neighbours < old), weights, 0)
            weights = weights / reduce(weights, "add", [1])
        return neighbours, weights

    return _resampled(images, size, taps)


@operator(domain="tf")
def ResizeArea(images: Value, size: Value, *, align_corners: bool = False) -> Value:
    """Images at the size [height, width]. Each new pixel is the mean of the area that it covers."""

    def taps(axis: int, old: Dim, new: Dim) -> tuple[Value, Value]:
        step = _step(old, new, align_corners)
        start, end = _counting(new, 0) * step, (_counting(new, 0) + 1) * step
        neighbours = p.floor(start) + _counting(symbolic.ceil_div(old, symbolic.maximum(new - align_corners, 1)) + 1, 1)
        return neighbours, p.maximum(p.minimum(neighbours + 1, end) - p.maximum(neighbours, start), 0) / step

    return _resampled(images, size, taps)


def _lanczos(radius: int, x: Value) -> Value:
    wave = p.sin(x * math.pi) * p.sin(x * (math.pi / radius)) * radius / (x * x * math.pi**2)
    return p.select(x > radius, 0, p.select(x <= 1e-3, 1, wave))


def _mitchell(x: Value) -> Value:
    far = ((x * (-7 / 18) + 2) * x - 10 / 3) * x + 16 / 9
    return p.select(x >= 2, 0, p.select(x >= 1, far, (x * (7 / 6) - 2) * x * x + 8 / 9))


# Each with its radius, as a function of the distance.
_KERNELS: dict[str, tuple[float, Callable[[Value], Value]]] = {
    "lanczos1": (1, functools.partial(_lanczos, 1)),
    "lanczos3": (3, functools.partial(_lanczos, 3)),
    "lanczos5": (5, functools.partial(_lanczos, 5)),
    "gaussian": (1.5, lambda x: p.select(x >= 1.5, 0, p.exp(x * x * -2))),
    "box": (1, lambda x: (cast(x < 0.5, x.dtype) + cast(x <= 0.5, x.dtype)) / 2),
    "triangle": (1, lambda x: p.maximum(1 - x, 0)),
    "keyscubic": (2, lambda x: cubic_weight(x, -0.5)),
    "mitchellcubic": (2, _mitchell),
}


@operator(domain="tf")
def ScaleAndTranslate(
    images: Value,
    size: Value,
    scale: Value,
    translation: Value,
    *,
    kernel_type: str = "lanczos3",
    antialias: bool = True,
) -> Value:
    """Images scaled and moved through a filter, which antialiasing widens by as much as they shrink."""
    check_choice("kernel_type", kernel_type.lower(), _KERNELS)
    radius, kernel = _KERNELS[kernel_type.lower()]
    scale, translation = conform(scale, [2], "the scale"), conform(translation, [2], "the translation")

    def taps(axis: int, old: Dim, new: Dim) -> tuple[Value, Value]:
        step = 1 / pick(scale, 0, axis - 1)
        width = p.maximum(step, 1) if antialias else _real(1)
        (reach,) = dims_of(cast(p.ceil(width * radius), DType.I64), "the filter's radius", 1)
        position = (_counting(new, 0) + 0.5) * step - step * pick(translation, 0, axis - 1)
        first = clamp(p.ceil(position - width * radius - 0.5), 0, old - 1)
        neighbours = first + _counting(symbolic.minimum(2 * reach + 1, old), 1)
        weights = p.select(neighbours < old, kernel(p.abs_((neighbours + 0.5 - position) * (1 / width))), 0)
        total = reduce(weights, "add", [1])
        counts = (position >= 0) & (position <= old) & (p.abs_(total) >= 1000 * float(np.finfo(np.float32).tiny))
        return neighbours, p.select(counts, weights / total, 0)

    return _resampled(images, size, taps)


def _bilinear(read: Callable[[Value, Value], Value], y: Value, x: Value) -> Value:
    top, left = p.floor(y), p.floor(x)
    rows = [(read(row, left), read(row, p.ceil(x))) for row in (top, p.ceil(y))]
    upper, lower = (a + (b - a) * (x - left) for a, b in rows)
    return upper + (lower - upper) * (y - top)


def _nearest(position: Value) -> Value:
    """Ties go away from zero."""
    return p.select(position < 0, -p.floor(0.5 - position), p.floor(position + 0.5))


def _pixels(images: Value, which: Value, y: Value, x: Value) -> Value:
    """The pixels at whole coordinates, or the nearest that there are."""
    inside = [clamp(cast(place, DType.I64), 0, size - 1) for place, size in zip((y, x), images.shape[1:])]
    return p.gather(images, [along(cast(as_indices(which), DType.I64), 0, 4), *inside], axes=[0, 1, 2])


@operator(domain="tf")
def CropAndResize(
    image: Value,
    boxes: Value,
    box_ind: Value,
    crop_size: Value,
    *,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Value:
    """For each box (top, left, bottom, right, from 0 to 1), that part of the image of its index, at one size."""
    check_choice("method", method, ("bilinear", "nearest"))
    check_rank(box_ind, "box_ind", 1, 1)
    sizes, boxes = _new_sizes(image, crop_size), conform(boxes, (*box_ind.shape, 4), "the boxes")

    def positions(axis: int) -> Value:
        start, end = (along(pick(boxes, 1, column), 0, 4) for column in (axis - 1, axis + 1))
        last, count = _real(image.shape[axis] - 1), sizes[axis - 1]
        steps = along(_counting(count, 0), axis, 4) * ((end - start) * last / _real(count - 1))
        return p.select(_real(count) > 1, start * last + steps, (start + end) * 0.5 * last)

    def read(y: Value, x: Value) -> Value:
        return cast(_pixels(image, box_ind, y, x), DType.F32)

    y, x = positions(1), positions(2)
    crops = _bilinear(read, y, x) if method == "bilinear" else read(_nearest(y), _nearest(x))
    outside = (y < 0) | (y > image.shape[1] - 1) | (x < 0) | (x > image.shape[2] - 1)
    return p.select(outside, extrapolation_value, crops)


def _folded(position: Value, size: Dim, fill_mode: str) -> Value:
    """Where a position outside the image reads."""
    length = _real(size)
    if fill_mode == "REFLECT":
        rest = floor_remainder(position, 2 * length)
        position = p.select(rest >= length, 2 * length - rest - 1, rest)
    elif fill_mode == "WRAP":
        turns = length * p.floor(p.abs_(position) / p.maximum(length - 1, 1))
        position = p.select(
            position < 0, position + (turns + length), p.select(position > length - 1, position - turns, position)
        )
    return position if fill_mode == "CONSTANT" else p.minimum(p.maximum(position, 0), length - 1)


@operator(domain="tf")
def ImageProjectiveTransform(
    images: Value,
    transforms: Value,
    output_shape: Value,
    fill_value: Value | None = None,
    *,
    interpolation: str,
    fill_mode: str = "CONSTANT",
) -> Value:
    """Images that keep their type, read through one projection or one each: a 3 by 3 matrix without its last 1."""
    check_choice("interpolation", interpolation, ("NEAREST", "BILINEAR"))
    check_choice("fill_mode", fill_mode, ("CONSTANT", "NEAREST", "REFLECT", "WRAP"))
    check_rank(transforms, "the transforms", 2, 2)
    sizes, (count, height, width, _) = _new_sizes(images, output_shape), images.shape
    given = p.scalar(transforms.shape[0], DType.I64)
    require_all(p.eq(given, 1) | p.eq(given, count), "there must be one transform, or one for each image")
    transforms = conform(take(transforms, p.minimum(p.iota(size=count), given - 1), 0), (count, 8), "the transforms")
    fill = cast(_real(0) if fill_value is None else scalar_of(fill_value, "fill_value"), images.dtype)
    t = [along(pick(transforms, 1, column), 0, 4) for column in range(8)]
    row, column = (along(_counting(size, 0), axis, 4) for axis, size in enumerate(sizes, 1))
    depth = t[6] * column + t[7] * row + 1
    x = _folded((t[0] * column + t[1] * row + t[2]) / depth, width, fill_mode)
    y = _folded((t[3] * column + t[4] * row + t[5]) / depth, height, fill_mode)

    def read(y: Value, x: Value) -> Value:
        inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        return p.select(inside, _pixels(images, p.iota(size=count), y, x), fill)

    if interpolation == "NEAREST":
        moved = read(_nearest(y), _nearest(x))
    else:
        moved = cast(_bilinear(lambda y, x: cast(read(y, x), DType.F32), y, x), images.dtype)
    return p.select(p.eq(depth, 0), fill, moved)


@operator(domain="tf")
def AdjustContrastv2(images: Value, contrast_factor: Value) -> Value:
    """Each channel's distance from its mean, scaled."""
    check_rank(images, "the images", 3)

    def adjusted(x: Value) -> Value:
        centre = mean(x, [x.rank - 3, x.rank - 2])
        return (x - centre) * cast(scalar_of(contrast_factor, "the factor"), x.dtype) + centre

    return widely(adjusted, images)


def _three_channels(images: Value) -> Value:
    if not images.rank or not images.dtype.is_float:
        raise GeError(f"the images must be floats with three channels, not {images.type}")
    return conform(images, (*images.shape[:-1], 3), "the images")


@operator(domain="tf")
def RGBToHSV(images: Value) -> Value:
    """Hue, saturation and value, each from 0 to 1."""
    red, green, blue = (pick(_three_channels(images), -1, place) for place in range(3))
    value = p.maximum(p.maximum(red, green), blue)
    spread = value - p.minimum(p.minimum(red, green), blue)
    unit = 1 / (spread * 6)
    hue = p.select(p.eq(green, value), unit * (blue - red) + 2 / 6, unit * (red - green) + 4 / 6)
    hue = p.select(spread > 0, p.select(p.eq(red, value), unit * (green - blue), hue), 0)
    return stack([p.select(hue < 0, hue + 1, hue), p.select(value > 0, spread / value, 0), value], red.rank)


@operator(domain="tf")
def HSVToRGB(images: Value) -> Value:
    """The inverse of RGBToHSV."""
    hue, saturation, value = (pick(_three_channels(images), -1, place) for place in range(3))
    pure = [p.abs_(hue * 6 - 3) - 1, 2 - p.abs_(hue * 6 - 2), 2 - p.abs_(hue * 6 - 4)]
    return stack([(1 - saturation + saturation * clamp(part, 0, 1)) * value for part in pure], hue.rank)


def _with_hsv(images: Value, place: int, change: Callable[[Value], Value]) -> Value:
    def adjusted(x: Value) -> Value:
        hsv = RGBToHSV(x)
        is_chosen = p.eq(p.iota(size=3), place)
        return HSVToRGB(p.select(is_chosen, change(slice_axis(hsv, -1, place, 1)), hsv))

    return widely(adjusted, images)


@operator(domain="tf")
def AdjustHue(images: Value, delta: Value) -> Value:
    """RGB images with their hue turned."""
    return _with_hsv(images, 0, lambda hue: floor_remainder(hue + scalar_of(delta, "delta"), _real(1)))


@operator(domain="tf")
def AdjustSaturation(images: Value, scale: Value) -> Value:
    """RGB images with their saturation scaled."""
    return _with_hsv(images, 1, lambda saturation: clamp(saturation * scalar_of(scale, "the scale"), 0, 1))
