"""Branches and loops. A subgraph comes as a function that adds its nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gecore.errors import GeError
from gecore.frontends.torch.converters.operands import Scalar, as_tensor
from gecore.frontends.torch.registry import converts
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import Expr
from gecore.ops.arrays import cast, scalar_of, take
from gecore.ops.subgraphs import branch, repeat, repeat_for

Subgraph = Callable[..., list[Any]]


def _as_values(items: Sequence[Scalar]) -> list[Value]:
    """Integers may pass through control flow too."""
    if any(not isinstance(item, Value | Expr | int) for item in items):
        raise GeError("only real tensors and integers can pass through it")
    return [item if isinstance(item, Value) else as_tensor(item, DType.I64) for item in items]


def _truth(x: Scalar) -> Value:
    return scalar_of(as_tensor(x, DType.BOOL), "the condition")


@converts("higher_order.cond")
def _cond(condition: Scalar, if_true: Subgraph, if_false: Subgraph, operands: Sequence[Any]) -> list[Value]:
    branches = {
        "false_fn": lambda: _as_values(if_false(*operands)),
        "true_fn": lambda: _as_values(if_true(*operands)),
    }
    return branch(cast(_truth(condition), DType.I64), branches)


@converts("higher_order.while_loop")
def _while_loop(test: Subgraph, body: Subgraph, state: Sequence[Scalar], fixed: Sequence[Any]) -> list[Value]:
    def turn(*state: Value) -> list[Value]:
        following = _as_values(body(*state, *fixed))
        return [_truth(test(*following, *fixed)[0]), *following]

    first = _as_values(state)
    return repeat(_truth(test(*first, *fixed)[0]), first, turn)


@converts("higher_order.scan")
def _scan(step: Subgraph, state: Sequence[Value], sequences: Sequence[Value], fixed: Sequence[Any]) -> list[Value]:
    def turn(place: Value, *state: Value) -> list[Value]:
        return _as_values(step(*state, *(take(x, place, 0) for x in sequences), *fixed))

    return repeat_for(sequences[0].shape[0], state, turn)


@converts("higher_order.map_impl")
def _map(step: Subgraph, sequences: Sequence[Value], fixed: Sequence[Any]) -> list[Value]:
    return _scan(step, [], sequences, fixed)


@converts("higher_order.invoke_subgraph")
def _invoke(region: Subgraph, identifier: str, *operands: Any) -> list[Any]:
    return region(*operands)
