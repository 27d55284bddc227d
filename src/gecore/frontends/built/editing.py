"""Finding, connecting, removing and copying the parts of a graph as built."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from gecore.errors import GeError
from gecore.frontends.built.prototypes import INPUT_OPERATORS, node_with_ports
from gecore.ir.built import Descriptor, MissingSubgraph, PortNotes
from gecore.ir.graph import Graph, Level, Node, Value

NEED_ITERATION = "_need_iteration"  # an attribute of a graph


def source_of(value: Value) -> tuple[Node, int]:
    """The node and the port that give a value. As built, every value has them."""
    assert value.producer is not None
    return value.producer, value.producer.outputs.index(value)


def reference_to(value: Value | None) -> str:
    """As files write an edge: "node:port", or nothing for an unconnected input."""
    if value is None:
        return ""
    node, port = source_of(value)
    return f"{node.name}:{port}"


def descriptor_of(value: Value) -> Descriptor:
    node, port = source_of(value)
    return node.notes.outputs[port].descriptor


def add_control_edge(first: Node, then: Node) -> None:
    first.notes.before[then] = then.notes.after[first] = None


def remove_control_edge(first: Node, then: Node) -> None:
    del first.notes.before[then], then.notes.after[first]


def remove_node(node: Node) -> None:
    """Take a node out of its graph, with all its edges."""
    assert node.graph is not None
    for value in node.outputs:
        for reader, port in list(value.uses):
            reader.set_input(port, None)
    for first in list(node.notes.after):
        remove_control_edge(first, node)
    for then in list(node.notes.before):
        remove_control_edge(node, then)
    node.graph.remove(node)


def input_nodes(graph: Graph) -> list[Node]:
    """By their attribute `index`."""
    nodes = [node for node in graph if node.op in INPUT_OPERATORS]
    for node in nodes:
        if not isinstance(index := node.attrs.get("index", 0), int):
            raise GeError(f"the attribute 'index' of the input '{node.name}' must be an int, not {index!r}")
    return sorted(nodes, key=lambda node: node.attrs.get("index", 0))


def net_output(graph: Graph) -> Node | None:
    """The node that reads the graph's outputs. Its control edges come from the targets."""
    return next((node for node in reversed(graph) if node.op == "NetOutput"), None)


def ensure_net_output(graph: Graph) -> Node:
    return net_output(graph) or graph.insert(node_with_ports("NetOutput", f"NetOutput_{graph.name}", [], []))


def set_outputs(graph: Graph, values: Sequence[Value]) -> None:
    node = ensure_net_output(graph)
    for port in range(len(node.inputs)):
        node.set_input(port, None)
    node.inputs = []
    node.notes.inputs = [PortNotes(f"input{i}", descriptor_of(value).copy()) for i, value in enumerate(values)]
    for value in values:
        node.append_input(value)


def set_targets(graph: Graph, targets: Iterable[Node]) -> None:
    node = ensure_net_output(graph)
    for old in list(node.notes.after):
        remove_control_edge(old, node)
    for target in targets:
        add_control_edge(target, node)


def predecessors(node: Node) -> list[Node]:
    return [*(value.producer for value in node.operands if value.producer), *node.notes.after]


def successors(node: Node) -> list[Node]:
    return [*(reader for value in node.outputs for reader, _ in value.uses), *node.notes.before]


def reachable(starts: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]) -> list[Node]:
    nodes = list(dict.fromkeys(starts))
    seen = set(nodes)
    for node in nodes:
        for other in neighbours(node):
            if other not in seen:
                seen.add(other)
                nodes.append(other)
    return nodes


def running_order(nodes: Sequence[Node], late: Collection[Node] = ()) -> list[Node]:
    """The nodes, each after its predecessors and otherwise as given. A `late` one waits while any other can run."""
    places = {node: place for place, node in enumerate(nodes)}
    waiting = {node: sum(other in places for other in predecessors(node)) for node in nodes}
    ready = sorted((node in late, places[node]) for node in nodes if not waiting[node])
    order = []
    while ready:
        order.append(nodes[heapq.heappop(ready)[1]])
        for other in successors(order[-1]):
            if other in places:
                waiting[other] -= 1
                if not waiting[other]:
                    heapq.heappush(ready, (other in late, places[other]))
    if len(order) < len(nodes):
        node, path = next(node for node in nodes if waiting[node]), dict[Node, None]()
        while node not in path:
            path[node] = None
            node = next(other for other in predecessors(node) if waiting.get(other))
        cycle = list(path)[list(path).index(node) :]
        raise GeError(f"the edges form a cycle: {' -> '.join(repr(each.name) for each in [node, *reversed(cycle)])}")
    return order


