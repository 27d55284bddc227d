"""From a graph of operators to a graph of primitives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gecore.errors import GeError
from gecore.ir.graph import Graph, Level, Value
from gecore.ops.declaration import OPERATORS, Builder, at_node, builder
from gecore.ops.inference import unused_serials


def expand(graph: Graph) -> Graph:
    """A new graph that computes the same with primitives alone. The inputs must have types."""
    result = Graph(graph.name, Level.PRIMITIVE)
    result.defaults = dict(graph.defaults)
    inputs = [result.add_input(value.name, value.type) for value in graph.inputs]
    with Builder(result, expanding=True, serials=unused_serials(graph)).active():
        for name, value in zip(graph.output_names, inline(graph, inputs), strict=True):
            result.add_output(name, value)
    return result


def inline(graph: Graph, inputs: Sequence[Value]) -> list[Value]:
    """Add a graph's nodes to the active builder, inferring their types afresh, and give its outputs."""
    values = dict(zip(graph.inputs, inputs, strict=True))
    for requirement in graph.requirements.values():
        builder().graph.require(requirement)
    for node in graph:
        with at_node(node.name, node.op):
            if node.op not in OPERATORS:
                raise GeError("this operator is not supported")
            attrs = {name: _copied(item) for name, item in node.attrs.items()} if node.is_primitive else node.attrs
            results = OPERATORS[node.op].emit([value and values[value] for value in node.inputs], attrs)
        for old, new in zip(node.outputs, results, strict=False):
            values[old] = new
            new.name = new.name or old.name
    return [values[value] for value in graph.outputs]


def _copied(attribute: Any) -> Any:
    """Passes edit the subgraphs of primitives in place, so no two nodes may share one."""
    if isinstance(attribute, tuple):
        return tuple(map(_copied, attribute))
    return expand(attribute) if isinstance(attribute, Graph) else attribute
