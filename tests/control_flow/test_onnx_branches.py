import numpy as np
import pytest

from gecore.errors import GeError
from gecore.ops.declaration import NeedsConstant
from onnx_text import Case, compiled, floats, graph_of, proto_of


def test_branches_keep_the_sizes_that_they_agree_on():
    case = Case(
        """(bool[1] c, float[n, 4] x) => (float[] y, float[] z, float[] same) {
            h = Relu(x)
            y, z, same = If(c) <
                then_branch = yes () => (float[] a, float[] b, float[] d) {
                    a = MatMul(h, w)
                    b = Concat<axis = 0>(x, h)
                    d = Identity(x)
                },
                else_branch = no () => (float[] a, float[] b, float[] d) {
                    a = Neg(x)
                    b = Identity(w)
                    d = Identity(x)
                }>
        }""",
        w=floats(4, 4),
    )
    assert case.shapes == ["n, 4", "?, 4", "n, 4"]
    assert "If" in [node.op for node in case.graph]
    for rows in (3, 0, 1, 40):
        for condition in (True, False):
            case.check([condition], floats(rows, 4))


def test_nested_branches_with_a_size_from_data():
    case = Case("""(bool c, bool d, float[n] x) => (float[] y) {
        zero = Constant<value = float {0}>()
        chosen = If(c) <
            then_branch = yes () => (float[] a) {
                twice = Add(x, x)
                a = If(d) <
                    then_branch = positive () => (float[] b) { keep = Greater(x, zero) b = Compress(twice, keep) },
                    else_branch = all () => (float[] b) { b = Mul(twice, x) }>
            },
            else_branch = no () => (float[] a) { a = Constant<value = float[2] {1, 2}>() }>
        y = Exp(chosen)
    }""")
    for size in (9, 0, 1):
        for c, d in ((True, True), (True, False), (False, True)):
            case.check(c, d, floats(size))


GUARDED = """(float[2, SIZE] x) => (float[] y) {
    one = Constant<value = int64[1] {1}>()
    width = Shape<start = 1>(x)
    single = Equal(width, one)
    y = If(single) <
        then_branch = yes () => (float[] a) { a = Squeeze(x, one) },
        else_branch = no () => (float[] a) { a = Identity(x) }>
}"""


@pytest.mark.parametrize("size", [1, 3])
def test_a_known_condition_leaves_only_its_branch(size):
    case = Case(GUARDED.replace("SIZE", str(size)))
    assert not any(node.subgraphs for node in case.graph)
    x = floats(2, size)
    case.check(x, expected=[x.squeeze()])


def test_branches_of_different_ranks_are_refused():
    with pytest.raises(GeError, match=r"'If_y'.*f32\[2\] in then_branch but f32\[2, n\].*input_shape"):
        graph_of(proto_of(GUARDED.replace("SIZE", "n")))


SQUEEZED_END = """(float[2, n] whole) => (float[] y) {
    start = Constant<value = int64[1] {START}>()
    end = Constant<value = int64[1] {9223372036854775807}>()
    one = Constant<value = int64[1] {1}>()
    x = Slice(whole, start, end, one)
    length = Shape<start = 1>(x)
    is_one = Equal(length, one)
    y = If(is_one) <
        then_branch = yes () => (float[] a) { a = Squeeze(x, one) },
        else_branch = no () => (float[] a) { a = Identity(x) }>
}"""


def test_a_branch_that_only_an_empty_tensor_takes_becomes_a_requirement():
    case = Case(SQUEEZED_END.replace("START", "-1"))
    for size in (1, 5):
        x = floats(2, size)
        case.check(x, expected=[x[:, -1]])
    with pytest.raises(GeError, match=r"'If_y'.*empty tensor"):
        compiled(case.graph).run([floats(2, 0)])
    with pytest.raises(GeError, match="ranks are fixed"):
        graph_of(proto_of(SQUEEZED_END.replace("START", "-2")))


RESHAPING = """(bool c, float[SIZE] x, int64[1] unused) => (float[] y) {
    y = If(c) <
        then_branch = yes () => (float[] a) { six = Constant<value = int64[1] {6}>() a = Reshape(x, six) },
        else_branch = no () => (float[] a) { a = Neg(x) }>
}"""


def test_a_branch_that_cannot_be_typed_is_refused():
    with pytest.raises(GeError, match=r"'If_y'.*then_branch may run.*'Reshape_a'.*cannot reshape \[5\] to \[6\]"):
        graph_of(proto_of(RESHAPING.replace("SIZE", "5")))


def test_what_a_branch_requires_is_checked_only_when_it_runs():
    case = Case(RESHAPING.replace("SIZE", "n"))
    case.check(False, floats(5), [0])
    with pytest.raises(GeError, match=r"'Reshape_a'.*cannot reshape"):
        case.run(True, floats(5), [0])
    case.check(True, floats(6), [0])


def test_an_input_that_decides_an_axis_inside_a_branch_is_named():
    text = RESHAPING.replace("SIZE", "6").replace("Reshape(x, six)", "Unsqueeze(x, unused)")
    with pytest.raises(NeedsConstant, match="depends on the input 'unused'"):
        graph_of(proto_of(text))


def test_an_output_that_nobody_reads_may_differ_in_rank():
    case = Case("""(bool c, float[3] x) => (float[] y) {
        unread, y = If(c) <
            then_branch = yes () => (float[] a, float[] b) { a = ReduceSum<keepdims = 0>(x) b = Neg(x) },
            else_branch = no () => (float[] a, float[] b) { a = Identity(x) b = Abs(x) }>
    }""")
    case.check(True, floats(3), expected=[-floats(3)])
    case.check(False, floats(3), expected=[np.abs(floats(3))])


def after_squeeze(following, **weights):
    """PyTorch's export of `x.squeeze(1)`, and more nodes."""
    text = GUARDED.replace("2, SIZE", "2, n, 3").replace("start = 1", "start = 1, end = 2").replace("y = If", "s = If")
    return Case(f"{text[:-1]} {following} }}", **weights)


def test_branches_of_different_ranks_take_in_nodes_until_they_agree():
    case = after_squeeze(
        """r = Relu(s) shape = Shape(r) rest = Constant<value = int64[2] {2, -1}>() again = Reshape(r, shape)
        rows = Reshape(again, rest) y = Softmax(rows)"""
    )
    for size in (1, 4):
        case.check(floats(2, size, 3))


def test_a_branch_whose_rank_the_following_nodes_refuse_is_an_error_only_if_it_runs():
    case = after_squeeze("r = Relu(s) y = Gemm(r, w)", w=floats(3, 5))
    assert not any(node.subgraphs for node in case.graph)
    case.check(floats(2, 1, 3))
    with pytest.raises(GeError, match="cannot squeeze axis 1"):
        case.run(floats(2, 4, 3))


def test_two_squeezes_in_a_row():
    case = after_squeeze(
        """zero = Constant<value = int64[1] {0}>() first = Shape<start = 1, end = 2>(s) is_one = Equal(first, one)
        t = If(is_one) <
            then_branch = yes () => (float[] b) { b = Squeeze(s, one) },
            else_branch = no () => (float[] b) { b = Neg(s) }>
        y = Flatten(t)"""
    )
    for size in (1, 4):
        case.check(floats(2, size, 3))
