""".air files, and compiling them."""

import subprocess
import sys

import numpy as np
import pytest

import ge
from ge.cli import main
from ge.es import GraphBuilder
from ge.es import all as es
from ge.es.graph_builder import attr_scope
from ge.graph import DataType, DumpFormat, Format, Graph, Operator
from gecore.frontends.air import writer
from gecore.frontends.air.schema import ModelDef

X = np.float32([[-1, 2, 3], [4, -5, 6]])


def loaded(data):
    graph = Graph()
    graph.load_from_mem(data)
    return graph


def field(number, value):
    """Protobuf's wire format, written out so that the tests do not depend on the schema that they check."""

    def varint(n):
        return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)

    if isinstance(value, int):
        return varint(number << 3) + varint(value % 2**64)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def attr(number, name, value):
    return field(number, field(1, name) + field(2, value))


def desc(dtype, *dims, more=b""):
    return field(2, dtype) + field(3, b"".join(field(1, n) for n in dims)) + field(4, "ND") + more


def op(name, kind, *inputs, output=None, more=b""):
    edges = b"".join(field(5, each) for each in inputs)
    return field(6, field(1, name) + field(2, kind) + edges + field(34, output or desc(1)) + more)


def model(*parts):
    return field(1, "m") + field(7, field(1, "g") + b"".join(parts))


def test_a_foreign_file_compiles():
    int32 = 7
    value = field(12, field(1, desc(int32, 2)) + field(2, np.int32([10, 20]).tobytes()))
    symbols = field(6, field(2, field(3, field(1, "n") + field(1, "2"))))
    data = model(
        op("cast", "Cast", "a:dd:0", "c:-1", more=attr(10, "dst_type", field(3, 9))),  # before what it reads
        op("a:dd", "Add", "x:0", "c:0"),
        op("c", "Constant", more=attr(10, "value", value)),
        op("x", "Data", output=desc(int32, -1, 2, more=symbols)),
        field(4, "x:0") + field(5, "cast:0"),
    )
    compiled = ge.compile(data)
    assert str(compiled.inputs[0]) == "x: int32[n, 2]"
    np.testing.assert_array_equal(compiled.run([np.int32([[1, 2]])])[0], np.int64([[11, 22]]), strict=True)


def test_what_is_not_understood_survives_and_is_listed_when_compiling():
    odd_attributes = {
        "named": field(10, field(1, "inner") + attr(2, "k", field(3, 4))),
        "expression": field(17, "s0+1"),
        "floats": field(16, field(1, field(1, np.float32([0.5]).tobytes()))),
        "no_strings": field(1, field(20, 1)),
        "text": field(2, b"\xff\xfe"),
        "bytes": field(7, b"\0\1"),
        "type": field(15, 99),
    }
    more = b"".join(attr(10, name, value) for name, value in odd_attributes.items()) + field(21, 7) + field(99, "later")
    odd_desc = field(2, 77) + field(4, "FUTURE") + field(10, 512) + field(6, field(2, field(9, "group")))
    data = model(
        op("x", "Data", output=desc(1, 2, more=attr(5, "format_for_int", field(3, 0x0304)))),
        op("a", "Mystery", "x:0", output=odd_desc, more=more + field(35, "inner")),
        op("b", "Mystery", "a:0", "", "x:0"),
        op("c", "Riddle", "b:0"),
        field(5, "c:0") + field(77, 1),
    )
    graph = loaded(data + field(7, field(1, "inner")) + field(2, 5) + field(88, "model's"))
    assert "%b : [#users=1] = Node[type=Mystery] (inputs = (_input_0=%a, _input_2=%x))" in str(graph)
    assert "attrs = {_graph_0: %inner}" in str(graph)
    assert all(graph.dump_to_stream(format) for format in DumpFormat)
    assert graph.find_node_by_name("x").get_output_desc(0).format is Format.FORMAT_FRACTAL_Z

    saved = graph.save_to_mem()
    assert loaded(saved).save_to_mem() == saved
    before, after = (ModelDef.FromString(each).graph[0].op for each in (data, saved))
    assert {name: after[1].attr[name] for name in after[1].attr} == {
        name: before[1].attr[name] for name in odd_attributes
    }
    assert after[0].output_desc[0].attr["format_for_int"].i == 0x0304
    kept = [field(21, 7), field(99, "later"), field(2, 77), field(4, "FUTURE"), field(10, 512), field(9, "group")]
    kept += [field(77, 1), field(1, "m"), field(2, 5), field(88, "model's"), field(35, "inner")]
    assert [piece for piece in kept if piece not in saved] == []

    with pytest.raises(ge.GeError, match=r"not supported:\n  Mystery: node 'a' and 1 more\n  Riddle: node 'c'$"):
        ge.compile(graph)


