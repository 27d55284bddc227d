"""How large the elements of a tensor can be."""

from __future__ import annotations

import math

from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ops import primitives as p
from gecore.ops.declaration import primitive_of


def magnitude(x: Value, depth: int = 8) -> float:
    """A bound on the size of an integer tensor's elements, from at most `depth` primitives back."""
    if x.constant is not None:
        return max(-int(x.constant.min(initial=0)), int(x.constant.max(initial=0)))
    node, own = x.producer, max(-x.dtype.lowest, x.dtype.highest)
    if node is None or not depth or x.dtype is not DType.I32:
        return own
    declaration = primitive_of(node)
    if declaration.source_index is not None or declaration in (p.cast, p.neg, p.add, p.sub):
        terms = (magnitude(operand, depth - 1) for operand in node.operands if not operand.dtype.is_float)
        return min(own, sum(terms) or own)
    return own


def is_below_its_maximum(difference: Value) -> bool:
    """Whether a tensor is x less a maximum of x, and so nowhere positive."""
    node = difference.producer
    return node is not None and node.op == p.sub.key and _is_at_least(*reversed(node.operands))


def _is_at_least(bound: Value, x: Value) -> bool:
    if (node := bound.producer) is None:
        return False
    if node.op == p.maximum.key:
        return any(_is_maximum(operand, x) for operand in node.operands)
    if node.op == p.select.key and (test := node.operands[0].producer) is not None and test.op == p.eq.key:
        # Attention puts 0 in place of a maximum of -inf.
        highest, lowest = test.operands
        is_guard = lowest.constant is not None and bool((lowest.constant == -math.inf).all())
        return is_guard and highest is node.operands[2] and _is_maximum(highest, x)
    return _is_maximum(bound, x)


def _is_maximum(bound: Value, x: Value) -> bool:
    node = bound.producer
    return node is not None and node.op == p.reduce.key and node.attrs["reducer"] == "max" and node.operands[0] is x
