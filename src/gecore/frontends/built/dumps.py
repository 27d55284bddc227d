"""A graph as built, as text: in GE's readable form, and as an ONNX model for viewers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from gecore.errors import GeError
from gecore.frontends.built import editing
from gecore.frontends.built.prototypes import prototype_of
from gecore.ir.built import Descriptor, TensorData
from gecore.ir.ge_enums import DataType
from gecore.ir.graph import Graph, Node, Value

_MOST_ELEMENTS = 6


def readable(graph: Graph) -> str:
    graphs = (graph, *editing.all_subgraphs(graph))
    return "\n".join("".join(f"{line}\n" for line in _graph_lines(each)) for each in graphs)


def _graph_lines(graph: Graph) -> Iterator[str]:
    names = {node.outputs[0]: node.name for node in graph if len(node.outputs) == 1}
    elements = [value for node in graph if len(node.outputs) > 1 for value in node.outputs]
    names |= {value: f"ret_{i}" if i else "ret" for i, value in enumerate(elements)}
    yield f'graph("{graph.name}"):'
    for node in graph:
        if node.op != "NetOutput":
            yield from _node_lines(node, names)
    if (end := editing.net_output(graph)) and (results := [f"%{names[value]}" for value in end.operands]):
        yield ""
        listed = results[0] if len(results) == 1 else ", ".join(f"output_{i}={y}" for i, y in enumerate(results))
        yield f"  return ({listed})"


def _node_lines(node: Node, names: dict[Value, str]) -> Iterator[str]:
    inputs = [f"{port}=%{names[value]}" for port, value in zip(_port_labels(node), node.inputs) if value]
    attrs = [f"{name}: %{subgraph.name}" for name, subgraph in editing.subgraph_slots(node)]
    for attribute in prototype.attributes if (prototype := prototype_of(node.op)) else ():
        if (value := node.attrs.get(attribute.name, "")) not in ("", ()):
            attrs.append(f"{attribute.name}: {_shown(value)}")
    parts = [f"inputs = ({', '.join(inputs)})"] * bool(inputs) + [f"attrs = {{{', '.join(attrs)}}}"] * bool(attrs)
    yield f"  %{node.name} : [#users={len(node.outputs)}] = Node[type={node.op}] ({', '.join(parts)})"
    for port, value in enumerate(node.outputs if len(node.outputs) > 1 else ()):
        yield f"  %{names[value]} : [#users={len(value.uses)}] = get_element[node=%{node.name}]({port})"


def _port_labels(node: Node) -> list[str]:
    labels = [f"_input_{i}" for i in range(len(node.inputs))]
    if prototype := prototype_of(node.op):
        try:
            groups = prototype.input_ports(node)
        except GeError:
            return labels  # a dump must also show a graph that cannot be compiled
        for port, group in zip(prototype.inputs, groups):
            for number, place in enumerate(group, 1 if node.op == "For" else 0):
                labels[place] = f"{port.name}_{number}" if port.repeated else port.name
    return labels


def _shown(value: object) -> str:
    if isinstance(value, tuple):
        return f"{{{', '.join(map(_shown, value))}}}"
    if isinstance(value, TensorData):
        return _shown_tensor(value)
    if isinstance(value, DataType):
        return value.name
    if isinstance(value, int):
        return str(value).lower()
    return f"{value:.6f}" if isinstance(value, float) else f'"{value}"' if isinstance(value, str) else "<not_supported>"


def _shown_tensor(tensor: TensorData) -> str:
    if not tensor.data.size:
        return "<empty>"
    try:
        flat = tensor.array.reshape(-1)
    except GeError:
        return "<not_supported>"
    if flat.dtype.kind == "c":
        return "<not_supported>"
    pieces = [flat] if flat.size <= _MOST_ELEMENTS else [flat[: _MOST_ELEMENTS // 2], flat[-_MOST_ELEMENTS // 2 :]]
    return f"[{' ... '.join(' '.join(map(_shown, piece.tolist())) for piece in pieces)}]"


def as_onnx(graph: Graph) -> Any:
    """An onnx.ModelProto whose nodes are GE's operators, without weights. Control edges are inputs named "node:-1"."""
    from onnx import helper

    def convert(each: Graph) -> Any:
        nodes = []
        for node in each:
            inputs = [editing.reference_to(value) for value in node.inputs]
            inputs += [f"{first.name}:-1" for first in node.notes.after]
            outputs = [f"{node.name}:{port}" for port in [*range(len(node.outputs)), *[-1] * bool(node.notes.before)]]
            attrs = {k: _onnx_value(value) for k, value in node.attrs.items() if not editing.holds_subgraphs(value)}
            for name, inner in editing.subgraph_slots(node):
                attrs[name] = convert(inner) if isinstance(inner, Graph) else inner.name
            for side, ports in (("input", node.notes.inputs), ("output", node.notes.outputs)):
                attrs |= {f"{side}_desc:{i}": _summary(port.descriptor) for i, port in enumerate(ports)}
            nodes.append(helper.make_node(f"ge:{node.op}", inputs, outputs, node.name))
            nodes[-1].attribute.extend(helper.make_attribute(name, value) for name, value in attrs.items())
        return helper.make_graph(nodes, each.name, [], [])

    return helper.make_model(convert(graph), producer_name="graph-engine")


def _onnx_value(value: object) -> Any:
    if isinstance(value, TensorData):
        return _summary(value.descriptor)
    if isinstance(value, str):
        return value.encode(errors="replace")
    items = value if isinstance(value, tuple) else (value,)
    return value if items and type(items[0]) in (int, float) else _shown(value).encode(errors="replace")


def _summary(descriptor: Descriptor) -> str:
    return f"{descriptor.data_type.name} {list(descriptor.shape)} {descriptor.format.name.removeprefix('FORMAT_')}"
