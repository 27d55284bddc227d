"""Computes each common subexpression once, and stores each constant once."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gecore.ir.graph import Graph, Node, Value
from gecore.ir.symbolic import Dim, Expr, Symbol, substitute
from gecore.ir.types import TensorType
from gecore.ops import primitives as p
from gecore.ops.declaration import primitive_of
from gecore.passes.arrays import Content
from gecore.passes.runner import Pass, Runner

COMMUTATIVE = {kind.key for kind in (p.add, p.mul, p.maximum, p.minimum, p.and_, p.or_, p.xor, p.eq)}

Renames = Mapping[Symbol, Dim]


def _share_subexpressions(graph: Graph, runner: Runner) -> None:
    first_with_key: dict[Hashable, Node] = {}
    renames: dict[Symbol, Dim] = {}  # the symbols of each repeated bind become those of the first
    for node in graph:
        if renames:
            _rename_in_node(node, renames)
        if not _shareable(node) or runner.stopped:
            continue
        first = first_with_key.setdefault(_key(node), node)
        if first is node:
            continue
        runner.record(common_subexpressions.name, node)
        renames.update((old, new.dim) for old, new in zip(node.bound_symbols, first.bound_symbols, strict=True))
        for repeated, value in zip(node.outputs, first.outputs, strict=True):
            value.name = value.name or repeated.name
            repeated.replace_with(value)
        graph.remove(node)
    if renames:
        _rename_in_requirements(graph, renames)


common_subexpressions = Pass("common_subexpressions", _share_subexpressions)


def _shareable(node: Node) -> bool:
    # An operator or a subgraph may hide a `seed`, and a `copy` is wanted for its own sake.
    return node.is_primitive and node.op != p.copy.key and not primitive_of(node).varies and not node.subgraphs


def _key(node: Node) -> Hashable:
    operands = frozenset(node.inputs) if node.op in COMMUTATIVE else tuple(node.inputs)
    if node.op == p.bind.key:
        return node.op, operands, tuple((symbol.lo, symbol.hi) for symbol in node.bound_symbols)
    return node.op, operands, frozenset((name, _hashable(value)) for name, value in node.attrs.items())


def _hashable(attribute: Any) -> Any:
    if isinstance(attribute, tuple):
        return tuple(map(_hashable, attribute))
    if isinstance(attribute, np.ndarray):
        return Content(attribute)
    return attribute.hex() if isinstance(attribute, float) else attribute


def _rename_in_node(node: Node, renames: Renames) -> None:
    node.attrs = {name: _renamed(value, renames) for name, value in node.attrs.items()}
    for value in node.outputs:
        _rename_in_value(value, renames)
    for subgraph in node.subgraphs:
        for value in subgraph.inputs:
            _rename_in_value(value, renames)
        for inner in subgraph:
            _rename_in_node(inner, renames)
        _rename_in_requirements(subgraph, renames)


def _rename_in_value(value: Value, renames: Renames) -> None:
    value.declared = TensorType(value.dtype, _renamed(value.shape, renames))
    value.known = _renamed(value.known, renames)


def _rename_in_requirements(graph: Graph, renames: Renames) -> None:
    requirements, graph.requirements = graph.requirements, {}
    for need in requirements.values():
        left, right = substitute(need.left, renames), substitute(need.right, renames)
        if left != right:
            graph.require(replace(need, left=left, right=right))


def _renamed(item: Any, renames: Renames) -> Any:
    if isinstance(item, tuple):
        return tuple(_renamed(part, renames) for part in item)
    if isinstance(item, np.ndarray) and item.dtype == object:
        return np.array([substitute(size, renames) for size in item.flat], dtype=object).reshape(item.shape)
    return substitute(item, renames) if isinstance(item, Expr) else item
