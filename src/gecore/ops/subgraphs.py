"""Control flow from Python functions: they are traced into subgraphs, and may use any value around them.

    (y,) = branch(p.cast(x < 0, dtype=DType.I64), [lambda: [x], lambda: [-x]])
    (y,) = repeat(x < 100, [x], lambda x: [x * 2 < 100, x * 2])

A function may be called more than once, or not at all, so it must do nothing but add nodes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from gecore import limits
from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Graph, Level, Value
from gecore.ir.symbolic import Dim, Symbol, symbols_of
from gecore.ir.types import Shape, TensorType
from gecore.ops import primitives as p
from gecore.ops.declaration import Builder, NeedsConstant, builder, unknown_sources
from gecore.ops.primitives.control import inner_symbols

Function = Callable[..., Sequence[Value]]

# A subgraph, and the outer values that its last inputs stand for.
Traced = tuple[Graph, list[Value]]


def trace(name: str, function: Function, types: Sequence[TensorType], level: Level) -> Traced:
    """The graph of a function of values of these types. At the primitive level it holds its own constants."""
    outer, graph = builder(), Graph(name, level)
    arguments = [graph.add_input("", declared) for declared in types]
    inner = Builder(
        graph, None, outer.name, level is Level.PRIMITIVE, outer.serials, dict(outer.bound), outer.allowance
    )
    try:
        with inner.active():
            for value in function(*arguments):
                graph.add_output(value.name, value)
    except NeedsConstant as error:
        sources = unknown_sources(error.values)
        error.values = sources if set(sources).isdisjoint(arguments) else []  # no input can fix a loop's state
        raise
    finally:
        captured = _capture(graph)  # also after an error, so that no outer value keeps a reader in here
    return graph, captured


def _capture(graph: Graph) -> list[Value]:
    """Make the nodes read a new input, or a constant, in place of each outer value."""
    own, stand_ins = set(graph.inputs), dict[Value, Value]()
    captured = []
    for node in [*graph, graph.end]:
        for port, value in enumerate(node.inputs):
            if value is None or value in own or (value.producer is not None and value.producer.graph is graph):
                continue
            if value not in stand_ins and value.known is not None and graph.level is Level.PRIMITIVE:
                stand_ins[value] = known_copy(value, graph)
            elif value not in stand_ins:
                stand_ins[value] = graph.add_input("", value.type)
                stand_ins[value].known = value.known
                captured.append(value)
            node.set_input(port, stand_ins[value])
    return captured


def known_copy(x: Value, graph: Graph) -> Value:
    """A known value, made again at the start of a graph of primitives."""
    assert x.known is not None
    with Builder(graph, graph.end.next, x.producer.name if x.producer else x.name).active():
        copy = p.dims(value=x.known, dtype=x.dtype) if x.constant is None else p.const(value=x.constant)
    copy.name = x.name
    return copy


def trace_branches(functions: Mapping[str, Function], level: Level) -> tuple[list[Graph], list[Value]]:
    """The graph of each named function, and the outer values that all of them take."""
    traces = []
    for name, function in functions.items():
        try:
            traces.append(trace(name, function, [], level))
        except NeedsConstant:
            raise
        except GeError as error:
            raise GeError(f"{name} may run, as the choice is not known at compile time, but fails: {error}") from None
    captured = list(dict.fromkeys(value for _, values in traces for value in values))
    for graph, values in traces:
        own = dict(zip(values, graph.inputs, strict=True))
        graph.inputs = [own.get(value) or Value(value.type) for value in captured]
    return [graph for graph, _ in traces], captured


def trace_body(function: Function, types: Sequence[TensorType], feedback: Mapping[int, int], level: Level) -> Traced:
    """The graph of a loop's body, whose input i is its output `feedback[i]` of the turn before.

    `types` are those of the first turn. Each dimension that a turn changes becomes a new symbol.
    """
    types, loose = list(types), set[Dim]()

    def widest(size: Dim, following: Dim) -> Dim:
        if size != following and size not in loose:
            loose.add(size := builder().new_symbol().dim)
        return size

    allowance = builder().allowance
    while True:
        allowance.retracing += bool(loose)
        try:
            if allowance.retracing > limits.MAX_RESHAPING_LOOPS:
                raise GeError(f"more than {limits.MAX_RESHAPING_LOOPS} nested loops change the shape of their state")
            graph, captured = trace("body", function, types, level)
        finally:
            allowance.retracing -= bool(loose)
        if len(graph.outputs) <= max(feedback.values(), default=-1):
            raise GeError(f"the body gives {len(graph.outputs)} values, too few for the next turn")
        for place, source in feedback.items():
            old, new = types[place], graph.outputs[source]
            if (old.dtype, len(old.shape)) != (new.dtype, new.rank):
                which = f"the loop value '{new.name}'" if new.name else "a loop value"
                raise GeError(f"a turn changes {which} from {old} to {new.type}: its rank and element type must stay")
            types[place] = TensorType(old.dtype, tuple(map(widest, old.shape, new.shape)))
        if types == [value.type for value in graph.inputs[: len(types)]]:
            return graph, captured


def branch(selector: Value, functions: Sequence[Function] | Mapping[str, Function]) -> list[Value]:
    """The results of the function that an int64 scalar chooses, or else of the last. Names are for messages.

    If the choice is known, the others are not called: exporters guard code that fits only some shapes in this way.
    """
    if not isinstance(functions, Mapping):
        functions = {f"branch {number}": function for number, function in enumerate(functions)}
    if selector.constant is not None:
        number = int(selector.constant)
        return list(list(functions.values())[number if 0 <= number < len(functions) else -1]())
    graphs, captured = trace_branches(functions, Level.PRIMITIVE)
    _check_results_agree(graphs)
    hidden, binds = set[Symbol]().union(*map(inner_symbols, graphs)), list[Symbol]()
    shapes = [_outer_shape([x.shape for x in results], hidden, binds) for results in zip(*(g.outputs for g in graphs))]
    return list(p.cond(selector, captured, branches=graphs, shapes=shapes, binds=binds))


def _check_results_agree(graphs: Sequence[Graph]) -> None:
    first, *others = graphs
    for other in others:
        if len(other.outputs) != len(first.outputs):
            raise GeError(f"{first.name} gives {len(first.outputs)} values, but {other.name} {len(other.outputs)}")
        for place, (a, b) in enumerate(zip(first.outputs, other.outputs)):
            if (a.dtype, a.rank) != (b.dtype, b.rank):
                raise GeError(
                    f"output {place} is {a.type} in {first.name} but {b.type} in {other.name}. Its rank and element "
                    "type must be known at compile time: if the choice depends on a shape, fix that with `input_shape`"
                )


def _outer_shape(shapes: Sequence[Shape], hidden: set[Symbol], binds: list[Symbol]) -> Shape:
    """The dimensions that hold outside, whichever of the shapes comes out. New symbols are added to `binds`."""
    result = []
    for size, *others in zip(*shapes):
        if any(other != size for other in others) or not hidden.isdisjoint(symbols_of(size)):
            binds.append(builder().new_symbol())
            size = binds[-1].dim
        result.append(size)
    return tuple(result)


def repeat(go: Value, state: Sequence[Value], turn: Function) -> list[Value]:
    """`while go: go, *state, *items = turn(*state)`. Gives the last state, then a stack of each item."""
    first = [go, *state]
    count = len(first)
    feedback = {place: place for place in range(count)}
    body, captured = trace_body(lambda _, *state: turn(*state), [x.type for x in first], feedback, Level.PRIMITIVE)
    turns, shapes = builder().new_symbol(), [x.shape for x in body.inputs[:count]]
    binds = [turns]
    for x, shape in zip(first, shapes):
        binds += [symbol for old, new in zip(x.shape, shape) if old != new for symbol in symbols_of(new)]
    hidden = inner_symbols(body).union(binds)
    shapes += [(turns.dim, *_outer_shape([item.shape], hidden, binds)) for item in body.outputs[count:]]
    return list(p.loop([*first, *captured], body=body, carried=count, shapes=shapes, binds=binds)[1:])


def repeat_for(count: Dim, state: Sequence[Value], turn: Function) -> list[Value]:
    """`for i in range(count): *state, *items = turn(i, *state)`, with i an int64 scalar. Gives what `repeat` does."""

    def counted(i: Value, *state: Value) -> list[Value]:
        following = i + 1
        return [following < count, following, *turn(i, *state)]

    zero = p.scalar(0, DType.I64)
    results = repeat(zero < count, [zero, *state], counted)[1:]
    return [*results[: len(state)], *(with_length(stack, count) for stack in results[len(state) :])]


def with_length(stack: Value, turns: Dim) -> Value:
    """The stack of a loop that takes exactly this many turns. A check of that would keep it off the streams."""
    return p.slice_(stack, starts=(0,) * stack.rank, steps=(1,) * stack.rank, sizes=(turns, *stack.shape[1:]))
