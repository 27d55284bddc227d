"""Editing, copying, inferring and dumping a graph."""

import io
import os

import numpy as np
import onnx
import pytest
from google.protobuf import text_format

import ge
from ge.es import GraphBuilder
from ge.es import all as es
from ge.graph import DataType, DumpFormat, Format, Graph, Operator, Tensor, TensorDesc
from ge.utils import GeUtils
from gecore.inspection import dump_files

X = np.float32([-1, 2])


def chain():
    builder = GraphBuilder("chain")
    return builder.build_and_reset([es.Neg(es.Relu(builder.create_input(0)))])


def branch(name, op):
    builder = GraphBuilder(name)
    return builder.build_and_reset([op(builder.create_input(0))])


def choice():
    builder = GraphBuilder("choice")
    cond, x = builder.create_inputs(2)
    return builder.build_and_reset(es.If(cond, [x], 1, branch("yes", es.Relu), branch("no", es.Neg)))


def names(items):
    return [item.name for item in items]


@pytest.mark.parametrize(
    "value",
    ["s", True, -(2**63), 0.5, DataType.DT_INT8, [0.5], [True], [1, 2], ["a"], [DataType.DT_BOOL], [[1], [2, 3]]],
)
def test_attributes_keep_their_kind(value):
    graph = chain()
    node = graph.find_node_by_name("Relu_0")
    graph.set_attr("a", value)
    node.set_attr("a", value)
    node.set_input_attr("a", 0, value)
    node.set_output_attr("a", 0, value)
    graph.load_from_mem(graph.save_to_mem())
    node = graph.find_node_by_name("Relu_0")
    found = [graph.get_attr("a"), node.get_attr("a"), node.get_input_attr("a", 0), node.get_output_attr("a", 0)]
    assert repr(found) == repr([value] * 4)


def test_floats_are_rounded_and_tensors_copied():
    graph, array = Graph(), X.copy()
    graph.set_attr("f", 0.1)
    graph.set_attr("t", Tensor(array))
    array[:] = graph.get_attr("t").numpy()[:] = 0
    assert (graph.get_attr("f"), graph.get_attr("t").data) == (float(np.float32(0.1)), [-1, 2])


@pytest.mark.parametrize("value", [None, [], [1, 0.5], [[0.5]], {}, 2**63])
def test_bad_attributes(value):
    with pytest.raises(ValueError, match="attribute"):
        Graph().set_attr("a", value)


def test_edits_change_what_runs(run):
    graph = chain()
    data, relu, neg, _ = graph.get_direct_nodes()
    graph.add_control_edge(data, relu)
    assert (names(data.get_out_control_nodes()), names(relu.get_in_control_nodes())) == (["Relu_0"], ["input_0"])
    graph.remove_edge(data, -1, relu, -1)
    assert data.get_out_control_nodes() == []
    graph.remove_node(relu)
    assert data.get_out_data_nodes_and_port_indexes(0) == []
    with pytest.raises(RuntimeError, match=r"node 'Neg_1' \(Neg\): Neg needs the input 'x'"):
        run(graph, X)
    square = graph.add_node_by_op(Operator("square", "Square"))
    graph.add_data_edge(data, 0, square, 0)
    graph.add_data_edge(data, 0, neg, 0)
    graph.remove_edge(data, 0, neg, 0)
    graph.add_data_edge(square, 0, neg, 0)
    assert [(node.name, port) for node, port in square.get_out_data_nodes_and_port_indexes(0)] == [("Neg_1", 0)]
    assert run(graph, X)[0].tolist() == [-1, -4]


def test_a_cycle_is_named(run):
    graph = chain()
    graph.add_control_edge(*map(graph.find_node_by_name, ("Neg_1", "Relu_0")))
    with pytest.raises(RuntimeError, match="cycle: 'Relu_0' -> 'Neg_1' -> 'Relu_0'"):
        run(graph, X)


