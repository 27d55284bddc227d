"""What the converted graph looks like: its interface, its names, its operators and its symbolic shapes."""

import numpy as np
import onnx
import pytest

from gecore.errors import GeError
from gecore.frontends.onnx import declared_inputs, read_model
from gecore.ir.symbolic import Symbol
from gecore.ops.declaration import NeedsConstant
from gecore.ops.expansion import expand
from gecore.ops.reference import interpret
from onnx_models import agrees, graph_of, model_of
from operator_harness import floats

PAIR = model_of("float[batch, 3, ?] a, float[batch, 1, 1] b", "y = Add(a, b)")


def types(values):
    return [str(value.type) for value in values]


def test_declared_inputs_leave_out_initializers():
    model = model_of("float[n, 3, ?] a, float[] b, float[1] c", "y = Sum(a, b, c)", c=[1.0])
    assert declared_inputs(read_model(model)) == {"a": ("n", 3, None), "b": None}


def test_dimensions_become_symbols():
    assert types(graph_of(PAIR).inputs) == ["f32[batch, 3, a_2]", "f32[batch, 1, 1]"]
    model = model_of("float[?, ?, x_0, -1] x", "y = Relu(x)")
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "a + b"
    assert types(graph_of(model).inputs) == ['f32[x_0_, "a + b", x_0, x_3]']


def test_fixing_a_named_dimension_fixes_it_everywhere():
    assert types(graph_of(PAIR, input_shapes={"a": (4, None, None)}).inputs) == ["f32[4, 3, a_2]", "f32[4, 1, 1]"]
    assert types(graph_of(PAIR, constants={"b": floats(2, 1, 1)}).inputs) == ["f32[2, 3, a_2]"]


def test_ranges_for_one_name_become_one_symbol():
    shapes = {"a": (Symbol("p", 1, 8).dim, 3, 2), "b": (Symbol("q", 2, 20).dim, 1, 1)}
    assert {value.shape[0] for value in graph_of(PAIR, input_shapes=shapes).inputs} == {Symbol("p", 2, 8).dim}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_shapes": {"a": (1, 3)}}, r"input 'a'.* its rank is 3"),
        ({"constants": {"a": floats(1, 4, 1)}}, r"input 'a'.* axis 1 is fixed at 3"),
        ({"input_shapes": {"a": (-2, 3, 1)}}, "-2 is neither"),
        ({"input_shapes": {"c": (1,)}}, "names 'c', but the model's inputs are 'a', 'b'"),
        ({"constants": {"c": floats(1)}}, "constants names 'c'"),
        ({"constants": {"b": floats(2)}}, "does not fit the input 'b'"),
        ({"constants": {"b": np.full((1, 1, 1), "text")}}, "does not fit the input's type"),
        ({"outputs": ["z"]}, "outputs include 'z'"),
        ({"outputs": ["y", "y"]}, "output 'y' is listed twice"),
    ],
)
def test_options_that_contradict_the_model(options, message):
    with pytest.raises(GeError, match=message):
        graph_of(PAIR, **options)


def test_an_unknown_rank_asks_for_a_shape():
    model = model_of("float[] x", "y = Relu(x)")
    with pytest.raises(GeError, match="how many axes the input 'x' has: give its shape"):
        graph_of(model)
    assert types(graph_of(model, input_shapes={"x": (2, None)}).outputs) == ["f32[2, x_1]"]


def test_which_initializers_stay_inputs():
    inputs = "float[2, 1025] x, float[1] small, float[1025] large, int64[1] axes, int64[1] more"
    body = "a = Sum(x, small, large) b = ReduceSum(a, axes) y = ReduceSum(b, more)"
    stored = {"small": [1.0], "large": floats(1025), "axes": [0], "more": [1]}
    graph = graph_of(model_of(inputs, body, **stored))
    assert ([value.name for value in graph.inputs], list(graph.defaults)) == (["x", "small"], ["small"])
    for fixed in (
        graph_of(model_of(inputs, body, ir_version=3, **stored)),
        graph_of(model_of(inputs, body, **stored), constants={"small": [2.0]}),
    ):
        assert ([value.name for value in fixed.inputs], fixed.defaults) == (["x"], {})


