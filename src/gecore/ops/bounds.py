"""How large the elements of an integer tensor can be."""

from __future__ import annotations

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
