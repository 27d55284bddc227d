"""Fused normalisations, activations and products."""

from __future__ import annotations

from collections.abc import Sequence

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ops import primitives as p
from gecore.ops.activations import GeluV2, HardSigmoid, LeakyRelu, Relu, Sigmoid, Swish, Tanh
from gecore.ops.arrays import (
    axis_of,
    cast,
    check_choice,
    check_length,
    check_rank,
    clamp,
    conform,
    full,
    mean,
    move_axis,
    per_channel,
    reduce,
    slice_axis,
    take,
    widened,
    without_axes,
)
from gecore.ops.declaration import operator, require
from gecore.ops.normalisation import standardise
from gecore.ops.onnx.windows import Conv
from gecore.ops.products import matmul

DOMAIN = "com.microsoft"


def biased(x: Value, bias: Value | None, role: str = "the bias") -> Value:
    """x plus a vector along its last axis, if there is one."""
    check_rank(x, "the input", 0 if bias is None else 1)
    return x if bias is None else x + per_channel(cast(bias, x.dtype), x, -1, role)


def _layer_norm(x: Value, gamma: Value, beta: Value | None, epsilon: float) -> tuple[Value, Value, Value]:
    y, centre, variance = standardise(x, [x.rank - 1], epsilon)
    y = biased(y * per_channel(cast(gamma, y.dtype), y, -1, "gamma"), beta, "beta")
    return y, cast(centre, DType.F32), cast(1 / p.sqrt(variance + epsilon), DType.F32)


def _with_skip(x: Value, skip: Value, bias: Value | None) -> Value:
    check_rank(x, "the input", 2, 3)
    return biased(widened(x) + p.fit(widened(skip), x.shape), bias)


@operator("y inv_std_var", DOMAIN)
def SimplifiedLayerNormalization(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Value, Value]:
    """Divide by the root mean square over the axes from `axis` on, in at least 32 bits whatever `stash_type` says."""
    wide = widened(x)
    factor = 1 / p.sqrt(mean(wide * wide, range(axis_of(axis, x.rank), x.rank)) + epsilon)
    return cast(wide * factor * p.fit(cast(scale, wide.dtype), x.shape), scale.dtype), cast(factor, DType.F32)


@operator("y mean inv_std_var sum", DOMAIN)
def SkipLayerNormalization(
    x: Value, skip: Value, gamma: Value, beta: Value | None = None, bias: Value | None = None, *, epsilon: float = 1e-12
) -> tuple[Value, Value, Value, Value]:
    """Layer norm of x + skip + bias over the last axis, its statistics, and that sum."""
    total = _with_skip(x, skip, bias)
    y, centre, factor = _layer_norm(total, gamma, beta, epsilon)
    return cast(y, x.dtype), centre, factor, cast(total, x.dtype)


