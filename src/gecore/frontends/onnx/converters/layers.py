"""Converters of products, convolutions, pools and normalisations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gecore.errors import GeError
from gecore.frontends.onnx.converters.elementwise import cast
from gecore.frontends.onnx.converters.shapes import shape_of
from gecore.frontends.onnx.registry import Site, constant, converts, same_name
from gecore.frontends.onnx.tensors import dtype_of
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ops import normalisation, pooling, products
from gecore.ops.arithmetic import Abs, Add, Adds, Mul, Muls, Pow, Rsqrt, TruncateDiv
from gecore.ops.arrays import axis_of
from gecore.ops.convolution import Conv2D, Conv2DTranspose, Conv3D, filter_sizes
from gecore.ops.onnx import windows
from gecore.ops.onnx.arithmetic import BatchNormalizationTraining, LpNormalization
from gecore.ops.onnx.matrices import Det
from gecore.ops.onnx.windows import window_of
from gecore.ops.reductions import ReduceSum
from gecore.ops.shapes import BroadcastTo, Expand, Fill, Flatten, Reshape, Squeeze, Unsqueeze, ZerosLike
from gecore.ops.windows import Window

Ints = Sequence[int]

same_name(Det)
same_name(pooling.GlobalAveragePool, windows.LRN, windows.MaxUnpool)
converts("MatMul")(products.BatchMatMulV2)


@converts("Gemm")
def _gemm(
    a: Value, b: Value, c: Value | None = None, *, alpha: float, beta: float, transA: int, transB: int, site: Site
) -> Value:
    if site.opset >= 29 and a.rank != 2 == b.rank:
        y = products.BatchMatMulV2(a, b, adj_x1=bool(transA) and a.rank > 1, adj_x2=bool(transB))
    else:
        y = products.MatMulV2(a, b, transpose_x1=bool(transA), transpose_x2=bool(transB))
    # Integers that a fraction scales are truncated only at the end.
    dtype = DType.F64 if y.dtype.is_integer and not all(x >= 0 and x.is_integer() for x in (alpha, beta)) else y.dtype
    total = y if alpha == 1 else Muls(cast(y, dtype), value=alpha)
    if c is not None and beta != 0:
        if c.rank > y.rank or c.dtype is not y.dtype:
            raise GeError(f"C must broadcast to the product, {y.type}, but is {c.type}")
        total = Add(cast(total, dtype), cast(c, dtype) if beta == 1 else Muls(cast(c, dtype), value=beta))
    return cast(total, y.dtype)


@converts("Einsum")
def _einsum(*operands: Value, equation: str) -> Value:
    return products.Einsum(operands, equation=equation, N=len(operands))


def _fixed_pads(window: Window) -> list[int] | None:
    """The pads in GE's order, unless they follow a symbolic size."""
    pads = [width for pair in window.pads for width in pair if isinstance(width, int)]
    return pads if len(pads) == 2 * len(window.pads) else None


def _fixed_window(x: Value, w: Value, kernel_shape: Ints = (), **steps: Any) -> Window | None:
    """A convolution's window, if GE's attributes can hold it: neither it nor its pads follow an open size."""
    if not all(isinstance(size, int) for size in w.shape[2:]) or kernel_shape not in ((), w.shape[2:]):
        return None
    window = window_of(x, filter_sizes(w), **steps)
    return None if _fixed_pads(window) is None else window


def _ge_steps(window: Window, layout: str) -> dict[str, Any]:
    """A window in GE's words. One over a line becomes one over a single row."""
    ones, zeros = [1] * (len(layout) - len(window.sizes)), [0, 0] * (len(layout) - 2 - len(window.sizes))
    return {
        "strides": [*ones, *window.strides],
        "pads": [*zeros, *(_fixed_pads(window) or ())],
        "dilations": [*ones, *window.dilations],
        "data_format": layout,
        "filter_format": layout,
    }


@converts("Conv")
def _conv(x: Value, w: Value, b: Value | None = None, *, group: int, **attributes: Any) -> Value:
    if x.rank > 5 or (window := _fixed_window(x, w, **attributes)) is None:
        return windows.Conv(x, w, b, group=group, **attributes)
    if x.rank == 5:
        return Conv3D(x, w, b, groups=group, **_ge_steps(window, "NCDHW"))
    if x.rank == 4:
        return Conv2D(x, w, b, groups=group, **_ge_steps(window, "NCHW"))
    row, line_filter = Unsqueeze(x, axes=[2]), Unsqueeze(w, axes=[2])
    return Squeeze(Conv2D(row, line_filter, b, groups=group, **_ge_steps(window, "NCHW")), axis=[2])


@converts("ConvTranspose")
def _conv_transpose(
    x: Value, w: Value, b: Value | None = None, *, group: int, output_padding: Ints = (), **attributes: Any
) -> Value:
    decides_pads = "output_shape" in attributes or attributes["auto_pad"].startswith("SAME")
    if x.rank != 4 or decides_pads or (window := _fixed_window(x, w, **attributes)) is None:
        return windows.ConvTranspose(x, w, b, group=group, output_padding=output_padding, **attributes)
    inferred, more = constant([0, 0, 0, 0], "i4"), [0, 0, *(output_padding or (0, 0))]
    return Conv2DTranspose(inferred, x, w, b, groups=group, output_padding=more, **_ge_steps(window, "NCHW"))


