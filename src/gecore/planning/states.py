"""State: tensors that a model keeps from call to call, in place of an input and the output that feeds it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from gecore.errors import GeError
from gecore.ir import symbolic
from gecore.ir.graph import Graph, Node, Value
from gecore.ir.symbolic import Symbol
from gecore.ops import primitives as p
from gecore.ops.declaration import Builder, require
from gecore.planning.buffers import Buffer, Home, Storage, dense_strides
from gecore.planning.layout import row_major
from gecore.planning.plan import State


@dataclass
class KeptStates:
    """The states, where their values lie, and the concatenations that append to one in place."""

    states: list[State] = field(default_factory=list)
    storages: dict[Value, Storage] = field(default_factory=dict)
    appends: set[Node] = field(default_factory=set)


def keep_states(graph: Graph, pairs: Mapping[str, str]) -> KeptStates:
    """Find the states, given as {output: input}, and leave the graph's outputs in a new order.

    First come those that the caller gets, and then, in the order of the states, those that replace one whole.
    """
    kept = KeptStates()
    if not pairs:
        return kept
    inputs, outputs = {x.name: x for x in graph.inputs}, dict(zip(graph.output_names, graph.outputs, strict=True))
    _check_names(pairs, inputs, outputs)
    remaining = [(name, y) for name, y in zip(graph.output_names, graph.outputs, strict=True) if name not in pairs]
    for output, name in pairs.items():
        x, y = inputs[name], outputs[output]
        with Builder(graph).active():
            _check_types(output, x, y)
        shape, axis, capacity, node = list(x.shape), 0, None, y.producer
        if node is not None and node not in kept.appends and _only_appends(graph, node, x):
            axis, capacity = node.attrs["axis"], Symbol(f"_room{len(kept.states)}", 0, 2 * symbolic.DIM_LIMIT)
            shape[axis] = capacity.dim
            kept.appends.add(node)
        buffer = Buffer(Home.STATE, x.dtype, symbolic.product(shape))
        kept.storages[x] = Storage(buffer, dense_strides(tuple(shape), row_major(x)))
        kept.states.append(State(x, y, buffer, buffer, axis, capacity))
        if capacity is None:
            remaining.append((output, y))
        else:
            kept.storages[y] = kept.storages[x]
    graph.set_outputs(remaining)
    return kept


def _only_appends(graph: Graph, node: Node, x: Value) -> bool:
    """Whether a node puts something behind x whose size is known on entry, when the room for it is made."""
    if node.op != p.concat.key or node.operands[0] is not x or len(node.inputs) < 2:
        return False
    return node.output.type.symbols <= {symbol for value in graph.inputs for symbol in value.type.symbols}


def _check_names(pairs: Mapping[str, str], inputs: Mapping[str, Value], outputs: Mapping[str, Value]) -> None:
    for kind, names, known in (("output", pairs.keys(), outputs), ("input", pairs.values(), inputs)):
        for name in names:
            if name not in known:
                raise GeError(f"state is {{output: input}}, but the model has no {kind} '{name}': it has {list(known)}")
    if len(set(pairs.values())) < len(pairs):
        raise GeError("state feeds two outputs back into one input")


def _check_types(output: str, x: Value, y: Value) -> None:
    reason = f"output '{output}', {y.type}, cannot be kept as the state of input '{x.name}', {x.type}"
    if (x.dtype, x.rank) != (y.dtype, y.rank):
        raise GeError(reason)
    for old, new in zip(x.shape, y.shape, strict=True):
        if isinstance(old, int):
            require(new, "==", old, f"{reason}; leave a size open if it grows")
