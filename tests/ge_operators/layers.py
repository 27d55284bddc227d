"""Products, convolutions, pools, resizes and normalisations."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ge_operators.case import Case, Exact, X, Y, f32, int8s
from operator_harness import floats

A, B, BIAS = floats(3, 4), floats(4, 5), floats(5)

PRODUCTS = [
    Case("MatMul", [A.T, B, BIAS], A @ B + BIAS, transpose_x1=True),
    Case("MatMulV2", [A, B.T], A @ B, transpose_x2=True),
    Case("MatMulV2", [int8s(3, 40), int8s(40, 5)], int8s(3, 40).astype(np.int32) @ int8s(40, 5)),
    Case("MatMulV3", [A, B, BIAS], A @ B + BIAS),
    Case("BatchMatMul", [X, Y], X @ Y.swapaxes(1, 2), adj_x2=True),
    Case("BatchMatMulV2", [X, B, BIAS], X @ B + BIAS),
    Case("BatchMatMulV3", [X, Y[:1]], X.swapaxes(1, 2) @ Y[:1], adj_x1=True),
    Case("GEMM", [A, B.T, floats(3, 5), f32([2]), f32([-1])], 2 * A @ B - floats(3, 5), transpose_b=True),
    Case("Einsum", [(X, B)], np.einsum("bij,jk->kb", X, B), equation="bij,jk->kb", N=2),
]


def windows(x, sizes, strides, pads, dilations=None, fill=0):
    """x [n, c, spatial...] as [n, c, places..., window...]."""
    dilations = dilations or [1] * len(sizes)
    x = np.pad(x, [(0, 0), (0, 0), *zip(pads[::2], pads[1::2])], constant_values=fill)
    view = sliding_window_view(x, [(size - 1) * gap + 1 for size, gap in zip(sizes, dilations)], range(2, x.ndim))
    return view[(..., *(slice(None, None, step) for step in (*strides, *dilations)))]


def conv(x, w, strides, pads, dilations=None, groups=1):
    view, taps = windows(x, w.shape[2:], strides, pads, dilations), range(x.ndim, 2 * x.ndim - 2)
    pairs = zip(np.split(view, groups, 1), np.split(w, groups))
    return np.moveaxis(
        np.concatenate([np.tensordot(a, b, ([1, *taps], range(1, w.ndim))) for a, b in pairs], -1), -1, 1
    )


def conv_transposed(x, w, stride, shape, pad):
    """Every input pixel adds its multiple of the filter to the result."""
    y = np.zeros((len(x), w.shape[1], 20, 20))
    for i, j in np.ndindex(x.shape[2:]):
        y[:, :, i * stride :, j * stride :][:, :, : w.shape[2], : w.shape[3]] += np.tensordot(x[:, :, i, j], w, 1)
    return y[:, :, pad : pad + shape[0], pad : pad + shape[1]]


def last(x):
    """NCHW as NHWC."""
    return np.moveaxis(x, 1, -1)


def taps_first(w):
    """NCHW as HWCN."""
    return w.transpose(*range(2, w.ndim), 1, 0)


IMAGE, W, B6 = floats(2, 4, 7, 8), floats(6, 4, 3, 2), floats(6)
VOLUME, W3 = floats(2, 3, 4, 5, 6), floats(4, 3, 2, 3, 2)
PADS, UNIT = [1, 0, 2, 1], [1, 1, 1, 1]
STRIDED = conv(IMAGE, W, (2, 1), PADS) + B6[:, None, None]
DEPTHWISE = floats(3, 2, 4, 2)
BY_CHANNEL = DEPTHWISE.reshape(3, 2, 1, 8).transpose(3, 2, 0, 1)
SPREAD = conv_transposed(IMAGE, W.swapaxes(0, 1), 2, (14, 15), 1)
SMALL, SMALL_W = int8s(1, 4, 3, 3), int8s(2, 4, 2, 2)

CONVOLUTIONS = [
    Case("Conv2D", [IMAGE, W, B6], STRIDED, ["NCHW", "NCHW"], strides=[1, 1, 2, 1], pads=PADS),
    Case("Conv2D", [IMAGE, taps_first(W), B6], STRIDED, ["NCHW", "HWCN"], strides=[1, 1, 2, 1], pads=PADS),
    Case("Conv2D", [last(IMAGE), taps_first(W), B6], last(STRIDED), ["NHWC", "HWCN"], strides=[1, 2, 1, 1], pads=PADS),
    Case(
        "Conv2D",
        [last(IMAGE), taps_first(W[:, :2])],
        last(conv(IMAGE, W[:, :2], (1, 1), PADS, (2, 3), groups=2)),
        strides=UNIT,
        pads=PADS,
        dilations=[1, 2, 3, 1],
        groups=2,
    ),
    Case(
        "Conv2D",
        [SMALL, SMALL_W],
        conv(SMALL.astype(np.int32), SMALL_W, (1, 1), PADS),
        ["NCHW", "NCHW"],
        strides=UNIT,
        pads=PADS,
    ),
    Case("Conv2DV2", [IMAGE, W, B6], STRIDED, ["NCHW", "NCHW"], strides=[1, 1, 2, 1], pads=PADS),
    Case(
        "Conv2DV2",
        [IMAGE, taps_first(W)],
        conv(IMAGE, W, (2, 1), [1, 1, 0, 1]),
        ["NCHW", "HWCN"],
        strides=[1, 1, 2, 1],
        pad_mode="SAME",
    ),
    Case(
        "Conv2DV2",
        [last(IMAGE), taps_first(W)],
        last(conv(IMAGE, W, (1, 1), [1, 1, 1, 0])),
        ["NHWC"],
        strides=UNIT,
        pad_mode="SAME_LOWER",
    ),
    Case(
        "Conv3D",
        [last(VOLUME), taps_first(W3)],
        last(conv(VOLUME, W3, (1, 2, 1), [1, 0, *PADS])),
        strides=[1, 1, 2, 1, 1],
        pads=[1, 0, *PADS],
    ),
    Case("Conv3D", [VOLUME, W3], conv(VOLUME, W3, (1, 1, 1), [0] * 6), ["NCDHW"] * 2, strides=[1] * 5, pads=[0] * 6),
    Case(
        "DepthwiseConv2D",
        [last(IMAGE), DEPTHWISE, floats(8)],
        last(conv(IMAGE, BY_CHANNEL, (1, 2), PADS, groups=4)) + floats(8),
        strides=[1, 1, 2, 1],
        pads=PADS,
    ),
    Case(
        "DepthwiseConv2D",
        [IMAGE, DEPTHWISE.transpose(3, 2, 0, 1)],
        conv(IMAGE, BY_CHANNEL, (1, 1), PADS, groups=4),
        ["NCHW", "NCHW"],
        strides=UNIT,
        pads=PADS,
    ),
    Case(
        "Conv2DTranspose",
        [[2, 6, 14, 15], IMAGE, W.swapaxes(0, 1), B6],
        SPREAD + B6[:, None, None],
        ["NCHW", "NCHW"],
        strides=[1, 1, 2, 2],
        pads=UNIT,
    ),
    Case(
        "Conv2DTranspose",
        [[0] * 4, last(IMAGE), taps_first(W.swapaxes(0, 1))],
        last(SPREAD),
        strides=[1, 2, 2, 1],
        pads=UNIT,
        output_padding=[0, 1, 1, 0],
    ),
]


def pooled(reduce, pads):
    return reduce(windows(IMAGE, (3, 3), (2, 2), pads, fill=np.nan), (-2, -1))


def linear(x, rows, columns):
    """x [n, c, h, w], read between its pixels."""
    for axis, places in ((2, rows), (3, columns)):
        x = np.apply_along_axis(lambda line, at: np.interp(at, np.arange(len(line)), line), axis, x, places)
    return x


def nearest(rows, columns):
    return IMAGE[:, :, np.array(rows, int)][..., np.array(columns, int)]


FIRST, LAST = {"ksize": [1, 1, 3, 3], "strides": [1, 1, 2, 2]}, {"ksize": [1, 3, 3, 1], "strides": [1, 2, 2, 1]}
ROWS, COLUMNS = np.arange(10), np.arange(5)
CENTRED = linear(IMAGE, (ROWS + 0.5) * 0.7 - 0.5, (COLUMNS + 0.5) * 1.6 - 0.5)
CORNERS = np.linspace(0, 6, 10), np.linspace(0, 7, 5)

POOLS = [
    Case("MaxPool", [last(IMAGE)], last(pooled(np.nanmax, [1, 1, 0, 1])), **LAST, padding="SAME"),
    Case("MaxPool", [IMAGE], pooled(np.max, [0] * 4), **FIRST, padding="VALID", data_format="NCHW"),
    Case("AvgPool", [last(IMAGE)], last(pooled(np.nanmean, [1, 1, 0, 1])), **LAST, padding="SAME"),
    Case("MaxPoolV3", [IMAGE], pooled(np.nanmax, [0, 0, 0, 1]), **FIRST, ceil_mode=True),
    Case("AvgPoolV2", [IMAGE], pooled(np.nansum, PADS) / 9, **FIRST, pads=PADS, exclusive=False),
    Case("AvgPoolV2", [IMAGE], IMAGE.sum((2, 3), keepdims=True) / 5, **FIRST, global_pooling=True, divisor_override=5),
    Case("GlobalAveragePool", [IMAGE], IMAGE.mean((2, 3), keepdims=True)),
    Case("GlobalAveragePool", [IMAGE], IMAGE.mean((1, 2), keepdims=True), ["NHWC"]),
    Case("ResizeBilinearV2", [last(IMAGE), [10, 5]], last(linear(IMAGE, ROWS * 0.7, COLUMNS * 1.6))),
    Case("ResizeBilinearV2", [IMAGE, [10, 5]], CENTRED, ["NCHW"], half_pixel_centers=True),
    Case("ResizeBilinearV2", [last(IMAGE), [10, 5]], last(linear(IMAGE, *CORNERS)), align_corners=True),
    Case("ResizeBilinearV2", [np.uint8([[[[0], [5]]]]), [1, 4]], f32([[[[0], [2.5], [5], [5]]]])),
    Case("ResizeNearestNeighborV2", [last(IMAGE), [14, 5]], last(nearest(np.arange(14) // 2, COLUMNS * 1.6))),
    Case(
        "ResizeNearestNeighborV2",
        [IMAGE, [10, 5]],
        nearest((ROWS + 0.5) * 0.7, (COLUMNS + 0.5) * 1.6),
        ["NCHW"],
        half_pixel_centers=True,
    ),
    Case(
        "ResizeNearestNeighborV2", [IMAGE, [10, 5]], nearest(*(c + 0.5 for c in CORNERS)), ["NCHW"], align_corners=True
    ),
    Case("ResizeNearestNeighborV2", [IMAGE, [10, 5]], nearest(ROWS / 2, COLUMNS), ["NCHW"], scales=[2.0, 1.0]),
    Case("Resize", [IMAGE, None, None, [2, 4, 10, 5]], CENTRED, mode="linear"),
]


def normalised(x, axes, epsilon):
    """The standardised tensor, its mean, its variance and the reciprocal of its deviation."""
    mean, variance = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
    return (x - mean) / np.sqrt(variance + epsilon), mean, variance, 1 / np.sqrt(variance + epsilon)


def norms():
    gamma, beta, old_mean, old_variance = floats(4), floats(4, seed=1), floats(4, seed=2), floats(4, seed=3) ** 2
    inputs, dummy = [X, gamma, beta, old_mean, old_variance], np.zeros(1)
    y = (X - old_mean) / np.sqrt(old_variance + 1e-4) * gamma + beta
    yield Case("BatchNorm", inputs, (y, *inputs[3:], *inputs[3:], dummy), is_training=False)
    y = normalised(X, (0, 1), 1e-4)[0] * gamma + beta
    mean, variance, unbiased = X.mean((0, 1)), X.var((0, 1)), X.var((0, 1), ddof=1)
    yield Case("BatchNorm", inputs[:3], (y, mean, unbiased, mean, variance, dummy))
    running = 0.75 * old_mean + 0.25 * mean, 0.75 * old_variance + 0.25 * unbiased
    expected = y.swapaxes(1, 2), *running, mean, variance, dummy
    yield Case("BatchNorm", [X.swapaxes(1, 2), *inputs[1:]], expected, data_format="NCHW", exponential_avg_factor=0.25)

    y, mean, variance, _ = normalised(X, (1, 2), 1e-7)
    yield Case("LayerNorm", inputs[:3], (y * gamma + beta, mean, variance), begin_norm_axis=1, begin_params_axis=-1)
    y, mean, _, rstd = normalised(X, 2, 1e-5)
    yield Case("LayerNormV3", inputs[:3], (y * gamma + beta, mean, rstd), begin_norm_axis=-1, begin_params_axis=-1)
    yield Case("LayerNormV4", [X, [4], gamma, beta], (y * gamma + beta, mean, rstd))
    y, mean, _, rstd = normalised(X, (1, 2), 1e-5)
    yield Case("LayerNormV4", [X, [3, 4]], (y, mean, rstd))

    rstd = 1 / np.sqrt(((X + Y) ** 2).mean(2, keepdims=True) + 1e-6)
    yield Case("RmsNorm", [X + Y, gamma], ((X + Y) * rstd * gamma, rstd))
    yield Case("AddRmsNorm", [X, Y, gamma], ((X + Y) * rstd * gamma, rstd, X + Y))
    twos = np.full((1, 4), 2, np.float16)
    yield Case("RmsNorm", [twos, twos[0]], (Exact(twos), f32([[0.5]])))

    y, mean, variance, _ = normalised(IMAGE.reshape(2, 2, -1), 2, 1e-4)
    y = y.reshape(IMAGE.shape) * gamma[:, None, None] + beta[:, None, None]
    yield Case("GroupNorm", [IMAGE, gamma, beta], (y, mean[..., 0], variance[..., 0]), num_groups=2)
    y, mean, variance, _ = normalised(last(IMAGE), (1, 2), 1e-6)
    expected = y * gamma + beta, mean, variance
    yield Case("InstanceNorm", [last(IMAGE), gamma, beta], expected, ["NHWC"])
    yield Case("InstanceNorm", [IMAGE, gamma, beta], tuple(np.moveaxis(each, -1, 1) for each in expected), ["ND"])


NORMS = list(norms())