def test_an_input_that_decides_an_axis_must_be_a_constant():
    model = model_of("float[2, 3] x, int64[1] k", '  axes = Neg(k)  ["sum"] y = ReduceSum(x, axes)')
    with pytest.raises(NeedsConstant, match=r"node 'sum'.*input 'k'.*constants=") as raised:
        graph_of(model)
    assert [value.name for value in raised.value.values] == ["k"]
    assert types(graph_of(model, constants={"k": np.array([1])}).outputs) == ["f32[2, 1]"]


def test_only_what_the_outputs_need_is_converted():
    model = model_of("float[2] x", '["first"] a = Relu(x) b = Neg(a) y = local.Mystery(b)')
    graph = graph_of(model, outputs=["b", "x"])
    assert [(node.op, node.name, node.output.name) for node in graph] == [("Relu", "first", "a"), ("Neg", "Neg_b", "b")]
    assert graph.output_names == ["b", "x"]


def test_a_long_chain_in_reverse_order_is_sorted():
    body = " ".join(f"v{place + 1} = Neg(v{place})" for place in reversed(range(1501)))
    graph = graph_of(model_of("int32 v0", body, outputs="v1501"))
    assert interpret(graph, {"v0": np.array(7, np.int32)}) == [-7]


@pytest.mark.parametrize(
    ("body", "operators"),
    [
        ("y = MatMul(x, x)", "BatchMatMulV2"),
        ("a = Flatten(x) y = Gemm<transB=1, alpha=2.0>(a, a, one)", "Flatten MatMulV2 Muls Add"),
        ("y = Conv(x, x)", "Conv2D"),
        ("y = ConvTranspose(x, x)", "Conv2DTranspose"),
        ("a = MaxPool<kernel_shape=[2, 2]>(x) y = AveragePool<kernel_shape=[1, 1]>(a)", "MaxPoolV3 AvgPoolV2"),
        ("a = Div(x, x) b = Softmax(a) y = Concat<axis=0>(a, b)", "RealDiv SoftmaxV2 ConcatD"),
        ("a = Cast<to=7>(x) b = Div(a, a) y = Gather(x, b)", "Cast TruncateDiv GatherV2"),
        ("a = Gelu(x) b = Clip(a, one) y = Asin(b)", "GeluV2 ClipByValue onnx::Asin"),
    ],
)
def test_passes_see_the_operators_of_ge(body, operators):
    graph = graph_of(model_of("float[2, 2, 2, 2] x", body, one=1.0))
    assert [node.op for node in graph if node.op != "Const"] == operators.split()


SHAPE_CHAINS = [
    ("b = Gather(s, zero) u = Unsqueeze(b, first) t = Concat<axis=0>(u, last, four) y = Reshape(x, t)", "[n, 2*m, 4]"),
    (
        "r = Shape(s) o = ConstantOfShape<value=int64[1] {1}>(r) g = Mul(o, last) e = Equal(s, g)"
        " t = Where(e, o, s) y = Expand(unit, t)",
        "[n, m, 8]",
    ),
    ("a = Gather(s, zero) b = Gather(s, one) c = Add(a, b) r = Range(a, c, one) y = Cast<to=1>(r)", "[m]"),
    ("a = Mul(s, four) b = Div(a, four) c = Cast<to=6>(b) d = Cast<to=7>(c) y = ConstantOfShape(d)", "[n, m, 8]"),
    ("y = Slice(x, first, end, second)", "[n, m, 8]"),
    ("a = Concat<axis=1>(x, x) b = Shape<start=1, end=2>(x) y = Slice(a, b, end, second)", "[n, m, 8]"),
    ('y = Resize(x, "", scales)', "[n, 2*m, 4]"),
]


