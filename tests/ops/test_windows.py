"""GE's convolutions and pools in each layout, against loops."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from gecore.ops.convolution import Conv2D, Conv2DTranspose, Conv3D
from gecore.ops.pooling import AvgPoolV2, MaxPoolV3
from operator_harness import check, floats


def laid_out(array, layout):
    return array.transpose(["NCHW".index(letter) for letter in layout])


def steps(height, width, layout):
    return [{"H": height, "W": width}.get(letter, 1) for letter in layout]


@pytest.mark.parametrize(("layout", "filter_layout"), [("NCHW", "NCHW"), ("NCHW", "HWCN"), ("NHWC", "HWCN")])
def test_conv2d(layout, filter_layout):
    x, w, bias = floats(2, 3, 7, 8), floats(4, 3, 2, 3), floats(4)
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 0), (2, 3)]), (2, 5), (2, 3))[:, :, ::2, :, :, ::2]
    expected = laid_out(np.einsum("nchwij,ocij->nohw", windows, w) + bias[:, None, None], layout)
    attributes = {"strides": steps(2, 1, layout), "dilations": steps(1, 2, layout), "pads": [1, 0, 2, 3]}
    operands = laid_out(x, layout), laid_out(w, filter_layout), bias
    check(expected, Conv2D, *operands, data_format=layout, filter_format=filter_layout, **attributes)


def test_conv3d_is_channels_last_by_default():
    x, w = floats(1, 4, 5, 6, 2), floats(2, 3, 2, 2, 3)
    expected = np.einsum("ndhwcijk,ijkco->ndhwo", sliding_window_view(x, (2, 3, 2), (1, 2, 3)), w)
    check(expected, Conv3D, x, w, strides=[1] * 5, pads=[0] * 6)


@pytest.mark.parametrize(("input_size", "height"), [([0, 0, 0, 0], 6), ([1, 8, 13, 2], 8)])
def test_conv2d_transpose_takes_its_size_from_the_input_if_that_has_one(input_size, height):
    x, w, canvas = floats(1, 3, 4, 5), floats(3, 4, 2, 5), np.zeros((1, 9, 13, 2))
    for row, column in np.ndindex(3, 4):
        canvas[0, 2 * row : 2 * row + 3, 3 * column : 3 * column + 4] += w @ x[0, row, column]
    check(canvas[:, 1 : 1 + height], Conv2DTranspose, input_size, x, w, strides=[1, 2, 3, 1], pads=[1, 0, 0, 0])


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_pools(layout):
    x = floats(2, 3, 6, 7) - 5
    padded = np.pad(x, [(0, 0), (0, 0), (0, 1), (1, 1)], constant_values=np.nan)
    windows = sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]
    same = {"ksize": steps(3, 3, layout), "strides": steps(2, 2, layout), "padding_mode": "SAME", "data_format": layout}
    for expected, operator, attributes in [
        (np.nanmax(windows, (4, 5)), MaxPoolV3, {}),
        (np.nanmean(windows, (4, 5)), AvgPoolV2, {}),
        (np.nansum(windows, (4, 5)) / 9, AvgPoolV2, {"exclusive": False}),
        (np.nansum(windows, (4, 5)) / 4, AvgPoolV2, {"divisor_override": 4}),
        (x.max((2, 3), keepdims=True), MaxPoolV3, {"global_pooling": True}),
        (x.mean((2, 3), keepdims=True), AvgPoolV2, {"global_pooling": True}),
    ]:
        check(laid_out(expected, layout), operator, laid_out(x, layout), **same, **attributes)
