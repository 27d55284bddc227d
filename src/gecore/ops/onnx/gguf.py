"""DequantizePacked: the block formats of GGUF files.

Each decoder gives the numbers of all blocks at once, as [blocks, ...] in row-major order. It multiplies in the order
that ONNX's specification does, so that the results have the same bits.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import numpy.typing as npt

from gecore.errors import GeError
from gecore.ir.dtypes import Array, DType
from gecore.ir.graph import Value
from gecore.ops import primitives as p
from gecore.ops.arrays import along, cast, check_choice, concat, conform, full, reshape, slice_axis, take, with_axes
from gecore.ops.declaration import operator

I32, F32 = DType.I32, DType.F32
_IQ4 = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_FP4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


def _grouped(x: Value, *shape: int) -> Value:
    return reshape(x, (x.shape[0], *shape))


def _flat(x: Value) -> Value:
    return reshape(x, (x.shape[0], x.type.size // x.shape[0]))


def _look_up(table: npt.ArrayLike, places: Value, dtype: DType = F32) -> Value:
    return take(p.const(value=np.asarray(table, dtype.numpy)), places, 0)


def _split(x: Value, bits: int, count: int, axis: int = 2) -> Value:
    """The lowest `count` fields of each number, along a new axis."""
    shifts = along(p.iota(size=count), axis, x.rank + 1)
    return p.shr(with_axes(x, [axis]), cast(shifts, I32) * bits) & ((1 << bits) - 1)


def _by_group(scales: Value, numbers: Value, minima: Value | None = None) -> Value:
    """scale * number - minimum, where each scale serves an equal share of a block's numbers."""
    scales, numbers = _flat(scales), cast(_flat(numbers), F32)
    groups = reshape(numbers, (*scales.shape, numbers.shape[1] // scales.shape[1]))
    y = with_axes(scales, [2]) * groups
    return y if minima is None else y - with_axes(minima, [2])


@dataclass(frozen=True)
class _Blocks:
    """Reads a field of every block, as [blocks, count]. Integers are int32."""

    data: Value
    codebook: Array | None

    def bytes(self, start: int, count: int = 1) -> Value:
        return cast(slice_axis(self.data, 1, start, count), I32)

    def signed(self, start: int, count: int) -> Value:
        return (self.bytes(start, count) ^ 128) - 128

    def words(self, start: int, size: int, count: int = 1, step: int = 0) -> Value:
        """Little-endian numbers of `size` bytes."""
        low, *others = (cast(slice_axis(self.data, 1, start + k, count, step or size), I32) for k in range(size))
        for place, byte in enumerate(others, 1):
            low = low | p.shl(byte, 8 * place)
        return low

    def half(self, start: int) -> Value:
        return _half(self.words(start, 2))

    def planes(self, start: int, count: int, bits: int, group: int) -> Value:
        """Numbers of a few bits: the lowest field of each byte of a group, then the next, and then the next group."""
        return _flat(_split(_grouped(self.bytes(start, count), count // group, group), bits, 8 // bits))

    def rows(self, places: Value) -> Value:
        """Those rows of the codebook, one after another."""
        if self.codebook is None:
            raise GeError("this format needs its codebook")
        return _flat(_look_up(self.codebook, places))


def _half(bits: Value) -> Value:
    return cast(p.bitcast(cast(bits, DType.U16), dtype=DType.F16), F32)


def _plain(b: _Blocks, *, bits: int, has_minimum: bool) -> Value:
    start = 4 if has_minimum else 2
    numbers = b.planes(start + 4 * (bits == 5), 16, 4, 16)
    if bits == 5:
        numbers = numbers | p.shl(b.planes(start, 4, 1, 1), 4)
    if has_minimum:
        return _by_group(b.half(0), numbers, -b.half(2))
    return _by_group(b.half(0), numbers - (1 << (bits - 1)))


def _q2_k(b: _Blocks) -> Value:
    scales, minima = cast(b.bytes(0, 16) & 15, F32), cast(p.shr(b.bytes(0, 16), 4), F32)
    return _by_group(b.half(80) * scales, b.planes(16, 64, 2, 32), b.half(82) * minima)


def _q3_k(b: _Blocks) -> Value:
    scales = (b.planes(96, 8, 4, 8) | p.shl(b.planes(104, 4, 2, 4), 4)) - 32
    return _by_group(b.half(108) * cast(scales, F32), b.planes(32, 64, 2, 32) + 4 * b.planes(0, 32, 1, 32) - 4)


def _q45_k(b: _Blocks, *, bits: int) -> Value:
    def six_bits(start: int, nibbles: Value) -> Value:
        """Four whole ones, and four that have their top two bits above those."""
        whole = b.bytes(start, 4)
        return cast(concat([whole & 63, nibbles | p.shl(p.shr(whole, 6), 4)], 1), F32)

    scales, minima = six_bits(4, b.bytes(12, 4) & 15), six_bits(8, p.shr(b.bytes(12, 4), 4))
    numbers = b.planes(16, 128, 4, 32) if bits == 4 else b.planes(48, 128, 4, 32) | p.shl(b.planes(16, 32, 1, 32), 4)
    return _by_group(b.half(0) * scales, numbers, b.half(2) * minima)


def _q6_k(b: _Blocks) -> Value:
    numbers = (b.planes(0, 128, 4, 64) | p.shl(b.planes(128, 64, 2, 32), 4)) - 32
    return _by_group(b.half(208) * cast(b.signed(192, 16), F32), numbers)


def _iq4_xs(b: _Blocks) -> Value:
    scales = (b.planes(4, 4, 4, 1) | p.shl(b.planes(2, 2, 2, 1), 4)) - 32
    return _by_group(b.half(0) * cast(scales, F32), _look_up(_IQ4, b.planes(8, 128, 4, 16)))


def _tq1_0(b: _Blocks) -> Value:
    """A byte holds up to five ternary digits, as a fraction of 256."""
    parts = []
    for start, count, digits in ((0, 32, 5), (32, 16, 5), (48, 4, 4)):
        powers = along(p.const(value=3 ** np.arange(digits, dtype=np.int32)), 1, 3)
        parts.append(_flat(p.shr(((with_axes(b.bytes(start, count), [1]) * powers) & 255) * 3, 8)))
    return _by_group(b.half(52), concat(parts, 1) - 1)


def _mxfp4(b: _Blocks) -> Value:
    halved = 2.0 ** (np.arange(256) - 128)
    return _by_group(_look_up(halved, b.bytes(0)), _look_up(_DOUBLED_FP4, b.planes(1, 16, 4, 16)))


def _nvfp4(b: _Blocks) -> Value:
    halved = np.abs(np.arange(256, dtype=np.uint8).view(DType.F8E4M3FN.numpy).astype(np.float32)) / 2
    halved[[127, 255]] = 0, 240  # GGML gives numbers for both NaNs
    return _by_group(_look_up(halved, b.bytes(0, 4)), _look_up(_DOUBLED_FP4, b.planes(4, 32, 4, 8)))


def _signed_rows(b: _Blocks, scales: Value, places: Value, signs: Value) -> Value:
    """Scaled rows of the codebook. Each of `signs` has a bit for each of eight numbers."""
    sizes = _flat(_by_group(scales, b.rows(places)))
    return p.select(p.eq(_flat(_split(_flat(signs), 1, 8)), 0), sizes, -sizes)


def _with_parity(seven_bits: Value) -> Value:
    return _look_up([bits | (bits.bit_count() & 1) << 7 for bits in range(128)], seven_bits, I32)


def _iq_scales(b: _Blocks, nibbles: Value, unit: float) -> Value:
    return b.half(0) * (cast(nibbles, F32) + 0.5) * unit


def _iq_xxs(b: _Blocks, places: Value, words: Value, unit: float) -> Value:
    """A word holds four times seven signs, and a scale."""
    return _signed_rows(b, _iq_scales(b, p.shr(words, 28) & 15, unit), places, _with_parity(_split(words, 7, 4)))


def _iq2_xxs(b: _Blocks) -> Value:
    return _iq_xxs(b, slice_axis(_grouped(b.bytes(2, 64), 8, 8), 2, 0, 4), b.words(6, 4, 8, step=8), 0.25)


def _iq2_xs(b: _Blocks) -> Value:
    words = b.words(2, 2, 32)
    return _signed_rows(b, _iq_scales(b, b.planes(66, 8, 4, 1), 0.25), words & 511, _with_parity(p.shr(words, 9)))


def _iq2_s(b: _Blocks) -> Value:
    places = b.bytes(2, 32) | p.shl(b.planes(66, 8, 2, 1), 8)
    return _signed_rows(b, _iq_scales(b, b.planes(74, 8, 4, 1), 0.25), places, b.bytes(34, 32))


def _iq3_s(b: _Blocks) -> Value:
    places = b.bytes(2, 64) | p.shl(b.planes(66, 8, 1, 1), 8)
    return _signed_rows(b, b.half(0) * cast(2 * b.planes(106, 4, 4, 1) + 1, F32), places, b.bytes(74, 32))


def _iq1(b: _Blocks, scale: Value, steps: Value, places: Value, lowered: Value) -> Value:
    """Rows of the codebook, each group of which is moved up or down by an eighth."""
    moved = _by_group(full(lowered.shape, 1, F32), b.rows(places), cast(lowered, F32) / 4 - 0.125)
    return _by_group(scale * cast(2 * _flat(steps) + 1, F32), moved)


def _iq1_s(b: _Blocks) -> Value:
    words = b.words(34, 2, 8)
    places = b.bytes(2, 32) | p.shl(_flat(_split(words, 3, 4)), 8)
    return _iq1(b, b.half(0), p.shr(words, 12) & 7, places, p.shr(words, 15))


def _iq1_m(b: _Blocks) -> Value:
    """The block's scale is spread over the top nibbles of four words."""
    first, second, third, last = (p.shr(b.bytes(49 + 2 * word), 4) for word in range(4))
    scale, high = _half(first + 16 * second + 256 * third + 4096 * last), b.planes(32, 16, 4, 1)
    return _iq1(b, scale, _split(b.words(48, 2, 4), 3, 4), b.bytes(0, 32) | p.shl(high & 7, 8), p.shr(high, 3))


# The numbers and the bytes of a block, and its decoder.
_FORMATS: dict[str, tuple[int, int, Callable[[_Blocks], Value]]] = {
    "gguf:q1_0": (128, 18, lambda b: _by_group(b.half(0), 2 * b.planes(2, 16, 1, 1) - 1)),
    "gguf:q2_0": (64, 18, lambda b: _by_group(b.half(0), b.planes(2, 16, 2, 1) - 1)),
    "gguf:q4_0": (32, 18, partial(_plain, bits=4, has_minimum=False)),
    "gguf:q4_1": (32, 20, partial(_plain, bits=4, has_minimum=True)),
    "gguf:q5_0": (32, 22, partial(_plain, bits=5, has_minimum=False)),
    "gguf:q5_1": (32, 24, partial(_plain, bits=5, has_minimum=True)),
    "gguf:q8_0": (32, 34, lambda b: _by_group(b.half(0), b.signed(2, 32))),
    "gguf:q8_1": (32, 36, lambda b: _by_group(b.half(0), b.signed(4, 32))),
    "gguf:q2_k": (256, 84, _q2_k),
    "gguf:q3_k": (256, 110, _q3_k),
    "gguf:q4_k": (256, 144, partial(_q45_k, bits=4)),
    "gguf:q5_k": (256, 176, partial(_q45_k, bits=5)),
    "gguf:q6_k": (256, 210, _q6_k),
    "gguf:q8_k": (256, 292, lambda b: _by_group(p.bitcast(b.words(0, 4), dtype=F32), b.signed(4, 256))),
    "gguf:iq1_s": (256, 50, _iq1_s),
    "gguf:iq1_m": (256, 56, _iq1_m),
    "gguf:iq2_xxs": (256, 66, _iq2_xxs),
    "gguf:iq2_xs": (256, 74, _iq2_xs),
    "gguf:iq2_s": (256, 82, _iq2_s),
    "gguf:iq3_xxs": (256, 98, lambda b: _iq_xxs(b, b.bytes(2, 64), b.words(66, 4, 8), 0.5)),
    "gguf:iq3_s": (256, 110, _iq3_s),
    "gguf:iq4_nl": (32, 18, lambda b: _by_group(b.half(0), _look_up(_IQ4, b.planes(2, 16, 4, 16)))),
    "gguf:iq4_xs": (256, 136, _iq4_xs),
    "gguf:tq1_0": (256, 54, _tq1_0),
    "gguf:tq2_0": (256, 66, lambda b: _by_group(b.half(64), b.planes(0, 64, 2, 32) - 1)),
    "gguf:mxfp4": (32, 17, _mxfp4),
    "gguf:nvfp4": (64, 36, _nvfp4),
}


@operator(domain="onnx")
def DequantizePacked(
    x: Value, *, format: str, shape: Sequence[int], dtype: DType = F32, codebook: Array | None = None
) -> Value:
    """The tensor whose blocks the bytes of x hold. The formats iq1 to iq3 look rows up in their `codebook`."""
    check_choice("format", format, _FORMATS)
    numbers, size, decode = _FORMATS[format]
    if x.dtype is not DType.U8 or not dtype.is_float:
        raise GeError(f"it turns uint8 into floats, not {x.dtype} into {dtype}")
    if min(shape, default=-1) < 0 or shape[-1] % numbers:
        raise GeError(f"the shape {list(shape)} must end in a multiple of {numbers}, and have no negative size")
    count = math.prod(shape) // numbers
    blocks = reshape(conform(x, [count * size], f"for {count} blocks, x"), (count, size))
    if not count:
        return full(shape, 0, dtype)
    return cast(reshape(decode(_Blocks(p.packed(blocks), codebook)), shape), dtype)
