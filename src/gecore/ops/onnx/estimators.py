"""What scikit-learn's and the boosting libraries' converters write: scalers, linear models and the older trees.

Where ONNX's text leaves a case open, as with two classes and one score, the meaning is ONNX Runtime's.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gecore import limits
from gecore.errors import GeError
from gecore.ir.dtypes import Array, DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import minimum, product
from gecore.ops import primitives as p
from gecore.ops.arrays import (
    cast,
    check_choice,
    check_length,
    check_rank,
    concat,
    pad_axis,
    reduce,
    reshape,
    slice_axis,
    take,
    with_axes,
    without_axes,
)
from gecore.ops.declaration import operator
from gecore.ops.known import require_all
from gecore.ops.onnx.trees import TRANSFORMS, Forest, transformed
from gecore.ops.products import matmul
from gecore.ops.searching import place_of_extreme

F32 = DType.F32
Floats = Sequence[float]
Ints = Sequence[int]
_MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ")


def _rows(x: Value) -> Value:
    """Samples as rows of floats. A vector is one sample."""
    check_rank(x, "the input", 1, 2)
    return cast(with_axes(x, [0]) if x.rank == 1 else x, DType.F64 if x.dtype is DType.F64 else F32)


def _by_feature(numbers: Floats, x: Value) -> Value:
    """One number for all of x, or one for each place along its last axis."""
    return p.fit(p.const(value=np.array(numbers, x.dtype.numpy)), x.shape)


def _after(scores: Value, post_transform: str) -> Value:
    check_choice("post_transform", post_transform, TRANSFORMS)
    return cast(transformed(scores, TRANSFORMS.index(post_transform)), F32)


@operator(domain="onnx")
def Scaler(x: Value, *, offset: Floats = (0.0,), scale: Floats = (1.0,)) -> Value:
    """(x - offset) * scale."""
    rows = _rows(x)
    return reshape(cast((rows - _by_feature(offset, rows)) * _by_feature(scale, rows), F32), x.shape)


@operator(domain="onnx")
def Normalizer(x: Value, *, norm: str = "MAX") -> Value:
    """Each row over its norm, unless that is 0."""
    check_choice("norm", norm, ("MAX", "L1", "L2"))
    rows = cast(_rows(x), F32)
    terms = rows if norm == "MAX" else p.abs_(rows) if norm == "L1" else rows * rows
    total = reduce(terms, "max" if norm == "MAX" else "add", [1])
    return reshape(rows / p.select(p.eq(total, 0), 1, p.sqrt(total) if norm == "L2" else total), x.shape)


@operator(domain="onnx")
def Imputer(
    x: Value,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Ints = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    """x with other numbers in place of one, which may be NaN."""
    old = replaced_value_float if x.dtype.is_float else replaced_value_int64
    new = imputed_value_floats if x.dtype.is_float else imputed_value_int64s
    return p.select(p.eq(x, old) if old == old else ~p.eq(x, x), _by_feature(new, x), x)


@operator(domain="onnx")
def OneHotEncoder(x: Value, *, cats_int64s: Ints, zeros: int = 1) -> Value:
    """Along a new axis, 1 at each element's category. One that has none gives `zeros`, or else an error."""
    hits = cast(p.eq(with_axes(cast(x, DType.I64), [x.rank]), p.const(value=np.array(cats_int64s, np.int64))), F32)
    if not zeros:
        require_all(reduce(hits, "add", [x.rank]) > 0, "an element is of no known category")
    return hits


@operator(domain="onnx")
def FeatureVectorizer(parts: Sequence[Value], *, inputdimensions: Ints) -> Value:
    """The samples' features side by side, with each part cut or filled up with zeros to its width."""
    check_length(inputdimensions, "inputdimensions", len(parts))
    columns = []
    for x, width in zip(parts, inputdimensions, strict=True):
        if width < 0:
            raise GeError("inputdimensions cannot be negative")
        rows = cast(_rows(reshape(x, (x.shape[0], product(x.shape[1:]))) if x.rank > 2 else x), F32)
        kept = minimum(rows.shape[1], width)
        columns.append(pad_axis(slice_axis(rows, 1, 0, kept), 1, 0, width - kept))
    return concat(columns, 1)


