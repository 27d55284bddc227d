"""The passes and the verifier on `cond` and `loop`."""

import numpy as np
import pytest

from gecore.ir.text import parse
from gecore.ir.verifier import InvalidGraph, verify
from gecore.ops.inference import infer
from gecore.ops.reference import interpret
from gecore.passes import DebugOptions, optimise
from onnx_text import compiled, floats
from random_graphs import assert_same

BRANCHES = """(s: i64[], x: f32[n], unread: f32[2]) {
    y: f32[k] = cond(SELECTOR, x, unread, shapes=[[k]], binds=[&k], branches=[
        graph branch(a: f32[n], b: f32[2]) { require n <= 5 "too long"  return neg(neg(a)) },
        graph branch(a: f32[n], b: f32[2]) { return concat(exp(a), exp(a), axis=0) }])
    return abs(y)
}"""


def optimised(text):
    graph = parse(text, infer)
    optimise(graph, DebugOptions(verify=True))
    return graph


def ops(graph):
    return [node.op.removeprefix("prim::") for node in graph]


def test_passes_reach_into_branches_and_drop_what_none_reads():
    cond, _ = optimised(BRANCHES.replace("SELECTOR", "s"))
    assert [ops(graph) for graph in cond.subgraphs] == [[], ["exp", "concat"]]
    assert [x.name for x in cond.operands] == ["s", "x"]


@pytest.mark.parametrize(("selector", "requirements"), [(0, 1), (1, 0), (7, 0)])
def test_a_constant_selector_leaves_its_branch_and_what_that_requires(selector, requirements):
    text = BRANCHES.replace("SELECTOR", f"add(i64[]{{0}}, i64[]{{{selector}}})")
    graph, feeds = optimised(text), {"s": np.array(0), "x": floats(3), "unread": floats(2)}
    assert "cond" not in ops(graph)
    assert len(graph.requirements) == requirements
    assert_same(compiled(graph).run(feeds), interpret(parse(text, infer), feeds))


def test_a_branch_stays_for_its_symbol_alone_and_goes_if_nothing_needs_it():
    text = BRANCHES.replace("SELECTOR", "s")
    sized = optimised(text.replace("abs(y)", "iota(size=k)"))
    assert_same(compiled(sized).run([np.array(1), floats(3), floats(2)]), [np.arange(6)])
    assert ops(optimised(text.replace("abs(y)", "x"))) == []


LOOP = """(go: bool[], x: f32[n]) {
    done: bool[], y: f32[k], ys: f32[t, 1] = loop(go, x, carried=2, shapes=[[], [k], [t, 1]], binds=[&t, &k],
        body=graph turn(on: bool[], a: f32[k]) {
            return not(on), concat(a, a, axis=0), reduce(a, reducer="add", axes=[0])
        })
    return y, ys
}"""


@pytest.mark.parametrize(
    ("text", "old", "new", "message"),
    [
        (BRANCHES.replace("SELECTOR", "s"), "shapes=[[k]], binds=[&k]", "shapes=[[n]], binds=[]", "cannot become"),
        (BRANCHES.replace("SELECTOR", "s"), "(s, x, unread,", "(s, unread, x,", "takes"),
        (BRANCHES.replace("SELECTOR", "s"), "s: i64", "s: i32", "cannot choose"),
        (LOOP, "binds=[&t, &k]", "binds=[&t]", "cannot become"),
        (LOOP, "binds=[&t, &k]", "binds=[&k, &t]", "does not have the length"),
        (LOOP, "not(on)", "a", "bool scalar"),
        (LOOP, "return not", 'require q <= 1 "no one binds q" return not', "needs q"),
    ],
)
def test_the_verifier_finds_a_node_that_its_subgraphs_do_not_fit(text, old, new, message):
    verify(parse(text, infer), infer)
    with pytest.raises(InvalidGraph, match=message):
        verify(parse(text.replace(old, new), infer), infer)
