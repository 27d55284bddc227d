"""Frozen graphs as users have them, and bad ones. None of this needs TensorFlow."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from google.protobuf import text_format

import ge
from ge.cli import main
from gecore.frontends.tensorflow.schema import GraphDef
from offline.harness import atc

X = np.array([[1, -2, 3], [0, 5, -6]], np.float32)
Y = np.maximum(X * [2, 3, 3], 0)


def node(name, op, *inputs, **attributes):
    fields = [f'input: "{each}"' for each in inputs]
    fields += [f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attributes.items()]
    return f'node {{\n  name: "{name}"\n  op: "{op}"\n  {" ".join(fields)}\n}}\n'


def const(name, values, *shape, kind="FLOAT"):
    sizes = " ".join(f"dim {{ size: {size} }}" for size in shape)
    return node(name, "Const", value=f"tensor {{ dtype: DT_{kind} tensor_shape {{ {sizes} }} {values} }}")


FLOAT = "type: DT_FLOAT"
INPUT = node("x", "Placeholder", dtype=FLOAT, shape="shape { dim { size: -1 } dim { size: 3 } }")
TEXT = INPUT + const("w", "float_val: 2 float_val: 3", 3) + node("net/mul", "Mul", "x", "w", T=FLOAT)
TEXT += node("y", "Relu", "net/mul:0", "^w")


def binary(text=TEXT):
    return text_format.Parse(text, GraphDef()).SerializeToString()


def test_a_frozen_graph_runs_where_tensorflow_cannot_be_imported(tmp_path):
    (tmp_path / "model.pb").write_bytes(binary())
    script = f"""
import sys
sys.modules["tensorflow"] = None
import ge
print(ge.compile("model.pb").run([{X.tolist()}])[0].tolist())
try:
    ge.tensorflow
except ge.GeError as error:
    print(error)
