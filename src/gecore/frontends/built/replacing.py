"""Replacing a part of a graph as built by another graph."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from gecore.errors import GeError
from gecore.frontends.built import editing, exact
from gecore.frontends.built.lifting import UniqueNames
from gecore.frontends.built.nodes import needed_nodes, results_of
from gecore.frontends.built.prototypes import INPUT_OPERATORS
from gecore.ir.built import Descriptor
from gecore.ir.ge_enums import Format
from gecore.ir.graph import Graph, Node, Value

# They say where or how a node runs, so what stands in for the node needs them too.
SCOPE_ATTRIBUTES = (
    *("_user_stream_label", "_stream_label", "_super_kernel_scope", "_super_kernel_options"),
    *("_op_aicore_num", "_op_vectorcore_num", "_deterministic", "_deterministic_level"),
)
MADE_BY = "pass_name"  # the attribute that lists the passes that have made a node


@dataclass
class Region:
    """Nodes of one graph, and the tensors that enter and leave them."""

    nodes: list[Node]
    inputs: Sequence[Value | None]  # None for one that no node reads
    outputs: Sequence[Value]

    @staticmethod
    def around(node: Node) -> Region:
        return Region([node], list(dict.fromkeys(node.operands)), list(node.outputs))

    @staticmethod
    def between(inputs: Sequence[Value | None], outputs: Sequence[Value]) -> Region:
        """All that lies backwards from the outputs, short of the inputs."""

        def sources(node: Node) -> list[Node]:
            return [editing.source_of(x)[0] for x in node.operands if x not in inputs]

        return Region(editing.reachable((editing.source_of(y)[0] for y in outputs), sources), inputs, outputs)

    @property
    def root(self) -> Node:
        """The node that gives the first output, and by whose name the region goes."""
        return editing.source_of(self.outputs[0])[0] if self.outputs else self.nodes[0]

    def leak(self) -> Node | None:
        """A node that gives none of the outputs, and is read from outside all the same."""
        inside, last = set(self.nodes), {y.producer for y in self.outputs}
        for node in self.nodes:
            if node not in last and any(reader not in inside for y in node.outputs for reader, _ in y.uses):
                return node
        return None


def names_in(graph: Graph) -> UniqueNames:
    """The names that new nodes and subgraphs must avoid."""
    names = UniqueNames()
    for node in editing.all_nodes(graph):
        names.take(node.name)
    for subgraph in editing.all_subgraphs(graph):
        names.take(subgraph.name)
    return names


def would_form_cycle(nodes: Collection[Node]) -> bool:
    """Whether a path leaves the nodes and comes back, so that they cannot become one."""
    inside = set(nodes)
    sinks = {node for node in nodes if inside.isdisjoint(editing.successors(node))}
    leaving = {node for node in nodes if not inside.issuperset(editing.successors(node))}
    if len(sinks) == 1 and leaving <= sinks:  # all lead to this one, so there would be a cycle already
        return False
    outside = [other for node in leaving for other in editing.successors(node) if other not in inside]
    return not inside.isdisjoint(editing.reachable(outside, editing.successors))


def shared_scope(nodes: Sequence[Node]) -> dict[str, Any]:
    """The scope attributes of any of the nodes. Raises GeError where two of them disagree."""
    holders: dict[str, Node] = {}
    for node in nodes:
        for key in SCOPE_ATTRIBUTES:
            if key in node.attrs and (first := holders.setdefault(key, node)).attrs[key] != node.attrs[key]:
                raise GeError(
                    f"'{first.name}' has {key}={first.attrs[key]!r}, but '{node.name}' has {node.attrs[key]!r}"
                )
    return {key: node.attrs[key] for key, node in holders.items()}


def check_fusable(nodes: Sequence[Node]) -> None:
    """Raises GeError with the reason why the nodes cannot become one."""
    if not nodes:
        raise GeError("there are no nodes")
    if nodes[0].graph is None or any(node.graph is not nodes[0].graph for node in nodes):
        raise GeError("the nodes belong to different graphs, or to none")
    if would_form_cycle(nodes):
        raise GeError("merging the nodes would form a cycle")
    shared_scope(nodes)


def mark_made_by(name: str, old: Sequence[Node], new: Sequence[Node]) -> None:
    earlier = [each for node in old if isinstance(held := node.attrs.get(MADE_BY), tuple) for each in held]
    for node in new:
        node.attrs[MADE_BY] = tuple(dict.fromkeys([*earlier, name]))


def replace(region: Region, replacement: Graph, names: UniqueNames) -> list[Node]:
    """Put a copy of the replacement in the place of a region that can be fused, and give the new nodes.

    Raises GeError, and changes nothing, if the two do not fit.
    """
    graph, root, scope = region.root.graph, region.root, shared_scope(region.nodes)
    assert graph is not None
    copy = editing.copy_graph(replacement)
    inputs, results = editing.input_nodes(copy), results_of(copy)
    for role, given, needed in (("inputs", inputs, region.inputs), ("outputs", results, region.outputs)):
        if len(given) != len(needed):
            raise GeError(f"the replacement has {len(given)} {role}, but what it replaces has {len(needed)}")
    added = [node for node in editing.running_order(needed_nodes(copy, results)) if node not in inputs]
    for place, (data, x) in enumerate(zip(inputs, region.inputs)):
        if x is None and data.outputs[0].uses:
            raise GeError(f"the replacement reads input {place}, which stands for no tensor")
    targets = [node for node in editing.ensure_net_output(copy).notes.after if node in added]

    sources = {data.outputs[0]: x for data, x in zip(inputs, region.inputs) if x is not None}
    inside, kept = set(region.nodes), set(added)
    readers = [[use for use in y.uses if use[0] not in inside] for y in region.outputs]
    for node in [node for node in copy if node not in kept and node not in inputs]:
        editing.remove_node(node)
    for data in inputs:
        _connect_input(data, sources.get(data.outputs[0]), inside)
    for inner in editing.all_subgraphs(copy):
        inner.name = names.take(inner.name)
    for node in added:
        graph.insert(node, root)
        if node.op != "Variable":  # which is known by its name
            node.name = names.take(f"{exact.source_name(root)}_{node.name}")
            node.attrs[exact.SOURCE_NAME] = exact.source_name(root)
        node.attrs = scope | node.attrs
    for old, result, uses in zip(region.outputs, results, readers):
        _redirect(old, sources.get(result, result), uses, is_new=result not in sources)
    for node in targets:
        editing.add_control_edge(node, editing.ensure_net_output(graph))
    _inherit_control_edges(region, added, [reader for uses in readers for reader, _ in uses])
    _remove_unread(region.nodes)
    return added


def _connect_input(data: Node, x: Value | None, inside: set[Node]) -> None:
    """The format of an input goes to its readers: the input's own, or else what the same port had before."""
    for reader, port in list(data.outputs[0].uses):
        assert x is not None
        before = [old for old, place in x.uses if old in inside and (old.op, place) == (reader.op, port)]
        for described in (data.notes.outputs[0], *(old.notes.inputs[port] for old in before)):
            _hand_format_on(described.descriptor, reader.notes.inputs[port].descriptor)
        reader.set_input(port, x)
    editing.remove_node(data)


