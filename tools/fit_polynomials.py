"""Prints the fitted coefficients of `gecore.backends.cpu.language.vecmath`, lowest power first. Needs mpmath."""

import math

import mpmath
import numpy as np


def minimax_float32(x, wanted, weight, terms):
    """The float32 coefficients with the least greatest weighted error. Each is rounded before the rest are refitted."""
    coefficients = []
    for power in range(terms):
        basis = x[:, None] ** np.arange(power, terms) * weight[:, None]
        emphasis = np.ones_like(x)
        for _ in range(300):  # Lawson's iteration
            root = np.sqrt(emphasis)
            solution = np.linalg.lstsq(basis * root[:, None], wanted * weight * root)[0]
            emphasis *= np.abs(basis @ solution - wanted * weight)
            emphasis /= emphasis.max()
        coefficients.append(np.float32(solution[0]))
        wanted = wanted - float(coefficients[-1]) * x**power
    return f"({', '.join(map(str, coefficients))})  # error {np.abs(wanted * weight).max():.2g}"


def squared_quotient_float32(x, wanted, terms):
    """Two polynomials that start with 1, the square of whose quotient has the least greatest error."""
    root, powers = np.sqrt(wanted), x[:, None] ** np.arange(1, terms)
    basis, emphasis, below = np.hstack([powers, -root[:, None] * powers]), np.ones_like(x), np.ones_like(x)
    for _ in range(400):  # Lawson's iteration, on the equation times the last round's denominator
        weight = np.sqrt(emphasis) * root / below
        halves = np.split(np.linalg.lstsq(basis * weight[:, None], (root - 1) * weight)[0], 2)
        above, below = (1 + powers @ half for half in halves)
        error = np.abs((above / below) ** 2 - wanted)
        emphasis *= np.sqrt(error) / np.sqrt(error).max()
    listed = (f"(1, {', '.join(map(str, half.astype(np.float32)))})" for half in halves)
    return f"{', '.join(listed)}  # error {error.max():.2g}"


def main():
    nodes = np.cos(np.pi * (np.arange(1000) + 0.5) / 1000)

    r = nodes * 0.3467
    print("_EXP_F32 =", minimax_float32(r, np.expm1(r) / r, np.abs(r) / np.exp(r), 5))
    print("_EXPM1_F32 =", minimax_float32(r, (np.expm1(r) - r) / r**2, np.abs(r**2 / np.expm1(r)), 5))

    x = (nodes + 1) * 2
    erf, erfc = np.vectorize(math.erf)(x), np.vectorize(math.erfc)(x)
    logarithm = np.where(x < 1, np.log1p(-erf), np.log(erfc))
    print("_LOG_ERFC_F32 =", minimax_float32(x, -logarithm / x - 1, x * erfc / erf, 8))
    print("_ROOT_ERFC_F32 =", squared_quotient_float32(x, erfc, 6))

    def scaled_erfc(u):
        x = 2.5 * (1 + u) / (1 - u)
        return mpmath.erfc(x) * mpmath.exp(x * x)

    mpmath.mp.dps = 40
    coefficients, error = mpmath.chebyfit(scaled_erfc, [-0.43, 0.42], 17, error=True)
    print(f"_SCALED_ERFC_F64 = {tuple(float(c) for c in reversed(coefficients))}  # error {float(error):.2g}")


if __name__ == "__main__":
    main()
