"""Strings and images: Python runs just the nodes that need it."""

import io
import pickle
import re

import numpy as np
import onnx.parser
import pytest
from PIL import Image

import ge
from ge.cli import main
from ge.pyatc.__main__ import main as atc
from onnx_text import floats, onnxruntime_session

CLASSIFIER = """(string[n] words, float[n, 3] x) => (string[n] label, int64[n] pieces) {
    parts, pieces = StringSplit<delimiter = "-">(words)
    ids = ai.onnx.ml.LabelEncoder<keys_strings = ["a", "b-c", "é"], values_int64s = [0, 1, 2], default_int64 = 1>(words)
    table = Constant<value = float[3, 3] {9, 0, 0, 0, 0, 9, 0, 9, 0}>()
    rows = Gather(table, ids) scores = Add(rows, x) best = ArgMax<axis = 1, keepdims = 0>(scores)
    names = Constant<value_strings = ["cat", "dog", "eel"]>() name = Gather(names, best)
    label = StringConcat(name, words) }"""


def proto_of(text):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20, "ai.onnx.ml": 4]> main {text}')


@pytest.fixture(scope="module")
def classifier():
    return ge.compile(proto_of(CLASSIFIER), cache=False)


def test_strings_go_in_and_come_out_around_native_code(classifier):
    feeds = {"words": np.array(["é", "a", "x-y-z", "b-c"], object), "x": floats(4, 3)}
    expected = onnxruntime_session(proto_of(CLASSIFIER)).run(None, feeds)
    for results in (classifier.run(feeds), classifier.run_async(list(feeds.values())).result()):
        for got, wanted in zip(results, expected, strict=True):
            np.testing.assert_array_equal(got, wanted, strict=True)
    assert classifier.summary.host_operators == ["StringConcat", "StringSplit"]
    assert classifier.summary.kernels > 0


def test_outputs_that_need_no_string_need_no_python():
    text = '(float[2] x) => (float[2] y, string s) { y = Neg(x) s = Constant<value_string = "a">() }'
    assert ge.compile(proto_of(text), outputs=["y"], cache=False).summary.host_operators == []


def test_there_is_no_om_with_host_operators(classifier, tmp_path):
    with pytest.raises(ge.GeError, match=r"must run without Python.*StringSplit"):
        classifier.save(tmp_path / "model.om")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"words": [1]}, "'words' must hold strings"),
        ({"words": [b"\xff"]}, "not UTF-8"),
        ({}, "missing input: 'words'"),
    ],
)
def test_bad_strings_are_refused(classifier, feeds, message):
    with pytest.raises(ge.GeError, match=message):
        classifier.run({"x": floats(1, 3), **feeds})


def agrees(proto, **feeds):
    """Gives the model, which also works as a copy."""
    feeds = {name: np.array(value, object) if isinstance(value, list) else value for name, value in feeds.items()}
    model, expected = ge.compile(proto, cache=False), onnxruntime_session(proto).run(None, feeds)
    for got, wanted in zip(pickle.loads(pickle.dumps(model)).run(feeds), expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)
    return model


def test_strings_are_moved_and_compared_in_native_code():
    text = """(string[n, 2] x) => (string[] y) {
        t = Transpose(x) a = Constant<value_string = "a">() is_a = Equal(t, a) empty = Constant<value_string = "">()
        w = Where(is_a, empty, t) y = Concat<axis = 1>(w, t) }"""
    assert agrees(proto_of(text), x=[["a", "é"], ["", "a\0"], ["c", "a"]]).summary.host_operators == []


def test_host_operators_stand_between_native_nodes_and_in_loops_and_branches():
    text = """(string[n] x, int64 turns) => (string[] y, string[] each) {
        y, each = Loop(turns, "", x) <body = turn (int64 i, bool go, string[] s) => (bool on, string[] t, string[] u) {
            on = Identity(go) square = Mul(i, i) digits = Cast<to = 8>(square)
            long = RegexFullMatch<pattern = ".{3,}">(s) any = ReduceMax<keepdims = 0>(long)
            t = If(any) <
                then_branch = yes () => (string[] a) { a = StringConcat(digits, s) },
                else_branch = no () => (string[] a) { a = StringConcat(s, digits) }>
            u = Identity(t) }> }"""
    model = agrees(proto_of(text), x=["a", "bc"], turns=np.array(5))
    assert model.summary.host_operators == ["FormatNumbers", "RegexFullMatch", "StringConcat"]


