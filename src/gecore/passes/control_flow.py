"""Simplifies branches and loops, so that the other passes and the planner see through them."""

from __future__ import annotations

from gecore.ir.graph import Graph, Node, Value
from gecore.ir.symbolic import Dim, Symbol, as_symbol
from gecore.ops import primitives as p
from gecore.ops.declaration import Builder
from gecore.ops.known import tensor_of
from gecore.ops.subgraphs import known_copy
from gecore.passes.runner import Pass, Runner


def _simplify_control_flow(graph: Graph, runner: Runner) -> None:
    for node in graph:
        if node.op == p.cond.key and node.operands[0].constant is not None and not runner.stopped:
            runner.record("inline_chosen_branch", node)
            _inline_chosen_branch(node, graph)
        elif node.op in (p.cond.key, p.loop.key):
            if node.op == p.loop.key:
                _capture_unchanged_state(node, runner)
            if _drop_captures(node, runner):
                for inner in node.subgraphs:  # their turn has passed, and a constant may be needed further in
                    _simplify_control_flow(inner, runner)


control_flow = Pass("control_flow", _simplify_control_flow)


def _inline_chosen_branch(node: Node, graph: Graph) -> None:
    """cond(constant, ...) = that branch. Its symbols stay, since the types of later nodes hold them."""
    (selector, *captured), branches = node.operands, node.subgraphs
    assert selector.constant is not None
    chosen = branches[int(selector.constant) if 0 <= selector.constant < len(branches) else -1]
    for inside, outside in zip(chosen.inputs, captured, strict=True):
        inside.replace_with(outside)
    results = chosen.outputs
    _connect(chosen.end, [])
    for inner in list(chosen):
        graph.insert(inner, node)
    for requirement in chosen.requirements.values():
        graph.require(requirement)
    sizes: dict[Symbol | None, Dim] = {}
    for old, new in zip(node.outputs, results, strict=True):
        sizes.update(zip(map(as_symbol, old.shape), new.shape))
    with Builder(graph, node, node.name).active():
        if node.bound_symbols:
            p.bind(tensor_of([sizes[symbol] for symbol in node.bound_symbols]), binds=node.bound_symbols)
        for old, new in zip(node.outputs, results):
            whole = {"starts": (0,) * new.rank, "steps": (1,) * new.rank, "sizes": old.shape}
            old.replace_with(new if new.type == old.type else p.slice_.emit([new], whole)[0])
    graph.remove(node)


def _capture_unchanged_state(node: Node, runner: Runner) -> None:
    """State that each turn only hands on need not be copied. GE's and TensorFlow's loops get their weights so."""
    (body,) = node.subgraphs
    for place in reversed(range(1, node.attrs["carried"])):
        first, inside = node.operands[place], body.inputs[place]
        if body.outputs[place] is inside and inside.type == first.type and not runner.stopped:
            runner.record("capture_unchanged_state", node)
            node.outputs.pop(place).replace_with(first)
            _connect(node, [*_without(node.operands, place), first])
            _connect(body.end, _without(body.outputs, place))
            del body.output_names[place]
            body.inputs.append(body.inputs.pop(place))
            shapes = node.attrs["shapes"]
            node.attrs.update(carried=node.attrs["carried"] - 1, shapes=shapes[:place] + shapes[place + 1 :])


def _drop_captures(node: Node, runner: Runner) -> bool:
    """Pass in no value that is unread or known: only a constant of its own can be packed. Whether any went."""
    own, count = node.attrs.get("carried", 1), len(node.inputs)
    for port in reversed(range(own, count)):
        value, place = node.operands[port], port - len(node.inputs)  # inputs line up from the end
        readers = [inner for inner in node.subgraphs if inner.inputs[place].uses]
        if (readers and value.known is None) or runner.stopped:
            continue
        runner.record("drop_capture", node)
        for inner in readers:
            inner.inputs[place].replace_with(known_copy(value, inner))
        for inner in node.subgraphs:
            del inner.inputs[place]
        _connect(node, _without(node.operands, port))
    return len(node.inputs) < count


def _without(values: list[Value], place: int) -> list[Value]:
    return values[:place] + values[place + 1 :]


def _connect(node: Node, values: list[Value]) -> None:
    """Replace all of a node's inputs."""
    for port in range(len(node.inputs)):
        node.set_input(port, None)
    node.inputs.clear()
    for value in values:
        node.append_input(value)
