import numpy as np
import pytest

from gecore.ir.text import show
from gecore.ops.reference import interpret
from gecore.passes import DebugOptions, optimise
from random_graphs import assert_same, random_case


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("seed", range(100))
def test_optimising_keeps_the_results(seed, symbolic):
    graph, feeds = random_case(seed, symbolic)
    expected = [interpret(graph, feed) for feed in feeds]
    optimise(graph, DebugOptions(verify=True))
    for feed, outputs in zip(feeds, expected):
        assert_same(interpret(graph, feed), outputs)


def test_a_seed_always_gives_the_same_case():
    (first, first_feeds), (second, second_feeds) = random_case(7, True), random_case(7, True)
    assert show(first) == show(second)
    np.testing.assert_equal(first_feeds, second_feeds)


@pytest.mark.parametrize(
    "wrong", [[1, np.inf, np.nan, 100.02], [1, -np.inf, np.nan, 100], [1, np.inf, 0, 100], [[1, np.inf, np.nan, 100]]]
)
def test_the_comparison_notices_a_difference(wrong):
    expected = [np.array([1, np.inf, np.nan, 100])]
    assert_same([np.array([1.005, np.inf, np.nan, 100])], expected)
    with pytest.raises(AssertionError):
        assert_same([np.array(wrong)], expected)