BAD_EDITS = [
    (lambda g, a, b: Graph(None), TypeError, "name must be a str"),
    (lambda g, a, b: g.find_node_by_name("x"), RuntimeError, "no node named 'x'"),
    (lambda g, a, b: g.find_op_by_name("x"), RuntimeError, "no operator named 'x'"),
    (lambda g, a, b: a.get_attr("x"), RuntimeError, "'input_0' has no attribute 'x'"),
    (lambda g, a, b: a.get_in_data_nodes_and_port_indexes(0), RuntimeError, "not connected"),
    (lambda g, a, b: a.get_output_desc(-1), RuntimeError, "has no output -1"),
    (lambda g, a, b: g.add_data_edge(a, 0, b, 1), RuntimeError, "has no input 1"),
    (lambda g, a, b: g.add_data_edge(a, 0, b, 0), RuntimeError, "already connected"),
    (lambda g, a, b: g.add_data_edge(a, "0", b, 0), TypeError, "must be an int"),
    (lambda g, a, b: g.remove_edge(a, -1, b, -1), RuntimeError, "no control edge"),
    (lambda g, a, b: g.remove_edge(b, 0, a, 0), RuntimeError, "no edge from Relu_0:0 to input_0:0"),
    (lambda g, a, b: chain().add_control_edge(a, b), RuntimeError, "not both nodes"),
    (lambda g, a, b: chain().remove_node(a), RuntimeError, "not a node of"),
    (lambda g, a, b: g.add_subgraph(g), RuntimeError, "subgraph of itself"),
    (lambda g, a, b: g.add_node_by_op(Operator("Relu_0", "Abs")), RuntimeError, "two nodes named 'Relu_0'"),
    (lambda g, a, b: g.set_inputs([Operator("Data")]), RuntimeError, "only once"),
    (lambda g, a, b: g.set_outputs([(b, "z")]), RuntimeError, "has no output 'z'"),
    (lambda g, a, b: g.dump_to_stream(2), TypeError, "must be a DumpFormat"),
]


@pytest.mark.parametrize(("edit", "error", "message"), BAD_EDITS, ids=[message for _, _, message in BAD_EDITS])
def test_bad_edits(edit, error, message):
    graph = chain()
    with pytest.raises(error, match=message):
        edit(graph, *graph.get_direct_nodes()[:2])


def test_a_graph_from_operators(run):
    a, b, axis = Operator("a", "Data"), Operator("b", "Data"), Operator("axis", "Const")
    axis.set_attr("value", Tensor(np.array(0)))
    join = Operator("join", "ConcatV2").create_dynamic_input("x", 2).set_input("x0", a).set_input("x1", b)
    join.set_input("concat_dim", axis).set_attr("N", 2)
    split = Operator("split", "SplitD").create_dynamic_output("y", 2).set_input(0, join).add_control_input(axis)
    split.set_attr("split_dim", 0)
    split.set_attr("num_split", 2)
    graph = Graph.construct_from_inputs([b, a], "made")
    graph.set_outputs([join, (split, "y1"), (split, [0]), (a, 0)])
    assert [y.tolist() for y in run(graph, X, X * 2)] == [[-2, 4, -1, 2], [-1, 2], [-2, 4], [-2, 4]]

    graph.add_op(Operator("aside", "Data"))
    assert graph.get_all_op_name() == ["NetOutput_made", "a", "aside", "axis", "b", "join", "split"]
    assert names(graph.find_op_by_type("Data")) == ["a", "aside", "b"]
    assert (graph.find_op_by_name("join").get_attr("N"), len(graph.get_direct_node())) == (2, 6)
    with pytest.raises(RuntimeError, match="already has an operator named 'aside'"):
        graph.add_op(Operator("aside", "Relu"))
    assert Graph.construct_from_inputs([], "none") is None


def test_validity():
    graph = Graph("new")
    assert (graph.is_valid(), graph.get_name(), graph.get_all_nodes(), chain().is_valid()) == (False, "new", [], True)
    graph.set_valid()
    assert graph.is_valid()


def test_a_copy_is_deep_and_keeps_its_name(run):
    original, copy, unnamed = choice(), Graph("copy"), Graph("")
    copy.copy_from(original)
    unnamed.copy_from(original)
    assert (copy.name, unnamed.save_to_mem()) == ("copy", original.save_to_mem())
    original.remove_node(original.find_node_by_name("Relu_0"), contain_subgraph=True)
    assert len(original.get_all_nodes()) == len(copy.get_all_nodes()) - 1
    assert run(copy, np.array(True), X)[0].tolist() == [0, 2]


