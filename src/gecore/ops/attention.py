"""GE's fused attention. It expands into two products and a softmax, which the planner joins into one kernel."""

from __future__ import annotations

import functools
import math

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Operand, Value
from gecore.ir.symbolic import Dim, maximum
from gecore.ops import primitives as p
from gecore.ops.arrays import (
    along,
    as_indices,
    broadcast_to,
    cast,
    check_choice,
    check_rank,
    conform,
    full,
    move_axis,
    places,
    reduce,
    refuse,
    reshape,
    slice_axis,
    widened,
    with_axes,
)
from gecore.ops.declaration import operator, require
from gecore.ops.products import matmul
from gecore.ops.quantisation import as_scale, rounded_to
from gecore.ops.windows import rearranged

# The sparse modes 2 to 4 come with this one triangular mask, whatever the lengths. The mode says all that it holds.
_COMPRESSED_MASK = (2048, 2048)

# A window of this many tokens hides nothing. It is PromptFlashAttention's default.
_NO_LIMIT = 214748647


def _by_head(x: Value, layout: str, heads: Dim, role: str) -> Value:
    """x as [batch, heads, sequence, depth]."""
    check_rank(x, f"{role} in the layout {layout}", len(layout), len(layout))
    reason = f"{role} is {x.type}, which does not make {heads} heads in the layout {layout}"
    require(1, "<=", heads, reason)
    if layout.endswith("H"):
        require(x.shape[-1] % heads, "==", 0, reason)
        x = reshape(x, (*x.shape[:-1], heads, x.shape[-1] // heads))
    x = rearranged(x, layout.replace("H", "ND"), "BNSD")
    require(x.shape[1], "==", heads, reason)
    return widened(conform(x, (x.shape[0], heads, *x.shape[2:]), role))


def _in_layout(y: Value, layout: str) -> Value:
    y = rearranged(y, "BNSD", layout.replace("H", "ND"))
    return reshape(y, (*y.shape[:2], y.shape[2] * y.shape[3])) if layout.endswith("H") else y


def grouped_product(a: Value, b: Value) -> Value:
    """a @ b for each head. Where b has fewer heads, each serves that many neighbours of a's."""
    (batch, heads), shared = a.shape[:2], b.shape[1]
    require(heads % shared, "==", 0, "the heads of the keys and values must divide those of the query")
    b = conform(b, (batch, *b.shape[1:]), "by head, each of key and value")
    if heads == shared:
        return matmul(a, b)
    y = matmul(reshape(a, (batch, shared, heads // shared, *a.shape[2:])), with_axes(b, [2]))
    return reshape(y, (batch, heads, *y.shape[3:]))


def _for_scores(x: Value, scores: Value, role: str) -> Value:
    """A mask or a shift, ready to broadcast against the scores. It may be made for longer sequences."""
    check_rank(x, role, 2, 4)
    x = with_axes(x, {2: [0, 1], 3: [1], 4: []}[x.rank])
    for axis in (2, 3):
        if x.shape[axis] != 1:
            require(scores.shape[axis], "<=", x.shape[axis], f"{role} is shorter than the sequences")
            x = slice_axis(x, axis, 0, scores.shape[axis])
    return p.fit(x, scores.shape)


def _shifted(scores: Value, shift: Value | None, role: str) -> Value:
    return scores if shift is None else scores + cast(_for_scores(shift, scores, role), scores.dtype)


def _hidden_by_mode(
    scores: Value, mask: Value | None, sparse_mode: int, before: int, after: int, surplus: Operand
) -> list[Value]:
    """Tensors that are true where a query must not see a key. `surplus` is by how many the keys outnumber queries."""
    if sparse_mode not in range(5):
        raise GeError(f"sparse_mode is {sparse_mode}, but only 0 to 4 are supported")
    if mask is None and sparse_mode == 1:
        raise GeError("sparse_mode 1 needs atten_mask")
    hidden = []
    if mask is not None and not (sparse_mode >= 2 and mask.shape[-2:] == _COMPRESSED_MASK):
        hidden.append(cast(_for_scores(mask, scores, "atten_mask"), DType.BOOL))
    if sparse_mode == 1 or (sparse_mode == 0 and mask is None):
        return hidden
    ahead = places(scores, 3) - places(scores, 2)
    ahead = ahead - surplus if sparse_mode >= 3 else ahead
    if sparse_mode in (2, 3):
        before, after = _NO_LIMIT, 0
    if before < _NO_LIMIT:
        hidden.append(ahead < -before)
    if after < _NO_LIMIT:
        hidden.append(ahead > after)
    return hidden


def attend(scores: Value, hidden: list[Value], value: Value) -> tuple[Value, Value, Value]:
    """softmax(scores) @ value, each row's maximum, and its sum of powers. A query that sees no key gives zeros."""
    if hidden:
        scores = p.select(functools.reduce(p.or_, hidden), -math.inf, scores)
    highest = reduce(scores, "max", [3])
    powers = p.exp(scores - p.select(p.eq(highest, -math.inf), 0, highest))
    total = reduce(powers, "add", [3])
    return grouped_product(powers * p.select(p.eq(total, 0), 0, 1 / total), value), highest, total


def _lengths(given: Value | None, batch: Dim, whole: Dim, role: str) -> Value:
    """The length of each sample's sequence, ready to broadcast against the scores."""
    if given is None:
        return p.scalar(whole, DType.I64)
    lengths = given if given.type.size == 1 else conform(given, [batch], role)
    return p.minimum(along(cast(as_indices(lengths), DType.I64), 0, 4), whole)


def _per_feature(parameter: Value, y: Value, role: str) -> Value:
    """One number, or one for each head and depth, ready to broadcast against y [batch, heads, sequence, depth]."""
    parameter = cast(as_scale(parameter, role), y.dtype)
    if parameter.type.size == 1:
        return reshape(parameter, ())
    require(parameter.type.size, "==", y.shape[1] * y.shape[3], f"{role} must be one number, or one for each feature")
    return reshape(parameter, (y.shape[1], 1, y.shape[3]))


@operator("attention_out")
def PromptFlashAttention(
    query: Value,
    key: Value,
    value: Value,
    pse_shift: Value | None = None,
    atten_mask: Value | None = None,
    actual_seq_lengths: Value | None = None,
    actual_seq_lengths_kv: Value | None = None,
    deq_scale1: Value | None = None,
    quant_scale1: Value | None = None,
    deq_scale2: Value | None = None,
    quant_scale2: Value | None = None,
    quant_offset2: Value | None = None,
    *,
    num_heads: int,
    scale_value: float = 1.0,
    pre_tokens: int = 214748647,
    next_tokens: int = 0,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
    inner_precise: int = 1,
) -> Value:
    """softmax(scale_value * query @ key^T + pse_shift) @ value, for each head. A true entry of the mask hides a key.

    `sparse_mode` 0 is the mask and the window of tokens, or without a mask nothing; 1 the mask alone; 2 and 3 are
    causal, from the first and from the last token; 4 is the window, from the last token. Queries beyond their
    actual length give zeros. With `quant_scale2` the result is int8.
    """
    refuse("give floats, not int8", deq_scale1=deq_scale1, quant_scale1=quant_scale1, deq_scale2=deq_scale2)
    check_choice("input_layout", input_layout, ("BSH", "BNSD", "BSND"))
    shared = num_key_value_heads or num_heads
    q = _by_head(query, input_layout, num_heads, "query")
    k, v = _by_head(key, input_layout, shared, "key"), _by_head(value, input_layout, shared, "value")
    scores = _shifted(grouped_product(q, move_axis(k, 2, 3)) * scale_value, pse_shift, "pse_shift")
    queries = _lengths(actual_seq_lengths, q.shape[0], q.shape[2], "actual_seq_lengths")
    keys = _lengths(actual_seq_lengths_kv, q.shape[0], k.shape[2], "actual_seq_lengths_kv")
    hidden = _hidden_by_mode(scores, atten_mask, sparse_mode, pre_tokens, next_tokens, keys - queries)
    if actual_seq_lengths is not None:
        hidden.append(places(scores, 2) >= queries)
    if actual_seq_lengths_kv is not None:
        hidden.append(places(scores, 3) >= keys)
    y = attend(scores, hidden, v)[0]
    if quant_scale2 is None:
        refuse("it needs quant_scale2", quant_offset2=quant_offset2)
        return cast(_in_layout(y, input_layout), query.dtype)
    y = y * _per_feature(quant_scale2, y, "quant_scale2")
    if quant_offset2 is not None:
        y = y + _per_feature(quant_offset2, y, "quant_offset2")
    return rounded_to(_in_layout(y, input_layout), DType.I8)


@operator("softmax_max softmax_sum softmax_out attention_out")
def FlashAttentionScore(
    query: Value,
    key: Value,
    value: Value,
    real_shift: Value | None = None,
    drop_mask: Value | None = None,
    padding_mask: Value | None = None,
    atten_mask: Value | None = None,
    prefix: Value | None = None,
    actual_seq_qlen: Value | None = None,
    actual_seq_kvlen: Value | None = None,
    q_start_idx: Value | None = None,
    kv_start_idx: Value | None = None,
    *,
    scale_value: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = 2147483647,
    next_tockens: int = 2147483647,
    head_num: int,
    input_layout: str,
    inner_precise: int = 0,
    sparse_mode: int = 0,
    pse_type: int = 1,
) -> tuple[Value, Value, Value, Value]:
    """Attention for training, with masks as in PromptFlashAttention. Keys and values may have fewer heads.

    The shift is added before the scale with `pse_type` 1, and after it with 0. The statistics of the softmax are
    float32 [batch, heads, sequence, 8], each number eight times, and `softmax_out` is empty.
    """
    refuse("there is no dropout", drop_mask=drop_mask, keep_prob=keep_prob != 1)
    refuse("put it into atten_mask", padding_mask=padding_mask, prefix=prefix)
    refuse("pad the sequences and mask them", actual_seq_qlen=actual_seq_qlen, actual_seq_kvlen=actual_seq_kvlen)
    refuse("give real_shift in full", q_start_idx=q_start_idx, kv_start_idx=kv_start_idx)
    if pse_type not in (0, 1):
        raise GeError(f"pse_type is {pse_type}, but only 0 and 1 are supported: give real_shift in full")
    check_choice("input_layout", input_layout, ("BSH", "SBH", "BNSD", "BSND"))
    q = _by_head(query, input_layout, head_num, "query")
    check_rank(key, f"key in the layout {input_layout}", len(input_layout), len(input_layout))
    shared: Dim = head_num
    if "N" in input_layout:
        shared = key.shape[input_layout.index("N")]
    elif key.shape[2] != query.shape[2]:
        shared = key.shape[2] // maximum(q.shape[3], 1)
    k, v = _by_head(key, input_layout, shared, "key"), _by_head(value, input_layout, shared, "value")
    scores = grouped_product(q, move_axis(k, 2, 3))
    if pse_type == 1:
        scores = _shifted(scores, real_shift, "real_shift") * scale_value
    else:
        scores = _shifted(scores * scale_value, real_shift, "real_shift")
    hidden = _hidden_by_mode(scores, atten_mask, sparse_mode, pre_tockens, next_tockens, k.shape[2] - q.shape[2])
    y, *statistics = attend(scores, hidden, v)
    highest, total = (broadcast_to(cast(x, DType.F32), (*q.shape[:3], 8)) for x in statistics)
    return highest, total, full((0, 0, 0, 0), 0, query.dtype), cast(_in_layout(y, input_layout), query.dtype)
