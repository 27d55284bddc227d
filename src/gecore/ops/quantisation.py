"""GE's operators between floats and 8-bit integers. Ties round to even, and results saturate."""

from __future__ import annotations

from collections.abc import Callable

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ops import primitives as p
from gecore.ops.arrays import (
    along,
    as_indices,
    cast,
    check_choice,
    check_rank,
    conform,
    flattened,
    per_channel,
    reduce,
    refuse,
    reshape,
    take,
    widened,
    without_axes,
)
from gecore.ops.declaration import operator
from gecore.ops.products import BatchMatMulV2

_ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "Round": p.rint,
    "Floor": p.floor,
    "Ceil": p.ceil,
    "Trunc": lambda x: x,
}


def rounded_to(x: Value, dtype: DType) -> Value:
    """Floats in another type: for integers the nearest one, where a cast would cut toward zero."""
    return cast(p.rint(x) if dtype.is_integer else x, dtype)


def as_scale(scale: Value, role: str) -> Value:
    """A factor or an offset of quantisation, as float32."""
    if not scale.dtype.is_float:
        raise GeError(f"{role} must hold floats, not {scale.dtype}: Ascend's packed integer form is not supported")
    return cast(scale, DType.F32)


def _spread(scale: Value, x: Value, axis: int, role: str) -> Value:
    """One scale for all of x, or one for each place along an axis, ready to broadcast against x."""
    scale = flattened(as_scale(scale, role))
    return reshape(scale, ()) if scale.shape == (1,) else per_channel(scale, x, axis, role)


def _check_type(x: Value, dtype: DType, role: str) -> None:
    if x.dtype is not dtype:
        raise GeError(f"{role} must be {dtype}, not {x.dtype}")


@operator()
def AscendQuant(
    x: Value,
    *,
    scale: float,
    offset: float,
    sqrt_mode: bool = False,
    round_mode: str = "Round",
    dst_type: DType = DType.I8,
) -> Value:
    """round(x * scale + offset). With `sqrt_mode`, x is scaled twice."""
    check_choice("round_mode", round_mode, _ROUNDINGS)
    if not dst_type.is_integer:
        raise GeError(f"dst_type must be an integer type, not {dst_type}")
    scaled = widened(x) * scale
    return cast(_ROUNDINGS[round_mode]((scaled * scale if sqrt_mode else scaled) + offset), dst_type)


@operator()
def AscendDequant(
    x: Value,
    deq_scale: Value,
    *,
    sqrt_mode: bool = False,
    relu_flag: bool = False,
    dtype: DType = DType.F32,
    data_format: str = "ND",
) -> Value:
    """int32 times one scale, or one for each channel: the last axis unless the format says otherwise."""
    _check_type(x, DType.I32, "x")
    check_choice("data_format", data_format, ("ND", "NHWC", "NDHWC", "NCHW", "NCDHW"))
    check_rank(x, "x", 2 if data_format.startswith("NC") else 1)
    scale = _spread(deq_scale, x, 1 if data_format.startswith("NC") else -1, "deq_scale")
    y = cast(x, DType.F32) * scale
    y = y * scale if sqrt_mode else y
    return rounded_to(p.maximum(y, 0) if relu_flag else y, dtype)


def _smoothing(x: Value, smooth_scales: Value, group_index: Value | None) -> Value:
    """The factors of each row. `group_index` holds the row at which each group ends."""
    if group_index is None:
        return per_channel(smooth_scales, x, -1, "smooth_scales")
    ends = flattened(cast(as_indices(group_index), DType.I64))
    table = conform(smooth_scales, (*ends.shape, x.shape[-1]), "with group_index, smooth_scales")
    rows = along(p.iota(size=x.type.size // x.shape[-1]), 0, 2)
    groups = reduce(cast(ends <= rows, DType.I64), "add", [1])
    return take(table, reshape(groups, x.shape[:-1]), 0)


@operator("y scale")
def DynamicQuant(
    x: Value, smooth_scales: Value | None = None, group_index: Value | None = None, *, dst_type: DType = DType.I8
) -> tuple[Value, Value]:
    """Each row along the last axis as int8, and the float32 scale that maps 127 to its largest magnitude."""
    check_rank(x, "x", 1)
    if dst_type is not DType.I8:
        raise GeError(f"dst_type must be int8, not {dst_type}")
    wide = cast(widened(x), DType.F32)
    if smooth_scales is not None:
        wide = wide * _smoothing(x, as_scale(smooth_scales, "smooth_scales"), group_index)
    elif group_index is not None:
        raise GeError("group_index needs smooth_scales")
    last = [x.rank - 1]
    scale = reduce(p.abs_(wide), "max", last) / 127
    # A row of zeros gives 0 / 0, and the cast makes that 0.
    return rounded_to(wide / scale, dst_type), without_axes(scale, last)


@operator()
def QuantBatchMatmulV3(
    x1: Value,
    x2: Value,
    scale: Value,
    offset: Value | None = None,
    bias: Value | None = None,
    pertoken_scale: Value | None = None,
    *,
    dtype: DType,
    transpose_x1: bool = False,
    transpose_x2: bool = False,
    group_size: int = 0,
) -> Value:
    """(x1 @ x2 + bias) * scale * pertoken_scale + offset, for factors of int8. A bias of floats is added last."""
    refuse("give one scale for each column", group_size=group_size)
    for x, role in ((x1, "x1"), (x2, "x2")):
        _check_type(x, DType.I8, role)
        check_rank(x, role, 2)
    whole_bias = None if bias is None or bias.dtype.is_float else bias
    y = cast(BatchMatMulV2(x1, x2, whole_bias, adj_x1=transpose_x1, adj_x2=transpose_x2), DType.F32)
    y = y * _spread(scale, y, -1, "scale")
    if pertoken_scale is not None:
        y = y * _spread(pertoken_scale, y, -2, "pertoken_scale")
    if offset is not None:
        y = y + _spread(offset, y, -1, "offset")
    if bias is not None and whole_bias is None:
        y = y + p.fit(cast(bias, DType.F32), y.shape)
    return rounded_to(y, dtype)
