"""Nodes that are made and connected before there is a graph, as in GE's C++ interface."""

from __future__ import annotations

import itertools
from typing import Self

from ge._arguments import checked, integer
from ge.graph.node import Node
from gecore.errors import GeError
from gecore.frontends.built import editing
from gecore.frontends.built.prototypes import node_with_ports, prototype_of
from gecore.ir import graph as ir
from gecore.ir.built import PortNotes

_serials = itertools.count()


class Operator(Node):
    """`Operator(name, type)`, or `Operator(type)` with a name of its own. A graph adopts it, and it stays the handle.

    It has the ports that its type declares. Dynamic ports, and all of an unknown type, are made with `create_*`.
    """

    def __init__(self, name: str, type: str | None = None) -> None:
        op = checked(name if type is None else type, str, "type")
        name = f"{op}_{next(_serials)}" if type is None else checked(name, str, "name")
        prototype = prototype_of(op)
        self._node = prototype.new_node(name) if prototype else node_with_ports(op, name, [], [])

    @staticmethod
    def _of(node: ir.Node) -> Operator:
        handle = Operator.__new__(Operator)
        handle._node = node
        return handle

    def set_input(self, dst: str | int, src: Node, src_port: str | int | None = None) -> Self:
        """Connects an input. Ports go by name or by index, and a source with one output needs neither."""
        if src_port is None and checked(src, Node, "src").get_outputs_size() != 1:
            raise GeError(f"'{src.name}' has {src.get_outputs_size()} outputs: say which one feeds '{self.name}'")
        value = output_of(checked(src, Node, "src"), src_port or 0)
        self._input(port := _index(self, "input", self._node.notes.inputs, dst))
        self._check_same_graph(src)
        self._node.set_input(port, value)
        return self

    def add_control_input(self, src: Node) -> Self:
        self._check_same_graph(checked(src, Node, "src"))
        editing.add_control_edge(src._node, self._node)
        return self

    def create_dynamic_input(self, name: str, count: int) -> Self:
        """Appends the inputs `name0`, `name1`..."""
        for port in self._new_ports(name, count, self._node.notes.inputs):
            self._node.notes.inputs.append(port)
            self._node.append_input(None)
        return self

    def create_dynamic_output(self, name: str, count: int) -> Self:
        """Appends the outputs `name0`, `name1`..."""
        for port in self._new_ports(name, count, self._node.notes.outputs):
            self._node.notes.outputs.append(port)
            self._node.outputs.append(ir.Value(None, producer=self._node))
        return self

    def _new_ports(self, name: str, count: int, existing: list[PortNotes]) -> list[PortNotes]:
        if any(port.name == f"{checked(name, str, 'name')}0" for port in existing):
            raise GeError(f"'{self.name}' already has the dynamic port '{name}'")
        return [PortNotes(f"{name}{i}") for i in range(integer(count, "count"))]

    def _check_same_graph(self, src: Node) -> None:
        if self._node.graph is not src._node.graph:
            raise GeError(f"'{src.name}' and '{self.name}' are not in the same graph: add both with add_node_by_op")


def output_of(node: Node, port: str | int) -> ir.Value:
    return node._value(_index(node, "output", node._node.notes.outputs, port))


def _index(node: Node, side: str, ports: list[PortNotes], port: str | int) -> int:
    if not isinstance(port, str):
        return integer(port, f"an {side} port")
    names = [each.name for each in ports]
    if port not in names:
        raise GeError(f"node '{node.name}' ({node.type}) has no {side} '{port}': it has {names}")
    return names.index(port)
