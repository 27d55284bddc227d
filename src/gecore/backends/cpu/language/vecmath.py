"""Exponentials, logarithms and their relatives for float32 and float64 vectors, inline and without branches.

docs/numerics.md states each accuracy. Where speed matters the polynomials are minimax fits, printed by
tools/fit_polynomials.py; elsewhere they are Taylor series. Coefficients run from the lowest power up.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from gecore.backends.cpu.language.values import SIGNED
from gecore.backends.cpu.language.vector import Emitter, Val
from gecore.ir.dtypes import DType

FRACTION_BITS = {DType.F32: 23, DType.F64: 52}
EXPONENT_BIAS = {DType.F32: 127, DType.F64: 1023}

# ln 2 as two parts. The first is so short that its product with any exponent is exact.
LN2_HIGH, LN2_LOW = float.fromhex("0x1.62e42fefa38p-1"), float.fromhex("0x1.ef35793c7673p-45")
_LN2 = {DType.F32: (0.693145751953125, math.log(2) - 0.693145751953125), DType.F64: (LN2_HIGH, LN2_LOW)}

# (exp(r) - 1) / r and (exp(r) - 1 - r) / r**2, for |r| <= ln(2) / 2
_EXP_F32 = (0.9999997, 0.49999148, 0.16667654, 0.041898157, 0.008289203)
_EXPM1_F32 = (0.49999997, 0.16666546, 0.041667435, 0.008366259, 0.0013870646)
_EXPM1 = {DType.F32: _EXPM1_F32, DType.F64: tuple(1 / math.factorial(n) for n in range(2, 14))}
# -log(erfc(x)) / x - 1, for 0 <= x <= 4
_LOG_ERFC_F32 = (
    0.12837921, 0.63661623, 0.10281739, -0.01933354, 0.0002270339, 0.0012328627, -0.00037303055, 3.9433864e-05,
)  # fmt: skip
# The numerator and the denominator of sqrt(erfc(x)), for 0 <= x <= 4
_ROOT_ERFC_F32 = (
    (1, 0.35220328, -0.9063875, 0.4008127, -0.071732804, 0.0046936637),
    (1, 0.9163945, -0.23025465, 0.31885102, -0.062828414, 0.023471285),
)
# erfc(x) * exp(x**2) in powers of (x - 2.5) / (x + 2.5), for 1 <= x <= 6
_SCALED_ERFC_F64 = (
    0.2108063640611436, -0.3717367339489734, 0.25171319321744934, -0.12503305237882398, 0.03992253907557939,
    -0.003993701166271629, -0.0026423659640026275, 0.0008759154645174414, 0.00022838037123955261,
    -0.00012887743711200076, -3.418213244646329e-05, 1.8617247218794282e-05, 7.551802141440119e-06,
    -2.3148078814913278e-06, -1.7989551396705266e-06, 1.3083132025481937e-07, 3.394752388911406e-07,
)  # fmt: skip
# erf(x) / x in powers of x**2, for |x| <= 1
_ERF_F64 = tuple(2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(19))


def polynomial(e: Emitter, x: Val, coefficients: Sequence[float]) -> Val:
    """By Horner's rule."""
    total = e.const(coefficients[-1], x.dtype, x.lanes)
    for coefficient in reversed(coefficients[:-1]):
        total = e.fma(total, x, coefficient)
    return total


def bits_of(e: Emitter, x: Val) -> Val:
    """A float's bits, as a signed integer."""
    return e.bitcast(x, SIGNED[x.dtype.size])


def with_sign_of(e: Emitter, magnitude: Val, x: Val) -> Val:
    """`magnitude` with the sign of `x`."""
    return e.intrinsic("copysign", magnitude, x)


def _clamp(e: Emitter, x: Val, low: float, high: float) -> Val:
    return e.minimum(high, e.maximum(low, x))  # in this order a NaN passes through


