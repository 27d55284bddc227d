"""An If whose branches differ in rank. PyTorch exports one for each `squeeze` of an open axis.

A value has one rank. So the nodes that follow move into both branches, until the ranks agree again or until one branch
turns out to be invalid, as when a Transpose of three axes follows. Then the model must take the other.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from onnx import NodeProto

from gecore.errors import GeError
from gecore.frontends.onnx.containers import Item
from gecore.frontends.onnx.converters.control import RanksDiffer, choose
from gecore.frontends.onnx.ordering import names_read
from gecore.ir.graph import Level, Value
from gecore.ops.arithmetic import LogicalNot
from gecore.ops.declaration import NeedsConstant, at_node
from gecore.ops.onnx.control import Require
from gecore.ops.subgraphs import trace

if TYPE_CHECKING:
    from gecore.frontends.onnx.scope import Scope

# Each If inside another's moved nodes multiplies the work, so both are bounded.
_MOVED_COUNTS = (1, 2, 4, 8, 16, 64)
_DEEPEST = 3


def rejoin(
    scope: Scope, node: NodeProto, fork: RanksDiffer, following: Sequence[NodeProto], outputs: Sequence[str]
) -> list[NodeProto]:
    """Convert the If and some of the nodes that follow it, and give those that are left."""
    moved, rest = list[NodeProto](), deque(following)
    made = dict.fromkeys(filter(None, node.output))

    def take(branch: Scope, condition: bool) -> None:
        branch.values.update({name: item for name, item in zip(node.output, fork.branch(condition)) if item})

    def continued(condition: bool, live: Sequence[str]) -> list[Item]:
        branch = replace(scope, values=scope.values.new_child(), open_forks=scope.open_forks + 1)
        take(branch, condition)
        return branch.convert_nodes(moved, live)

    for count in _MOVED_COUNTS if scope.open_forks < _DEEPEST else ():
        if not rest:
            break
        independent = []
        while rest and len(moved) < count:
            first = rest.popleft()
            if first.op_type == "If" or not made.keys().isdisjoint(names_read(first)):
                moved.append(first)
                made.update(dict.fromkeys(filter(None, first.output)))
            else:
                independent.append(first)
        # Outside the branches, a constant stays one.
        scope.convert_nodes(independent, _read_of([y for x in independent for y in x.output], [*moved, *rest], outputs))
        live = _read_of(list(made), rest, outputs)
        ways = [partial(continued, condition, live) for condition in (False, True)]
        with at_node(scope.name(node), node.op_type):
            on_false, on_true = map(_outcome, ways)
            if isinstance(on_false, GeError) != isinstance(on_true, GeError):
                condition = isinstance(on_false, GeError)
                reason = f"{'else' if condition else 'then'}_branch leads to {on_false if condition else on_true}"
                Require(fork.condition if condition else LogicalNot(fork.condition), reason=reason)
                take(scope, condition)
                return [*moved, *rest]
            if isinstance(on_true, GeError):
                raise on_true
            if on_true is not None and on_true == on_false:
                scope.values.update(zip(live, choose(fork.condition, ways[True], ways[False]), strict=True))
                return list(rest)
    refusal = NeedsConstant(str(fork), fork.values)  # of another class, so that no outer If takes it for its own
    refusal.context = fork.context
    raise refusal


def _read_of(names: Sequence[str], readers: Sequence[NodeProto], outputs: Sequence[str]) -> list[str]:
    read = {*outputs, *(name for reader in readers for name in names_read(reader))}
    return [name for name in names if name and name in read]


def _outcome(way: partial[list[Item]]) -> list[object] | GeError | None:
    """What both ways must agree on to be joined; or why this one is invalid; or None if it needs more nodes."""
    facts: list[object] = []

    def record() -> list[Value]:
        for item in way():
            # Of a shape that crosses a branch only the length stays known, so it should not cross where it differs.
            if isinstance(item, Value):
                facts.append((item.rank, None if item.known is None else item.known.tolist()))
        return []

    try:
        trace("trial", record, [], Level.TYPED)
    except NeedsConstant:
        return None
    except GeError as error:
        return error
    return facts
