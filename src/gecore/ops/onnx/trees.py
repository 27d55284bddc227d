"""Ensembles of decision trees. All samples walk all trees together, one level a turn."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gecore.errors import GeError
from gecore.ir.dtypes import Array, DType
from gecore.ir.graph import Value
from gecore.ops import primitives as p
from gecore.ops.arrays import broadcast_to, cast, check_length, check_rank, full, reduce, take, widened, with_axes
from gecore.ops.declaration import operator, require
from gecore.ops.subgraphs import repeat_for

_MEMBER = 6
# By a node's mode: whether a feature goes to the true branch when it is below, equal to or above the split.
_OUTCOMES = np.array([[1, 1, 0], [1, 0, 0], [0, 1, 1], [0, 0, 1], [0, 1, 0], [1, 0, 1], [0, 0, 0]], bool)
_AVERAGE, _SUM, _MIN, _MAX = range(4)
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_NONE, _SOFTMAX, _LOGISTIC, _SOFTMAX_ZERO, _PROBIT = range(len(TRANSFORMS))


def _check_places(places: Sequence[int] | Array, role: str, count: int) -> None:
    if len(places) and not 0 <= np.min(places) <= np.max(places) < count:
        raise GeError(f"{role} must lie between 0 and {count - 1}")


def _depth(children: Array, roots: Sequence[int], interior: int) -> int:
    """The most steps from a root to a leaf."""
    level = np.array(roots)
    for depth in range(1, interior + 1):
        level = np.unique(children[level[level < interior]])
        if not (level := level[level < interior]).size:
            return depth
    raise GeError("the nodes of a tree form a cycle")


def _sets(members: Array, modes: Array) -> Array:
    """A row for each node with the members of its set, and NaN after them."""
    owners = np.flatnonzero(modes == _MEMBER)
    sets = [each[each == each] for each in np.split(members, np.flatnonzero(members != members))][: len(owners)]
    check_length(sets, "membership_values", len(owners))
    table = np.full((len(modes), max(1, *map(len, sets))), np.nan, members.dtype)
    for owner, own in zip(owners, sets):
        table[owner, : len(own)] = own
    return table


def _probit(x: Value) -> Value:
    """The inverse of the normal distribution, by Winitzki's approximation, with which ONNX's runtimes define it."""
    log = p.log(4 * x * (1 - x))
    middle = 2 / (math.pi * 0.147) + log / 2
    size = p.sqrt(2 * (p.sqrt(middle * middle - log / 0.147) - middle))
    return p.select(x < 0.5, -size, size)


def transformed(scores: Value, transform: int) -> Value:
    """Each row of scores after a `post_transform`."""
    if transform in (_SOFTMAX, _SOFTMAX_ZERO):
        powers = p.exp(scores - reduce(scores, "max", [1]))
        powers = p.select(p.abs_(scores) > 1e-7, powers, 0) if transform == _SOFTMAX_ZERO else powers
        return powers / reduce(powers, "add", [1])
    return 1 / (1 + p.exp(-scores)) if transform == _LOGISTIC else _probit(scores) if transform == _PROBIT else scores


def _look_up(table: Array | Sequence[int], places: Value, dtype: DType = DType.I64) -> Value:
    return take(p.const(value=np.asarray(table, dtype.numpy)), places, 0)


@dataclass(frozen=True)
class Forest:
    """Each field but the roots has an entry for each interior node. The leaves are numbered after those nodes."""

    roots: Sequence[int]
    features: Sequence[int]
    modes: Array
    splits: Array
    missing_goes_true: Sequence[int]
    children: Array  # the false one and the true one
    sets: Array | None = None

    def leaves_reached(self, x: Value) -> Value:
        """For each row of floats and each tree, the number of a leaf, counted from the first leaf."""
        interior = len(self.features)
        if not self.roots or min(self.features, default=0) < 0:
            raise GeError("it needs at least one tree, and nodes_featureids must not be negative")
        roots = broadcast_to(p.const(value=np.array([self.roots], np.int64)), (x.shape[0], len(self.roots)))
        if not interior:
            return roots
        require(max(self.features) + 1, "<=", x.shape[1], "the input has too few features for the trees")
        # A node's successor is looked up by how its feature compares: below, equal, above, missing, or in its set.
        others = np.array(self.missing_goes_true, bool), np.ones(interior, bool)
        goes_true = np.column_stack([_OUTCOMES[self.modes], *others])
        successors = np.where(goes_true, self.children[:, 1:], self.children[:, :1])

        def descend(_: Value, place: Value) -> list[Value]:
            node = p.minimum(place, interior - 1)
            feature = p.gather(x, [_look_up(self.features, node)], axes=[1])
            split = _look_up(self.splits, node, x.dtype)
            order = cast(feature >= split, DType.I64) + cast(feature > split, DType.I64)
            outcome = p.select(p.eq(feature, feature), order, 3)
            if self.sets is not None:
                matches = cast(p.eq(_look_up(self.sets, node, x.dtype), with_axes(feature, [2])), DType.I64)
                outcome = p.maximum(outcome, 4 * p.reshape(reduce(matches, "max", [2]), shape=node.shape))
            following = _look_up(successors.ravel(), node * successors.shape[1] + outcome)
            return [p.select(place < interior, following, place)]

        return repeat_for(_depth(self.children, self.roots, interior), [roots], descend)[0] - interior


@operator(domain="onnx")
def TreeEnsemble(
    x: Value,
    *,
    aggregate_function: int = _SUM,
    leaf_targetids: Sequence[int],
    leaf_weights: Array,
    membership_values: Array | None = None,
    n_targets: int,
    nodes_falseleafs: Sequence[int],
    nodes_falsenodeids: Sequence[int],
    nodes_featureids: Sequence[int],
    nodes_missing_value_tracks_true: Sequence[int] = (),
    nodes_modes: Array,
    nodes_splits: Array,
    nodes_trueleafs: Sequence[int],
    nodes_truenodeids: Sequence[int],
    post_transform: int = _NONE,
    tree_roots: Sequence[int],
) -> Value:
    """For each row of features, the weights of the leaves that it reaches, combined for each target."""
    check_rank(x, "the input", 2, 2)
    wide, interior, leaves = widened(x), len(nodes_featureids), len(leaf_targetids)
    missing = nodes_missing_value_tracks_true or [0] * interior
    for each in (
        nodes_falseleafs,
        nodes_falsenodeids,
        nodes_trueleafs,
        nodes_truenodeids,
        missing,
        nodes_modes,
        nodes_splits,
    ):
        check_length(each, "each attribute of the nodes", interior)
    check_length(leaf_weights, "leaf_weights", leaves)
    ids = np.array([nodes_falsenodeids, nodes_truenodeids], np.int64).T
    is_leaf = np.array([nodes_falseleafs, nodes_trueleafs], bool).T
    _check_places(ids[is_leaf], "the leaves that nodes lead to", leaves)
    _check_places([*ids[~is_leaf], *tree_roots], "the roots and the nodes that others lead to", interior)
    _check_places(leaf_targetids, "leaf_targetids", n_targets)
    _check_places(nodes_modes, "nodes_modes", len(_OUTCOMES))
    _check_places([aggregate_function], "aggregate_function", _MAX + 1)
    _check_places([post_transform], "post_transform", _PROBIT + 1)
    has_sets = bool((nodes_modes == _MEMBER).any())
    sets = _sets(np.zeros(0) if membership_values is None else membership_values, nodes_modes) if has_sets else None
    forest = Forest(tree_roots, nodes_featureids, nodes_modes, nodes_splits, missing, ids + is_leaf * interior, sets)
    leaf = forest.leaves_reached(wide)
    weights, targets = _look_up(leaf_weights, leaf, wide.dtype), _look_up(leaf_targetids, leaf)
    combined = functools.partial(p.scatter, indices=[targets], axes=[1])
    scores = full((x.shape[0], n_targets), 0, wide.dtype)
    if aggregate_function in (_MIN, _MAX):
        # A target starts from one of its own weights. One that no leaf names stays 0.
        scores = combined(
            combined(scores, weights, reducer="set"), weights, reducer="min" if aggregate_function == _MIN else "max"
        )
    else:
        scores = combined(scores, weights, reducer="add") / (len(tree_roots) if aggregate_function == _AVERAGE else 1)
    return cast(transformed(scores, post_transform), x.dtype)
