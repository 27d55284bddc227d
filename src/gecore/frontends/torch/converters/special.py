"""Special functions that have no primitive. They are computed in float64, and are as good as float32 needs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from functools import partial

from gecore.frontends.torch.converters.elementwise import with_sign_of
from gecore.frontends.torch.registry import aten
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ops import primitives as p
from gecore.ops.arithmetic import Tan
from gecore.ops.arrays import cast

# Stirling's series, from the Bernoulli numbers. It is used from this argument on, and reached by the recurrence.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730)
_SHIFT = 10


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The lowest power comes first."""
    return functools.reduce(
        lambda total, term: total * x + term, coefficients[-2::-1], p.scalar(coefficients[-1], x.dtype)
    )


def _erfc(x: Value) -> Value:
    """1 - erf(x) loses its digits as x grows, where Laplace's continued fraction converges."""
    fraction = x
    for step in range(40, 0, -1):
        fraction = x + (step / 2) / fraction
    return p.select(x > 2.5, p.exp(-(x * x)) / (fraction * math.sqrt(math.pi)), 1 - p.erf(x))


def _erfinv(x: Value) -> Value:
    """Winitzki's approximation, and Halley's steps from there."""
    size = p.abs_(x)
    logarithm = p.log1p(-size) + p.log1p(size)
    middle = logarithm / 2 + 2 / (math.pi * 0.147)
    y = p.sqrt(p.sqrt(middle * middle - logarithm / 0.147) - middle)
    for _ in range(3):
        step = (p.erf(y) - size) * p.exp(y * y) * (math.sqrt(math.pi) / 2)
        y = y - step / (1 + y * step)
    return with_sign_of(p.select(p.eq(size, 1), math.inf, y), x)


def _lgamma(x: Value) -> Value:
    mirrored = x < 0.5
    z = p.select(mirrored, 1 - x, x)
    far = p.select(z < _SHIFT, z + _SHIFT, z)
    skipped = p.select(z < _SHIFT, functools.reduce(p.mul, (z + step for step in range(_SHIFT))), 1)
    series = _polynomial(1 / (far * far), [b / (2 * n * (2 * n - 1)) for n, b in enumerate(_BERNOULLI, 1)]) / far
    y = (far - 0.5) * p.log(far) - far + math.log(2 * math.pi) / 2 + series - p.log(skipped)
    y = p.select(p.eq(z, 1) | p.eq(z, 2), 0, y)
    reflected = math.log(math.pi) - p.log(p.abs_(p.sin((x - p.rint(x)) * math.pi))) - y
    return p.select(p.eq(p.abs_(x), math.inf), math.inf, p.select(mirrored, reflected, y))


def _digamma(x: Value) -> Value:
    mirrored = x < 0
    z = p.select(mirrored, 1 - x, x)
    far = z + _SHIFT
    series = _polynomial(1 / (far * far), [0, *(b / (2 * n) for n, b in enumerate(_BERNOULLI, 1))])
    y = p.log(far) - 0.5 / far - series - 1 / z - functools.reduce(p.add, (1 / (z + step) for step in range(1, _SHIFT)))
    rest = x - p.rint(x)
    return p.select(mirrored, p.select(p.eq(rest, 0), math.nan, y - math.pi / Tan(rest * math.pi)), y)


def _in_float64(function: Callable[[Value], Value], x: Value) -> Value:
    return function(cast(x, DType.F64))


for _function in (_erfc, _erfinv, _lgamma, _digamma):
    aten(_function.__name__[1:])(partial(_in_float64, _function))
