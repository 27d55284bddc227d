"""Primitives that run subgraphs. `gecore.ops.subgraphs` builds them from Python functions.

A subgraph holds only primitives, reads nothing of the outer graph but its inputs and symbols, and has its
requirements checked only when it runs. `shapes` are those of the node's outputs. Each dimension there is either
the subgraph's own or, where that is not the same on every way through the node, a symbol of `binds` by itself.
"""

from __future__ import annotations

from collections.abc import Sequence

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Graph, Value
from gecore.ir.symbolic import Symbol, as_symbol, symbols_of
from gecore.ir.types import Shape, TensorType
from gecore.ops.declaration import Primitive


def inner_symbols(graph: Graph) -> set[Symbol]:
    """The symbols that a subgraph's nodes bind, and that mean nothing outside it."""
    return {symbol for node in graph for symbol in node.bound_symbols}


def _check_covers(general: TensorType, actual: TensorType, binds: Sequence[Symbol], hidden: set[Symbol]) -> None:
    fits = (general.dtype, len(general.shape)) == (actual.dtype, len(actual.shape)) and all(
        as_symbol(ours) in binds or (ours == theirs and hidden.isdisjoint(symbols_of(ours)))
        for ours, theirs in zip(general.shape, actual.shape)
    )
    if not fits:
        raise GeError(f"{actual} cannot become {general} by binding {list(binds)}")


def _check_inputs(graph: Graph, types: Sequence[TensorType]) -> None:
    if [x.type for x in graph.inputs] != list(types):
        taken, given = (", ".join(map(str, each)) for each in ([x.type for x in graph.inputs], types))
        raise GeError(f"the subgraph '{graph.name}' takes ({taken}), not ({given})")


def _output_types(graph: Graph, shapes: Sequence[Shape]) -> list[TensorType]:
    if len(graph.outputs) != len(shapes):
        raise GeError(f"the subgraph '{graph.name}' has {len(graph.outputs)} outputs, not {len(shapes)}")
    return [TensorType(x.dtype, shape) for x, shape in zip(graph.outputs, shapes)]


def _cond(
    selector: Value,
    captured: Sequence[Value],
    *,
    branches: Sequence[Graph],
    shapes: Sequence[Shape],
    binds: Sequence[Symbol],
) -> list[TensorType]:
    """The outputs of `branches[selector]`, or of the last one if there is none such. Each takes all of `captured`."""
    if selector.type != TensorType(DType.I64, ()) or not branches:
        raise GeError(f"{selector.type} cannot choose one of {len(branches)} branches")
    types = _output_types(branches[0], shapes)
    for graph in branches:
        _check_inputs(graph, [x.type for x in captured])
        _output_types(graph, shapes)
        hidden = inner_symbols(graph)
        for general, result in zip(types, graph.outputs):
            _check_covers(general, result.type, binds, hidden)
    return types


def _loop(
    operands: Sequence[Value], *, body: Graph, carried: int, shapes: Sequence[Shape], binds: Sequence[Symbol]
) -> list[TensorType]:
    """`while go: go, *state, *items = body(go, *state, *captured)`; the first `carried` operands are go and state.

    The outputs are the last go and state, then a stack of each item. `binds[0]` is the length of the stacks, which
    the body must not use. An item's dimension in `binds` must be the same on each turn, and is 0 after none.
    """
    types = _output_types(body, shapes)
    if not 1 <= carried <= min(len(operands), len(types)) or types[0] != TensorType(DType.BOOL, ()) or not binds:
        raise GeError("a loop must carry a bool scalar first, and bind the number of its turns")
    _check_inputs(body, [*types[:carried], *(x.type for x in operands[carried:])])
    hidden = inner_symbols(body).union(binds)
    for general, first, following in zip(types[:carried], operands, body.outputs):
        _check_covers(general, first.type, binds, hidden)
        _check_covers(general, following.type, binds, hidden)
    for stack, item in zip(types[carried:], body.outputs[carried:]):
        if stack.shape[:1] != (binds[0].dim,):
            raise GeError(f"the stack {stack} does not have the length {binds[0]}")
        _check_covers(TensorType(stack.dtype, stack.shape[1:]), item.type, binds, hidden)
    return types


cond: Primitive[..., tuple[Value, ...]] = Primitive("cond", _cond, outputs="y*")
loop: Primitive[..., tuple[Value, ...]] = Primitive("loop", _loop, outputs="y*")
cond.varies = loop.varies = True  # a subgraph may hold a `seed`
