"""GE's operators against NumPy, above all where GE means something other than ONNX does by the same name."""

import itertools
import math

import numpy as np
import pytest

from gecore.ir.dtypes import DType
from gecore.ops import activations, arithmetic, indexing, normalisation, products, reductions, searching, shapes
from operator_harness import check, floats, run

X = floats(2, 3, 4)


@pytest.mark.parametrize(
    ("operator", "oracle"),
    [
        (arithmetic.Div, np.floor_divide),
        (arithmetic.FloorDiv, np.floor_divide),
        (arithmetic.TruncateDiv, lambda a, b: (a - np.fmod(a, b)) // b),
        (arithmetic.Mod, np.fmod),
        (arithmetic.FloorMod, np.mod),
    ],
)
def test_integer_division_rounds_as_declared(operator, oracle):
    a, b = np.array([-(2**62) - 1, -7, -6, 0, 7, 2**62 + 1])[:, None], np.array([-3, -1, 2, 3])
    check(oracle(a, b), operator, a, b)


def test_float_division():
    a, b = X * 5, floats(4)
    check(a / b, arithmetic.Div, a, b)
    check(np.floor(a / b), arithmetic.FloorDiv, a, b)
    check(np.trunc(a / b), arithmetic.TruncateDiv, a, b)
    check(np.mod(a, b), arithmetic.FloorMod, a, b)


@pytest.mark.parametrize(
    ("operator", "attributes", "oracle"),
    [
        (arithmetic.Exp, {"base": 2.0, "scale": 0.5, "shift": 1.0}, lambda x: 2 ** (0.5 * x + 1)),
        (arithmetic.Log, {"base": 10.0, "scale": 2.0, "shift": 9.0}, lambda x: np.log10(2 * x + 9)),
        (arithmetic.Round, {"decimals": 1}, lambda x: np.round(x, 1)),
        (activations.Gelu, {}, lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))),
        (activations.GeluV2, {}, lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))),
        (activations.LeakyRelu, {}, lambda x: np.maximum(x, 0)),
        (activations.Relu6, {}, lambda x: np.clip(x, 0, 6)),
        (activations.HardSigmoid, {}, lambda x: np.clip(x / 6 + 0.5, 0, 1)),
        (activations.Swish, {"scale": 2.0}, lambda x: x / (1 + np.exp(-2 * x))),
        (activations.Elu, {"scale": 2.0, "input_scale": 3.0}, lambda x: 2 * np.where(x > 0, x, np.expm1(3 * x))),
        (activations.SoftmaxV2, {"axes": [0, -1]}, lambda x: np.exp(x) / np.exp(x).sum((0, 2), keepdims=True)),
    ],
)
def test_functions_of_one_tensor(operator, attributes, oracle):
    check(oracle(X.astype(np.float64)), operator, X, **attributes)


def test_activations_do_not_overflow():
    x = np.array([-1e4, 1e4], np.float32)
    check([0.0, 1e4], activations.Softplus, x)
    check([0.0, 1.0], activations.Sigmoid, x)
    check([0.0, 1e4], activations.Mish, x)
    check([-2e4, 0.0], activations.LogSoftmaxV2, x)


def test_log_softmax_keeps_a_tiny_log_probability():
    (y,) = run(activations.LogSoftmaxV2, np.array([0, -20], np.float32))
    np.testing.assert_allclose(y[0], -math.exp(-20), rtol=1e-6)


def test_a_square_keeps_the_rank_of_its_exponent():
    check(X[None] ** 2, arithmetic.Pow, X, [[[[2]]]])


def test_prelu_lays_a_vector_along_the_channels():
    weight = floats(3)
    check(np.where(X < 0, X * weight[:, None], X), activations.PRelu, X, weight)


def test_sizes_are_int32_by_default():
    assert [y.dtype for y in (*run(shapes.Shape, X), *run(shapes.Size, X))] == [np.int32] * 2
    check([2, 3, 4], shapes.Shape, X)


def test_reshape_of_a_range_of_axes():
    check(X.reshape(2, 3, 2, 2), shapes.Reshape, X, [2, -1], axis=2)
    check(X.reshape(6, 4), shapes.Reshape, X, [-1], num_axes=2)


def test_closed_range():
    check([1, 4, 7], shapes.Range, 1, 7, 3, is_closed=True)
    check([1.0, 0.75, 0.5], shapes.Range, np.array(1.0), 0.5, -0.25, is_closed=True)


