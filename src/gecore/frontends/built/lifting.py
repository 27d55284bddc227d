"""From any front end's typed graph to a graph as built, which users can edit and save. `translate` is the way back.

Nothing is lost on the way there and back, and no weight is copied.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from gecore.errors import GeError
from gecore.frontends.built import editing, exact
from gecore.frontends.built.formats import describe_formats
from gecore.frontends.built.prototypes import Prototype, node_with_ports, port_names, prototype_of
from gecore.ir.built import Descriptor, PortNotes
from gecore.ir.graph import Graph, Level, Node, Value
from gecore.ops.declaration import OPERATORS
from gecore.ops.inference import unused_serials

STREAM_LABEL = "_user_stream_label"


def to_built(typed: Graph, stream_labels: Mapping[str, str] | None = None) -> Graph:
    """A new graph in which every port is described. Nodes that nothing needs are left out."""
    built = _Lifter(stream_labels or {}).lift(typed, None)
    if first := next(unused_serials(typed)):
        built.notes.attrs[exact.FIRST_SERIAL] = first
    return built


class UniqueNames:
    """Hands out each name once. A name that is taken gets a number."""

    def __init__(self) -> None:
        self._serials: dict[str, int] = {}

    def take(self, wanted: str) -> str:
        name = wanted
        while name in self._serials:
            self._serials[wanted] += 1
            name = f"{wanted}_{self._serials[wanted]}"
        self._serials[name] = 0
        return name


@dataclass
class _Lifter:
    stream_labels: Mapping[str, str]
    node_names: UniqueNames = field(default_factory=UniqueNames)
    graph_names: UniqueNames = field(default_factory=UniqueNames)

    def lift(self, typed: Graph, owner: Node | None) -> Graph:
        built, values = Graph(self.graph_names.take(typed.name), Level.BUILT), dict[Value, Value]()
        for index, x in enumerate(typed.inputs):
            values[x] = built.insert(self._input(typed, index, owner)).output
        nodes = _needed_nodes(typed)
        names = self._names(nodes)
        targets = []
        for node in nodes:
            twin = built.insert(self._operator(node, names[node]))
            for port, operand in enumerate(node.inputs):
                twin.set_input(port, operand and values[operand])
            values.update(zip(node.outputs, twin.outputs))
            targets += [twin] * _has_effect(node)
        editing.set_outputs(built, [values[y] for y in typed.outputs])
        editing.set_targets(built, targets)
        end = editing.ensure_net_output(built)
        end.name = self.node_names.take(end.name)
        if typed.output_names:
            end.attrs[exact.OUTPUT_NAMES] = tuple(typed.output_names)
        exact.write_requirements(typed, built)
        return built

    def _names(self, nodes: list[Node]) -> dict[Node, str]:
        """Of the nodes that stand for one of the source, the last has its name, since that gives its result."""
        last = {node.name: node for node in nodes if node.name}
        names = {node: self.node_names.take(name) for name, node in last.items()}
        for node in nodes:
            if node not in names:
                kind = node.op.rpartition("::")[2]
                names[node] = self.node_names.take(f"{node.name}_{kind}" if node.name else kind)
        return names

    def _input(self, typed: Graph, index: int, owner: Node | None) -> Node:
        x = typed.inputs[index]
        node = node_with_ports("Data", self.node_names.take(x.name or f"{typed.name}_input"), ["x"], ["y"])
        node.attrs["index"] = index
        for port in (*node.notes.inputs, *node.notes.outputs):
            port.descriptor = exact.descriptor_for(x.type, exactly=True)
        if x.name in typed.defaults:
            node.attrs[exact.DEFAULT] = exact.tensor_for(typed.defaults[x.name])
        back = len(typed.inputs) - index
        operand = owner.inputs[-back] if owner and back <= len(owner.inputs) else None
        if operand is not None and operand.type == x.type:
            node.attrs |= {exact.OPERAND_FROM_END: back, exact.IS_KNOWN: x.known is not None}
        return node

    def _operator(self, node: Node, name: str) -> Node:
        prototype = prototype_of(node.op)
        if prototype is None:
            raise GeError(f"node '{node.name}' ({node.op}): this operator is not supported")
        twin = node_with_ports(node.op, name, _input_names(node, prototype), _output_names(node, prototype))
        twin.attrs = exact.built_attributes(node, prototype)
        for each in prototype.subgraphs:
            held = node.attrs[each.name]
            twin.attrs[each.name] = tuple(self.lift(g, node) for g in held) if each.depth else self.lift(held, node)
        if name != node.name:
            twin.attrs[exact.SOURCE_NAME] = node.name
        if label := self.stream_labels.get(node.name):
            twin.attrs[STREAM_LABEL] = label
        for port, x in zip(twin.notes.inputs, node.inputs):
            port.descriptor = Descriptor() if x is None else exact.descriptor_for(x.type)
        for port, y in zip(twin.notes.outputs, node.outputs):
            _describe_output(port, y)
        describe_formats(twin)
        return twin


def _describe_output(port: PortNotes, y: Value) -> None:
    port.descriptor = exact.descriptor_for(y.type)
    if y.name:
        port.descriptor.attrs[exact.TENSOR_NAME] = y.name


def _has_effect(node: Node) -> bool:
    """Whether the node must stay although nothing reads it. Outside GE's domain, it may check data or call Python."""
    return (not any(y.uses for y in node.outputs) and (not node.outputs or "::" in node.op)) or bool(node.bound_symbols)


def _needed_nodes(graph: Graph) -> list[Node]:
    needed = {graph.end}
    for node in reversed(graph):
        if _has_effect(node) or any(reader in needed for y in node.outputs for reader, _ in y.uses):
            needed.add(node)
    return [node for node in graph if node in needed]


def _input_names(node: Node, prototype: Prototype) -> list[str]:
    groups = zip(prototype.inputs, OPERATORS[node.op].arguments(node.inputs))
    return [name for port, group in groups for name in port_names(port, len(group) if port.repeated else 1)]


def _output_names(node: Node, prototype: Prototype) -> list[str]:
    repeats = len(node.outputs) - len(prototype.updates) - len(prototype.outputs) + 1
    names = [name for port in prototype.outputs for name in port_names(port, repeats)]
    return [names[i] if i < len(names) else f"output_{i}" for i in range(len(node.outputs))]