def _nearest_power_of_two(e: Emitter, x: Val, more: int = 0) -> tuple[Val, Val]:
    """The integer n nearest to x / ln 2, as a float, and the bits of 2**(n + more), which may wrap."""
    fraction_bits = FRACTION_BITS[x.dtype]
    # Floats of this size have no fraction, so the sum is rounded and holds the biased exponent in its last bits.
    shifter = 1.5 * 2**fraction_bits + EXPONENT_BIAS[x.dtype] + more
    shifted = e.fma(x, 1 / math.log(2), shifter)
    return shifted - shifter, bits_of(e, shifted) << fraction_bits


def _minus_multiple_of_ln2(e: Emitter, x: Val, n: Val) -> Val:
    high, low = _LN2[x.dtype]
    return e.fma(n, -low, e.fma(n, -high, x))


def _expm1_near_zero(e: Emitter, r: Val) -> Val:
    return e.fma(r * r, polynomial(e, r, _EXPM1[r.dtype]), r)


def exp(e: Emitter, x: Val, correction: Val | None = None) -> Val:
    """exp(x), or exp(x + correction) for an argument with more digits than one float holds."""
    bias, fraction_bits = EXPONENT_BIAS[x.dtype], FRACTION_BITS[x.dtype]
    headroom = fraction_bits + 1
    x = _clamp(e, x, -(bias + headroom) * math.log(2), (bias + 1.25) * math.log(2))
    n, power = _nearest_power_of_two(e, x)
    r = _minus_multiple_of_ln2(e, x, n)
    if correction is not None:
        r += correction
    mantissa = polynomial(e, r, (1, *_EXP_F32)) if x.dtype is DType.F32 else _expm1_near_zero(e, r) + 1
    # 2**n need not be a normal float, so it is applied as two factors that are. At the lower clamp the first one's
    # bits are all zero: very negative inputs give exactly 0, with none of the slow arithmetic on subnormals.
    last = e.select(bits_of(e, x) < 0, e.const(2.0**-headroom, x.dtype), 2.0)
    first = e.bitcast(power - bits_of(e, last) + (bias << fraction_bits), x.dtype)
    return mantissa * first * last


def exp_of_negative(e: Emitter, x: Val) -> Val:
    """exp(x) for a float32 that is at most 0 or is NaN, with an error as if `x` had been rounded once more."""
    return _shifted_exp(e, x, FRACTION_BITS[x.dtype] + 1, rough=True)


def exp_beside_one(e: Emitter, x: Val) -> Val:
    """exp(x) for a float32, to be added to 1: results near the subnormal numbers may be 0."""
    return _shifted_exp(e, e.minimum((EXPONENT_BIAS[x.dtype] + 2) * math.log(2), x), -1)


def _shifted_exp(e: Emitter, x: Val, shift: int, rough: bool = False) -> Val:
    """With 2**(n + shift) as one factor. At the lower clamp its bits are all zero."""
    x = e.maximum(-(EXPONENT_BIAS[x.dtype] + shift) * math.log(2), x)
    n, power = _nearest_power_of_two(e, x, shift)
    r = e.fma(n, -math.log(2), x) if rough and e.target.has_fma else _minus_multiple_of_ln2(e, x, n)
    return polynomial(e, r, [c * 2.0**-shift for c in (1, *_EXP_F32)]) * e.bitcast(power, x.dtype)


def erf_beside_one(e: Emitter, x: Val) -> Val:
    """erf(x) for a float32, to be added to 1: its error near 0 is no smaller than elsewhere.

    Two short polynomials run side by side, where each step of `erf` waits for the last.
    """
    magnitude = e.minimum(4, e.intrinsic("fabs", x))
    above, below = (polynomial(e, magnitude, coefficients) for coefficients in _ROOT_ERFC_F32)
    root = above / below
    return with_sign_of(e, e.fma(root, root, -1), x)


def expm1(e: Emitter, x: Val) -> Val:
    """exp(x) - 1."""
    fraction_bits = FRACTION_BITS[x.dtype]
    clamped = _clamp(e, x, -40, (EXPONENT_BIAS[x.dtype] + 1.25) * math.log(2))
    n, power = _nearest_power_of_two(e, clamped)
    half_power = e.bitcast(power - (1 << fraction_bits), x.dtype)  # 2**n itself may overflow before the result does
    half = e.fma(_expm1_near_zero(e, _minus_multiple_of_ln2(e, clamped, n)), half_power, half_power - 0.5)
    return e.select(e.intrinsic("fabs", x) < 2.0 ** -(fraction_bits + 2), x, half + half)


