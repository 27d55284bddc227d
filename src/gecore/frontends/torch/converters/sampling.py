"""Reading images between their pixels. Plain interpolation comes decomposed into gathers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from gecore.errors import GeError
from gecore.frontends.torch.registry import aten
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim
from gecore.ops import primitives as p
from gecore.ops.arrays import cast
from gecore.ops.known import tensor_of
from gecore.ops.onnx.sampling import GridSample
from gecore.ops.resize import Sampling, resize


@aten("grid_sampler_2d grid_sampler_3d")
def _grid_sample(x: Value, grid: Value, mode: int, padding: int, align_corners: bool) -> Value:
    modes, borders = ("linear", "nearest", "cubic"), ("zeros", "border", "reflection")
    return GridSample(x, grid, align_corners=align_corners, mode=modes[mode], padding_mode=borders[padding])


def _antialiased(mode: str, x: Value, sizes: Sequence[Dim], align_corners: bool, *scales: float | None) -> Value:
    exact = all(
        scale is None or size == extent * scale
        for size, extent, scale in zip(sizes, x.shape[2:], scales)
        if isinstance(extent, int)
    )
    if align_corners or not exact or (any(scales) and x.type.symbols):
        raise GeError("antialiasing with aligned corners, or with a scale that gives no whole size")
    sampling = Sampling(mode, "half_pixel", "floor", -0.5, True, 0, antialias=True)
    y = resize(x if x.dtype.is_float else cast(x, DType.F32), [2, 3], None, None, tensor_of(sizes), sampling)
    return y if x.dtype.is_float else cast(p.rint(y), x.dtype)


aten("_upsample_bilinear2d_aa.default")(partial(_antialiased, "linear"))
aten("_upsample_bicubic2d_aa.default")(partial(_antialiased, "cubic"))
