"""ONNX's convolutions and pools, at any rank and with padding that may follow a symbolic size."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gecore.errors import GeError
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim
from gecore.ops import primitives as p
from gecore.ops.arithmetic import is_nan
from gecore.ops.arrays import (
    cast,
    check_choice,
    check_length,
    check_rank,
    conform,
    flattened,
    full,
    pad_axis,
    per_channel,
    reduce,
    reshape,
    slice_axis,
    take,
    transpose,
    widened,
    with_axes,
    without_axes,
)
from gecore.ops.convolution import convolve, convolve_transposed, filter_sizes, transposed_extents
from gecore.ops.declaration import operator, require
from gecore.ops.known import dims_of
from gecore.ops.pooling import average_pool, overhanging, pool
from gecore.ops.products import matmul
from gecore.ops.windows import Window, halves

Ints = Sequence[int]


def window_of(
    x: Value, sizes: Ints, strides: Ints = (), dilations: Ints = (), pads: Ints = (), auto_pad: str = "NOTSET"
) -> Window:
    """The window that ONNX's attributes describe. Empty lists stand for their defaults."""
    check_choice("auto_pad", auto_pad, ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""))
    check_rank(x, "the input", 3)
    count = x.rank - 2
    check_length(sizes, f"the window for {x.type}", count)
    pads = pads if pads and auto_pad in ("NOTSET", "") else [0] * 2 * count
    check_length(pads, "pads", 2 * count)
    pairs = list(zip(pads[:count], pads[count:], strict=True))
    window = Window(sizes, strides or [1] * count, dilations or [1] * count, pairs)
    return window.padded_same(x.shape[2:], auto_pad == "SAME_LOWER") if auto_pad.startswith("SAME") else window


def _with_window(w: Value, kernel_shape: Ints) -> Value:
    """A filter, with the window that `kernel_shape` gives it, if that is not empty."""
    return conform(w, (*w.shape[:2], *kernel_shape), "by kernel_shape, the filter") if kernel_shape else w


def _unfolded(x: Value, taps: Sequence[Dim], counts: Sequence[Dim], steps: Window) -> Value:
    """So many windows of the padded x, as [batch, channels, places in a window..., windows...]."""
    for place, (size, count, stride, dilation) in enumerate(zip(taps, counts, steps.strides, steps.dilations)):
        places = with_axes(p.iota(size=size) * dilation, [1]) + with_axes(p.iota(size=count) * stride, [0])
        x = take(x, places, 2 + 2 * place)
    return transpose(x, [0, 1, *range(2, x.rank, 2), *range(3, x.rank, 2)])


