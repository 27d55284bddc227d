"""Random graphs on the GPU against the reference on the unoptimised graph. `make test-cuda-random` runs many more."""

import os

import pytest

from compiling import CAREFUL, check
from gecore.passes import DebugOptions
from random_graphs import random_case

COUNT = int(os.environ.get("GE_CUDA_GRAPH_COUNT", "60"))
UNAIDED = DebugOptions(disabled=frozenset({"simplify", "common_subexpressions"}))


@pytest.mark.parametrize("seed", range(700_000, 700_000 + COUNT))
def test_compiled_graph_equals_the_reference(gpu, seed):
    graph, feeds = random_case(seed, symbolic=seed % 2 == 1, control_flow=seed % 3 == 0)
    check(graph, gpu, feeds, debug=[None, CAREFUL, None, UNAIDED, None][seed % 5])
