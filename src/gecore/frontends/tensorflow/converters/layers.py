"""Converters of convolutions, pools, norms, recurrent cells and the operators on images and boxes."""

from __future__ import annotations

from collections.abc import Callable

from gecore.frontends.tensorflow.converters.arrays import mirror_pad
from gecore.frontends.tensorflow.registry import constant, converts, same_name
from gecore.ir.graph import Value
from gecore.ops import convolution, pooling, resize
from gecore.ops.arrays import check_choice, check_rank
from gecore.ops.known import ints_of
from gecore.ops.normalisation import BatchNorm
from gecore.ops.onnx.indexing import DepthToSpace, SpaceToDepth
from gecore.ops.shapes import OnesLike, TransposeD
from gecore.ops.tensorflow import cells, detection, images, windows
from gecore.ops.tensorflow.windows import Ints

same_name(windows.ExtractImagePatches, windows.Dilation2D, windows.MaxPoolWithArgmax, windows.LRN)
same_name(images.ResizeBicubic, images.ResizeArea, images.ScaleAndTranslate, images.CropAndResize)
same_name(images.AdjustContrastv2, images.AdjustHue, images.AdjustSaturation, images.RGBToHSV, images.HSVToRGB)
same_name(detection.NonMaxSuppressionV5, detection.NonMaxSuppressionWithOverlaps, detection.CombinedNonMaxSuppression)
same_name(cells.LSTMBlockCell, cells.BlockLSTM, cells.GRUBlockCell)

converts("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")(BatchNorm)
converts("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")(images.ImageProjectiveTransform)
converts("ResizeBilinear")(resize.ResizeBilinearV2)
converts("ResizeNearestNeighbor")(resize.ResizeNearestNeighborV2)


@converts("Conv2D", depthwise=False)
@converts("DepthwiseConv2dNative", depthwise=True)
def _conv_2d(
    x: Value,
    filter: Value,
    *,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints = (),
    data_format: str = "NHWC",
    dilations: Ints = (1, 1, 1, 1),
    depthwise: bool,
) -> Value:
    """GE's own operators, on which users' passes match, take the padding as numbers. That needs the images' size."""
    check_choice("data_format", data_format, ("NHWC", "NCHW"))
    check_rank(x, "the input", 4, 4)
    check_rank(filter, "the filter", 4, 4)
    shared = {"strides": strides, "dilations": dilations, "data_format": data_format}
    sizes, extents = [size for size in filter.shape[:2] if isinstance(size, int)], dict(zip(data_format, x.shape))
    window = windows.window_of(
        [extents["H"], extents["W"]], sizes, strides, dilations, padding, explicit_paddings, data_format
    )
    pads = [width for pair in window.pads for width in pair]
    if not all(isinstance(width, int) for width in pads):
        own = {"padding": padding, "explicit_paddings": explicit_paddings, "depthwise": depthwise}
        return windows.Conv.emit([x, filter], shared | own)[0]
    if depthwise:
        return convolution.DepthwiseConv2D.emit([x, filter], shared | {"pads": pads})[0]
    groups = windows.group_count(extents["C"], filter, depthwise=False)
    return convolution.Conv2D.emit([x, filter], {**shared, "pads": pads, "groups": groups})[0]


@converts("FusedPadConv2D")
def _padded_conv(x: Value, paddings: Value, filter: Value, *, mode: str, strides: Ints, padding: str) -> Value:
    """This and the next are made by `optimize_for_inference`."""
    return _conv_2d(mirror_pad(x, paddings, mode=mode), filter, strides=strides, padding=padding, depthwise=False)


@converts("FusedResizeAndPadConv2D")
def _resized_conv(
    x: Value, size: Value, *others: Value, resize_align_corners: bool = False, mode: str, strides: Ints, padding: str
) -> Value:
    paddings, filter = others
    x = resize.ResizeBilinearV2(x, size, align_corners=resize_align_corners, dtype=x.dtype)
    return _padded_conv(x, paddings, filter, mode=mode, strides=strides, padding=padding)


@converts("Conv3D")
def _conv_3d(
    x: Value, filter: Value, *, strides: Ints, padding: str, data_format: str = "NDHWC", dilations: Ints = (1,) * 5
) -> Value:
    return windows.Conv(x, filter, strides=strides, padding=padding, data_format=data_format, dilations=dilations)


