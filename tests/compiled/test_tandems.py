"""A product and the window after it, done together a band of rows at a time."""

import pytest

from compiling import TARGETS, check, compiled, planned, random_feeds, traced, weights
from gecore.backends.cpu.target import resolve_target
from gecore.compiler import compile_graphs
from gecore.ir.symbolic import Symbol
from gecore.ops import primitives as p
from gecore.planning.kernels import Tandem
from gecore.planning.plan import Launch
from narrow_products import narrow_case

N, H, W = (Symbol(name, 0, 999).dim for name in "nhw")


def expanded(x, channels):
    ones = [1] * (x.rank - 2)
    filters = p.transpose(weights(x.shape[1], *ones, channels), perm=[x.rank - 1, *range(x.rank - 1)])
    y = p.conv(x, filters, strides=ones, pads=[(0, 0)] * len(ones), dilations=ones, groups=1)
    return p.maximum(y + weights(channels, *ones), -0.5)


def depthwise(x, window=(3, 3), pads=((1, 1), (1, 1)), strides=None, dilations=None):
    ones, channels = [1] * len(window), x.shape[1]
    geometry = {"strides": strides or ones, "pads": pads, "dilations": dilations or ones}
    return p.tanh(p.conv(x, weights(channels, 1, *window), groups=channels, **geometry))


def block(shape, channels=44, **geometry):
    return traced(lambda x: expanded(depthwise(expanded(x, channels), **geometry), 5), x=shape)


def tandems(graph):
    return sum(isinstance(step, Launch) and isinstance(step.kernel, Tandem) for step in planned(graph).steps)


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS.keys())
@pytest.mark.parametrize(
    ("shape", "geometry"),
    [
        ((2, 6, 7, 7), {}),
        ((1, 6, 101, 61), {"strides": [2, 2], "pads": [(0, 1), (0, 1)]}),
        ((1, 3, 9, 30), {"window": (2, 5), "dilations": [3, 2], "pads": [(9, 8), (4, 11)], "strides": [3, 1]}),
        ((1, 2, 601, 3), {}),
        ((3, 6, 3, 20), {"pads": [(0, 0), (1, 1)]}),
        ((1, 4, 9, 4, 10), {"window": (3, 3, 3), "pads": [(1, 1)] * 3}),
    ],
)
def test_fixed_sizes(target, shape, geometry):
    graph = block(shape, **geometry)
    assert tandems(graph) == 1
    check(graph, target)


def test_a_billion_rows_compile():
    graph = block((1, 6, 10**9, 2))
    assert tandems(graph) == 1
    compiled(graph)


def test_pooling():
    def function(x):
        geometry = {"sizes": [3, 3], "strides": [2, 2], "pads": [(1, 1)] * 2, "dilations": [1, 1]}
        return expanded(p.window(expanded(x, 20), reducer="max", **geometry), 3)

    graph = traced(function, x=(2, 5, 23, 18))
    assert tandems(graph) == 1
    check(graph)


@pytest.mark.parametrize("shape", [(N, 6, H, W), (1, 6, 70, 70)])
def test_the_same_bits_on_any_number_of_threads(shape):
    graph = block(shape, 16)
    assert tandems(graph) == 1
    sizes = [(1, 1, 1), (0, 5, 5), (2, 0, 3), (1, 3, 0), (2, 75, 90), (1, 7, 999)]
    all_feeds = [random_feeds(graph, n=n, h=h, w=w) for n, h, w in sizes]
    models = [check(graph, all_feeds=all_feeds, threads=threads) for threads in (1, 3, 16)]
    for feeds in all_feeds:
        assert len({model.run(feeds)[0].tobytes() for model in models}) == 1


@pytest.mark.parametrize(
    "after",
    [
        lambda y: depthwise(y) + y,
        lambda y: [depthwise(y), y],
        lambda y: depthwise(p.transpose(y, perm=[0, 1, 3, 2])),
        lambda y: depthwise(p.slice_(y, starts=(0, 0, 1, 0), steps=(1, 1, 1, 1), sizes=(1, 24, 8, 9))),
    ],
    ids=["residual", "output", "transposed", "sliced"],
)
def test_a_result_that_is_read_in_another_way_is_stored(after):
    graph = traced(lambda x: after(expanded(x, 24)), x=(1, 6, 9, 9))
    assert not tandems(graph)
    check(graph)


def test_a_long_product_is_not_repeated_for_the_rows_that_bands_share():
    assert not tandems(block((1, 2048, 400, 100)))


def test_a_product_of_bytes_forms_one_unless_amx_takes_it():
    graph, _ = narrow_case("small filters before a window")
    assert tandems(graph) == 1
    assert "amx-int8" in compile_graphs([graph], resolve_target("x86-64-v4+vnni+amx")).features
