"""The reference interpreter: each primitive's NumPy meaning, one after another.

It is the oracle for passes and kernels. It never serves a compiled model.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gecore.errors import GeError
from gecore.ir.dtypes import Array
from gecore.ir.graph import Graph, Level, Node, Value
from gecore.ir.symbolic import Expr, Symbol, as_symbol, evaluate
from gecore.ops import primitives as p
from gecore.ops.declaration import primitive_of
from gecore.ops.expansion import expand
from gecore.ops.primitives.host import host_call_of, wanted_shape

Sizes = dict[Symbol, int]
# Sees each value as it is computed, and gives the array to go on with.
Watch = Callable[[Value, Array, Sizes], Array]


def interpret(graph: Graph, feeds: Mapping[str, Array], watch: Watch | None = None) -> list[Array]:
    """The outputs of a typed graph."""
    if graph.level < Level.PRIMITIVE:
        graph = expand(graph)
    feeds = {**graph.defaults, **feeds}
    inputs = [np.asarray(feeds[value.name]) for value in graph.inputs]
    sizes: Sizes = {}
    for value, array in zip(graph.inputs, inputs, strict=True):
        for dim, size in zip(value.shape, array.shape, strict=False):
            if symbol := as_symbol(dim):
                sizes.setdefault(symbol, size)
    return run_graph(graph, inputs, sizes, watch)


def run_graph(graph: Graph, inputs: Sequence[Array], sizes: Sizes, watch: Watch | None = None) -> list[Array]:
    """The outputs of a graph of primitives. `sizes` gains the symbols that the graph binds."""
    arrays: dict[Value, Array] = {}
    unread: dict[Value, int] = {}

    def define(values: Sequence[Value], results: Sequence[Array]) -> None:
        for value, array in zip(values, results, strict=True):
            shape = tuple(evaluate(size, sizes) for size in value.shape)
            if (array.dtype, array.shape) != (value.dtype.numpy, shape):
                raise GeError(f"{value} is {array.dtype}{list(array.shape)}, but should be {value.dtype}{list(shape)}")
            arrays[value], unread[value] = watch(value, array, sizes) if watch else array, len(value.uses)

    define(graph.inputs, inputs)
    _check_requirements(graph, sizes, frozenset(sizes))
    for node in graph:
        for symbol in node.bound_symbols:
            sizes.pop(symbol, None)
        results = run_node(node, [arrays[value] for value in node.operands], sizes, watch)
        if node.bound_symbols:
            _check_requirements(graph, sizes, frozenset(node.bound_symbols))
        define(node.outputs, results)
        for value in node.operands:
            unread[value] -= 1
            if not unread[value]:
                del arrays[value]
    return [arrays[value] for value in graph.outputs]


def run_node(node: Node, inputs: Sequence[Array], sizes: Sizes, watch: Watch | None = None) -> list[Array]:
    """The outputs of one primitive."""
    declaration = primitive_of(node)
    if declaration is p.cond:
        return _run_branch(node, inputs, sizes, watch)
    if declaration is p.loop:
        return _run_loop(node, inputs, sizes, watch)
    if declaration is p.host:
        return _run_host(node, inputs, sizes)
    try:
        if declaration is p.kernel:
            return _run_kernel(node, inputs)
        if declaration is p.bind:
            for symbol, size in zip(node.bound_symbols, inputs[0].tolist(), strict=True):
                if not symbol.lo <= size <= symbol.hi:
                    raise GeError(f"the computed size {size} is outside {symbol.lo} to {symbol.hi}")
                sizes[symbol] = size
            return []
        attrs = {name: _concrete(value, sizes) for name, value in node.attrs.items()}
        with np.errstate(all="ignore"):
            return [np.asarray(declaration.reference(*declaration.arguments(inputs), **attrs))]
    except GeError as error:
        raise GeError(f"node '{node.name}': {error}") from None


def _run_host(node: Node, inputs: Sequence[Array], sizes: Sizes) -> list[Array]:
    call, shapes = host_call_of(node), [wanted_shape(value.shape, node.bound_symbols) for value in node.outputs]
    results = call.run(call.bound(), [np.array(x, order="C") for x in inputs], _concrete(tuple(shapes), sizes))
    sizes.update(bound_sizes(node, results))
    return [result.copy() for result in results]  # the function may use the same arrays next time


def _run_kernel(node: Node, inputs: Sequence[Array]) -> list[Array]:
    code = node.attrs["code"]
    if code.reference is None:
        raise GeError(f"nothing says what the kernel {code.name} should compute: declare it with reference=")
    results = code.reference(*(np.array(x) for x in inputs))
    results = results if isinstance(results, tuple | list) else [results]
    if len(results) != len(node.outputs):
        raise GeError(f"the reference of {code.name} gives {len(results)} arrays for {len(node.outputs)} outputs")
    return [np.asarray(result).astype(y.dtype.numpy) for result, y in zip(results, node.outputs)]


def _run_branch(node: Node, inputs: Sequence[Array], sizes: Sizes, watch: Watch | None) -> list[Array]:
    (selector, *captured), branches = inputs, node.subgraphs
    results = run_graph(branches[int(selector) if 0 <= selector < len(branches) else -1], captured, dict(sizes), watch)
    sizes.update(bound_sizes(node, results))
    return results


def _run_loop(node: Node, inputs: Sequence[Array], sizes: Sizes, watch: Watch | None) -> list[Array]:
    carried = node.attrs["carried"]
    state, turns = list(inputs[:carried]), list[list[Array]]()
    while state[0]:
        results = run_graph(node.attrs["body"], [*state, *inputs[carried:]], sizes | bound_sizes(node, state), watch)
        state = results[:carried]
        turns.append(results[carried:])
        for first, item in zip(turns[0], turns[-1]):
            if item.shape != first.shape:
                raise GeError(f"node '{node.name}': a stacked output changes from {first.shape} to {item.shape}")
    sizes.update(dict.fromkeys(node.bound_symbols, 0))
    stacks = [np.stack(items) for items in zip(*turns)] or [
        np.zeros([evaluate(size, sizes) for size in x.shape], x.dtype.numpy) for x in node.outputs[carried:]
    ]
    sizes.update(bound_sizes(node, [*state, *stacks]))
    return [*state, *stacks]


def bound_sizes(node: Node, results: Sequence[Array]) -> Sizes:
    """The values that the first outputs of a branch, a loop or a host function give to its symbols."""
    pairs = (pair for value, array in zip(node.outputs, results) for pair in zip(value.shape, array.shape, strict=True))
    return {symbol: size for dim, size in pairs if (symbol := as_symbol(dim)) in node.bound_symbols and symbol}


def _concrete(attribute: Any, sizes: Sizes) -> Any:
    if isinstance(attribute, tuple):
        return tuple(_concrete(item, sizes) for item in attribute)
    if isinstance(attribute, np.ndarray) and attribute.dtype == object:
        return np.array([evaluate(item, sizes) for item in attribute.flat], dtype=object).reshape(attribute.shape)
    return evaluate(attribute, sizes) if isinstance(attribute, Expr) else attribute


def _check_requirements(graph: Graph, sizes: Sizes, new: frozenset[Symbol]) -> None:
    for need in graph.requirements.values():
        if need.symbols & new and need.symbols <= sizes.keys():
            left, right = evaluate(need.left, sizes), evaluate(need.right, sizes)
            if not {"==": left == right, "!=": left != right, "<=": left <= right}[need.relation]:
                raise GeError(f"{need.reason}: {need.left} is {left} and {need.right} is {right}")
