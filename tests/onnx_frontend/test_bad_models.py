"""Each fault in a file, a graph or a node gives a GeError that names it."""

import numpy as np
import onnx
import pytest

from gecore.errors import GeError
from gecore.frontends.onnx import read_model
from gecore.ops.reference import interpret
from onnx_models import graph_of, model_of
from operator_harness import floats

WEIGHTS = floats(2, 3)


def weighted():
    return model_of("", "y = Identity(w)", w=WEIGHTS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "git-LFS pointer"),
        (b"PK\x03\x04" + bytes(40), "zip archive, such as a PyTorch checkpoint"),
        (b"\x80\x02\x8a\nl\xfc\x9cF", "pickle"),
        (b'\x20\0\0\0\0\0\0\0{"weight":{"dtype":"F32"}}', "safetensors"),
        (b"\n<!DOCTYPE html><html>", "HTML"),
        (b"\n\x10\n\x01x\x12\x0bPlaceholder", "TensorFlow"),
        (b"IMOD" + bytes(60), "Ascend"),
        (b"some words", "is not an ONNX model"),
    ],
)
def test_foreign_files(tmp_path, content, message):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(GeError, match=rf"model\.onnx' .*{message}"):
        read_model(tmp_path / "model.onnx")


def test_paths_that_are_no_files(tmp_path):
    with pytest.raises(GeError, match="does not exist"):
        read_model(tmp_path / "model.onnx")
    onnx.save(weighted(), tmp_path / "model.onnx")
    with pytest.raises(GeError, match=r"is a folder.*model\.onnx"):
        read_model(tmp_path)


def test_a_file_cut_anywhere():
    model = weighted()
    del model.opset_import[1:]
    data = model.SerializeToString()
    for size in range(2, len(data)):
        with pytest.raises(GeError, match="cut short"):
            read_model(data[:size])


def test_any_damaged_byte_gives_a_graph_or_a_ge_error():
    body = '["n"] a = Gemm<alpha=2.0>(x, w) b = Pad<mode="edge">(a, pads) y = Softplus(b)'
    data = model_of("float[n, 2] x", body, w=WEIGHTS, pads=[0, 1, 0, 1]).SerializeToString()
    refused = 0
    for place in range(len(data)):
        for flipped in (0x01, 0x08, 0x80):
            try:
                graph_of(data[:place] + bytes([data[place] ^ flipped]) + data[place + 1 :])
            except GeError:
                refused += 1
    assert refused > len(data)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("raw_data", bytes(20), r"'w' holds 20 bytes, but float32\[2, 3\] needs 24"),
        ("data_type", onnx.TensorProto.STRING, "the tensor 'w' holds strings"),
        ("data_type", 99, "element type number 99"),
    ],
)
def test_bad_tensors(field, value, message):
    model = weighted()
    setattr(model.graph.initializer[0], field, value)
    with pytest.raises(GeError, match=message):
        graph_of(model)


def save_with_external_data(path, location):
    model = weighted()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, offset=4, length=24)
    model.graph.initializer[0].ClearField("raw_data")
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def test_external_data_behind_the_links_of_a_hugging_face_cache(tmp_path):
    save_with_external_data(tmp_path / "blobs/aa", "model.data")
    (tmp_path / "blobs/bb").write_bytes(bytes(4) + WEIGHTS.tobytes())
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/model.onnx").symlink_to("../blobs/aa")
    (tmp_path / "snapshot/model.data").symlink_to("../blobs/bb")
    np.testing.assert_array_equal(interpret(graph_of(tmp_path / "snapshot/model.onnx"), {})[0], WEIGHTS)


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("absent", "'absent' of the tensor 'w' is missing"),
        ("short", "'short' is cut short"),
        ("pointer", "git-LFS pointer"),
        ("../outside", "outside the model's folder"),
        ("{root}/outside", "outside the model's folder"),
        ("link", "outside the model's folder"),
    ],
)
def test_bad_external_data(tmp_path, location, message):
    path = save_with_external_data(tmp_path / "folder/model.onnx", location.format(root=tmp_path))
    (tmp_path / "outside").write_bytes(bytes(28))
    (tmp_path / "folder/link").symlink_to("../outside")
    (tmp_path / "folder/short").write_bytes(bytes(27))
    (tmp_path / "folder/pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(GeError, match=message):
        graph_of(path)
    with pytest.raises(GeError, match="give the model by its path"):
        graph_of(path.read_bytes())


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Add(x, b) b = Neg(a) y = Relu(b)", "cycle through the nodes 'Neg_b' -> 'Add_a' -> 'Neg_b'"),
        ("y = Add(x, y)", "cycle"),
        ("y = Add(x, ghost)", "node 'Add_y' reads 'ghost', which no node"),
        ("y = Relu(x) y = Neg(x)", "'y' is defined twice: by node 'Relu_y' and by node 'Neg_y'"),
        ("x = Relu(x) y = Neg(x)", "'x' is defined twice: by an input"),
        ("a = Relu(x)", "outputs include 'y'"),
    ],
)
def test_bad_wiring(body, message):
    with pytest.raises(GeError, match=message):
        graph_of(model_of("float[2] x", body))