def test_files_hold_the_numbers_and_tables_that_ge_reads():
    builder = GraphBuilder("g")
    x = builder.create_input(0, data_type=DataType.DT_INT32, format=Format.FORMAT_NHWC, shape=[2])
    y = es.MatMulV2(x, x, None, x).set_data_type(DataType.DT_INT4)
    [root] = ModelDef.FromString(builder.build_and_reset([y]).save_to_mem()).graph
    data, product, _ = root.op
    assert (root.input, root.output) == (["input_0:0"], ["MatMulV2_0:0"])
    assert (data.output_desc[0].dtype, data.output_desc[0].layout, product.output_desc[0].dtype) == (7, "NHWC", 28)
    assert (product.input, len(product.input_desc)) == (["input_0:0", "input_0:0", "", "input_0:0"], 4)
    assert product.attr["_input_name_key"].list.s == [b"x1", b"x2", b"bias", b"offset_w"]
    assert (product.attr["_ir_inputs_value"].list.i, product.attr["_opt_input"].list.val_type) == ([0, 0, 1, 1], 1)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"\xff" * 9, "not an .air model"),
        (model(op("x", "Data"))[:-3], "cut short"),
        (model(op("y", "Relu", "x:0")), "input 0 of node 'y' is 'x:0', which is no output"),
        (model(op("x", "Data"), op("y", "Relu", "x:1")), "is 'x:1'"),
        (model(op("y", "Relu", "x:-1")), "control edge from 'x'"),
        (model(op("x", "Data"), op("x", "Data")), "two nodes of 'g' are named 'x'"),
        (model() + field(7, field(1, "s") + op("f", "If", more=field(35, "s"))), "'s' contains itself"),
    ],
)
def test_a_bad_file_leaves_the_graph_as_it_was(data, message):
    graph = Graph("mine")
    with pytest.raises(RuntimeError, match=message):
        graph.load_from_mem(data)
    assert graph.name == "mine"


def test_missing_files_and_folders(tmp_path):
    with pytest.raises(RuntimeError, match=r"cannot read .*No such file"):
        Graph().load_from_air(tmp_path / "absent.air")
    with pytest.raises(ge.GeError, match=r"cannot read .*No such file"):
        ge.compile(tmp_path / "absent.air")
    with pytest.raises(RuntimeError, match="cannot write"):
        Graph().save_to_air(tmp_path / "absent" / "x.air")


def rich_graph():
    def branch(name, function):
        builder = GraphBuilder(name)
        return builder.build_and_reset([function(builder.create_input(0))])

    builder = GraphBuilder("rich")
    x = builder.create_input(0, name="x").set_origin_symbol_shape(["n", 3])
    count = builder.create_variable(0, "count", np.float32(10))
    with attr_scope({"note": ["a", "b"]}):
        y = es.LeakyRelu(es.MatMul(x, np.arange(6, dtype=np.float32).reshape(3, 2)), negative_slope=0.25)
    [y] = es.If(es.ReduceSum(x, [0, 1]), [y], 1, branch("yes", lambda y: y * 0.5), branch("no", es.Neg))
    step = es.AssignAdd(count, 1)
    builder.add_control_dependency(y := y + count, [step])
    return builder.build_and_reset([y])


