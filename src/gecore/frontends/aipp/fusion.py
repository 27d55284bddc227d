"""AIPP as ordinary operators in front of an input: swap, crop, convert, normalise, pad."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gecore.errors import GeError
from gecore.frontends.aipp.config import GREY, NV12, RGB, XRGB, Aipp
from gecore.frontends.boundary import replace_input
from gecore.ir.dtypes import DType
from gecore.ir.graph import Graph, Value
from gecore.ir.symbolic import Dim
from gecore.ir.types import TensorType
from gecore.ops import arrays
from gecore.ops import primitives as p

_BYTES_PER_PIXEL = {RGB: 3, XRGB: 4, GREY: 1, NV12: 1}  # NV12's chroma follows as half as many rows again
_AXES = ("height", "width")


def fuse_aipp(graph: Graph, blocks: Sequence[Aipp], input_format: str) -> list[str]:
    """Make each block's input take uint8 images in NHWC, and give those inputs' names."""
    if input_format not in ("NCHW", "NHWC"):
        raise GeError(f"AIPP needs the input_format NCHW or NHWC, not {input_format}")
    fed = [value for value in graph.inputs if value.name not in graph.defaults]
    inputs: dict[int | str, Value] = {key: value for place, value in enumerate(fed) for key in (place, value.name)}
    names: list[str] = []
    for aipp in blocks:
        if aipp.input not in inputs:
            listed = ", ".join(repr(value.name) for value in fed)
            raise GeError(f"AIPP is for the input {aipp.input!r}, but the model's inputs are {listed}")
        old = inputs[aipp.input]
        if old.name in names:
            raise GeError(f"two aipp_op blocks are for the input '{old.name}': give each its related_input_rank")
        try:
            _fuse(graph, old, aipp, input_format == "NCHW")
        except GeError as error:
            raise GeError(f"AIPP does not fit the input '{old.name}', {old.type} in {input_format}: {error}") from None
        names.append(old.name)
    return names


def _fuse(graph: Graph, old: Value, aipp: Aipp, channels_first: bool) -> None:
    if old.rank != 4:
        raise GeError("it must have four axes")
    batch, height, width, channels = (old.shape[axis] for axis in ((0, 2, 3, 1) if channels_first else range(4)))
    if not (isinstance(height, int) and isinstance(width, int) and isinstance(channels, int)):
        raise GeError("only its batch size may be a range")
    _check_channels(aipp, channels)
    source, start, size = zip(_window(aipp, 0, height), _window(aipp, 1, width))

    def preprocess(images: Value) -> Value:
        planes = _planes(images, aipp, source)
        for axis in range(2):
            planes = [arrays.slice_axis(plane, 1 + axis, start[axis], size[axis]) for plane in planes]
        planes = [arrays.cast(plane, DType.I32) for plane in planes]
        planes = planes[:channels] if aipp.matrix is None else _converted(planes, aipp, aipp.matrix[: 3 * channels])
        x = arrays.cast(arrays.stack(planes, 3), DType.F32)
        offset, scale = (p.const(value=np.array(v[:channels], np.float32)) for v in (aipp.offset, aipp.scale))
        x = (x - arrays.along(offset, 3, 4)) * arrays.along(scale, 3, 4)
        for axis, (before, after) in enumerate(aipp.padding):
            x = arrays.pad_axis(x, 1 + axis, before, after, aipp.padding_value)
        return arrays.cast(arrays.move_axis(x, 3, 1) if channels_first else x, old.dtype)

    rows = source[0] * 3 // 2 if aipp.image_format == NV12 else source[0]
    declared = TensorType(DType.U8, (batch, rows, source[1], _BYTES_PER_PIXEL[aipp.image_format]))
    replace_input(graph, old, declared, preprocess, f"{old.name}_aipp")


def _check_channels(aipp: Aipp, channels: int) -> None:
    if aipp.image_format == GREY and aipp.matrix is not None:
        raise GeError(f"{GREY} has no colours to convert: turn csc_switch off")
    allowed = [1] if aipp.image_format == GREY else [1, 3] if aipp.matrix or aipp.image_format == NV12 else [3]
    if channels not in allowed:
        raise GeError(f"it has {channels} channels, but {aipp.image_format} gives {' or '.join(map(str, allowed))}")


def _window(aipp: Aipp, axis: int, wanted: int) -> tuple[int, int, int]:
    """Along one axis: the size of the source, and the start and the size of the part that is used."""
    name, padding = _AXES[axis], sum(aipp.padding[axis])
    if not aipp.source_size[axis] and (aipp.crop or padding):
        raise GeError(f"cropping and padding need src_image_size_{name[0]}")
    source = aipp.source_size[axis] or wanted
    start, size = (aipp.crop[0][axis], aipp.crop[1][axis] or wanted - padding) if aipp.crop else (0, source)
    if size + padding != wanted or size <= 0:
        raise GeError(f"it gives a {name} of {size + padding}, not {wanted}")
    if start + size > source:
        raise GeError(f"the crop ends at {start + size}, beyond the source's {name} of {source}")
    if aipp.image_format == NV12 and (source % 2 or start % 2):
        raise GeError(f"{NV12} needs an even {name} and an even start of the crop, not {source} and {start}")
    return source, start, size


def _planes(images: Value, aipp: Aipp, size: Sequence[int]) -> list[Value]:
    """R, G and B, or Y, U and V, or Y alone; each of the shape [batch, height, width]."""
    if aipp.image_format == GREY:
        return [arrays.pick(images, 3, 0)]
    if aipp.image_format != NV12:
        first = int(aipp.image_format == XRGB and aipp.x_first)
        return [arrays.pick(images, 3, first + channel) for channel in ((2, 1, 0) if aipp.swap_channels else range(3))]
    batch, (height, width) = images.shape[0], size
    rows = arrays.pick(images, 3, 0)
    pairs = arrays.reshape(arrays.slice_axis(rows, 1, height, height // 2), (batch, height // 2, 1, width // 2, 1, 2))
    blocks: tuple[Dim, ...] = (batch, height // 2, 2, width // 2, 2)
    chroma = [
        arrays.reshape(arrays.broadcast_to(arrays.pick(pairs, 5, channel), blocks), (batch, height, width))
        for channel in ((1, 0) if aipp.swap_channels else (0, 1))
    ]
    return [arrays.slice_axis(rows, 1, 0, height), *chroma]


def _converted(planes: Sequence[Value], aipp: Aipp, matrix: Sequence[int]) -> list[Value]:
    """The colour conversion, in fixed point with 8 bits of fraction."""
    from_yuv = aipp.image_format == NV12
    a, b, c = [plane - bias for plane, bias in zip(planes, aipp.input_bias)] if from_yuv else planes
    results = []
    for row in range(len(matrix) // 3):
        total = a * matrix[3 * row] + b * matrix[3 * row + 1] + c * matrix[3 * row + 2]
        total = total if from_yuv else total + (aipp.output_bias[row] << 8)
        results.append(p.shr(arrays.clamp(total, 0, 0xFFFF), 8))
    return results
