"""Rounding to a grid while staying in floats, and reading weights that were stored as integers."""

from __future__ import annotations

import numpy as np

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ops import primitives as p
from gecore.ops.arrays import axis_of, cast, check_choice, clamp, per_channel, reduce, scalar_of, widened
from gecore.ops.declaration import operator


def _bounds(x: Value, low: Value, high: Value, axis: int) -> tuple[Value, Value]:
    """One range for all of x where the axis is -1, and otherwise one for each place along it."""
    if axis == -1:
        return scalar_of(low, "the minimum"), scalar_of(high, "the maximum")
    axis = axis_of(axis, x.rank)
    return per_channel(low, x, axis, "the minimum"), per_channel(high, x, axis, "the maximum")


def _rounded(x: Value) -> Value:
    """Ties go away from zero."""
    return p.select(x < 0, -p.floor(0.5 - x), p.floor(x + 0.5))


@operator(domain="tf")
def FakeQuantWithMinMaxVars(
    inputs: Value, min: Value, max: Value, *, num_bits: int = 8, narrow_range: bool = False
) -> Value:
    """The nearest of evenly spaced numbers, whose range is nudged to hold 0. A range of vectors is per channel."""
    if not 2 <= num_bits <= 16:
        raise GeError(f"num_bits must be 2 to 16, not {num_bits}")
    low, high = _bounds(inputs, min, max, inputs.rank - 1 if min.rank else -1)
    first, last = int(narrow_range), 2**num_bits - 1
    step, inverse = (high - low) / (last - first), (last - first) / (high - low)
    zero = _rounded(clamp(first - low / step, first, last))
    start, end = (first - zero) * step, (last - zero) * step
    levels = p.floor((clamp(inputs, start, end) - start) * inverse - p.floor(-start * inverse + 0.5) + 0.5)
    return p.select(p.eq(low, 0) & p.eq(high, 0), 0, levels * step)


@operator(domain="tf")
def QuantizeAndDequantize(
    input: Value,
    input_min: Value,
    input_max: Value,
    *,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    round_mode: str = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,
) -> Value:
    """The nearest multiple of a step that fits the given range, or else the input's own, into so many bits."""
    check_choice("round_mode", round_mode, ("HALF_TO_EVEN", "HALF_UP"))
    if not 1 <= num_bits <= 62:
        raise GeError(f"num_bits must be 1 to 62, not {num_bits}")
    x = widened(input)
    if range_given:
        low, high = _bounds(x, widened(input_min), widened(input_max), axis)
    else:
        others = [other for other in range(x.rank) if other != axis]
        low, high = reduce(x, "min", others), reduce(x, "max", others)
    first = int(narrow_range) - 2 ** (num_bits - 1) if signed_input else 0
    last = 2 ** (num_bits - int(signed_input)) - 1
    largest = float(np.finfo(x.dtype.numpy).max)
    by_low, by_high = p.select(low * first > 0, first / low, largest), p.select(high * last > 0, last / high, largest)
    step = p.select(by_low < by_high, low / first, high / last)
    if range_given:
        x = clamp(x, p.select(by_low < by_high, low, step * first), p.select(by_low < by_high, step * last, high))
    scaled = x * p.minimum(by_low, by_high)
    return cast((p.rint(scaled) if round_mode == "HALF_TO_EVEN" else p.floor(scaled + 0.5)) * step, input.dtype)


@operator(domain="tf")
def Dequantize(
    input: Value,
    min_range: Value,
    max_range: Value,
    *,
    mode: str = "MIN_COMBINED",
    narrow_range: bool = False,
    axis: int = -1,
    dtype: DType = DType.F32,
) -> Value:
    """The floats that integers stand for, given the range that their type covers."""
    check_choice("mode", mode, ("MIN_COMBINED", "MIN_FIRST", "SCALED"))
    if not input.dtype.is_integer:
        raise GeError(f"the input must be quantised, not {input.dtype}")
    x, (low, high) = cast(input, DType.F32), _bounds(input, min_range, max_range, axis)
    first, last = input.dtype.lowest, input.dtype.highest
    if mode == "SCALED":
        return cast(x * (p.maximum(low / (first + narrow_range), high / last) if first else high / last), dtype)
    step = (high - low) / (last - first)
    start = p.select(p.eq(low, high), low, _rounded(low / step) * step) if mode == "MIN_FIRST" else low
    return cast((x - first) * step + start, dtype)
