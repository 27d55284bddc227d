"""Sequences and optionals, compiled and held against ONNX Runtime."""

import numpy as np
import pytest

import ge
from onnx_text import Case, floats, graph_of, onnxruntime_session, proto_of

ZERO, ONE = np.array(0), np.array(1)


def agrees(text, *feed_lists, **weights):
    """The backend gives what ONNX Runtime does, sequences and empty optionals included."""
    proto = proto_of(text, **weights)
    ours, theirs = ge.onnx_backend.prepare(proto, cache=False), onnxruntime_session(proto)
    for feeds in feed_lists:
        named = dict(zip((value.name for value in proto.graph.input), feeds, strict=True))
        for got, wanted in zip(ours.run(named), theirs.run(None, named), strict=True):
            assert type(got) is type(wanted)
            for a, b in zip(got, wanted, strict=True) if isinstance(wanted, list) else [(got, wanted)]:
                np.testing.assert_array_equal(a, b, strict=True)


def test_a_sequence_of_known_length_leaves_no_trace():
    case = Case(
        """(float[n, 3, 4] x) => (float[] y) {
            s = SplitToSequence<axis = 1, keepdims = 0>(x) first = SequenceAt(s, zero) t = SequenceErase(s, zero)
            u = SequenceInsert(t, first, one) y = ConcatFromSequence<axis = -1, new_axis = 1>(u) }""",
        zero=ZERO,
        one=ONE,
    )
    case.check(floats(2, 3, 4))
    assert case.shapes == ["n, 4, 3"]
    assert not any("Sequence" in node.op for node in case.graph)


GROWING = """(int64 turns, float[2, n, 3] x) => (float[] y) {
    empty = SequenceEmpty()
    s = Loop(turns, , empty) <body = body (int64 i, bool go, seq(float) old) => (bool on, seq(float) new) {
        on = Identity(go) end = Unsqueeze(i, zeros) part = Slice(x, zeros, end, ones) new = SequenceInsert(old, part) }>
    y = ConcatFromSequence<axis = 1>(s) }"""


def test_a_loop_grows_a_sequence_of_items_that_differ_in_size():
    case = Case(GROWING, zeros=np.array([0]), ones=np.array([1]))
    for turns, n in [(4, 5), (6, 2), (1, 3)]:
        case.check(turns, floats(2, n, 3))
    assert case.shapes == ["2, ?, 3"]
    with pytest.raises(ge.GeError, match="an empty sequence cannot be joined"):
        case.run(0, floats(2, 5, 3))


def test_items_that_do_not_fit_together_are_refused():
    case = Case(GROWING.replace("<axis = 1>", "<axis = 0>"), zeros=np.array([0]), ones=np.array([1]))
    with pytest.raises(ge.GeError, match=r"'ConcatFromSequence_y'.*do not fit together"):
        case.run(3, floats(2, 5, 3))


@pytest.mark.parametrize("join", ["axis = 0", "axis = 1", "axis = -1, new_axis = 1"])
def test_an_open_axis_is_split_mapped_and_joined(join):
    case = Case(f"""(float[b, n, 3] x, float[3] w) => (float[] y, int64 count) {{
        s = SplitToSequence<axis = 1, keepdims = 0>(x) count = SequenceLength(s)
        t = SequenceMap(s, w) <body = body (float[] a, float[] v) => (float[] c) {{ c = Mul(a, v) }}>
        y = ConcatFromSequence<{join}>(t) }}""")
    case.check(floats(2, 4, 3), floats(3))
    case.check(floats(1, 1, 3), floats(3))


@pytest.mark.parametrize(("declared", "splits"), [("int64[k]", [[2, 0, 5], [7], [0, 3, 4, 0]]), ("int64", [1, 3, 9])])
def test_data_decides_the_parts_of_a_split(declared, splits):
    text = f"(float[2, n, 3] x, {declared} split) => (seq(float) s) {{ s = SplitToSequence<axis = 1>(x, split) }}"
    agrees(text, *([floats(2, 7, 3), np.array(split)] for split in splits))


