import itertools

import numpy as np
import pytest

from gecore.ir.dtypes import DType
from gecore.ops.reference import interpret
from gecore.passes import optimise
from gecore.passes.rules import algebra as a
from passes.harness import assert_leaves, assert_rewrites, formula, graph_of, optimised

# fmt: off
REWRITES = [
    (a.drop_neutral_operand, "(x: f32[n]) { return div(mul(f32[1]{1}, x), f32[1]{1}) }", "x"),
    (a.drop_neutral_operand, "(x: f32[n]) { return add(sub(add(x, f32[1]{-0.0}), f32[1]{0}), f32[1]{0}) }", "x"),
    (a.drop_neutral_operand, "(x: f32[n]) { return pow(min(max(x, f32[1]{-inf}), f32[1]{inf}), f32[1]{1}) }", "x"),
    (a.drop_neutral_operand, "(x: f32[2, 3]) { return add(x, f32[2, 3]{0, -0.0, 0, 0, 0, -0.0}) }", "x"),
    (a.drop_neutral_operand, "(x: f32[1, 3]) { return mul(x, f32[2, 3]{1}) }", "broadcast(x)"),
    (a.drop_neutral_operand, "(x: bool[n]) { return or(and(x, bool[1]{1}), bool[1]{0}) }", "x"),
    (a.drop_neutral_operand, "(x: i8[n], y: u8[n]) { return and(x, i8[1]{-1}), and(y, u8[1]{255}) }", "x, y"),
    (a.cancel_negations, "(x: f32[n], y: i32[n]) { return neg(neg(x)), not(not(y)) }", "x, y"),
    (a.decide_select, "(x: f32[2, 3], y: f32[1, 3]) { return select(bool[2, 1]{1}, x, y) }", "x"),
    (a.decide_select, "(x: f32[2, 3], y: f32[1, 3]) { return select(bool[2, 1]{0}, x, y) }", "broadcast(y)"),
    (a.merge_casts, "(x: f32[n]) { return cast(cast(x, dtype=f64), dtype=f32) }", "x"),
    (a.merge_casts, "(x: bool[n]) { return cast(cast(x, dtype=i64), dtype=f32) }", "cast(x)"),
    (a.merge_casts, "(x: i16[n]) { return cast(cast(x, dtype=f32), dtype=i16) }", "x"),
    (a.expand_power, "(x: f32[n]) { return pow(x, f32[1]{2}) }", "mul(x, x)"),
    (a.expand_power, "(x: i32[n]) { return pow(x, i32[1]{3}) }", "mul(mul(x, x), x)"),
    (a.expand_power, "(x: f32[n]) { return pow(x, f32[1]{-1}) }", "div(c, x)"),
    (a.expand_power, "(x: f32[n]) { return pow(x, f32[1]{0.5}) }", "select(eq(x, c), c, abs(sqrt(x)))"),
    (a.multiply_by_reciprocal, "(x: f32[n, 2]) { return div(x, f32[1, 2]{3, -7}) }", "mul(x, c)"),
    (a.multiply_by_reciprocal, "(x: f16[n]) { return floor(div(x, f16[1]{8})) }", "floor(mul(x, c))"),
    (a.multiply_by_reciprocal, "(x: f32[n]) { return rint(erf(div(x, f32[1]{3}))) }", "rint(erf(mul(x, c)))"),
    (a.add_negated_constant, "(x: f32[n]) { return sub(x, f32[1]{3}) }", "add(x, c)"),
    (a.merge_clamps, "(x: f64[n]) { return max(f64[1]{-3}, max(x, f64[1]{0})) }", "max(x, c)"),
    (a.merge_clamps, "(x: f32[n]) { return min(min(x, f32[1]{nan}), f32[1]{2}) }", "min(x, c)"),
    (a.merge_alternating_clamps, "(x: f32[9]) { return max(min(max(x, f32[1]{-5}), f32[1]{-1}), f32[1]{0}) }",
     "min(max(x, c), c)"),
    (a.merge_alternating_clamps, "(x: f32[9]) { return min(max(min(x, f32[1]{4}), f32[1]{-1}), f32[1]{2}) }",
     "max(min(x, c), c)"),
]

