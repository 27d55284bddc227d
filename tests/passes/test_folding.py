import numpy as np
import pytest

from gecore.errors import GeError
from gecore.ops.reference import interpret
from gecore.passes import DebugOptions, optimise
from gecore.passes.rules.folding import fold_constants, fold_empty_reduction, fold_empty_result
from passes.harness import assert_leaves, assert_rewrites, formula, graph_of, optimised, weights

LARGE = weights(300, 300)

# fmt: off
REWRITES = [
    (fold_constants, "(x: f32[2]) { return mul(x, exp(neg(f32[2]{1, 2}))) }", "mul(x, c)"),
    (fold_constants, f"() {{ return matmul(cast({LARGE}, dtype=f64), f64[300, 8]{{2}}) }}", "c"),
    (fold_constants, "() { i = iota(size=128) return lt(reshape(i, shape=[128, 1]), reshape(i, shape=[1, 128])) }",
     "c"),
    (fold_constants, "(x: f32[n]) { return mul(dims(value=dims[2]{n, 3}, dtype=i64), i64[1]{2}) }", "dims()"),
    (fold_constants, "(x: f32[n]) { d = dims(value=dims[2]{n, 3}, dtype=i64) return sub(d, d) }", "c"),
    (fold_empty_result, "(x: f32[0, 3]) { return exp(x) }", "c"),
    (fold_empty_result, "(x: f32[n, 3], y: f32[3, 0]) { return matmul(x, y) }", "broadcast(c)"),
    (fold_empty_reduction, "(x: f32[n, 0], y: f32[0, 3]) { return matmul(x, y) }", "broadcast(c)"),
    (fold_empty_reduction, '(x: f32[2, 0]) { return reduce(x, reducer="max", axes=[1]) }', "c"),
    (fold_empty_reduction,
     "(x: f32[n, 0, 4], w: f32[2, 0, 1]) { return conv(x, w, strides=[1], pads=[[0, 0]], dilations=[1], groups=1) }",
     "broadcast(c)"),
]

NEAR_MISSES = [
    (fold_constants, "() { return broadcast(f32[1, 2]{1, 2}, shape=[100000, 2]) }", "larger"),
    (fold_constants, "() { return iota(size=100000) }", "larger"),
    (fold_constants, "() { return pad(f32[1]{1}, f32[]{0}, widths=[[100000, 0]]) }", "larger"),
    (fold_constants, f"() {{ return add({weights(400, 1)}, {weights(1, 400)}) }}", "larger"),
    (fold_constants, "(x: f32[n]) { return iota(size=n) }", "symbols"),
    (fold_constants, "(x: f32[n]) { return slice(f32[6]{1, 2, 3, 4, 5, 6}, starts=[n], steps=[1], sizes=[1]) }",
     "symbols"),
    (fold_constants, "(x: f32[2] = f32[2]{1, 2}) { return neg(x) }", None),
    (fold_constants, "() { return copy(f32[2, 2]{1, 2, 3, 4}, order=[1, 0]) }", None),
    (fold_empty_result, "(x: f32[n]) { return exp(x) }", None),
    (fold_empty_reduction, '(x: f32[n, 2]) { return reduce(x, reducer="add", axes=[0]) }', None),
    (fold_empty_reduction,
     "(x: f32[1, 1, 0], w: f32[1, 1, 1]) { return conv(x, w, strides=[1], pads=[[1, 1]], dilations=[1], groups=1) }",
     "not one that it reduces"),
]
# fmt: on


@pytest.mark.parametrize(("rule", "text", "expected"), REWRITES, ids=[case[0].name for case in REWRITES])
def test_rewrites(rule, text, expected):
    assert_rewrites(rule, text, expected)


@pytest.mark.parametrize(("rule", "text", "reason"), NEAR_MISSES, ids=[case[0].name for case in NEAR_MISSES])
def test_near_misses(rule, text, reason):
    assert_leaves(rule, text, reason)


def test_views_of_weights_share_their_memory():
    graph = graph_of(f"""() {{
        turned = transpose(reshape({LARGE}, shape=[900, 100]), perm=[1, 0])
        return slice(turned, starts=[99, 0], steps=[-1, 1], sizes=[100, 800]) }}""")
    original = next(iter(graph)).output.constant
    optimise(graph)
    assert formula(graph) == "c"
    assert np.shares_memory(graph.outputs[0].constant, original)


def test_work_on_a_large_broadcast_is_folded_before_it():
    graph, _ = optimised("() { return exp(neg(broadcast(f32[1, 2]{1, 2}, shape=[100000, 2]))) }")
    assert formula(graph) == "broadcast(c)"


def test_seeds_are_neither_folded_nor_shared():
    graph = graph_of("() { return xor(seed(), seed()) }")
    optimise(graph, DebugOptions(verify=True))
    assert [node.op for node in graph] == ["prim::seed", "prim::seed", "prim::xor"]


@pytest.mark.parametrize("table", ["x", "f32[3]{1, 2, 3}"])
def test_a_bad_index_stays_an_error_for_run_time(table):
    graph = graph_of(f"(x: f32[3]) {{ return gather({table}, i64[1]{{3}}, axes=[0]) @lookup }}")
    optimise(graph, DebugOptions(verify=True))
    with pytest.raises(GeError, match="'lookup': index 3 is out of range"):
        interpret(graph, {"x": np.zeros(3, np.float32)})