def subgraph_slots(node: Node) -> list[tuple[str, Graph | MissingSubgraph]]:
    """Each subgraph that a node names, under its attribute's name; those of a list are numbered."""
    slots: list[tuple[str, Any]] = []
    for name, value in node.attrs.items():
        if holds_subgraphs(value):
            slots += [(f"{name}{i}", x) for i, x in enumerate(value)] if isinstance(value, tuple) else [(name, value)]
    return slots


def holds_subgraphs(attribute: object) -> bool:
    first = attribute[0] if isinstance(attribute, tuple) and attribute else attribute
    return isinstance(first, Graph | MissingSubgraph)


def all_subgraphs(graph: Graph) -> list[Graph]:
    """Depth first, each once."""
    found: dict[Graph, None] = {}

    def visit(outer: Graph) -> None:
        for inner in [*(inner for node in outer for inner in node.subgraphs), *outer.notes.spare_subgraphs]:
            if inner not in found:
                found[inner] = None
                visit(inner)

    visit(graph)
    return list(found)


def all_nodes(graph: Graph) -> Iterator[Node]:
    """The graph's nodes, and then those of its subgraphs."""
    return (node for each in (graph, *all_subgraphs(graph)) for node in each)


def swap_subgraphs(node: Node, swap: Callable[[Graph | MissingSubgraph], Graph | MissingSubgraph]) -> None:
    for name, value in node.attrs.items():
        if holds_subgraphs(value):
            node.attrs[name] = tuple(map(swap, value)) if isinstance(value, tuple) else swap(value)


def add_subgraph(root: Graph, subgraph: Graph) -> None:
    """Nodes that name a missing subgraph of this name run it from now on."""
    if root is subgraph or root in all_subgraphs(subgraph):
        raise GeError(f"the graph '{root.name}' cannot be a subgraph of itself")
    check_subgraph_names([*all_subgraphs(root), subgraph, *all_subgraphs(subgraph)])
    for node in list(all_nodes(root)):
        swap_subgraphs(node, lambda old: subgraph if old == MissingSubgraph(subgraph.name) else old)
    if subgraph not in all_subgraphs(root):
        root.notes.spare_subgraphs.append(subgraph)


def remove_subgraph(root: Graph, name: str) -> None:
    for graph in (root, *all_subgraphs(root)):
        graph.notes.spare_subgraphs = [spare for spare in graph.notes.spare_subgraphs if spare.name != name]
        for node in graph:
            swap_subgraphs(node, lambda old: MissingSubgraph(name) if old.name == name else old)


def check_subgraph_names(subgraphs: Iterable[Graph]) -> None:
    names: set[str] = set()
    for graph in subgraphs:
        if graph.name in names:
            raise GeError(f"two subgraphs are named '{graph.name}': each needs a name of its own")
        names.add(graph.name)


def copy_graph(graph: Graph, copies: dict[Graph, Graph] | None = None) -> Graph:
    """A graph that shares only the bytes of constants, which nothing writes."""
    copies = {} if copies is None else copies
    if graph in copies:
        return copies[graph]
    copy = copies[graph] = Graph(graph.name, Level.BUILT)
    spares = [copy_graph(spare, copies) for spare in graph.notes.spare_subgraphs]
    copy.notes = replace(graph.notes, attrs=dict(graph.notes.attrs), spare_subgraphs=spares)
    twins = {node: copy.insert(_copy_node(node)) for node in graph}
    values = {old: new for node, twin in twins.items() for old, new in zip(node.outputs, twin.outputs)}
    for node, twin in twins.items():
        swap_subgraphs(twin, lambda old: copy_graph(old, copies) if isinstance(old, Graph) else old)
        for port, value in enumerate(node.inputs):
            twin.set_input(port, value and values[value])
        for first in node.notes.after:
            add_control_edge(twins[first], twin)
    return copy


def _copy_node(node: Node) -> Node:
    twin = Node(node.op, [None] * len(node.inputs), [None] * len(node.outputs), node.attrs, node.name)
    twin.notes.inputs = [PortNotes(port.name, port.descriptor.copy()) for port in node.notes.inputs]
    twin.notes.outputs = [PortNotes(port.name, port.descriptor.copy()) for port in node.notes.outputs]
    twin.notes.undecoded = node.notes.undecoded
    return twin
