"""Normalisations. Besides the result, each gives the mean and the inverse deviation, which its gradient needs."""

from __future__ import annotations

from collections.abc import Sequence

from gecore.frontends.torch.registry import aten
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim
from gecore.ops.arithmetic import Rsqrt
from gecore.ops.arrays import full, widened
from gecore.ops.known import tensor_of
from gecore.ops.normalisation import BatchNorm, GroupNorm, LayerNormV4


def _affine(weight: Value | None, bias: Value | None, size: Dim, dtype: DType) -> tuple[Value, Value]:
    return weight or full([size], 1, dtype), bias or full([size], 0, dtype)


@aten("native_layer_norm")
def _layer_norm(
    x: Value, sizes: Sequence[Dim], weight: Value | None, bias: Value | None, epsilon: float
) -> Sequence[Value]:
    return LayerNormV4(x, tensor_of(sizes), weight, bias, epsilon=epsilon)


@aten("native_group_norm")
def _group_norm(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    batch: Dim,
    channels: Dim,
    pixels: Dim,
    groups: int,
    epsilon: float,
) -> Sequence[Value]:
    affine = _affine(weight, bias, channels, x.dtype)
    y, centre, variance = GroupNorm(widened(x), *affine, num_groups=groups, eps=epsilon)
    return y, centre, Rsqrt(variance + epsilon)


@aten("_native_batch_norm_legit_functional")
def _batch_norm(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    old_mean: Value | None,
    old_variance: Value | None,
    training: bool,
    momentum: float,
    epsilon: float,
) -> Sequence[Value]:
    """The last two results are the running statistics."""
    y, new_mean, new_variance, centre, variance, _ = BatchNorm(
        x,
        *_affine(weight, bias, x.shape[1], x.dtype),
        old_mean,
        old_variance,
        epsilon=epsilon,
        data_format="NCHW",
        is_training=training,
        exponential_avg_factor=momentum if old_mean else 1.0,
    )
    saved = (centre, Rsqrt(variance + epsilon)) if training else (full([0], 0, x.dtype),) * 2
    return y, *saved, new_mean, new_variance


@aten("_native_batch_norm_legit_no_training")
def _batch_norm_in_inference(
    x: Value, weight: Value | None, bias: Value | None, centre: Value, variance: Value, momentum: float, epsilon: float
) -> Sequence[Value]:
    return _batch_norm(x, weight, bias, centre, variance, False, momentum, epsilon)


@aten("_native_batch_norm_legit.no_stats")
def _batch_norm_without_statistics(
    x: Value, weight: Value | None, bias: Value | None, training: bool, momentum: float, epsilon: float
) -> Sequence[Value]:
    return _batch_norm(x, weight, bias, None, None, training, momentum, epsilon)
