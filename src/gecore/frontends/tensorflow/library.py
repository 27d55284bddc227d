"""A GraphDef's nodes and functions."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import gecore.frontends.tensorflow.converters  # noqa: F401 (declares the converters)
from gecore import limits
from gecore.errors import GeError
from gecore.frontends.tensorflow.nodes import CONTROL, FORWARD, Body, Node, Ref, bodies_of, read_nodes
from gecore.frontends.tensorflow.registry import CONVERTERS, converter_for
from gecore.frontends.tensorflow.structure import STRUCTURAL, Structure

# The attributes by which the operators that we run name functions. Those of datasets and gradients are never read.
_FUNCTION_ATTRIBUTES = ("f", "then_branch", "else_branch", "branches", "cond", "body")
# Operators that write variables and have no converter. They must not be pruned like a print.
_OTHER_WRITERS = re.compile(r"(Resource)?((Sparse)?Apply.*|Scatter.*|CountUpTo)|Assign.*|Rng.*|Stateful.*")


def supported_operators() -> list[str]:
    """The names of TensorFlow's operators that a graph may hold."""
    return sorted({*CONVERTERS, *STRUCTURAL} - {FORWARD})


class Library:
    """Reads the functions of a graph as its nodes name them. `nodes` are those of the graph itself."""

    def __init__(self, graph_def: Any) -> None:
        self.functions = {function.signature.name: function for function in graph_def.library.function}
        self._bodies: dict[str, Body] = {}

        def contents(name: str | None) -> tuple[int, list[str]]:
            protos = graph_def.node if name is None else self.functions[name].node_def
            return len(protos), [called for proto in protos for called in self._called_by(proto)]

        limits.check_inlining(None, contents)
        self.nodes = self._linked(read_nodes(graph_def.node))

    def _called_by(self, proto: Any) -> Iterator[str]:
        attributes = [proto.attr[name] for name in _FUNCTION_ATTRIBUTES if name in proto.attr]
        names = [proto.op, *(function.name for each in attributes for function in (each.func, *each.list.func))]
        return (name for name in names if name and name in self.functions)

    def _linked(self, nodes: dict[str, Node]) -> dict[str, Node]:
        """The nodes, with a body in place of each function's name."""
        for node in nodes.values():
            if node.op in self.functions:
                node.op, node.attrs = "PartitionedCall", {"f": self._body(node.op, node)}
            elif (converter := converter_for(node.op)) is not None:
                node.writes = converter.writes
                for name in converter.attributes.keys() & node.attrs.keys() & set(_FUNCTION_ATTRIBUTES):
                    given = node.attrs[name]
                    listed = tuple(self._body(function.name, node) for function in given.list.func)
                    node.attrs[name] = listed or self._body(given.func.name, node)
            else:
                node.writes = bool(_OTHER_WRITERS.fullmatch(node.op))
            node.writes |= any(body.writes for body in bodies_of(node))
        return nodes

    def _body(self, name: str, caller: Node) -> Body:
        if not name or name not in self.functions:
            raise GeError(f"node '{caller.name}' ({caller.op}) calls the function '{name}', which the file lacks")
        if name not in self._bodies:
            self._bodies[name] = self._read(name, self.functions[name])
        return self._bodies[name]

    def _read(self, name: str, function: Any) -> Body:
        kinds = {proto.name: proto.op for proto in function.node_def}

        def parse(text: str) -> Ref:
            """In a function, a tensor is a parameter, or "node:output:index" with the output's name."""
            if text.count(":") < 2:
                return Ref.parse(text)
            node, output, index = text.rsplit(":", 2)
            ref = Ref.parse(f"{node}:{index}")
            return ref._replace(port=ref.port + self._first_port(kinds.get(node, ""), output))

        if missing := [result.name for result in function.signature.output_arg if result.name not in function.ret]:
            raise GeError(f"the function '{name}' does not say what its result '{missing[0]}' is")
        parameters = [Ref(parameter.name) for parameter in function.signature.input_arg]
        results = [parse(function.ret[result.name]) for result in function.signature.output_arg]
        effects = [Ref(node, CONTROL) for node in sorted(function.control_ret.values())]
        nodes = self._linked(read_nodes(function.node_def, parse))
        structure = Structure(nodes, [ref.node for ref in (*results, *effects)], set(parameters))
        return replace(structure.body(name, results, effects), parameters=parameters)

    def _first_port(self, op: str, output: str) -> int:
        converter = converter_for(op)
        names = [] if converter is None else list(converter.outputs)
        if op in self.functions:
            names = [result.name for result in self.functions[op].signature.output_arg]
        if len(names) > 1 and output not in names:
            raise GeError(f"a function reads the output '{output}' of a {op}, which has only {', '.join(names)}")
        return names.index(output) if len(names) > 1 else 0
