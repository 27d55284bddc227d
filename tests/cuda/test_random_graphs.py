"""Random graphs on the GPU against the reference on the unoptimised graph. `make test-cuda-random` runs many more."""

import os
from types import SimpleNamespace

import pytest

from compiling import CAREFUL, check
from gecore.passes import DebugOptions
from random_graphs import random_case

COUNT = int(os.environ.get("GE_CUDA_GRAPH_COUNT", "24"))
ALLOWANCE = min(25 * COUNT, 3000)  # loads and stores of tiles, which take the interpreter about a millisecond each
UNAIDED = DebugOptions(disabled=frozenset({"simplify", "common_subexpressions"}))


@pytest.mark.parametrize("seed", range(700_000, 700_000 + COUNT))
def test_compiled_graph_equals_the_reference(gpu, seed, request):
    driver = request.getfixturevalue("driver") if "driver" in request.fixturenames else SimpleNamespace()
    driver.allowance = ALLOWANCE
    graph, feeds = random_case(seed, symbolic=seed % 2 == 1, control_flow=seed % 3 == 0)
    try:
        check(graph, gpu, feeds, debug=[None, CAREFUL, None, UNAIDED, None][seed % 5])
    finally:
        if driver.allowance < 0:
            pytest.skip("too much work for the interpreter")
