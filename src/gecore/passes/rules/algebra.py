"""Identities of element-wise primitives.

Each keeps NaN, infinity, shape and type, so `x * 0` and `x - x` stay. Two liberties are taken: dropping `x + 0.0`
turns a result of +0.0 into -0.0, and a division or a power that becomes multiplications may differ by one ulp.
"""

from __future__ import annotations

from collections import deque
from itertools import islice
from typing import Any

import ml_dtypes
import numpy as np

from gecore.ir.dtypes import DType
from gecore.ir.graph import Node, Value
from gecore.ops import primitives as p
from gecore.ops.declaration import primitive_of
from gecore.passes.arrays import uniform
from gecore.passes.patterns import Constant, Declined, Pattern, op, rule
from gecore.passes.rules.helpers import ELEMENTWISE, again, content, spread

# How many readers, and readers of readers, to search for one that a rounding error would tip over.
MAX_READERS_SEARCHED = 16

_STEPS = {kind.key for kind in (p.floor, p.ceil, p.rint, p.rem, p.eq, p.lt, p.le, p.bitcast, p.argsort)}
_APPROXIMATED = {p.erf.key, p.tanh.key}  # they are some ulp off themselves, and have no exact results to lose


@rule(
    op([p.add, p.mul, p.maximum, p.minimum, p.and_, p.or_, p.xor], "x", Constant("c"), commutes=True),
    op([p.sub, p.div, p.pow_, p.shl, p.shr], "x", Constant("c")),
)
def drop_neutral_operand(node: Node, x: Value, c: Value) -> Value | Declined:
    """x + 0 = x * 1 = max(x, -inf) = x, and so on."""
    neutral = _neutral_operand(primitive_of(node).name, x.dtype)
    if uniform(content(c)) != neutral:
        return Declined(f"the constant is not {neutral} everywhere")
    return spread(x, node.output.shape)


def _neutral_operand(name: str, dtype: DType) -> float:
    if name in ("max", "min"):
        return p.identity(name, dtype)
    if name == "and":
        return -1 if dtype.is_signed else dtype.highest
    return 1 if name in ("mul", "div", "pow") else 0


@rule(op(p.neg, op(p.neg, "x")), op(p.not_, op(p.not_, "x")))
def cancel_negations(node: Node, x: Value) -> Value:
    """--x = x, and ~~x = x."""
    return x


@rule(op(p.select, Constant("condition"), "yes", "no"))
def decide_select(node: Node, condition: Value, yes: Value, no: Value) -> Value | Declined:
    """select(true, a, b) = a, and select(false, a, b) = b."""
    choice = uniform(content(condition))
    if choice is None:
        return Declined("the condition varies")
    return spread(yes if choice else no, node.output.shape)


@rule(op(p.cast, op(p.cast, "x")))
def merge_casts(node: Node, x: Value) -> Value | Declined:
    """cast(cast(x, via), to) = cast(x, to), where via loses nothing."""
    via, to = node.operands[0].dtype, node.output.dtype
    if not _holds_every_value(via, x.dtype):
        return Declined(f"{via} loses values of {x.dtype}")
    if x.dtype.is_integer and via.is_float and to.is_integer and not _holds_every_value(to, x.dtype):
        return Declined(f"from {via} it saturates, but from {x.dtype} it would wrap")
    return x if to is x.dtype else p.cast(x, dtype=to)


def _float_limits(dtype: DType) -> Any:
    return ml_dtypes.finfo(dtype.numpy)  # type: ignore[no-untyped-call]


def _holds_every_value(wide: DType, narrow: DType) -> bool:
    if not wide.is_float:
        return not narrow.is_float and wide.lowest <= narrow.lowest and narrow.highest <= wide.highest
    limits = _float_limits(wide)
    if not narrow.is_float:
        return bool(max(-narrow.lowest, narrow.highest) <= 2 ** (limits.nmant + 1))
    narrow_limits = _float_limits(narrow)
    return bool(limits.nmant >= narrow_limits.nmant and limits.nexp >= narrow_limits.nexp)


