"""Normalisations. Statistics are computed in at least 32 bits."""

from __future__ import annotations

from collections.abc import Collection

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import maximum, product
from gecore.ops import arrays
from gecore.ops import primitives as p
from gecore.ops.arrays import axis_of, cast, channel_axis, check_rank, flattened, full, per_channel, reshape, widened
from gecore.ops.declaration import operator, require
from gecore.ops.known import dims_of


def standardise(x: Value, axes: Collection[int], epsilon: float) -> tuple[Value, Value, Value]:
    """x with mean 0 and variance 1 over some axes, and the mean and the variance that it had."""
    wide = widened(x)
    mean = arrays.mean(wide, axes)
    centred = wide - mean
    variance = arrays.mean(centred * centred, axes)
    return centred * _inverse_deviation(variance, epsilon), mean, variance


def _inverse_deviation(variance: Value, epsilon: float) -> Value:
    return 1 / p.sqrt(variance + epsilon)


def _scaled(x: Value, gamma: Value, beta: Value, dtype: DType) -> Value:
    gamma, beta = (p.fit(cast(parameter, x.dtype), x.shape) for parameter in (gamma, beta))
    return cast(x * gamma + beta, dtype)


def scale_channels(x: Value, gamma: Value, beta: Value, axis: int, dtype: DType) -> Value:
    """x times one gamma and plus one beta for each place along an axis, in this type."""
    return _scaled(x, per_channel(gamma, x, axis, "the scale"), per_channel(beta, x, axis, "the offset"), dtype)


@operator("y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3")
def BatchNorm(
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value | None = None,
    variance: Value | None = None,
    *,
    epsilon: float = 1e-4,
    data_format: str = "NHWC",
    is_training: bool = True,
    exponential_avg_factor: float = 1.0,
) -> tuple[Value, ...]:
    """Normalise each channel: in training by the batch's statistics, and otherwise by the given ones.

    In training `batch_variance` is unbiased, and the reserved outputs hold the mean and the biased variance.
    """
    axis, dummy = channel_axis(data_format, x.rank), full([1], 0, DType.F32)
    if is_training:
        others = [other for other in range(x.rank) if other != axis]
        y, *statistics = standardise(x, others, epsilon)
        centre, spread = map(flattened, statistics)
        count = product(x.shape[other] for other in others)
        reported = [centre, spread * count / maximum(count - 1, 1)]
        if exponential_avg_factor != 1:
            if mean is None or variance is None:
                raise GeError("an exponential_avg_factor other than 1 needs the running mean and variance")
            reported = [
                new * exponential_avg_factor + cast(old, new.dtype) * (1 - exponential_avg_factor)
                for new, old in zip(reported, (mean, variance), strict=True)
            ]
        return scale_channels(y, scale, offset, axis, x.dtype), *reported, centre, spread, dummy
    if mean is None or variance is None:
        raise GeError("outside training, BatchNorm needs a mean and a variance")
    wide = widened(x)
    parameters = {"the scale": scale, "the offset": offset, "the mean": mean, "the variance": variance}
    gamma, beta, centre, spread = (per_channel(cast(v, wide.dtype), x, axis, role) for role, v in parameters.items())
    # One factor and one term for each channel, which fold into a convolution before it.
    factor = gamma / p.sqrt(spread + epsilon)
    return cast(wide * factor + (beta - centre * factor), x.dtype), mean, variance, mean, variance, dummy


def _layer_norm(
    x: Value, gamma: Value, beta: Value, norm_axis: int, params_axis: int, epsilon: float
) -> tuple[Value, Value, Value]:
    spanned = x.rank - axis_of(params_axis, x.rank)
    for role, parameter in (("gamma", gamma), ("beta", beta)):
        for size in parameter.shape[:-spanned]:
            require(size, "==", 1, f"{role} is {parameter.type}, but may span only the last {spanned} axes of x")
    y, mean, variance = standardise(x, range(axis_of(norm_axis, x.rank), x.rank), epsilon)
    return _scaled(y, gamma, beta, x.dtype), mean, variance


@operator("y mean variance")
def LayerNorm(
    x: Value, gamma: Value, beta: Value, *, begin_norm_axis: int = 0, begin_params_axis: int = 0, epsilon: float = 1e-7
) -> tuple[Value, Value, Value]:
    """Normalise over the axes from `begin_norm_axis` on. gamma and beta span those from `begin_params_axis` on."""
    y, mean, variance = _layer_norm(x, gamma, beta, begin_norm_axis, begin_params_axis, epsilon)
    return y, cast(mean, x.dtype), cast(variance, x.dtype)


