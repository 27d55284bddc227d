"""Determinants, long transforms, deformed convolutions and classical models, compiled and held against oracles."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import ge
from onnx_text import Case, floats, onnxruntime_session, proto_of


def node_model(op_type, x, domain="", result=None, **attributes):
    """A model of one node, whose input is like x but for an open first axis."""
    attributes = {k: numpy_helper.from_array(v) if isinstance(v, np.ndarray) else v for k, v in attributes.items()}
    code = helper.np_dtype_to_tensor_dtype(x.dtype)
    ports = (
        [helper.make_tensor_value_info("x", code, ["n", *x.shape[1:]])],
        [helper.make_tensor_value_info("y", result or code, None)],
    )
    graph = helper.make_graph([helper.make_node(op_type, ["x"], ["y"], domain=domain, **attributes)], "one", *ports)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", 5)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def agrees(model, x):
    (got,), (wanted,) = ge.compile(model, cache=False).run([x]), onnxruntime_session(model).run(None, {"x": x})
    np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-6, strict=True)


def test_determinants_of_any_size():
    case = Case("(float[b, n, n] x) => (float[] y) { y = Det(x) }")
    singular, swapped = np.ones((1, 3, 3)), np.eye(4)[None, [1, 0, 2, 3]]
    for x in (floats(3, 6, 6), floats(2, 1, 1), floats(2, 0, 0), singular, swapped):
        case.check(x, expected=[np.linalg.det(x.astype(np.float64)).astype(np.float32)])


@pytest.mark.parametrize(
    ("length", "samples", "parts", "inverse", "onesided"),
    [(400, 400, 1, 0, 1), (1024, 1000, 2, 0, 0), (771, 800, 2, 1, 0), (512, 257, 2, 1, 1), (2**17, 2**17, 1, 0, 1)],
)
def test_long_transforms(length, samples, parts, inverse, onesided):
    text = f"""(float[n, {samples}, {parts}] x) => (float[] y) {{
        y = DFT<inverse = {inverse}, onesided = {onesided}>(x, size) }}"""
    x = floats(3, samples, parts)
    (y,) = ge.compile(proto_of(text, 20, size=np.array(length)), cache=False).run([x])
    signal = x.astype(np.float64) @ np.array([1, 1j])[:parts]
    expected = [[np.fft.fft, np.fft.rfft], [np.fft.ifft, np.fft.irfft]][inverse][onesided](
        signal if parts == 2 else signal.real, length
    )
    np.testing.assert_allclose(y @ np.array([1, 1j])[: y.shape[-1]], expected, atol=2e-6 * np.abs(expected).max())


def test_mel_filters():
    case = Case("(int64 a, int64 b, int64 c, float d, float e) => (float[] y) { y = MelWeightMatrix(a, b, c, d, e) }")
    case.check(80, 400, 16000, 0, 8000)
    case.check(13, 511, 22050, 125, 7600)


def test_deformed_convolution_with_groups_strides_and_a_mask():
    case = Case(
        """(float[n, 6, h, 7] x, float[4, 3, 2, 3] w, float[n, 36, p, 4] o, float[4] b, float[n, 18, p, 4] m)
        => (float[] y) {
            y = DeformConv<group = 2, offset_group = 3, strides = [1, 2], dilations = [2, 1],
                           pads = [1, 0, 0, 2]>(x, w, o, b, m) }""",
        19,
    )
    feeds = case.feeds(floats(2, 6, 5, 7), floats(4, 3, 2, 3), floats(2, 36, 4, 4) * 2, floats(4), floats(2, 18, 4, 4))
    case.check(*feeds.values(), expected=ReferenceEvaluator(case.proto).run(None, feeds))


@pytest.mark.parametrize("length", [-1, 4])
def test_a_recurrent_length_out_of_range_is_refused(length):
    text = "(float[3, 2, 1] x, int32[2] n) => (float[] y) { y = RNN<hidden_size = 1>(x, w, w, , n) }"
    with pytest.raises(ge.GeError, match="sequence_lens must lie between 0 and the length of X"):
        Case(text, w=floats(1, 1, 1)).run(floats(3, 2, 1), [3, length])


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_grams_are_counted(mode):
    x = np.random.default_rng(0).integers(0, 4, (5, 9)).astype(np.int32)
    pool = {"pool_int64s": [3, 1, 0, 1, 2, 2, 1, 0, 1, 2, 3, 0, 0, 1], "ngram_counts": [0, 2, 8]}
    weights = {"ngram_indexes": [6, 0, 1, 5, 2, 4, 3], "weights": [0.5, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]}
    lengths = {"min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 4}
    agrees(node_model("TfIdfVectorizer", x, "", onnx.TensorProto.FLOAT, mode=mode, **pool, **weights, **lengths), x)


def test_numbers_are_looked_up():
    x = np.array([7, -1, np.nan, 0.5, 3, 100, 2, -9], np.float32)
    table = {"keys_floats": [3.0, np.nan, -1.0, 7.0, 0.5], "values_int64s": [10, 20, 30, 40, 50], "default_int64": 9}
    agrees(node_model("LabelEncoder", x, "ai.onnx.ml", onnx.TensorProto.INT64, **table), x)


def forest(**changes):
    """Five trees of three levels, whose splits often equal a feature."""
    rng, nodes = np.random.default_rng(0), np.arange(35)
    tree, place = np.divmod(nodes, 7)
    is_last = place >= 3
    children = np.where(is_last, tree * 8 + (place - 3) * 2, tree * 7 + place * 2 + 1)
    return {
        "tree_roots": nodes[::7].tolist(),
        "nodes_featureids": rng.integers(0, 4, 35).tolist(),
        "nodes_modes": rng.integers(0, 5, 35).astype(np.uint8),
        "nodes_splits": rng.integers(0, 3, 35).astype(np.float32),
        "nodes_missing_value_tracks_true": rng.integers(0, 2, 35).tolist(),
        "nodes_truenodeids": children.tolist(),
        "nodes_falsenodeids": (children + 1).tolist(),
        "nodes_trueleafs": is_last.astype(int).tolist(),
        "nodes_falseleafs": is_last.astype(int).tolist(),
        "leaf_targetids": rng.integers(0, 3, 40).tolist(),
        "leaf_weights": rng.uniform(0.1, 0.9, 40).astype(np.float32),
        "n_targets": 3,
    } | changes


FEATURES = np.random.default_rng(1).choice(np.array([0, 1, 2, np.nan], np.float32), (50, 4))


@pytest.mark.parametrize("aggregate", range(4))
def test_trees(aggregate):
    agrees(node_model("TreeEnsemble", FEATURES, "ai.onnx.ml", **forest(aggregate_function=aggregate)), FEATURES)


def shares(x):
    return x / x.sum(1, keepdims=True)


@pytest.mark.parametrize(
    ("transform", "function"),
    [
        (1, lambda y: shares(np.exp(y))),
        (2, lambda y: 1 / (1 + np.exp(-y))),
        (3, lambda y: shares(np.exp(y) * (y != 0))),
    ],
)
def test_the_scores_of_trees_are_transformed(transform, function):
    # ONNX Runtime gives only the scores: it numbers softmax and logistic the other way round than the specification.
    plain, model = (
        node_model("TreeEnsemble", FEATURES, "ai.onnx.ml", **forest(post_transform=n)) for n in (0, transform)
    )
    (scores,) = onnxruntime_session(plain).run(None, {"x": FEATURES})
    np.testing.assert_allclose(ge.compile(model, cache=False).run([FEATURES])[0], function(scores), rtol=1e-5)


def test_trees_with_a_probit():
    attributes = forest(aggregate_function=0, post_transform=4, n_targets=1, leaf_targetids=[0] * 40)
    model = node_model("TreeEnsemble", FEATURES, "ai.onnx.ml", **attributes)
    (got,), (wanted,) = (
        ge.compile(model, cache=False).run([FEATURES]),
        onnxruntime_session(model).run(None, {"x": FEATURES}),
    )
    np.testing.assert_allclose(got, wanted, atol=1e-3)  # ONNX Runtime's float32 formula cancels near one half


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_truenodeids": [0] * 35}, "form a cycle"),
        ({"tree_roots": [35]}, "must lie between 0 and 34"),
        ({"nodes_featureids": [4] * 35}, "too few features"),
    ],
)
def test_malformed_trees_are_refused(changes, message):
    with pytest.raises(ge.GeError, match=message):
        ge.compile(node_model("TreeEnsemble", FEATURES, "ai.onnx.ml", **forest(**changes)), cache=False)
