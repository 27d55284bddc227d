"""Convolutions, pools and patches with TensorFlow's padding, over any number of axes."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence

from gecore import limits
from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim, maximum
from gecore.ops import primitives as p
from gecore.ops.arrays import (
    cast,
    check_choice,
    check_length,
    check_rank,
    concat,
    conform,
    move_axis,
    pick,
    reshape,
    slice_axis,
    static_size,
    transpose,
    widely,
)
from gecore.ops.convolution import convolve, convolve_transposed, filter_sizes
from gecore.ops.declaration import operator, require
from gecore.ops.known import dims_of
from gecore.ops.pooling import average_pool, pool
from gecore.ops.windows import Window, channels_first, rearranged, spatial_entries

Ints = Sequence[int]


def window_of(
    extents: Sequence[Dim], sizes: Ints, strides: Ints, dilations: Ints, padding: str, explicit: Ints, layout: str
) -> Window:
    """The window that TensorFlow's attributes describe, each with an entry or a pair for every axis of the layout."""
    check_choice("padding", padding, ("SAME", "VALID", "EXPLICIT"))
    pads: list[tuple[Dim, Dim]] = [(0, 0)] * len(sizes)
    if padding == "EXPLICIT":
        check_length(explicit, "explicit_paddings", 2 * len(layout))
        pads = [pair for pair, letter in zip(zip(explicit[::2], explicit[1::2]), layout) if letter not in "NC"]
    dilations = spatial_entries(dilations or [1] * len(layout), layout, "dilations")
    window = Window(sizes, spatial_entries(strides, layout, "strides"), dilations, pads)
    return window.padded_same(extents) if padding == "SAME" else window


def _channels_first(x: Value, layout: str) -> tuple[Value, str]:
    wanted = channels_first(layout, x.rank)
    return rearranged(x, layout, wanted), wanted


def _filter(filter: Value, rank: int, depthwise: bool) -> Value:
    """A filter [window..., in, out] as [out, in, window...]."""
    check_rank(filter, "the filter", rank, rank)
    if depthwise:
        filter = reshape(filter, (*filter.shape[:-2], 1, filter.shape[-2] * filter.shape[-1]))
    return transpose(filter, [rank - 1, rank - 2, *range(rank - 2)])


