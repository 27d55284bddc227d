"""Converters of the operators of classical machine learning, most of them in the domain ai.onnx.ml."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from gecore.errors import GeError
from gecore.frontends.onnx.registry import Site, converts
from gecore.ir.dtypes import Array
from gecore.ir.graph import Value
from gecore.ops.onnx import estimators, features, trees
from gecore.ops.shapes import Identity

_ML = "ai.onnx.ml"

converts("ArrayFeatureExtractor", domain=_ML)(features.ArrayFeatureExtractor)
converts("Binarizer", domain=_ML)(features.Binarizer)
converts("Imputer", domain=_ML)(estimators.Imputer)
converts("LinearClassifier", domain=_ML)(estimators.LinearClassifier)
converts("LinearRegressor", domain=_ML)(estimators.LinearRegressor)
converts("Normalizer", domain=_ML)(estimators.Normalizer)
converts("OneHotEncoder", domain=_ML)(estimators.OneHotEncoder)
converts("Scaler", domain=_ML)(estimators.Scaler)


converts("TfIdfVectorizer")(features.TfIdfVectorizer)


@converts("LabelEncoder", domain=_ML)
def _label_encoder(x: Value, *, site: Site, **attributes: Any) -> Value:
    def table(role: str) -> Array:
        if f"{role}_tensor" in attributes:
            return site.scope.tensors.read(attributes[f"{role}_tensor"]).ravel()
        for suffix, dtype in (("int64s", np.int64), ("floats", np.float32)):
            if f"{role}_{suffix}" in attributes:
                return np.array(attributes[f"{role}_{suffix}"], dtype)
        raise GeError(f"it needs numbers as its {role}")

    keys, values = table("keys"), table("values")
    if "default_tensor" in attributes:
        default = table("default")
        if (default.dtype, default.size) != (values.dtype, 1):
            raise GeError(f"default_tensor must be one element of {values.dtype}")
    else:
        default = np.array([attributes["default_float" if values.dtype.kind == "f" else "default_int64"]])
    return features.LabelEncoder(x, keys=keys, values=values, default=default.astype(values.dtype))


@converts("TreeEnsemble", domain=_ML)
def _tree_ensemble(x: Value, *, site: Site, nodes_hitrates: TensorProto | None = None, **attributes: Any) -> Value:
    tensors = {name: item for name, item in attributes.items() if isinstance(item, TensorProto)}
    arrays: dict[str, Any] = {name: site.scope.tensors.read(item).ravel() for name, item in tensors.items()}
    return trees.TreeEnsemble(x, **attributes | arrays)


@converts("FeatureVectorizer", domain=_ML)
def _feature_vectorizer(*parts: Value, inputdimensions: Sequence[int] = ()) -> Value:
    return estimators.FeatureVectorizer(parts, inputdimensions=inputdimensions)


@converts("ZipMap", domain=_ML)
def _zip_map(x: Value, **labels: Any) -> Value:
    """Compiled code gives the rows as they are, and `ge.onnx_backend` pairs them with their labels."""
    return Identity(x)


def _take_floats(attributes: dict[str, Any], name: str, site: Site) -> Array:
    """Remove an attribute that is either a list or, for float64, a tensor."""
    listed, tensor = attributes.pop(name, ()), attributes.pop(f"{name}_as_tensor", None)
    return np.array(listed, np.float32) if tensor is None else site.scope.tensors.read(tensor).ravel()


def _tree_scores(x: Value, site: Site, attributes: dict[str, Any]) -> Value:
    _take_floats(attributes, "nodes_hitrates", site)  # only a hint
    arrays: dict[str, Any] = {name: _take_floats(attributes, name, site) for name in ("nodes_values", "target_weights")}
    return estimators.TreeScores(x, **attributes | arrays)


@converts("TreeEnsembleRegressor", domain=_ML)
def _tree_regressor(x: Value, *, site: Site, post_transform: str, **attributes: Any) -> Value:
    base = _take_floats(attributes, "base_values", site)
    return estimators.Regression(_tree_scores(x, site, attributes), base_values=base, post_transform=post_transform)


@converts("TreeEnsembleClassifier", domain=_ML)
def _tree_classifier(
    x: Value, *, site: Site, post_transform: str, classlabels_int64s: Sequence[int] = (), **attributes: Any
) -> Sequence[Value]:
    attributes = {name.replace("class_", "target_"): item for name, item in attributes.items()}
    base, ids = _take_floats(attributes, "base_values", site), attributes.get("target_ids", ())
    are_probabilities = bool((_take_floats(dict(attributes), "target_weights", site) >= 0).all())
    attributes["n_targets"] = len(classlabels_int64s)
    if len(classlabels_int64s) == 2 and len(set(ids)) == 1:
        attributes |= {"n_targets": 1, "target_ids": [0] * len(ids)}
    return estimators.Classification(
        _tree_scores(x, site, attributes),
        base_values=base,
        labels=classlabels_int64s,
        post_transform=post_transform,
        are_probabilities=are_probabilities,
    )
