"""Converters of the operators that resample images and signals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gecore.frontends.onnx.registry import Site, converts, same_name
from gecore.frontends.onnx.tensors import dtype_of
from gecore.ir.graph import Value
from gecore.ops.onnx import fourier, sampling
from gecore.ops.resize import Resize

same_name(fourier.DFT, fourier.STFT, sampling.AffineGrid, sampling.DeformConv, sampling.MaxRoiPool)


@converts("MelWeightMatrix")
def _mel_weight_matrix(*inputs: Value, output_datatype: int) -> Value:
    return fourier.MelWeightMatrix(*inputs, dtype=dtype_of(output_datatype))


@converts("Upsample")
def _upsample(x: Value, scales: Value, *, mode: str) -> Value:
    # This form says nothing of how to round. ONNX Runtime rounds up where it shrinks, so exporters count on that.
    shrinks = scales.constant is not None and (scales.constant < 1).any() and (scales.constant <= 1).all()
    mode, rounding = mode.removeprefix("bi"), "ceil" if shrinks else "floor"
    return Resize(x, None, scales, coordinate_transformation_mode="asymmetric", mode=mode, nearest_mode=rounding)


@converts("Resize")
def _resize(
    *inputs: Value,
    antialias: int = 0,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
    site: Site,
    **attributes: Any,
) -> Value:
    if site.opset < 11:
        return _upsample(*inputs, **attributes)
    if antialias or axes or keep_aspect_ratio_policy != "stretch":
        policy = keep_aspect_ratio_policy
        return sampling.Resize(*inputs, antialias=antialias, axes=axes, keep_aspect_ratio_policy=policy, **attributes)
    return Resize(*inputs, **attributes)


@converts("GridSample")
def _grid_sample(x: Value, grid: Value, *, mode: str, **attributes: Any) -> Value:
    # Before opset 20 the modes were "bilinear" and "bicubic".
    return sampling.GridSample(x, grid, mode=mode.removeprefix("bi"), **attributes)


@converts("RoiAlign")
def _roi_align(*inputs: Value, coordinate_transformation_mode: str = "output_half_pixel", **attributes: Any) -> Value:
    return sampling.RoiAlign(*inputs, coordinate_transformation_mode=coordinate_transformation_mode, **attributes)
