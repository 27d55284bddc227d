"""The element-wise primitives in the vector language. Each is defined for every input, as docs/numerics.md says."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from gecore.backends.cpu.language import power, trigonometry, vecmath
from gecore.backends.cpu.language.values import NARROW_FLOATS
from gecore.backends.cpu.language.vector import Emitter, Val
from gecore.ir.dtypes import DType

Rule = Callable[..., Val]  # takes the emitter, then the operands


def apply(e: Emitter, op: str, *operands: Val) -> Val:
    """The primitive `op` on operands of one dtype. Scalars spread beside vectors."""
    if op == "select":
        condition, a, b = operands
        return e.select(condition, a, b)
    values = e.unify(*operands)
    dtype = values[0].dtype
    rules = _FLOAT_RULES if dtype.is_float else _INTEGER_RULES if dtype.is_integer else _BOOL_RULES
    if op not in rules:
        raise TypeError(f"{op} is not defined for {dtype}")
    if dtype in NARROW_FLOATS and op not in _NEED_NO_ROUNDING:
        return e.convert(rules[op](e, *(e.convert(value, DType.F32) for value in values)), dtype)
    return rules[op](e, *values)


def cast(e: Emitter, value: Val, dtype: DType) -> Val:
    """`value` as `dtype`. A float becomes an integer by truncating and saturating, and NaN becomes 0."""
    if not (value.dtype.is_float and dtype.is_integer):
        return e.convert(value, dtype)
    x = e.convert(value, DType.F32) if value.dtype in NARROW_FLOATS else value
    x = e.select(x.eq(x), e.maximum(x, dtype.lowest), 0)
    if dtype.size < 4:
        return e.convert(e.convert(e.minimum(x, dtype.highest), DType.I32), dtype)
    # The highest value may not be a float, but the next one is.
    return e.select(x >= dtype.highest + 1, dtype.highest, e.convert(x, dtype))


def bitcast(e: Emitter, value: Val, dtype: DType) -> Val:
    """The value of `dtype`, which has the same size, with the same bytes in memory."""
    return e.bitcast(value, dtype)


def _plain(function: Callable[..., Val]) -> Rule:
    return lambda e, *operands: function(*operands)


def _intrinsic(name: str) -> Rule:
    return lambda e, x: e.intrinsic(name, x)


def _keeping_nan(choose: Callable[[Emitter, Val, Val], Val], neon_intrinsic: str) -> Rule:
    """`choose` is x86's instruction, which gives its second operand if either is NaN."""

    def rule(e: Emitter, a: Val, b: Val) -> Val:
        if "neon" in e.target.features:
            return e.intrinsic(neon_intrinsic, a, b)
        for known, other in ((a, b), (b, a)):
            if known.constant is not None and not math.isnan(known.constant):
                return choose(e, known, other)
        return e.select(a.ne(a), math.nan, choose(e, a, b))  # with `a` for the NaN, LLVM would not use that instruction

    return rule


def _harmless_divisor(e: Emitter, b: Val) -> Val:
    """1 in place of the divisors on which x86 can trap."""
    return e.select(b.eq(0) | b.eq(-1) if b.dtype.is_signed else b.eq(0), 1, b)


def _divide_integers(e: Emitter, a: Val, b: Val) -> Val:
    quotient = e.binary("sdiv" if a.dtype.is_signed else "udiv", a, _harmless_divisor(e, b))
    if a.dtype.is_signed:
        quotient = e.select(b.eq(-1), -a, quotient)
    return e.select(b.eq(0), 0, quotient)


def _integer_remainder(e: Emitter, a: Val, b: Val) -> Val:
    return e.binary("srem" if a.dtype.is_signed else "urem", a, _harmless_divisor(e, b))


def _integer_power(e: Emitter, base: Val, exponent: Val) -> Val:
    # With a negative exponent only the bases 1 and -1 survive, and for them its parity decides.
    remaining = e.variable(e.select(exponent < 0, exponent & 1, exponent))
    square = e.variable(base)
    product = e.variable(e.select((exponent < 0) & base.ne(1) & base.ne(-1), 0, e.const(1, base.dtype)))
    with e.forever() as leave:
        product.set(product.get() * e.select((remaining.get() & 1).ne(0), square.get(), 1))
        square.set(square.get() * square.get())
        remaining.set(remaining.get() >> 1)
        leave(~e.any(remaining.get().ne(0)))
    return product.get()


def _is_shift_count(count: Val) -> Val:
    return (count & -8 * count.dtype.size).eq(0)


def _shift_left(e: Emitter, a: Val, count: Val) -> Val:
    return e.select(_is_shift_count(count), a << count, 0)


def _shift_right(e: Emitter, a: Val, count: Val) -> Val:
    if a.dtype.is_signed:
        return a >> e.select(_is_shift_count(count), count, 8 * a.dtype.size - 1)
    return e.select(_is_shift_count(count), a >> count, 0)


_COMPARISONS: dict[str, Rule] = {"eq": _plain(Val.eq), "lt": _plain(operator.lt), "le": _plain(operator.le)}
_ARITHMETIC: dict[str, Rule] = {name: _plain(getattr(operator, name)) for name in ("neg", "add", "sub", "mul")}
_LOGIC: dict[str, Rule] = {
    "not": _plain(operator.invert),
    "and": _plain(operator.and_),
    "or": _plain(operator.or_),
    "xor": _plain(operator.xor),
}
_BOOL_RULES: dict[str, Rule] = {
    **_COMPARISONS,
    **_LOGIC,
    "add": _LOGIC["or"],
    "max": _LOGIC["or"],
    "mul": _LOGIC["and"],
    "min": _LOGIC["and"],
}
_INTEGER_RULES: dict[str, Rule] = {
    **_COMPARISONS,
    **_ARITHMETIC,
    **_LOGIC,
    "abs": lambda e, x: e.select(x < 0, -x, x),
    "div": _divide_integers,
    "rem": _integer_remainder,
    "pow": _integer_power,
    "shl": _shift_left,
    "shr": _shift_right,
    "max": Emitter.maximum,
    "min": Emitter.minimum,
}
_FLOAT_RULES: dict[str, Rule] = {
    **_COMPARISONS,
    **_ARITHMETIC,
    "abs": _intrinsic("fabs"),
    "div": _plain(operator.truediv),
    "rem": power.fmod,
    "pow": power.power,
    "max": _keeping_nan(Emitter.maximum, "maximum"),
    "min": _keeping_nan(Emitter.minimum, "minimum"),
    "sqrt": _intrinsic("sqrt"),
    "floor": _intrinsic("floor"),
    "ceil": _intrinsic("ceil"),
    "rint": _intrinsic("roundeven"),
    "exp": vecmath.exp,
    "expm1": vecmath.expm1,
    "log": vecmath.log,
    "log1p": vecmath.log1p,
    "tanh": vecmath.tanh,
    "erf": vecmath.erf,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "atan": trigonometry.atan,
}
_NEED_NO_ROUNDING = frozenset({*_COMPARISONS, "neg", "abs", "max", "min", "floor", "ceil", "rint"})
