"""Attention in ONNX Runtime's three forms.

Each is two products around a softmax, which the planner joins into one kernel. A cache is a concatenation of the
past and the new, which a kept state grows in place.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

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
    check_length,
    check_rank,
    concat,
    conform,
    flattened,
    move_axis,
    pick,
    places,
    reduce,
    refuse,
    reshape,
    scalar_of,
    slice_axis,
    stack,
    static_size,
    widened,
    with_axes,
)
from gecore.ops.declaration import operator, require
from gecore.ops.known import require_all
from gecore.ops.microsoft.layers import DOMAIN, biased
from gecore.ops.microsoft.rotary import counting_from, join_heads, rotated, split_heads
from gecore.ops.products import matmul

# The score of a hidden key. It is finite, so a query that sees no key gives numbers, as in ONNX Runtime.
_HIDDEN = float(np.finfo(np.float32).min)
_NO_SHARING = "the cache grows with each call, so give the past at its own length"


def _parts(x: Value, sizes: Sequence[Dim], role: str) -> list[Value]:
    """Consecutive pieces of the last axis."""
    require(sum(sizes), "==", x.shape[-1], f"{role} is {x.type}, but must hold parts of the sizes {list(sizes)}")
    return [slice_axis(x, x.rank - 1, sum(sizes[:place]), size) for place, size in enumerate(sizes)]


def _appended(past: Value | None, new: Value, role: str) -> Value:
    """A cache, whose last axis but one is the sequence."""
    if past is None:
        return new
    check_rank(past, role, new.rank, new.rank)
    shape = (*past.shape[:-2], new.shape[-2], past.shape[-1])
    return concat([past, conform(new, shape, f"to follow {role}, the new part")], new.rank - 2)


def _scores(q: Value, k: Value, scale: float) -> Value:
    """A scale of 0 stands for one over the root of the depth."""
    scale = scale or 1 / math.sqrt(max(static_size(q.shape[-1], "the size of a head"), 1))
    return matmul(widened(q), move_axis(widened(k), -1, -2)) * scale


def _weighted(scores: Value, v: Value, sink: Value | None = None) -> Value:
    """softmax(scores) @ v. A sink is one more score, of a key without a value."""
    last = [scores.rank - 1]
    highest = reduce(scores, "max", last) if sink is None else p.maximum(reduce(scores, "max", last), sink)
    powers = p.exp(scores - highest)
    total = reduce(powers, "add", last) if sink is None else reduce(powers, "add", last) + p.exp(sink - highest)
    return cast(matmul(powers * (1 / total), widened(v)), v.dtype)


def _padding(mask: Value, scores: Value) -> Value:
    """True for the keys that a mask leaves out, ready to broadcast against the scores."""
    batch, _, queries, keys = scores.shape
    check_rank(mask, "the mask", 1, 3)
    mask = cast(as_indices(mask), DType.I64)
    if mask.rank == 3:
        return with_axes(conform(mask, (batch, queries, keys), "the mask"), [1]) <= 0
    if mask.rank == 2:
        return p.fit(with_axes(mask, [1, 2]), scores.shape) <= 0
    if mask.shape[0] == 2 * batch:
        ends, starts = (along(part, 0, 4) for part in _parts(mask, [batch, batch], "the mask"))
        return p.or_(places(scores, 3) >= ends, places(scores, 3) < starts)
    return places(scores, 3) >= along(conform(mask, [batch], "a mask of lengths"), 0, 4)


def _attend(
    q: Value, k: Value, v: Value, mask: Value | None, bias: Value | None, past: Dim | None, scale: float, fill: float
) -> Value:
    """Attention of [batch, heads, sequence, depth], with joined heads. It is causal if the `past` length is given."""
    k = conform(k, (*q.shape[:2], k.shape[2], q.shape[3]), "by head, the key")
    v = conform(v, (*k.shape[:3], v.shape[3]), "by head, the value")
    scores = _scores(q, k, scale)
    if mask is not None:
        scores = scores + p.select(_padding(mask, scores), p.scalar(fill, scores.dtype), 0)
    if bias is not None:
        check_rank(bias, "attention_bias", 4, 4)
        scores = scores + p.fit(cast(bias, scores.dtype), scores.shape)
    if past is not None and q.shape[2] != 1:
        # ONNX Runtime lets a lone query see every key, also where there are several new ones.
        alone = p.eq(p.scalar(q.shape[2], DType.I64), 1)
        last = p.select(alone, p.scalar(k.shape[2], DType.I64), places(scores, 2) + past)
        scores = p.select(places(scores, 3) > last, _HIDDEN, scores)
    return join_heads(_weighted(scores, v))


@operator("y present", DOMAIN)
def Attention(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask_index: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_sequence_length: Value | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Value, ...]:
    """Self-attention with its three projections. The cache is [2, batch, heads, sequence, depth].

    The mask is each sample's length, its end and then its start, or ones for the keys that count. Where keys and
    values differ in depth there is no cache.
    """
    refuse(_NO_SHARING, past_present_share_buffer=past_present_share_buffer, past_sequence_length=past_sequence_length)
    refuse("use RotaryEmbedding and MultiHeadAttention", do_rotary=do_rotary)
    check_rank(x, "the input", 3, 3)
    check_rank(weights, "the weights", 2, 2)
    projected = biased(matmul(x, weights), bias)
    return attend_projected(
        projected,
        qkv_hidden_sizes,
        num_heads,
        mask_index,
        past,
        attention_bias,
        unidirectional,
        scale,
        mask_filter_value,
    )


def attend_projected(
    projected: Value,
    sizes: Sequence[Dim],
    num_heads: int,
    mask: Value | None,
    past: Value | None,
    bias: Value | None,
    causal: int,
    scale: float,
    fill: float,
) -> tuple[Value, ...]:
    """The outputs of Attention, from its three projections side by side. Without `sizes` they are equally wide."""
    sizes = sizes or [projected.shape[2] // 3] * 3
    check_length(sizes, "qkv_hidden_sizes", 3)
    q, k, v = (split_heads(part, num_heads, "a projection") for part in _parts(projected, sizes, "the projection"))
    present = [_appended(past, stack([k, v]), "past")] if past or k.shape == v.shape else []
    if past is not None:
        k, v = pick(present[0], 0, 0), pick(present[0], 0, 1)
    return _attend(q, k, v, mask, bias, k.shape[2] - q.shape[2] if causal else None, scale, fill), *present


def _unpacked(x: Value, count: int, role: str) -> list[Value]:
    """[batch, sequence, heads, count, depth] as that many [batch, sequence, heads * depth]."""
    check_rank(x, role, 5, 5)
    require(x.shape[3], "==", count, f"{role} must hold {count} tensors along axis 3")
    return [reshape(pick(x, 3, place), (*x.shape[:2], x.shape[2] * x.shape[4])) for place in range(count)]


@operator("y present_key present_value", DOMAIN)
def MultiHeadAttention(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    key_padding_mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_sequence_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Value, Value, Value]:
    """Attention of projected inputs, with masks as in Attention.

    The value may be packed into the key, or both into the query. Keys and values of rank 4 are split into heads
    already, and have their bias.
    """
    refuse(_NO_SHARING, past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    if (past_key is None) != (past_value is None):
        raise GeError("past_key and past_value go together")
    if key is None:
        query, key, value = _unpacked(query, 3, "without a key, the query")
    elif value is None:
        key, value = _unpacked(key, 2, "without a value, the key")
    check_rank(query, "the query", 3, 3)
    check_rank(value, "the value", 3, 4)
    biases: Sequence[Value | None] = [None] * 3
    if bias is not None:
        check_rank(bias, "the bias", 1, 1)
        biases = _parts(bias, [query.shape[2], query.shape[2], bias.shape[0] - 2 * query.shape[2]], "the bias")
    q, k, v = (
        x if x.rank == 4 else split_heads(biased(x, own), num_heads, role)
        for x, own, role in zip((query, key, value), biases, ("the query", "the key", "the value"), strict=True)
    )
    keys, values = _appended(past_key, k, "past_key"), _appended(past_value, v, "past_value")
    before = keys.shape[2] - k.shape[2] if unidirectional else None
    return _attend(q, keys, values, key_padding_mask, attention_bias, before, scale, mask_filter_value), keys, values


def _check_lengths(lengths: Value, total: Value, past: Dim, new: Dim) -> None:
    """Refuse, when the model runs, the lengths for which ONNX Runtime would not put the new keys behind the past."""
    whole = p.scalar(past + new, DType.I64)
    given = cast(as_indices(scalar_of(total, "total_sequence_length")), DType.I64)
    require_all(p.eq(given, whole), f"total_sequence_length must be that of the past and the query: {_NO_SHARING}")
    shortest = p.select(p.eq(p.scalar(past, DType.I64), 0), 1, whole)
    reason = "seqlens_k must be total_sequence_length - 1: only a batch without a past may be padded"
    require_all(p.and_(lengths >= shortest, lengths <= whole), reason)


@operator("y present_key present_value", DOMAIN)
def GroupQueryAttention(
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    seqlens_k: Value,
    total_sequence_length: Value,
    cos_cache: Value | None = None,
    sin_cache: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_norm_weight: Value | None = None,
    k_norm_weight: Value | None = None,
    query_seqlens: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_quant_type: str = "NONE",
    local_window_size: int = -1,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> tuple[Value, Value, Value]:
    """Self-attention in which neighbouring heads share their keys and values. Without a key, the query holds all three.

    `seqlens_k` is the place of each sample's last token. A window counts the query's own token.
    """
    quantised = {"k_quant_type": k_quant_type != "NONE", "v_quant_type": v_quant_type != "NONE"}
    refuse("keep the cache in floats", k_scale=k_scale, v_scale=v_scale, **quantised)
    refuse("normalise before this node", q_norm_weight=q_norm_weight, k_norm_weight=k_norm_weight)
    refuse(_NO_SHARING, query_seqlens=query_seqlens, sliding_window_cache=sliding_window_cache)
    refuse("the scores are never stored", qk_output=qk_output)
    if not 0 < kv_num_heads <= num_heads or num_heads % kv_num_heads:
        raise GeError(f"kv_num_heads, {kv_num_heads}, must divide num_heads, {num_heads}")
    if (key is None) != (value is None) or (past_key is None) != (past_value is None):
        raise GeError("keys and values go together, and so do their pasts")
    check_rank(query, "the query", 3, 3)
    counts = num_heads, kv_num_heads, kv_num_heads
    if key is None or value is None:
        query, key, value = _parts(query, [query.shape[2] // sum(counts) * count for count in counts], "the query")
    q, k, v = map(split_heads, (query, key, value), counts, ("the query", "the key", "the value"))
    batch, _, length, depth = q.shape
    k, v = (conform(x, (batch, kv_num_heads, length, depth), "by head, each of key and value") for x in (k, v))
    past = 0 if past_key is None else _cache_length(past_key)
    lengths = conform(flattened(cast(as_indices(seqlens_k), DType.I64)), [batch], "seqlens_k") + 1
    _check_lengths(lengths, total_sequence_length, past, length)
    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise GeError("do_rotary needs cos_cache and sin_cache")
        positions = _positions(position_ids, batch, past, length)
        q, k = (rotated(x, positions, cos_cache, sin_cache, bool(rotary_interleaved)) for x in (q, k))
    keys, values = _appended(past_key, k, "past_key"), _appended(past_value, v, "past_value")

    def by_group(x: Value) -> Value:
        """With the axes [batch, key head, query head of that, ...]."""
        if x.shape[1] != num_heads:
            return with_axes(x, [2])
        return reshape(x, (x.shape[0], kv_num_heads, num_heads // kv_num_heads, *x.shape[2:]))

    k, v = (by_group(conform(x, (batch, kv_num_heads, past + length, depth), "a cache")) for x in (keys, values))
    scores = _scores(by_group(q), k, scale)
    if softcap > 0:
        scores = p.tanh(scores / softcap) * softcap
    if attention_bias is not None:
        check_rank(attention_bias, "attention_bias", 4, 4)
        bias = p.fit(cast(attention_bias, scores.dtype), (batch, num_heads, length, past + length))
        scores = scores + by_group(bias)
    own, ends = places(scores, 3) + past, along(lengths, 0, 5)
    hidden = places(scores, 4) >= (p.minimum(own + 1, ends) if causal else ends)
    if local_window_size >= 0:
        hidden = p.or_(hidden, places(scores, 4) <= own - local_window_size)
    sink = p.scalar(0, scores.dtype) if smooth_softmax == 1 else None
    if head_sink is not None:
        sink = by_group(along(cast(conform(head_sink, [num_heads], "head_sink"), scores.dtype), 1, 4))
    y = _weighted(p.select(hidden, _HIDDEN, scores), v, sink)
    return join_heads(reshape(y, q.shape)), keys, values


def _cache_length(past: Value) -> Dim:
    check_rank(past, "past_key", 4, 4)
    return past.shape[2]


def _positions(given: Value | None, batch: Dim, past: Dim, length: Dim) -> Value:
    """The positions of the new tokens. Without a past, only the first of the given ones counts."""
    before = p.scalar(past, DType.I64)
    if given is None:
        return counting_from(before, length)
    given = conform(cast(as_indices(given), DType.I64), (batch, length), "position_ids")
    require(1, "<=", given.type.size, "position_ids cannot be empty")
    return p.select(p.eq(before, 0), counting_from(pick(flattened(given), 0, 0), length), given)
