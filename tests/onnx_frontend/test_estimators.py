"""The operators that scikit-learn's converter writes, against ONNX Runtime."""

import numpy as np
import onnx
import pytest

import ge
from onnx_models import agrees, graph_of, model_of
from onnx_text import floats, onnxruntime_session


def model(inputs, body, outputs="y"):
    result = model_of(inputs, body.replace("ml.", "ai.onnx.ml."), outputs=outputs)
    result.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 3))
    return result


def numbers(count):
    return floats(count).round(2).astype(float).round(2).tolist()


# Two trees of one split on top of another, and one that is a lone leaf.
NODES = """nodes_treeids = [0, 0, 0, 0, 0, 1, 1, 1, 2], nodes_nodeids = [0, 1, 2, 3, 4, 0, 1, 2, 0],
    nodes_featureids = [0, 1, 0, 0, 0, 2, 0, 0, 0], nodes_values = [0.1, -0.2, 0.0, 0.0, 0.0, 0.3, 0.0, 0.0, 0.0],
    nodes_modes = ["BRANCH_LEQ", "BRANCH_GT", "LEAF", "LEAF", "LEAF", "BRANCH_LT", "LEAF", "LEAF", "LEAF"],
    nodes_truenodeids = [1, 3, 0, 0, 0, 1, 0, 0, 0], nodes_falsenodeids = [2, 4, 0, 0, 0, 2, 0, 0, 0],
    nodes_missing_value_tracks_true = [1, 0, 0, 0, 0, 1, 0, 0, 0]"""
X = np.where(floats(30, 3, seed=1) > 1.2, np.nan, floats(30, 3))


def leaves(prefix, targets, weights=None):
    count = len(targets)
    return f"""{prefix}_treeids = {np.repeat([0, 0, 0, 1, 1, 2], count).tolist()},
        {prefix}_nodeids = {np.repeat([2, 3, 4, 1, 2, 0], count).tolist()}, {prefix}_ids = {targets * 6},
        {prefix}_weights = {weights or numbers(6 * count)}"""


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_trees_that_regress(aggregate):
    attributes = f"{NODES}, {leaves('target', [2, 0, 1])}, n_targets = 3, base_values = [1.0, 2.0, 3.0]"
    body = f'y = ml.TreeEnsembleRegressor<{attributes}, aggregate_function = "{aggregate}">(x)'
    agrees(model("float[n, 3] x", body), {"n": 30}, x=X)


@pytest.mark.parametrize(
    "attributes",
    [
        f'{leaves("class", [0, 1, 2])}, classlabels_int64s = [7, 3, 5], post_transform = "SOFTMAX"',
        f'{leaves("class", [0])}, classlabels_int64s = [0, 1], post_transform = "LOGISTIC", base_values = [0.2]',
        f"{leaves('class', [0], [0.1, 0.2, 0.35, 0.0, 0.25, 0.125])}, classlabels_int64s = [4, 9]",
    ],
    ids=["three classes", "boosted", "forest"],
)
def test_trees_that_classify(attributes):
    body = f"y, z = ml.TreeEnsembleClassifier<{NODES}, {attributes}>(x)"
    agrees(model("float[n, 3] x", body, "y z"), {"n": 30}, x=X)


def test_a_tree_with_a_missing_node_is_refused():
    nodes = NODES.replace("truenodeids = [1, 3", "truenodeids = [1, 9")
    body = f"y = ml.TreeEnsembleRegressor<{nodes}, {leaves('target', [0])}, n_targets = 1>(x)"
    with pytest.raises(ge.GeError, match="named but missing"):
        graph_of(model("float[n, 3] x", body))


@pytest.mark.parametrize("norm", ["MAX", "L1", "L2"])
def test_preprocessing_and_a_linear_model(norm):
    body = f"""a = ml.Imputer<imputed_value_floats = [1.0, 2.0, 3.0], replaced_value_float = nan>(x)
        b = ml.Scaler<offset = [0.5, 1.0, -1.0], scale = [2.0, 1.0, 3.0]>(a) c = ml.Normalizer<norm = "{norm}">(b)
        hot = ml.OneHotEncoder<cats_int64s = [3, 1, 20]>(i) z = ml.FeatureVectorizer<inputdimensions = [2, 4]>(c, hot)
        y = ml.LinearRegressor<targets = 2, coefficients = {numbers(12)}, intercepts = [1.0, 2.0]>(z)"""
    agrees(model("float[n, 3] x, int64[n] i", body, "y z"), {"n": 30}, x=X)


def test_a_classifier_gives_strings_and_maps():
    labels = 'classlabels_strings = ["a", "b", "c"]'
    body = f"""y, scores = ml.LinearClassifier<{labels}, coefficients = {numbers(6)}, intercepts = [0.1, 0.0, 0.2],
        post_transform = "LOGISTIC">(x) z = ml.ZipMap<{labels}>(scores)"""
    proto, x = model("float[n, 2] x", body, "y z"), floats(9, 2)
    expected_labels, expected_maps = onnxruntime_session(proto).run(None, {"x": x})
    got_labels, got_maps = ge.onnx_backend.prepare(proto, cache=False).run([x])
    np.testing.assert_array_equal(got_labels, expected_labels, strict=True)
    assert got_maps == [pytest.approx(each, abs=1e-6) for each in expected_maps]
