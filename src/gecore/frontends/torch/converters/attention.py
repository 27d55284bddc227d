"""Scaled dot-product attention and its gradient, over [batch, heads, sequence, depth]."""

from __future__ import annotations

import math

from gecore.frontends.torch.converters.operands import as_tensor
from gecore.frontends.torch.registry import aten
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ops import primitives as p
from gecore.ops.arithmetic import Rsqrt
from gecore.ops.arrays import cast, move_axis, places, reduce, reshape, widened, with_axes, without_axes
from gecore.ops.attention import attend, grouped_product
from gecore.ops.products import matmul


def _scale(query: Value, scale: float | None) -> Value:
    return Rsqrt(as_tensor(query.shape[-1], query.dtype)) if scale is None else as_tensor(scale, query.dtype)


def _scores(query: Value, key: Value, mask: Value | None, is_causal: bool, scale: float | None) -> Value:
    scores = grouped_product(query, move_axis(key, 2, 3)) * _scale(query, scale)
    if mask is not None:
        mask = p.fit(mask, scores.shape)
        scores = p.select(mask, scores, -math.inf) if mask.dtype is DType.BOOL else scores + cast(mask, scores.dtype)
    return p.select(places(scores, 3) > places(scores, 2), -math.inf, scores) if is_causal else scores


@aten("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    query: Value,
    key: Value,
    value: Value,
    dropout: float,
    is_causal: bool,
    *,
    attn_mask: Value | None = None,
    scale: float | None = None,
) -> tuple[Value, Value]:
    """The result, and the logarithm of each row's sum of powers. PyTorch chooses this operator only without dropout."""
    y, highest, total = attend(_scores(widened(query), widened(key), attn_mask, is_causal, scale), [], widened(value))
    return y, without_axes(p.select(p.eq(total, 0), 0, highest + p.log(total)), [3])


@aten("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_backward(
    gradient: Value,
    query: Value,
    key: Value,
    value: Value,
    y: Value,
    log_sums: Value,
    dropout: float,
    is_causal: bool,
    *,
    attn_mask: Value | None = None,
    scale: float | None = None,
) -> tuple[Value, Value, Value]:
    gradient, query, key, value, y = map(widened, (gradient, query, key, value, y))
    weights = p.exp(_scores(query, key, attn_mask, is_causal, scale) - with_axes(log_sums, [3]))
    of_weights = grouped_product(gradient, move_axis(value, 2, 3))
    of_scores = weights * (of_weights - reduce(gradient * y, "add", [3])) * _scale(query, scale)

    def over_queries(a: Value, b: Value) -> Value:
        """a's transpose times b, summed also over the heads that share a key."""
        (batch, heads, length), shared = a.shape[:3], key.shape[1]
        a, b = (reshape(x, (batch, shared, heads // shared * length, x.shape[3])) for x in (a, b))
        return matmul(move_axis(a, 2, 3), b)

    return grouped_product(of_scores, key), over_queries(of_scores, query), over_queries(weights, gradient)
