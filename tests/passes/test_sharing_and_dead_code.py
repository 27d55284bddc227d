import hashlib

import numpy as np
import pytest

from gecore.passes.arrays import SAMPLE_SIZE, Content
from passes.harness import optimised, weights

FIRST = "starts=[0], steps=[1]"


def primitives_of(text):
    return [node.op.removeprefix("prim::") for node in optimised(text)[0]]


@pytest.mark.parametrize(
    ("a", "b", "shared"),
    [
        ("tanh(exp(x))", "tanh(exp(x))", True),
        ("mul(x, y)", "mul(y, x)", True),
        ("sub(x, y)", "sub(y, x)", False),
        ("mul(x, x)", "mul(x, y)", False),
        ('scan(x, reducer="add", axis=0)', 'scan(x, reducer="add", axis=0)', True),
        ('scan(x, reducer="add", axis=0)', 'scan(x, reducer="max", axis=0)', False),
        ("copy(x, order=[0])", "copy(x, order=[0])", False),
        ("f32[2]{nan, 1}", "f32[2]{nan, 1}", True),
        ("f32[1]{0.0}", "f32[1]{-0.0}", False),
        ("f32[1]{0}", "i32[1]{0}", False),
        ("f32[2, 1]{1, 2}", "f32[1, 2]{1, 2}", False),
        (weights(40, 40), weights(40, 40), True),
        ("dims(value=dims[1]{n}, dtype=i64)", "dims(value=dims[1]{n}, dtype=i64)", True),
    ],
    ids=lambda case: str(case)[:30],
)
def test_common_subexpressions(a, b, shared):
    graph, _ = optimised(f"(x: f32[n], y: f32[n]) {{ return {a}, {b} }}")
    assert (graph.outputs[0] is graph.outputs[1]) == shared


def test_large_constants_are_read_in_full_only_where_their_samples_agree(monkeypatch):
    a = np.arange(100 * SAMPLE_SIZE, dtype=np.float32)
    nearly = a.copy()
    nearly[1] = -1
    assert Content(a) == Content(a.copy()) == Content(a[::-1].copy()[::-1])
    assert hash(Content(a)) == hash(Content(nearly)) and Content(a) != Content(nearly)
    monkeypatch.delattr(hashlib, "sha256")
    assert Content(a) != Content(a + 1) and Content(a) == Content(a[:])


def test_a_second_bind_of_a_value_gives_way_to_the_first():
    graph, _ = optimised(f"""(x: f32[4], size: i64[1]) {{
        bind(size, binds=[&j])
        bind(size, binds=[&k])
        require k <= 4 "too long"
        require j == k "unequal"
        gap = dims(value=dims[1]{{k - j}}, dtype=i64)
        return slice(x, {FIRST}, sizes=[j]), slice(x, {FIRST}, sizes=[k]), gap }}""")
    assert [node.op for node in graph] == ["prim::bind", "prim::const", "prim::slice"]
    assert [(str(need.left), need.reason) for need in graph.requirements.values()] == [("j", "too long")]


def test_binds_with_different_ranges_both_stay():
    text = "symbol k in 0..4 (size: i64[1]) { bind(size, binds=[&j]) bind(size, binds=[&k]) return iota(size=j + k) }"
    assert primitives_of(text) == ["bind", "bind", "iota"]


def test_dead_nodes_go_and_inputs_stay():
    graph, _ = optimised("(x: f32[n], y: f32[n]) { dead = tanh(exp(y)) return neg(x) }")
    assert ([node.op for node in graph], len(graph.inputs)) == (["prim::neg"], 2)


def test_a_dead_bind_takes_its_requirements_along():
    graph, _ = optimised("""(x: f32[n], size: i64[1]) {
        bind(abs(size), binds=[&k])
        require k <= 100 "of the dead size"
        require n <= 100 "of the input"
        dead = iota(size=k)
        return x }""")
    assert (list(graph), [need.reason for need in graph.requirements.values()]) == ([], ["of the input"])


@pytest.mark.parametrize(
    "output",
    [
        'reduce(iota(size=k), reducer="add", axes=[0])',
        "slice(x, starts=[k], steps=[1], sizes=[2])",
        "dims(value=dims[]{k}, dtype=i64)",
    ],
)
def test_a_bind_stays_while_a_type_or_an_attribute_needs_it(output):
    text = f"(x: f32[4], size: i64[1]) {{ bind(abs(size), binds=[&k]) return {output} }}"
    assert primitives_of(text)[:2] == ["abs", "bind"]


def test_a_bind_stays_for_the_sake_of_another():
    text = """(size: i64[1]) {
        bind(size, binds=[&j])
        bind(reduce(iota(size=j + 2), reducer="add", axes=[0]), binds=[&k])
        return iota(size=k) }"""
    assert primitives_of(text) == ["bind", "iota", "reduce", "bind", "iota"]