def _convolve_unfolded(x: Value, w: Value, b: Value | None, steps: Window, auto_pad: str, groups: int) -> Value:
    """A convolution whose window has an open size, as one product with a copy of each window."""
    reason = f"the filter {w.type} does not fit the input {x.type} in {groups} groups"
    if groups < 1:
        raise GeError(reason)
    require(w.shape[0] % groups, "==", 0, reason)
    require(w.shape[1] * groups, "==", x.shape[1], reason)
    reaches = [(size - 1) * dilation + 1 for size, dilation in zip(w.shape[2:], steps.dilations, strict=True)]
    for axis, (stride, reach, pads) in enumerate(zip(steps.strides, reaches, steps.pads, strict=True), 2):
        if auto_pad.startswith("SAME"):
            total = (symbolic.ceil_div(x.shape[axis], stride) - 1) * stride + reach - x.shape[axis]
            pads = halves(symbolic.maximum(total, 0), auto_pad == "SAME_LOWER")
        x = pad_axis(x, axis, *pads)
        require(reach, "<=", x.shape[axis], "the window is larger than the padded input")
    sizes = [(extent - reach) // stride + 1 for extent, reach, stride in zip(x.shape[2:], reaches, steps.strides)]
    x, depth = _unfolded(x, w.shape[2:], sizes, steps), symbolic.product(w.shape[1:])
    columns = reshape(x, (x.shape[0], groups, depth, symbolic.product(sizes)))
    y = reshape(matmul(reshape(w, (groups, w.shape[0] // groups, depth)), columns), (x.shape[0], w.shape[0], *sizes))
    return y if b is None else y + per_channel(b, y, 1, "the bias")


@operator(domain="onnx")
def Conv(
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    """Correlate x [batch, in, spatial...] with w [out, in / group, window...], and add a bias."""
    w = _with_window(w, kernel_shape)
    if not all(isinstance(size, int) for size in w.shape[2:]):
        steps = window_of(x, [1] * (w.rank - 2), strides, dilations, pads, auto_pad)
        return _convolve_unfolded(x, w, b, steps, auto_pad, group)
    return convolve(x, w, b, window_of(x, filter_sizes(w), strides, dilations, pads, auto_pad), group)


@operator(domain="onnx")
def ConvTranspose(
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    """The transpose of Conv, with w [in, out / group, window...]. `output_shape` or SAME decides the padding."""
    w, same = _with_window(w, kernel_shape), auto_pad in ("SAME_UPPER", "SAME_LOWER")
    window = window_of(x, filter_sizes(w), strides, dilations, pads, "VALID" if same or output_shape else auto_pad)
    extents = transposed_extents(x, window, output_padding or [0] * (x.rank - 2))
    if same or output_shape:
        wanted: list[Dim] = list(output_shape[2:] if len(output_shape) == x.rank else output_shape)
        wanted = wanted or [extent * stride for extent, stride in zip(x.shape[2:], window.strides, strict=True)]
        check_length(wanted, "output_shape", x.rank - 2)
        totals = [symbolic.maximum(extent - size, 0) for extent, size in zip(extents, wanted, strict=True)]
        window, extents = replace(window, pads=[halves(total, auto_pad != "SAME_UPPER") for total in totals]), wanted
    return convolve_transposed(x, w, b, window, group, extents)


def _places_of_maxima(x: Value, maxima: Value, window: Window, column_major: bool) -> Value:
    """For each window, the flat place in x of the first element that is its maximum."""
    widths, taps = [(0, 0), (0, 0), *window.pads], range(2, x.rank)
    values, numbers = (
        _unfolded(p.pad(each, p.scalar(fill, each.dtype), widths=widths), window.sizes, maxima.shape[2:], window)
        for each, fill in ((x, 0), (reshape(p.iota(size=x.type.size), x.shape), -1))
    )
    is_hit = (p.eq(values, with_axes(maxima, taps)) | is_nan(values)) & (numbers >= 0)
    first = without_axes(reduce(p.select(is_hit, numbers, DType.I64.highest), "min", taps), taps)
    first = p.select(first < DType.I64.highest, first, -1)  # a window may lie wholly in the padding
    if not column_major:
        return first
    order = [0, 1, *reversed(taps)]
    renumbered = transpose(reshape(p.iota(size=x.type.size), (x.shape[axis] for axis in order)), order)
    return p.select(first < 0, first, take(flattened(renumbered), first, 0))


@operator(domain="onnx")
def MaxPool(
    x: Value,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    """The maximum of each window."""
    return pool(x, "max", overhanging(window_of(x, kernel_shape, strides, dilations, pads, auto_pad), bool(ceil_mode)))


@operator("y indices", domain="onnx")
def MaxPoolWithIndices(
    x: Value,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    kernel_shape: Ints,
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
) -> tuple[Value, Value]:
    """MaxPool, and where in the flattened x each maximum lies."""
    window = overhanging(window_of(x, kernel_shape, strides, dilations, pads, auto_pad), bool(ceil_mode))
    maxima = pool(x, "max", window)
    return maxima, _places_of_maxima(x, maxima, window, bool(storage_order))


@operator(domain="onnx")
def MaxUnpool(
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    """Zeros, with the elements of x at the flat places that MaxPool found."""
    window = window_of(x, kernel_shape, strides, (), pads, "NOTSET")
    shape = [*x.shape[:2], *transposed_extents(x, window, [0] * (x.rank - 2))]
    if output_shape is not None:
        shape = dims_of(output_shape, "output_shape")
    targets = flattened(conform(indices, x.shape, "the indices"))
    zeros = full([symbolic.product(shape)], 0, x.dtype)
    return reshape(p.scatter(zeros, flattened(x), [targets], axes=[0], reducer="set"), shape)


@operator(domain="onnx")
def AveragePool(
    x: Value,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    """The mean of each window."""
    window = window_of(x, kernel_shape, strides, dilations, pads, auto_pad)
    return average_pool(x, window, bool(ceil_mode), bool(count_include_pad))


@operator(domain="onnx")
def SumPool(
    x: Value,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    """The sum of each window: the heart of LpPool."""
    return pool(x, "add", overhanging(window_of(x, kernel_shape, strides, dilations, pads, auto_pad), bool(ceil_mode)))


@operator(domain="onnx")
def LRN(x: Value, *, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0, size: int) -> Value:
    """x / (bias + alpha * mean of squares) ** beta, the mean being over `size` neighbouring channels."""
    check_rank(x, "the input", 2)
    require(1, "<=", size, "the size must be positive")
    wide = widened(x)
    widths = [halves(size - 1, more_before=False) if axis == 1 else (0, 0) for axis in range(x.rank)]
    squares = p.pad(wide * wide, p.scalar(0, wide.dtype), widths=widths)
    total = slice_axis(squares, 1, 0, x.shape[1])
    for start in range(1, size):
        total = total + slice_axis(squares, 1, start, x.shape[1])
    return cast(wide * p.pow_(total * (alpha / size) + bias, -beta), x.dtype)
