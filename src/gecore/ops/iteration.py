"""The loop around a whole graph that GE's `SetNeedIteration` asks for."""

from __future__ import annotations

from collections.abc import Sequence

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Graph, Value
from gecore.ops import primitives as p
from gecore.ops.arrays import cast, reshape, scalar_of
from gecore.ops.control import call
from gecore.ops.declaration import operator
from gecore.ops.subgraphs import repeat


@operator("output*", domain="engine")
def Iterate(input: Sequence[Value], *, body: Graph, carried: int) -> tuple[Value, ...]:
    """The body's outputs at its last turn, where its first `carried` outputs replace as many inputs after each.

    The first four inputs are a counter, its limit, its step and its value afterwards. The body runs at least once,
    and again while the counter, after a step of at least 1, is below the limit.
    """
    fixed = input[carried:]

    def whole(x: Value) -> Value:
        if not x.dtype.is_integer:
            raise GeError(f"the variables that count iterations must be integers, not {x.dtype}")
        return cast(scalar_of(x, "each variable that counts iterations"), DType.I64)

    def as_counter(x: Value) -> Value:
        return reshape(cast(x, input[0].dtype), input[0].shape)

    def stepped(state: Sequence[Value]) -> Value:
        return whole(state[0]) + p.maximum(whole(state[2]), 1)

    def turn(*state: Value) -> list[Value]:
        following = call(body, [*state, *fixed])[:carried]
        following[0] = as_counter(stepped(following))
        return [stepped(following) < whole(following[1]), *following]

    # The last turn stands after the loop, so that the others need not compute what only the outputs read.
    state = repeat(stepped(input) < whole(input[1]), input[:carried], turn)
    _, *results = call(body, [*state, *fixed])
    return (as_counter(whole(results[2])), *results)
