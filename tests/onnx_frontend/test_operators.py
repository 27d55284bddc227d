"""Each ONNX operator against ONNX Runtime, with symbolic shapes at several sizes."""

import numpy as np
import pytest

from gecore.ops.reference import interpret
from onnx_models import agrees, graph_of, model_of
from operator_harness import floats

SIZES = [{"n": 1, "m": 1}, {"n": 2, "m": 5}, {"n": 4, "m": 3}]
WITH_EMPTY = [*SIZES, {"n": 0, "m": 2}]
X = "float[n, 3, m] x"

UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Identity IsNaN Log Neg Reciprocal Relu Round
Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh Mish HardSwish HardSigmoid Selu Elu LeakyRelu Gelu Shrink Size
Softmax LogSoftmax Hardmax Flatten Transpose Shape Dropout""".split()  # noqa: SIM905


@pytest.mark.parametrize(
    "call",
    [
        *UNARY,
        "Celu<alpha=2.0>",
        "Selu<alpha=2.0, gamma=3.0>",
        "ThresholdedRelu<alpha=0.3>",
        'Gelu<approximate="tanh">',
        "Cast<to=6>",
        "Cast<to=9>",
        "Shape<start=-2>",
        "Flatten<axis=3>",
        "Transpose<perm=[1, 2, 0]>",
        "Trilu<upper=0>",
        "NonZero",
        "ArgMax<axis=1, keepdims=0>",
        "LpNormalization<p=1, axis=1>",
    ],
)
def test_one_input(call):
    agrees(model_of(X, f"y = {call}(x)"), *(SIZES if call.startswith(("Hardmax", "Lp")) else WITH_EMPTY))


@pytest.mark.parametrize("call", ["IsInf", "IsInf<detect_negative=0>", "IsNaN", "Sign", "Asinh", "Acosh", "Softplus"])
def test_extreme_values(call):
    agrees(model_of("float[7] x", f"y = {call}(x)"), x=[-np.inf, -1e30, -1e-30, 0, 1, 1e30, np.inf])


@pytest.mark.parametrize(
    "op", ["Add", "Sub", "Mul", "Div", "Pow", "Mod<fmod=1>", "Max", "Min", "Sum", "Mean", "Less", "GreaterOrEqual"]
)
def test_broadcasting(op):
    agrees(model_of("float[n, 1, m] a, float[3, 1] b", f"y = {op}(a, b)"), *WITH_EMPTY)


def test_either_of_two_symbols_may_be_one():
    sizes = [{"n": n, "m": m} for n, m in [(1, 4), (4, 1), (3, 3), (0, 1)]]
    agrees(model_of("float[n] a, float[m] b", "y = Add(a, b)"), *sizes)


@pytest.mark.parametrize(
    ("dtype", "op"),
    [
        *(("bool", op) for op in ("And", "Or", "Xor", "Equal")),
        *(("int32", op) for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor", "Greater", "LessOrEqual", "Pow")),
        *(("uint8", f'BitShift<direction="{direction}">') for direction in ("LEFT", "RIGHT")),
    ],
)
def test_bits_and_integers(dtype, op):
    agrees(model_of(f"{dtype}[4] a, {dtype}[4] b", f"y = {op}(a, b)"), a=[0, 1, 0, 7], b=[0, 0, 2, 3])


@pytest.mark.parametrize("op", ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogSum", "LogSumExp", "SumSquare"])
def test_reductions(op):
    agrees(model_of(X, f"y = Reduce{op}<axes=[0, -1], keepdims=0>(x)", 11), *SIZES)
    agrees(model_of(X, f"y = Reduce{op}(x, axes)", 18, axes=[1]), *WITH_EMPTY)
    agrees(model_of(X, f"y = Reduce{op}(x)", 18), *SIZES)


@pytest.mark.parametrize(
    ("opset", "body", "constants"),
    [
        (11, "y = Softmax(x)", {}),
        (11, "y = LogSoftmax<axis=0>(x)", {}),
        (11, "y = Hardmax(x)", {}),
        (7, "y = Clip<min=-0.5>(x)", {}),
        (11, 'y = Clip(x, "", hi)', {"hi": 0.25}),
        (13, "y = Clip(x, lo, hi)", {"lo": 1.0, "hi": -1.0}),
        (7, "y = Pad<pads=[1, 0, 2, 0, -1, 1], value=2.0>(x)", {}),
        (11, 'y = Pad<mode="edge">(x, pads)', {"pads": [1, 0, 2, 0, 1, 1]}),
        (19, 'y = Pad<mode="wrap">(x, pads, "", axes)', {"pads": [1, 2], "axes": [-2]}),
        (9, "y = Slice<starts=[1, -2], ends=[9, 9], axes=[1, 2]>(x)", {}),
        (10, "y = Slice(x, back, far, back, back)", {"back": [-1], "far": [-99]}),
        (11, "a, y = Split<axis=1, split=[1, 2]>(x)", {}),
        (13, "a, y, b = Split<axis=1>(x)", {}),
        (18, "a, y = Split<axis=1, num_outputs=2>(x)", {}),
        (11, "a = Unsqueeze<axes=[-1, 0]>(x) y = Squeeze<axes=[0]>(a)", {}),
        (13, "a = Unsqueeze(x, both) y = Squeeze(a, last)", {"both": [1, -1], "last": [4]}),
        (9, "a, y = TopK<k=2, axis=1>(x)", {}),
        (11, "y, a = TopK<largest=0, axis=1>(x, k)", {"k": [2]}),
        (13, "a = Round(x) y = ArgMin<axis=-1, select_last_index=1>(a)", {}),
        (13, "a, y = Dropout(x, ratio)", {"ratio": 0.5}),
        (14, "y = CumSum<exclusive=1, reverse=1>(x, axis)", {"axis": -1}),
        (14, "y = Trilu(x, k)", {"k": 1}),
        (13, "y = Tile(x, counts)", {"counts": [2, 1, 3]}),
        (13, "y = Expand(x, shape)", {"shape": [2, 1, 3, 1]}),
        (13, "y = Reshape(x, shape)", {"shape": [0, -1, 3]}),
        (13, "y = Concat<axis=-1>(x, x, x)", {}),
        (13, "y = Gather<axis=1>(x, at)", {"at": [[0, -1], [2, 2]]}),
        (13, "y = Gather<axis=-1>(x, at)", {"at": -1}),
        (13, "y = GatherElements<axis=1>(x, at)", {"at": [[[2], [-3]]]}),
        (13, "y = GatherND(x, at)", {"at": [[[0, 2]], [[-1, 1]]]}),
        (9, "y = Scatter<axis=1>(x, at, new)", {"at": [[[2], [0]]], "new": [[[5.0], [6.0]]]}),
        (18, 'y = ScatterElements<reduction="add">(x, at, new)', {"at": [[[0]], [[0]]], "new": [[[5.0]], [[6.0]]]}),
        (13, "y = ScatterND(x, at, new)", {"at": [[0, 1, 0], [-1, 2, -1]], "new": [5.0, 6.0]}),
        (18, 'y = ScatterND<reduction="max">(x, at, new)', {"at": [[0, 1, 0]] * 2, "new": [6.0, 5.0]}),
        (11, "y = Compress<axis=1>(x, keep)", {"keep": [False, True]}),
        (11, "a = Cast<to=7>(x) y = OneHot<axis=1>(a, depth, values)", {"depth": 2, "values": [-1.0, 3.0]}),
        (16, "y = PRelu(x, slope)", {"slope": floats(3, 1)}),
        (16, "a = Transpose<perm=[0, 2, 1]>(x) y = PRelu(a, slope)", {"slope": floats(3)}),
        (15, "a = Greater(x, zero) b = Not(a) c = CastLike(b, x) y = Where(a, x, c)", {"zero": 0.0}),
        (13, "y = MatMul(v, x)", {"v": floats(3)}),
        (13, "y = MatMul(w, x)", {"w": floats(2, 1, 4, 3)}),
        (12, 'y = Einsum<equation="bij,bkj->bik">(x, x)', {}),
        (15, "y = BatchNormalization(x, a, b, b, v)", {"a": floats(3), "b": floats(3, seed=1), "v": [0.5, 1, 2]}),
        (13, "y = InstanceNormalization<epsilon=0.1>(x, a, b)", {"a": floats(3), "b": floats(3, seed=1)}),
        (21, "y = GroupNormalization<num_groups=1>(x, a, b)", {"a": floats(3), "b": floats(3, seed=1)}),
        (13, "y = MeanVarianceNormalization<axes=[1]>(x)", {}),
        (13, "y = GlobalAveragePool(x)", {}),
        (13, "y = GlobalMaxPool(x)", {}),
        (13, "y = GlobalLpPool<p=3>(x)", {}),
    ],
)
def test_the_meaning_at_an_opset(opset, body, constants):
    agrees(model_of(X, body, opset, **constants), *SIZES)


@pytest.mark.parametrize("attributes", ["", "<transA=1, alpha=0.5>", "<transB=1, beta=2.0>", "<beta=0.0>"])
def test_gemm(attributes):
    agrees(model_of("float[n, n] a, float[n, n] b, float[n, 1] c", f"y = Gemm{attributes}(a, b, c)"), *SIZES)


def test_norms_over_the_last_axes():
    inputs, weights = "float[n, m, 3, 4] x", {"a": floats(3, 4), "b": floats(4)}
    agrees(model_of(inputs, "y, u, v = LayerNormalization<axis=2>(x, a, a)", outputs="y u v", **weights), *SIZES)
    agrees(model_of(inputs, "y = LayerNormalization(x, b)", **weights), *WITH_EMPTY)
    agrees(model_of(inputs, "y = RMSNormalization<axis=-2>(x, a)", 23, **weights), *SIZES)
    agrees(model_of(inputs, "y = RMSNormalization<axis=1>(x, b)", 23, **weights), *SIZES)
    agrees(model_of(inputs, "y = LRN<size=3, alpha=0.5>(x)", 13), *SIZES)


def test_batch_norm_in_training():
    body, weights = "y, u, v = BatchNormalization<training_mode=1>(x, a, a, b, c)", {"a": floats(3), "b": floats(3)}
    agrees(model_of(X, body, outputs="y u v", c=[1.0, 2.0, 3.0], **weights), SIZES[1])


@pytest.mark.parametrize("attributes", ["", "<sorted=0>", "<axis=0>", "<axis=0, sorted=0>"])
def test_unique(attributes):
    model = model_of("float[n, 2] x", f"r = Sign(x) y, a, b, c = Unique{attributes}(r)", outputs="y a b c")
    agrees(model, {"n": 1}, {"n": 9})


@pytest.mark.parametrize(
    ("inputs", "body", "given"),
    [
        ("int64[3] s", "y = Reshape(x, s)", {"s": [0, -1, 1]}),
        ("int64[2] s", "y = Expand(x, s)", {"s": [3, 1]}),
        ("int64[3] s", "y = Tile(x, s)", {"s": [1, 0, 2]}),
        ("int64[6] s", "y = Pad(x, s)", {"s": [0, -1, 2, 1, 0, 0]}),
        ("int64[2] s", "y = ConstantOfShape<value=int32[1] {7}>(s)", {"s": [2, 0]}),
        ("int64[1] k", "y, a = TopK<axis=1>(x, k)", {"k": [2]}),
        ("int64 k", "y = Trilu(x, k)", {"k": -1}),
        ("int32 a, int32 b, int32 c", "y = Range(a, b, c)", {"a": 10, "b": 3, "c": -3}),
        ("float a, float b, float c", "y = Range(a, b, c)", {"a": 1, "b": 2.1, "c": 0.25}),
        ("int64 a, int64 b, int64 c", "y = Range(a, b, c)", {"a": 5, "b": 3, "c": 1}),
        ("bool[3] keep", "y = Compress(x, keep)", {"keep": [True, False, True]}),
        ("float[3] s", 'y = Resize<mode="linear">(x, "", s)', {"s": [1, 2, 1.5]}),
        ("int64[3] s", 'y = Resize(x, "", "", s)', {"s": [3, 5, 2]}),
    ],
)
def test_sizes_that_depend_on_data(inputs, body, given):
    agrees(model_of(f"{X}, {inputs}", body), *SIZES, **given)


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("float[n, 8, m, 2] x", 'y = DepthToSpace<blocksize=2, mode="CRD">(x)'),
        ("float[n, 8, m, 2] x", "y = DepthToSpace<blocksize=2>(x)"),
        ("float[n, m, 4, 6] x", "y = SpaceToDepth<blocksize=2>(x)"),
        ("float[n, m] x", "y = EyeLike<k=1, dtype=6>(x)"),
        ("float[5, n, m] x, int64[n] k", "h = Mod(k, five) y = ReverseSequence(x, h)"),
        ("float[n, 5, m] x, int64[n, 2, 1] k", "h = Mod(k, five) y = GatherND<batch_dims=1>(x, h)"),
        ("float[n, 12, 15] x", "y = Col2Im<pads=[1, 0, 0, 2], strides=[2, 1]>(x, image, block)"),
        ("float[n, 6, m, 2] x", "y = DFT<inverse=1>(x)"),
        ("float[n, 6, 1] x", "y = DFT<onesided=1>(x, five)"),
        ("float[n, 23, 1] x, float[8] w", "y = STFT(x, five, w)"),
        ("float[n, 2, m, 4] q, float[n, 2, 5, 4] k", "y = Attention(q, k, k)"),
    ],
)
def test_rearrangements_and_signals(inputs, body):
    agrees(model_of(inputs, body, 23, five=5, image=[5, 5], block=[2, 3]), *SIZES)


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        (X, "y = QuantizeLinear(x, s)"),
        (X, "y = QuantizeLinear(x, scales, zeros)"),
        ("int8[n, 3, m] x", "y = DequantizeLinear(x, scales, zeros)"),
        ("int8[2, 5] x, float[2, 3] b", "y = DequantizeLinear<block_size=2>(x, b)"),
        (X, "q, scale, zero = DynamicQuantizeLinear(x) y = DequantizeLinear(q, scale, zero)"),
        ("uint8[n, m] a, int8[m, 3] b", "y = MatMulInteger(a, b, z, zeros)"),
        ("uint8[n, m] a, int8[m, 3] b", "y = QLinearMatMul(a, s, z, b, scales, zeros, out, z)"),
        ("uint8[n, 2, m, 4] x, uint8[3, 2, 1, 3] w", "y = ConvInteger<pads=[0, 1, 0, 1]>(x, w, z, z)"),
        ("uint8[n, 2, m, 4] x, uint8[3, 2, 1, 3] w, int32[3] b", "y = QLinearConv(x, s, z, w, scales, z, out, z, b)"),
    ],
)
def test_quantisation(inputs, body):
    scales = {"s": 0.011, "out": 0.00037, "scales": [0.013, 0.021, 0.007]}
    agrees(model_of(inputs, body, z=np.uint8(3), zeros=np.array([1, -2, 3], np.int8), **scales), *SIZES)


def test_scattered_means_of_integers_round_down():
    body = 'y = ScatterElements<reduction="mean">(x, at, new)'
    graph = graph_of(model_of("int64[3] x", body, 29, at=[0, 0, 1], new=[-3, -3, 5]))
    np.testing.assert_array_equal(interpret(graph, {"x": np.array([-2, 8, 9])})[0], [-3, 6, 9])


def draws(body, **constants):
    graph = graph_of(model_of("float[n] x", body, **constants))
    return [interpret(graph, {"x": np.ones(100_000, np.float32)})[0].astype(np.float64) for _ in range(2)]


def test_random_numbers_have_their_distribution():
    normal, again = draws("y = RandomNormalLike<mean=1.0, scale=2.0, seed=5.0>(x)")
    np.testing.assert_array_equal(normal, again)
    np.testing.assert_allclose(np.quantile(normal, [0.1587, 0.5, 0.8413]), [-1, 1, 3], atol=0.04)
    assert abs(np.corrcoef(normal[1:], normal[:-1])[0, 1]) < 0.01
    uniform, _ = draws("y = RandomUniform<shape=[50000], low=2.0, high=4.0, seed=1.0>()")
    np.testing.assert_allclose(np.quantile(uniform, [0, 0.25, 0.5, 1]), [2, 2.5, 3, 4], atol=0.02)


def test_random_numbers_differ_between_calls_and_nodes():
    first, second = draws("a = RandomUniformLike(x) b = RandomUniformLike(x) y = Sub(a, b)")
    assert first.any()
    assert (first != second).any()


def test_dropout_in_training_keeps_the_mean():
    y, _ = draws("y = Dropout<seed=1>(x, ratio, training)", ratio=0.75, training=True)
    assert set(y) == {0, 4}
    assert abs(y.mean() - 1) < 0.02
