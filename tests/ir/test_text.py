import numpy as np
import pytest

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Graph, Level, Node, Value
from gecore.ir.symbolic import Symbol
from gecore.ir.text import parse, show
from gecore.ir.types import TensorType
from gecore.ir.verifier import verify
from gecore.ops.inference import infer
from random_graphs import random_case

ODD_NAMES = ["", "x", "x", "in:0/a b", 'quo"te\\', "é\n", "return", "f32", "_", "$0", "1", "min", "a::b", "inf"]


def contents(item):
    """Everything in a graph, as plain data that does not pass through the printer."""
    if isinstance(item, Graph):
        values = [*item.inputs, *(value for node in item for value in node.outputs)]
        nodes = [
            (node.op, node.name, [x and values.index(x) for x in node.inputs], len(node.outputs), contents(node.attrs))
            for node in (*item, item.end)
        ]
        about = (item.name, item.level, item.output_names, list(item.requirements.values()), contents(item.defaults))
        return about, nodes, contents(values)
    if isinstance(item, Value):
        return item.name, item.declared, contents(item.known)
    if isinstance(item, dict):
        return contents(list(item.items()))
    if isinstance(item, tuple | list):
        return type(item), [contents(part) for part in item]
    if isinstance(item, np.ndarray | np.generic):
        return item.dtype, item.shape, item.tolist() if item.dtype == object else item.tobytes()
    return type(item), repr(item) if isinstance(item, float) else item


def assert_round_trip(graph):
    assert contents(parse(show(graph))) == contents(graph)


def graph_with(attribute):
    graph = Graph(level=Level.BUILT)
    graph.insert(Node("Op", [], [], {"a": attribute, "odd name": attribute}))
    return graph


def test_the_printed_form():
    text = """\
symbol n in 1..512
graph main(x: f32[n, 4], "in:1": f32[1, 4] = f32[1, 4]{0.5}) primitive {
  require n <= 64 "the reason"
  $0: f32[n, 4] = add(x, "in:1") @"the node's name"
  y: f32[4, n] = transpose($0, perm=[1, 0])
  return y, $0 as sum
}
"""
    graph = parse(text)
    verify(graph, infer)
    assert show(graph) == text


def test_the_terse_form_infers_types_contents_and_requirements():
    graph = parse("(x: f32[n, 4]) { # a comment\n return reshape(x, shape=[2, 6]), neg(i64[1]{3}) }", infer)
    verify(graph, infer)
    assert [str(y.type) for y in graph.outputs] == ["f32[2, 6]", "i64[1]"]
    assert graph.outputs[1].constant.tolist() == [-3]
    assert [str(need.left) for need in graph.requirements.values()] == ["4*n"]


@pytest.mark.parametrize("seed", range(20))
def test_random_graphs(seed):
    assert_round_trip(random_case(seed, symbolic=True)[0])


def test_odd_names_unknown_types_and_open_ports():
    graph = Graph("a graph", Level.BUILT)
    for name in ODD_NAMES:
        declared = TensorType(DType.F32, (Symbol(name).dim + 1, Symbol(name, 1, 5).dim // 2))
        x = graph.add_input(name, declared)
        for key in (name, "prim::" + name, "onnx::Div", "lower"):
            node = graph.insert(Node(key, [x, None, x], [None, declared], {name: declared.shape}, name))
            node.outputs[1].name = name
            graph.insert(Node(key, node.outputs))
        graph.add_output(name, node.outputs[0])
        graph.add_output(name, x)
    assert_round_trip(graph)


n = Symbol("n", -3, 9)
# fmt: off
ATTRIBUTES = [
    None, True, 0, -7, 2**70, 1.0, -0.0, 1e-300, 1e22, float("inf"), -float("inf"), float("nan"), "",
    'a"b\n', b"\0\xff",
    DType.BF16, TensorType(DType.I8, (n.dim, 2)), n, -n.dim, 3 - n.dim % 4, Symbol("f32").dim, Symbol.index("i", n.dim),
    (), ((1, (2.5, "x")), ()), [1, [2]], np.float32(0.1), np.array([[n.dim, 4]], dtype=object), np.zeros((0, 3)),
    np.array(n.dim, dtype=object), np.arange(6).reshape(2, 3).T, np.broadcast_to(np.float32(2), (100, 100)),
    parse("graph body(x: f32[k]) typed { y: f32[k] = Relu(x) return y }"),
]
# fmt: on


@pytest.mark.parametrize("attribute", ATTRIBUTES, ids=lambda attribute: type(attribute).__name__)
def test_attributes(attribute):
    assert_round_trip(graph_with(attribute))
    assert_round_trip(graph_with((attribute, attribute)))


@pytest.mark.parametrize("dtype", DType)
def test_arrays_keep_every_bit(dtype):
    bits = np.random.default_rng(0).integers(0, 2 if dtype is DType.BOOL else 256, 3000 * dtype.size, dtype=np.uint8)
    array = bits.view(dtype.numpy)
    specials = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0] if dtype.is_float else [0]).astype(dtype.numpy)
    assert_round_trip(graph_with((array, specials, array[0, ...], *array.reshape(-1, 60))))