def test_subgraphs_can_be_replaced_by_name(run):
    graph = choice()
    assert (names(graph.get_all_subgraphs()), graph.get_subgraph("other")) == (["yes", "no"], None)
    with pytest.raises(RuntimeError, match="two subgraphs are named 'no'"):
        graph.add_subgraph(Graph("no"))
    graph.remove_subgraph("no")
    graph.remove_subgraph("unknown")
    with pytest.raises(RuntimeError, match="its subgraph 'no' is missing"):
        run(graph, np.array(0), X)
    graph.add_subgraph(branch("no", es.Square))
    graph.add_sub_graph(Graph("spare"))
    node = graph.find_node_by_name("If_0")
    node.set_subgraph("then_branch", branch("maybe", es.Abs))
    graph.load_from_serialized_model_array(graph.save_to_mem())
    assert (names(node.get_all_subgraphs()), graph.get_sub_graph("spare").name) == (["maybe", "no"], "spare")
    assert [run(graph, np.array(cond), X)[0].tolist() for cond in (0, 1)] == [[1, 4], [1, 2]]


def test_inference_describes_every_port():
    builder = GraphBuilder()
    x = builder.create_input(0, data_type=DataType.DT_FLOAT16, format=Format.FORMAT_NCHW)
    unused = es.Shape(x)._get_node_snapshot()
    conv = es.Conv2D(es.Relu(x) + 1, np.ones((8, 3, 3, 3), np.float16), strides=[1, 1, 2, 2], pads=[1] * 4)
    graph, node = builder.build_and_reset([conv]), conv._get_node_snapshot()
    before = graph.save_to_mem()
    for shapes, message in (([], "has 1 inputs, but 0 shapes"), ([[1, 5, 8, 8]], "node 'Conv2D_5'")):
        with pytest.raises(RuntimeError, match=message):
            GeUtils.infer_shape(graph, shapes)
    assert graph.save_to_mem() == before

    GeUtils.infer_shape(graph, [[-1, 3, 8, 8]])
    assert repr(node.get_output_desc(0)) == "TensorDesc(shape=[-1, 8, 4, 4], format=0, data_type=1)"
    assert (node.get_input_desc(0).shape, node.get_attr("groups")) == ([-1, 3, 8, 8], 1)
    assert repr(unused.get_output_desc(0)) == "TensorDesc(shape=[4], format=2, data_type=3)"

    graph = choice()
    GeUtils.infer_shape(graph, [[], [5]])
    assert graph.get_subgraph("no").find_node_by_name("Neg_0").get_output_desc(0).shape == [5]


@pytest.mark.parametrize("rows", [2, 4])
def test_inference_leaves_transdata_cutting_its_padding(rows):
    builder = GraphBuilder()
    blocked = es.TransData(builder.create_input(0), src_format="ND", dst_format="FRACTAL_NZ")
    plain = es.TransData(blocked, src_format="FRACTAL_NZ", dst_format="ND")
    graph = builder.build_and_reset([plain])
    GeUtils.infer_shape(graph, [[2, 3]])
    x = np.arange(rows * 3, dtype=np.float32).reshape(rows, 3)
    [y] = ge.compile(graph, input_shape={"input_0": x.shape}, cache=False).run([x])
    np.testing.assert_array_equal(y, x, strict=True)
    GeUtils.infer_shape(graph, [[rows, 3]])
    assert graph.find_node_by_name(plain.name).get_output_desc(0).shape == [rows, 3]


def test_descriptions_are_copies_until_written_back():
    node = chain().find_node_by_name("Relu_0")
    desc = node.get_input_desc(0).set_shape([3])
    assert node.get_input_desc(0).shape == []
    node.update_input_desc(0, desc)
    node.update_output_desc(0, TensorDesc([4]))
    assert (node.get_input_desc(0).shape, node.get_output_desc(0).shape, node.get_outputs_size()) == ([3], [4], 1)


def test_support():
    assert GeUtils.check_node_support_on_aicore(Operator("Relu")) == (True, "")
    assert GeUtils.check_node_support_on_aicore(Operator("Odd")) == (False, "the operator Odd is not supported")


