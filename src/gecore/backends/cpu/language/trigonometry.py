"""sin, cos and atan for float32 and float64 vectors. docs/numerics.md states each accuracy."""

from __future__ import annotations

import math

from gecore.backends.cpu.language.vecmath import bits_of, polynomial, with_sign_of
from gecore.backends.cpu.language.vector import Emitter, Val
from gecore.ir.dtypes import DType

# Enough binary digits of pi to reduce the largest float64: 971 for its exponent, and a window of 192 beyond them.
_PI_DIGITS = 1216
# Below this, a multiple of pi/2 has at most 20 bits, so its product with 33 bits of pi/2 is exact.
_QUICK_REDUCTION_LIMIT = 2.0**20


def _scaled_half_pi(digits: int) -> int:
    """pi/2 * 2**digits, by Machin's formula."""
    guard = 16

    def atan_of_inverse(q: int) -> int:
        terms = [(1 << digits + guard) // (q**odd * odd) for odd in range(1, digits // 2, 2)]
        return sum(terms[0::2]) - sum(terms[1::2])

    return (8 * atan_of_inverse(5) - 2 * atan_of_inverse(239)) >> guard


_HALF_PI = _scaled_half_pi(_PI_DIGITS)
_TWO_OVER_PI = (1 << 2 * _PI_DIGITS) // _HALF_PI
_HALF_PI_PARTS = [math.ldexp((_HALF_PI >> _PI_DIGITS - last) % 2**33, -last) for last in (32, 65, 98, 131)]


def sin(e: Emitter, x: Val) -> Val:
    """The sine."""
    result = _sine(e, e.intrinsic("fabs", x), quarter_turns=0)
    return e.select(bits_of(e, x) < 0, -result, result)


def cos(e: Emitter, x: Val) -> Val:
    """The cosine."""
    return _sine(e, e.intrinsic("fabs", x), quarter_turns=1)


def _sine(e: Emitter, magnitude: Val, quarter_turns: int) -> Val:
    """sin(magnitude + quarter_turns * pi/2)."""
    quadrant, r = _reduce(e, magnitude)
    quadrant += quarter_turns
    square = r * r
    terms = range(1, 5 if r.dtype is DType.F32 else 9)
    sine = e.fma(r * square, polynomial(e, square, [(-1) ** n / math.factorial(2 * n + 1) for n in terms]), r)
    cosine = polynomial(e, square, [(-1) ** n / math.factorial(2 * n) for n in range(terms.stop + 1)])
    result = e.select((quadrant & 1).eq(0), sine, cosine)
    return e.select((quadrant & 2).eq(0), result, -result)


def _reduce(e: Emitter, magnitude: Val) -> tuple[Val, Val]:
    """For magnitude = n * pi/2 + r with |r| <= pi/4: an i32 equal to n modulo 4, and r."""
    x = e.convert(magnitude, DType.F64)
    shifter = 1.5 * 2**52  # adding it rounds to an integer, which is left in the last bits
    shifted = e.fma(x, 2 / math.pi, shifter)
    r = x
    for part in _HALF_PI_PARTS[: 3 if magnitude.dtype is DType.F32 else 4]:
        r = e.fma(shifted - shifter, -part, r)
    quadrants, remainders = e.variable(e.convert(bits_of(e, shifted), DType.I32)), e.variable(r)

    def is_large(value: Val) -> Val:
        return (value >= _QUICK_REDUCTION_LIMIT) & (value < math.inf)

    with e.when(e.any(is_large(magnitude)), likely=False), e.loop(0, x.lanes) as lane:
        scalar = e.extract(x, lane)
        with e.when(is_large(scalar)):
            quadrant, remainder = _reduce_large(e, scalar)
            quadrants.set(e.insert(quadrants.get(), lane, quadrant))
            remainders.set(e.insert(remainders.get(), lane, remainder))
    return quadrants.get(), e.convert(remainders.get(), magnitude.dtype)


def _reduce_large(e: Emitter, x: Val) -> tuple[Val, Val]:
    """Payne and Hanek's reduction of a float64 scalar, in LLVM's wide integers.

    Only a window of the digits of 2/pi matters: earlier ones add whole turns, and later ones next to nothing.
    """
    bits = bits_of(e, x)
    mantissa, exponent = (bits & (2**52 - 1)) | 2**52, (bits >> 52) - 1075
    table = f"i{_PI_DIGITS}"
    shift = e.define(f"zext {(_PI_DIGITS - 190 - exponent).typed} to {table}")
    window = e.define(f"trunc {table} {e.define(f'lshr {table} {_TWO_OVER_PI}, {shift}')} to i192")
    # x / (pi/2) modulo 4, with 190 bits after the point.
    turns = e.define(f"mul i192 {window}, {e.define(f'zext {mantissa.typed} to i192')}")

    def bits_from(lowest: int) -> Val:
        return e.compute(f"trunc i192 {e.define(f'lshr i192 {turns}, {lowest}')} to i64", DType.I64, 1)

    # Read as signed, the fraction is the distance from the nearest integer. In pieces of 48 bits, each converts
    # exactly, and so leading digits cancel without loss.
    leading = bits_from(142) << 16 >> 16
    fraction = e.convert(leading, DType.F64)
    for lowest in (94, 46):
        fraction = fraction * 2.0**48 + e.convert(bits_from(lowest) & (2**48 - 1), DType.F64)
    return e.convert((bits_from(189) + 1) >> 1, DType.I32), fraction * math.ldexp(math.pi / 2, -144)


def atan(e: Emitter, x: Val) -> Val:
    """The inverse tangent."""
    a = e.intrinsic("fabs", x)
    # atan(a) = eighths * pi/4 + atan(t), with |t| <= tan(pi/8).
    low, high = a < math.sqrt(2) - 1, a > math.sqrt(2) + 1
    t = e.select(low, a, e.select(high, -1, a - 1)) / e.select(low, 1, e.select(high, a, a + 1))
    eighths = e.select(low, 0, e.select(high, 2, e.const(1, x.dtype)))
    terms = range(1, 9 if x.dtype is DType.F32 else 21)
    series = polynomial(e, t * t, [(-1) ** n / (2 * n + 1) for n in terms])
    # pi/4 as a part that float32 holds exactly, and the rest.
    leading = math.floor(math.pi / 4 * 2**23) / 2**23
    rest = (_HALF_PI_PARTS[0] / 2 - leading) + (_HALF_PI_PARTS[1] + _HALF_PI_PARTS[2]) / 2
    return with_sign_of(e, e.fma(eighths, leading, t + e.fma(t * (t * t), series, eighths * rest)), x)
