"""Replacing a part of a graph by hand, from a pass's `run`."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from ge._arguments import checked, integer
from ge.graph import Graph, Node
from ge.passes.base import PassContext
from gecore.errors import GeError
from gecore.frontends.built import replacing
from gecore.frontends.built.replacing import Region
from gecore.ir import graph as ir

T = TypeVar("T")

SUCCESS, FAILED = 0, 0xFFFFFFFF

_log = logging.getLogger("ge.passes")


def _failed(reason: object) -> int:
    """A status cannot say why."""
    _log.warning("%s", reason)
    return FAILED


class SubgraphInput:
    """A tensor that enters the region, as the input ports of the inner nodes that read it."""

    def __init__(self, node_inputs: Iterable[tuple[Node, int]] = ()) -> None:
        self._ports: list[tuple[ir.Node, int]] = []
        for item in node_inputs:
            if not isinstance(item, tuple | list) or len(item) != 2:
                raise GeError(f"each item of a SubgraphInput must be a pair of a Node and an input port, not {item!r}")
            self._add(*item)

    def add_input(self, node: Node, out_index: int) -> int:
        """In spite of its name, the index is an input port. All ports must read the same tensor."""
        try:
            self._add(node, out_index)
        except GeError as error:
            return _failed(error)
        return SUCCESS

    def _add(self, node: Node, port: int) -> None:
        checked(node, Node, "node")._input(port)
        if (value := node._node.inputs[port]) is None:
            raise GeError(f"input {port} of node '{node.name}' is not connected")
        if self._value() not in (None, value):
            raise GeError(f"input {port} of node '{node.name}' reads another tensor than this SubgraphInput's others")
        self._ports.append((node._node, port))

    def _value(self) -> ir.Value | None:
        """Looked up late, since an earlier rewrite may have replaced the tensor."""
        return next((node.inputs[port] for node, port in self._ports), None)


class SubgraphOutput:
    """An output of an inner node that leaves the region."""

    def __init__(self, node: Node | None = None, out_index: int = 0) -> None:
        self._value = None if node is None else checked(node, Node, "node")._value(out_index)

    def set_output(self, node: Node, out_index: int) -> int:
        if self._value is not None:
            return _failed("the SubgraphOutput is already set")
        try:
            self._value = checked(node, Node, "node")._value(out_index)
        except GeError as error:
            return _failed(error)
        return SUCCESS


class SubgraphBoundary:
    """The region is all that lies backwards from the outputs, short of the inputs."""

    def __init__(self) -> None:
        self._inputs: dict[int, SubgraphInput] = {}
        self._outputs: dict[int, SubgraphOutput] = {}

    def add_input(self, index: int, input: SubgraphInput) -> int:
        return _put(self._inputs, index, checked(input, SubgraphInput, "input"), "input")

    def add_output(self, index: int, output: SubgraphOutput) -> int:
        return _put(self._outputs, index, checked(output, SubgraphOutput, "output"), "output")

    def _region(self) -> Region:
        outputs = [each._value for each in _in_order(self._outputs, "output") if each._value is not None]
        if not outputs or len(outputs) < len(self._outputs):
            raise GeError("the boundary needs an output, and each of them must be set")
        region = Region.between([each._value() for each in _in_order(self._inputs, "input")], outputs)
        replacing.check_fusable(region.nodes)
        if any(x and x.producer and x.producer.graph is not region.root.graph for x in region.inputs):
            raise GeError("the boundary's inputs and outputs belong to different graphs")
        if node := region.leak():
            raise GeError(f"'{node.name}' lies inside the boundary and gives none of its outputs, but is read outside")
        return region


def _put(slots: dict[int, T], index: int, item: T, role: str) -> int:
    if integer(index, "index") in slots or index < 0:
        return _failed(f"the {role} index {index} of the boundary is {'negative' if index < 0 else 'already in use'}")
    slots[index] = item
    return SUCCESS


def _in_order(slots: Mapping[int, T], role: str) -> list[T]:
    if sorted(slots) != list(range(len(slots))):
        raise GeError(f"the {role} indexes of the boundary must run from 0 without gaps, but are {sorted(slots)}")
    return [slots[index] for index in range(len(slots))]


class SubgraphRewriter:
    @staticmethod
    def replace(boundary: SubgraphBoundary, replacement: Graph, *, context: PassContext | None = None) -> int | None:
        """Puts a copy of the replacement in the place of the region. A failure changes nothing.

        Gives a status. With a context it gives None, reports the fusion, and raises where it fails.
        """
        checked(boundary, SubgraphBoundary, "boundary"), checked(replacement, Graph, "replacement")
        try:
            name = None if context is None else _name_in(context)
            region = boundary._region()
            assert region.root.graph is not None
            added = replacing.replace(region, replacement._graph, replacing.names_in(region.root.graph))
        except GeError as error:
            if context is None:
                return _failed(f"cannot replace the subgraph: {error}")
            context.set_error_message(f"cannot replace the subgraph: {error}")
            raise GeError(context.get_error_message()) from None
        if name is None:
            return SUCCESS
        replacing.mark_made_by(name, region.nodes, added)
        return None


@dataclass(frozen=True)
class FuseCheckResult:
    ok: bool
    reason: str = ""


def can_fuse(nodes: Iterable[Node]) -> FuseCheckResult:
    """Whether the nodes could become one."""
    try:
        replacing.check_fusable(_inside(nodes, "nodes"))
    except GeError as error:
        return FuseCheckResult(False, str(error))
    return FuseCheckResult(True)


def report_fuse(nodes_before: Iterable[Node], nodes_after: Iterable[Node], context: PassContext) -> None:
    """Adds the pass's name to the attribute "pass_name" of the new nodes. Call it before removing the old ones."""
    old, new = _inside(nodes_before, "nodes_before"), _inside(nodes_after, "nodes_after")
    checked(context, PassContext, "context")
    try:
        if not old:
            raise GeError("nodes_before is empty")
        if old[0].graph is None or any(node.graph is not old[0].graph for node in (*old, *new)):
            raise GeError("the nodes belong to different graphs, or to none")
        replacing.mark_made_by(_name_in(context), old, new)
    except GeError as error:
        context.set_error_message(f"cannot report the fusion: {error}")
        raise GeError(context.get_error_message()) from None


def _inside(nodes: Iterable[Node], role: str) -> list[ir.Node]:
    return [checked(node, Node, f"each item of {role}")._node for node in nodes]


def _name_in(context: PassContext) -> str:
    if not (name := checked(context, PassContext, "context").get_pass_name()):
        raise GeError("the context has no pass name")
    return name