@rule(op(p.pow_, "x", Constant("exponent")))
def expand_power(node: Node, x: Value, exponent: Value) -> Value | Declined:
    """x ** 2 = x * x, and the like for 3, -1 and 0.5."""
    power = uniform(content(exponent))
    if power == 2:
        result = x * x
    elif power == 3:
        result = x * x * x
    elif power == -1 and x.dtype.is_float:
        result = 1 / x
    elif power == 0.5:
        # Unlike a square root, a power takes -inf to inf and -0.0 to 0.0.
        result = p.select(p.eq(x, -np.inf), np.inf, p.abs_(p.sqrt(x)))
    else:
        return Declined("the exponent is not 2, 3, -1 or 0.5 everywhere")
    return spread(result, node.output.shape)


@rule(op(p.div, "x", Constant("divisor"), where=lambda node: node.output.dtype.is_float))
def multiply_by_reciprocal(node: Node, x: Value, divisor: Value) -> Value | Declined:
    """x / c = x * (1 / c), since a vector divide is many times slower."""
    limits, wide = _float_limits(x.dtype), content(divisor).astype(np.float64)
    with np.errstate(all="ignore"):
        reciprocal = np.asarray(1 / wide)
    if not ((abs(reciprocal) >= float(limits.tiny)) & (abs(reciprocal) <= float(limits.max))).all():
        return Declined("the reciprocal is not a normal number")
    if (abs(np.frexp(wide)[0]) != 0.5).any():  # only a power of two has an exact reciprocal
        if x.dtype.size < 4:
            return Declined(f"{x.dtype} is too coarse for a rounded reciprocal")
        if _feeds_a_step(node.output):
            return Declined("the quotient is rounded or compared, and 41 * (1 / 41) is less than 1")
    return x * p.const(value=reciprocal.astype(x.dtype.numpy))


def _feeds_a_step(value: Value) -> bool:
    """Whether a nearby reader, through views and element-wise work, could turn one ulp into a whole step."""
    readers = deque(reader for reader, _ in value.uses)
    for _ in range(MAX_READERS_SEARCHED):
        if not readers:
            break
        reader = readers.popleft()
        if reader.op in _STEPS or (reader.op == p.cast.key and not reader.output.dtype.is_float):
            return True
        is_view = reader.is_primitive and primitive_of(reader).source_index
        if is_view or (reader.op in ELEMENTWISE and reader.op not in _APPROXIMATED):
            readers += (after for after, _ in islice(reader.output.uses, MAX_READERS_SEARCHED))
    return False


@rule(op(p.sub, "x", Constant("c"), where=lambda node: node.output.dtype.is_float))
def add_negated_constant(node: Node, x: Value, c: Value) -> Value:
    """x - c = x + (-c), so that the rules on biases have one form to look for."""
    return x + -c


def _clamp(kind: p.Elementwise, operand: Pattern | str, bound: str) -> Pattern:
    return op(kind, operand, Constant(bound), commutes=True)


@rule(*(_clamp(kind, _clamp(kind, "x", "a"), "b") for kind in (p.maximum, p.minimum)))
def merge_clamps(node: Node, x: Value, a: Value, b: Value) -> Value | Declined:
    """max(max(x, a), b) = max(x, max(a, b)), and the same for min."""
    if p.common_shape(a.shape, b.shape) not in (a.shape, b.shape):
        return Declined("the merged bound would be larger than either")
    return again(node, x, again(node, a, b))


@rule(
    _clamp(p.maximum, _clamp(p.minimum, _clamp(p.maximum, "x", "a"), "other"), "b"),
    _clamp(p.minimum, _clamp(p.maximum, _clamp(p.minimum, "x", "a"), "other"), "b"),
)
def merge_alternating_clamps(node: Node, x: Value, a: Value, other: Value, b: Value) -> Value | Declined:
    """max(min(max(x, a), o), b) = min(max(x, max(a, b)), max(o, b)), and the same with max and min swapped."""
    if b.type.size != 1:
        return Declined("the outer bound is not a single number")
    opposite = p.minimum if node.op == p.maximum.key else p.maximum
    return opposite(again(node, x, again(node, a, b)), again(node, other, b))


RULES = (
    drop_neutral_operand,
    cancel_negations,
    decide_select,
    merge_casts,
    expand_power,
    multiply_by_reciprocal,
    add_negated_constant,
    merge_clamps,
    merge_alternating_clamps,
)