def _redirect(old: Value, new: Value, uses: Sequence[tuple[Node, int]], is_new: bool) -> None:
    described = editing.descriptor_of(old)
    for reader, port in uses:
        if reader.inputs[port] is old:
            _hand_format_on(described, reader.notes.inputs[port].descriptor)
            reader.set_input(port, new)
    if is_new and exact.TENSOR_NAME in described.attrs:
        editing.descriptor_of(new).attrs.setdefault(exact.TENSOR_NAME, described.attrs[exact.TENSOR_NAME])


def _hand_format_on(source: Descriptor, target: Descriptor) -> None:
    if target.format is target.origin_format is Format.FORMAT_ND:
        target.format, target.origin_format = source.format, source.origin_format


def _inherit_control_edges(region: Region, added: Sequence[Node], readers: Sequence[Node]) -> None:
    inside = set(region.nodes)
    earlier = [first for node in region.nodes for first in node.notes.after if first not in inside]
    later = [then for node in region.nodes for then in node.notes.before if then not in inside]
    # Without new nodes, the order passes straight through.
    for first in earlier:
        for then in added or (*readers, *later):
            editing.add_control_edge(first, then)
    for first in added or [editing.source_of(x)[0] for x in region.inputs if x is not None]:
        for then in later:
            editing.add_control_edge(first, then)


def _remove_unread(nodes: Sequence[Node]) -> None:
    for node in reversed(editing.running_order(nodes)):
        if node.op not in INPUT_OPERATORS and not any(y.uses for y in node.outputs):
            editing.remove_node(node)