READABLE = """\
graph("shown"):
  %input_0 : [#users=1] = Node[type=Data] (attrs = {index: 0})
  %Const_0 : [#users=1] = Node[type=Const] (attrs = {value: [0 1 2 ... 6 7 8]})
  %SplitD_1 : [#users=2] = Node[type=SplitD] (inputs = (x=%input_0), attrs = {split_dim: 0, num_split: 2})
  %ret : [#users=1] = get_element[node=%SplitD_1](0)
  %ret_1 : [#users=2] = get_element[node=%SplitD_1](1)
  %Case_2 : [#users=1] = Node[type=Case] (inputs = (branch_index=%ret, input_0=%ret_1), attrs = {branches0: %only})
  %Bitcast_3 : [#users=1] = Node[type=Bitcast] (inputs = (x=%Case_2), attrs = {type: DT_INT8, keep_dim: true})
  %NoOp_4 : [#users=0] = Node[type=NoOp] ()

  return (output_0=%Bitcast_3, output_1=%ret_1)

graph("only"):
  %input_0 : [#users=1] = Node[type=Data] (attrs = {index: 0})
  %Muls_0 : [#users=1] = Node[type=Muls] (inputs = (x=%input_0), attrs = {value: 0.500000})
  %Squeeze_1 : [#users=1] = Node[type=Squeeze] (inputs = (x=%Muls_0), attrs = {axis: {1, 2}})

  return (%Squeeze_1)
"""


def shown():
    builder = GraphBuilder("shown")
    x = builder.create_input(0)
    builder.create_const_int32(list(range(9)))
    a, b = es.SplitD(x, 2, split_dim=0, num_split=2)
    [y] = es.Case(a, [b], 1, [branch("only", lambda x: es.Squeeze(es.Muls(x, value=0.5), axis=[1, 2]))])
    y = es.Bitcast(y, type=DataType.DT_INT8, keep_dim=True)
    builder.add_control_dependency(es.NoOp(builder), [y])
    return builder.build_and_reset([y, b])


def test_dumps():
    graph, stream = shown(), io.StringIO()
    graph.dump(DumpFormat.kReadable, stream)
    assert str(graph) == stream.getvalue() == READABLE
    nodes = text_format.Parse(graph.dump_to_stream(DumpFormat.kOnnx), onnx.ModelProto()).graph.node
    assert (nodes[3].op_type, nodes[3].input, nodes[5].input) == (
        "ge:Case",
        ["SplitD_1:0", "SplitD_1:1"],
        ["Bitcast_3:-1"],
    )
    text = graph.dump_to_stream(DumpFormat.kTxt)
    assert ('subgraph_name: "only"' in text, "dtype: DT_INT32" in text, " data:" in text) == (True, True, False)


@pytest.mark.parametrize(
    ("variables", "folder"),
    [
        ((), ""),
        (("ASCEND_WORK_PATH",), "ASCEND_WORK_PATH"),
        (("ASCEND_WORK_PATH", "DUMP_GRAPH_PATH"), "DUMP_GRAPH_PATH/pid_{}_deviceid_0"),
        (("DUMP_GRAPH_PATH", "NPU_COLLECT_PATH"), "NPU_COLLECT_PATH/extra-info/graph/{}_0"),
    ],
)
def test_dump_files(variables, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("ASCEND_WORK_PATH", "DUMP_GRAPH_PATH", "NPU_COLLECT_PATH"):
        monkeypatch.setenv(variable, variable if variable in variables else "")
    dump_files._folder.cache_clear()
    dump_files._counters.clear()
    for format in (*DumpFormat, DumpFormat.kReadable):
        shown().dump_to_file(format, "s")
    dump_files._folder.cache_clear()
    files = sorted((tmp_path / folder.format(os.getpid())).iterdir())
    assert names(files) == [
        *("ge_onnx_00000000_graph_0_s.pbtxt", "ge_proto_00000000_graph_0_s.txt"),
        *("ge_readable_00000000_graph_0_s.txt", "ge_readable_00000001_graph_0_s.txt"),
    ]
    assert files[-1].read_text() == READABLE
