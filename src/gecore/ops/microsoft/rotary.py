"""Rotary position embeddings, and the heads that they work on."""

from __future__ import annotations

import numpy as np

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim
from gecore.ops import primitives as p
from gecore.ops.arrays import (
    along,
    as_indices,
    cast,
    check_rank,
    concat,
    conform,
    flip,
    move_axis,
    refuse,
    reshape,
    slice_axis,
    static_size,
    take,
    widened,
    with_axes,
)
from gecore.ops.declaration import operator, require
from gecore.ops.microsoft.layers import DOMAIN


def split_heads(x: Value, heads: Dim, role: str) -> Value:
    """[batch, sequence, heads * depth] as [batch, heads, sequence, depth]."""
    check_rank(x, role, 3, 3)
    reason = f"{role} is {x.type}, which does not make {heads} heads"
    require(1, "<=", heads, reason)
    require(x.shape[2] % heads, "==", 0, reason)
    return move_axis(reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 2, 1)


def join_heads(x: Value) -> Value:
    """The inverse of `split_heads`."""
    batch, heads, length, depth = x.shape
    return reshape(move_axis(x, 1, 2), (batch, length, heads * depth))


def counting_from(first: Value, length: Dim) -> Value:
    """The positions [1, length] that start at one number."""
    return reshape(cast(as_indices(first), DType.I64), (1, 1)) + along(p.iota(size=length), 1, 2)


def rotated(x: Value, positions: Value, cos_cache: Value, sin_cache: Value, interleaved: bool) -> Value:
    """x [batch, heads, sequence, depth], with as many pairs of features turned as the caches have columns."""
    check_rank(cos_cache, "cos_cache", 2, 2)
    pairs, depth = cos_cache.shape[1], x.shape[3]
    require(2 * pairs, "<=", depth, "cos_cache has more columns than a head has pairs of features")
    # With the members of a pair along an axis of their own, each one's partner is a view, and this is one kernel.
    members = 4 if interleaved else 3
    turned = widened(slice_axis(x, 3, 0, 2 * pairs))
    turned = reshape(turned, (*x.shape[:3], *((pairs, 2) if interleaved else (2, pairs))))
    cos, sin = (
        p.fit(with_axes(cast(take(cache, positions, 0), turned.dtype), [1, members]), turned.shape)
        for cache in (cos_cache, conform(sin_cache, cos_cache.shape, "sin_cache"))
    )
    signs = along(p.const(value=np.array([-1, 1], turned.dtype.numpy)), members, 5)
    y = cast(reshape(turned * cos + flip(turned, members) * sin * signs, (*x.shape[:3], 2 * pairs)), x.dtype)
    return y if 2 * pairs == depth else concat([y, slice_axis(x, 3, 2 * pairs, depth - 2 * pairs)], 3)


@operator(domain=DOMAIN)
def RotaryEmbedding(
    x: Value,
    position_ids: Value,
    cos_cache: Value,
    sin_cache: Value,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    """Turn pairs of each head's features by the angles of their position. A single position is that of the first token.

    x is [batch, sequence, heads * depth] or [batch, heads, sequence, depth].
    """
    refuse("pad the sequences", is_packed_batching=is_packed_batching)
    refuse("scale the caches", scale=scale != 1)
    check_rank(x, "the input", 3, 4)
    check_rank(cos_cache, "cos_cache", 2, 2)
    check_rank(position_ids, "position_ids", 0, 2)
    pairs = static_size(cos_cache.shape[1], "the width of cos_cache")
    if pairs < 1 or rotary_embedding_dim < 0 or rotary_embedding_dim % 2 or rotary_embedding_dim > 2 * pairs:
        raise GeError(f"rotary_embedding_dim is {rotary_embedding_dim}, but cos_cache is {cos_cache.type}")
    if rotary_embedding_dim:
        if x.rank == 3 and not num_heads:
            raise GeError("rotary_embedding_dim needs num_heads")
        sin_cache = conform(sin_cache, cos_cache.shape, "sin_cache")
        cos_cache, sin_cache = (slice_axis(cache, 1, 0, rotary_embedding_dim // 2) for cache in (cos_cache, sin_cache))
    heads = x if x.rank == 4 else split_heads(x, num_heads or x.shape[2] // (2 * pairs), "the input")
    if not rotary_embedding_dim:
        require(heads.shape[3], "==", 2 * pairs, "cos_cache must have a column for each pair of a head's features")
    if position_ids.rank < 2:
        require(position_ids.type.size, "==", 1, "position_ids must be one number, or [batch, sequence]")
        position_ids = counting_from(position_ids, heads.shape[2])
    else:
        position_ids = conform(position_ids, (heads.shape[0], heads.shape[2]), "position_ids")
    y = rotated(heads, position_ids, cos_cache, sin_cache, bool(interleaved))
    return y if x.rank == 4 else join_heads(y)