def test_unsupported_operators_are_listed_together():
    branch = 'inner () => (float z) { ["deep"] z = local.Hidden(x) }'
    body = f'["one"] a = local.Odd(x) b = local.Odd(a) c = local.Wrap(b) d = Gelu(c) y = local.Pick<g = {branch}>(d)'
    functions = '<domain: "local", opset_import: ["" : 13]> Wrap (x) => (y) { ["body"] y = Nonsense(x) }'
    with pytest.raises(GeError) as raised:
        graph_of(model_of("float[2] x", body, 13, functions=functions))
    assert str(raised.value).splitlines()[1:] == [
        "  local::Odd: node 'one' and 1 more",
        "  Nonsense: node 'Wrap_c/body'",
        "  Gelu (not in opset 13): node 'Gelu_d'",
        "  local::Pick: node 'Pick_y'",
        "  local::Hidden: node 'deep'",
    ]


def test_an_opset_with_other_rules_is_refused():
    with pytest.raises(GeError, match=r"Add \(of opset 6: .*version_converter"):
        graph_of(model_of("float[2] x", "y = Add(x, x)", 6))


def test_a_function_that_calls_itself():
    functions = '<domain: "local", opset_import: ["local" : 1]> Again (x) => (y) { y = local.Again(x) }'
    with pytest.raises(GeError, match="Again calls itself"):
        graph_of(model_of("float[2] x", "y = local.Again(x)", functions=functions))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("Add(x)", "has 1 inputs, but takes 2"),
        ('Add(x, "")', "input 1 cannot be left out"),
        ("Add(x, two)", "different types"),
        ("Add(x, w)", "do not broadcast"),
        ("Relu<alpha=1.0>(x)", "no attribute 'alpha'"),
        ("Softmax<axis=1.0>(x)", "'axis' must be of type int, not float"),
        ("Softmax<axis=3>(x)", "axis 3 is out of range for rank 3"),
        ("Concat(x, x)", "needs the attribute 'axis'"),
        ("Cast<to=14>(x)", "complex64 is not supported"),
        ("Transpose<perm=[0, 0, 1]>(x)", "one axis twice"),
        ("Reshape(x, two)", "cannot reshape"),
        ("Reshape(x, w)", "rank 0 to 1"),
        ("Squeeze(x, two)", "cannot squeeze axis 2"),
        ("Gather(x, w)", "indices must be integers"),
        ("MatMul(x, w)", "cannot multiply"),
        ("Conv(x, w)", "must have 1 entries, not 0"),
        ("Conv<group=2>(x, x)", "does not fit the input"),
        ("MaxPool<kernel_shape=[2], strides=[0]>(x)", "strides must be positive"),
        ('Pad<mode="mirror">(x, two)', "mode is 'mirror'"),
        ("Pad(x, two)", "must have 6 entries"),
        ("Resize(x)", "either scales or sizes"),
        ('Einsum<equation="ab->b">(x)', "does not fit"),
        ("TopK<axis=0>(x, two)", "k must fit axis 0"),
    ],
)
def test_malformed_nodes(call, message):
    with pytest.raises(GeError, match=f"node 'culprit' .*{message}"):
        graph_of(model_of("float[1, 3, 4] x", f'["culprit"] y = {call}', w=WEIGHTS, two=[2]))


@pytest.mark.parametrize(
    ("call", "size", "message"),
    [
        ("Gather(x, two)", 2, "index 2 is out of range"),
        ("Gather(x, k)", 2, "index 5 is out of range"),
        ("Squeeze(x)", 1, "list the axes"),
        ("TopK(x, k)", 4, "k must fit"),
        ("Reshape(x, k)", 4, "cannot reshape"),
    ],
)
def test_faults_that_show_only_at_run_time(call, size, message):
    graph = graph_of(model_of("float[n] x, int64[1] k", f'["culprit"] y = {call}', two=[2]))
    with pytest.raises(GeError, match=f"node 'culprit'.*{message}"):
        interpret(graph, {"x": floats(size), "k": np.array([5])})


def test_an_operator_whose_name_is_not_utf_8():
    data = model_of("float[2] x", "y = Relu(x)").SerializeToString().replace(b"Relu", b"Re\xffu")
    with pytest.raises(GeError, match="not supported"):
        graph_of(data)