def _pool_attributes(x: Value, kernel_shape: Ints, ceil_mode: int = 0, **steps: Any) -> dict[str, Any] | None:
    """A pool's attributes in GE's words, if GE's pools can hold them."""
    window = window_of(x, kernel_shape, **steps)
    if x.rank != 4 or (pads := _fixed_pads(window)) is None or max(window.dilations) > 1:
        return None
    sizes, strides = [1, 1, *window.sizes], [1, 1, *window.strides]
    return {"ksize": sizes, "strides": strides, "pads": pads, "ceil_mode": bool(ceil_mode)}


@converts("MaxPool")
def _max_pool(x: Value, *, site: Site, storage_order: int = 0, **attributes: Any) -> Value | Sequence[Value]:
    if any(site.wanted[1:]):
        return windows.MaxPoolWithIndices(x, storage_order=storage_order, **attributes)
    ours = _pool_attributes(x, **attributes)
    return pooling.MaxPoolV3(x, **ours) if ours else windows.MaxPool(x, **attributes)


@converts("AveragePool")
def _average_pool(x: Value, *, count_include_pad: int, **attributes: Any) -> Value:
    if ours := _pool_attributes(x, **attributes):
        return pooling.AvgPoolV2(x, exclusive=not count_include_pad, **ours)
    return windows.AveragePool(x, count_include_pad=count_include_pad, **attributes)


@converts("InstanceNormalization")
def _instance_norm(x: Value, scale: Value, bias: Value, *, epsilon: float) -> Value:
    return normalisation.InstanceNorm(x, scale, bias, data_format="NCHW", epsilon=epsilon)[0]


@converts("LayerNormalization")
def _layer_norm(
    x: Value, scale: Value, bias: Value | None = None, *, axis: int, epsilon: float, stash_type: int, site: Site
) -> Sequence[Value]:
    axis, stash, with_statistics = axis_of(axis, x.rank), dtype_of(stash_type), any(site.wanted[1:])
    # GE gives its statistics in the type of x.
    wide = cast(x, stash) if with_statistics and stash.size > x.dtype.size else x
    bias = bias or ZerosLike(scale)
    first = min(axis, max(x.rank - max(scale.rank, bias.rank), 0))
    scale, bias = (v if v.shape == x.shape[first:] else BroadcastTo(v, shape_of(x, start=first)) for v in (scale, bias))
    y, mean, variance = normalisation.LayerNorm(
        wide, scale, bias, begin_norm_axis=axis, begin_params_axis=first, epsilon=epsilon
    )
    if not with_statistics:
        return [y]
    return cast(y, x.dtype), cast(mean, stash), cast(Rsqrt(Adds(variance, value=epsilon)), stash)


@converts("RMSNormalization")
def _rms_norm(x: Value, scale: Value, *, axis: int, epsilon: float, stash_type: int) -> Value:
    axis = axis_of(axis, x.rank)
    if scale.shape == x.shape[axis:]:
        return cast(normalisation.RmsNorm(x, scale, epsilon=epsilon)[0], scale.dtype)
    ones = Fill(shape_of(x, start=axis), constant(1, x.dtype.numpy))
    return Mul(cast(normalisation.RmsNorm(x, ones, epsilon=epsilon)[0], scale.dtype), scale)


@converts("BatchNormalization")
def _batch_norm(
    *inputs: Value, epsilon: float, momentum: float, training_mode: int = 0, spatial: int = 1, site: Site
) -> Sequence[Value]:
    x, *parameters = inputs
    # Before opset 14, asking for the running statistics is what means training.
    if training_mode or (site.opset < 14 and any(site.wanted[1:])):
        return BatchNormalizationTraining(*inputs, epsilon=epsilon, momentum=momentum)
    if spatial and x.rank > 1:
        return normalisation.BatchNorm(*inputs, epsilon=epsilon, data_format="NCHW", is_training=False)[:1]
    # Each element of a sample is a channel of its own.
    vectors = [Reshape(parameter, constant([-1])) for parameter in parameters]
    y = normalisation.BatchNorm(Flatten(x), *vectors, epsilon=epsilon, data_format="NCHW", is_training=False)[0]
    return [Reshape(y, shape_of(x), allowzero=1)]


@converts("GroupNormalization")
def _group_norm(
    x: Value, scale: Value, bias: Value, *, epsilon: float, num_groups: int, stash_type: int = 1, site: Site
) -> Value:
    if site.opset < 21:  # one scale and one bias for each group, not for each channel
        repeats = TruncateDiv(shape_of(x, start=1, end=2), constant(num_groups))
        columns = (Expand(Unsqueeze(vector, axes=[1]), repeats) for vector in (scale, bias))
        scale, bias = (Reshape(column, constant([-1])) for column in columns)
    return normalisation.GroupNorm(x, scale, bias, num_groups=num_groups, eps=epsilon)[0]


@converts("LpNormalization")
def _lp_normalization(x: Value, *, axis: int, p: int) -> Value:
    return LpNormalization(x, axis=axis, order=p)


def _norm(x: Value, order: int, add_up: Callable[[Value], Value]) -> Value:
    if order < 1:
        raise GeError(f"p must be positive, not {order}")
    wide = cast(x, DType.F32) if x.dtype.size < 4 else x
    total = add_up(Pow(Abs(wide), constant(order, wide.dtype.numpy)))
    return cast(Pow(total, constant(1 / order, wide.dtype.numpy)), x.dtype)


@converts("LpPool")
def _lp_pool(x: Value, *, p: int, **attributes: Any) -> Value:
    return _norm(x, p, lambda powers: windows.SumPool(powers, **attributes))


@converts("GlobalLpPool")
def _global_lp_pool(x: Value, *, p: int) -> Value:
    return _norm(x, p, lambda powers: ReduceSum(powers, constant(range(2, x.rank)), keep_dims=True))
