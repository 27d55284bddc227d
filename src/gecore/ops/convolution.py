"""Convolutions and their transposes.

GE reads a convolution's layouts from its tensor descriptors. Here `data_format` and `filter_format` carry them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gecore.errors import GeError
from gecore.ir import symbolic
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim, product
from gecore.ops import primitives as p
from gecore.ops.arrays import (
    broadcast_to,
    check_choice,
    check_length,
    conform,
    flattened,
    flip,
    pad_axis,
    per_channel,
    reshape,
    slice_axis,
    static_size,
    transpose,
    with_axes,
    without_axes,
)
from gecore.ops.declaration import operator, require
from gecore.ops.known import dims_of
from gecore.ops.products import as_bias, as_factor, refuse_offsets
from gecore.ops.windows import Window, channels_first, pad_pairs, rearranged, spatial_entries


def filter_sizes(w: Value) -> list[int]:
    """The window of a filter [out, in, window...]."""
    return [static_size(size, "the filter's window") for size in w.shape[2:]]


def convolve(x: Value, w: Value, bias: Value | None, window: Window, groups: int) -> Value:
    """Correlate x [batch, in, spatial...] with w [out, in / groups, window...], and add a bias."""
    if x.rank == 4 and x.shape[2] == w.shape[2] == 1 != x.shape[3] and window.pads[0] == (0, 0):
        # GE writes a convolution over one axis as one over a single row. These reshapes cancel those around it.
        line = Window(window.sizes[1:], window.strides[1:], window.dilations[1:], window.pads[1:])
        return with_axes(convolve(without_axes(x, [2]), without_axes(w, [2]), bias, line, groups), [2])
    y = p.conv(x, w, strides=window.strides, pads=window.pads, dilations=window.dilations, groups=groups)
    return y if bias is None else y + per_channel(as_bias(bias, y), y, 1, "the bias")


def transposed_extents(x: Value, window: Window, output_padding: Sequence[int]) -> list[Dim]:
    """The spatial sizes of a transposed convolution's result."""
    check_length(output_padding, "the output padding of the spatial axes", len(window.sizes))
    along_axes = zip(x.shape[2:], window.strides, window.reaches, window.pads, output_padding, strict=True)
    return [
        (extent - 1) * stride + reach - pads[0] - pads[1] + more for extent, stride, reach, pads, more in along_axes
    ]


def _split_by_phase(w: Value, axis: int, stride: int, dilation: int) -> Value:
    """A filter with one axis of its window split in two: the taps of a phase, backwards, and the phases."""
    before, size, after = w.shape[:axis], w.shape[axis], w.shape[axis + 1 :]
    if dilation > 1:
        spread = pad_axis(with_axes(w, [axis + 1]), axis + 1, 0, dilation - 1)
        w = slice_axis(reshape(spread, (*before, size * dilation, *after)), axis, 0, (size - 1) * dilation + 1)
    taps = symbolic.ceil_div(w.shape[axis], stride)
    w = pad_axis(w, axis, 0, taps * stride - w.shape[axis])
    return flip(reshape(w, (*before, taps, stride, *after)), axis)


