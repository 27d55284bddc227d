import pytest

from gecore.passes.rules import broadcasts as b
from gecore.passes.rules import views as v
from passes.harness import assert_leaves, assert_rewrites, weights

WINDOW = 'reducer="max", dilations=[1]'
JOINED = "concat(x, y, axis=0)"

# fmt: off
REWRITES = [
    (v.drop_no_op, "(x: f32[n, 4]) { return reshape(x, shape=[n, 4]) }", "x"),
    (v.drop_no_op, "(x: f32[n, 1]) { return broadcast(x, shape=[n, 1]) }", "x"),
    (v.drop_no_op, "(x: f32[n]) { return cast(bitcast(x, dtype=f32), dtype=f32) }", "x"),
    (v.drop_no_op, "(x: f32[n]) { return pad(x, f32[]{7}, widths=[[0, 0]]) }", "x"),
    (v.drop_no_op, '(x: f32[n, 1]) { return reduce(x, reducer="max", axes=[1]) }', "x"),
    (v.drop_whole_slice, "(x: f32[n, 1]) { return slice(x, starts=[0, 0], steps=[1, -1], sizes=[n, 1]) }", "x"),
    (v.drop_single_element_reduction, '(x: f32[n, 1]) { return scan(x, reducer="add", axis=1) }', "x"),
    (v.drop_single_element_reduction,
     f"(x: f32[1, 2, 6]) {{ return window(x, sizes=[1], strides=[1], pads=[[0, 0]], {WINDOW}) }}", "x"),
    (v.keep_last_shape, "(x: f32[n, 6]) { return reshape(reshape(x, shape=[6*n]), shape=[n, 2, 3]) }", "reshape(x)"),
    (v.keep_last_shape, "(x: f32[n, 6]) { return reshape(reshape(x, shape=[6*n]), shape=[n, 6]) }", "x"),
    (v.keep_last_shape, "(x: f32[1, 1]) { return broadcast(broadcast(x, shape=[3, 1]), shape=[3, 4]) }",
     "broadcast(x)"),
    (v.merge_transposes, "(x: f32[3, 3, 3]) { return transpose(transpose(x, perm=[1, 0, 2]), perm=[0, 2, 1]) }",
     "transpose(x)"),
    (v.merge_transposes, "(x: f32[2, n, 4]) { return transpose(transpose(x, perm=[1, 2, 0]), perm=[2, 0, 1]) }", "x"),
    (v.transpose_to_reshape, "(x: f32[n, 1, 4]) { return transpose(x, perm=[1, 0, 2]) }", "reshape(x)"),
    (v.transpose_to_reshape, "(x: f32[3, 3]) { return transpose(x, perm=[0, 1]) }", "x"),
    (v.cancel_transposes_around_elementwise,
     f"""(x: f32[2, 3, n]) {{
        t = add(transpose(x, perm=[1, 2, 0]), {weights(3, 1, 2)})
        return transpose(mul(t, tanh(t)), perm=[2, 0, 1]) }}""",
     "mul(add(x, c), tanh(add(x, c)))"),
    (v.cancel_transposes_around_elementwise,
     """(x: f32[3, 4], y: f32[3, 4], row: f32[1, 3]) {
        return transpose(mul(sub(transpose(x, perm=[1, 0]), transpose(y, perm=[1, 0])), row), perm=[1, 0]) }""",
     "mul(sub(x, y), reshape(row))"),
    (v.merge_slices,
     """(x: f32[20]) {
        return slice(slice(x, starts=[18], steps=[-2], sizes=[9]), starts=[7], steps=[-3], sizes=[3]) }""",
     "slice(x)"),
    (v.merge_slices,
     """(x: f32[n]) {
        return slice(slice(x, starts=[n - 1], steps=[-1], sizes=[n]), starts=[n - 1], steps=[-1], sizes=[n]) }""",
     "x"),
    (v.slice_one_part, f"(x: f32[n], y: f32[m]) {{ return slice({JOINED}, starts=[n], steps=[1], sizes=[m]) }}", "y"),
    (v.slice_one_part, f"(x: f32[3], y: f32[5]) {{ return slice({JOINED}, starts=[7], steps=[-2], sizes=[3]) }}",
     "slice(y)"),
    (v.flatten_concat, "(x: f32[n]) { return concat(x, axis=0) }", "x"),
    (v.flatten_concat, "(x: f32[0], y: f32[n]) { return concat(x, y, x, axis=0) }", "y"),
    (v.flatten_concat, f"(x: f32[2], y: f32[n]) {{ return concat(y, {JOINED}, x, axis=0) }}", "concat(y, x, y, x)"),
    (v.gather_to_slice, "(x: f32[n, 5]) { return gather(x, i64[1, 1]{-2}, axes=[1]) }", "slice(x)"),
    (v.gather_to_slice, "(x: f32[n, 7]) { return gather(x, i32[1, 3]{-1, 4, -5}, axes=[1]) }", "slice(x)"),
    (v.gather_to_slice, "symbol n in 2..9 (x: f32[n]) { return gather(x, i64[2]{-2, -1}, axes=[0]) }", "slice(x)"),
    (v.gather_to_slice, "(x: f32[9, 1, 2]) { return gather(x, i64[2, 2, 1]{1, 3, 5, 7}, axes=[0]) }",
     "reshape(slice(x))"),
    (v.gather_to_slice, "(x: f32[3, 2, 4]) { return gather(x, i64[1, 1, 1]{2}, i64[1, 1, 1]{1}, axes=[0, 2]) }",
     "slice(x)"),
    (b.compute_before_broadcast, "(x: f32[n, 4], y: f32[1, 4]) { return add(x, broadcast(y, shape=[n, 4])) }",
     "add(x, y)"),
    (b.compute_before_broadcast, "(x: bool[1, 4]) { return exp(cast(broadcast(x, shape=[3, 4]), dtype=f32)) }",
     "broadcast(exp(cast(x)))"),
    (b.compute_before_broadcast, "(x: f32[1, 3]) { return mul(x, f32[2, 3]{2, 3, 4, 2, 3, 4}) }",
     "broadcast(mul(x, c))"),
    (b.compute_before_broadcast,
     "symbol k in 1..1 (x: f32[3, 4], y: f32[k, 1]) { return add(x, broadcast(y, shape=[3, 4])) }",
     "add(x, broadcast(y))"),
    (b.view_before_broadcast, "(x: f32[1, 1]) { return reshape(broadcast(x, shape=[4, 6]), shape=[2, 12, 1]) }",
     "broadcast(reshape(x))"),
    (b.view_before_broadcast,
     "(x: f32[n, 1], y: f32[2, n, 6]) { return add(y, reshape(broadcast(x, shape=[n, 6]), shape=[1, n, 6])) }",
     "add(y, reshape(x))"),
]

