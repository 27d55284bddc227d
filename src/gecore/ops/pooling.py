"""Pools over windows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gecore.ir.graph import Value
from gecore.ir.symbolic import minimum, product
from gecore.ops import primitives as p
from gecore.ops.arrays import cast, channel_axis, check_choice, check_rank, full, mean, reduce, widely, widened
from gecore.ops.declaration import operator
from gecore.ops.windows import Window, channels_first, pad_pairs, rearranged, spatial_entries


def overhanging(window: Window, ceil_mode: bool) -> Window:
    """With `ceil_mode`, padding for a last window that hangs over the end, if it starts before the padding does."""
    if not ceil_mode:
        return window
    along_axes = zip(window.pads, window.strides, window.reaches, strict=True)
    return replace(window, pads=[(a, minimum(b + stride - 1, reach - 1)) for (a, b), stride, reach in along_axes])


def pool(x: Value, reducer: p.Reducer, window: Window) -> Value:
    """Each window of x [batch, channels, spatial...], reduced."""
    return p.window(
        x, reducer=reducer, sizes=window.sizes, strides=window.strides, pads=window.pads, dilations=window.dilations
    )


def average_pool(x: Value, window: Window, ceil_mode: bool, counts_padding: bool) -> Value:
    """The mean of each window. What hangs over the end of the padding never counts."""
    wide, covering = widened(x), overhanging(window, ceil_mode)
    sums = pool(wide, "add", covering)
    extents, uncounted = x.shape[2:], covering.pads
    if counts_padding:
        extents = tuple(extent + a + b for extent, (a, b) in zip(extents, window.pads, strict=True))
        uncounted = [(0, new[1] - old[1]) for old, new in zip(window.pads, covering.pads, strict=True)]
        # A window that would start in the padding is dropped, which leaves less padding than was declared.
        extents = tuple(extent + minimum(more, 0) for extent, (_, more) in zip(extents, uncounted, strict=True))
        uncounted = [(0, more - minimum(more, 0)) for _, more in uncounted]
    if all(pair == (0, 0) for pair in uncounted):
        return cast(sums * (1 / p.scalar(product(window.sizes), wide.dtype)), x.dtype)
    counts = pool(full((1, 1, *extents), 1, wide.dtype), "add", replace(window, pads=uncounted))
    return cast(sums * (1 / counts), x.dtype)


def _window(
    x: Value, ksize: Sequence[int], strides: Sequence[int], padding_mode: str, pads: Sequence[int], data_format: str
) -> Window:
    check_choice("padding_mode", padding_mode, ("CALCULATED", "SAME", "VALID"))
    sizes, strides = spatial_entries(ksize, data_format, "ksize"), spatial_entries(strides, data_format, "strides")
    window = Window(sizes, strides, (1, 1), pad_pairs(pads if padding_mode == "CALCULATED" else (0, 0, 0, 0), 2))
    return window.padded_same(x.shape[2:]) if padding_mode == "SAME" else window


@operator()
def MaxPoolV3(
    x: Value,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding_mode: str = "CALCULATED",
    pads: Sequence[int] = (0, 0, 0, 0),
    data_format: str = "NCHW",
    global_pooling: bool = False,
    ceil_mode: bool = False,
) -> Value:
    """The maximum of each window over two axes. Padding never wins."""
    x = rearranged(x, data_format, channels_first(data_format, 4))
    if global_pooling:
        return rearranged(reduce(x, "max", (2, 3)), "NCHW", data_format)
    window = _window(x, ksize, strides, padding_mode, pads, data_format)
    y = pool(x, "max", overhanging(window, ceil_mode and padding_mode == "CALCULATED"))
    return rearranged(y, "NCHW", data_format)


@operator()
def AvgPoolV2(
    x: Value,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding_mode: str = "CALCULATED",
    pads: Sequence[int] = (0, 0, 0, 0),
    data_format: str = "NCHW",
    global_pooling: bool = False,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: int = 0,
) -> Value:
    """The mean of each window over two axes. With `exclusive`, padding does not count."""
    x = rearranged(x, data_format, channels_first(data_format, 4))
    if global_pooling:
        y = widely(lambda x: reduce(x, "add", (2, 3)) / (divisor_override or product(x.shape[2:])), x)
        return rearranged(y, "NCHW", data_format)
    window = _window(x, ksize, strides, padding_mode, pads, data_format)
    ceil_mode = ceil_mode and padding_mode == "CALCULATED"
    if divisor_override:
        y = widely(lambda x: pool(x, "add", overhanging(window, ceil_mode)) * (1 / divisor_override), x)
    else:
        y = average_pool(x, window, ceil_mode, counts_padding=not exclusive)
    return rearranged(y, "NCHW", data_format)


@operator()
def MaxPool(
    x: Value, *, ksize: Sequence[int], strides: Sequence[int], padding: str, data_format: str = "NHWC"
) -> Value:
    """MaxPoolV3 with TensorFlow's padding, "SAME" or "VALID"."""
    check_choice("padding", padding, ("SAME", "VALID"))
    return MaxPoolV3(x, ksize=ksize, strides=strides, padding_mode=padding, data_format=data_format)


@operator()
def AvgPool(
    x: Value, *, ksize: Sequence[int], strides: Sequence[int], padding: str, data_format: str = "NHWC"
) -> Value:
    """AvgPoolV2 with TensorFlow's padding, "SAME" or "VALID", which does not count."""
    check_choice("padding", padding, ("SAME", "VALID"))
    return AvgPoolV2(x, ksize=ksize, strides=strides, padding_mode=padding, data_format=data_format)


@operator()
def GlobalAveragePool(x: Value, *, data_format: str = "NCHW") -> Value:
    """The mean over the axes that are neither the batch nor the channels. They are kept."""
    check_rank(x, "the input", 2)
    channels = channel_axis(data_format, x.rank)
    return widely(lambda x: mean(x, [axis for axis in range(1, x.rank) if axis != channels]), x)
