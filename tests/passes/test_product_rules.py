import numpy as np
import pytest

from gecore.passes.rules.products import RULES, absorb_padding, merge_biases, scale_weights
from passes.harness import assert_leaves, assert_rewrites, weights

IMAGE, ROWS = "(x: f32[n, 4, 7])", "(x: f32[n, 4])"
GEOMETRY = "strides=[2], pads=[[1, 0]], dilations=[1]"
PRODUCT = f"matmul(x, {weights(4, 6)})"
BIASED = f"add({PRODUCT}, {weights(1, 6, seed=1)})"


def conv(x="x"):
    return f"conv({x}, {weights(6, 2, 3)}, groups=2, {GEOMETRY})"


def pool(x, reducer):
    return f'window({x}, reducer="{reducer}", sizes=[3], {GEOMETRY})'


def padded(fill, widths="[0, 0], [0, 0], [2, 1]"):
    return f"pad(x, f32[]{{{fill}}}, widths=[{widths}])"


def channels(seed):
    return weights(1, 6, 1, seed=seed)


NORMALISED = f"div(sub(add({conv()}, {channels(1)}), {channels(2)}), sqrt({channels(3)}))"
BATCH_NORM = f"add(mul({NORMALISED}, {channels(4)}), {channels(5)})"
HEADS = f"transpose(reshape({BIASED}, shape=[n, 2, 3]), perm=[2, 0, 1])"

# fmt: off
REWRITES = [
    (scale_weights, IMAGE, BATCH_NORM, "add(conv(x, c), c)"),
    (scale_weights, ROWS, f"mul({weights(1, 6)}, {PRODUCT})", "matmul(x, c)"),
    (scale_weights, ROWS, f"mul({PRODUCT}, f32[1, 6]{{1, 0, -2, 3, 4, 5}})", "matmul(x, c)"),
    (scale_weights, ROWS, f"mul({HEADS}, f32[1, 1, 1]{{0.125}})", "transpose(reshape(add(matmul(x, c), c)))"),
    (scale_weights, ROWS, f"mul({HEADS}, {weights(3, 1, 1)})", "transpose(reshape(add(matmul(x, c), c)))"),
    (merge_biases, ROWS, f"add({weights(1, 6)}, {BIASED})", "add(matmul(x, c), c)"),
    (merge_biases, ROWS, f"sub({HEADS}, {weights(1, 1, 2)})", "transpose(reshape(add(matmul(x, c), c)))"),
    (absorb_padding, IMAGE, conv(padded(0)), "conv(x, c)"),
    (absorb_padding, IMAGE, pool(padded("-inf"), "max"), "window(x)"),
    (absorb_padding, IMAGE, pool(padded(0), "add"), "window(x)"),
]

NEAR_MISSES = [
    (scale_weights, IMAGE, f"mul({conv()}, {weights(1, 1, 3)})", "another axis"),
    (scale_weights, "(x: f32[6, 4])", f"mul({PRODUCT}, {weights(6, 1)})", "another axis"),
    (scale_weights, "(x: f32[1, 4])", f"mul({PRODUCT}, {weights(3, 6)})", "stretches"),
    (scale_weights, "(x: f32[3, 4])", f"mul(reshape({PRODUCT}, shape=[2, 9]), {weights(1, 9)})", "another axis"),
    (scale_weights, ROWS, f"mul(reshape({PRODUCT}, shape=[2*n, 3]), {weights(1, 3)})", "symbolic"),
    (scale_weights, ROWS, f"mul({PRODUCT}, {weights(1, 6)}), {PRODUCT}", "other readers"),
    (scale_weights, ROWS, f"mul({BIASED}, {weights(1, 6)}), {PRODUCT}", "other readers"),
    (scale_weights, "(x: f32[n, 4], w: f32[4, 6])", f"mul(matmul(x, w), {weights(1, 6)})", "not constant"),
    (scale_weights, ROWS, f"mul({PRODUCT}, f32[1, 1]{{inf}})", "not finite"),
    (scale_weights, ROWS, "mul(matmul(x, f32[4, 1]{1e30}), f32[1, 1]{1e30})", "not finite"),
    (scale_weights, ROWS, "mul(matmul(x, f32[4, 1]{1e-30}), f32[1, 1]{1e-30})", "underflows"),
    (scale_weights, "(x: i32[n, 4])", "mul(matmul(x, i32[4, 6]{3}), i32[1, 1]{2})", None),
    (merge_biases, ROWS, "add(add(x, f32[1, 1]{1e8}), f32[1, 1]{-1e8})", "does not follow"),
    (merge_biases, ROWS, f"add({BIASED}, f32[1, 1]{{-inf}})", "not finite"),
    (merge_biases, "(x: f32[3, 4])", f"add({BIASED}, {weights(3, 1)})", "larger"),
    (merge_biases, ROWS, f"add({BIASED}, {weights(1, 6)}), {BIASED}", "other readers"),
    (absorb_padding, IMAGE, conv(padded(1)), "it counts"),
    (absorb_padding, IMAGE, conv(padded(0, "[1, 0], [0, 0], [1, 1]")), "batch or the channels"),
    (absorb_padding, IMAGE, pool(padded(0), "max"), "it counts"),
]
# fmt: on


@pytest.mark.parametrize(("rule", "inputs", "outputs", "expected"), REWRITES, ids=[case[0].name for case in REWRITES])
def test_rewrites(rule, inputs, outputs, expected):
    assert_rewrites(rule, f"{inputs} {{ return {outputs} }}", expected)


@pytest.mark.parametrize(("rule", "inputs", "outputs", "reason"), NEAR_MISSES, ids=[c[0].name for c in NEAR_MISSES])
def test_near_misses(rule, inputs, outputs, reason):
    assert_leaves(rule, f"{inputs} {{ return {outputs} }}", reason)


def test_each_rule_has_both():
    assert {case[0] for case in REWRITES} == {case[0] for case in NEAR_MISSES} == set(RULES)


def test_shared_weights_stay_as_they_are_and_the_product_keeps_its_name():
    text = """(x: f32[n, 1], y: f32[n, 1]) {
        w = f32[1, 2]{1, 2}
        return mul(matmul(x, w) @dense, f32[1, 2]{3, 4}) @norm, matmul(y, w) }"""
    scaled, plain = (y.producer for y in assert_rewrites(scale_weights, text, "matmul(x, c), matmul(y, c)").outputs)
    np.testing.assert_array_equal(scaled.inputs[1].constant, [[3, 8]])
    np.testing.assert_array_equal(plain.inputs[1].constant, [[1, 2]])
    assert scaled.name == "dense"