"""
    lines = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).splitlines()
    assert json.loads(lines[0]) == Y.tolist() and "[tensorflow]" in lines[1]


@pytest.mark.parametrize(
    "data",
    [
        binary(),
        binary("versions { producer: 27 }") + binary() + b"\x2a\x02\x08\x01",
        TEXT.encode(),
        b"\n\n# a comment\n" + TEXT.replace('op: "Relu"', 'op: "Relu" experimental_type { type_id: TFT_ANY }').encode(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
    ],
    ids=["binary", "other fields", "text", "text with other fields", "BOM and CRLF", "UTF-16"],
)
def test_a_graph_is_recognised_by_its_content(tmp_path, data):
    (path := tmp_path / "my model.onnx").write_bytes(data)
    for source in (path, data):
        model = ge.compile(source)
        assert ([x.name for x in model.inputs], [y.name for y in model.outputs]) == (["x"], ["y"])
        np.testing.assert_array_equal(model.run([X])[0], Y)


def test_any_tensor_can_be_an_output_or_an_input():
    model = ge.compile(binary(), "x:0:2,3", outputs=["net/mul:0", "y", "x"])
    assert [(y.name, y.shape) for y in model.outputs] == [("net/mul:0", (2, 3)), ("y", (2, 3)), ("x", (2, 3))]
    np.testing.assert_array_equal(model.run({"x": X}), [X * [2, 3, 3], Y, X])
    cut = ge.compile(binary(TEXT.replace('"Mul"', '"Unheard"')), {"net/mul": (-1,)})
    np.testing.assert_array_equal(cut.run({"net/mul": X[0]})[0], [1, 0, 3])


def test_a_default_can_be_replaced_unless_it_decides_an_axis():
    text = INPUT + const("one", "float_val: 1") + node("scale", "PlaceholderWithDefault", "one", dtype=FLOAT)
    text += const("zero", "", kind="INT32") + node("axis", "PlaceholderWithDefault", "zero", dtype="type: DT_INT32")
    model = ge.compile(binary(text + node("mul", "Mul", "x", "scale") + node("y", "Sum", "mul", "axis")))
    assert [x.name for x in model.optional_inputs] == ["scale"]
    np.testing.assert_array_equal([model.run([X])[0], model.run({"x": X, "scale": 2})[0]], [X.sum(0), 2 * X.sum(0)])


def test_an_update_of_a_variable_that_was_not_frozen_is_pruned():
    steps = node("step", "VariableV2") + const("one", "float_val: 1") + node("count", "AssignAdd", "step", "one")
    model = ge.compile(binary(TEXT.replace("^w", "^count") + steps + node("all", "HistogramSummary", "one", "y")))
    np.testing.assert_array_equal(model.run({"x:0": X}), [Y])


def test_the_commands_take_a_graph_and_onnx_under_its_name(tmp_path, capsys):
    (path := tmp_path / "model.pb").write_bytes(binary())
    np.save(tmp_path / "x.npy", X)
    assert main(["run", str(path), "--input", f"x={tmp_path / 'x.npy'}", "-o", str(tmp_path / "y.npz")]) == 0
    np.testing.assert_array_equal(np.load(tmp_path / "y.npz")["y"], Y)

    flags = [f"--model={path}", "--framework=3", f"--output={tmp_path / 'out'}", "--input_shape=x:2,3"]
    for more, names in (([], ["y:0"]), (["--out_nodes=y;net/mul:0"], ["y:0", "net/mul:0"])):
        assert atc(*flags, *more).status == 0
        model = ge.load(tmp_path / "out.om")
        assert [y.name for y in model.outputs] == names
        np.testing.assert_array_equal(model.run([X])[0], Y)
    assert atc(*flags, "--mode=1", f"--json={tmp_path / 'graph.json'}").status == 0
    assert [each["op"] for each in json.loads((tmp_path / "graph.json").read_text())["node"]][-2:] == ["Mul", "Relu"]

    header = '<ir_version: 9, opset_import: ["": 17]>'
    onnx.save(onnx.parser.parse_model(header + "g (float[2, 3] x) => (float[2, 3] y) { y = Neg(x) }"), path)
    assert atc(*flags).status == 0
    np.testing.assert_array_equal([ge.load(tmp_path / "out.om").run([X])[0], ge.compile(path).run([X])[0]], [-X, -X])


def test_unsupported_operators_are_listed_all_at_once():
    text = TEXT + node("a", "Svd", "y") + node("b", "Qr", "a:1") + node("c", "Svd", "x") + node("z", "Add", "b", "c")
    with pytest.raises(ge.GeError, match=r"Qr: node 'b'\n  Svd: node 'a' and 1 more"):
        ge.compile(binary(text + node("other", "Cholesky", "x")), outputs=["z"])


def function(name, op, **attributes):
    inner = node("y", op, "x", **attributes).replace("node {", "node_def {", 1)
    signature = f'signature {{ name: "{name}" input_arg {{ name: "x" }} output_arg {{ name: "y" }} }}'
    return f'library {{ function {{ {signature} {inner} ret {{ key: "y" value: "y:output:0" }} }} }}\n'


def test_a_function_can_be_called_by_its_name():
    model = ge.compile(binary(INPUT + node("y", "f", "x") + function("f", "Neg")))
    np.testing.assert_array_equal(model.run([X])[0], -X)


def test_a_long_chain_needs_no_deep_recursion():
    chain = [node(f"n{i + 1}", "Identity", f"n{i}") for i in reversed(range(3000))]
    model = ge.compile(binary("".join(chain) + TEXT + node("n0", "Identity", "y")))
    np.testing.assert_array_equal(model.run([X])[0], Y)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (binary()[:-3], {}, "cut short or damaged"),
        (TEXT.encode()[:-3], {}, "text form, but is damaged"),
        (b"versions { producer: 27 }", {}, "without nodes"),
        (binary(), {"outputs": ["net/mull"]}, "no tensor of the model: did you mean 'net/mul'"),
        (binary(), {"outputs": ["y:1"]}, "no such output"),
        (binary(), {"input_shape": "z:1"}, "input_shape names 'z'"),
        (binary(), {"input_shape": "x:1"}, "its rank is 2"),
        (binary(), {"signature": "serve"}, "no signatures"),
        (binary(TEXT + node("x", "Neg", "y")), {}, "two nodes have the name 'x'"),
        (binary(node("y", "Neg", "x")), {}, "'y' reads 'x', which the graph does not have"),
        (binary(node("a", "Neg", "b") + node("b", "Neg", "a")), {}, "cycle"),
        (binary(INPUT + node("y", "Add", "x")), {}, r"node 'y' \(Add\): it has 1 inputs, but takes 2"),
        (binary(INPUT + node("y", "Cast", "x")), {}, "needs the attribute 'DstT'"),
        (binary(INPUT + node("y", "LeakyRelu", "x", alpha='s: "a"')), {}, "'alpha' is of the wrong kind"),
        (binary(INPUT + node("y", "Exit", "x")), {}, "does not follow"),
        (binary(INPUT + node("y", "f", "x") + function("f", "f")), {}, "calls itself"),
        (binary(INPUT + node("y", "PartitionedCall", "x", f='func { name: "g" }')), {}, "'g', which the file lacks"),
        (binary(const("y", "float_val: 1", 10**5, 10**5)), {}, "the limit"),
        (binary(const("y", 'tensor_content: "abc"', 1)), {}, "takes 4 bytes"),
        (binary(node("x", "Placeholder", dtype=FLOAT) + node("y", "Neg", "x")), {}, "how many axes the input 'x' has"),
        (binary(node("x", "Placeholder", dtype="type: DT_STRING") + node("y", "DecodeJpeg", "x")), {}, "type string"),
        (binary(INPUT + node("w", "VariableV2") + node("y", "Mul", "x", "w")), {}, "without a value .*: node 'w'"),
        (binary(INPUT + node("done", "NoOp", "^x")), {}, "name them with `outputs=`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_graph_is_refused_by_its_cause(data, options, message):
    with pytest.raises(ge.GeError, match=message):
        ge.compile(data, **options)


def test_a_type_in_place_of_a_shape_is_refused():
    attributes = 'attr { key: "dtype" value { type: DT_FLOAT } } attr { key: "shape" value { type: DT_STRING } }'
    text = f'node {{ name: "x" op: "Placeholder" {attributes} }} node {{ name: "y" op: "Relu" input: "x" }}'
    with pytest.raises(ge.GeError, match="'shape' holds no shape"):
        ge.compile(text.encode())
