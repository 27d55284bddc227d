"""From a graph as built to an .air file."""

from __future__ import annotations

import hashlib
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gecore.errors import GeError
from gecore.frontends.air.attributes import write_attributes, write_descriptor
from gecore.frontends.air.schema import ModelDef
from gecore.frontends.built import editing
from gecore.frontends.built.prototypes import CONSTANT_OPERATORS, prototype_of
from gecore.ir.built import TensorData
from gecore.ir.graph import Graph, Node
from gecore.runtime.files import replace_atomically

WEIGHT_FOLDER = "air_weight"
INLINE_LIMIT = (2 << 30) - (128 << 20)  # a message must stay below 2 GiB, with room for the nodes
_SMALLEST_FILE = 1024

Overrides = Mapping[Node, Mapping[str, Any]]  # attributes to write in place of a node's own


def write_file(graph: Graph, path: str | os.PathLike[str]) -> None:
    """Weights that no single message can hold go into files beside it."""
    overrides = _write_weights(graph, Path(path).parent) if _weight_bytes(graph) > INLINE_LIMIT else {}
    encoded = to_message(graph, overrides=overrides).SerializeToString(deterministic=True)
    with replace_atomically(path) as file:
        file.write(encoded)


def to_bytes(graph: Graph) -> bytes:
    if _weight_bytes(graph) > INLINE_LIMIT:
        raise GeError(f"the weights of '{graph.name}' do not fit into one message of 2 GiB: save it to a file")
    return bytes(to_message(graph).SerializeToString(deterministic=True))


def digest(graph: Graph) -> str | None:
    """A hash of all that the graph holds; None if that includes other files."""
    if any(node.op == "FileConstant" for node in editing.all_nodes(graph)):
        return None
    hashed = hashlib.sha256(to_message(graph, weights=False).SerializeToString(deterministic=True))
    for node in editing.all_nodes(graph):
        for _, value in sorted(node.attrs.items()):
            for item in value if isinstance(value, tuple) else [value]:
                if isinstance(item, TensorData):
                    hashed.update(hashlib.sha256(item.data.data).digest())
    return hashed.hexdigest()


def _weights(graph: Graph) -> dict[Node, TensorData]:
    values = {node: node.attrs.get("value") for node in editing.all_nodes(graph) if node.op in CONSTANT_OPERATORS}
    return {node: value for node, value in values.items() if isinstance(value, TensorData)}


def _weight_bytes(graph: Graph) -> int:
    return sum(tensor.data.size for tensor in _weights(graph).values())


def _write_weights(graph: Graph, folder: Path) -> Overrides:
    try:
        (folder / WEIGHT_FOLDER).mkdir(exist_ok=True)
    except OSError as error:
        raise GeError(f"cannot make {folder / WEIGHT_FOLDER}: {error.strerror}") from None
    overrides = {}
    for node, tensor in _weights(graph).items():
        if tensor.data.size >= _SMALLEST_FILE:
            # Named by content, so that an older .air in this folder keeps its weights.
            location = f"{WEIGHT_FOLDER}/{hashlib.sha256(tensor.data.data).hexdigest()}"
            with replace_atomically(folder / location) as file:
                file.write(tensor.data.data)
            overrides[node] = {"value": TensorData(tensor.descriptor), "location": location, "length": tensor.data.size}
    return overrides


def to_message(graph: Graph, weights: bool = True, overrides: Overrides | None = None) -> Any:
    """The ModelDef."""
    model = ModelDef.FromString(graph.notes.undecoded_model)
    model.name = model.name or graph.name
    subgraphs = editing.all_subgraphs(graph)
    editing.check_subgraph_names(subgraphs)
    for each in (graph, *subgraphs):
        _write_graph(each, model.graph.add(), weights, overrides or {})
    return model


def _write_graph(graph: Graph, message: Any, weights: bool, overrides: Overrides) -> None:
    for name, count in Counter(node.name for node in graph).items():
        if count > 1:
            raise GeError(f"{count} nodes of '{graph.name}' are named '{name}', but a file tells nodes apart by name")
    message.MergeFromString(graph.notes.undecoded)
    message.name = graph.name
    message.input.extend(f"{node.name}:0" for node in editing.input_nodes(graph))
    if end := editing.net_output(graph):
        message.output.extend(map(editing.reference_to, end.operands))
    write_attributes(graph.notes.attrs, message.attr)
    for node in graph:
        _write_node(node, message.op.add(), weights, overrides.get(node, {}))


def _write_node(node: Node, message: Any, weights: bool, overrides: Mapping[str, Any]) -> None:
    message.MergeFromString(node.notes.undecoded)
    message.name, message.type = node.name, node.op
    message.input.extend([*map(editing.reference_to, node.inputs), *(f"{first.name}:-1" for first in node.notes.after)])
    message.subgraph_name.extend(subgraph.name for _, subgraph in editing.subgraph_slots(node))
    attrs = definition_tables(node.op)
    for side, ports, descriptors in (
        ("input", node.notes.inputs, message.input_desc),
        ("output", node.notes.outputs, message.output_desc),
    ):
        for port in ports:
            write_descriptor(port.descriptor, descriptors.add())
        if places := {port.name: place for place, port in enumerate(ports) if port.name}:
            attrs |= {f"_{side}_name_key": tuple(places), f"_{side}_name_value": tuple(places.values())}
    attrs |= {name: value for name, value in node.attrs.items() if not editing.holds_subgraphs(value)}
    write_attributes({**attrs, **overrides}, message.attr, weights)


def definition_tables(op: str) -> dict[str, Any]:
    """The attributes in which GE records an operator's prototype."""
    prototype = prototype_of(op)
    if prototype is None or op == "NetOutput":
        return {}
    tables: dict[str, tuple[object, ...]] = {
        "_opt_input": tuple(port.name for port in prototype.inputs if port.optional),
        "_ir_inputs_key": tuple(port.name for port in prototype.inputs),
        "_ir_inputs_value": tuple(2 if port.repeated else int(port.optional) for port in prototype.inputs),
        "_ir_outputs_key": tuple(port.name for port in prototype.outputs),
        "_ir_outputs_value": tuple(int(port.repeated) for port in prototype.outputs),
        "_ir_attr_names": tuple(attribute.name for attribute in prototype.attributes),
    }
    return {name: table for name, table in tables.items() if table}
