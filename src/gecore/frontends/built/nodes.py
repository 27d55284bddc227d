"""Adding the nodes of a graph as built to a typed graph.

A Variable's output is its memory, not a value: an operator reads what the variable holds when that operator runs.
Edges decide the order. Where they leave it open, writes wait, so that reads see the old value.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gecore.errors import GeError
from gecore.frontends.built import editing, exact, shapes
from gecore.frontends.built.formats import Formats
from gecore.frontends.built.numbers import python_numbers, with_agreeing_types
from gecore.frontends.built.prototypes import INPUT_OPERATORS, Attribute, Prototype, prototype_of
from gecore.frontends.built.undeclared import described_outputs, prototype_starts
from gecore.frontends.built.variables import Cells, may_write, origin_of, variables_in
from gecore.ir import symbolic
from gecore.ir.built import MissingSubgraph
from gecore.ir.dtypes import DType
from gecore.ir.ge_enums import numpy_type
from gecore.ir.graph import Graph, Node, Value
from gecore.ir.symbolic import Dim, Symbol
from gecore.ir.types import TensorType
from gecore.ops.arrays import conform
from gecore.ops.custom import UndeclaredOperator
from gecore.ops.declaration import OPERATORS, Builder, NeedsConstant, at_node, builder, require, unknown_sources

_STREAM_LABELS = ("_user_stream_label", "_stream_label")
_LOOPS = ("While", "StatelessWhile", "For")


@dataclass
class Findings:
    """What is learnt about a graph and all its subgraphs on the way."""

    every_node: bool = False  # whether to type also the nodes that nothing needs
    types: dict[Value, TensorType] = field(default_factory=dict)  # of the values as built
    formats: Formats = field(default_factory=Formats)
    stream_labels: dict[str, str] = field(default_factory=dict)
    names: dict[Symbol, Dim] = field(default_factory=dict)  # what the names in symbolic shapes stand for
    sizes: dict[Symbol, Dim] = field(default_factory=dict)  # the same for the symbols of exact types


def needed_nodes(graph: Graph, results: Sequence[Value], every_node: bool = False) -> list[Node]:
    """Those that the results and the targets depend on; all of them in a graph that has neither."""
    end = editing.net_output(graph)
    roots = [*(editing.source_of(value)[0] for value in results), *(end.notes.after if end else ())]
    needed = set(editing.reachable(roots, editing.predecessors) if roots and not every_node else graph)
    return [node for node in graph if node in needed and node.op != "NetOutput"]


def results_of(graph: Graph) -> list[Value]:
    end = editing.net_output(graph)
    if end and None in end.inputs:
        raise GeError(f"output {end.inputs.index(None)} of the graph '{graph.name}' is not connected")
    return end.operands if end else []


class Scope:
    """One graph as built, while its nodes are added to the active builder."""

    def __init__(self, findings: Findings, cells: Cells, checks_at_run_time: bool = False) -> None:
        self.findings, self.cells, self.checks_at_run_time = findings, cells, checks_at_run_time
        self.values: dict[Value, Value] = {}
        self.aliases: dict[Value, str] = {}  # the cells that the outputs of Variable and input nodes stand for

    def run(self, graph: Graph, results: Sequence[Value]) -> list[Value]:
        """Add what the results and the targets need. The inputs must be among `values` or `aliases`."""
        nodes = needed_nodes(graph, results, self.findings.every_node)
        for node in editing.running_order(nodes, late=set(filter(may_write, nodes))):
            with at_node(exact.source_name(node), node.op):
                self._add(node)
        for need in exact.read_requirements(graph, self.findings.sizes):
            require(need.left, need.relation, need.right, need.reason)
        return [self.read(value) for value in results]

    def cell_of(self, built: Value) -> str | None:
        return self.aliases.get(origin_of(built))

    def read(self, built: Value, likely: TensorType | None = None) -> Value:
        cell = self.cell_of(built)
        if cell is None and built.producer is not None and built.producer.op == "NetOutput":
            raise GeError(f"the NetOutput '{built.producer.name}' has no output to read")
        value = self.values[built] if cell is None else self.cells.read(cell, likely)
        self.findings.types[built] = value.type
        return value

    def _add(self, node: Node) -> None:
        for key in _STREAM_LABELS:
            if label := node.attrs.get(key):
                self.findings.stream_labels.setdefault(exact.source_name(node), str(label))
        if node.op == "Variable":
            self.aliases[node.outputs[0]] = node.name
        elif node.op in INPUT_OPERATORS:
            self.read(node.outputs[0])
        elif isinstance(operator := OPERATORS.get(node.op), UndeclaredOperator) and "input_places" not in node.attrs:
            inputs = [built and self.read(built) for built in node.inputs]
            results = operator.apply_described(inputs, described_outputs(node), prototype_starts(node))
            for built, value in zip(node.outputs, results):
                self.values[built], self.findings.types[built] = value, value.type
        elif node.op != "NoOp":
            prototype = prototype_of(node.op)
            assert prototype is not None, "unsupported operators have been refused"
            self._add_operator(node, prototype)

    def _add_operator(self, node: Node, prototype: Prototype) -> None:
        groups = prototype.input_ports(node)
        typed = self._read_inputs(node, prototype, groups)
        inputs: list[Value | None] = []
        for port, group in zip(prototype.inputs, groups):
            inputs += [typed[place] for place in group] if group or port.repeated else [None]
        attrs = exact.typed_attributes(node, prototype, self.findings.sizes)
        is_exact = exact.EXACT_ATTRIBUTES in node.attrs
        if not is_exact:
            attrs |= self.findings.formats.attributes(node, prototype, typed)
        if node.op == "FileConstant" and attrs.get("location") and node.graph:
            attrs["location"] = os.path.join(node.graph.notes.folder, attrs["location"])

        if "::" in node.op:
            results = self._add_foreign(node, prototype, inputs, attrs)
        elif prototype.subgraphs:
            results = self._add_control_flow(node, prototype, [node.inputs[i] for i in groups[-1]], inputs, attrs)
        else:
            results = OPERATORS[node.op].emit(inputs, attrs)
        count = len(results) - (0 if is_exact else len(prototype.updates))
        ports = {port.name: group for port, group in zip(prototype.inputs, groups)}
        for name, new in zip(prototype.updates, results[count:]):
            if (built := node.inputs[ports[name][0]]) and (cell := self.cell_of(built)):
                self._write(cell, new)

        is_repeated = any(port.repeated for port in prototype.outputs) and not prototype.subgraphs
        if any(value.uses for value in node.outputs[count:]) or (is_repeated and count != len(node.outputs)):
            raise GeError(f"it has {len(node.outputs)} outputs, but its inputs and attributes make {count}")
        self.findings.formats.hand_on(node, attrs, typed, results[:count])
        for built, value in zip(node.outputs, results[:count]):
            self.values[built], self.findings.types[built] = value, value.type
            value.name = value.name or str(editing.descriptor_of(built).attrs.get(exact.TENSOR_NAME, ""))
            self._check_symbolic_shape(built, value)

    def _add_foreign(
        self, node: Node, prototype: Prototype, inputs: list[Value | None], attrs: dict[str, Any]
    ) -> list[Value]:
        """An operator of another domain than GE's. Its subgraphs say what they take, and reach no variables."""

        def argument(data: Node) -> Value:
            back, descriptor = data.attrs.get(exact.OPERAND_FROM_END), data.notes.outputs[0].descriptor
            if isinstance(back, int) and 0 < back <= len(inputs) and (operand := inputs[-back]):
                return operand if data.attrs.get(exact.IS_KNOWN) else Value(operand.type)
            if declared := exact.exact_type(descriptor):
                return Value(exact.resized(declared, self.findings.sizes))
            sizes = tuple(size if size >= 0 else builder().new_symbol().dim for size in descriptor.shape)
            return Value(TensorType(DType.of(numpy_type(descriptor.data_type)), sizes))

        def convert(graph: Graph) -> Graph:
            def fill(values: list[Value]) -> list[Value]:
                scope = Scope(self.findings, Cells(no_variables))
                scope.values = {data.outputs[0]: value for data, value in zip(editing.input_nodes(graph), values)}
                return scope.run(graph, results_of(graph))

            return typed_subgraph(graph.name, list(map(argument, editing.input_nodes(graph))), fill)

        def no_variables(name: str, likely: TensorType | None) -> Value:
            raise GeError(f"its subgraphs cannot use the variable '{name}'")

        for each in prototype.subgraphs:
            graphs = tuple(map(convert, _subgraphs(node, each)))
            attrs[each.name] = graphs if each.depth else graphs[0]
        try:
            return OPERATORS[node.op].emit(inputs, attrs)
        except (TypeError, ValueError, AttributeError, LookupError, AssertionError) as error:
            # Nothing has checked the kinds of its attributes.
            raise GeError(f"its inputs or attributes do not fit it: {type(error).__name__}: {error}") from error

    def _read_inputs(self, node: Node, prototype: Prototype, groups: list[list[int]]) -> list[Value | None]:
        operands = {}
        likely = self.read(node.inputs[1]).type if node.op == "Assign" and node.inputs[1:] and node.inputs[1] else None
        for port, group in zip(prototype.inputs, groups):
            for place in group:
                if built := node.inputs[place]:
                    operands[place] = (port.name, built, self.read(built, likely))
                elif port.repeated:
                    raise GeError(f"input {place} ('{port.name}') is not connected")
        values = {place: value for place, (_, _, value) in operands.items()}
        if exact.EXACT_ATTRIBUTES not in node.attrs or any(python_numbers(x) is not None for x in node.operands):
            values = dict(zip(operands, with_agreeing_types(node.op, list(operands.values()))))
        return [values.get(place) for place in range(len(node.inputs))]

    def _write(self, cell: str, new: Value) -> None:
        old = self.cells.read(cell)
        if (old.dtype, old.rank) != (new.dtype, new.rank) or any(map(symbolic.differ, old.shape, new.shape)):
            raise GeError(f"'{cell}' is {old.type}, and cannot become {new.type}: a variable keeps its type and shape")
        self.cells.current[cell] = new

    def _check_symbolic_shape(self, built: Value, value: Value) -> None:
        entries = editing.descriptor_of(built).symbolic_shape
        if entries is None:
            return
        reason = f"its symbolic shape is [{', '.join(entries)}]"
        if len(entries) != value.rank:
            raise GeError(f"{reason}, but it gives {value.type}")
        if not self.checks_at_run_time:
            return
        # Sizes that depend on data get new symbols at expansion, so no check may name them.
        stable = {symbol for x in builder().graph.inputs for symbol in x.type.symbols}
        pairs = [(shapes.parse_size(e), n) for e, n in zip(entries, value.shape) if symbolic.symbols_of(n) <= stable]
        shapes.bind_names(pairs, self.findings.names)
        for expression, size in pairs:
            if (expected := shapes.expected_size(expression, self.findings.names)) is not None:
                require(size, "==", expected, f"{reason}, but it gives {value.type}")

    def _add_control_flow(
        self,
        node: Node,
        prototype: Prototype,
        handed: Sequence[Value | None],
        inputs: list[Value | None],
        attrs: dict[str, Any],
    ) -> list[Value]:
        """The variables that the subgraphs can reach become more inputs and outputs of the node."""
        subgraphs = {each.name: _subgraphs(node, each) for each in prototype.subgraphs}
        leading = len(inputs) - len(handed)  # such as If's condition; only For hands these on
        hidden = 0 if node.op == "For" else leading
        built = [*[None] * (leading - hidden), *handed]
        arguments = [value for value in inputs[hidden:] if value]
        if len(arguments) < len(built):
            raise GeError("one of its inputs is not connected")
        aliases = {i: cell for i, value in enumerate(built) if value and (cell := self.cell_of(value))}
        if node.op in _LOOPS:  # a loop value stays its variable only if the body hands on that very memory
            (body,) = subgraphs["body"]
            kept = [origin_of(value).producer for value in results_of(body)]
            own = {place: each for each, place in _argument_places(body, hidden).items()}
            aliases = {i: cell for i, cell in aliases.items() if i in own and kept[i - leading :][:1] == [own[i]]}
        everything = [graph for graphs in subgraphs.values() for graph in graphs]
        cells = list(dict.fromkeys([*aliases.values(), *(each.name for each in variables_in(everything))]))
        entering = [self.cells.read(cell) for cell in cells]
        written: set[str] = set()

        def convert(graph: Graph, gives_cells: bool) -> Graph:
            def fill(values: list[Value]) -> list[Value]:
                inside = dict(zip(cells, values[len(arguments) :]))
                scope = Scope(self.findings, Cells(lambda name, _: inside[name]))
                scope._bind_arguments(graph, hidden, values[: len(arguments)], aliases, built)
                results = scope.run(graph, results_of(graph))
                written.update(scope.cells.written)
                if scope.cells.written and not gives_cells:
                    raise GeError(f"its condition writes the variable '{scope.cells.written[0]}': do that in the body")
                return [*results, *(map(scope.cells.read, cells) if gives_cells else ())]

            return typed_subgraph(graph.name, [*arguments, *entering], fill)

        for each in prototype.subgraphs:
            graphs = tuple(convert(graph, each.name != "cond") for graph in subgraphs[each.name])
            attrs[each.name] = graphs if each.depth else graphs[0]
        results = OPERATORS[node.op].emit([*inputs, *entering], attrs)
        count = len(results) - len(cells)
        for cell, new in zip(cells, results[count:]):
            if cell in written:
                self._write(cell, conform(new, self.cells.read(cell).shape, f"the variable '{cell}'"))
        return results[:count]

    def _bind_arguments(
        self,
        graph: Graph,
        hidden: int,
        values: Sequence[Value],
        aliases: Mapping[int, str],
        outer: Sequence[Value | None],
    ) -> None:
        for node, place in _argument_places(graph, hidden).items():
            if not 0 <= place < len(values):
                raise GeError(f"'{node.name}' of '{graph.name}' is input {place}, but it is given {len(values)}")
            self.values[node.outputs[0]] = values[place]
            if place in aliases:
                self.aliases[node.outputs[0]] = aliases[place]
            if argument := outer[place]:
                self.findings.formats.pass_into(node.outputs[0], argument)


