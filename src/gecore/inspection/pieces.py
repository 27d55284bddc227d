"""Cutting a small graph out of a model."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from gecore.errors import GeError
from gecore.inspection.comparing import outputs_of
from gecore.inspection.compilation import Arrays
from gecore.ir import symbolic
from gecore.ir.dtypes import Array
from gecore.ir.graph import Graph, Node, Value
from gecore.ir.types import TensorType
from gecore.ops.declaration import OPERATORS, Builder, at_node
from gecore.ops.inference import unused_serials

_DEPTHS, _MOST_NODES = (1, 2, 3, 4, 6, 8, 12, 16, 24), 300


@dataclass(frozen=True)
class Piece:
    """Some nodes of the source, with the tensors that reach them in the model, and the reference's results."""

    graph: Graph
    inputs: Arrays
    expected: Arrays


def growing_pieces(
    source: Graph, results: Sequence[Value], tensors: Mapping[str, Array], together: Collection[str]
) -> Iterator[Piece]:
    """Ever larger pieces that end in these results. They start at some of `tensors`, and never among `together`."""
    inner = {y.name for node in source if node.name in together for y in node.outputs}
    size, cuts = 0, tensors.keys() - inner
    for depth in _DEPTHS:
        nodes = _reach(source, results, depth, cuts)
        if len(nodes) in (size, 0) or (size and len(nodes) > _MOST_NODES):
            return
        size = len(nodes)
        try:
            graph = _rebuilt(source, nodes, results, tensors)
            inputs = {x.name: tensors[x.name] for x in graph.inputs}
            piece = Piece(graph, inputs, outputs_of(graph, inputs))
        except (GeError, KeyError):  # it needs a size or a constant that lies further back
            continue
        yield piece


def _reach(source: Graph, results: Sequence[Value], depth: int, cuts: Collection[str]) -> list[Node]:
    """The nodes up to so many named tensors before the results. Constants and sizes are never cut off."""
    budgets = dict.fromkeys(results, depth)
    binders = {symbol: node for node in source if not node.outputs for symbol in node.bound_symbols}
    nodes, binding = [], set[Node]()
    for node in reversed(source):
        left = max((budgets[y] for y in node.outputs if y in budgets), default=1 if node in binding else 0)
        if left <= 0:
            continue
        nodes.append(node)
        binding.update(binders[symbol] for symbol in node.needed_symbols & binders.keys())
        for x in node.operands:
            may_cut = x.name in cuts and x.known is None
            budgets[x] = max(budgets.get(x, 0), left - may_cut)
    return nodes[::-1]


def _rebuilt(source: Graph, nodes: Sequence[Node], results: Sequence[Value], tensors: Mapping[str, Array]) -> Graph:
    graph, values = Graph(f"{source.name}_piece"), dict[Value, Value]()
    open_sizes = {symbol for x in source.inputs for symbol in x.type.symbols}

    def twin(x: Value) -> Value:
        if x not in values:
            pairs = zip(x.shape, tensors[x.name].shape, strict=True)
            shape = tuple(dim if symbolic.as_symbol(dim) in open_sizes else size for dim, size in pairs)
            values[x] = graph.add_input(x.name, TensorType(x.dtype, shape))
        return values[x]

    with Builder(graph, serials=unused_serials(source)).active():
        for node in nodes:
            with at_node(node.name, node.op):
                made = OPERATORS[node.op].emit([x and twin(x) for x in node.inputs], node.attrs)
            for old, new in zip(node.outputs, made):
                values[old], new.name = new, new.name or old.name
    for y in results:
        graph.add_output(y.name, values[y])
    return graph