NEAR_MISSES = [
    (a.drop_neutral_operand, "(x: f32[n]) { return mul(x, f32[1]{0}) }", "not 1"),
    (a.drop_neutral_operand, "(x: f32[n]) { return sub(f32[1]{0}, x), div(f32[1]{1}, x), sub(x, x) }", None),
    (a.drop_neutral_operand, "(x: f32[3]) { return add(x, f32[3]{0, 1e-30, 0}) }", "not 0 everywhere"),
    (a.drop_neutral_operand, "(x: i32[n]) { return and(x, i32[1]{1}) }", "not -1"),
    (a.cancel_negations, "(x: i32[n]) { return neg(not(x)) }", None),
    (a.decide_select, "(x: f32[3], y: f32[3]) { return select(bool[3]{1, 0, 1}, x, y) }", "varies"),
    (a.merge_casts, "(x: f32[n]) { return cast(cast(x, dtype=f16), dtype=f32) }", "loses"),
    (a.merge_casts, "(x: i32[n]) { return cast(cast(x, dtype=f32), dtype=i32) }", "loses"),
    (a.merge_casts, "(x: i16[n]) { return cast(cast(x, dtype=f32), dtype=i8) }", "saturates"),
    (a.expand_power, "(x: f32[n, 2]) { return pow(x, f32[1, 2]{2, 3}) }", "exponent"),
    (a.multiply_by_reciprocal, "(x: f32[n]) { return div(x, f32[1]{0}), div(x, f32[1]{2e38}) }", "normal number"),
    (a.multiply_by_reciprocal, "(x: f32[n]) { return div(x, f32[1]{1e-40}) }", "normal number"),
    (a.multiply_by_reciprocal, "(x: f32[n]) { return rint(neg(div(x, f32[1]{41}))) }", "rounded or compared"),
    (a.multiply_by_reciprocal, "(x: f16[n]) { return div(x, f16[1]{3}) }", "too coarse"),
    (a.multiply_by_reciprocal, "(x: i32[n], y: f32[n], z: f32[1]) { return div(x, i32[1]{2}), div(y, z) }", None),
    (a.add_negated_constant, "(x: f32[n]) { return sub(f32[1]{3}, x) }", None),
    (a.merge_clamps, "(x: f32[n]) { return min(max(x, f32[1]{0}), f32[1]{6}) }", None),
    (a.merge_clamps, "(x: f32[2, 2]) { return max(max(x, f32[2, 1]{0, 1}), f32[1, 2]{0, 1}) }", "larger"),
    (a.merge_alternating_clamps, "(x: f32[2]) { return max(min(max(x, f32[1]{0}), f32[1]{5}), f32[2]{1, 2}) }",
     "single number"),
]
# fmt: on


@pytest.mark.parametrize(("rule", "text", "expected"), REWRITES, ids=[case[0].name for case in REWRITES])
def test_rewrites(rule, text, expected):
    assert_rewrites(rule, text, expected)


@pytest.mark.parametrize(("rule", "text", "reason"), NEAR_MISSES, ids=[case[0].name for case in NEAR_MISSES])
def test_near_misses(rule, text, reason):
    assert_leaves(rule, text, reason)


def test_each_rule_has_both():
    assert {case[0] for case in REWRITES} == {case[0] for case in NEAR_MISSES} == set(a.RULES)


def test_a_power_of_one_half_is_no_plain_square_root():
    graph = graph_of("(x: f32[2]) { return pow(x, f32[1]{0.5}) }")
    feed, expected = {"x": np.array([-np.inf, -0.0], np.float32)}, np.array([np.inf, 0.0], np.float32)
    assert interpret(graph, feed)[0].tobytes() == expected.tobytes()
    optimise(graph)
    assert interpret(graph, feed)[0].tobytes() == expected.tobytes()


PLAIN = [dtype for dtype in DType if not dtype.is_coded]  # the cast primitive refuses the others


@pytest.mark.parametrize("source", PLAIN)
def test_every_chain_of_two_casts_keeps_its_result(source):
    calls = [f"cast(cast(x, dtype={via.value}), dtype={to.value})" for via, to in itertools.product(PLAIN, PLAIN)]
    graph, _ = optimised(f"(x: {source.value}[12]) {{ return {', '.join(calls)} }}")
    assert formula(graph).count("cast") < 2 * len(calls)