def convolve_transposed(
    x: Value, w: Value, bias: Value | None, window: Window, groups: int, extents: Sequence[Dim]
) -> Value:
    """The transposed convolution of x with w [in, out / groups, window...], with these spatial sizes.

    The results at the places `stride * i + phase` are, for each phase, an ordinary convolution with every
    stride-th tap. So one convolution computes all phases as channels, and a view interleaves them.
    """
    reason = f"the filter {w.type} does not fit the input {x.type} in {groups} groups"
    if groups < 1:
        raise GeError(reason)
    require(w.shape[0], "==", x.shape[1], reason)
    require(w.shape[0] % groups, "==", 0, reason)
    count, strides, inner, outer = len(extents), window.strides, w.shape[0] // groups, w.shape[1]
    dilations = [dilation if stride == 1 else 1 for stride, dilation in zip(strides, window.dilations, strict=True)]
    for place in reversed(range(count)):
        w = _split_by_phase(w, 2 + place, strides[place], window.dilations[place] // dilations[place])
    w = reshape(w, (groups, inner, *w.shape[1:]))
    w = transpose(w, [0, *range(4, w.rank, 2), 2, 1, *range(3, w.rank, 2)])  # group, phases, out, in, taps
    w = reshape(w, (groups * product(strides) * outer, inner, *w.shape[-count:]))
    if bias is not None:
        bias = reshape(conform(bias, [groups * outer], "the bias"), (groups, 1, outer))
        bias = flattened(broadcast_to(bias, (groups, product(strides), outer)))

    phases = Window(filter_sizes(w), [1] * count, dilations, [(0, 0)] * count)
    pads, starts = [], []
    for place, (extent, stride, reach) in enumerate(zip(extents, strides, phases.reaches, strict=True)):
        require(0, "<=", extent, "the padding is larger than the result")
        cut = window.pads[place][0]
        before = symbolic.maximum(reach - 1 - cut // stride, 0)
        after = symbolic.maximum(symbolic.ceil_div(cut + extent, stride) - x.shape[2 + place], 0)
        pads.append((before, after))
        starts.append(cut - (reach - 1 - before) * stride)
    y = convolve(x, w, bias, replace(phases, pads=pads), groups)

    batch, steps = y.shape[0], y.shape[2:]
    y = reshape(y, (batch, groups, *strides, outer, *steps))
    y = transpose(y, [0, 1, 2 + count, *(axis for place in range(count) for axis in (3 + count + place, 2 + place))])
    y = reshape(y, (batch, groups * outer, *(step * stride for step, stride in zip(steps, strides, strict=True))))
    for place, (start, extent) in enumerate(zip(starts, extents, strict=True)):
        y = slice_axis(y, 2 + place, start, extent)
    return y


def _operands(
    x: Value,
    w: Value,
    strides: Sequence[int],
    pads: Sequence[int],
    dilations: Sequence[int],
    data_format: str,
    filter_format: str,
    rank: int,
) -> tuple[Value, Value, Window]:
    """The input and the filter with their channels first, and the window."""
    layout = channels_first(data_format, rank)
    check_choice("filter_format", filter_format, (layout, layout[2:] + "CN", "N" + layout[2:] + "C"))
    x, w = as_factor(x), rearranged(as_factor(w), filter_format, layout)
    strides = spatial_entries(strides, data_format, "strides")
    dilations = spatial_entries(dilations, data_format, "dilations")
    return rearranged(x, data_format, layout), w, Window(filter_sizes(w), strides, dilations, pad_pairs(pads, rank - 2))


@operator()
def Conv2D(
    x: Value,
    filter: Value,
    bias: Value | None = None,
    offset_w: Value | None = None,
    *,
    strides: Sequence[int],
    pads: Sequence[int],
    dilations: Sequence[int] = (1, 1, 1, 1),
    groups: int = 1,
    data_format: str = "NHWC",
    offset_x: int = 0,
    filter_format: str = "HWCN",
) -> Value:
    """A convolution over two axes. `pads` is [top, bottom, left, right]; a filter's N is its output channels."""
    refuse_offsets(offset_w, offset_x)
    x, w, window = _operands(x, filter, strides, pads, dilations, data_format, filter_format, 4)
    return rearranged(convolve(x, w, bias, window, groups), "NCHW", data_format)


@operator()
def Conv2DV2(
    x: Value,
    filter: Value,
    bias: Value | None = None,
    offset_w: Value | None = None,
    *,
    strides: Sequence[int],
    pads: Sequence[int] = (0, 0, 0, 0),
    dilations: Sequence[int] = (1, 1, 1, 1),
    groups: int = 1,
    data_format: str = "NCHW",
    offset_x: int = 0,
    pad_mode: str = "SPECIFIC",
    enable_hf32: bool = False,
    filter_format: str = "HWCN",
) -> Value:
    """Conv2D, whose `pads` count only if `pad_mode` is SPECIFIC. The SAME modes give ceil(size / stride) results."""
    refuse_offsets(offset_w, offset_x)
    check_choice("pad_mode", pad_mode, ("SPECIFIC", "VALID", "SAME", "SAME_UPPER", "SAME_LOWER"))
    pads = pads if pad_mode == "SPECIFIC" else (0, 0, 0, 0)
    x, w, window = _operands(x, filter, strides, pads, dilations, data_format, filter_format, 4)
    if pad_mode.startswith("SAME"):
        window = window.padded_same(x.shape[2:], more_before=pad_mode == "SAME_LOWER")
    return rearranged(convolve(x, w, bias, window, groups), "NCHW", data_format)


@operator()
def DepthwiseConv2D(
    x: Value,
    filter: Value,
    bias: Value | None = None,
    offset_w: Value | None = None,
    *,
    strides: Sequence[int],
    dilations: Sequence[int] = (1, 1, 1, 1),
    pads: Sequence[int],
    data_format: str = "NHWC",
    offset_x: int = 0,
    filter_format: str = "HWCN",
) -> Value:
    """Each channel, convolved on its own with N filters. A filter whose C is 1 lists those of all channels along N."""
    refuse_offsets(offset_w, offset_x)
    x, w, window = _operands(x, filter, strides, pads, dilations, data_format, filter_format, 4)
    channels = static_size(x.shape[1] if w.shape[1] == 1 else w.shape[1], "the number of channels")
    w = reshape(transpose(w, (1, 0, 2, 3)), (w.shape[0] * w.shape[1], 1, *w.shape[2:]))
    return rearranged(convolve(x, w, bias, window, channels), "NCHW", data_format)


@operator()
def Conv3D(
    x: Value,
    filter: Value,
    bias: Value | None = None,
    offset_w: Value | None = None,
    *,
    strides: Sequence[int],
    pads: Sequence[int],
    dilations: Sequence[int] = (1, 1, 1, 1, 1),
    groups: int = 1,
    data_format: str = "NDHWC",
    offset_x: int = 0,
    filter_format: str = "DHWCN",
) -> Value:
    """A convolution over three axes."""
    refuse_offsets(offset_w, offset_x)
    x, w, window = _operands(x, filter, strides, pads, dilations, data_format, filter_format, 5)
    return rearranged(convolve(x, w, bias, window, groups), "NCDHW", data_format)


@operator()
def Conv2DTranspose(
    input_size: Value,
    x: Value,
    filter: Value,
    bias: Value | None = None,
    offset_w: Value | None = None,
    *,
    strides: Sequence[int],
    pads: Sequence[int],
    dilations: Sequence[int] = (1, 1, 1, 1),
    groups: int = 1,
    data_format: str = "NHWC",
    output_padding: Sequence[int] = (0, 0, 0, 0),
    offset_x: int = 0,
    filter_format: str = "HWCN",
) -> Value:
    """The transpose of Conv2D with the same filter. `input_size` is the result's shape; a 0 in it is inferred."""
    refuse_offsets(offset_w, offset_x)
    x, w, window = _operands(x, filter, strides, pads, dilations, data_format, filter_format, 4)
    given = dims_of(input_size, "input_size")
    check_length(given, "input_size", 4)
    check_length(output_padding, "output_padding", 4)
    axes = [data_format.index(letter) for letter in "HW"]
    inferred = transposed_extents(x, window, [output_padding[axis] for axis in axes])
    extents = [size if given[axis] == 0 else given[axis] for axis, size in zip(axes, inferred, strict=True)]
    y = rearranged(convolve_transposed(x, w, bias, window, groups, extents), "NCHW", data_format)
    return conform(y, (size if wanted == 0 else wanted for size, wanted in zip(y.shape, given)), "by input_size, y")
