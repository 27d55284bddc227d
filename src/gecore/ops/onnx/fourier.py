"""Fourier transforms, as products with matrices of the roots of unity, and the filters that follow them."""

from __future__ import annotations

import math

from gecore.errors import GeError
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim
from gecore.ops import primitives as p
from gecore.ops.arrays import (
    along,
    axis_of,
    cast,
    check_rank,
    conform,
    int_of,
    move_axis,
    pad_axis,
    pick,
    places,
    reshape,
    scalar_of,
    slice_axis,
    static_size,
    take,
    widened,
    with_axes,
)
from gecore.ops.declaration import operator, require
from gecore.ops.known import dims_of
from gecore.ops.products import matmul

# Up to this length one product is faster than two shorter ones and the work between them.
_LONGEST_DIRECT = 128


def _positive(x: Value, role: str) -> Dim:
    (size,) = dims_of(scalar_of(x, role), role, 1)
    require(1, "<=", size, f"{role} must be positive")
    return size


def _rotations(turns: Value, parts: int, results: int) -> Value:
    """The real matrix that turns a number by each of these fractions of a turn, in two new last axes."""
    rank = turns.rank + 2
    # An imaginary part is a quarter turn.
    quarters = cast(along(p.iota(size=parts), -2, rank) - along(p.iota(size=results), -1, rank), DType.F64)
    turns = with_axes(turns, [rank - 2, rank - 1]) + quarters / 4
    # An odd number of quarter turns gives exactly 0, which the cosine of a rounded angle does not.
    return p.select(p.eq(p.abs_(p.rem(turns * 2, 1)), 0.5), 0, p.cos(turns * (2 * math.pi)))


def _turns(left: Dim, right: Dim, length: Dim, inverse: bool) -> Value:
    """The matrix of the angles of the roots of unity, as fractions of a turn."""
    steps = p.rem(along(p.iota(size=left), 0, 2) * along(p.iota(size=right), 1, 2), length)
    return cast(steps if inverse else -steps, DType.F64) / length


def _direct(x: Value, length: Dim, count: Dim, results: int, inverse: bool) -> Value:
    """The first `count` sums for x [rows, samples, parts], each of `results` parts, by one product."""
    rows, samples, parts = x.shape
    matrix = move_axis(_rotations(_turns(samples, count, length, inverse), static_size(parts, "parts"), results), 2, 1)
    matrix = reshape(cast(matrix, x.dtype), (samples * parts, count * results))
    return reshape(matmul(reshape(x, (rows, samples * parts)), matrix), (rows, count, results))


def _sums(x: Value, length: Dim, count: Dim, results: int, inverse: bool) -> Value:
    """What `_direct` gives, by Cooley and Tukey's two shorter transforms where the length is long and has factors."""
    if not isinstance(length, int) or length <= _LONGEST_DIRECT:
        return _direct(x, length, count, results, inverse)
    fine = max(factor for factor in range(1, math.isqrt(length) + 1) if length % factor == 0)
    if fine == 1:
        return _direct(x, length, count, results, inverse)
    # Sample a * fine + b adds to result c + d * coarse: first a gives way to c, and then b to d.
    coarse, (rows, samples, parts) = length // fine, x.shape
    columns = move_axis(reshape(pad_axis(x, 1, 0, length - samples), (rows, coarse, fine, parts)), 2, 1)
    first = _sums(reshape(columns, (rows * fine, coarse, parts)), coarse, coarse, 2, inverse)
    first = move_axis(reshape(first, (rows, fine, coarse, 2, 1)), 2, 1)
    twiddles = with_axes(cast(_rotations(_turns(coarse, fine, length, inverse), 2, 2), x.dtype), [0])
    turned = pick(first, 3, 0) * pick(twiddles, 3, 0) + pick(first, 3, 1) * pick(twiddles, 3, 1)
    needed = symbolic.ceil_div(count, coarse)
    second = _sums(reshape(turned, (rows * coarse, fine, 2)), fine, needed, results, inverse)
    ordered = move_axis(reshape(second, (rows, coarse, needed, results)), 2, 1)
    return slice_axis(reshape(ordered, (rows, needed * coarse, results)), 1, 0, count)


