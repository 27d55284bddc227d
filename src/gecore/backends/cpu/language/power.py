"""C's `pow` and `fmod` for float32 and float64 vectors, both worked out in float64."""

from __future__ import annotations

import math
from fractions import Fraction

from gecore.backends.cpu.language import vecmath
from gecore.backends.cpu.language.vector import Emitter, Val
from gecore.ir.dtypes import DType

# A number with twice the digits of a float64: a rounded value and what the rounding lost.
Pair = tuple[Val, Val]


def power(e: Emitter, x: Val, y: Val) -> Val:
    """x ** y."""
    match y.constant:
        case 1:
            return x
        case 2:
            return x * x
        case 3:
            return x * x * x
        case -1:
            return 1 / x
        case 0.5:
            return e.select(x.eq(-math.inf), math.inf, e.intrinsic("sqrt", x) + 0.0)  # pow(-0, 0.5) is +0

    base = e.convert(e.intrinsic("fabs", x), DType.F64)
    # Beyond this every base but 1 overflows or underflows, and the product with log(1) must be 0.
    exponent = e.convert(e.minimum(2.0**100, e.maximum(-(2.0**100), y)), DType.F64)
    if x.dtype is DType.F32:
        magnitude = e.convert(vecmath.exp(e, exponent * vecmath.log(e, base)), DType.F32)
    else:
        magnitude = _precise_power(e, base, exponent)
    is_whole = e.intrinsic("floor", y).eq(y)
    is_odd = is_whole & e.intrinsic("floor", y * 0.5).ne(y * 0.5)
    result = e.select(is_odd, vecmath.with_sign_of(e, magnitude, x), magnitude)
    result = e.select((x < 0) & (x > -math.inf) & ~is_whole, math.nan, result)
    return e.select(x.eq(1) | y.eq(0), 1, result)


def _precise_power(e: Emitter, base: Val, exponent: Val) -> Val:
    """exp(exponent * log(base)). The product can reach 745, so it needs ten more bits than the result has."""
    high, low = _precise_log(e, base)
    product, lost = _exact_product(e, exponent, vecmath.log_at_edges(e, base, high))
    return vecmath.exp(e, product, e.select(e.intrinsic("fabs", product) < 1000, e.fma(exponent, low, lost), 0))


def _precise_log(e: Emitter, x: Val) -> Pair:
    """k ln 2 + 2s + 2s**3/3 + ..., as in `vecmath.log`, with the first three terms as pairs."""
    k, f = vecmath.split_exponent(e, x)
    divisor, divisor_low = _exact_sum(f, e.const(2, f.dtype))
    s = f / divisor
    back, back_low = _exact_product(e, s, divisor)
    s_low = ((f - back) - back_low - s * divisor_low) / divisor

    square, square_low = _exact_product(e, s, s)
    cube, cube_low = _exact_product(e, square, s)
    cubic, cubic_low = _exact_product(e, cube, e.const(2 / 3, f.dtype, f.lanes))
    cubic_low += (cube_low + square_low * s) * (2 / 3) + cube * float(Fraction(2, 3) - Fraction(2 / 3))
    later_terms = cube * square * vecmath.polynomial(e, square, [2 / (2 * n + 5) for n in range(11)])

    total, first_low = _exact_sum(k * vecmath.LN2_HIGH, s + s)
    total, second_low = _exact_sum(total, cubic)
    # s_low enters by the derivative of the whole series.
    rest = first_low + second_low + cubic_low + k * vecmath.LN2_LOW + 2 * s_low / (1 - square)
    return _exact_sum(total, rest + later_terms)


def _exact_sum(a: Val, b: Val) -> Pair:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _exact_product(e: Emitter, a: Val, b: Val) -> Pair:
    product = a * b
    if e.target.has_fma:
        return product, e.fma(a, b, -product)
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _halves(x: Val) -> Pair:
    """Veltkamp's split into two parts of 26 bits, whose products are exact."""
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    return high, x - high


def fmod(e: Emitter, x: Val, y: Val) -> Val:
    """The exact remainder of x / y, with the sign of x: long division of the mantissas."""
    a, b = (e.convert(e.intrinsic("fabs", operand), DType.F64) for operand in (x, y))
    is_defined = (a < math.inf) & (b > 0)
    divides = is_defined & (a >= b)
    (dividend, a_exponent), (divisor, b_exponent) = (_integer_parts(e, e.select(divides, v, 1)) for v in (a, b))

    remainder, shift = e.variable(dividend), e.variable(a_exponent - b_exponent)
    with e.forever() as leave:
        step = e.minimum(shift.get(), 11)  # what 64 bits have room for above a mantissa
        remainder.set((remainder.get() << step) % divisor)
        shift.set(shift.get() - step)
        leave(~e.any(shift.get().ne(0)))
    fraction = e.convert(e.bitcast(remainder.get(), DType.I64), DType.F64) * 2.0**-52
    magnitude = e.convert(fraction * e.bitcast(b_exponent << 52, DType.F64), x.dtype)
    return e.select(divides, vecmath.with_sign_of(e, magnitude, x), e.select(is_defined, x, math.nan))


def _integer_parts(e: Emitter, x: Val) -> tuple[Val, Val]:
    """For a positive, finite x = mantissa * 2**(exponent - 1075): the mantissa and the exponent."""
    bits = e.bitcast(x, DType.U64)
    exponent = e.maximum(bits >> 52, 1)
    return bits - ((exponent - 1) << 52), exponent