@pytest.mark.parametrize(("body", "shape"), SHAPE_CHAINS)
def test_shape_arithmetic_gives_plain_expressions(body, shape):
    vectors = {"first": [0], "second": [1], "last": [-1], "four": [4], "end": [2**63 - 1], "scales": [1, 2, 0.5]}
    model = model_of("float[n, m, 8] x", f"s = Shape(x) {body}", zero=0, one=1, unit=1.0, **vectors)
    graph = graph_of(model)
    assert types(graph.outputs) == types(expand(graph).outputs) == [f"f32{shape}"]
    agrees(model, {"n": 1, "m": 1}, {"n": 3, "m": 2})


def test_one_computed_size_leaves_the_others_known():
    body = "s = Shape<end=1>(x) t = Concat<axis=0>(s, k, two) a = Reshape(x, t) y = Expand(a, t)"
    model = model_of("float[n, 12] x, int64[1] k", body, two=[2])
    (y,) = expand(graph_of(model)).outputs
    assert (y.shape[0], y.shape[2]) == (Symbol("n").dim, 2)
    agrees(model, {"n": 3}, k=[6])


def test_a_range_of_floats_up_to_a_size_has_that_size():
    model = model_of("float[n] x", "a = Size(x) b = Cast<to=1>(a) y = Range(zero, b, one)", zero=0.0, one=1.0)
    assert types(expand(graph_of(model)).outputs) == ["f32[n]"]
    agrees(model, {"n": 0}, {"n": 3})


def test_a_mask_used_twice_gives_one_size():
    body = "a = NonZero(x) b = NonZero(x) y = Add(a, b)"
    graph = expand(graph_of(model_of("bool[n] x", body)))
    (count,) = (symbol for node in graph for symbol in node.bound_symbols)
    assert graph.outputs[0].shape == (1, count.dim)


def test_filled_tensors_are_not_stored():
    graph = expand(graph_of(model_of("", "y = ConstantOfShape(shape)", shape=[4096, 4096])))
    assert max(node.output.type.size for node in graph if node.op == "prim::const") == 2


FUNCTIONS = """
<domain: "local", opset_import: ["" : 21]>
Leaky <slope: float = 0.5> (x, bound) => (y) { a = LeakyRelu<alpha: float = @slope>(x) y = Clip(a, bound) }
<domain: "local", opset_import: ["" : 21, "local" : 1]>
Twice <rate> (x) => (y) { a = local.Leaky<slope: float = @rate>(x) ["inner"] y = local.Leaky(a) }
"""


def test_local_functions_are_inlined():
    model = model_of("float[n] x", '["outer"] y = local.Twice<rate=0.25>(x)', functions=FUNCTIONS)
    graph = graph_of(model)
    np.testing.assert_array_equal(interpret(graph, {"x": np.array([-8, 3], np.float32)})[0], [-1, 3])
    assert (graph.outputs[0].name, graph.outputs[0].producer.name) == ("y", "outer/inner/Clip_y")


@pytest.mark.parametrize("code", [1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 16])
def test_tensors_stored_in_typed_fields(code):
    expected = np.array([[0, 1, -3]]).astype(onnx.helper.tensor_dtype_to_np_dtype(code))
    model = model_of("", "y = Identity(w)")
    model.graph.initializer.append(onnx.helper.make_tensor("w", code, [1, 3], expected.ravel()))
    np.testing.assert_array_equal(interpret(graph_of(model), {})[0], expected, strict=True)


def test_sparse_initializer():
    model = model_of("", "y = Identity(w)")
    values, places = onnx.numpy_helper.from_array(np.array([5, 6]), "w"), onnx.numpy_helper.from_array(np.array([1, 2]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, places, [2, 2]))
    np.testing.assert_array_equal(interpret(graph_of(model), {})[0], [[0, 5], [6, 0]])