def _transform(x: Value, length: Dim, inverse: bool, onesided: bool) -> Value:
    """The transform of x [..., samples, 1 or 2], cut or padded with zeros to `length` samples."""
    *batch, _, parts = x.shape
    to_real, half = inverse and onesided, length // 2 + 1
    if parts not in (1, 2):
        raise GeError(f"the last axis must hold a real part and perhaps an imaginary one, but its size is {parts}")
    samples = symbolic.minimum(x.shape[-2], half if to_real else length)
    count, results = half if onesided and not inverse else length, 1 if to_real else 2
    rows = reshape(widened(slice_axis(x, -2, 0, samples)), (symbolic.product(batch), samples, parts))
    if to_real:
        sample = places(rows, 1)
        rows = p.select(p.eq(sample, 0) | p.eq(sample * 2, length), rows, rows * 2)  # the mirrored half
    y = _sums(rows, length, count, results, inverse)
    return cast(reshape(y / length if inverse else y, (*batch, count, results)), x.dtype)


@operator(domain="onnx")
def DFT(
    x: Value, dft_length: Value | None = None, axis: Value | None = None, *, inverse: int = 0, onesided: int = 0
) -> Value:
    """The discrete Fourier transform along an axis. The last axis holds real and imaginary parts."""
    check_rank(x, "the input", 2)
    chosen = axis_of(-2 if axis is None else int_of(axis, "the axis"), x.rank)
    if chosen == x.rank - 1:
        raise GeError("the last axis holds real and imaginary parts, and cannot be transformed")
    length = 2 * (x.shape[chosen] - 1) if inverse and onesided else x.shape[chosen]
    length = length if dft_length is None else _positive(dft_length, "dft_length")
    return move_axis(_transform(move_axis(x, chosen, -2), length, bool(inverse), bool(onesided)), -2, chosen)


@operator(domain="onnx")
def STFT(
    signal: Value,
    frame_step: Value,
    window: Value | None = None,
    frame_length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    """The transform of each windowed frame of a signal [batch, samples, 1 or 2]."""
    check_rank(signal, "the signal", 2, 3)
    signal = signal if signal.rank == 3 else with_axes(signal, [2])
    length = signal.shape[1] if window is None else window.type.size
    length = length if frame_length is None else _positive(frame_length, "frame_length")
    step = _positive(frame_step, "frame_step")
    require(length, "<=", signal.shape[1], "a frame must fit into the signal")
    starts = p.iota(size=(signal.shape[1] - length) // step + 1) * step
    frames = take(signal, along(starts, 0, 2) + along(p.iota(size=length), 1, 2), 1)
    if window is not None:
        frames = frames * along(conform(window, [length], "the window"), 2, 4)
    return _transform(frames, length, inverse=False, onesided=bool(onesided))


@operator(domain="onnx")
def MelWeightMatrix(
    num_mel_bins: Value,
    dft_length: Value,
    sample_rate: Value,
    lower_edge_hertz: Value,
    upper_edge_hertz: Value,
    *,
    dtype: DType = DType.F32,
) -> Value:
    """The matrix [frequencies, bands] of triangular filters that are evenly spaced on the mel scale."""
    bands, length = _positive(num_mel_bins, "num_mel_bins"), _positive(dft_length, "dft_length")
    rate, lowest, highest = (
        cast(scalar_of(x, "each rate and edge"), DType.F64) for x in (sample_rate, lower_edge_hertz, upper_edge_hertz)
    )
    low, high = p.log1p(lowest / 700), p.log1p(highest / 700)  # mels, but for a factor that cancels
    hertz = 700 * p.expm1(low + cast(p.iota(size=bands + 2), DType.F64) * ((high - low) / (bands + 2)))
    hertz = p.select(p.eq(p.iota(size=bands + 2), 0), lowest, hertz)  # rounding must not move it to the bin below
    corners = along(p.floor(hertz * (length + 1) / rate), 1, 2)
    left, peak, right = (slice_axis(corners, 1, start, bands) for start in range(3))
    frequency = along(cast(p.iota(size=length // 2 + 1), DType.F64), 0, 2)
    slope = p.select(frequency < peak, (frequency - left) / (peak - left), (right - frequency) / (right - peak))
    return cast(p.select(p.eq(frequency, peak), 1, p.maximum(slope, 0)), dtype)
