"""The ways that keep planning linear on very wide graphs, brought within reach of small ones."""

import numpy as np
import pytest

from compiling import NATIVE, check, random_feeds, traced, weights
from gecore.ops import primitives as p
from gecore.planning import dependencies, memory
from random_graphs import random_case


@pytest.fixture(autouse=True)
def _low_limits(monkeypatch):
    monkeypatch.setattr(memory, "_MOST_ALIVE", 2)
    monkeypatch.setattr(dependencies, "_MOST_PARTS", 2)


def test_buffers_go_into_as_few_groups_as_fit():
    spans = {"a": (0, 9), "b": (1, 2), "c": (2, 4), "d": (3, 3), "e": (3, 5), "f": (3, 6), "g": (5, 7)}
    assert [list(tier) for tier in memory._tiers(spans)] == [["a", "b", "d", "g"], ["c", "e"], ["f"]]


def test_many_readers_follow_all_parts_of_a_concatenation():
    def network(x):
        whole = p.concat([p.tanh(p.matmul(x, weights(16, 16, seed=seed))) for seed in range(5)], axis=1)
        towers = [p.matmul(whole, weights(80, 16, seed=seed)) for seed in range(4)]
        return p.matmul(p.concat(towers, axis=0), p.const(value=np.eye(16, dtype=np.float32)[::-1]))

    graph = traced(network, x=(40, 16))
    check(graph, NATIVE, [random_feeds(graph)])


@pytest.mark.parametrize("seed", range(6))
def test_random_graphs(seed):
    graph, all_feeds = random_case(810_000 + seed, symbolic=seed % 2 == 1, control_flow=seed % 3 == 0)
    check(graph, NATIVE, all_feeds)