def test_large_constants_can_be_left_out():
    text = show(graph_with((np.arange(3), np.arange(100))), max_elements=10)
    assert "[i64[3]{0, 1, 2}, i64[100]{...}]" in text
    with pytest.raises(GeError, match="left out"):
        parse(text)


def test_an_attribute_without_a_text_form_is_refused():
    with pytest.raises(GeError, match=r"\(Op\): an attribute of type set"):
        show(graph_with({1}))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1, column 1: expected '\\(', but found the end"),
        ("(x: f32[2]) {\n  return y\n}", "line 2, column 10: 'y' is not defined"),
        ("(x: f32[2]) {\n  x = neg(x)\n  return x }", "line 2, column 3: 'x' is defined twice"),
        ("(x: f32[2]) {\n  return not(x) }", "line 2, column 10: not is not defined for float32"),
        ("(x: f32[2]) { return nope(x) }", "column 22: the operator prim::nope is not declared"),
        ("(x: f32[2]) { return reshape(x) }", "column 22: .* needs the attribute 'shape'"),
        ("(x: f32[2]) { return reshape(x, shape=2) }", "column 22: "),
        ("(x: f32[2]) { a, b = neg(x) return a }", "has 1 outputs, not 2"),
        ("(x: f32[2]) { y = neg(x) }", "expected 'return'"),
        ("(x) { return x }", "the input's type"),
        ("(x: f33[2]) { return x }", "column 5: expected a type"),
        ("(x: f32[2 ^ 3]) { return x }", "column 11: expected ',' or '\\]', but found '\\^'"),
        ("(x: f32[n // 0]) { return x }", "division by zero"),
        ("() { return f32[3]{1, 2} }", "2 elements do not fill the shape"),
        ("() { return f32[n]{1} }", "must be numbers"),
        ("() { return u8[1]{256} }", "does not fit into uint8"),
        ('() { return f32[1]{"AAA="} }', "base64"),
        ('() { return "\\q" }', "no JSON string"),
        ("symbol n in 3..2 () { return }", "range is empty"),
        ("() { return } ()", "expected the end"),
        pytest.param("(x: f32[" + "(" * 5000, "nested too deeply", id="deep"),
    ],
)
def test_errors_say_where(text, message):
    with pytest.raises(GeError, match=message):
        parse(text, infer)


def test_a_result_needs_a_type_without_inference():
    with pytest.raises(GeError, match="needs a type"):
        parse("(x: f32[2]) { return neg(x) }")


def test_text_that_is_cut_anywhere_is_an_error():
    text = show(graph_with(tuple(ATTRIBUTES))).rstrip()
    for length in range(0, len(text), 3):
        with pytest.raises(GeError, match=r"line \d+, column \d+"):
            parse(text[:length])


@pytest.mark.parametrize(
    "body", ["y: f32[2, n] = transpose(x, perm=[1.0, 0]) return y", "return dims(value=dims[1]{n}, dtype=n)"]
)
def test_an_attribute_of_the_wrong_kind_is_refused(body):
    with pytest.raises(GeError, match="of the wrong kind"):
        verify(parse(f"(x: f32[n, 2]) {{ {body} }}", infer), infer)