NEAR_MISSES = [
    (v.drop_no_op, "(x: f32[2, 3]) { return reshape(x, shape=[3, 2]) }", None),
    (v.drop_no_op, '(x: f32[n]) { return reduce(x, reducer="add", axes=[0]) }', None),
    (v.drop_whole_slice, "(x: f32[n]) { return slice(x, starts=[n - 1], steps=[-1], sizes=[n]) }", "not the order"),
    (v.drop_single_element_reduction, '(x: f32[n, 1]) { return scan(x, reducer="add", axis=0) }', "several"),
    (v.drop_single_element_reduction,
     f"(x: f32[1, 2, 3]) {{ return window(x, sizes=[1], strides=[2], pads=[[1, 1]], {WINDOW}) }}", "stride"),
    (v.keep_last_shape, "(x: f32[1, 3]) { return reshape(broadcast(x, shape=[2, 3]), shape=[6]) }", None),
    (v.merge_transposes,
     "(x: f32[2, 3]) { return transpose(reshape(transpose(x, perm=[1, 0]), shape=[2, 3]), perm=[1, 0]) }", None),
    (v.transpose_to_reshape, "(x: f32[3, 1, 3]) { return transpose(x, perm=[2, 1, 0]) }", "changes the order"),
    (v.cancel_transposes_around_elementwise,
     "(x: f32[3, 3, 3]) { return transpose(exp(transpose(x, perm=[1, 2, 0])), perm=[1, 2, 0]) }", "of its own"),
    (v.cancel_transposes_around_elementwise,
     "(x: f32[3, 4]) { y = exp(transpose(x, perm=[1, 0])) return transpose(y, perm=[1, 0]), y }", "other readers"),
    (v.merge_slices,
     """symbol k in 3..9 (x: f32[n], size: i64[1]) {
        bind(add(size, i64[1]{3}), binds=[&k])
        y = slice(pad(x, f32[]{0}, widths=[[4, 0]]), starts=[0], steps=[1], sizes=[k])
        return slice(y, starts=[0], steps=[1], sizes=[3]) }""",
     "in range"),
    (v.slice_one_part, f"(x: f32[3], y: f32[5]) {{ return slice({JOINED}, starts=[2], steps=[1], sizes=[2]) }}",
     "several parts"),
    (v.slice_one_part, f"(x: f32[n], y: f32[5]) {{ return slice({JOINED}, starts=[0], steps=[1], sizes=[2]) }}",
     "several parts"),
    (v.flatten_concat, f"(x: f32[2, 2], y: f32[2, 2]) {{ return concat({JOINED}, f32[4, 1]{{0}}, axis=1) }}",
     "no part"),
    (v.flatten_concat, f"(x: f32[0, n], y: f32[2, m]) {{ return {JOINED} }}", "other sizes"),
    (v.gather_to_slice, "(x: f32[7]) { return gather(x, i64[3]{0, 1, 3}, axes=[0]) }", "evenly spaced"),
    (v.gather_to_slice, "(x: f32[7]) { return gather(x, i64[3]{-1, 0, 1}, axes=[0]) }", "evenly spaced"),
    (v.gather_to_slice, "(x: f32[7]) { return gather(x, i64[2]{3, 3}, axes=[0]) }", "evenly spaced"),
    (v.gather_to_slice, "symbol n in 1..9 (x: f32[n]) { return gather(x, i64[2]{-1, 0}, axes=[0]) }", "out of range"),
    (v.gather_to_slice, "(x: f32[3, 3]) { return gather(x, i64[3, 1]{0, 1, 2}, axes=[1]) }", "another axis"),
    (b.compute_before_broadcast, "(x: f32[n], y: f32[m]) { return add(x, broadcast(y, shape=[n])) }", "no operand"),
    (b.compute_before_broadcast, "(x: f32[2]) { return div(x, f32[2]{0.0, -0.0}) }", "no operand"),
    (b.view_before_broadcast, "(x: f32[2, 1]) { return reshape(broadcast(x, shape=[2, 3]), shape=[3, 2]) }",
     "rearranges"),
]
# fmt: on


@pytest.mark.parametrize(("rule", "text", "expected"), REWRITES, ids=[case[0].name for case in REWRITES])
def test_rewrites(rule, text, expected):
    assert_rewrites(rule, text, expected)


@pytest.mark.parametrize(("rule", "text", "reason"), NEAR_MISSES, ids=[case[0].name for case in NEAR_MISSES])
def test_near_misses(rule, text, reason):
    assert_leaves(rule, text, reason)


def test_each_rule_has_both():
    assert {case[0] for case in REWRITES} == {case[0] for case in NEAR_MISSES} == {*v.RULES, *b.RULES}
