"""Patterns, how strictly they match, and what a match shows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from ge._arguments import checked, integer
from ge.graph import Graph, Node
from gecore.errors import GeError
from gecore.frontends.built import editing
from gecore.frontends.built.matching import Match
from gecore.ir import graph as ir

if TYPE_CHECKING:
    from ge.es import TensorHolder


@dataclass(frozen=True)
class NodeIo:
    """An output of a node."""

    node: Node
    index: int = 0


class Pattern:
    """A graph to look for. Its inputs stand for any tensors."""

    def __init__(self, graph: Graph) -> None:
        self._held: ir.Graph | None = checked(graph, Graph, "graph")._graph
        self._captures: list[tuple[ir.Node, int]] = []

    @property
    def _graph(self) -> ir.Graph:
        if self._held is None:
            raise GeError("the pattern has been released")
        return self._held

    def capture_tensor(self, source: TensorHolder | Node | NodeIo, index: int | None = None) -> Self:
        """Lets a match give what this output stands for. Without `index` it is a NodeIo's own, and otherwise 0."""
        from ge.es import TensorHolder

        owner, port = (source.node, source.index) if isinstance(source, NodeIo) else (source, 0)
        if not isinstance(owner, TensorHolder | Node):
            raise TypeError(f"source must be a TensorHolder, a Node or a NodeIo, not {type(source).__name__}")
        node, port = owner._node, integer(port if index is None else index, "index")
        if node.graph is not self._graph:
            raise GeError(f"'{node.name}' is not a node of the pattern '{self._graph.name}'")
        Node._of(node)._value(port)
        self._captures.append((node, port))
        return self

    def get_captured_tensors(self) -> list[NodeIo]:
        _ = self._graph
        return [NodeIo(Node._of(node), port) for node, port in self._captures]

    def is_valid(self) -> bool:
        return self._held is not None

    def release(self) -> int:
        """Ends the pattern's use. The handle is of no use here."""
        handle, self._held = id(self._graph), None
        return handle


def create_pattern(graph: Graph) -> Pattern:
    return Pattern(graph)


def create_replacement(graph: Graph) -> Graph:
    return checked(graph, Graph, "graph")


class MatchResult:
    """One place where a pattern fits. It serves only during the hook that is given it."""

    _found: tuple[Pattern, Match, Sequence[ir.Node]] | None

    def __init__(self) -> None:
        raise TypeError("a MatchResult comes from the engine, as the argument of a hook")

    @staticmethod
    def _of(pattern: Pattern, match: Match, nodes: Sequence[ir.Node]) -> MatchResult:
        result = MatchResult.__new__(MatchResult)
        result._found = pattern, match, nodes
        return result

    def _parts(self) -> tuple[Pattern, Match, Sequence[ir.Node]]:
        if self._found is None:
            raise GeError("the MatchResult has expired: it serves only during the hook that is given it")
        return self._found

    def get_matched_nodes(self) -> list[Node]:
        """In running order, with the constants, and without the nodes that feed the pattern's inputs."""
        return list(map(Node._of, self._parts()[2]))

    def get_captured_tensor(self, capture_index: int) -> NodeIo:
        """The tensor of the graph that a capture stands for. They are numbered in the order in which they were made."""
        pattern, match, _ = self._parts()
        if not 0 <= integer(capture_index, "capture_index") < len(pattern._captures):
            raise GeError(f"there is no capture {capture_index}: the pattern has {len(pattern._captures)}")
        model, port = pattern._captures[capture_index]
        if model in match.nodes:
            return NodeIo(Node._of(match.nodes[model]), port)
        if model.outputs[port] not in match.values:
            raise GeError(f"capture {capture_index} is '{model.name}', which no output of the pattern needs")
        node, port = editing.source_of(match.values[model.outputs[port]])
        return NodeIo(Node._of(node), port)

    def get_pattern_graph_name(self) -> str:
        return self._parts()[0]._graph.name

    def __str__(self) -> str:
        pairs = ", ".join(f"{model.name}: {node.name} ({node.op})" for model, node in self._parts()[1].nodes.items())
        return f"{self.get_pattern_graph_name()} {{{pairs}}}"


class PatternMatcherConfig:
    """What else must be equal for a match."""

    _constants: bool
    _attributes: bool

    def __init__(self) -> None:
        raise TypeError("a PatternMatcherConfig comes from PatternMatcherConfigBuilder.build")

    def is_enable_const_value_match(self) -> bool:
        return self._constants

    def is_enable_ir_attr_match(self) -> bool:
        return self._attributes


class PatternMatcherConfigBuilder:
    def __init__(self) -> None:
        self._constants = self._attributes = False

    def enable_const_value_match(self) -> Self:
        """Constants must have the same shape, type and bytes."""
        self._constants = True
        return self

    def enable_ir_attr_match(self) -> Self:
        """All attributes that an operator declares must be the same, with their defaults filled in."""
        self._attributes = True
        return self

    def build(self) -> PatternMatcherConfig:
        config = PatternMatcherConfig.__new__(PatternMatcherConfig)
        config._constants, config._attributes = self._constants, self._attributes
        return config
