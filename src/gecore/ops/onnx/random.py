"""Random tensors. Each element is a hash of its place and a seed, so any thread can compute any part.

A node with a `seed` attribute gives the same numbers in every call, and one without gives new ones.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim, product
from gecore.ops import primitives as p
from gecore.ops.arrays import cast, check_rank, reduce, reshape, with_axes, without_axes
from gecore.ops.declaration import operator, require
from gecore.ops.known import dims_of

_BITS = 24  # as many as a float32 holds


def _mixed(state: Value) -> Value:
    """The output function of SplitMix64."""
    state = (state ^ p.shr(state, 30)) * 0xBF58476D1CE4E5B9
    state = (state ^ p.shr(state, 27)) * 0x94D049BB133111EB
    return state ^ p.shr(state, 31)


def _uniform_pair(shape: Sequence[Dim], dtype: DType, seed: float | None) -> tuple[Value, Value]:
    """Two independent tensors, uniform from 0 up to but without 1."""
    if not dtype.is_float:
        raise GeError(f"random numbers must be floating-point, not {dtype}")
    start = p.seed() if seed is None else _mixed(p.const(value=np.array(seed, np.float64).view(np.uint64)))
    bits = _mixed(cast(p.iota(size=product(shape)) + 1, DType.U64) * 0x9E3779B97F4A7C15 + start)
    wide = DType.F64 if dtype is DType.F64 else DType.F32
    high, low = (cast(cast(part, DType.I32), wide) for part in (p.shr(bits, 64 - _BITS), bits & (2**_BITS - 1)))
    return reshape(high * 2.0**-_BITS, shape), reshape(low * 2.0**-_BITS, shape)


@operator(domain="onnx")
def RandomUniform(
    shape: Value, *, dtype: DType = DType.F32, high: float = 1.0, low: float = 0.0, seed: float | None = None
) -> Value:
    """Numbers that are uniform between `low` and `high`."""
    return cast(_uniform_pair(dims_of(shape, "the shape"), dtype, seed)[0] * (high - low) + low, dtype)


@operator(domain="onnx")
def RandomNormal(
    shape: Value, *, dtype: DType = DType.F32, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Value:
    """Normally distributed numbers, by the Box-Muller transform."""
    radius, angle = _uniform_pair(dims_of(shape, "the shape"), dtype, seed)
    return cast(p.sqrt(p.log(1 - radius) * -2) * p.cos(angle * (2 * math.pi)) * scale + mean, dtype)


@operator(domain="onnx")
def Multinomial(x: Value, *, dtype: DType = DType.I32, sample_size: int = 1, seed: float | None = None) -> Value:
    """For each row of logits, so many draws of a class. One whose logit is not finite is never drawn."""
    check_rank(x, "the input", 2, 2)
    require(1, "<=", x.shape[1], "there must be a class to draw")
    require(0, "<=", sample_size, "sample_size cannot be negative")
    logits = cast(x, DType.F64)
    logits = p.select(logits < math.inf, logits, -math.inf)
    running = p.scan(p.exp(logits - reduce(logits, "max", [1])), reducer="add", axis=1)
    coarse, fine = _uniform_pair((x.shape[0], 1, sample_size), DType.F64, seed)
    drawn = (coarse + fine * 2.0**-_BITS) * with_axes(reduce(running, "max", [1]), [2])
    return cast(without_axes(reduce(cast(with_axes(running, [2]) <= drawn, DType.I64), "add", [1]), [1]), dtype)
