"""Conversions between GE's formats: plain orders of axes, and the blocked ones of Ascend's matrix unit.

Blocking pads an axis with zeros and splits it, as C into C1 blocks of C0:

    NC1HWC0     [N, C1, H, W, C0]
    FRACTAL_Z   [C1 * H * W, N1, N0, C0]    a filter; N is its output channels
    FRACTAL_NZ  [..., N1, M1, M0, N0]       matrices [..., M, N]

The last axis has 16 elements, or 32 of one byte. The one before it, in the fractal formats, has 16.
"""

from __future__ import annotations

from collections.abc import Sequence

from gecore.errors import GeError
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim, ceil_div
from gecore.ops.arrays import (
    check_choice,
    check_length,
    check_rank,
    conform,
    move_axis,
    pad_axis,
    refuse,
    reshape,
    slice_axis,
    transpose,
)
from gecore.ops.declaration import operator, require
from gecore.ops.windows import rearranged

_IMAGES = ("NCHW", "NHWC", "HWCN", "CHWN")
_VOLUMES = ("NCDHW", "NDHWC", "DHWCN", "DHWNC")
BLOCKED = ("NC1HWC0", "FRACTAL_Z", "FRACTAL_NZ")
_ROWS = 16


def _split(x: Value, axis: int, width: int) -> Value:
    """x with one axis in whole blocks."""
    count = ceil_div(x.shape[axis], width)
    padded = pad_axis(x, axis, 0, count * width - x.shape[axis])
    return reshape(padded, (*x.shape[:axis], count, width, *x.shape[axis + 1 :]))


def _joined(x: Value, axis: int, size: int) -> Value:
    """The reverse of `_split`. With the size -1 the padding stays."""
    count, width = x.shape[axis : axis + 2]
    joined = reshape(x, (*x.shape[:axis], count * width, *x.shape[axis + 2 :]))
    if size == -1:
        return joined
    reason = f"the result's size {size} does not fit {count} blocks of {width}"
    require(size, "<=", count * width, reason)
    require((count - 1) * width + 1, "<=", size, reason)
    return slice_axis(joined, axis, 0, size)


def _block(x: Value, plain: str, blocked: str) -> Value:
    width = 32 if x.dtype.size == 1 else 16
    if blocked == "FRACTAL_NZ":
        check_rank(x, "a tensor that becomes FRACTAL_NZ", 2)
        return move_axis(_split(_split(x, x.rank - 1, width), x.rank - 2, _ROWS), -2, -4)
    channels = move_axis(_split(rearranged(x, plain, "NCHW"), 1, width), 2, -1)
    if blocked == "NC1HWC0":
        return channels
    y = transpose(_split(channels, 0, _ROWS), (2, 3, 4, 0, 1, 5))
    return reshape(y, (y.shape[0] * y.shape[1] * y.shape[2], *y.shape[3:]))


def _unblock(x: Value, blocked: str, plain: str, shape: Sequence[int]) -> Value:
    if blocked == "FRACTAL_NZ":
        check_rank(x, "a tensor in FRACTAL_NZ", 4)
        rows, columns = shape[-2:] if len(shape) >= 2 else (-1, -1)
        return _joined(_joined(move_axis(x, -4, -2), x.rank - 2, columns), x.rank - 4, rows)
    check_length(shape or plain, "the result's shape", 4)
    sizes = dict(zip(plain, shape or [-1] * 4, strict=True))
    if blocked == "FRACTAL_Z":
        check_rank(x, "a tensor in FRACTAL_Z", 4, 4)
        if min(sizes["H"], sizes["W"]) < 1:
            raise GeError("FRACTAL_Z does not tell the filter's height and width: set the shape of the result")
        blocks: Dim = x.shape[0] // (sizes["H"] * sizes["W"])
        x = transpose(reshape(x, (blocks, sizes["H"], sizes["W"], *x.shape[1:])), (3, 4, 0, 1, 2, 5))
        x = _joined(x, 0, sizes["N"])
    check_rank(x, "a tensor in NC1HWC0", 5, 5)
    return rearranged(_joined(move_axis(x, -1, 2), 1, sizes["C"]), "NCHW", plain)


def _convert(x: Value, source: str, target: str, shape: Sequence[int]) -> Value:
    if source == target or ("ND" in (source, target) and source not in BLOCKED and target not in BLOCKED):
        return x
    if any(source in family and target in family for family in (_IMAGES, _VOLUMES)):
        return rearranged(x, source, target)
    plain, blocked = (target, source) if source in BLOCKED else (source, target)
    if blocked not in BLOCKED or plain in BLOCKED or (blocked != "FRACTAL_NZ" and plain not in _IMAGES):
        raise GeError(f"there is no conversion from the src_format {source} to the dst_format {target}")
    return _unblock(x, blocked, plain, shape) if source in BLOCKED else _block(x, plain, blocked)


@operator("dst")
def TransData(
    src: Value,
    *,
    src_format: str,
    dst_format: str,
    src_subformat: int = 0,
    dst_subformat: int = 0,
    groups: int = 1,
    dst_shape: Sequence[int] = (),
) -> Value:
    """The same tensor in another format.

    A blocked format forgets how much is padding, so GE reads the result's shape from its descriptor. Here
    `dst_shape` carries it; -1 leaves a size open, and without it the padding stays.
    """
    for name, given in (("src_format", src_format), ("dst_format", dst_format)):
        check_choice(name, given, ("ND", *_IMAGES, *_VOLUMES, *BLOCKED))
    grouped = {"src_subformat": src_subformat, "dst_subformat": dst_subformat, "groups": groups}
    refuse("convert each group's filter on its own", **{name: count not in (0, 1) for name, count in grouped.items()})
    y = _convert(src, src_format, dst_format, dst_shape)
    if not dst_shape:
        return y
    check_length(dst_shape, "the result's shape", y.rank)
    return conform(y, (size if wanted == -1 else wanted for size, wanted in zip(y.shape, dst_shape)), "the result")
