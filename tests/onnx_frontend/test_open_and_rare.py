"""Valid models that are easy to refuse: open windows, sizes that broadcast, old opsets and unusual types."""

import ml_dtypes
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import ge
from gecore.ops.reference import interpret
from onnx_models import agrees, assert_close, graph_of, model_of
from onnx_text import Case, floats


@pytest.mark.parametrize(
    "attributes",
    [
        "group = 2",
        'group = 2, auto_pad = "SAME_LOWER", strides = [2, 3]',
        "group = 2, pads = [1, 0, 2, 1], dilations = [2, 1]",
    ],
)
def test_a_convolution_whose_window_is_open(attributes):
    model = model_of("float[2, 4, h, 9] x, float[6, 2, a, b] w, float[6] c", f"y = Conv<{attributes}>(x, w, c)")
    agrees(model, {"h": 8, "a": 3, "b": 2}, {"h": 5, "a": 1, "b": 9})


def test_a_convolution_whose_window_is_open_compiles():
    case = Case("(float[1, 2, n] x, float[3, 2, k] w) => (float[] y) { y = Conv<pads = [1, 1]>(x, w) }")
    for length, window in ((20, 5), (3, 5)):
        case.check(floats(1, 2, length), floats(3, 2, window))
    with pytest.raises(ge.GeError, match="window is larger"):
        case.run(floats(1, 2, 2), floats(3, 2, 5))


@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
def test_kernel_shape_fixes_an_open_window(operator):
    model = model_of("float[1, 2, 5, 5] x, float[2, 2, a, b] w", f"y = {operator}<kernel_shape = [3, 2]>(x, w)")
    agrees(model, {"a": 3, "b": 2})


def test_a_size_that_is_never_another_broadcasts_with_it():
    """A global pool, traced at a fixed size, scales its input."""
    case = Case("""(float[1, 2, n] x) => (float[] y) {
        pooled = AveragePool<kernel_shape = [7], strides = [7]>(x) y = Mul(x, pooled) }""")
    assert case.shapes == ["1, 2, n"]
    for size in (7, 13):
        case.check(floats(1, 2, size))
    with pytest.raises(ge.GeError, match="'Mul_y'"):
        case.run(floats(1, 2, 14))


def test_sizes_that_are_usually_equal_are_not_broadcast():
    body = "length = Shape(x) first = Slice(table, zero, length) y = Add(x, first)"
    graph = graph_of(model_of("float[n] x", body, table=floats(512), zero=[0]))
    assert str(graph.outputs[0].type) == "f32[n]"


@pytest.mark.parametrize("opset", [19, 23, 24])
@pytest.mark.parametrize("to", [17, 18, 19, 20])
def test_float8_saturates_infinity_by_the_table_of_its_opset(opset, to):
    model = model_of("float[4] x", f"small = Cast<to = {to}>(x) y = Cast<to = 1>(small)", opset)
    (y,) = interpret(graph_of(model), {"x": np.float32([np.inf, -np.inf, 1e9, -1e9])})
    largest = {17: 448, 18: 240, 19: 57344, 20: 57344}[to]
    infinite = np.nan if opset < 24 and to in (18, 20) else largest
    np.testing.assert_array_equal(y, [infinite, -infinite, largest, -largest])


def test_float8_infinity_becomes_nan_from_float8_too():
    model = model_of("float8e5m2[2] x", "small = Cast<to = 20>(x) y = Cast<to = 1>(small)", 21)
    (y,) = interpret(graph_of(model), {"x": np.array([np.inf, 2], ml_dtypes.float8_e5m2)})
    np.testing.assert_array_equal(y, [np.nan, 2])


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (9, "y = Shrink<bias = 1.5, lambd = 1.5>(x)"),
        (9, "y = Erf(x)"),
        (13, "y = Gemm<alpha = 0.5, beta = -0.25>(x, x, x)"),
        (21, "y = QuantizeLinear<output_dtype = 5>(x, scale)"),
    ],
)
def test_integers_where_a_fraction_comes_in(opset, body):
    model = model_of("int32[2, 2] x", body, opset, scale=np.int32(9))
    feeds = {"x": np.int32([[-24, 1], [0, 60]])}
    assert_close(interpret(graph_of(model), feeds), ReferenceEvaluator(model).run(None, feeds))


def test_hardmax_of_nothing():
    agrees(model_of("float[0, 4] x", "y = Hardmax<axis = 0>(x)"))


def test_max_roi_pool():
    case = Case("""(float[2, 3, h, 9] x, float[n, 5] rois) => (float[] y) {
        y = MaxRoiPool<pooled_shape = [2, 3], spatial_scale = 0.5>(x, rois) }""")
    rois = [[0, 0, 0, 17, 13], [1, 3, 5, 4, 5], [1, -5, -3, 40, 7], [0, 30, 30, 40, 40], [1, 9, 9, 2, 2]]
    case.check(floats(2, 3, 7, 9), rois)
    with pytest.raises(ge.GeError, match="out of range"):
        case.run(floats(2, 3, 7, 9), [[2, 0, 0, 1, 1]])


def test_multinomial_draws_each_class_as_often_as_its_logit_says():
    model = model_of("float[2, 4] x", "y = Multinomial<sample_size = 20000, seed = 1.0, dtype = 7>(x)")
    chances = np.float32([[0.1, 0, 0.6, 0.3], [0, 0.5, 0.5, 0]])
    with np.errstate(divide="ignore"):
        (y,) = ge.compile(model, cache=False).run([np.log(chances) + 100])
    shares = np.array([np.bincount(row, minlength=4) for row in y]) / 20000
    assert y.dtype == np.int64 and not shares[chances == 0].any()
    np.testing.assert_allclose(shares, chances, atol=0.015)
