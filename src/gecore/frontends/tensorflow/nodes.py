"""Nodes as the front end holds them, and the bodies that are made of them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from gecore.errors import GeError
from gecore.frontends.tensorflow.schema import AttrValue
from gecore.frontends.tensorflow.tensors import attribute_value

# Gives its one input, whatever that is, at each of its ports. It is what is left of a Switch, an Enter and the like.
FORWARD = "_Forward"
# The port of a control edge.
CONTROL = -1

_REFERENCE_KINDS = {f"Ref{op}": op for op in ("Switch", "Merge", "Enter", "Exit", "NextIteration")}


class Ref(NamedTuple):
    """An output of a node."""

    node: str
    port: int = 0

    @staticmethod
    def parse(text: str) -> Ref:
        """From "node" or "node:port"."""
        found = re.fullmatch(r"(.+):([0-9]{1,9})", text, re.DOTALL)
        return Ref(found[1], int(found[2])) if found else Ref(text)

    def __str__(self) -> str:
        return f"{self.node}:{self.port}" if self.port > 0 else self.node


@dataclass(eq=False)
class Node:
    """An attribute is an AttrValue until it is first asked for. `Library` puts bodies in place of functions."""

    name: str
    op: str
    inputs: list[Ref]
    controls: list[Ref] = field(default_factory=list)
    attrs: dict[str, Any] = field(default_factory=dict)
    writes: bool = False  # whether it, or a body that it runs, changes a variable

    def attribute(self, name: str, default: Any = None) -> Any:
        """An attribute's value."""
        if isinstance(self.attrs.get(name), AttrValue):
            self.attrs[name] = attribute_value(self.attrs[name])
        return self.attrs.get(name, default)


def read_nodes(protos: Iterable[Any], parse: Callable[[str], Ref] = Ref.parse) -> dict[str, Node]:
    """NodeDefs by name, in the order of the file."""
    nodes: dict[str, Node] = {}
    for proto in protos:
        if not proto.name or not proto.op:
            raise GeError(f"the node '{proto.name}' has no operator" if proto.name else "a node has no name")
        if proto.name in nodes:
            raise GeError(f"two nodes have the name '{proto.name}'")
        inputs = [parse(text) for text in proto.input if not text.startswith("^")]
        controls = [Ref(text[1:], CONTROL) for text in proto.input if text.startswith("^")]
        nodes[proto.name] = Node(proto.name, _REFERENCE_KINDS.get(proto.op, proto.op), inputs, controls, {**proto.attr})
    return nodes


@dataclass(eq=False)
class Body:
    """A graph, a function, a branch or a part of a loop. Its nodes are in running order, and hold no back edge."""

    name: str
    parameters: list[Ref]
    nodes: list[Node]
    results: list[Ref]

    @cached_property
    def writes(self) -> bool:
        """Whether it changes a variable."""
        return any(node.writes for node in self.nodes)

    def needs(self, places: Sequence[int]) -> dict[str, set[int]]:
        """The nodes and parameters that these results and the writes need, each with the ports that are read."""
        ports: dict[str, set[int]] = {}
        given = set(self.parameters)
        for place in places:
            ports.setdefault(self.results[place].node, set()).add(self.results[place].port)
        for node in reversed(self.nodes):
            if node.writes or any(Ref(node.name, port) not in given for port in ports.get(node.name, ())):
                ports.setdefault(node.name, set())
                for ref in node.inputs:
                    ports.setdefault(ref.node, set()).add(ref.port)
        return ports

    def parameters_read(self, places: Sequence[int]) -> set[int]:
        """The places of the parameters that these results and the writes need."""
        ports = self.needs(places)
        return {place for place, ref in enumerate(self.parameters) if ref.port in ports.get(ref.node, ())}

    def passes_on(self, place: int) -> bool:
        """Whether a result is just the parameter at the same place."""
        ref = self.results[place]
        while ref != self.parameters[place] and ref.node in self._copies:
            ref = self._copies[ref.node]
        return ref == self.parameters[place]

    @cached_property
    def _copies(self) -> dict[str, Ref]:
        return {node.name: node.inputs[0] for node in self.nodes if node.op in ("Identity", FORWARD) and node.inputs}


def bodies_of(node: Node) -> list[Body]:
    """The bodies that a node may run."""
    values = (each for value in node.attrs.values() for each in (value if isinstance(value, tuple) else [value]))
    return [value for value in values if isinstance(value, Body)]


def with_inner_nodes(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes, and those of all the bodies that they may run."""
    pending, seen = list(nodes), set[Body]()
    while pending:
        yield (node := pending.pop())
        for body in bodies_of(node):
            pending += [] if body in seen else body.nodes
            seen.add(body)
