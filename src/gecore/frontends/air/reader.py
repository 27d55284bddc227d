"""From an .air file to a graph as built."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from gecore import limits
from gecore.errors import GeError
from gecore.frontends.air.attributes import read_attributes, read_descriptor, remainder
from gecore.frontends.air.schema import ModelDef
from gecore.frontends.air.writer import definition_tables
from gecore.frontends.built import editing
from gecore.frontends.built.prototypes import CONSTANT_OPERATORS, INPUT_OPERATORS, prototype_of
from gecore.frontends.built.translation import check_expansion
from gecore.ir.built import MissingSubgraph, PortNotes, TensorData
from gecore.ir.graph import Graph, Level, Node, Value

_FIRST_TAGS = (b"\x0a", b"\x10", b"\x1a", b"\x3a")  # of a ModelDef's fields up to `graph`; an ONNX model starts with 08


def is_air(source: str | bytes) -> bool:
    """Whether a path is named .air, or the file or the bytes decode as a model with nodes."""
    if isinstance(source, str):
        if source.endswith(".air") or not os.path.isfile(source):  # looking into a pipe would consume it
            return source.endswith(".air")
        try:
            with open(source, "rb") as file:
                source = start + file.read() if (start := file.read(1)) in _FIRST_TAGS else b""
        except OSError:
            return False  # whoever reads the file next reports why
    try:
        return source[:1] in _FIRST_TAGS and any(graph.op for graph in ModelDef.FromString(source).graph)
    except DecodeError:
        return False


def read_file(path: str | os.PathLike[str]) -> Graph:
    try:
        data = Path(path).read_bytes()
    except (OSError, ValueError) as error:
        raise GeError(f"cannot read '{os.fspath(path)}': {getattr(error, 'strerror', error)}") from None
    return read_bytes(data, f"'{os.fspath(path)}'", Path(path).absolute().parent)


def read_bytes(data: bytes, label: str = "the data", folder: Path | None = None) -> Graph:
    """`folder` is where the file lay: large weights are in files beside it."""
    try:
        model = ModelDef.FromString(data)
    except DecodeError:
        raise GeError(f"{label} is not an .air model, or is cut short or damaged ({len(data)} bytes)") from None
    if not model.graph:
        raise GeError(f"{label} is not an .air model: it {'holds no graph' if data else 'is empty'}")
    try:
        root, *subgraphs = (_read_graph(message, folder) for message in model.graph)
        _link_subgraphs(root, subgraphs)
    except GeError as error:
        raise GeError(f"cannot load {label}: {error}") from None
    root.notes.undecoded_model = remainder(model, "graph", *(["name"] if model.name == root.name else []))
    return root


def _read_graph(message: Any, folder: Path | None) -> Graph:
    graph = Graph(message.name, Level.BUILT)
    graph.notes.attrs, graph.notes.folder = read_attributes(message.attr), str(folder or "")
    nodes: dict[str, Node] = {}
    edges = [list(op.input) for op in message.op]
    for op in message.op:
        if op.name in nodes:
            raise GeError(f"two nodes of '{graph.name}' are named '{op.name}'")
        node = graph.insert(_read_node(op))
        nodes[node.name] = node
        graph.notes.weight_files += _read_external_weight(node, folder)
    for node, references in zip(nodes.values(), edges):
        _connect(node, references, nodes)

    # A file may give its inputs and outputs only in these lists.
    for index, reference in enumerate(message.input):
        listed = nodes.get(reference.rpartition(":")[0])
        if index and listed is not None and listed.op in INPUT_OPERATORS:  # 0 is the default
            listed.attrs.setdefault("index", index)
    if message.output and editing.net_output(graph) is None:
        editing.set_outputs(graph, [_value_at(each, nodes, "an output of the graph") for each in message.output])
    graph.notes.undecoded = remainder(message, "name", "input", "output", "op", "attr")
    return graph


def _read_node(message: Any) -> Node:
    attrs = read_attributes(message.attr)
    for name, table in definition_tables(message.type).items():
        if attrs.get(name) == table:
            del attrs[name]
    count = max(len(message.input_desc), sum(not reference.endswith(":-1") for reference in message.input))
    inputs = _read_ports("input", message.input_desc, count, attrs)
    outputs = _read_ports("output", message.output_desc, len(message.output_desc), attrs)
    attrs |= _subgraph_attributes(message.type, list(map(MissingSubgraph, message.subgraph_name)))
    node = Node(message.type, [None] * len(inputs), [None] * len(outputs), attrs, message.name)
    node.notes.inputs, node.notes.outputs = inputs, outputs
    node.notes.undecoded = remainder(
        message, "name", "type", "input", "attr", "input_desc", "output_desc", "subgraph_name"
    )
    return node


def _read_ports(side: str, descriptors: Any, count: int, attrs: dict[str, Any]) -> list[PortNotes]:
    ports = [PortNotes("", read_descriptor(each)) for each in descriptors]
    ports += [PortNotes("") for _ in range(count - len(ports))]
    names, places = attrs.get(f"_{side}_name_key"), attrs.get(f"_{side}_name_value")
    if not (isinstance(names, tuple) and isinstance(places, tuple) and len(names) == len(set(places))):
        return ports
    if all(isinstance(name, str) for name in names) and all(type(i) is int and 0 <= i < count for i in places):
        del attrs[f"_{side}_name_key"], attrs[f"_{side}_name_value"]
        for name, place in zip(names, places):
            ports[place].name = name
    return ports


def _subgraph_attributes(op: str, subgraphs: list[MissingSubgraph]) -> dict[str, Any]:
    declared = prototype.subgraphs if (prototype := prototype_of(op)) else ()
    if subgraphs and [each.depth for each in declared] == [1]:
        return {declared[0].name: tuple(subgraphs)}
    return {declared[i].name if i < len(declared) else f"_graph_{i}": each for i, each in enumerate(subgraphs)}


def _connect(node: Node, references: list[str], nodes: dict[str, Node]) -> None:
    for port, reference in enumerate(each for each in references if not each.endswith(":-1")):
        if reference:
            node.set_input(port, _value_at(reference, nodes, f"input {port} of node '{node.name}'"))
    for name in (each.removesuffix(":-1") for each in references if each.endswith(":-1")):
        if name not in nodes:
            raise GeError(f"node '{node.name}' has a control edge from '{name}', which is no node of its graph")
        editing.add_control_edge(nodes[name], node)


def _value_at(reference: str, nodes: dict[str, Node], role: str) -> Value:
    name, _, port = reference.rpartition(":")
    if name not in nodes or not (port.isdecimal() and len(port) < 10 and int(port) < len(nodes[name].outputs)):
        raise GeError(f"{role} is '{reference}', which is no output of a node of its graph")
    return nodes[name].outputs[int(port)]


def _link_subgraphs(root: Graph, subgraphs: list[Graph]) -> None:
    editing.check_subgraph_names(subgraphs)
    by_name = {graph.name: graph for graph in subgraphs}
    used: set[Graph] = set()
    linked: set[Graph] = set()

    def link(graph: Graph, around: tuple[Graph, ...]) -> None:
        if graph in around:
            raise GeError(f"the subgraph '{graph.name}' contains itself")
        limits.check_nesting(len(around))
        if graph not in linked:
            linked.add(graph)
            for node in graph:
                editing.swap_subgraphs(node, lambda missing: by_name.get(missing.name, missing))
                for inner in node.subgraphs:
                    used.add(inner)
                    link(inner, (*around, graph))

    for graph in (root, *subgraphs):
        link(graph, ())
    for graph in (root, *(graph for graph in subgraphs if graph not in used)):
        check_expansion(graph)
    root.notes.spare_subgraphs = [graph for graph in subgraphs if graph not in used]


def _read_external_weight(node: Node, folder: Path | None) -> tuple[str, ...]:
    """Gives the location that it has read, if any."""
    value, location, length = (node.attrs.get(name) for name in ("value", "location", "length"))
    is_emptied = node.op in CONSTANT_OPERATORS and isinstance(value, TensorData) and not value.data.size
    if not (is_emptied and isinstance(value, TensorData) and isinstance(location, str) and isinstance(length, int)):
        return ()
    about = f"the weights of node '{node.name}' are in '{location}'"
    if folder is None:
        raise GeError(f"{about}, beside the .air file: load that by its path")
    if os.path.isabs(location) or ".." in Path(location).parts:
        raise GeError(f"{about}, which is outside the model's folder")
    try:
        data = np.memmap(folder / location, np.uint8, "r", shape=(length,))
    except (OSError, ValueError, OverflowError) as error:
        raise GeError(f"{about}, which cannot give {length} bytes: {getattr(error, 'strerror', error)}") from None
    node.attrs["value"] = TensorData(value.descriptor, np.asarray(data))
    del node.attrs["location"], node.attrs["length"]
    return (location,)
