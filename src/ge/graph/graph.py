"""A handle on a graph: the methods of GE's Python Graph, and those of its C++ one in snake_case."""

from __future__ import annotations

import enum
import os
from collections.abc import Sequence
from typing import Any, Self, TextIO

from google.protobuf import text_format

from ge._arguments import Uncopyable, checked, integer, items, list_of, path
from ge.graph._attributes import get_from, set_in
from ge.graph.node import Node
from ge.graph.operator import Operator, output_of
from gecore.errors import GeError
from gecore.frontends.air import reader, writer
from gecore.frontends.built import dumps, editing
from gecore.frontends.built.prototypes import INPUT_OPERATORS
from gecore.inspection.dump_files import write_dump
from gecore.ir import graph as ir

Output = Node | tuple[Node, int | str | Sequence[int]]


class DumpFormat(enum.Enum):
    kOnnx = 0
    kTxt = 1
    kReadable = 2


_FILE_KINDS = {DumpFormat.kOnnx: "onnx", DumpFormat.kTxt: "proto", DumpFormat.kReadable: "readable"}


class Graph(Uncopyable):
    """Nodes, edges and subgraphs. Nothing is inferred or checked before it is compiled."""

    def __init__(self, name: str = "graph") -> None:
        self._graph = ir.Graph(checked(name, str, "name"), ir.Level.BUILT)
        self._is_valid = False
        self._is_taken = False  # whether a builder has made it a subgraph
        self._id = 0  # in a session
        self._operators: dict[str, ir.Node] = {}  # from `add_op`

    @classmethod
    def _of(cls, graph: ir.Graph) -> Graph:
        handle = cls()
        handle._become(graph)
        return handle

    def _become(self, graph: ir.Graph) -> None:
        self._graph, self._is_valid, self._operators = graph, True, {}

    @property
    def name(self) -> str:
        return self._graph.name

    def get_name(self) -> str:
        return self.name

    def get_attr(self, key: str) -> Any:
        return get_from(self._graph.notes.attrs, key, f"the graph '{self.name}'")

    def set_attr(self, key: str, value: object) -> None:
        set_in(self._graph.notes.attrs, key, value)

    def is_valid(self) -> bool:
        """Whether the graph has been built, loaded, given a node, or declared valid."""
        return self._is_valid

    def set_valid(self) -> None:
        self._is_valid = True

    def copy_from(self, src_graph: Graph) -> None:
        """Replaces the contents by a deep copy. The graph keeps its own name, if it has one."""
        copy = editing.copy_graph(checked(src_graph, Graph, "src_graph")._graph)
        copy.name = self.name or copy.name
        self._become(copy)

    # Finding

    def get_direct_nodes(self) -> list[Node]:
        """In the order of their creation."""
        return list(map(Node._of, self._graph))

    get_direct_node = get_direct_nodes

    def get_all_nodes(self) -> list[Node]:
        """With those of the subgraphs."""
        return list(map(Node._of, editing.all_nodes(self._graph)))

    def find_node_by_name(self, name: str) -> Node:
        """Of the graph itself, or else of a subgraph."""
        checked(name, str, "name")
        for node in editing.all_nodes(self._graph):
            if node.name == name:
                return Node._of(node)
        raise GeError(f"the graph '{self.name}' has no node named '{name}'")

    def find_op_by_name(self, name: str) -> Operator:
        """Among the graph's own nodes and the operators from `add_op`."""
        if (node := self._named().get(checked(name, str, "name"))) is None:
            raise GeError(f"the graph '{self.name}' has no operator named '{name}'")
        return Operator._of(node)

    def find_op_by_type(self, type: str) -> list[Operator]:
        """In the order of their names."""
        checked(type, str, "type")
        return [Operator._of(node) for _, node in sorted(self._named().items()) if node.op == type]

    def get_all_op_name(self) -> list[str]:
        return sorted(self._named())

    def _named(self) -> dict[str, ir.Node]:
        return self._operators | {node.name: node for node in self._graph}

    # Nodes, inputs and outputs

    def add_op(self, op: Operator) -> None:
        """Lets `find_op_*` find an operator. It does not become a node."""
        node = checked(op, Operator, "op")._node
        if node.name in self._operators or self._named().get(node.name, node) is not node:
            raise GeError(f"the graph '{self.name}' already has an operator named '{node.name}'")
        self._operators[node.name] = node

    def add_node_by_op(self, op: Operator) -> Node:
        """Adds an operator that is not connected yet."""
        node = checked(op, Operator, "op")._node
        if editing.predecessors(node) or editing.successors(node):
            raise GeError(f"'{node.name}' is connected to other operators: add them all with set_inputs")
        self._adopt([node])
        return Node._of(node)

    def set_inputs(self, inputs: Sequence[Operator]) -> Self:
        """Adds these operators and all that are connected to them. Data nodes are numbered in this order."""
        nodes = [op._node for op in list_of(inputs, Operator, "inputs")]
        if not nodes or any(self._graph):
            raise GeError("set_inputs takes one or more operators, and can be called only once, on an empty graph")
        for node in nodes:
            if node.inputs and node.op not in (*INPUT_OPERATORS, "Variable"):
                raise GeError(f"'{node.name}' ({node.op}) reads other operators, so it cannot be an input")
        connected = editing.reachable(nodes, lambda node: [*editing.predecessors(node), *editing.successors(node)])
        self._adopt(editing.running_order(connected))
        for index, node in enumerate(node for node in connected if node.op in INPUT_OPERATORS):
            node.attrs["index"] = index
        return self

    @classmethod
    def construct_from_inputs(cls, inputs: Sequence[Operator], name: str = "graph") -> Graph | None:
        """A new graph after `set_inputs`, or None if there are no inputs."""
        return cls(name).set_inputs(inputs) if items(inputs, "inputs") else None

    def _adopt(self, nodes: Sequence[ir.Node]) -> None:
        names = self._named()
        for node in nodes:
            if node.graph is not None:
                raise GeError(f"'{node.name}' is already a node of the graph '{node.graph.name}'")
            if names.setdefault(node.name, node) is not node:
                raise GeError(f"the graph '{self.name}' would have two nodes named '{node.name}'")
        for node in nodes:
            self._graph.insert(node)
        self._is_valid = True

    def set_outputs(self, outputs: Sequence[Output]) -> Self:
        """Each is a node, for all its outputs, or a node with an output's index or name, or a list of indexes."""
        values: list[ir.Value] = []
        for output in items(outputs, "outputs"):
            node, ports = output if isinstance(output, tuple) and len(output) == 2 else (output, "")
            everything = range(len(self._own(node, "each output").outputs))
            chosen = ports if isinstance(ports, list | tuple) else [] if ports == "" else [ports]
            values += [output_of(checked(node, Node, "each output"), port) for port in chosen or everything]
        editing.set_outputs(self._graph, values)
        return self

    def set_targets(self, targets: Sequence[Node]) -> Self:
        """Nodes that run although no output needs them. They replace the control edges into NetOutput."""
        editing.set_targets(self._graph, [self._own(node, "each target") for node in items(targets, "targets")])
        return self

    def set_need_iteration(self, need_iteration: bool) -> None:
        """Makes one run repeat the graph as often as the variable "npu_runconfig/iterations_per_loop" says."""
        self._graph.notes.attrs[editing.NEED_ITERATION] = checked(need_iteration, bool, "need_iteration")

    def remove_node(self, node: Node, contain_subgraph: bool = False) -> None:
        """Removes it with its edges, and joins nothing. With `contain_subgraph`, it may be a subgraph's node."""
        inside = checked(node, Node, "node")._node
        if not (contain_subgraph and inside.graph in editing.all_subgraphs(self._graph)):
            self._own(node, "node")
        editing.remove_node(inside)
        self._operators.pop(inside.name, None)

    def _own(self, node: object, role: str) -> ir.Node:
        inside = checked(node, Node, role)._node
        if inside.graph is not self._graph:
            raise GeError(f"'{inside.name}' is not a node of the graph '{self.name}'")
        return inside

    # Edges

    def add_data_edge(self, src_node: Node, src_port_index: int, dst_node: Node, dst_port_index: int) -> None:
        _, reader = self._ends(src_node, dst_node)
        value = src_node._value(src_port_index)
        dst_node._input(dst_port_index)
        if reader.inputs[dst_port_index] is not None:
            raise GeError(f"input {dst_port_index} of '{reader.name}' is already connected: remove that edge first")
        reader.set_input(int(dst_port_index), value)

    def add_control_edge(self, src_node: Node, dst_node: Node) -> None:
        """`dst_node` runs after `src_node`, which therefore runs whenever it does."""
        editing.add_control_edge(*self._ends(src_node, dst_node))

    def remove_edge(self, src_node: Node, src_port_index: int, dst_node: Node, dst_port_index: int) -> None:
        """The ports -1 and -1 mean the control edge."""
        first, then = self._ends(src_node, dst_node)
        if integer(src_port_index, "src_port_index") == integer(dst_port_index, "dst_port_index") == -1:
            if first not in then.notes.after:
                raise GeError(f"there is no control edge from '{first.name}' to '{then.name}'")
            editing.remove_control_edge(first, then)
        elif (then, dst_port_index) in src_node._value(src_port_index).uses:
            then.set_input(dst_port_index, None)
        else:
            raise GeError(f"there is no edge from {first.name}:{src_port_index} to {then.name}:{dst_port_index}")

    def _ends(self, src_node: Node, dst_node: Node) -> tuple[ir.Node, ir.Node]:
        first, then = checked(src_node, Node, "src_node")._node, checked(dst_node, Node, "dst_node")._node
        if first.graph is not then.graph or not (
            first.graph is self._graph or first.graph in editing.all_subgraphs(self._graph)
        ):
            raise GeError(f"'{first.name}' and '{then.name}' are not both nodes of '{self.name}', or of one subgraph")
        return first, then

    # Subgraphs

    def get_all_subgraphs(self) -> list[Graph]:
        """With the nested ones."""
        return list(map(Graph._of, editing.all_subgraphs(self._graph)))

    def get_subgraph(self, name: str) -> Graph | None:
        checked(name, str, "name")
        return next((graph for graph in self.get_all_subgraphs() if graph.name == name), None)

    def add_subgraph(self, subgraph: Graph) -> None:
        """If a subgraph of this name was removed, this one takes its place."""
        editing.add_subgraph(self._graph, checked(subgraph, Graph, "subgraph")._graph)

    def remove_subgraph(self, name: str) -> None:
        editing.remove_subgraph(self._graph, checked(name, str, "name"))

    get_sub_graph, add_sub_graph = get_subgraph, add_subgraph

    # Saving, loading and showing

    def save_to_air(self, file_path: str | os.PathLike[str]) -> None:
        writer.write_file(self._graph, path(file_path, "file_path"))

    def load_from_air(self, file_path: str | os.PathLike[str]) -> None:
        """Replaces the contents and the name."""
        self._become(reader.read_file(path(file_path, "file_path")))

    def save_to_mem(self) -> bytes:
        """The bytes of an .air file."""
        return writer.to_bytes(self._graph)

    def load_from_mem(self, data: bytes | bytearray | memoryview) -> None:
        """Replaces the contents and the name."""
        if not isinstance(data, bytes | bytearray | memoryview):
            raise TypeError(f"data must be bytes, not {type(data).__name__}")
        self._become(reader.read_bytes(bytes(data)))

    save_to_file, load_from_file, load_from_serialized_model_array = save_to_air, load_from_air, load_from_mem

    def dump_to_stream(self, format: DumpFormat = DumpFormat.kReadable) -> str:
        """The graph as text, without its weights."""
        if checked(format, DumpFormat, "format") is DumpFormat.kReadable:
            return dumps.readable(self._graph)
        is_onnx = format is DumpFormat.kOnnx
        message = dumps.as_onnx(self._graph) if is_onnx else writer.to_message(self._graph, weights=False)
        return text_format.MessageToString(message)

    def dump(self, format: DumpFormat, stream: TextIO) -> None:
        stream.write(self.dump_to_stream(format))

    def dump_to_file(self, format: DumpFormat = DumpFormat.kReadable, suffix: str = "") -> None:
        """Writes into the working directory, or where NPU_COLLECT_PATH, DUMP_GRAPH_PATH or ASCEND_WORK_PATH says."""
        write_dump(self.dump_to_stream(format), _FILE_KINDS[format], self._id, checked(suffix, str, "suffix"))

    def __str__(self) -> str:
        return self.dump_to_stream()
