"""3x3 convolutions by Winograd's algorithm, and those that must keep the direct sum."""

import numpy as np
import pytest

from compiling import TARGETS, check, compiled, planned, random_feeds, traced, weights
from gecore.ir.symbolic import Symbol
from gecore.ops import primitives as p
from gecore.passes import DebugOptions
from gecore.planning.kernels import Winograd
from gecore.planning.plan import Launch, all_steps

SAME = [(1, 1), (1, 1)]


def layer(shape, filters, pads=SAME, w=None, **changes):
    def function(x):
        filter_ = (
            p.const(value=w) if w is not None else p.transpose(weights(shape[1], 3, 3, filters), perm=[3, 0, 1, 2])
        )
        y = p.conv(p.tanh(x), filter_, **{"strides": [1, 1], "pads": pads, "dilations": [1, 1], "groups": 1} | changes)
        return p.reduce(p.tanh(y + weights(filters, 1, 1)) * y, reducer="max", axes=[0])

    return traced(function, x=shape)


def tiles(graph, **options):
    kernels = [step.kernel for step in all_steps(planned(graph, **options).steps) if isinstance(step, Launch)]
    return [kernel.tile for kernel in kernels if isinstance(kernel, Winograd)]


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS.keys())
@pytest.mark.parametrize(
    ("shape", "filters", "pads"),
    [((2, 35, 31, 45), 50, SAME), ((2, 200, 5, 6), 192, SAME), ((1, 32, 40, 40), 32, [(0, 3), (2, 0)])],
)
def test_fixed_sizes(target, shape, filters, pads):
    graph = layer(shape, filters, pads)
    assert tiles(graph) == [2 if filters == 192 else 4]
    check(graph, target)


def test_open_sizes_on_any_number_of_threads():
    graph = layer((Symbol("n", 1).dim, 32, Symbol("h").dim, Symbol("w").dim), 40)
    assert tiles(graph) == [4]
    all_feeds = [random_feeds(graph, n=n, h=h, w=w) for n, h, w in [(1, 1, 1), (3, 33, 18), (1, 0, 4), (1, 8, 8)]]
    models = [check(graph, all_feeds=all_feeds, threads=threads) for threads in (1, 2, 5)]
    for feeds in all_feeds * 10:
        assert len({model.run(feeds)[0].tobytes() for model in models}) == 1


def test_other_convolutions_keep_the_direct_sum():
    shape, endless = (1, 32, 40, 40), np.ones((32, 32, 3, 3), np.float32)
    endless[3, 4, 1, 1] = np.inf
    others = [layer(shape, 32, strides=[1, 2]), layer(shape, 32, dilations=[2, 1]), layer(shape, 32, w=endless)]
    assert [tiles(graph) for graph in (*others, layer((1, 32, 1, 1), 32), layer(shape, 4))] == [[]] * 5


def test_switched_off_a_nan_stays_within_its_windows():
    graph = layer((1, 32, 40, 40), 32)
    feeds = random_feeds(graph)
    feeds["x"][0, 5, 20, 20] = np.nan
    exact = check(graph, all_feeds=[feeds], debug=DebugOptions(disabled=frozenset(["winograd"]))).run(feeds)[0]
    spread = compiled(graph).run(feeds)[0]
    assert np.isnan(exact).sum() == 9 * 32
    assert np.isnan(spread[np.isnan(exact)]).all()
