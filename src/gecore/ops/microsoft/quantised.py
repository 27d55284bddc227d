"""Weights of 2, 4 or 8 bits, with one scale for each block of them. They stay packed in the compiled model."""

from __future__ import annotations

import numpy as np

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Operand, Value
from gecore.ir.symbolic import Dim, ceil_div, product
from gecore.ops import primitives as p
from gecore.ops.arrays import (
    along,
    as_indices,
    axis_of,
    broadcast_to,
    cast,
    check_rank,
    conform,
    move_axis,
    pad_axis,
    refuse,
    reshape,
    slice_axis,
    take,
    widened,
    with_axes,
)
from gecore.ops.declaration import operator, require
from gecore.ops.microsoft.layers import DOMAIN, biased
from gecore.ops.products import matmul

# This many columns lie side by side: those of the widest vector.
_STRIP = 16


def _check_format(bits: int, block_size: int) -> None:
    if bits not in (2, 4, 8):
        raise GeError(f"bits is {bits}, but must be 2, 4 or 8")
    if block_size < 16 or block_size & (block_size - 1):
        raise GeError(f"block_size is {block_size}, but must be a power of two from 16 on")


def _fields(words: Value, axis: int, bits: int, dtype: DType) -> Value:
    """The numbers in each word as floats, from the lowest bits up, along a new axis behind `axis`.

    They are masked where they lie and then scaled, since a product can move a scale to its other side, but no shift.
    """
    units = 1 << np.arange(0, 8 * words.dtype.size, bits, dtype=np.int32)
    spread = with_axes(cast(words, DType.I32), [axis + 1])
    masks, factors = (
        along(p.const(value=table), axis + 1, spread.rank)
        for table in (units * ((1 << bits) - 1), (1 / units).astype(dtype.numpy))
    )
    return cast(p.and_(spread, masks), dtype) * factors


def _unpacked_rows(packed: Value, bits: int, count: Dim) -> Value:
    """The first `count` numbers of each row of bytes, as float32."""
    fields = _fields(packed, packed.rank - 1, bits, DType.F32)
    return slice_axis(reshape(fields, (*packed.shape[:-1], product(fields.shape[-2:]))), packed.rank - 1, 0, count)


def _shaped(x: Value, shape: tuple[Dim, ...], role: str) -> Value:
    require(x.type.size, "==", product(shape), f"{role} is {x.type}, but must have the shape {list(shape)}")
    return reshape(x, shape)