@converts("Conv2DBackpropInput", depthwise=False)
@converts("DepthwiseConv2dNativeBackpropInput", depthwise=True)
def _conv_2d_transposed(
    *inputs: Value,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints = (),
    data_format: str = "NHWC",
    dilations: Ints = (1, 1, 1, 1),
    depthwise: bool,
) -> list[Value]:
    window = {"strides": strides, "padding": padding, "explicit_paddings": explicit_paddings, "dilations": dilations}
    return windows.ConvBackpropInput.emit(inputs, {**window, "data_format": data_format, "depthwise": depthwise})


@converts("Conv3DBackpropInputV2")
def _conv_3d_transposed(
    *inputs: Value, strides: Ints, padding: str, data_format: str = "NDHWC", dilations: Ints = (1,) * 5
) -> list[Value]:
    return _conv_2d_transposed(
        *inputs, strides=strides, padding=padding, data_format=data_format, dilations=dilations, depthwise=False
    )


@converts("MaxPool", kind="max")
@converts("AvgPool", kind="mean")
def _pool(
    x: Value,
    *,
    ksize: Ints,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints = (),
    data_format: str = "NHWC",
    kind: str,
) -> list[Value]:
    window = {"ksize": ksize, "strides": strides, "padding": padding, "data_format": data_format}
    if padding == "EXPLICIT":
        return windows.Pool.emit([x], {**window, "explicit_paddings": explicit_paddings, "kind": kind})
    return (pooling.MaxPool if kind == "max" else pooling.AvgPool).emit([x], window)


@converts("MaxPoolV2")
def _pool_by_inputs(x: Value, ksize: Value, strides: Value, *, padding: str, data_format: str = "NHWC") -> list[Value]:
    sizes, steps = ints_of(ksize, "ksize"), ints_of(strides, "the strides")
    return _pool(x, ksize=sizes, strides=steps, padding=padding, data_format=data_format, kind="max")


@converts("MaxPool3D", kind="max")
@converts("AvgPool3D", kind="mean")
def _pool_3d(x: Value, *, ksize: Ints, strides: Ints, padding: str, data_format: str = "NDHWC", kind: str) -> Value:
    return windows.Pool(x, ksize=ksize, strides=strides, padding=padding, data_format=data_format, kind=kind)


@converts("BatchNormWithGlobalNormalization")
def _oldest_batch_norm(
    x: Value, m: Value, v: Value, beta: Value, gamma: Value, *, variance_epsilon: float, scale_after_normalization: bool
) -> Value:
    gamma = gamma if scale_after_normalization else OnesLike(gamma)
    return BatchNorm(x, gamma, beta, m, v, epsilon=variance_epsilon, is_training=False)[0]


@converts("DepthToSpace", move=DepthToSpace)
@converts("SpaceToDepth", move=SpaceToDepth)
def _blocks(x: Value, *, block_size: int, data_format: str = "NHWC", move: Callable[..., Value]) -> Value:
    check_choice("data_format", data_format, ("NHWC", "NCHW"))
    if data_format == "NCHW":
        return move(x, blocksize=block_size)
    return TransposeD(move(TransposeD(x, perm=(0, 3, 1, 2)), blocksize=block_size), perm=(0, 2, 3, 1))


@converts("BlockLSTMV2", outputs="i cs f o ci co h")
def _block_lstm(*inputs: Value, cell_clip: float = 0.0, use_peephole: bool = False) -> list[Value]:
    attributes = {"forget_bias": 0.0, "cell_clip": cell_clip, "use_peephole": use_peephole, "gates": "ifco"}
    return cells.BlockLSTM.emit(inputs, attributes)


@converts("NonMaxSuppression")
def _suppress(boxes: Value, scores: Value, most: Value, *, iou_threshold: float = 0.5) -> Value:
    return detection.NonMaxSuppressionV5(boxes, scores, most, constant(iou_threshold, "float32"))[0]


@converts("NonMaxSuppressionV2", "NonMaxSuppressionV3")
@converts("NonMaxSuppressionV4", outputs="selected_indices valid_outputs")
def _suppress_by_inputs(
    boxes: Value,
    scores: Value,
    most: Value,
    iou: Value,
    least: Value | None = None,
    *,
    pad_to_max_output_size: bool = False,
) -> tuple[Value, ...]:
    return detection.NonMaxSuppressionV5(
        boxes, scores, most, iou, least, pad_to_max_output_size=pad_to_max_output_size
    )[::2]