EDITS = """(float[n, 2] a, float[m, k] b, int64 i, int64 j) => (float[] y, seq(float) u) {
    s = SequenceConstruct(a, b, a) y = SequenceAt(s, i) t = SequenceInsert(s, y, j) u = SequenceErase(t, i) }"""


def test_data_decides_the_positions():
    places = [(0, 3), (1, 0), (-1, -3), (-2, 2), (2, 1)]
    agrees(EDITS, *([floats(3, 2), floats(1, 5), np.array(i), np.array(j)] for i, j in places))


def test_a_position_out_of_range_is_refused():
    model = ge.compile(proto_of(EDITS), cache=False)
    for i, j, node in [(3, 0, "At_y"), (-4, 0, "At_y"), (0, 4, "Insert_t"), (0, -4, "Insert_t")]:
        with pytest.raises(ge.GeError, match=f"'Sequence{node}'.*out of range"):
            model.run([floats(3, 2), floats(1, 5), i, j])


def test_compiled_code_returns_a_sequence_as_its_elements_and_their_shapes():
    text = "(float[2, 2] a, float[3] b) => (seq(float) s) { s = SequenceConstruct(a, b) }"
    model, a, b = ge.compile(proto_of(text), cache=False), floats(2, 2), floats(3)
    elements, shapes = model.run([a, b])
    assert [spec.name for spec in model.outputs] == ["s.elements", "s.shapes"]
    np.testing.assert_array_equal(elements, np.append(a, b))
    assert shapes.tolist() == [[2, 2], [3, -1]]


MAYBE = """(bool c, float[n] x) => (OUTPUTS) {
    o = If(c) <then_branch = yes () => (optional(float[n]) a) { a = Optional(x) },
               else_branch = no () => (optional(float[n]) b) { b = Optional<type = float[n]>() }>
    has = OptionalHasElement(o) y = OptionalGetElement(o) }"""


def test_a_branch_decides_whether_an_optional_is_empty():
    text = MAYBE.replace("OUTPUTS", "optional(float[n]) o, bool has").replace("y = OptionalGetElement(o)", "")
    agrees(text, *([np.array(c), floats(3)] for c in (True, False)))
    case = Case(MAYBE.replace("OUTPUTS", "float[] y"))
    case.check(True, floats(3))
    with pytest.raises(ge.GeError, match="the optional is empty"):
        case.run(False, floats(3))


def test_the_backend_takes_sequences_of_any_length():
    text = "(seq(float) s, float[2] x) => (seq(float) t) { t = SequenceInsert(s, x) }"
    agrees(text, *([items, floats(2)] for items in ([floats(3), floats(1, 2)], [floats(4)], [floats(5)])))
    with pytest.raises(ge.GeError, match="'s' is a sequence: give a list"):
        ge.onnx_backend.run_model(proto_of(text), [floats(3), floats(2)])
    with pytest.raises(ge.GeError, match=r"'s' is of the kind sequence.*ge\.onnx_backend"):
        ge.compile(proto_of(text))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Relu(s)", "its input 0 must be a tensor, but is a sequence"),
        ("y = SequenceLength(x)", "needs a sequence, but is given a tensor"),
        ("y = SequenceInsert(s, i)", "a sequence of float32 cannot hold i64"),
        ("y = SequenceAt(s, one)", "position 1 is out of range for a sequence of length 1"),
        ("m = Flatten(x) t = SequenceInsert(s, m) y = SequenceAt(t, i)", r"have the ranks \[1, 2\]"),
    ],
)
def test_a_misused_sequence_is_refused(body, message):
    with pytest.raises(ge.GeError, match=message):
        graph_of(proto_of(f"(float[2] x, int64 i) => (float[] y) {{ s = SequenceConstruct(x) {body} }}", one=ONE))