def _in_strips(x: Value) -> Value:
    """[columns, ...] as [strips, ..., columns of a strip]."""
    missing = -x.shape[0] % _STRIP
    if missing != 0 and x.constant is not None:  # folding would leave this to run time, since the result is larger
        x = p.const(value=np.pad(x.constant, [(0, -len(x.constant) % _STRIP), *[(0, 0)] * (x.rank - 1)]))
    else:
        x = pad_axis(x, 0, 0, missing)
    return move_axis(reshape(x, (x.shape[0] // _STRIP, _STRIP, *x.shape[1:])), 1, -1)


@operator(domain=DOMAIN)
def MatMulNBits(
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Value | None = None,
    g_idx: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Value:
    """a @ ((b - zero_points) * scales)^T + bias, for b of N rows of K numbers in blocks.

    The zero points are packed like b, or are floats, or else are the middle of the range. `accuracy_level` only
    permits less precision, and `a` is never quantised.
    """
    refuse("quantise the model without it", g_idx=g_idx, weight_prepacked=weight_prepacked)
    _check_format(bits, block_size)
    if b.dtype is not DType.U8:
        raise GeError(f"B must be uint8, not {b.dtype}")
    check_rank(a, "A", 1)
    if min(K, N) < 1:
        raise GeError(f"K and N must be positive, not {K} and {N}")
    blocks = -(-K // block_size)
    b = _words(b, (N, blocks, block_size * bits // 8))
    scales = widened(_shaped(scales, (N, blocks), "scales"))

    # The axes are [strip, block, word, number in the word, column].
    zeros: Operand = 1 << (bits - 1)
    if zero_points is not None:
        if zero_points.dtype is DType.U8:
            rows = _shaped(zero_points, (N, ceil_div(blocks * bits, 8)), "zero_points")
            zero_points = _zero_bytes(rows, bits, blocks)
        strips = p.packed(_in_strips(_shaped(zero_points, (N, blocks), "zero_points")))
        zeros = cast(with_axes(strips, [2, 3]), scales.dtype)
    numbers = _fields(p.packed(_in_strips(b)), 2, bits, scales.dtype)
    weights = (numbers - zeros) * with_axes(_in_strips(scales), [2, 3])
    matrix = reshape(move_axis(weights, 0, 3), (blocks * block_size, weights.shape[0] * _STRIP))
    # Zeros in `a` cancel the rest of the last block, so that the product's loops need no partial one.
    left = pad_axis(widened(conform(a, (*a.shape[:-1], K), "A")), -1, 0, blocks * block_size - K)
    return cast(biased(matmul(left, slice_axis(matrix, 1, 0, N)), bias), a.dtype)


def _words(b: Value, shape: tuple[int, ...]) -> Value:
    """The bytes of B in this shape. Constant ones become uint16, which halves the loads."""
    shaped = _shaped(b, shape, "B")
    return shaped if b.constant is None else p.const(value=np.ascontiguousarray(b.constant).reshape(shape).view("u2"))


def _zero_bytes(rows: Value, bits: int, blocks: int) -> Value:
    """Packed zero points as one byte each."""
    if rows.constant is None:
        return cast(_unpacked_rows(rows, bits, blocks), DType.U8)
    fields = rows.constant[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)
    return p.const(value=fields.reshape(len(fields), -1)[:, :blocks] & ((1 << bits) - 1))


# The 16 numbers of bitsandbytes' two types: a float of 4 bits, and quantiles of the normal distribution.
_FP4 = np.array([0, 0.0625, 8, 12, 4, 6, 2, 3, -0.0, -0.0625, -8, -12, -4, -6, -2, -3]) / 12
_NF4 = (
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635, -0.18477343022823334,
    -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
    0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0,
)  # fmt: skip


@operator(domain=DOMAIN)
def MatMulBnb4(
    a: Value,
    b: Value,
    absmax: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Value:
    """a @ b^T, for b of N rows of K codes of 4 bits, the high ones first, whose blocks run on from row to row."""
    _check_format(4, block_size)
    if b.dtype is not DType.U8 or quant_type not in (0, 1) or min(K, N) < 1:
        raise GeError("B must be uint8, quant_type 0 or 1, and K and N positive")
    blocks, table = -(-N * K // block_size), np.array(_NF4 if quant_type else _FP4, np.float32)
    pairs = np.stack([table.repeat(16), np.tile(table, 16)], 1)  # the two numbers of each byte
    b = pad_axis(_shaped(b, (-(-N * K // 2),), "B"), 0, 0, blocks * block_size // 2 - -(-N * K // 2))
    numbers = reshape(take(p.const(value=pairs), cast(p.packed(b), DType.I32), 0), (blocks, block_size))
    weights = reshape(numbers * widened(_shaped(absmax, (blocks, 1), "absmax")), (blocks * block_size,))
    matrix = reshape(slice_axis(weights, 0, 0, N * K), (N, K))
    return cast(matmul(widened(a), move_axis(matrix, 0, 1) if transB else matrix), a.dtype)


@operator(domain=DOMAIN)
def GatherBlockQuantized(
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """Rows of a table that has a scale for each block along its last axis. A bad index gives zeros.

    A table of uint8 is packed as MatMulNBits' weights are. One of int4 or uint4 has the zero point 0 by default.
    """
    check_rank(data, "data", 2)
    if (axis_of(gather_axis, data.rank), axis_of(quantize_axis, data.rank)) != (0, data.rank - 1):
        raise GeError("gather_axis must be the first axis, and quantize_axis the last")
    if data.dtype not in (DType.U8, DType.I4, DType.U4) or (zero_points or data).dtype is not data.dtype:
        raise GeError("data and zero_points must both be uint8, int4 or uint4")
    _check_format(bits, block_size)
    is_packed, count = data.dtype is DType.U8, data.shape[0]
    per_element = 8 // bits if is_packed else 1
    width = data.shape[-1] * per_element
    blocks = ceil_div(width, block_size)
    indices = cast(as_indices(indices), DType.I64)
    inside = p.and_(indices >= -count, indices < count)
    rows = p.select(inside, indices, 0)

    def numbers(table: Value, length: Dim, role: str) -> Value:
        chosen = take(conform(table, (*data.shape[:-1], ceil_div(length, per_element)), role), rows, 0)
        return _unpacked_rows(chosen, bits, length) if is_packed else cast(chosen, DType.F32)

    def for_each_number(x: Value) -> Value:
        repeated = broadcast_to(with_axes(x, [x.rank]), (*x.shape, block_size))
        return slice_axis(reshape(repeated, (*x.shape[:-1], blocks * block_size)), x.rank - 1, 0, width)

    factors = widened(take(conform(scales, (*data.shape[:-1], blocks), "scales"), rows, 0))
    zeros: Operand = 1 << (bits - 1) if is_packed else 0
    if zero_points is not None:
        zeros = for_each_number(numbers(zero_points, blocks, "zero_points"))
    y = (numbers(data, width, "data") - zeros) * for_each_number(factors)
    return cast(p.select(with_axes(inside, range(indices.rank, y.rank)), y, 0), scales.dtype)
