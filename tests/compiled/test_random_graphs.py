"""Compiled random graphs against the reference on the unoptimised graph. `make test-random` runs many more."""

import os

import pytest

from compiling import CAREFUL, TARGETS, check
from gecore.passes import DebugOptions
from random_graphs import random_case

SCALE = int(os.environ.get("GE_RANDOM_SCALE", "1"))
COUNTS = {"native": 160, "avx2": 100, "cramped": 40, "wide": 60, "sse": 20}
CASES = [(name, 100_000 * i + seed) for i, name in enumerate(TARGETS) for seed in range(COUNTS[name] * SCALE)]


@pytest.mark.parametrize(("target", "seed"), CASES)
def test_compiled_graph_equals_the_reference(target, seed):
    graph, feeds = random_case(seed, symbolic=seed % 2 == 1, control_flow=seed % 3 == 0)
    check(graph, TARGETS[target], feeds, debug=CAREFUL if seed % 4 < 2 else None)


@pytest.mark.parametrize("seed", range(900_000, 900_000 + 40 * SCALE))
def test_back_end_needs_no_help_from_the_passes(seed):
    graph, feeds = random_case(seed, symbolic=seed % 2 == 1, control_flow=seed % 3 == 0)
    off = {"simplify", "common_subexpressions"} | ({"fusion"} if seed % 4 < 2 else set())
    check(graph, all_feeds=feeds, debug=DebugOptions(disabled=frozenset(off)))
