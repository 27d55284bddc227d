"""Scaled dot-product attention and its gradient, over [batch, heads, sequence, depth]."""

from __future__ import annotations

import math
from typing import Any

from gecore.frontends.torch.converters.operands import as_tensor
from gecore.frontends.torch.registry import aten
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ops import primitives as p
from gecore.ops.activations import GeluV2, Relu, SoftmaxV2
from gecore.ops.arithmetic import Rsqrt
from gecore.ops.arrays import cast, full, mean, move_axis, places, reduce, reshape, widened, with_axes, without_axes
from gecore.ops.attention import attend, grouped_product
from gecore.ops.known import tensor_of
from gecore.ops.normalisation import LayerNormV4
from gecore.ops.products import BatchMatMulV2, matmul
from gecore.ops.slicing import split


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


def _linear(x: Value, weight: Value, bias: Value) -> Value:
    return BatchMatMulV2(x, weight, bias, adj_x2=True)


@aten("_native_multi_head_attention")
def _multi_head_attention(
    query: Value,
    key: Value,
    value: Value,
    width: int,
    heads: int,
    in_weight: Value,
    in_bias: Value,
    out_weight: Value,
    out_bias: Value,
    mask: Value | None,
    needs_weights: bool,
    averages_weights: bool,
    mask_type: int | None,
) -> tuple[Value, Value]:
    """What `nn.MultiheadAttention` calls in inference. The mask hides where it is not zero; type 1 is for padding."""
    projections = map(_linear, (query, key, value), split(in_weight, 0, [width] * 3), split(in_bias, 0, [width] * 3))
    q, k, v = (move_axis(reshape(widened(x), (*x.shape[:2], heads, width // heads)), 1, 2) for x in projections)
    if mask is not None:
        mask = ~cast(with_axes(mask, [1, 2]) if mask_type == 1 else mask, DType.BOOL)
    weights = SoftmaxV2(_scores(q, k, mask, False, None))
    y = reshape(move_axis(cast(matmul(weights, v), query.dtype), 1, 2), query.shape)
    if not needs_weights:
        weights = full([0], 0, query.dtype)
    elif averages_weights:
        weights = without_axes(mean(weights, [1]), [1])
    return _linear(y, out_weight, out_bias), weights


@aten("_transformer_encoder_layer_fwd")
def _encoder_layer(x: Value, width: int, heads: int, *rest: Any) -> Value:
    """What `nn.TransformerEncoderLayer` calls in inference."""
    in_weight, in_bias, out_weight, out_bias, use_gelu, norm_first, epsilon = rest[:7]
    norms, dense, (mask, mask_type) = rest[7:11], rest[11:15], rest[15:]

    def attention(x: Value) -> Value:
        projections = in_weight, in_bias, out_weight, out_bias
        return _multi_head_attention(x, x, x, width, heads, *projections, mask, False, False, mask_type)[0]

    def feed_forward(x: Value) -> Value:
        hidden = _linear(x, *dense[:2])
        return _linear(GeluV2(hidden) if use_gelu else Relu(hidden), *dense[2:])

    for block, (gamma, beta) in ((attention, norms[:2]), (feed_forward, norms[2:])):
        if norm_first:
            x = x + block(LayerNormV4(x, tensor_of([width]), gamma, beta, epsilon=epsilon)[0])
        else:
            x = LayerNormV4(x + block(x), tensor_of([width]), gamma, beta, epsilon=epsilon)[0]
    return x