def _rough_expm1(e: Emitter, x: Val) -> Val:
    """exp(x) - 1 for |x| < 80, with an error as if `x` had been rounded once more."""
    n, power = _nearest_power_of_two(e, x)
    scale = e.bitcast(power, x.dtype)
    return e.fma(_expm1_near_zero(e, e.fma(n, -math.log(2), x)), scale, scale - 1)


def tanh(e: Emitter, x: Val) -> Val:
    """The hyperbolic tangent."""
    magnitude = e.minimum(20, e.intrinsic("fabs", x))
    grown = _rough_expm1(e, magnitude + magnitude)
    return with_sign_of(e, grown / (grown + 2), x)


def erf(e: Emitter, x: Val) -> Val:
    """The error function."""
    if x.dtype is DType.F32:
        # erf = -expm1(log(erfc)) is accurate both near 0 and near 1, so one formula serves every lane.
        magnitude = e.minimum(4, e.intrinsic("fabs", x))
        log_erfc = e.fma(magnitude, polynomial(e, magnitude, [-c for c in _LOG_ERFC_F32]), -magnitude)
        return with_sign_of(e, _rough_expm1(e, log_erfc), x)
    magnitude = e.minimum(6, e.intrinsic("fabs", x))
    square = magnitude * magnitude
    erfc = exp(e, -square) * polynomial(e, (magnitude - 2.5) / (magnitude + 2.5), _SCALED_ERFC_F64)
    return with_sign_of(e, e.select(magnitude < 1, magnitude * polynomial(e, square, _ERF_F64), 1 - erfc), x)


def split_exponent(e: Emitter, x: Val) -> tuple[Val, Val]:
    """For a positive, finite x = 2**k * (1 + f) with 1 + f between sqrt(1/2) and sqrt(2): k and f, as exact floats."""
    fraction_bits, bias = FRACTION_BITS[x.dtype], EXPONENT_BIAS[x.dtype]
    subnormal = x < 2.0 ** (1 - bias)
    bits = bits_of(e, e.select(subnormal, x * 2.0**fraction_bits, x))
    k = (bits - bits_of(e, e.const(math.sqrt(0.5), x.dtype))) >> fraction_bits
    mantissa = e.bitcast(bits - (k << fraction_bits), x.dtype)
    exponent = e.convert(e.convert(k, DType.I32), x.dtype)  # only AVX-512 converts 64-bit lanes at once
    return e.select(subnormal, exponent - fraction_bits, exponent), mantissa - 1


def log_at_edges(e: Emitter, x: Val, inside: Val) -> Val:
    """`inside` where `x` is positive and finite, and log(x) elsewhere."""
    outside = e.select(x.eq(0), -math.inf, e.select(x < 0, math.nan, x))
    return e.select((x > 0) & (x < math.inf), inside, outside)


def _log(e: Emitter, x: Val, addend: Val | None) -> Val:
    k, f = split_exponent(e, x)
    # log(1 + f) = 2 atanh(s) = 2s + 2s**3/3 + ..., and 2s = f - s*f makes the leading term exact.
    s = f / (f + 2)
    series = polynomial(e, s * s, [2 / (2 * n + 3) for n in range(4 if x.dtype is DType.F32 else 10)])
    high, low = _LN2[x.dtype]
    small = e.fma(s, e.fma(s * s, series, -f), k * low if addend is None else e.fma(k, low, addend))
    return log_at_edges(e, x, e.fma(k, high, f + small))


def log(e: Emitter, x: Val) -> Val:
    """The natural logarithm."""
    return _log(e, x, None)


def log1p(e: Emitter, x: Val) -> Val:
    """log(1 + x)."""
    rounded = x + 1
    lost = x - (rounded - 1)
    return e.select(rounded.eq(1), x, _log(e, rounded, lost / rounded))
