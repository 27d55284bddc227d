"""Convolutions with too few filters, in all or in a group, to fill a vector."""

import numpy as np
import pytest

from compiling import TARGETS, check, planned, random_feeds, traced, weights
from gecore.ir.symbolic import Symbol
from gecore.ops import primitives as p
from gecore.ops.convolution import convolve_transposed
from gecore.ops.windows import Window as Geometry
from gecore.planning.kernels import Contraction, Window, extent, nests
from gecore.planning.plan import Launch

W = Symbol("w", 1, 999).dim


def convolution(shape, filters, window=(3, 3), groups=1, view=lambda x: x, **changes):
    ones = [1] * len(window)
    geometry = {"strides": ones, "dilations": ones, "pads": [(taps // 2, taps // 2 + 1) for taps in window]} | changes

    def function(x):
        x = view(x)
        return p.tanh(p.conv(x, weights(filters, x.shape[1] // groups, *window), groups=groups, **geometry))

    return traced(function, x=shape)


def nests_of(graph, kind):
    kernels = (step.kernel for step in planned(graph).steps if isinstance(step, Launch))
    return [nest for kernel in kernels for nest in nests(kernel) if isinstance(nest, kind)]


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS.keys())
@pytest.mark.parametrize(("members", "width", "stride"), [(2, 9, 1), (4, W, 2), (8, 30, 1)])
def test_small_groups_keep_a_nan_to_themselves(target, members, width, stride):
    graph = convolution((2, 5 * members, 6, width), 5 * members, groups=5, strides=[stride, stride])
    assert [extent(window.member) for window in nests_of(graph, Window)] == [members]
    feeds = random_feeds(graph, w=19)
    feeds["x"][0, members, 2, 2] = np.nan
    check(graph, target, [feeds])


def test_small_groups_of_one_repeated_channel():
    check(convolution((1, 1, 6, 9), 12, groups=3, view=lambda x: p.broadcast(x, shape=(1, 12, 6, 9))))


@pytest.mark.parametrize(("channels", "filters"), [(12, 12), (16, 32), (64, 64)])
def test_other_groups_stay_products(channels, filters):
    graph = convolution((1, channels, 6, 9), filters, groups=4)
    assert not nests_of(graph, Window)
    check(graph)


@pytest.mark.parametrize(
    ("shape", "filters", "window", "changes"),
    [((2, 32, W), 1, (7,), {"dilations": [2], "pads": [(12, 0)]}), ((1, 40, 9, 11), 2, (3, 4), {"strides": [2, 1]})],
)
def test_the_taps_of_a_few_filters_become_filters(shape, filters, window, changes):
    graph = convolution(shape, filters, window, **changes)
    assert [extent(product.column) for product in nests_of(graph, Contraction)] == [filters * window[-1]]
    feeds = random_feeds(graph, w=21)
    feeds["x"][0, 3, 4], feeds["x"][0, 5, -1] = np.nan, np.inf
    check(graph, all_feeds=[feeds])


@pytest.mark.parametrize(("channels", "changes"), [(40, {"strides": [1, 2]}), (1, {})], ids=["strided", "short"])
def test_other_few_filters_keep_their_taps(channels, changes):
    graph = convolution((1, channels, 9, 11), 2, **changes)
    assert [extent(product.column) for product in nests_of(graph, Contraction)] == [2]


def test_a_transposed_convolution_stays_channels_last():
    def function(x):
        geometry = Geometry([2, 2], [2, 2], [1, 1], [(0, 0)] * 2)
        y = p.tanh(convolve_transposed(x, weights(20, 16, 2, 2), None, geometry, 1, [10, 14]))
        return p.reduce(y * p.reduce(y, reducer="max", axes=[2, 3]), reducer="add", axes=[0, 2, 3])

    graph = traced(function, x=(2, 20, 5, 7))
    check(graph)
    strides = [storage.strides for x, storage in planned(graph).storages.items() if x.shape == (2, 16, 10, 14)]
    assert strides and all(each[1] == 1 for each in strides)