def test_another_process_finds_the_same_graph_and_answers(tmp_path):
    graph = rich_graph()
    graph.save_to_air(str(tmp_path / "rich.air"))
    script = (
        "import ge; g = ge.graph.Graph(); g.load_from_air('rich.air'); g.save_to_file('again.air');"
        f"m = ge.compile(g, cache=False); print(g, [m.run([{X.tolist()}])[0].tolist() for _ in range(2)])"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    y = X @ np.arange(6).reshape(3, 2) * 0.5
    assert printed == f"{graph} {[(y + 11).tolist(), (y + 12).tolist()]}\n"
    assert (tmp_path / "again.air").read_bytes() == graph.save_to_mem()


def test_compiling_takes_the_options_of_any_model(tmp_path, capsys):
    builder = GraphBuilder()
    x, axes = builder.create_input(0, name="x"), builder.create_input(1, name="axes", data_type=DataType.DT_INT64)
    graph = builder.build_and_reset([es.ReduceSum(es.Relu(x), axes)])
    with pytest.raises(ge.GeError, match="depends on the input 'axes': pass its value in `constants=`"):
        ge.compile(graph, "x:2,3")
    geared = ge.compile(graph, "x:-1,3", dynamic_batch_size=[1, 2], constants={"axes": [1]})
    assert (geared.run([X])[0].tolist(), geared.outputs[0].name) == ([5, 10], "output_0_ReduceSum_1_0")
    with pytest.raises(ge.GeError, match="no node 'Relu_9'"):
        ge.compile(graph, outputs=["Relu_9:0"])

    graph.save_to_air(file := tmp_path / "unusual.name")
    np.save(tmp_path / "x.npy", X)
    arguments = ["--input-shape", "x:2,3", "--outputs", "Relu_0:0", "--input", f"x={tmp_path / 'x.npy'}"]
    np.save(tmp_path / "axes.npy", np.int64(0))
    assert (
        main(["run", str(file), *arguments, "--input", f"axes={tmp_path / 'axes.npy'}", "-o", str(tmp_path / "y.npz")])
        == 0
    )
    assert np.load(tmp_path / "y.npz")["Relu_0:0"].tolist() == np.maximum(X, 0).tolist()


def test_the_cache_sees_an_edited_weight():
    def scaled(weight):
        builder = GraphBuilder()
        return ge.compile(builder.build_and_reset([builder.create_input(0) * np.float32(weight)]))

    assert [scaled(weight).run([1.0])[0] for weight in (2, 3, 2)] == [2, 3, 2]


def test_a_compiled_model_keeps_its_variables_until_reset():
    builder = GraphBuilder()
    total = builder.create_variable(0, "total", np.float32([1, 2]))
    step = builder.create_variable(1, "step", np.float32([10, 20]))
    compiled = ge.compile(builder.build_and_reset([es.AssignAdd(total, step)]))
    assert [compiled.run([])[0].tolist() for _ in range(2)] == [[11, 22], [21, 42]]
    compiled.reset()
    assert compiled.run([])[0].tolist() == [11, 22]


def test_large_weights_go_into_files_beside_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "INLINE_LIMIT", 1000)
    builder, weight = GraphBuilder(), np.arange(5000, dtype=np.float32)
    graph = builder.build_and_reset([builder.create_const(weight)])
    with pytest.raises(RuntimeError, match="save it to a file"):
        graph.save_to_mem()
    graph.save_to_air(file := tmp_path / "big.air")
    assert file.stat().st_size < weight.nbytes
    graph.load_from_file(file)
    np.testing.assert_array_equal(graph.find_node_by_name("Const_0").get_attr("value").numpy(), weight)
    with pytest.raises(RuntimeError, match="load that by its path"):
        loaded(file.read_bytes())
    next((tmp_path / "air_weight").iterdir()).unlink()
    with pytest.raises(RuntimeError, match="cannot give 20000 bytes"):
        graph.load_from_air(file)
    file.write_bytes(file.read_bytes().replace(b"air_weight/", b"../_weight/"))
    with pytest.raises(RuntimeError, match="outside the model's folder"):
        graph.load_from_air(file)


def test_a_file_constant_lies_beside_its_model_and_is_read_at_each_compilation(tmp_path):
    builder = GraphBuilder()
    graph = builder.build_and_reset([es.FileConstant(builder, shape=[1], dtype=DataType.DT_INT64, location="w")])
    graph.save_to_air(tmp_path / "m.air")
    for number in (3, 4):
        np.int64([number]).tofile(tmp_path / "w")
        assert ge.compile(tmp_path / "m.air").run([])[0].tolist() == [number]


def test_two_nodes_of_one_name_cannot_be_made():
    a, b = Operator("same", "Data"), Operator("same", "Relu")
    b.set_input("x", a)
    with pytest.raises(RuntimeError, match="two nodes named 'same'"):
        Graph().set_inputs([a])


def test_a_node_cannot_read_the_net_output():
    builder = GraphBuilder("g")
    message = ModelDef.FromString(builder.build_and_reset([es.Neg(builder.create_input(0, shape=[2]))]).save_to_mem())
    end = message.graph[0].op[-1]
    end.output_desc.add()
    end.input[0] = f"{end.name}:0"
    with pytest.raises(ge.GeError, match="has no output to read"):
        ge.compile(message.SerializeToString(), cache=False)
