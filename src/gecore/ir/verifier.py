"""Checks that a graph is well formed, and holds only what its level allows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from gecore.errors import GeError
from gecore.ir import symbolic
from gecore.ir.graph import Graph, Level, Node, Requirement, Value
from gecore.ir.symbolic import Expr, Symbol, symbols_of

# Gives the outputs that a node of a graph should have, and what it requires: `gecore.ops.inference.infer`.
Inference = Callable[[Node, Graph], tuple[Sequence[Value], Sequence[Requirement]]]


class InvalidGraph(GeError):
    """A graph that breaks a rule of the IR: the fault of whatever built or last edited it."""


def verify(graph: Graph, infer: Inference | None = None) -> None:
    """Raise `InvalidGraph` at the first fault. With `infer`, the types of primitives are also inferred afresh."""
    _verify(graph, infer, frozenset())


def _verify(graph: Graph, infer: Inference | None, outer_symbols: frozenset[Symbol]) -> None:
    nodes = _check_ring(graph)
    _check_interface(graph)
    _check_links(graph, nodes)
    for value in graph.inputs:
        _check_value(value, graph.level, f"input '{value.name}'")
    for node in nodes:
        _check_level(node, graph.level)
        if infer and node.is_primitive and graph.level >= Level.TYPED:
            _check_types(node, graph, infer)

    bound = set(outer_symbols).union(*(value.declared.symbols for value in graph.inputs if value.declared))
    for node in nodes:
        # Above the primitive level, an operator introduces its data-dependent sizes without a `bind`.
        if graph.level is Level.PRIMITIVE:
            _check_symbols(node, bound)
        else:
            bound |= node.needed_symbols
        bound.update(node.bound_symbols)
        for subgraph in node.subgraphs:
            try:
                _expect(subgraph.level >= graph.level, f"it is {subgraph.level.name}, in a {graph.level.name} graph")
                _verify(subgraph, infer, frozenset(bound))
            except InvalidGraph as error:
                raise InvalidGraph(f"in the subgraph '{subgraph.name}' of {_show(node)}: {error}") from None
    if graph.level is Level.PRIMITIVE:
        for requirement in graph.requirements.values():
            if unbound := requirement.symbols - bound:
                raise InvalidGraph(f"nothing binds {_names(unbound)} of the requirement '{requirement.reason}'")


def _expect(holds: bool, fault: str) -> None:
    if not holds:
        raise InvalidGraph(fault)


def _show(node: Node) -> str:
    return "the graph's output list" if node.graph and node is node.graph.end else f"node '{node.name}' ({node.op})"


def _names(symbols: Iterable[Symbol]) -> str:
    return ", ".join(sorted(map(str, symbols)))


def _check_ring(graph: Graph) -> list[Node]:
    """The nodes, found without trusting the links as iteration does."""
    nodes: list[Node] = []
    node = graph.end
    while True:
        # Since each node has one `previous`, this also rules out a cycle that misses the end.
        if node.next.previous is not node or node.graph is not graph:
            raise InvalidGraph(f"the list of nodes is broken at {_show(node)}")
        node = node.next
        if node is graph.end:
            return nodes
        nodes.append(node)


def _check_interface(graph: Graph) -> None:
    names = [value.name for value in graph.inputs if value.name]
    _expect(len(set(graph.inputs)) == len(graph.inputs), "a value is listed twice among the inputs")
    _expect(graph.level is Level.BUILT or len(set(names)) == len(names), "two inputs have the same name")
    _expect(len(graph.output_names) == len(graph.end.inputs), "the outputs and their names differ in number")
    _expect(None not in graph.end.inputs, "an output is not connected")
    for name in graph.defaults:
        _expect(name in names, f"there is a default for '{name}', which is no input")
    for value in graph.inputs:
        _expect(value.producer is None, f"input '{value.name}' has a producer")
        if value.declared and (default := graph.defaults.get(value.name)) is not None:
            fits = (default.dtype, default.ndim) == (value.dtype.numpy, value.rank)
            fits = fits and not any(map(symbolic.differ, default.shape, value.shape))
            _expect(fits, f"the default of input '{value.name}' is no {value.type}")


def _check_links(graph: Graph, nodes: Sequence[Node]) -> None:
    defined = dict.fromkeys(graph.inputs)
    for node in (*nodes, graph.end):
        for port, value in enumerate(node.inputs):
            if value is not None and value not in defined:
                raise InvalidGraph(f"{_show(node)} reads {value}, which is not defined before it")
            if value is not None and (node, port) not in value.uses:
                raise InvalidGraph(f"{_show(node)} is missing among the readers of {value}")
        for value in node.outputs:
            if value.producer is not node or value in defined:
                raise InvalidGraph(f"{value} is an output of {_show(node)}, but has another producer")
            defined[value] = None
    for value in defined:
        for reader, port in value.uses:
            if reader.graph is not graph or port >= len(reader.inputs) or reader.inputs[port] is not value:
                raise InvalidGraph(f"{value} lists {_show(reader)} as a reader, which it is not in this graph")


def _check_level(node: Node, level: Level) -> None:
    if level is Level.PRIMITIVE and not node.is_primitive:
        raise InvalidGraph(f"{_show(node)} is no primitive")
    if node.is_primitive and level >= Level.TYPED and None in node.inputs:
        raise InvalidGraph(f"{_show(node)} has an unconnected input")
    for value in node.outputs:
        _check_value(value, level, f"an output of {_show(node)}")


def _check_value(value: Value, level: Level, what: str) -> None:
    if value.declared is None:
        _expect(level is Level.BUILT, f"{what} has no type")
        return
    for size in value.shape:
        if not (isinstance(size, Expr) or (type(size) is int and size >= 0)):
            raise InvalidGraph(f"{what} has the dimension {size!r}")
    if (known := value.known) is None:
        return
    if known.dtype == object:
        fits = not value.dtype.is_float and all(isinstance(item, int | Expr) for item in known.flat)
    else:
        fits = known.dtype == value.dtype.numpy
    if not fits or known.shape != value.shape:
        raise InvalidGraph(f"{what} is {value.type}, but its known content is {known.dtype}{list(known.shape)}")


def _check_types(node: Node, graph: Graph, infer: Inference) -> None:
    try:
        expected = [value.type for value in infer(node, graph)[0]]
    except GeError as error:
        raise InvalidGraph(f"{_show(node)}: {error}") from None
    actual = [value.type for value in node.outputs]
    if actual != expected:
        found, inferred = (", ".join(map(str, types)) or "nothing" for types in (actual, expected))
        raise InvalidGraph(f"{_show(node)} gives {found}, but should give {inferred}")


def _check_symbols(node: Node, bound: set[Symbol]) -> None:
    needed = set(node.needed_symbols)
    for value in node.outputs:
        if value.known is not None and value.known.dtype == object:
            needed.update(*map(symbols_of, value.known.flat))
    if unbound := needed.difference(node.bound_symbols) - bound:
        raise InvalidGraph(f"{_show(node)} needs {_names(unbound)}, which nothing binds before it")
    if again := bound.intersection(node.bound_symbols):
        raise InvalidGraph(f"{_show(node)} binds {_names(again)} a second time")