def test_no_axes_mean_no_reduction_by_default():
    check(X, reductions.ReduceSum, X, [])
    check(X.sum(), reductions.ReduceSum, X, [], noop_with_empty_axes=False)
    check(X.mean((0, 2)), reductions.ReduceMean, X, [-1, 0])


def test_half_precision_statistics_do_not_overflow():
    x = np.tile(np.array([300, 900], np.float16), 200)
    assert run(reductions.ReduceMean, x, [0])[0] == 600
    y = run(normalisation.LayerNorm, x, np.ones(400, np.float16), np.zeros(400, np.float16))[0]
    np.testing.assert_array_equal(y, np.tile(np.array([-1, 1], np.float16), 200), strict=True)


def test_gather_with_batch_axes():
    indices = np.array([[3, 0, -1, 1, 1], [2, 2, 0, 1, 3]])
    check(np.stack([x[:, row] for x, row in zip(X, indices)]), indexing.GatherV2, X, indices, 2, batch_dims=1)


def test_one_hot_of_a_negative_index_is_all_off():
    check([[0, 0, 0], [0, 0, 5]], indexing.OneHot, np.array([-1, 2]), 3, 5, 0)


def test_searches():
    x = np.array([[1, np.nan, 3, np.nan], [2, 5, 5, 0]], np.float32)
    check([1, 1], searching.ArgMaxV2, x, 1, dtype=DType.I32)
    check(([[5.0, 5.0]], [[1, 2]]), searching.TopK, x[1:], 2)
    assert run(searching.TopK, x, 1)[1].dtype == np.int32
    check(np.argwhere(X > 0), searching.NonZero, X > 0)
    check(np.zeros((0, 3), int), searching.NonZero, X * 0)


@pytest.mark.parametrize(("left", "right"), list(itertools.product([False, True], repeat=2)))
def test_products_swap_their_factors_and_add_a_bias(left, right):
    a, b, bias = floats(2, 1, 3, 4), floats(5, 4, 6), floats(6)
    given = a.swapaxes(-1, -2) if left else a, b.swapaxes(-1, -2) if right else b
    check(a @ b + bias, products.BatchMatMulV2, *given, bias, adj_x1=left, adj_x2=right)


@pytest.mark.parametrize(
    ("equation", "sizes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("ab,bc,cd->da", [(2, 3), (3, 4), (4, 5)]),
        ("ii", [(3, 3)]),
        ("iji->ji", [(3, 2, 3)]),
        ("i,j", [(2,), (3,)]),
        ("ij,ij->", [(2, 1), (2, 3)]),
        ("Ba, a -> B", [(2, 0), (0,)]),
        (",ba", [(), (2, 3)]),
    ],
)
def test_einsum(equation, sizes):
    operands = tuple(floats(*shape) for shape in sizes)
    check(np.einsum(equation, *operands), products.Einsum, operands, equation=equation, N=len(sizes))


def standardised(x, axes, epsilon):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def test_batch_norm_trains_channels_last_by_default():
    scale, offset = floats(4), floats(4, seed=1)
    expected = standardised(X, (0, 1), 1e-4) * scale + offset, X.mean((0, 1)), X.var((0, 1), ddof=1)
    check(expected, normalisation.BatchNorm, X, scale, offset)


def test_layer_norm_spans_all_axes_by_default():
    gamma, beta = floats(2, 3, 4, seed=1), floats(2, 3, 4, seed=2)
    expected = standardised(X, None, 1e-7) * gamma + beta, X.mean(keepdims=True), X.var(keepdims=True)
    check(expected, normalisation.LayerNorm, X, gamma, beta)


def test_rms_norm_spans_the_axes_of_gamma():
    gamma, rstd = floats(3, 4), 1 / np.sqrt((X * X).mean((1, 2), keepdims=True) + 1e-6)
    check((X * rstd * gamma, rstd), normalisation.RmsNorm, X, gamma)


def test_group_and_instance_norm():
    x, gamma, beta = floats(2, 6, 5), floats(6), floats(6, seed=1)
    groups = x.reshape(2, 3, 10)
    y = standardised(groups, 2, 1e-4).reshape(x.shape) * gamma[:, None] + beta[:, None]
    check((y, groups.mean(2), groups.var(2)), normalisation.GroupNorm, x, gamma, beta, num_groups=3)
    last = x.swapaxes(1, 2)
    check(standardised(last, 1, 1e-6) * gamma + beta, normalisation.InstanceNorm, last, gamma, beta)
