import pytest

from gecore.ir.text import parse, show
from gecore.ir.verifier import verify
from gecore.ops.inference import infer
from gecore.ops.reference import interpret
from gecore.passes import DebugOptions, optimise
from onnx_text import compiled
from random_graphs import assert_same, random_case


@pytest.mark.parametrize("seed", range(40))
def test_the_text_form_and_the_passes_keep_the_results(seed):
    graph, feeds = random_case(seed, symbolic=seed % 4 > 0, control_flow=True)
    copy = parse(show(graph), infer)
    assert show(copy) == show(graph)
    verify(copy, infer)
    optimise(copy, DebugOptions(verify=True))
    for feed in feeds:
        assert_same(interpret(copy, feed), interpret(graph, feed))


@pytest.mark.parametrize("seed", range(100, 112))
def test_compiled_code_agrees_with_the_reference(seed):
    graph, feeds = random_case(seed, symbolic=seed % 4 > 0, control_flow=True)
    before, model = show(graph), compiled(graph)
    assert show(graph) == before
    for feed in feeds:
        assert_same(model.run(feed), interpret(graph, feed))


def test_the_graphs_nest_branches_and_loops_in_each_other():
    graphs = [random_case(seed, control_flow=True)[0] for seed in range(40)]
    nestings = {(node.op, inner.op) for graph in graphs for node in graph for body in node.subgraphs for inner in body}
    kinds = ("prim::cond", "prim::loop")
    assert nestings >= {(outer, inner) for outer in kinds for inner in kinds}
