"""Strings and images: Python runs just the nodes that need it."""

import io

import numpy as np
import onnx.parser
import pytest
from PIL import Image

import ge
from ge.cli import main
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
    assert classifier.summary.host_operators == ["Constant", "Gather", "LabelEncoder", "StringConcat", "StringSplit"]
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


@pytest.mark.parametrize(
    ("added", "message"),
    [
        ("y = Transpose(words)", "Transpose on strings is not supported"),
        ("same = Equal(name, words) y = Not(same)", "Not after a host operator"),
        ("y = StringConcat(best, best)", "'StringConcat_y'.*not of the type"),
    ],
)
def test_no_other_node_runs_in_python(added, message):
    with pytest.raises(ge.GeError, match=message):
        ge.compile(proto_of(f"{CLASSIFIER[:-1]} {added} }}"), outputs=["y"], cache=False)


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