@operator("y mean inv_std_var sum", DOMAIN)
def SkipSimplifiedLayerNormalization(
    x: Value, skip: Value, gamma: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> tuple[Value, Value, Value, Value]:
    """SkipLayerNormalization with the root mean square. The mean is 0."""
    total = _with_skip(x, skip, bias)
    y, factor = SimplifiedLayerNormalization(total, conform(widened(gamma), x.shape[-1:], "gamma"), epsilon=epsilon)
    return cast(y, x.dtype), full(factor.shape, 0, DType.F32), factor, cast(total, x.dtype)


@operator("y mask_index embedding_sum", DOMAIN)
def EmbedLayerNormalization(
    input_ids: Value,
    segment_ids: Value | None,
    word_embedding: Value,
    position_embedding: Value,
    segment_embedding: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Value, Value, Value]:
    """Layer norm of the sum of BERT's three embeddings, the number of ones in each row of the mask, and that sum."""
    check_rank(input_ids, "input_ids", 2, 2)
    check_rank(word_embedding, "word_embedding", 2, 2)
    check_rank(position_embedding, "position_embedding", 2, 2)
    batch, length = input_ids.shape
    if position_ids is None:
        require(length, "<=", position_embedding.shape[0], "the sequence is longer than position_embedding")
        positions = slice_axis(position_embedding, 0, 0, length)
    else:
        positions = take(position_embedding, position_ids, 0)
    total = widened(take(word_embedding, input_ids, 0))
    total = total + p.fit(widened(positions), total.shape)
    if segment_ids is not None and segment_embedding is not None:
        check_rank(segment_embedding, "segment_embedding", 2, 2)
        segments = take(segment_embedding, conform(segment_ids, input_ids.shape, "segment_ids"), 0)
        total = total + p.fit(widened(segments), total.shape)
    elif segment_ids is not None or segment_embedding is not None:
        raise GeError("segment_ids and segment_embedding go together")
    if mask is None:
        lengths = full([batch], 0, DType.I32)
    else:
        ones = cast(p.eq(conform(mask, input_ids.shape, "the mask"), 1), DType.I32)
        lengths = without_axes(reduce(ones, "add", [1]), [1])
    dtype = word_embedding.dtype
    return cast(_layer_norm(total, gamma, beta, epsilon)[0], dtype), lengths, cast(total, dtype)


@operator(domain=DOMAIN)
def Gelu(x: Value) -> Value:
    """x times the normal distribution function of x."""
    return GeluV2(x)


@operator(domain=DOMAIN)
def BiasGelu(x: Value, bias: Value) -> Value:
    """Gelu of x + bias."""
    return cast(GeluV2(biased(widened(x), bias)), x.dtype)


@operator(domain=DOMAIN)
def FastGelu(x: Value, bias: Value | None = None) -> Value:
    """The tanh approximation of the Gelu of x + bias."""
    return cast(GeluV2(biased(widened(x), bias), approximate="tanh"), x.dtype)


@operator(domain=DOMAIN)
def QuickGelu(x: Value, *, alpha: float = 1.702) -> Value:
    """x * sigmoid(alpha * x)."""
    return Swish(x, scale=alpha)


@operator(domain=DOMAIN)
def FusedMatMul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    """alpha * a @ b. `transBatch` moves the first axis behind the batch axes; `trans` then swaps the last two."""

    def factor(x: Value, batch_second: int, swapped: int) -> Value:
        if batch_second:
            check_rank(x, "a factor with transBatch", 3)
            x = move_axis(x, 0, -2)
        return move_axis(x, -1, -2) if swapped and x.rank > 1 else x

    y = matmul(factor(a, transBatchA, transA), factor(b, transBatchB, transB))
    return y if alpha == 1 else y * alpha


# Each activation that may follow a product, and how many parameters it has.
_ACTIVATIONS = {"Relu": 0, "Tanh": 0, "Sigmoid": 0, "LeakyRelu": 1, "HardSigmoid": 2, "Clip": 2}


def _activated(x: Value, activation: str, parameters: Sequence[float]) -> Value:
    if not activation:
        return x
    check_choice("activation", activation, _ACTIVATIONS)
    check_length(parameters[: _ACTIVATIONS[activation]], f"the parameters of {activation}", _ACTIVATIONS[activation])
    if activation == "LeakyRelu":
        return LeakyRelu(x, negative_slope=parameters[0])
    if activation == "HardSigmoid":
        return HardSigmoid(x, alpha=parameters[0], beta=parameters[1])
    if activation == "Clip":
        return clamp(x, parameters[0], parameters[1])
    return Relu(x) if activation == "Relu" else Tanh(x) if activation == "Tanh" else Sigmoid(x)


@operator(domain=DOMAIN)
def FusedGemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    """An activation of alpha * a @ b + beta * c."""
    check_rank(a, "A", 2, 2)
    check_rank(b, "B", 2, 2)
    y = FusedMatMul(a, b, alpha=alpha, transA=transA, transB=transB)
    if c is not None and beta != 0:
        y = y + p.fit(c, y.shape) * beta
    return _activated(y, activation, [x for x in (activation_alpha, activation_beta) if x is not None])


@operator(domain=DOMAIN)
def FusedConv(
    x: Value,
    w: Value,
    b: Value | None = None,
    z: Value | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    """An activation of ONNX's Conv plus z."""
    y = Conv(
        x,
        w,
        b,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return _activated(y if z is None else y + conform(z, y.shape, "Z"), activation, activation_params)
