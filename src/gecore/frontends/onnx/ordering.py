"""Which nodes of a graph the outputs need, and in what order they can run."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Sequence

from onnx import AttributeProto, GraphProto, NodeProto, SparseTensorProto, TensorProto

from gecore.errors import GeError


def name_of(node: NodeProto) -> str:
    """A node's name in the file, or one made of its operator and its first output."""
    return str(node.name or f"{node.op_type}_{next(filter(None, node.output), '')}")


def subgraphs_of(node: NodeProto) -> list[GraphProto]:
    """The graphs among a node's attributes."""
    graphs: list[GraphProto] = []
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH:
            graphs.append(attribute.g)
        elif attribute.type == AttributeProto.GRAPHS:
            graphs += attribute.graphs
    return graphs


def initializers_of(graph: GraphProto) -> dict[str, TensorProto | SparseTensorProto]:
    """A graph's stored tensors by name."""
    found: dict[str, TensorProto | SparseTensorProto] = {tensor.name: tensor for tensor in graph.initializer}
    return found | {tensor.values.name: tensor for tensor in graph.sparse_initializer}


def captured_names(graph: GraphProto) -> list[str]:
    """The tensors that a subgraph, or one inside it, reads from the graphs around it."""
    own = {*(value.name for value in graph.input), *initializers_of(graph)}
    own.update(name for node in graph.node for name in node.output)
    read = [*(name for node in graph.node for name in names_read(node)), *(value.name for value in graph.output)]
    return [name for name in dict.fromkeys(read) if name not in own]


def names_read(node: NodeProto) -> list[str]:
    """A node's inputs, and what its subgraphs capture."""
    return [*filter(None, node.input), *(name for graph in subgraphs_of(node) for name in captured_names(graph))]


def needed_nodes(nodes: Sequence[NodeProto], outputs: Sequence[str]) -> list[NodeProto]:
    """The nodes that the outputs need, whatever else they read, in running order."""
    return running_order(nodes, outputs, (), {*outputs, *(name for node in nodes for name in names_read(node))})


def running_order(
    nodes: Iterable[NodeProto], outputs: Sequence[str], given: Collection[str], outer: Container[str] = ()
) -> list[NodeProto]:
    """The nodes that the outputs need, each after its producers and otherwise in the file's order.

    `given` are the graph's own inputs and initializers; `outer` is what it may capture, and may also shadow.
    """
    listed = list(nodes)
    producers: dict[str, int] = {}
    for place, node in enumerate(listed):
        for name in filter(None, node.output):
            if name in producers or name in given:
                first = f"node '{name_of(listed[producers[name]])}'" if name in producers else "an input or initializer"
                raise GeError(f"the tensor '{name}' is defined twice: by {first} and by node '{name_of(node)}'")
            producers[name] = place

    def sources(names: Iterable[str], reader: NodeProto | None) -> list[int]:
        found = []
        for name in names:
            if name in producers:
                found.append(producers[name])
            elif name not in given and name not in outer:
                who = f"node '{name_of(reader)}' reads" if reader else "the outputs include"
                raise GeError(f"{who} '{name}', which no node, input or initializer defines")
        return found

    needs: dict[int, list[int]] = {}
    pending = sources(outputs, None)
    while pending:
        if (place := pending.pop()) not in needs:
            needs[place] = sources(names_read(listed[place]), listed[place])
            pending += needs[place]

    done: dict[int, None] = {}
    for root in sorted(needs):
        path = {} if root in done else {root: iter(needs[root])}  # a stack that can be searched
        while path:
            last = next(reversed(path))
            source = next((source for source in path[last] if source not in done), None)
            if source is None:
                done[path.popitem()[0]] = None
            elif source in path:
                cycle = [*reversed(list(path)[list(path).index(source) :])]
                names = [f"'{name_of(listed[place])}'" for place in cycle]
                shown = names if len(names) <= 8 else [*names[:7], "..."]
                raise GeError(f"the graph has a cycle through the nodes {' -> '.join([*shown, names[0]])}")
            else:
                path[source] = iter(needs[source])
    return [listed[place] for place in done]
