"""A handle on a node of a graph."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ge._arguments import Uncopyable, checked, integer
from ge.graph._attributes import get_from, set_in
from ge.graph.tensor_desc import TensorDesc
from gecore.errors import GeError
from gecore.frontends.built import editing
from gecore.frontends.built.prototypes import prototype_of
from gecore.ir import graph as ir
from gecore.ir.built import PortNotes

if TYPE_CHECKING:
    from ge.graph.graph import Graph


class Node(Uncopyable):
    """Comes from a graph. Each lookup gives a new handle on the same node."""

    _node: ir.Node

    def __init__(self) -> None:
        raise RuntimeError("a Node comes from a Graph: build one with ge.es.GraphBuilder, or from Operators")

    @staticmethod
    def _of(node: ir.Node) -> Node:
        handle = Node.__new__(Node)
        handle._node = node
        return handle

    @property
    def name(self) -> str:
        return self._node.name

    @property
    def type(self) -> str:
        return self._node.op

    def get_attr(self, key: str) -> Any:
        return get_from(self._node.attrs, key, f"node '{self.name}'")

    def set_attr(self, key: str, value: object) -> None:
        set_in(self._node.attrs, key, value)

    def has_attr(self, attr_name: str) -> bool:
        attrs = self._node.attrs
        return checked(attr_name, str, "attr_name") in attrs and not editing.holds_subgraphs(attrs[attr_name])

    def get_input_attr(self, attr_name: str, input_index: int) -> Any:
        return get_from(self._input(input_index).descriptor.attrs, attr_name, f"input {input_index} of '{self.name}'")

    def set_input_attr(self, attr_name: str, input_index: int, value: object) -> None:
        set_in(self._input(input_index).descriptor.attrs, attr_name, value)

    def get_output_attr(self, attr_name: str, output_index: int) -> Any:
        attrs = self._output(output_index).descriptor.attrs
        return get_from(attrs, attr_name, f"output {output_index} of '{self.name}'")

    def set_output_attr(self, attr_name: str, output_index: int, value: object) -> None:
        set_in(self._output(output_index).descriptor.attrs, attr_name, value)

    def get_inputs_size(self) -> int:
        """The number of input ports, without the optional ones that are not connected."""
        node, prototype = self._node, prototype_of(self.type)
        optional = [port.name for port in prototype.inputs if port.optional] if prototype else ()
        optional = node.attrs.get("_opt_input", optional)
        return sum(
            value is not None or port.name not in optional for value, port in zip(node.inputs, node.notes.inputs)
        )

    def get_outputs_size(self) -> int:
        return len(self._node.outputs)

    def get_input_desc(self, index: int) -> TensorDesc:
        """A copy: write it back with `update_input_desc`."""
        return TensorDesc._copy_of(self._input(index).descriptor)

    def get_output_desc(self, index: int) -> TensorDesc:
        """A copy: write it back with `update_output_desc`."""
        return TensorDesc._copy_of(self._output(index).descriptor)

    def update_input_desc(self, index: int, tensor_desc: TensorDesc) -> None:
        self._input(index).descriptor = checked(tensor_desc, TensorDesc, "tensor_desc")._descriptor.copy()

    def update_output_desc(self, index: int, tensor_desc: TensorDesc) -> None:
        self._output(index).descriptor = checked(tensor_desc, TensorDesc, "tensor_desc")._descriptor.copy()

    def get_in_data_nodes_and_port_indexes(self, in_index: int) -> tuple[Node, int]:
        """The node and the output port that feed this input."""
        self._input(in_index)
        if (value := self._node.inputs[in_index]) is None:
            raise GeError(f"input {in_index} of node '{self.name}' is not connected")
        node, port = editing.source_of(value)
        return Node._of(node), port

    def get_out_data_nodes_and_port_indexes(self, out_index: int) -> list[tuple[Node, int]]:
        """The nodes and their input ports that read this output."""
        return [(Node._of(reader), port) for reader, port in self._value(out_index).uses]

    def get_in_control_nodes(self) -> list[Node]:
        return list(map(Node._of, self._node.notes.after))

    def get_out_control_nodes(self) -> list[Node]:
        return list(map(Node._of, self._node.notes.before))

    def get_all_subgraphs(self) -> list[Graph]:
        """The subgraphs that this node runs."""
        from ge.graph.graph import Graph

        return list(map(Graph._of, self._node.subgraphs))

    def set_subgraph(self, name: str, subgraph: Graph | list[Graph]) -> None:
        """Sets a subgraph, or a dynamic one's list, by its declared name, such as "then_branch"."""
        from ge.graph.graph import Graph

        is_list = isinstance(subgraph, list | tuple)
        handles = subgraph if isinstance(subgraph, list | tuple) else [subgraph]
        graphs = tuple(checked(each, Graph, "subgraph")._graph for each in handles)
        if any(self._node.graph in (graph, *editing.all_subgraphs(graph)) for graph in graphs):
            raise GeError(f"node '{self.name}' cannot run a graph that it is part of")
        checked(name, str, "name")
        if (prototype := prototype_of(self.type)) and (name, is_list) not in (
            (each.name, each.depth) for each in prototype.subgraphs
        ):
            raise GeError(f"{self.type} has no {'list of subgraphs' if is_list else 'subgraph'} named '{name}'")
        self._node.attrs[name] = graphs if is_list else graphs[0]
        # Files list subgraphs without their roles, so they must stand in the declared order.
        for each in prototype.subgraphs if prototype else ():
            if each.name in self._node.attrs:
                self._node.attrs[each.name] = self._node.attrs.pop(each.name)

    def _input(self, index: int) -> PortNotes:
        return self._port("input", self._node.notes.inputs, index)

    def _output(self, index: int) -> PortNotes:
        return self._port("output", self._node.notes.outputs, index)

    def _value(self, index: int) -> ir.Value:
        self._output(index)
        return self._node.outputs[index]

    def _port(self, side: str, ports: list[PortNotes], index: int) -> PortNotes:
        if not 0 <= integer(index, f"the index of an {side}") < len(ports):
            raise GeError(f"node '{self.name}' ({self.type}) has no {side} {index}: it has {len(ports)}")
        return ports[index]
