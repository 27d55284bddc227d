"""Inference for a node that already exists, for the verifier, the parser and the rewrite engine."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

import numpy as np

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Graph, Node, Requirement, Value
from gecore.ir.symbolic import Dim
from gecore.ops.declaration import OPERATORS, Builder


def infer(node: Node, graph: Graph) -> tuple[list[Value], list[Requirement]]:
    """The outputs that `node` would get if it were added to `graph` now, and what it requires. Changes nothing."""
    if node.op not in OPERATORS:
        raise GeError(f"the operator {node.op} is not declared")
    stand_ins = {value: Value(value.type, value.name, known=value.known) for value in node.operands}
    side = Builder(Graph(), name=node.name, serials=unused_serials(graph))
    with side.active():
        try:
            outputs = OPERATORS[node.op].emit([value and stand_ins[value] for value in node.inputs], node.attrs)
            for value in outputs:
                if not isinstance(value.dtype, DType) or not all(
                    isinstance(size, Dim | np.integer) for size in value.shape
                ):
                    raise TypeError(f"{value.dtype!r} and {value.shape!r} are no element type and shape")
        except (TypeError, AttributeError, ValueError, LookupError, ArithmeticError, AssertionError) as error:
            # No front end has checked this node: in the text form, any attribute can hold anything.
            raise GeError(f"an attribute or a port of {node.op} is of the wrong kind: {error}") from error
    return outputs, list(side.graph.requirements.values())


def unused_serials(graph: Graph) -> Iterator[int]:
    """Numbers for `Builder.new_symbol` that no symbol of the graph has. The graph is read at the first request."""
    graphs, symbols = [graph], set(graph.free_symbols)
    for each in graphs:
        graphs += [inner for node in each for inner in node.subgraphs]
        symbols.update(*(node.bound_symbols for node in each))
    taken = [int(found[1]) for symbol in symbols if (found := re.fullmatch(r"_n(\d+)", symbol.name))]
    yield from itertools.count(max(taken, default=-1) + 1)
