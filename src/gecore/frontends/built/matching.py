"""Finding a pattern, which is itself a graph as built, in another one. The rules are GE's: see docs/extending.md."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from gecore.errors import GeError
from gecore.frontends.built import editing
from gecore.frontends.built.prototypes import CONSTANT_OPERATORS, INPUT_OPERATORS, prototype_of
from gecore.frontends.built.replacing import Region
from gecore.ir.built import TensorData
from gecore.ir.graph import Graph, Node, Value


@dataclass
class Match:
    """What the pattern's nodes and values stand for."""

    nodes: dict[Node, Node] = field(default_factory=dict)
    values: dict[Value, Value] = field(default_factory=dict)


class Matcher:
    """A pattern, and the nodes of one graph at which it may still end."""

    def __init__(self, pattern: Graph, *, constants: bool = False, attributes: bool = False) -> None:
        """Raises GeError for a pattern that cannot match. The flags say what else must be equal."""
        self._constants, self._attributes = constants, attributes
        end = editing.net_output(pattern)
        self._outputs = end.operands if end else []
        self._inputs = [node.outputs[0] for node in editing.input_nodes(pattern)]
        _check(pattern, self._outputs)
        self._by_kind: dict[str, list[Node]] = defaultdict(list)

    def offer(self, nodes: Iterable[Node]) -> None:
        """Add candidates. This may happen while `matches` is under way."""
        for node in nodes:
            self._by_kind[_kind(node)].append(node)

    def matches(self) -> Iterator[tuple[Match, Region]]:
        """Tries each candidate for the first output once, on the graph as it is by then."""
        for node in self._candidates(0):
            if node.graph is not None and (found := next(self._complete(Match(), 0, node), None)):
                yield found

    def _candidates(self, place: int) -> list[Node]:
        return self._by_kind[_kind(editing.source_of(self._outputs[place])[0])]

    def _complete(self, partial: Match, place: int, node: Node) -> Iterator[tuple[Match, Region]]:
        """The whole matches in which this node gives the output at this place."""
        wanted, match = self._outputs[place], Match(dict(partial.nodes), dict(partial.values))
        port = editing.source_of(wanted)[1]
        if node.graph is None or port >= len(node.outputs):
            return
        if any(other is not wanted and partial.values[other] is node.outputs[port] for other in self._outputs[:place]):
            return
        if not self._extend(match, wanted, node.outputs[port]):
            return
        if place + 1 < len(self._outputs):
            for following in self._candidates(place + 1):
                yield from self._complete(match, place + 1, following)
            return
        inputs, outputs = list(map(match.values.get, self._inputs)), [match.values[y] for y in self._outputs]
        region = Region(list(dict.fromkeys(match.nodes.values())), inputs, outputs)
        if region.leak() is None:
            yield match, region

    def _extend(self, match: Match, wanted: Value, actual: Value) -> bool:
        pending = [(wanted, actual)]
        while pending:
            wanted, actual = pending.pop()
            if match.values.setdefault(wanted, actual) is not actual:
                return False
            (model, port), (node, actual_port) = editing.source_of(wanted), editing.source_of(actual)
            if model.op in INPUT_OPERATORS:
                continue
            if port != actual_port or match.nodes.get(model, node) is not node:
                return False
            if model not in match.nodes:
                if not self._is_like(model, node):
                    return False
                match.nodes[model] = node
                pending += zip(model.operands, node.operands)
        return True

    def _is_like(self, model: Node, node: Node) -> bool:
        if _kind(model) != _kind(node) or _connected(model) != _connected(node):
            return False
        if model.op in CONSTANT_OPERATORS:
            return not self._constants or _same(model.attrs.get("value"), node.attrs.get("value"))
        if not self._attributes:
            return True
        ours, theirs = _defining_attributes(model), _defining_attributes(node)
        return ours.keys() == theirs.keys() and all(_same(ours[name], theirs[name]) for name in ours)


def _check(pattern: Graph, outputs: list[Value]) -> None:
    if not outputs:
        raise GeError("it has no output")
    if any(editing.source_of(y)[0].op in INPUT_OPERATORS for y in outputs):
        raise GeError("one of its outputs is an input")
    for node in pattern:
        prototype = prototype_of(node.op) if node.op != "NetOutput" else None
        if node.notes.after:
            raise GeError(f"it has a control edge into '{node.name}'")
        if editing.subgraph_slots(node):
            raise GeError(f"its node '{node.name}' has subgraphs")
        if prototype and any(port.repeated for port in (*prototype.inputs, *prototype.outputs)):
            raise GeError(f"its operator {node.op} has dynamic inputs or outputs")


def _kind(node: Node) -> str:
    return "Const" if node.op in CONSTANT_OPERATORS else node.op


def _connected(node: Node) -> list[int]:
    return [port for port, value in enumerate(node.inputs) if value is not None]


def _defining_attributes(node: Node) -> dict[str, Any]:
    prototype = prototype_of(node.op)
    if prototype is None or "::" in node.op:
        return {name: value for name, value in node.attrs.items() if not name.startswith("_")}
    # GE has a filter's layout in its descriptor, and patterns ignore those.
    declared = [each for each in prototype.attributes if each.name != "filter_format"]
    return {each.name: node.attrs.get(each.name, each.default) for each in declared}


def _same(a: object, b: object) -> bool:
    """Bit for bit."""
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, TensorData) and isinstance(b, TensorData):
        types = [(each.descriptor.shape, each.descriptor.data_type) for each in (a, b)]
        return types[0] == types[1] and a.data.data == b.data.data
    if isinstance(a, float) and isinstance(b, float):
        return struct.pack("d", a) == struct.pack("d", b)
    return a == b
