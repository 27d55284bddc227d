"""Resizing by interpolation, one axis after another."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from gecore.errors import GeError
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim
from gecore.ops import primitives as p
from gecore.ops.arrays import (
    along,
    broadcast_to,
    cast,
    check_choice,
    check_length,
    check_rank,
    clamp,
    conform,
    is_number,
    pick,
    reduce,
    reshape,
    take,
    widened,
    with_axes,
    without_axes,
)
from gecore.ops.declaration import operator, require
from gecore.ops.known import dims_of

_CENTRED = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
_TRANSFORMS = (*_CENTRED, "align_corners", "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize")


@dataclass(frozen=True)
class Sampling:
    """How values are read between the input's places. The names of the choices are ONNX's."""

    mode: str
    transform: str
    nearest_mode: str
    cubic_coeff_a: float
    exclude_outside: bool
    extrapolation_value: float
    antialias: bool = False

    def __post_init__(self) -> None:
        check_choice("mode", self.mode, ("nearest", "linear", "cubic"))
        check_choice("coordinate_transformation_mode", self.transform, _TRANSFORMS)
        check_choice("nearest_mode", self.nearest_mode, ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"))


@dataclass(frozen=True)
class _Stretch:
    """What happens to one axis. The tensors are float32 scalars; `crop` is the part that is read, from 0 to 1."""

    axis: int
    extent: Dim
    size: Dim
    scale: Value
    factor: int | None  # the scale, where it is a known whole number
    crop: tuple[Value, Value] | None


def _real(size: Dim) -> Value:
    return p.scalar(size, DType.F32)


def cubic_weight(distance: Value, a: float) -> Value:
    """The weight of a neighbour in cubic interpolation, by Keys's kernel."""
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return p.select(distance <= 1, near, p.select(distance < 2, far, 0))


def _positions(stretch: _Stretch, transform: str) -> Value:
    """Where on the input's axis each result lies. In float32, because exporters' ties are those of float32."""
    place, extent, size = cast(p.iota(size=stretch.size), DType.F32), _real(stretch.extent), _real(stretch.size)
    if transform == "asymmetric":
        return place / stretch.scale
    if transform == "tf_half_pixel_for_nn":
        return (place + 0.5) / stretch.scale
    if transform == "align_corners":
        return place * (extent - 1) / p.maximum(size - 1, 1)
    if stretch.crop is not None:
        start, end = stretch.crop
        spread = start * (extent - 1) + place * (end - start) * (extent - 1) / (size - 1)
        return p.select(size > 1, spread, (start + end) * 0.5 * (extent - 1))
    if transform == "half_pixel_symmetric":
        return (place - (size - 1) / 2) / stretch.scale + (extent - 1) / 2
    centred = (place + 0.5) / stretch.scale - 0.5
    return p.select(size > 1, centred, 0) if transform == "pytorch_half_pixel" else centred


def _nearest(position: Value, nearest_mode: str) -> Value:
    below = p.floor(position)
    threshold = 0.5 if nearest_mode.startswith("round") else 0
    if nearest_mode == "floor":
        return below
    goes_up = position - below >= threshold if nearest_mode == "round_prefer_ceil" else position - below > threshold
    return p.select(goes_up, below + 1, below)


def _repeats(sampling: Sampling) -> bool:
    """Whether a whole factor just repeats each element."""
    if sampling.mode != "nearest":
        return False
    if sampling.nearest_mode == "floor":
        return sampling.transform in ("asymmetric", "tf_half_pixel_for_nn")
    return sampling.nearest_mode != "ceil" and sampling.transform in _CENTRED


