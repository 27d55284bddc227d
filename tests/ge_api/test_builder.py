"""ge.es: the builder, the operator functions, scopes and plugins."""

import inspect
import os
import runpy
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from ge.es import GraphBuilder
from ge.es import all as es
from ge.es.graph_builder import InputType, attr_scope, control_dependency_scope
from ge.es.tensor_like import convert_to_tensor_holder, resolve_builder
from ge.graph import DataType, Format, Tensor


def value_of(holder):
    return holder._get_node_snapshot().get_attr("value").numpy()


def sources(holder):
    node = holder._get_node_snapshot()
    return [node.get_in_data_nodes_and_port_indexes(i)[0].name for i in range(node.get_inputs_size())]


def test_the_stubs_are_current():
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools/write_es_stubs.py"))
    assert tool["STUBS"].read_text() == tool["stubs"](), "run tools/write_es_stubs.py"


@pytest.mark.parametrize(
    ("op", "parameters"),
    [
        ("SelectV2", "condition then in_else"),
        ("Split", "split_dim x y_num * num_split"),
        ("If", "cond input output_num then_branch else_branch"),
        ("MatMul", "x1 x2 bias= * transpose_x1= transpose_x2="),
        ("DepthwiseConv2D", "x filter bias= offset_w= * strides pads dilations= data_format= offset_x= filter_format="),
        ("Const", "owner_graph_builder * value="),
        ("NoOp", "owner_graph_builder"),
    ],
)
def test_signatures(op, parameters):
    every = inspect.signature(getattr(es, op)).parameters.values()
    groups = [
        " ".join(p.name + "=" * (p.default is not p.empty) for p in every if p.kind is kind)
        for kind in (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    ]
    assert " * ".join(filter(None, groups)) == parameters


def test_no_function_makes_inputs_or_variables():
    assert not {"Data", "RefData", "Variable", "NetOutput"} & set(es.__all__)


def test_inputs_variables_and_names():
    builder = GraphBuilder("")
    a, b = builder.create_inputs(2)
    ref = builder.create_input(2, name="r", type_str=InputType.REF_DATA, data_type=DataType.DT_INT8, shape=[2, -1])
    builder.create_variable(0, "v")
    assert a.get_owner_builder() is builder
    builder.set_graph_output(es.Relu(a.add(b) * 2), 0)
    ref.set_format(Format.FORMAT_NHWC)
    graph = builder.build_and_reset()
    assert [f"{node.name} {node.type}" for node in graph.get_direct_nodes()] == [
        *("input_0 Data", "input_1 Data", "r RefData", "v Variable", "Add_0 Add", "Const_1 Const", "Mul_2 Mul"),
        *("Relu_3 Relu", "NetOutput_graph NetOutput"),
    ]
    desc = graph.find_node_by_name("r").get_output_desc(0)
    assert (desc.shape, desc.origin_shape, desc.data_type, desc.origin_format) == ([2, -1], [2, -1], 2, 1)
    for use in (builder.build_and_reset, lambda: a + 1, lambda: a.set_shape([1]), lambda: builder.create_input(3)):
        with pytest.raises(RuntimeError, match="serves only once"):
            use()


@pytest.mark.parametrize("kind", ["int64", "int32", "uint64", "uint32", "float"])
def test_constants(kind):
    builder, dtype = GraphBuilder(), kind.replace("float", "float32")
    const, scalar = getattr(builder, f"create_const_{kind}"), getattr(builder, f"create_scalar_{kind}")
    for holder, expected in [
        (const(3), 3),
        (scalar(3), 3),
        (const([1, 2]), [1, 2]),
        (const([1, 2], [2, 1]), [[1], [2]]),
    ]:
        np.testing.assert_array_equal(value_of(holder), np.array(expected, dtype), strict=True)
    with pytest.raises(ValueError, match="does not have the 2 elements"):
        const([1, 2], [3])


def test_promotion_and_overloads():
    builder = GraphBuilder()
    x = builder.create_input(0)
    for value, expected in [
        (True, 1),
        (0.5, np.float32(0.5)),
        ([[1], [2.5]], np.float32([[1], [2.5]])),
        ([], range(0)),
    ]:
        expected = np.asarray(expected, getattr(expected, "dtype", np.int64))
        np.testing.assert_array_equal(value_of(convert_to_tensor_holder(value, builder)), expected, strict=True)
    assert value_of(builder.create_vector_int64([4])).tolist() == [4]
    assert convert_to_tensor_holder(None, builder) is None
    assert resolve_builder(1, x) is resolve_builder(builder) is builder
    results = [1 + x, 1 * x, 1 - x, 1 / x, x.sub(1), x.div(1), np.ones(2) - x]
    assert [(y.name[:3], sources(y).index("input_0")) for y in results] == [
        *(("Add", 0), ("Mul", 0), ("Sub", 1), ("Div", 1), ("Sub", 0), ("Div", 0), ("Sub", 1))
    ]


def test_results_and_stored_attributes():
    builder = GraphBuilder()
    x = builder.create_input(0)
    assert [part.name for part in es.Split(0, x, 2, num_split=2)] == ["Split_1"] * 2
    norm = es.LayerNorm(x, x, x, begin_norm_axis=1, epsilon=1e-7)
    assert (type(norm).__name__, list(vars(norm))) == ("LayerNormOutput", ["y", "mean", "variance"])
    node = norm.y._get_node_snapshot()
    assert (node.get_attr("begin_norm_axis"), node.has_attr("epsilon")) == (1, False)
    assert type(es.Cast(x, dst_type=DataType.DT_INT32)._get_node_snapshot().get_attr("dst_type")) is int
    assert es.ArgMin(x, 0, dtype=DataType.DT_INT32)._get_node_snapshot().get_attr("dtype") is DataType.DT_INT32
    product = es.MatMulV2(x, x, None, x)._get_node_snapshot()
    assert (product.get_inputs_size(), product.get_in_data_nodes_and_port_indexes(3)[0].name) == (3, "input_0")


def test_attributes_of_graph_node_and_tensor():
    builder, values = GraphBuilder(), {"int64": 3, "string": "s", "bool": True}
    x = builder.create_input(0)
    for kind, value in values.items():
        getattr(builder, f"set_graph_attr_{kind}")(kind, value)
        getattr(builder, f"set_node_attr_{kind}")(x, kind, value)
        getattr(builder, f"set_tensor_attr_{kind}")(x, kind, value)
    graph, node = builder.build_and_reset(), x._get_node_snapshot()
    for kind, value in values.items():
        assert graph.get_attr(kind) == node.get_attr(kind) == node.get_output_attr(kind, 0) == value


def test_scopes_nest_and_belong_to_their_thread():
    builder = GraphBuilder()
    a, b = builder.create_inputs(2)
    elsewhere = []
    with attr_scope({"p": 1, "q": 1}), control_dependency_scope([a]):
        with attr_scope({"q": 2}), control_dependency_scope([b]):
            inner = [a + 1, builder.create_input(2)]
            thread = threading.Thread(target=lambda: elsewhere.append(es.Neg(a)))
            thread.start()
            thread.join()
        with pytest.raises(KeyError), attr_scope({"q": 3}):
            raise KeyError
        outer = es.Abs(a)

    def effects(node):
        return [node.get_attr(key) for key in "pq" if node.has_attr(key)], [n.name for n in node.get_in_control_nodes()]

    assert effects(outer._get_node_snapshot()) == ([1, 1], ["input_0"])
    assert effects(elsewhere[0]._get_node_snapshot()) == effects(es.Abs(a)._get_node_snapshot()) == ([], [])
    graph = builder.build_and_reset()
    for name in ("Const_0", *(holder.name for holder in inner)):
        assert effects(graph.find_node_by_name(name)) == ([1, 2], ["input_0", "input_1"])


def subgraph(name, inputs=1):
    builder = GraphBuilder(name)
    return builder.build_and_reset(builder.create_inputs(inputs)[-1:])


def twice(call):
    call()
    call()


BAD_CALLS = [
    (lambda b, x: b.create_input(0), RuntimeError, "index 0 is already in use"),
    (lambda b, x: b.create_input(-1), RuntimeError, "negative"),
    (lambda b, x: b.create_inputs(0), TypeError, "num must be positive"),
    (lambda b, x: b.create_variable(0, "input_0"), RuntimeError, "already has a node named 'input_0'"),
    (lambda b, x: b.create_scalar_uint32(2**32), ValueError, "does not fit uint32"),
    (lambda b, x: b.create_scalar_uint64(-1), ValueError, "does not fit uint64"),
    (lambda b, x: b.create_const_int32([1.5]), TypeError, "must be an int"),
    (lambda b, x: (b.create_input(2), b.build_and_reset()), RuntimeError, r"input indexes .* \[0, 2\]"),
    (lambda b, x: (b.set_graph_output(x, 1), b.build_and_reset()), RuntimeError, r"output indexes .* \[1\]"),
    (lambda b, x: twice(lambda: b.set_graph_output(x, 0)), RuntimeError, "already in use"),
    (lambda b, x: x + GraphBuilder("other").create_input(0), ValueError, "Add: .* builder of 'other'"),
    (lambda b, x: x + [[1], [2, 3]], ValueError, "ragged"),  # noqa: RUF005
    (lambda b, x: x + "1", TypeError, "Add: a str cannot stand for a tensor"),
    (lambda b, x: es.Add(1, 2), ValueError, "must be a TensorHolder"),
    (lambda b, x: es.Add(x, None), TypeError, "Add: the input 'x2' cannot be None"),
    (lambda b, x: es.Relu(es.NoOp(b)), RuntimeError, "has no output"),
    (lambda b, x: es.Cast(x), TypeError, "Cast: missing .* 'dst_type'"),
    (lambda b, x: es.SoftmaxV2(x, axes=1), TypeError, "SoftmaxV2: the attribute 'axes' must be a list of int"),
    (lambda b, x: es.If(x, [x], 1, *[subgraph("a")] * 2), RuntimeError, "'a' already belongs to a node"),
    (lambda b, x: es.If(x, [x], 2, subgraph("a"), subgraph("b")), RuntimeError, "If: the subgraph 'a' has 1 outputs"),
    (lambda b, x: es.If(x, [x], 1, subgraph("a", 2), subgraph("b")), RuntimeError, "'a' reads input 1"),
    (lambda b, x: b.build_and_reset(es.If(x, [x], 1, subgraph("a"), subgraph("a"))), RuntimeError, "named 'a'"),
    (lambda b, x: x.set_origin_symbol_shape(["n ** 2"]), ValueError, r"'n \*\* 2' is not a size"),
    (lambda b, x: x.set_origin_symbol_shape(["n // 0"]), ValueError, "divides by 0"),
    (lambda b, x: x.set_origin_symbol_shape([-1]), ValueError, "is not a size"),
    (lambda b, x: x.set_origin_symbol_shape([1.5]), TypeError, "str or an int"),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD_CALLS, ids=[message for _, _, message in BAD_CALLS])
def test_bad_calls(call, error, message):
    builder = GraphBuilder()
    x = builder.create_input(0)
    with pytest.raises(error, match=message):
        call(builder, x)


def test_a_tensor_can_be_the_attribute_of_only_one_node():
    builder, tensor = GraphBuilder(), Tensor([1])
    assert value_of(es.Const(builder, value=tensor)) == tensor.data
    with pytest.raises(RuntimeError, match="Const: the Tensor already belongs to a node"):
        es.Const(builder, value=tensor)


def test_plugins(tmp_path):
    (tmp_path / "es_mine.py").write_text("NAME = __name__\ndef get_module(): return NAME\ndef Twice(x): return x + x\n")
    (info := tmp_path / "es_mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: es_mine\nVersion: 1\n")
    entries = ["[ge.es.plugins]", "a = es_mine", "b = es_mine:NAME", "c = es_mine:get_module", "d = es_mine:absent"]
    (info / "entry_points.txt").write_text("\n".join(entries))
    script = (
        "from ge.es.c import Twice; import ge.es as es; print(Twice(es.GraphBuilder().create_input(0)).name);"
        "print(es.list_plugins(), es.get_plugin('a') is es.b, es.get_plugin('d'))"
    )
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    lines = subprocess.check_output([sys.executable, "-c", script], env=env, text=True).splitlines()
    assert [line.split()[1] for line in lines[:4]] == ["loaded", "loaded", "loaded", "failed"]
    assert lines[4:] == ["Add_0", "['all', 'math', 'nn', 'a', 'b', 'c'] True None"]
