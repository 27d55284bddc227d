"""Shapes, slices, formats, indexing, reductions and searches."""

import numpy as np

from ge_operators.case import Case, X, Y, f32, i32, int8s
from gecore.ir.dtypes import DType
from operator_harness import floats

WIDTHS = [[0, 1], [2, 0], [1, 2]]

SHAPES = [
    Case("Const", [], X, value=X),
    Case("Constant", [], i32(1, 2), value=i32(1, 2)),
    # Any file will do: this one starts with three quotation marks.
    Case("FileConstant", [], np.full((1, 2), ord('"'), np.uint8), file_path=__file__, shape=[1, 2], dtype=DType.U8),
    Case("FileConstant", [], np.frombuffer(b"Shap", np.int16), location=__file__, offset=3, shape=[2], dtype=DType.I16),
    *(Case(op, [X], X) for op in ("Identity", "TensorMove", "StopGradient")),
    Case("IdentityN", [(X, i32(1))], (X, i32(1))),
    Case("Shape", [X], i32(2, 3, 4)),
    Case("ShapeN", [(X, X[0])], (np.array([2, 3, 4]), np.array([3, 4])), dtype=DType.I64),
    Case("Size", [X], np.int32(24)),
    Case("Rank", [X], np.int32(3)),
    Case("ZerosLike", [X], np.zeros_like(X)),
    Case("OnesLike", [i32(4, 5)], i32(1, 1)),
    Case("Reshape", [X, [0, -1]], X.reshape(2, 12)),
    Case("Reshape", [X, i32(-1, 6)], X.reshape(4, 6)),
    Case("Flatten", [X], X.reshape(6, 4), axis=2),
    Case("Squeeze", [X[None, :, None]], X),
    Case("Squeeze", [X[None, :, None]], X[None], axis=[2]),
    Case("SqueezeV3", [X[None, :, None], [0]], X[:, None]),
    Case("Unsqueeze", [X], X[None, ..., None], axes=[0, -1]),
    Case("UnsqueezeV3", [X, [1]], X[:, None]),
    Case("ExpandDims", [X, -1], X[..., None]),
    Case("Transpose", [X, [2, 0, 1]], X.transpose(2, 0, 1)),
    Case("TransposeD", [X], X.transpose(1, 2, 0), perm=[1, 2, 0]),
    Case("Tile", [X, [1, 2, 3]], np.tile(X, (1, 2, 3))),
    Case("TileD", [X], np.tile(X, (2, 1, 1)), multiples=[2, 1, 1]),
    Case("BroadcastTo", [X[0], [2, 3, 4]], X[[0, 0]]),
    Case("Expand", [X[:, :1], [5, 1]], X[:, [0] * 5]),
    Case("Fill", [[2, 3], f32(1.5)], np.full((2, 3), 1.5)),
    Case("Range", [np.array(1), 10, 3], np.array([1, 4, 7])),
    Case("OneHot", [i32(2, 0), 3, f32(5), f32(-1)], f32([[-1, 5], [-1, -1], [5, -1]]), axis=0),
]

SLICES = [
    Case("Concat", [1, (X, Y)], np.concatenate([X, Y], 1), N=2),
    Case("ConcatV2", [(X, Y, X), -1], np.concatenate([X, Y, X], -1), N=3),
    Case("ConcatD", [(X, Y[:1])], np.concatenate([X, Y[:1]]), concat_dim=0, N=2),
    Case("ConcatV2D", [(X, Y)], np.concatenate([X, Y], 2), concat_dim=2, N=2),
    Case("Pack", [(X, Y)], np.stack([X, Y], -1), axis=-1, N=2),
    Case("Unpack", [X], tuple(X.swapaxes(0, 1)), num=3, axis=1),
    Case("Split", [-1, X], tuple(np.split(X, 2, -1)), num_split=2),
    Case("SplitD", [X], tuple(np.split(X, 3, 1)), split_dim=1, num_split=3),
    Case("SplitV", [X, [1, -1], 2], tuple(np.split(X, [1], 2)), num_split=2),
    Case("Slice", [X, [0, 1, 1], [1, -1, 2]], X[:1, 1:, 1:3]),
    Case("Slice", [X, i32(0, 1, 1), i32(1, -1, 2)], X[:1, 1:, 1:3]),
    Case("SliceD", [X], X[1:, :2], offsets=[1, 0, 0], size=[-1, 2, -1]),
    Case("StridedSlice", [X, [0, -1], [9, 0], [1, -1]], X[:, :0:-1]),
    Case("StridedSlice", [X, [1, 1], [1, 1], [1, -1]], X[:1, 1::-1], begin_mask=1, end_mask=2),
    Case(
        "StridedSlice",
        [X, [0, 0, -2], [0, 0, 0], [1, 1, 1]],
        X[None, ..., -2],
        new_axis_mask=1,
        ellipsis_mask=2,
        shrink_axis_mask=4,
    ),
    Case("StridedSliceV2", [X, [1], [9], [2], [2]], X[..., 1::2]),
    Case("Pad", [X, WIDTHS], np.pad(X, WIDTHS)),
    Case("PadV2", [X, WIDTHS, f32(3)], np.pad(X, WIDTHS, constant_values=3)),
    Case("PadV3", [X, [0, 2, 1, 1, 0, 2]], np.pad(X, WIDTHS, "reflect"), mode="reflect", paddings_contiguous=False),
    Case("PadV3", [X, [0, 1, 2, 0, 1, 2]], np.pad(X, WIDTHS, "wrap"), mode="circular"),
    Case("Tril", [X], np.tril(X, 1), diagonal=1),
    Case("Triu", [X], np.triu(X, -1), diagonal=-1),
]


