"""Element-wise functions and losses."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ops import primitives as p
from gecore.ops.activations import LogSoftmaxV2
from gecore.ops.arithmetic import is_nan
from gecore.ops.arrays import (
    as_indices,
    broadcast_to,
    cast,
    check_rank,
    clamp,
    conform,
    flattened,
    places,
    reduce,
    reshape,
    scalar_of,
    widely,
    widened,
    with_axes,
)
from gecore.ops.declaration import operator
from gecore.ops.known import dims_of, require_all

# Of Lanczos's approximation of the gamma function, with g = 7.
_LANCZOS = (
    676.5203681218851,
    -1259.1392167224028,
    771.32342877765313,
    -176.61502916214059,
    12.507343278686905,
    -0.13857109526572012,
    9.9843695780195716e-6,
    1.5056327351493116e-7,
)


@operator(domain="tf")
def DivNoNan(x: Value, y: Value) -> Value:
    """x / y, or 0 where y is 0."""
    return p.select(p.eq(y, 0), 0, x / y)


@operator(domain="tf")
def MulNoNan(x: Value, y: Value) -> Value:
    """x * y, or 0 where y is 0."""
    return p.select(p.eq(y, 0), 0, x * y)


@operator(domain="tf")
def Xdivy(x: Value, y: Value) -> Value:
    """x / y, or 0 where x is 0."""
    return p.select(p.eq(x, 0), 0, x / y)


@operator(domain="tf")
def Xlogy(x: Value, y: Value) -> Value:
    """x * log(y), or 0 where x is 0."""
    return p.select(p.eq(x, 0), 0, x * p.log(y))


@operator(domain="tf")
def Xlog1py(x: Value, y: Value) -> Value:
    """x * log(1 + y), or 0 where x is 0."""
    return p.select(p.eq(x, 0), 0, x * p.log1p(y))


@operator(domain="tf")
def Atan2(y: Value, x: Value) -> Value:
    """The angle of the point (x, y)."""
    dtype, y, x = y.dtype, widened(y), widened(x)
    rise, run = p.abs_(y), p.abs_(x)
    # 0 / 0 and inf / inf have angles too, and so do the signs of zeros.
    slope = p.select(p.eq(rise, run), p.minimum(p.ceil(rise), 1), rise / run)
    angle = p.select((x < 0) | (1 / x < 0), math.pi - p.atan(slope), p.atan(slope))
    return cast(p.select((y < 0) | (1 / y < 0), -angle, angle), dtype)


@operator(domain="tf")
def Erfc(x: Value) -> Value:
    """1 - erf(x). Far out, where that would lose its digits, it is Laplace's continued fraction."""
    wide = fraction = widened(x)
    for step in range(48 if x.dtype is DType.F64 else 8, 0, -1):
        fraction = wide + (step / 2) / fraction
    return cast(p.select(wide > 2, p.exp(-wide * wide) / (fraction * math.sqrt(math.pi)), 1 - p.erf(wide)), x.dtype)


@operator(domain="tf")
def Lgamma(x: Value) -> Value:
    """The logarithm of the magnitude of the gamma function."""
    wide = cast(widened(x), DType.F64)
    z = p.select(wide < 0.5, -wide, wide - 1)
    series = p.scalar(0.99999999999980993, DType.F64)
    for place, coefficient in enumerate(_LANCZOS, 1):
        series = series + coefficient / (z + place)
    direct = (z + 0.5) * p.log(z + 7.5) - (z + 7.5) + p.log(series) + math.log(2 * math.pi) / 2
    mirrored = math.log(math.pi) - p.log(p.abs_(p.sin((wide - p.rint(wide)) * math.pi))) - direct
    return cast(p.select(p.eq(p.abs_(wide), math.inf), math.inf, p.select(wide < 0.5, mirrored, direct)), x.dtype)


@operator(domain="tf")
def Softsign(features: Value) -> Value:
    """x / (1 + |x|)."""
    return widely(lambda x: x / (1 + p.abs_(x)), features)