@operator("y mean rstd")
def LayerNormV3(
    x: Value, gamma: Value, beta: Value, *, begin_norm_axis: int = 0, begin_params_axis: int = 0, epsilon: float = 1e-5
) -> tuple[Value, Value, Value]:
    """LayerNorm, with 1 / sqrt(variance + epsilon) in place of the variance."""
    y, mean, variance = _layer_norm(x, gamma, beta, begin_norm_axis, begin_params_axis, epsilon)
    return y, cast(mean, x.dtype), cast(_inverse_deviation(variance, epsilon), x.dtype)


@operator("y mean rstd")
def LayerNormV4(
    x: Value, normalized_shape: Value, gamma: Value | None = None, beta: Value | None = None, *, epsilon: float = 1e-5
) -> tuple[Value, Value, Value]:
    """Normalise over the last axes, whose sizes are `normalized_shape`. The statistics have at least 32 bits."""
    sizes = dims_of(normalized_shape, "normalized_shape")
    reason, first = f"normalized_shape must be the last sizes of {x.type}", x.rank - len(sizes)
    if not 0 <= first < x.rank:
        raise GeError(reason)
    for size, wanted in zip(x.shape[first:], sizes, strict=True):
        require(size, "==", wanted, reason)
    gamma, beta = gamma or p.scalar(1, x.dtype), beta or p.scalar(0, x.dtype)
    y, mean, variance = _layer_norm(x, gamma, beta, first, first, epsilon)
    return y, mean, _inverse_deviation(variance, epsilon)


@operator("y rstd")
def RmsNorm(x: Value, gamma: Value, *, epsilon: float = 1e-6) -> tuple[Value, Value]:
    """Divide by the root mean square over the last axes that gamma covers, and multiply by gamma."""
    check_rank(gamma, "gamma", 0, x.rank)
    wide = widened(x)
    rstd = _inverse_deviation(arrays.mean(wide * wide, range(x.rank - gamma.rank, x.rank)), epsilon)
    return cast(wide * rstd * p.fit(cast(gamma, wide.dtype), x.shape), x.dtype), cast(rstd, DType.F32)


@operator("y rstd x")
def AddRmsNorm(x1: Value, x2: Value, gamma: Value, *, epsilon: float = 1e-6) -> tuple[Value, Value, Value]:
    """RmsNorm of x1 + x2, and that sum."""
    x = x1 + x2
    return *RmsNorm(x, gamma, epsilon=epsilon), x


@operator("y mean variance")
def GroupNorm(
    x: Value,
    gamma: Value,
    beta: Value,
    *,
    num_groups: int,
    data_format: str = "NCHW",
    eps: float = 1e-4,
    is_training: bool = True,
) -> tuple[Value, Value, Value]:
    """Normalise each group of channels of x [batch, channels, ...]. The statistics are [batch, groups]."""
    check_rank(x, "the input", 2)
    reason = f"the channels of {x.type} do not make {num_groups} groups"
    if num_groups < 1:
        raise GeError(reason)
    require(x.shape[1] % num_groups, "==", 0, reason)
    groups = reshape(x, (x.shape[0], num_groups, x.shape[1] // num_groups, *x.shape[2:]))
    y, *statistics = standardise(groups, range(2, groups.rank), eps)
    mean, variance = (cast(reshape(statistic, groups.shape[:2]), x.dtype) for statistic in statistics)
    return scale_channels(reshape(y, x.shape), gamma, beta, 1, x.dtype), mean, variance


@operator("y mean variance")
def InstanceNorm(
    x: Value, gamma: Value, beta: Value, *, data_format: str = "NDHWC", epsilon: float = 1e-6
) -> tuple[Value, Value, Value]:
    """Normalise each channel of each sample over the spatial axes."""
    check_rank(x, "the input", 2)
    axis = channel_axis(data_format, x.rank)
    y, mean, variance = standardise(x, [other for other in range(1, x.rank) if other != axis], epsilon)
    return scale_channels(y, gamma, beta, axis, x.dtype), cast(mean, x.dtype), cast(variance, x.dtype)
