"""Quantising a result that is made of scaled terms, without a division.

In a quantised network that division would take longer than many of its products.
"""

from __future__ import annotations

import numpy as np

from gecore.ir.dtypes import Array, DType
from gecore.ir.graph import Node, Value
from gecore.ops import primitives as p
from gecore.ops.declaration import at_node
from gecore.passes.patterns import Constant, Declined, op, rule
from gecore.passes.rules.helpers import again, content, made_by

_MOST_STEPS = 6  # from a scaled term to the division
_PASSED_THROUGH = (p.add, p.maximum, p.minimum, p.reshape, p.transpose)
# Within these, no scaled integer overflows or becomes subnormal, before the division or after it.
_SMALLEST, _LARGEST = 1e-25, 1e25


def _only_reader(node: Node) -> Node | None:
    return next(iter(node.output.uses))[0] if len(node.output.uses) == 1 else None


def _quantises(division: Node) -> bool:
    """Whether the quotient is only rounded, perhaps moved by a zero point, and stored in bytes."""
    rounding = _only_reader(division)
    if division.output.dtype is not DType.F32 or rounding is None or rounding.op != p.rint.key:
        return False
    last = _only_reader(rounding)
    last = _only_reader(last) if last is not None and last.op == p.add.key else last
    return last is not None and last.op == p.cast.key and last.output.dtype in (DType.I8, DType.U8)


@rule(op(p.div, "x", Constant("step"), where=_quantises))
def merge_quantising_scales(node: Node, x: Value, step: Value) -> Value | Declined:
    """round((a * s + b) / c) = round(a * (s / c) + b / c), but near ties. Each a is integers or a product."""
    if step.type.size != 1 or not _SMALLEST < (divisor := content(step).item()) < _LARGEST:
        return Declined("the step is not one positive number of a usual size")
    if not _is_of_scaled_terms(x, divisor, _MOST_STEPS):
        return Declined("a term has no scale of its own to take the step, or has other readers")
    return _divided(x, divisor)


def _is_usual(array: Array, divisor: float) -> bool:
    sizes = abs(array[array != 0].astype(np.float64))
    return all(((x > _SMALLEST) & (x < _LARGEST)).all() for x in (sizes, sizes / divisor))


def _scaled_integers(x: Value) -> tuple[Value, Array] | None:
    if (scaling := made_by(x, p.mul)) is None or (scale := scaling.operands[1].constant) is None:
        return None
    cast = made_by(scaling.operands[0], p.cast)
    is_of_integers = cast is not None and cast.operands[0].dtype.is_integer and cast.operands[0].dtype.size <= 4
    return (scaling.operands[0], scale) if is_of_integers else None


def _is_of_scaled_terms(x: Value, divisor: float, steps: int) -> bool:
    if x.constant is not None:
        return _is_usual(x.constant, divisor)
    if (scaled := _scaled_integers(x)) is not None:
        return _is_usual(scaled[1], divisor)
    if len(x.uses) > 1 or not steps:
        return False
    if (product := made_by(x, p.conv, p.matmul)) is not None:
        return product.operands[1].constant is not None
    node = made_by(x, *_PASSED_THROUGH)
    return node is not None and all(_is_of_scaled_terms(operand, divisor, steps - 1) for operand in node.operands)


def _divided(x: Value, divisor: float) -> Value:
    if x.constant is not None:
        return p.const(value=np.asarray(x.constant / np.float32(divisor)))
    node = x.producer
    assert node is not None
    with at_node(node.name, node.op):
        if (scaled := _scaled_integers(x)) is not None:
            return scaled[0] * p.const(value=np.asarray(scaled[1] / np.float32(divisor)))
        if node.op in (p.conv.key, p.matmul.key):
            return x * (1 / divisor)  # which goes into the weights
        return again(node, *(_divided(operand, divisor) for operand in node.operands))


RULES = (merge_quantising_scales,)