def group_count(channels: Dim, filter: Value, depthwise: bool) -> int:
    """TensorFlow has no attribute for groups: the filter just takes fewer channels than there are."""
    taken = filter.shape[-2]
    if depthwise:
        return static_size(taken, "the filter's channels")
    return max(channels // taken, 1) if isinstance(channels, int) and isinstance(taken, int) and taken else 1


@operator(domain="tf")
def Conv(
    input: Value,
    filter: Value,
    *,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints = (),
    data_format: str,
    dilations: Ints = (),
    depthwise: bool = False,
) -> Value:
    """Conv2D, Conv3D or DepthwiseConv2dNative."""
    x, layout = _channels_first(input, data_format)
    w = _filter(filter, x.rank, depthwise)
    window = window_of(x.shape[2:], filter_sizes(w), strides, dilations, padding, explicit_paddings, data_format)
    return rearranged(convolve(x, w, None, window, group_count(x.shape[1], filter, depthwise)), layout, data_format)


@operator(domain="tf")
def ConvBackpropInput(
    input_sizes: Value,
    filter: Value,
    out_backprop: Value,
    *,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints = (),
    data_format: str,
    dilations: Ints = (),
    depthwise: bool = False,
) -> Value:
    """The transpose of Conv. `input_sizes` is the shape of the result, or only its spatial sizes."""
    x, layout = _channels_first(out_backprop, data_format)
    w, given = _filter(filter, x.rank, depthwise), dims_of(input_sizes, "input_sizes")
    if len(given) == x.rank - 2:
        sizes = [x.shape[0], filter.shape[-2], *given]
    else:
        check_length(given, "input_sizes", x.rank)
        sizes = [given[data_format.index(letter)] for letter in layout]
    window = window_of(sizes[2:], filter_sizes(w), strides, dilations, padding, explicit_paddings, data_format)
    for size, steps, stride, reach, pads in zip(sizes[2:], x.shape[2:], window.strides, window.reaches, window.pads):
        reason = "a convolution of a tensor of input_sizes would not have the input's size"
        require((size + sum(pads) - reach) // stride + 1, "==", steps, reason)
    y = convolve_transposed(x, w, None, window, group_count(sizes[1], filter, depthwise), sizes[2:])
    for size, wanted in zip(y.shape[:2], sizes):
        require(size, "==", wanted, "input_sizes must have the input's batch and the filter's channels")
    return rearranged(y, layout, data_format)


@operator(domain="tf")
def Pool(
    input: Value, *, ksize: Ints, strides: Ints, padding: str, explicit_paddings: Ints = (), data_format: str, kind: str
) -> Value:
    """The "max" or the "mean" of each window, over two or three axes. Padding does not count."""
    check_choice("kind", kind, ("max", "mean"))
    x, layout = _channels_first(input, data_format)
    sizes = spatial_entries(ksize, data_format, "ksize")
    window = window_of(x.shape[2:], sizes, strides, (), padding, explicit_paddings, data_format)
    y = pool(x, "max", window) if kind == "max" else average_pool(x, window, ceil_mode=False, counts_padding=False)
    return rearranged(y, layout, data_format)


def _taps(images: Value, sizes: Ints, strides: Ints, rates: Ints, padding: str, fill: float) -> Iterator[Value]:
    """For each place in the window, row by row, the pixel there of every window of images [N, H, W, C]."""
    check_rank(images, "the images", 4, 4)
    window = window_of(images.shape[1:3], sizes, strides, rates, padding, (), "NHWC")
    limits.check_nodes(16 * sizes[0] * sizes[1])
    x = p.pad(images, p.scalar(fill, images.dtype), widths=[(0, 0), *window.pads, (0, 0)])
    counts = [
        maximum((size - reach) // by + 1, 0) for size, reach, by in zip(x.shape[1:], window.reaches, window.strides)
    ]
    for tap in itertools.product(*map(range, sizes)):
        y = x
        for place in range(2):
            y = slice_axis(y, 1 + place, tap[place] * window.dilations[place], counts[place], window.strides[place])
        yield y


@operator(domain="tf")
def ExtractImagePatches(images: Value, *, ksizes: Ints, strides: Ints, rates: Ints, padding: str) -> Value:
    """Each window of the images, flattened into the channels."""
    sizes = spatial_entries(ksizes, "NHWC", "ksizes")
    if tuple(ksizes) != tuple(strides) or set(rates) != {1} or padding != "VALID" or min(sizes) < 1:
        return concat(list(_taps(images, sizes, strides, rates, padding, 0)), 3)
    # Patches that tile the image, as a vision transformer's do, are only a view.
    check_rank(images, "the images", 4, 4)
    (batch, height, width, channels), (tall, wide) = images.shape, sizes
    rows, columns = height // tall, width // wide
    x = slice_axis(slice_axis(images, 1, 0, rows * tall), 2, 0, columns * wide)
    x = move_axis(reshape(x, (batch, rows, tall, columns, wide * channels)), 3, 2)
    return reshape(x, (batch, rows, columns, tall * wide * channels))


@operator(domain="tf")
def Dilation2D(input: Value, filter: Value, *, strides: Ints, rates: Ints, padding: str) -> Value:
    """The maximum of each window plus the filter [height, width, channels]."""
    check_rank(filter, "the filter", 3, 3)
    sizes = [static_size(size, "the filter's window") for size in filter.shape[:2]]
    if not input.dtype.is_float:
        raise GeError(f"this needs floating-point numbers, not {input.dtype}")
    weights = reshape(
        conform(filter, (*sizes, *input.shape[-1:]), "the filter"), (sizes[0] * sizes[1], input.shape[-1])
    )
    taps = _taps(input, sizes, strides, rates, padding, input.dtype.lowest)
    return functools.reduce(p.maximum, (tap + pick(weights, 0, place) for place, tap in enumerate(taps)))


@operator("output argmax", domain="tf")
def MaxPoolWithArgmax(
    input: Value,
    *,
    ksize: Ints,
    strides: Ints,
    Targmax: DType = DType.I64,
    padding: str,
    include_batch_in_index: bool = False,
) -> tuple[Value, Value]:
    """Each window's maximum, and the flat place in its image, or in the batch, where that first comes."""
    y = Pool(input, ksize=ksize, strides=strides, padding=padding, data_format="NHWC", kind="max")
    numbers = reshape(p.iota(size=input.type.size), input.shape)
    numbers = numbers if include_batch_in_index else slice_axis(numbers, 0, 0, 1)
    sizes, nowhere = spatial_entries(ksize, "NHWC", "ksize"), DType.I64.highest
    taps = _taps(input, sizes, strides, (), padding, input.dtype.lowest)
    places = _taps(numbers, sizes, strides, (), padding, nowhere)
    first = functools.reduce(p.minimum, (p.select(tap < y, nowhere, place) for tap, place in zip(taps, places)))
    return y, cast(first, Targmax)


@operator(domain="tf")
def LRN(input: Value, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5) -> Value:
    """x / (bias + alpha * the sum of the squares of the neighbouring channels) ** beta."""
    check_rank(input, "the input", 4, 4)
    radius = min(depth_radius, input.shape[3]) if isinstance(input.shape[3], int) else depth_radius
    window = Window([2 * radius + 1], [1], [1], [(radius, radius)])

    def normalised(x: Value) -> Value:
        lines = reshape(x * x, (x.shape[0], x.shape[1] * x.shape[2], x.shape[3]))
        return x * p.pow_(reshape(pool(lines, "add", window), x.shape) * alpha + bias, -beta)

    return widely(normalised, input)