def _interpolate(x: Value, stretch: _Stretch, position: Value, sampling: Sampling) -> Value:
    axis = stretch.axis
    radius: Dim = 1 if sampling.mode == "linear" else 2
    # Antialiasing widens the filter by as much as the axis shrinks.
    narrowing = p.minimum(stretch.scale, 1) if sampling.antialias else _real(1)
    if sampling.antialias:
        (radius,) = dims_of(cast(p.ceil(_real(radius) / narrowing), DType.I64), "the filter's radius", 1)
    position = with_axes(position, [1])
    neighbours = p.floor(position) + cast(p.iota(size=2 * radius) + (1 - radius), DType.F32)  # [size, taps]
    distance = p.abs_(neighbours - position) * narrowing
    weights = (
        p.maximum(1 - distance, 0) if sampling.mode == "linear" else cubic_weight(distance, sampling.cubic_coeff_a)
    )
    if sampling.exclude_outside:
        weights = p.select((neighbours >= 0) & (neighbours < stretch.extent), weights, 0)
    if sampling.exclude_outside or sampling.antialias:
        weights = weights / reduce(weights, "add", [1])
    indices, weights = clamp(cast(neighbours, DType.I64), 0, stretch.extent - 1), cast(weights, x.dtype)
    if not isinstance(radius, int) or radius > 2:
        weighted = take(x, indices, axis) * with_axes(weights, range(2, x.rank - axis + 1))
        return without_axes(reduce(weighted, "add", [axis + 1]), [axis + 1])
    taps = range(2 * radius)
    terms = [take(x, pick(indices, 1, tap), axis) * along(pick(weights, 1, tap), axis, x.rank) for tap in taps]
    return functools.reduce(p.add, terms)


def _repeated(x: Value, axis: int, factor: int) -> Value:
    before, extent, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    copies = broadcast_to(with_axes(x, [axis + 1]), (*before, extent, factor, *after))
    return reshape(copies, (*before, extent * factor, *after))


def _resize_axis(x: Value, stretch: _Stretch, sampling: Sampling) -> Value:
    axis = stretch.axis
    if stretch.factor is not None and _repeats(sampling):
        return _repeated(x, axis, stretch.factor)
    position = _positions(stretch, sampling.transform)
    if sampling.mode != "nearest":
        return _interpolate(x, stretch, position, sampling)
    return take(x, clamp(cast(_nearest(position, sampling.nearest_mode), DType.I64), 0, stretch.extent - 1), axis)


def _by_scale(extent: Dim, scale: Value) -> tuple[Dim, int | None]:
    if scale.constant is not None:
        if not 0 < float(scale.constant) <= symbolic.DIM_LIMIT:
            raise GeError(f"a scale must be positive, not {scale.constant}")
        # With a small power of two as the denominator, float32 gives just this product.
        numerator, denominator = float(scale.constant).as_integer_ratio()
        if denominator <= 64:
            return extent * numerator // denominator, numerator if denominator == 1 else None
    return dims_of(cast(_real(extent) * scale, DType.I64), "the new size")[0], None


def _whole_ratio(size: Dim, extent: Dim) -> int | None:
    ratio = 1 if size == extent else None if extent == 0 else size // extent
    return ratio if isinstance(ratio, int) and ratio * extent == size else None


def _stretches(
    x: Value, axes: Sequence[int], roi: Value | None, scales: Value | None, sizes: Value | None, aspect: str
) -> list[_Stretch]:
    extents, count = [x.shape[axis] for axis in axes], len(axes)
    crops: Sequence[tuple[Value, Value] | None] = [None] * count
    if roi is not None:
        roi = cast(conform(roi, [2 * count], "roi"), DType.F32)
        crops = [(pick(roi, 0, place), pick(roi, 0, count + place)) for place in range(count)]
    if scales is not None and sizes is None:
        ratios = [pick(cast(conform(scales, [count], "the scales"), DType.F32), 0, place) for place in range(count)]
        targets = list(map(_by_scale, extents, ratios))
    elif sizes is not None and scales is None:
        wanted = dims_of(sizes, "the sizes")
        check_length(wanted, "the sizes", count)
        ratios = [_real(size) / _real(extent) for size, extent in zip(wanted, extents, strict=True)]
        targets = [(size, _whole_ratio(size, extent)) for size, extent in zip(wanted, extents, strict=True)]
        if aspect != "stretch" and ratios:
            ratios = [functools.reduce(p.minimum if aspect == "not_larger" else p.maximum, ratios)] * count
            rounded = [cast(ratios[0] * _real(extent) + 0.5, DType.I64) for extent in extents]
            targets = [(dims_of(size, "the new size")[0], None) for size in rounded]
    else:
        raise GeError("give either scales or sizes")
    along_axes = zip(axes, extents, targets, ratios, crops, strict=True)
    return [
        _Stretch(axis, extent, size, ratio, factor, crop) for axis, extent, (size, factor), ratio, crop in along_axes
    ]