def _linear(x: Value, coefficients: Floats, intercepts: Floats, count: int) -> Value:
    if count < 1 or len(coefficients) % count:
        raise GeError(f"{len(coefficients)} coefficients do not make {count} rows")
    weights = np.array(coefficients, np.float32).reshape(count, len(coefficients) // count)
    scores = matmul(cast(_rows(x), F32), p.const(value=weights.T))
    return scores + _by_feature(intercepts, scores) if intercepts else scores


@operator(domain="onnx")
def LinearRegressor(
    x: Value, *, coefficients: Floats, intercepts: Floats = (), post_transform: str = "NONE", targets: int = 1
) -> Value:
    """A linear function of each sample, for each target."""
    return _after(_linear(x, coefficients, intercepts, targets), post_transform)


def _labelled(places: Value, labels: Ints) -> Value:
    return take(p.const(value=np.array(labels, np.int64)), without_axes(cast(places, DType.I64), [1]), 0)


@operator("label scores", domain="onnx")
def LinearClassifier(
    x: Value,
    *,
    coefficients: Floats,
    classlabels_ints: Ints = (),
    intercepts: Floats = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Value, Value]:
    """The class of the highest linear score, and the scores. A lone score is the second class's of two."""
    scores = _linear(x, coefficients, intercepts, len(intercepts) or len(classlabels_ints))
    if scores.shape[1] == 1 and len(classlabels_ints) == 2:
        return _labelled(scores > 0, classlabels_ints), concat([1 - scores, scores], 1)
    check_length(classlabels_ints, "the labels", len(intercepts) or len(classlabels_ints))
    return _labelled(place_of_extreme(scores, "max", 1), classlabels_ints), _after(scores, post_transform)


@operator(domain="onnx")
def TreeScores(
    x: Value,
    *,
    aggregate_function: str = "SUM",
    n_targets: int,
    nodes_falsenodeids: Ints,
    nodes_featureids: Ints,
    nodes_missing_value_tracks_true: Ints = (),
    nodes_modes: Sequence[str],
    nodes_nodeids: Ints,
    nodes_treeids: Ints,
    nodes_truenodeids: Ints,
    nodes_values: Array,
    target_ids: Ints,
    target_nodeids: Ints,
    target_treeids: Ints,
    target_weights: Array,
) -> Value:
    """The weights of the leaves that each sample reaches, combined. A leaf may have one for each target."""
    check_choice("aggregate_function", aggregate_function, ("SUM", "AVERAGE", "MIN", "MAX"))
    missing = nodes_missing_value_tracks_true or [0] * len(nodes_modes)
    by_node = nodes_falsenodeids, nodes_truenodeids, nodes_featureids, nodes_nodeids, nodes_treeids, missing
    for each in (*by_node, nodes_values):
        check_length(each, "each attribute of the nodes", len(nodes_modes))
    for each in (target_ids, target_nodeids, target_treeids):
        check_length(each, "each attribute of the weights", len(target_weights))
    if not 0 <= min(target_ids, default=0) <= max(target_ids, default=0) < n_targets:
        raise GeError(f"the weights must be for targets from 0 to {n_targets - 1}")
    inner = [place for place, mode in enumerate(nodes_modes) if mode != "LEAF"]
    order = [*inner, *(place for place, mode in enumerate(nodes_modes) if mode == "LEAF")]
    numbers = {(nodes_treeids[place], nodes_nodeids[place]): number for number, place in enumerate(order)}
    try:
        children = [[numbers[nodes_treeids[place], ids[place]] for ids in by_node[:2]] for place in inner]
        owners = np.array([numbers[key] - len(inner) for key in zip(target_treeids, target_nodeids)], np.int64)
        modes = np.array([_MODES.index(nodes_modes[place]) for place in inner], np.int64)
    except (KeyError, ValueError):
        raise GeError("a node is named but missing, or has an unknown mode") from None
    # A tree's first node is its root.
    roots = {tree: numbers[tree, node] for tree, node in zip(reversed(nodes_treeids), reversed(nodes_nodeids))}
    features, goes_true = ([each[place] for place in inner] for each in (nodes_featureids, missing))
    forest = Forest(sorted(roots.values()), features, modes, nodes_values[inner], goes_true, np.array(children))

    rows, shape = _rows(x), (len(order) - len(inner), n_targets)
    limits.check_filled(shape, rows.dtype.size, "the table of the leaves")
    reducer: p.Reducer = "min" if aggregate_function == "MIN" else "max" if aggregate_function == "MAX" else "add"
    table, at_leaf = np.full(shape, p.identity(reducer, rows.dtype), rows.dtype.numpy), owners >= 0
    combine = {"min": np.minimum, "max": np.maximum, "add": np.add}[reducer]
    combine.at(table, (owners[at_leaf], np.array(target_ids, np.int64)[at_leaf]), target_weights[at_leaf])
    scores = without_axes(reduce(take(p.const(value=table), forest.leaves_reached(rows), 0), reducer, [1]), [1])
    if reducer != "add":
        return p.select(p.eq(scores, p.identity(reducer, rows.dtype)), 0, scores)
    return scores / len(roots) if aggregate_function == "AVERAGE" else scores


def _with_base(scores: Value, base_values: Array) -> Value:
    return scores + _by_feature(base_values.tolist(), scores) if base_values.size else scores


@operator(domain="onnx")
def Regression(scores: Value, *, base_values: Array, post_transform: str) -> Value:
    """What TreeEnsembleRegressor makes of its trees' scores."""
    return _after(_with_base(scores, base_values), post_transform)


@operator("label scores", domain="onnx")
def Classification(
    scores: Value, *, base_values: Array, labels: Ints, post_transform: str, are_probabilities: bool
) -> tuple[Value, Value]:
    """What TreeEnsembleClassifier makes of its trees' scores. A lone score is the second class's of two."""
    if scores.shape[1] == len(labels):
        scores = _with_base(scores, base_values)
        return _labelled(place_of_extreme(scores, "max", 1), labels), _after(scores, post_transform)
    score = _with_base(scores, base_values[-1:])
    if are_probabilities and post_transform == "NONE":
        return _labelled(score > 0.5, labels), cast(concat([1 - score, score], 1), F32)
    return _labelled(score > 0, labels), _after(concat([-score, score], 1), post_transform)
