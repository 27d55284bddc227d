"""Fourier transforms, as products with a matrix of the roots of unity. That suits the short frames of audio models."""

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
    reshape,
    scalar_of,
    slice_axis,
    take,
    widened,
    with_axes,
)
from gecore.ops.declaration import operator, require
from gecore.ops.known import dims_of
from gecore.ops.products import matmul


def _positive(x: Value, role: str) -> Dim:
    (size,) = dims_of(scalar_of(x, role), role, 1)
    require(1, "<=", size, f"{role} must be positive")
    return size


def _transform(x: Value, length: Dim, inverse: bool, onesided: bool) -> Value:
    """The transform of x [..., samples, 1 or 2], cut or padded with zeros to `length` samples."""
    parts, to_real, half = x.shape[-1], inverse and onesided, length // 2 + 1
    if parts not in (1, 2):
        raise GeError(f"the last axis must hold a real part and perhaps an imaginary one, but its size is {parts}")
    count = symbolic.minimum(x.shape[-2], half if to_real else length)
    shape = (half if onesided and not inverse else length, 1 if to_real else 2)
    # The matrix's axes are sample, its part, result and its part. An imaginary part is a quarter turn.
    sample, part, result, result_part = (
        along(p.iota(size=n), axis, 4) for axis, n in enumerate((count, parts, *shape))
    )
    turns = cast(p.rem(sample * result, length), DType.F64) / length
    matrix = p.cos(((turns if inverse else -turns) + cast(part - result_part, DType.F64) / 4) * (2 * math.pi))
    if to_real:
        matrix = p.select(p.eq(sample, 0) | p.eq(sample * 2, length), matrix, matrix * 2)  # the mirrored half
    wide = widened(slice_axis(x, -2, 0, count))
    matrix = reshape(cast(matrix / length if inverse else matrix, wide.dtype), (count * parts, shape[0] * shape[1]))
    y = matmul(reshape(wide, (*x.shape[:-2], count * parts)), matrix)
    return cast(reshape(y, (*x.shape[:-2], *shape)), x.dtype)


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
