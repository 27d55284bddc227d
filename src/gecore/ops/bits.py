"""Reading the bytes of a tensor as elements of another width. The first byte is the least significant."""

from __future__ import annotations

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ops import primitives as p
from gecore.ops.arrays import cast, check_rank, reduce, reshape, with_axes, without_axes
from gecore.ops.declaration import require

_UNSIGNED = {1: DType.U8, 2: DType.U16, 4: DType.U32, 8: DType.U64}


def _read_as(x: Value, dtype: DType) -> Value:
    if x.dtype is dtype:
        return x
    return cast(x, dtype) if DType.BOOL in (x.dtype, dtype) else p.bitcast(x, dtype=dtype)


def regroup_bits(x: Value, dtype: DType, keep_rank: bool) -> Value:
    """x's bytes as a narrower or a wider type. The parts of a wide element lie along the last axis."""
    if not {x.dtype.size, dtype.size} <= _UNSIGNED.keys():
        raise GeError(f"cannot read the bits of {x.dtype} as {dtype}")
    narrow, wide = (_UNSIGNED[size] for size in sorted((x.dtype.size, dtype.size)))
    count, bits = wide.size // narrow.size, _read_as(x, _UNSIGNED[x.dtype.size])
    shifts = cast(p.iota(size=count) * (8 * narrow.size), wide)
    if dtype.size < x.dtype.size:
        parts = _read_as(cast(p.shr(with_axes(bits, [x.rank]), shifts), narrow), dtype)
        return reshape(parts, (*x.shape[:-1], x.shape[-1] * count)) if keep_rank and x.rank else parts
    check_rank(x, "a tensor that is read as a wider type", 1)
    reason = f"{count} elements along the last axis of {x.type} make one {dtype}"
    if keep_rank:
        require(x.shape[-1] % count, "==", 0, reason)
    else:
        require(x.shape[-1], "==", count, reason)
    parts = reshape(bits, (*x.shape[:-1], *[x.shape[-1] // count] * keep_rank, count))
    last = [parts.rank - 1]
    return _read_as(without_axes(reduce(p.shl(cast(parts, wide), shifts), "add", last), last), dtype)
