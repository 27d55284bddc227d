"""Converters of the operators of classical machine learning, most of them in the domain ai.onnx.ml."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto

from gecore.errors import GeError
from gecore.frontends.onnx.registry import Site, converts
from gecore.ir.dtypes import Array
from gecore.ir.graph import Value
from gecore.ops.onnx import features, trees

_ML = "ai.onnx.ml"

converts("ArrayFeatureExtractor", domain=_ML)(features.ArrayFeatureExtractor)
converts("Binarizer", domain=_ML)(features.Binarizer)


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