def resize(
    x: Value,
    axes: Sequence[int],
    roi: Value | None,
    scales: Value | None,
    sizes: Value | None,
    sampling: Sampling,
    aspect: str = "stretch",
) -> Value:
    """x with new sizes along some axes. An empty tensor counts as one that is left out."""
    check_choice("keep_aspect_ratio_policy", aspect, ("stretch", "not_larger", "not_smaller"))
    roi, scales, sizes = (None if given is None or given.type.size == 0 else given for given in (roi, scales, sizes))
    if sampling.transform != "tf_crop_and_resize":
        roi = None
    elif roi is None:
        raise GeError("tf_crop_and_resize needs a roi")
    stretches = [
        stretch
        for stretch in _stretches(x, axes, roi, scales, sizes, aspect)
        if stretch.factor != 1 or (stretch.crop and not all(map(is_number, stretch.crop, (0, 1))))
    ]
    y = x
    if sampling.mode != "nearest" and stretches:
        y = widened(x) if x.dtype.is_float else cast(x, DType.F32)
    # The last axis goes first, while the tensor is small: only there does a gather read single elements.
    for stretch in reversed(stretches):
        require(0, "<=", stretch.size, "a size cannot be negative")
        y = _resize_axis(y, stretch, sampling)
    for stretch in stretches if roi is not None else ():
        position = along(_positions(stretch, sampling.transform), stretch.axis, x.rank)
        outside = cast(p.scalar(sampling.extrapolation_value, DType.F64), y.dtype)
        y = p.select((position < 0) | (position > stretch.extent - 1), outside, y)
    return cast(p.rint(y) if y.dtype.is_float and not x.dtype.is_float else y, x.dtype)


@operator()
def Resize(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    """x with a new size along each axis, given as a scale or outright. As in ONNX's opset 13."""
    sampling = Sampling(
        mode, coordinate_transformation_mode, nearest_mode, cubic_coeff_a, bool(exclude_outside), extrapolation_value
    )
    return resize(x, range(x.rank), roi, scales, sizes, sampling)


def _image_axes(x: Value, data_format: str, align_corners: bool, half_pixel_centers: bool) -> list[int]:
    if align_corners and half_pixel_centers:
        raise GeError("align_corners and half_pixel_centers cannot both be set")
    check_choice("data_format", data_format, ("NHWC", "NCHW"))
    check_rank(x, "the images", 4, 4)
    return [data_format.index(letter) for letter in "HW"]


@operator()
def ResizeBilinearV2(
    x: Value,
    size: Value,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
    dtype: DType = DType.F32,
    data_format: str = "NHWC",
) -> Value:
    """Images at the size [height, width], by linear interpolation as in TensorFlow. The result has the type `dtype`."""
    axes = _image_axes(x, data_format, align_corners, half_pixel_centers)
    transform = "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"
    wide = widened(x) if x.dtype.is_float else cast(x, DType.F32)
    return cast(resize(wide, axes, None, None, size, Sampling("linear", transform, "floor", 0, False, 0)), dtype)


@operator()
def ResizeNearestNeighborV2(
    x: Value,
    size: Value,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
    scales: Sequence[float] = (0.0, 0.0),
    data_format: str = "NHWC",
) -> Value:
    """Images at the size [height, width], by copying pixels. A positive scale stands in for the ratio of the sizes."""
    axes, sizes = _image_axes(x, data_format, align_corners, half_pixel_centers), dims_of(size, "the size")
    check_length(sizes, "the size", 2)
    check_length(scales, "scales", 2)
    if min(scales) < 0 or (align_corners and any(scales)):
        raise GeError(f"scales is {list(scales)}, but cannot be negative, nor be given with align_corners")
    for axis, new, scale in reversed(list(zip(axes, sizes, scales, strict=True))):
        extent, place = x.shape[axis], cast(p.iota(size=new), DType.F32)
        factor = _whole_ratio(new, extent)
        if factor is not None and not align_corners and scale in (0, factor):
            x = _repeated(x, axis, factor)
            continue
        # TensorFlow multiplies by the step where ONNX divides by the scale, and float32 rounds them differently.
        if align_corners:
            position = place * (_real(extent - 1) / p.maximum(_real(new - 1), 1)) + 0.5
        else:
            position = (place + 0.5 * half_pixel_centers) * (1 / scale if scale else _real(extent) / _real(new))
        x = take(x, p.minimum(cast(position, DType.I64), extent - 1), axis)
    return x