def test_a_function_may_be_given_strings_in_one_call_and_numbers_in_another():
    proto = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 20, "local": 1]>
        main (string[n] s, int64[n] i) => (float[] y) { a = local.number(s) b = local.number(i) y = Add(a, b) }
        <domain: "local", opset_import: ["": 20]> number (x) => (y) { y = Cast<to = 1>(x) }""")
    model = agrees(proto, s=["1.5", "-2e3", "INF", "nan"], i=np.arange(4))
    with pytest.raises(ge.GeError, match="'one' is not a number"):
        model.run([["one"], [1]])


def test_casts_between_numbers_and_strings():
    text = """(float[n] x, string[m] s) => (string[] y, int64[] i) { y = Cast<to = 8>(x) i = Cast<to = 7>(s) }"""
    agrees(proto_of(text), x=np.float32([0.1, 1e10, -3, np.nan, np.inf, -np.inf]), s=["9007199254740993", "-7"])


def test_a_cached_model_knows_its_constants(tmp_path, monkeypatch):
    monkeypatch.setenv("GE_CACHE_DIR", str(tmp_path))
    text = """(int64[n] i) => (string[] y) {
        y = ai.onnx.ml.LabelEncoder<keys_int64s = [1, 2], values_strings = ["one", "two"]>(i) }"""
    onnx.save(proto_of(text), tmp_path / "model.onnx")
    for _ in range(3):
        assert ge.compile(tmp_path / "model.onnx").run([[2, 5]])[0].tolist() == ["two", "_Unused"]


@pytest.mark.parametrize(
    ("added", "message"),
    [
        ("y = Neg(words)", "'Neg_y'.*not of the type"),
        ("y = StringConcat(best, best)", "'StringConcat_y'.*not of the type"),
        ("y = Unique(words)", "cannot be sorted"),
        ('y = RegexFullMatch<pattern = "(">(words)', "cannot read the pattern"),
    ],
)
def test_what_strings_cannot_do_is_refused(added, message):
    with pytest.raises(ge.GeError, match=message):
        ge.compile(proto_of(f"{CLASSIFIER[:-1]} {added} }}"), outputs=["y"], cache=False)


@pytest.mark.parametrize(
    "text", [CLASSIFIER, "(uint8[9] file) => (uint8[] y) { y = ImageDecoder(file) }"], ids=["strings", "image"]
)
def test_atc_refuses_what_needs_python(text, tmp_path, capsys):
    onnx.save(proto_of(text), tmp_path / "model.onnx")
    with pytest.raises(SystemExit, match="255"):
        atc(args=[f"--model={tmp_path}/model.onnx", "--framework=5", f"--output={tmp_path}/out", "--soc_version=cpu"])
    assert re.search("needs? Python.*ge.compile", "".join(capsys.readouterr()))
    assert not list(tmp_path.glob("*.om"))


def test_an_image_is_decoded_for_native_code():
    text = 'd = ImageDecoder<pixel_format = "BGR">(file) y = Cast<to = 1>(d)'
    model = ge.compile(proto_of(f"(uint8[n] file) => (float[h, w, 3] y) {{ {text} }}"), cache=False)
    pixels, file = np.random.default_rng(0).integers(0, 256, (4, 5, 3), np.uint8), io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    np.testing.assert_array_equal(model.run(np.frombuffer(file.getvalue(), np.uint8))[0], pixels[..., ::-1])
    assert model.run(np.zeros(9, np.uint8))[0].shape == (0, 0, 3)


def test_the_command_runs_a_model_of_strings(tmp_path):
    onnx.save(proto_of("(string[2] x) => (string[2] y) { y = StringConcat(x, x) }"), tmp_path / "model.onnx")
    np.savez(tmp_path / "in.npz", x=["a", "é"])
    main(["run", str(tmp_path / "model.onnx"), "--inputs", str(tmp_path / "in.npz"), "-o", str(tmp_path / "out.npz")])
    assert np.load(tmp_path / "out.npz")["y"].tolist() == ["aa", "éé"]


def test_an_attribute_whose_name_is_not_utf_8():
    data = proto_of(CLASSIFIER).SerializeToString().replace(b"delimiter", b"delimite\xff")
    with pytest.raises(ge.GeError, match="has no attribute"):
        ge.compile(data, cache=False)
