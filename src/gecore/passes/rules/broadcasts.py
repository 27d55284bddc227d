"""Moves broadcasts later, so that the work before them is done once and masks stay small."""

from __future__ import annotations

from gecore.ir.graph import Node, Value
from gecore.ir.symbolic import Dim
from gecore.ops import primitives as p
from gecore.passes.arrays import compact
from gecore.passes.patterns import Declined, op, rule
from gecore.passes.rules.helpers import ELEMENTWISE, again, made_by, spread, without_ones


def _may_repeat(x: Value) -> bool:
    return made_by(x, p.broadcast) is not None or (x.constant is not None and x.constant.size > 1)


@rule(op(ELEMENTWISE, where=lambda node: any(map(_may_repeat, node.operands))))
def compute_before_broadcast(node: Node) -> Value | Declined:
    """f(broadcast(x), y) = broadcast(f(x, y)). A constant that repeats along an axis counts as a broadcast."""
    operands = [_without_repeats(x) for x in node.operands]
    if operands == node.operands:
        return Declined("no operand is known to repeat along an axis")
    return spread(again(node, *operands), node.output.shape)


def _without_repeats(x: Value) -> Value:
    if x.constant is not None:
        smaller = compact(x.constant)
        return x if smaller.shape == x.shape else p.const(value=smaller)
    if (broadcast := made_by(x, p.broadcast)) is None:
        return x
    source = broadcast.operands[0]
    # Element-wise primitives stretch only a literal 1. A symbolic size that may be 1 still needs its broadcast.
    shape = tuple(1 if old == 1 else new for old, new in zip(source.shape, x.shape, strict=True))
    return x if shape == x.shape else spread(source, shape)


@rule(op([p.reshape, p.transpose, p.slice_], op(p.broadcast, "x")))
def view_before_broadcast(node: Node, x: Value) -> Value | Declined:
    """view(broadcast(x)) = broadcast(reshape(x)), where x is one element or the view only adds or drops unit axes."""
    before, after = node.operands[0].shape, node.output.shape
    if not without_ones(x.shape):
        shape: list[Dim] = [1] * len(after)
    elif node.op == p.reshape.key and without_ones(before) == without_ones(after):
        sizes = (old for old, new in zip(x.shape, before, strict=True) if new != 1)
        shape = [1 if size == 1 else next(sizes) for size in after]
    else:
        return Declined("it rearranges the repeats")
    return spread(p.reshape(x, shape=shape), after)


RULES = (compute_before_broadcast, view_before_broadcast)
