"""Convolutions and their gradients."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from gecore.frontends.torch.converters.operands import static_sizes
from gecore.frontends.torch.registry import aten
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim
from gecore.ops import primitives as p
from gecore.ops.arrays import flattened, move_axis, reduce, reshape, stack, static_size, widened
from gecore.ops.convolution import Conv2D, convolve, convolve_transposed, filter_sizes, transposed_extents
from gecore.ops.slicing import pad
from gecore.ops.windows import Window


def _window(w: Value, strides: Sequence[Dim], padding: Sequence[Dim], dilations: Sequence[Dim]) -> Window:
    count = w.rank - 2
    pads = [(width, width) for width in padding] * (count if len(padding) == 1 else 1)
    steps = static_sizes(strides, count, "a stride"), static_sizes(dilations, count, "a dilation")
    return Window(filter_sizes(w), *steps, pads)


@aten("convolution")
def _convolution(
    x: Value,
    w: Value,
    bias: Value | None,
    strides: Sequence[Dim],
    padding: Sequence[Dim],
    dilations: Sequence[Dim],
    transposed: bool,
    output_padding: Sequence[Dim],
    groups: Dim,
) -> Value:
    window, groups = _window(w, strides, padding, dilations), static_size(groups, "the number of groups")
    if transposed:
        extents = transposed_extents(x, window, static_sizes(output_padding, w.rank - 2, "the output padding"))
        return convolve_transposed(x, w, bias, window, groups, extents)
    if x.rank != 4 or not all(isinstance(width, int) for width in padding):
        return convolve(x, w, bias, window, groups)
    return Conv2D(
        x,
        w,
        bias,
        strides=(1, 1, *window.strides),
        pads=[static_size(width, "the padding") for pair in window.pads for width in pair],
        dilations=(1, 1, *window.dilations),
        groups=groups,
        data_format="NCHW",
        filter_format="NCHW",
    )


def _filter_gradient(x: Value, gradient: Value, window: Window, groups: int) -> Value:
    """A convolution too: the batch is summed over as channels are, and strides and dilations change places."""
    batch, channels, *extents = x.shape
    if channels == gradient.shape[1] == groups:
        return _depthwise_filter_gradient(x, gradient, window)
    by_group = move_axis(reshape(x, (batch, groups, channels // groups, *extents)), 0, 2)
    images = reshape(move_axis(by_group, 1, 0), (channels // groups, groups * batch, *extents))
    filters = move_axis(gradient, 0, 1)
    sums = p.conv(images, filters, strides=window.dilations, pads=window.pads, dilations=window.strides, groups=groups)
    sizes = (*sums.shape[:2], *window.sizes)
    return move_axis(p.slice_(sums, starts=[0] * x.rank, steps=[1] * x.rank, sizes=sizes), 0, 1)


def _depthwise_filter_gradient(x: Value, gradient: Value, window: Window) -> Value:
    """Each group would be a product of one column, so sum each tap's products instead."""
    x, gradient = pad(widened(x), [(0, 0), (0, 0), *window.pads], "constant", None), widened(gradient)
    sums = []
    for tap in itertools.product(*(range(0, reach, step) for reach, step in zip(window.reaches, window.dilations))):
        seen = p.slice_(x, starts=(0, 0, *tap), steps=(1, 1, *window.strides), sizes=gradient.shape)
        sums.append(flattened(reduce(seen * gradient, "add", [0, *range(2, x.rank)])))
    return reshape(stack(sums, 1), (x.shape[1], 1, *window.sizes))


@aten("convolution_backward")
def _convolution_backward(
    gradient: Value,
    x: Value,
    w: Value,
    bias_sizes: object,
    strides: Sequence[Dim],
    padding: Sequence[Dim],
    dilations: Sequence[Dim],
    transposed: bool,
    output_padding: Sequence[Dim],
    groups: Dim,
    wanted: Sequence[bool],
) -> list[Value | None]:
    window, count = _window(w, strides, padding, dilations), static_size(groups, "the number of groups")

    def of_input() -> Value:
        if not transposed:
            return convolve_transposed(gradient, w, None, window, count, x.shape[2:])
        # An output padding as large as the stride leaves room for one more window.
        return p.slice_(
            convolve(gradient, w, None, window, count), starts=[0] * x.rank, steps=[1] * x.rank, sizes=x.shape
        )

    def of_filter() -> Value:
        return _filter_gradient(*((gradient, x) if transposed else (x, gradient)), window, count)

    def of_bias() -> Value:
        return flattened(reduce(widened(gradient), "add", [0, *range(2, x.rank)]))

    return [compute() if is_wanted else None for compute, is_wanted in zip((of_input, of_filter, of_bias), wanted)]