def typed_subgraph(name: str, arguments: Sequence[Value], fill: Callable[[list[Value]], Sequence[Value]]) -> Graph:
    """The graph that `fill` builds from inputs like the arguments."""
    graph, outer = Graph(name), builder()
    for argument in arguments:
        graph.add_input("", argument.type).known = argument.known
    try:
        with Builder(graph, name=outer.name, serials=outer.serials).active():
            for value in fill(list(graph.inputs)):
                graph.add_output(value.name, value)
    except NeedsConstant as error:
        needed = unknown_sources(error.values)
        error.values = [argument for argument, inner in zip(arguments, graph.inputs) if inner in needed]
        raise
    return graph


def _argument_places(graph: Graph, hidden: int) -> dict[Node, int]:
    """Which argument each input node takes. The parent's first `hidden` ports are no arguments."""
    places = {}
    for node in editing.input_nodes(graph):
        port = node.attrs.get("_parent_node_index")
        places[node] = port - hidden if isinstance(port, int) else node.attrs.get("index", 0)
    return places


def _subgraphs(node: Node, declared: Attribute) -> list[Graph]:
    held = node.attrs.get(declared.name, ())
    graphs = list(held) if isinstance(held, tuple) else [held]
    for graph in graphs:
        if isinstance(graph, MissingSubgraph):
            raise GeError(f"its subgraph '{graph.name}' is missing")
    if not editing.holds_subgraphs(held):
        raise GeError(f"it needs the subgraph '{declared.name}'")
    return graphs
