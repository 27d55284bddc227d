"""Operators that run subgraphs. A subgraph's types are inferred afresh from the values that it is given."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Graph, Value
from gecore.ops import primitives as p
from gecore.ops.arrays import as_indices, cast, is_number, scalar_of
from gecore.ops.declaration import operator
from gecore.ops.expansion import inline
from gecore.ops.subgraphs import branch, repeat


def call(graph: Graph, arguments: Sequence[Value], results: int | None = None) -> list[Value]:
    """Add a subgraph's nodes, and give its outputs: exactly `results` of them, if that is given."""
    if len(graph.inputs) != len(arguments):
        raise GeError(f"the subgraph '{graph.name}' takes {len(graph.inputs)} inputs, but is given {len(arguments)}")
    if results is not None and len(graph.outputs) != results:
        raise GeError(f"the subgraph '{graph.name}' must give {results} outputs, not {len(graph.outputs)}")
    return inline(graph, arguments)


def _is_true(x: Value) -> Value:
    """A scalar is true when it is not zero, and any other tensor when it has elements."""
    return p.lt(0, x.type.size) if x.rank else cast(x, DType.BOOL)


@operator("output*")
def PartitionedCall(
    args: Sequence[Value], *, f: Graph, config: str = "", config_proto: str = "", executor_type: str = ""
) -> tuple[Value, ...]:
    """The outputs of a subgraph."""
    return tuple(call(f, args))


@operator("output*")
def If(cond: Value, input: Sequence[Value], *, then_branch: Graph, else_branch: Graph) -> tuple[Value, ...]:
    """The outputs of one of two subgraphs. A scalar is true when it is not zero, any other when it has elements."""
    branches = {"else_branch": partial(call, else_branch, input), "then_branch": partial(call, then_branch, input)}
    return tuple(branch(cast(_is_true(cond), DType.I64), branches))


@operator("output*")
def StatelessIf(cond: Value, input: Sequence[Value], *, then_branch: Graph, else_branch: Graph) -> tuple[Value, ...]:
    """The same as If."""
    return If(cond, input, then_branch=then_branch, else_branch=else_branch)


@operator("output*")
def Case(branch_index: Value, input: Sequence[Value], *, branches: Sequence[Graph]) -> tuple[Value, ...]:
    """The outputs of the subgraph with this index, or of the last one if there is none such."""
    if not branches:
        raise GeError("there is no branch to choose")
    selector = cast(scalar_of(as_indices(branch_index), "the index"), DType.I64)
    return tuple(branch(selector, [partial(call, graph, input) for graph in branches]))


@operator("output*")
def While(input: Sequence[Value], *, cond: Graph, body: Graph, parallel_iterations: int = 10) -> tuple[Value, ...]:
    """The values, replaced by the body's outputs for as long as `cond` of them is true, as it is for If."""

    def holds(state: Sequence[Value]) -> Value:
        return _is_true(call(cond, state, 1)[0])

    def turn(*state: Value) -> list[Value]:
        following = call(body, state, len(state))
        return [holds(following), *following]

    return tuple(repeat(holds(input), input, turn))


@operator("output*")
def StatelessWhile(
    input: Sequence[Value], *, cond: Graph, body: Graph, parallel_iterations: int = 10
) -> tuple[Value, ...]:
    """The same as While."""
    return While(input, cond=cond, body=body)


@operator("output*")
def For(start: Value, limit: Value, delta: Value, input: Sequence[Value], *, body: Graph) -> tuple[Value, ...]:
    """The values, replaced by `body(i, limit, delta, *values)` for each i in `range(start, limit, delta)`.

    A delta that turns out to be 0 when the model runs makes no turn.
    """
    start, limit, delta = (scalar_of(as_indices(x), "each bound of the loop") for x in (start, limit, delta))
    if is_number(delta, 0):
        raise GeError("the step of the loop cannot be 0")
    # In 64 bits, a step past the limit cannot wrap around.
    first, end, step = (cast(x, DType.I64) for x in (start, limit, delta))

    def inside(i: Value) -> Value:
        return ((step > 0) & (i < end)) | ((step < 0) & (i > end))

    def turn(i: Value, *state: Value) -> list[Value]:
        following = i + step
        return [inside(following), following, *call(body, [cast(i, start.dtype), limit, delta, *state], len(state))]

    return tuple(repeat(inside(first), [first, *input], turn)[1:])