@operator(domain="tf")
def ApproximateEqual(x: Value, y: Value, *, tolerance: float = 1e-5) -> Value:
    """Whether the two differ by less than the tolerance."""
    return p.abs_(x - y) < tolerance


@operator(domain="tf")
def LeftShift(x: Value, y: Value) -> Value:
    """x << y. The count is clamped to the type's bits."""
    return p.shl(x, clamp(y, 0, x.dtype.bits - 1))


@operator(domain="tf")
def RightShift(x: Value, y: Value) -> Value:
    """x >> y. The count is clamped to the type's bits."""
    return p.shr(x, clamp(y, 0, x.dtype.bits - 1))


@operator(domain="tf")
def L2Loss(t: Value) -> Value:
    """Half the sum of the squares."""
    return widely(lambda x: reshape(reduce(x * x, "add", range(x.rank)), ()) / 2, t)


@operator(domain="tf")
def LinSpace(start: Value, stop: Value, num: Value) -> Value:
    """So many evenly spaced numbers, with both ends included."""
    start, stop = scalar_of(start, "start"), scalar_of(stop, "stop")
    (count,) = dims_of(scalar_of(num, "num"), "num", 1)
    place = p.iota(size=count)
    step = (stop - start) / p.maximum(p.scalar(count - 1, start.dtype), 1)
    return p.select(p.eq(place, count - 1) & (place > 0), stop, start + step * cast(place, start.dtype))


@operator(domain="tf")
def Bucketize(input: Value, *, boundaries: Sequence[float]) -> Value:
    """How many of the sorted boundaries each element has reached."""
    x = input if input.dtype.is_float else cast(input, DType.F32)
    limits = cast(p.const(value=np.array(boundaries, np.float32)), x.dtype)
    reached = cast(~(with_axes(x, [x.rank]) < limits), DType.I32)
    return reshape(reduce(reached, "add", [x.rank]), x.shape)


@operator("loss backprop", domain="tf")
def SoftmaxCrossEntropyWithLogits(features: Value, labels: Value) -> tuple[Value, Value]:
    """Each row's cross entropy, and its gradient."""
    shape = p.common_shape(features.shape, labels.shape)
    logs = LogSoftmaxV2(broadcast_to(features, shape))
    check_rank(logs, "the logits", 2, 2)
    return flattened(-reduce(labels * logs, "add", [1])), p.exp(logs) - labels


@operator("loss backprop", domain="tf")
def SparseSoftmaxCrossEntropyWithLogits(features: Value, labels: Value) -> tuple[Value, Value]:
    """The same, for the number of each row's class."""
    check_rank(features, "the logits", 2, 2)
    labels = with_axes(conform(cast(as_indices(labels), DType.I64), features.shape[:1], "the labels"), [1])
    require_all((labels >= 0) & (labels < features.shape[1]), "a label is not the number of a class")
    logs = LogSoftmaxV2(features)
    gradient = p.exp(logs) - cast(p.eq(labels, places(logs, 1)), logs.dtype)
    return flattened(-p.gather(logs, [labels], axes=[1])), gradient


@operator(domain="tf")
def InTopKV2(predictions: Value, targets: Value, k: Value) -> Value:
    """Whether fewer than k classes of each row beat its target. A row that is not all finite has no top."""
    check_rank(predictions, "the predictions", 2, 2)
    classes = predictions.shape[1]
    targets = with_axes(conform(cast(as_indices(targets), DType.I64), predictions.shape[:1], "the targets"), [1])
    own = p.gather(predictions, [clamp(targets, 0, classes - 1)], axes=[1])
    better = reduce(cast(predictions > own, DType.I64), "add", [1])
    is_sound = ~reduce(is_nan(predictions - predictions), "max", [1]) & (targets >= 0) & (targets < classes)
    return flattened(is_sound & (better < cast(scalar_of(k, "k"), DType.I64)))