def blocked(x, shape, place):
    """Each element of x at the place that its index gives, among zeros."""
    result = np.zeros(shape, x.dtype)
    result[place(*np.indices(x.shape))] = x
    return result


def both_ways(x, plain, y, name):
    return [
        Case("TransData", [x], y, src_format=plain, dst_format=name),
        Case("TransData", [y], x, src_format=name, dst_format=plain, dst_shape=list(x.shape)),
    ]


IMAGE, BYTES, FILTER, MATRICES = floats(2, 19, 3, 4), int8s(2, 3, 4, 35), floats(2, 3, 19, 33), floats(2, 18, 35)
IMAGE_5D = blocked(IMAGE, (2, 2, 3, 4, 16), lambda n, c, h, w: (n, c // 16, h, w, c % 16))
BYTES_5D = blocked(BYTES, (2, 2, 3, 4, 32), lambda n, h, w, c: (n, c // 32, h, w, c % 32))
FILTER_Z = blocked(FILTER, (12, 3, 16, 16), lambda h, w, c, n: (c // 16 * 6 + h * 3 + w, n // 16, n % 16, c % 16))
MATRICES_NZ = blocked(MATRICES, (2, 3, 2, 16, 16), lambda b, m, n: (b, n // 16, m // 16, m % 16, n % 16))
BYTES_NZ = blocked(BYTES[0, 0], (2, 1, 16, 32), lambda m, n: (n // 32, m // 16, m % 16, n % 32))
IMAGE_PADDED = np.pad(IMAGE, [(0, 0), (0, 13), (0, 0), (0, 0)])

FORMATS = [
    *both_ways(IMAGE, "NCHW", IMAGE.transpose(2, 3, 1, 0), "HWCN"),
    *both_ways(IMAGE, "NCHW", IMAGE_5D, "NC1HWC0"),
    *both_ways(BYTES, "NHWC", BYTES_5D, "NC1HWC0"),
    *both_ways(FILTER, "HWCN", FILTER_Z, "FRACTAL_Z"),
    *both_ways(FILTER.transpose(3, 2, 0, 1), "NCHW", FILTER_Z, "FRACTAL_Z"),
    *both_ways(MATRICES, "ND", MATRICES_NZ, "FRACTAL_NZ"),
    *both_ways(BYTES[0, 0], "ND", BYTES_NZ, "FRACTAL_NZ"),
    Case("TransData", [IMAGE_5D], IMAGE_PADDED, src_format="NC1HWC0", dst_format="NCHW"),
]


def changed(x, places, updates, combine=None):
    result = x.copy()
    if combine:
        combine.at(result, places, updates)
    else:
        result[places] = updates
    return result


PAIRS, ALONG, ROWS = np.array([[1, 2], [0, 0]]), np.argsort(Y, 1)[:, :2], np.array([[2, 0], [1, 1]])
ALONG_PLACES = (np.arange(2)[:, None, None], ALONG, np.arange(4))

INDEXING = [
    Case("GatherV2", [X, ROWS, 1], X[:, ROWS]),
    Case("Gather", [X, i32(1, 1, -2)], X[[1, 1, 0]], negative_index_support=True),
    Case("Gather", [X, ROWS], np.stack([X[0, ROWS[0]], X[1, ROWS[1]]]), batch_dims=1),
    Case("GatherElements", [X, ALONG], np.take_along_axis(X, ALONG, 1), dim=1),
    Case("GatherNd", [X, PAIRS], X[[1, 0], [2, 0]]),
    Case("ScatterElements", [X, ALONG, Y[:, :2]], changed(X, ALONG_PLACES, Y[:, :2], np.add), axis=1, reduction="add"),
    Case("ScatterNd", [i32([1], [3], [1]), X[0], [5, 4]], changed(np.zeros((5, 4)), [1, 3, 1], X[0], np.add)),
    Case("TensorScatterUpdate", [X, PAIRS, Y[0, :2]], changed(X, ([1, 0], [2, 0]), Y[0, :2])),
    Case("Cumsum", [X, 1], np.cumsum(X[:, ::-1], 1)[:, ::-1] - X, exclusive=True, reverse=True),
    Case("ReduceSum", [X, [0, -1]], X.sum((0, 2))),
    Case("ReduceMean", [X, [1]], X.mean(1, keepdims=True), keep_dims=True),
    Case("ReduceMax", [X, []], X.max(), noop_with_empty_axes=False),
    Case("ReduceMin", [X, []], X),
    Case("ReduceProd", [X, 2], X.prod(2)),
    Case("ReduceAll", [X > -1, [2]], (X > -1).all(2)),
    Case("ReduceAny", [X > 1, [1]], (X > 1).any(1, keepdims=True), keep_dims=True),
    Case("ReduceSumD", [X], X.sum(1), axes=[1]),
    Case("ReduceMeanD", [X], X.mean(), axes=[]),
    Case("ArgMaxV2", [X, 1], X.argmax(1)),
    Case("ArgMin", [X, -1], X.argmin(-1).astype(np.int32), dtype=DType.I32),
    Case("TopK", [X, 2], (-np.sort(-X)[..., :2], np.argsort(-X)[..., :2].astype(np.int32))),
    Case("TopKV2", [X, 2], (np.sort(X, 1)[:, :2], X.argsort(1)[:, :2]), dim=1, largest=False, indices_dtype=DType.I64),
    Case("NonZero", [X > 0], np.argwhere(X > 0).T.astype(np.int32), transpose=True, dtype=DType.I32),
    Case("Where", [np.maximum(X, 0)], np.argwhere(X > 0)),
    Case("Unique", [i32(7, 3, 7, 9, 3)], (i32(7, 3, 9), i32(0, 1, 0, 2, 1))),
]
