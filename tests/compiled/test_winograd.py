"""Convolutions by Winograd's algorithm, and those that must keep the direct sum."""

from dataclasses import replace

import numpy as np
import pytest

from compiling import MACHINE, TARGETS, check, compiled, planned, random_feeds, traced, weights
from gecore.ir.symbolic import Symbol
from gecore.ops import primitives as p
from gecore.passes import DebugOptions
from gecore.planning import lowering, winograd
from gecore.planning.kernels import Winograd
from gecore.planning.plan import Launch, all_steps

SAME = [(1, 1), (1, 1)]


@pytest.fixture(autouse=True)
def _same_transforms_on_each_target(monkeypatch):
    def choose(node, options):
        return winograd.choose_transforms(node, replace(options, machine=MACHINE))

    monkeypatch.setattr(lowering, "choose_transforms", choose)


def layer(shape, filters, pads=SAME, w=None, window=(3, 3), view=lambda x: x, **changes):
    def function(x):
        ones, x = [1] * len(window), view(p.tanh(x))
        random = p.transpose(weights(x.shape[1], *window, filters), perm=[len(window) + 1, *range(len(window) + 1)])
        attributes = {"strides": ones, "pads": pads, "dilations": ones, "groups": 1} | changes
        y = p.conv(x, random if w is None else p.const(value=w), **attributes)
        return p.reduce(p.tanh(y + weights(filters, *ones)) * y, reducer="max", axes=[0])

    return traced(function, x=shape)


def transforms(graph, **options):
    kernels = [step.kernel for step in all_steps(planned(graph, **options).steps) if isinstance(step, Launch)]
    return [kernel.transforms for kernel in kernels if isinstance(kernel, Winograd)]


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS.keys())
@pytest.mark.parametrize(
    ("shape", "filters", "pads"),
    [((2, 35, 31, 45), 50, SAME), ((2, 200, 5, 6), 192, SAME), ((1, 32, 40, 40), 32, [(0, 3), (2, 0)])],
)
def test_fixed_sizes(target, shape, filters, pads):
    graph = layer(shape, filters, pads)
    assert transforms(graph)
    check(graph, target)


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS.keys())
@pytest.mark.parametrize(
    ("shape", "window", "dilations", "pads"),
    [
        ((2, 40, 301), (2,), [1], [(1, 0)]),
        ((1, 33, 500), (5,), [7], [(28, 0)]),
        ((1, 32, 400), (11,), [3], [(15, 15)]),
        ((1, 48, 19, 23), (5, 5), [1, 1], [(2, 2), (0, 1)]),
        ((1, 48, 17, 17), (7, 1), [1, 4], [(3, 3), (1, 0)]),
        ((1, 48, 22, 29), (3, 3), [2, 3], [(2, 2), (3, 3)]),
        ((1, 32, 6, 9, 12), (3, 3, 3), [1, 1, 1], [(1, 1)] * 3),
    ],
)
def test_other_windows_and_dilations(target, shape, window, dilations, pads):
    graph = layer(shape, 37, pads, window=window, dilations=dilations)
    assert transforms(graph)
    check(graph, target)


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS.keys())
@pytest.mark.parametrize(
    ("shape", "window", "strides"),
    [((1, 96, 1501), (4,), [2]), ((1, 64, 2000), (10,), [3]), ((1, 48, 60, 71), (3, 5), [1, 2])],
)
def test_strides(target, shape, window, strides):
    graph = layer(shape, 96, [(1, 2)] * len(window), window=window, strides=strides)
    [chosen] = transforms(graph)
    assert chosen[-1].is_strided
    check(graph, target)


def test_a_long_filter_on_an_open_length():
    graph = layer((1, 64, Symbol("length").dim), 64, [(9, 9)], window=(7,), dilations=[3])
    [(transform,)] = transforms(graph)
    assert transform.segments > 1
    check(graph, all_feeds=[random_feeds(graph, length=length) for length in (0, 1, 2, 14, 15, 16, 700)])


def test_an_open_batch_counts_as_one_image():
    chosen = [transforms(layer((n, 256, 7, 7), 256)) for n in (1, Symbol("n").dim, 64)]
    assert chosen[0] == chosen[1] != chosen[2]


def test_a_huge_window_gets_no_huge_scratch_memory():
    assert not transforms(layer((1, 64, 80, 40, 40), 16, [(0, 0)] * 3, window=(64, 16, 8)))


def test_large_weights_do_not_grow_many_times():
    assert not transforms(layer((64, 256, 40, 40), 256, strides=[2, 2]))


def test_a_source_whose_channels_lie_apart():
    def every_other_channel(x):
        x = p.conv(x, weights(64, 4, 1, 1), strides=[1, 1], pads=[(0, 0)] * 2, dilations=[1, 1], groups=1)
        return p.slice_(x, starts=(0, 1, 0, 0), steps=(1, 2, 1, 1), sizes=(1, 32, 30, 30))

    graph = layer((1, 4, 30, 30), 32, view=every_other_channel)
    assert transforms(graph)
    check(graph)


def test_open_sizes_on_any_number_of_threads():
    graph = layer((Symbol("n", 1).dim, 32, Symbol("h").dim, Symbol("w").dim), 40)
    assert transforms(graph)
    all_feeds = [random_feeds(graph, n=n, h=h, w=w) for n, h, w in [(1, 1, 1), (3, 33, 18), (1, 0, 4), (1, 8, 8)]]
    models = [check(graph, all_feeds=all_feeds, threads=threads) for threads in (1, 2, 5)]
    for feeds in all_feeds * 10:
        assert len({model.run(feeds)[0].tobytes() for model in models}) == 1


def test_other_convolutions_keep_the_direct_sum():
    shape, endless = (1, 32, 40, 40), np.ones((32, 32, 3, 3), np.float32)
    endless[3, 4, 1, 1] = np.inf
    others = [
        layer(shape, 32, strides=[1, 2], dilations=[1, 2]),
        layer(shape, 32, window=(1, 1)),
        layer(shape, 32, w=endless),
    ]
    assert [transforms(graph) for graph in (*others, layer((1, 32, 1, 1), 32), layer(shape, 4))] == [[]] * 5


def test_switched_off_a_nan_stays_within_its_windows():
    graph = layer((1, 32, 40, 40), 32)
    feeds = random_feeds(graph)
    feeds["x"][0, 5, 20, 20] = np.nan
    exact = check(graph, all_feeds=[feeds], debug=DebugOptions(disabled=frozenset(["winograd"]))).run(feeds)[0]
    spread = compiled(graph).run(feeds)[0]
    assert np.isnan(exact).sum() == 9 * 32
    assert np.isnan(spread[np.isnan(exact)]).all()
