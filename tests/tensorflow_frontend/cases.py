"""Graphs that use every operator that has a converter. Each function takes `Feeds`, and gives tensors to compare."""

import itertools

import numpy as np

from tensorflow_frontend.harness import Pair, control_flow_v1, raw, tf, v1

CASES = {}
INF, NAN = float("inf"), float("nan")


def case(build):
    CASES[build.__name__] = build
    return build


def each(names, **arguments):
    return [getattr(raw, name)(**arguments) for name in names.split()]


@case
def functions(feed):
    x = feed([-INF, -30.5, -2.5, -1.5, -0.5, -0.0, 0.0, 1e-4, 0.3, 0.5, 1.0, 1.5, 2.5, 7.0, INF, NAN])
    finite = feed.uniform(17, low=-4, high=4)
    return [
        each("Abs Neg Sqrt Rsqrt Square Reciprocal Inv Exp Log Expm1 Log1p Erf Erfc Floor Ceil Rint Round", x=x),
        each("Asin Acos Atan Asinh Acosh Atanh IsNan IsInf IsFinite Sigmoid Tanh Sign", x=x),
        each("Sin Cos Tan Sinh Cosh Lgamma", x=finite),
        each("Relu Relu6 Elu Selu Softplus Softsign LeakyRelu", features=finite),
        raw.LeakyRelu(features=finite, alpha=0.3),
        tf.math.log(raw.Erfc(x=feed([1.9, 2.1, 3.0, 8.0]))),
        tf.math.log(raw.Erfc(x=feed([1.9, 2.1, 3.0, 20.0], np.float64))),
    ]


@case
def arithmetic(feed):
    x, y = feed([[-7.5], [-2.0], [0.0], [3.0], [5.5]], open=[0]), feed([-2.0, -0.5, 0.0, 1.5, 3.0])
    i, j = feed([[-7], [-6], [0], [5], [9]]), feed([-3, -1, 2, 4, 40])
    a, b = feed([True, False]), feed([[True], [False]])
    return [
        each("Add AddV2 Sub Mul Div RealDiv FloorDiv Mod FloorMod Pow Maximum Minimum SquaredDifference", x=x, y=y),
        each("DivNoNan MulNoNan Xdivy Xlogy Xlog1py Less LessEqual Greater GreaterEqual Equal NotEqual", x=x, y=y),
        each("Div FloorDiv TruncateDiv Mod TruncateMod FloorMod BitwiseAnd BitwiseOr BitwiseXor", x=i, y=j),
        each("LeftShift RightShift", x=i, y=j),
        each("LogicalAnd LogicalOr", x=a, y=b),
        each("Equal NotEqual", x=a, y=feed([True] * 3), incompatible_shape_error=False),
        [raw.Atan2(y=x, x=y), raw.Invert(x=i), raw.LogicalNot(x=a), raw.AddN(inputs=[y, y, y * y])],
        [
            raw.ApproximateEqual(x=y, y=y * 1.2, tolerance=0.2),
            raw.ClipByValue(t=y, clip_value_min=-1.0, clip_value_max=1.0),
        ],
        [raw.SelectV2(condition=x > 0, t=x, e=y), raw.Select(condition=y > 0, x=x * y, y=x + y)],
        raw.Bucketize(input=y, boundaries=[-0.5, 0.0, 2.0]),
        raw.LinSpace(start=feed(1.0), stop=3.0, num=feed(5)),
    ]


@case
def types(feed):
    x = feed([-2.7, -0.5, 0.0, 0.9, 100.25])
    targets = (tf.int32, tf.int64, tf.int8, tf.bool, tf.float16, tf.bfloat16, tf.float64)
    listed = [
        tf.constant(3, dtype, [4]) for dtype in (tf.float16, tf.bfloat16, tf.uint8, tf.uint32, tf.uint64, tf.int16)
    ]
    return [
        [tf.cast(x, dtype) for dtype in targets],
        [tf.bitcast(x, tf.int32), tf.bitcast(x, tf.uint8)],
        [listed, tf.constant([True, False]), tf.constant([], tf.int64), tf.constant([1.5, 2.5], tf.float16)],
        tf.nn.softmax(feed.normal(2, 5, dtype=np.float16)),
    ]


@case
def reductions(feed):
    x, i = feed.normal(3, 4, 5, open=[0]), feed([[-7, 2, 2], [1, 1, 9]])
    logits, labels = feed.normal(4, 6), feed([0, 5, 2, 2])
    return [
        each("Sum Prod Max Min Mean EuclideanNorm", input=x, axis=[0, -1]),
        each("Sum Mean", input=i, axis=1, keep_dims=True),
        raw.Sum(input=i, axis=tf.constant([], tf.int32)),
        each("All Any", input=x > 0, axis=1),
        each("ArgMax ArgMin", input=i, dimension=1),
        raw.ArgMax(input=x, dimension=-2, output_type=tf.int32),
        each("Cumsum Cumprod", x=x, axis=1),
        each("Cumsum Cumprod", x=i, axis=-1, exclusive=True, reverse=True),
        each("Softmax LogSoftmax", logits=x),
        raw.L2Loss(t=x),
        raw.SoftmaxCrossEntropyWithLogits(features=logits, labels=tf.nn.softmax(logits * logits)),
        raw.SparseSoftmaxCrossEntropyWithLogits(features=logits, labels=labels),
        raw.InTopKV2(predictions=logits, targets=labels, k=3),
    ]


@case
def products(feed):
    a, b, c = feed.normal(3, 4, open=[0]), feed.normal(2, 1, 5, 4), feed.normal(3, 4, 5)
    small = feed([[100, 50], [-3, 90]], np.int8)
    return [
        [
            raw.MatMul(a=a, b=feed.weights(4, 6)),
            raw.MatMul(a=a, b=a, transpose_a=True),
            tf.matmul(a, a, transpose_b=True),
        ],
        [
            raw.BatchMatMul(x=c, y=c, adj_y=True),
            raw.BatchMatMulV2(x=b, y=c),
            raw.BatchMatMulV2(x=b, y=c, adj_x=True, adj_y=True),
        ],
        raw.BatchMatMulV3(x=small, y=small, Tout=tf.int32),
        [tf.einsum("...ij,bjk->...bik", b, c), tf.einsum("bjk->kb", c), tf.einsum("ii->i", feed.normal(3, 3))],
        [raw.BiasAdd(value=c, bias=feed.normal(5)), raw.BiasAddV1(value=c, bias=feed.normal(5))],
        raw.BiasAdd(value=c, bias=feed.normal(4), data_format="NCHW"),
        raw.MatrixDeterminant(input=feed.normal(2, 3, 3)),
    ]


@case
def shapes(feed):
    x = feed.normal(2, 1, 6, open=[0])
    size = tf.shape(x)[0]
    return [
        [raw.Shape(input=x, out_type=tf.int64), raw.ShapeN(input=[x, x[0]]), raw.Size(input=x), raw.Rank(input=x)],
        [
            raw.ZerosLike(x=x),
            raw.OnesLike(x=x),
            tf.fill([size, 2], feed(7)),
            raw.Empty(shape=[size], dtype=tf.int32, init=True),
        ],
        [
            tf.reshape(x, [size, 3, -1]),
            tf.reshape(x, feed([-1, 4])),
            tf.reshape(x[:, :0], [0, 7]),
            tf.expand_dims(x, -2),
        ],
        [tf.squeeze(x, [1]), tf.squeeze(feed.normal(1, 3, 1)), tf.transpose(x, [2, 0, 1])],
        [raw.ConjugateTranspose(x=x, perm=[1, 0, 2]), tf.tile(x, [2, 3, 1]), tf.broadcast_to(x, [3, size, 2, 6])],
        [tf.range(size), tf.range(feed(1.0), 3.1, 0.5), raw.BroadcastArgs(s0=tf.shape(x), s1=[5, 1])],
        [
            tf.ensure_shape(x, [2, None, 6]),
            raw.InvertPermutation(x=feed([2, 0, 1])),
            tf.unravel_index(feed([5, 22]), [6, 4]),
        ],
        each("Identity StopGradient PreventGradient Snapshot GuaranteeConst DebugIdentityV2", input=x),
        [
            raw.DeepCopy(x=x),
            each("CheckNumerics CheckNumericsV2", tensor=x, message=""),
            raw.IdentityN(input=[x, size]),
        ],
        [raw.Print(input=x, data=[size], first_n=0), v1.placeholder_with_default(x, None)],
    ]


@case
def slices(feed):
    x, i = feed.normal(4, 5, 6, open=[0]), feed(2)
    return [
        [x[1], x[-1, ::2], x[..., -2], x[None, 1:3, ..., None, ::-1], x[:, None, 4:0:-2, 1], x[3:1], x[-9:9, ..., 2:]],
        [x[i], x[:i, i:], x[::-1, -i], x[..., None], x[1, 2, 3], x[:, i::-i]],
        tf.strided_slice(x, [1, 0, 9], [2, 9, 0], [1, 2, -1], begin_mask=1, end_mask=4, shrink_axis_mask=2),
        [tf.slice(x, [1, 0, i], [2, -1, -1]), tf.concat([x, x[:, :2]], -2), raw.Concat(concat_dim=0, values=[x, x])],
        [tf.stack([x, -x], -1), tf.unstack(x, axis=1), tf.split(x, 2, -1), tf.split(x, [1, -1, 2], 1)],
        [tf.pad(x, [[1, 0], [0, 0], [2, 3]]), tf.pad(x, [[0, i], [1, 1], [0, 0]], constant_values=3.0)],
        [tf.pad(x, [[0, 0], [1, 4], [2, 0]], mode) for mode in ("REFLECT", "SYMMETRIC")],
        [tf.reverse(x, [0, -1]), tf.roll(x, [1, -8, 2], [0, 2, 2]), tf.roll(x, i, 1)],
        tf.reverse_sequence(x, feed([0, 6, 3, 1]), seq_axis=2, batch_axis=0),
        raw.TensorStridedSliceUpdate(
            input=x, begin=[1, 4], end=[2, 0], strides=[1, -2], value=x[0, :2], shrink_axis_mask=1
        ),
    ]


@case
def matrices(feed):
    x, line, sizes = feed.normal(2, 3, 4), feed.normal(2, 3), {"num_rows": -1, "num_cols": -1, "padding_value": 0.0}
    return [
        [tf.linalg.band_part(x, -1, 0), tf.linalg.band_part(x, feed(1), 1)],
        [raw.Diag(diagonal=line), raw.DiagPart(input=feed.normal(2, 3, 2, 3))],
        [raw.MatrixDiag(diagonal=line), raw.MatrixDiagV2(diagonal=line, k=-1, **sizes)],
        raw.MatrixDiagV3(diagonal=line, k=1, num_rows=3, num_cols=5, padding_value=9.0),
        [
            raw.MatrixDiagPart(input=x),
            raw.MatrixDiagPartV2(input=x, k=2, padding_value=0.0),
            tf.linalg.diag_part(x, k=-1),
        ],
        [raw.MatrixSetDiag(input=x, diagonal=line), raw.MatrixSetDiagV2(input=x, diagonal=line, k=1)],
        tf.linalg.set_diag(x, line[:, :2], k=-1),
    ]


@case
def gathers(feed):
    x, places, rows = feed.normal(3, 4, 5), feed([[0, 2], [3, 3], [1, 0]], open=[0]), feed([[0, 1], [2, 3], [0, 1]])
    updates = feed.normal(3, 5)
    return [
        [
            raw.Gather(params=x, indices=rows[:, 0]),
            tf.gather(x, places, axis=-1),
            tf.gather(x, places, axis=2, batch_dims=1),
        ],
        [
            tf.gather_nd(x, rows),
            tf.scatter_nd(rows, updates, [3, 4, 5]),
            tf.tensor_scatter_nd_update(x, rows[:2], updates[:2]),
        ],
        each(
            "TensorScatterAdd TensorScatterSub TensorScatterMax TensorScatterMin",
            tensor=x,
            indices=rows,
            updates=updates,
        ),
        [tf.one_hot(places - 1, 3), tf.one_hot(places, 4, 5, -1, axis=0)],
        raw.SparseToDense(sparse_indices=rows[:2], output_shape=[3, 4], sparse_values=2.0, default_value=feed(-1.0)),
    ]


@case
def searches(feed):
    x, i = feed.normal(3, 7), feed([4, 1, 4, 0, 1, 9, 4], open=[0])
    parts = tf.dynamic_partition(tf.transpose(x), i % 2, 3)
    places = tf.dynamic_partition(tf.range(7), i % 2, 3)
    return [
        [tf.math.top_k(x, 3), tf.math.top_k(i, feed(4), index_type=tf.int64), tf.where(x > 0), tf.where(i)],
        [tf.unique(i), tf.unique_with_counts(i, tf.int64), each("UniqueV2 UniqueWithCountsV2", x=x > 0, axis=[1])],
        [parts, each("DynamicStitch ParallelDynamicStitch", indices=places, data=parts), raw.ListDiff(x=i, y=[1, 9])],
        each("LowerBound UpperBound", sorted_inputs=feed([[0, 1, 1, 1, 5]]), values=feed([[-1, 0, 1, 2, 5, 6]])),
        [raw.NthElement(input=x, n=2), raw.NthElement(input=x, n=0, reverse=True)],
    ]


@case
def segments(feed):
    x, ordered, mixed = feed.normal(5, 3, open=[0]), feed([0, 0, 2, 2, 2], open=[0]), feed([3, -1, 0, 3, 0])
    sparse, none = {"data": x, "indices": feed([4, 0, 1, 1, 3]), "segment_ids": ordered}, tf.zeros([0])
    at, values, shape = feed([[0, 1], [2, 0], [2, 4]], np.int64), feed.normal(3), feed([4, 5], np.int64)
    return [
        each("SegmentSum SegmentMean SegmentProd SegmentMax SegmentMin", data=x, segment_ids=ordered),
        each(
            "UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin",
            data=x,
            segment_ids=mixed,
            num_segments=5,
        ),
        each("SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN", **sparse),
        [
            getattr(raw, f"SparseSegment{kind}WithNumSegments")(**sparse, num_segments=4)
            for kind in ("Sum", "Mean", "SqrtN")
        ],
        [raw.Bincount(arr=ordered, size=2, weights=none), raw.Bincount(arr=ordered, size=4, weights=x[:, 0])],
        raw.DenseBincount(input=feed([[1, 1, 0], [2, 5, 2]]), size=3, weights=none, binary_output=True),
        raw.SparseFillEmptyRows(indices=at, values=values, dense_shape=shape, default_value=7.0),
        raw.SparseReshape(input_indices=at, input_shape=shape, new_shape=[2, -1, 2]),
        raw.SparseTensorDenseMatMul(a_indices=at, a_values=values, a_shape=shape, b=x),
    ]


def _channels_first(operator, x, lists, **others):
    """An operator in NCHW, and the same between transposes. `lists` are its attributes with an entry for each axis."""
    rank = len(x.shape)
    order, back = [0, rank - 1, *range(1, rank - 1)], [0, *range(2, rank), 1]
    moved = {name: [entries[axis] for axis in order] for name, entries in lists.items()}
    ours = operator(tf.transpose(x, order), **moved, **others, data_format="NCHW" if rank == 4 else "NCDHW")
    return Pair(tf.transpose(ours, back), operator(x, **lists, **others))


@case
def convolutions(feed):
    x, any_size, volume = (
        feed.normal(2, 7, 8, 4, open=[0]),
        feed.normal(1, 7, 8, 4, open=[1, 2]),
        feed.normal(1, 4, 5, 6, 2),
    )
    w, deep, one, two = feed.weights(3, 2, 4, 6), feed.weights(2, 3, 3, 2, 4), [1, 1, 1, 1], [1, 2, 2, 1]
    explicit = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 2, 1, 0, 3, 0, 0]}

    mirrored = {
        "paddings": [[0, 0], [1, 2], [2, 0], [0, 0]],
        "mode": "REFLECT",
        "filter": w,
        "strides": two,
        "padding": "VALID",
    }

    def conv(x, **attributes):
        return raw.Conv2D(input=x, filter=w, **attributes)

    def depthwise(x, **attributes):
        return raw.DepthwiseConv2dNative(input=x, filter=w[..., :2], **attributes)

    return [
        [f(y, strides=two, padding="SAME") for f in (conv, depthwise) for y in (x, any_size)],
        [f(x, strides=one, **explicit) for f in (conv, depthwise)],
        [conv(x, strides=one, padding="SAME", dilations=[1, 2, 3, 1]), conv(x, strides=[1, 3, 1, 1], padding="VALID")],
        raw.Conv2D(input=x, filter=w[:, :, :2], strides=one, padding="SAME"),
        [_channels_first(f, y, {"strides": two}, padding="SAME") for f in (conv, depthwise) for y in (x, any_size)],
        _channels_first(
            lambda x, **more: raw.Conv3D(input=x, filter=deep, **more),
            volume,
            {"strides": [1, 1, 2, 2, 1]},
            padding="SAME",
        ),
        tf.nn.conv3d(volume, deep, [1] * 5, "VALID"),
        tf.nn.atrous_conv2d(any_size, w, 2, "SAME"),
        raw.FusedPadConv2D(input=x[:1], **mirrored),  # TensorFlow's kernel reads only the first image of a batch
        raw.FusedResizeAndPadConv2D(input=x[:1], size=[9, 5], **mirrored),
        tf.nn.conv1d(x[:, 0], w[0], 2, "SAME"),
    ]


@case
def transposed_convolutions(feed):
    x, w = feed.normal(2, 4, 3, 6, open=[0]), feed.weights(3, 3, 2, 6)
    batch, two = tf.shape(x)[0], [1, 2, 2, 1]

    def transposed(x, input_sizes, **attributes):
        return raw.Conv2DBackpropInput(input_sizes=input_sizes, filter=w, out_backprop=x, **attributes)

    return [
        [transposed(x, [batch, *size, 2], strides=two, padding="SAME") for size in ([8, 6], [7, 5])],
        [transposed(x, [10, 7], strides=two, padding="VALID")],
        transposed(x, [batch, 6, 6, 2], strides=two, padding="EXPLICIT", explicit_paddings=[0, 0, 1, 2, 1, 0, 0, 0]),
        _channels_first(transposed, x, {"input_sizes": [2, 8, 9, 2], "strides": [1, 2, 3, 1]}, padding="SAME"),
        raw.DepthwiseConv2dNativeBackpropInput(
            input_sizes=[2, 8, 5, 2], filter=w[..., :3], out_backprop=x, strides=two, padding="SAME"
        ),
        tf.nn.conv3d_transpose(feed.normal(1, 2, 3, 2, 3), feed.weights(2, 3, 3, 2, 3), [1, 4, 6, 4, 2], 2),
    ]


@case
def pools(feed):
    x, any_size, volume = (
        feed.normal(2, 7, 8, 3, open=[0]),
        feed.normal(1, 6, 5, 3, open=[1, 2]),
        feed.normal(1, 4, 5, 6, 2),
    )
    window, deep = (
        {"ksize": [1, 3, 2, 1], "strides": [1, 2, 2, 1]},
        {"ksize": [1, 2, 3, 2, 1], "strides": [1, 1, 2, 2, 1]},
    )
    pools = [lambda x, **more: raw.MaxPool(input=x, **more), lambda x, **more: raw.AvgPool(value=x, **more)]
    patches = {"ksizes": [1, 2, 3, 1], "rates": [1, 1, 1, 1]}
    return [
        [pool(y, **window, padding=padding) for pool in pools for y, padding in ((x, "VALID"), (any_size, "SAME"))],
        [_channels_first(pool, x, window, padding="SAME") for pool in pools],
        raw.MaxPool(input=x, **window, padding="EXPLICIT", explicit_paddings=[0, 0, 2, 1, 0, 1, 0, 0]),
        [
            raw.MaxPoolV2(input=x, **window, padding="SAME"),
            each("MaxPool3D AvgPool3D", input=volume, **deep, padding="SAME"),
        ],
        [
            raw.MaxPoolWithArgmax(input=x, **window, padding="SAME", include_batch_in_index=whole)
            for whole in (False, True)
        ],
        raw.ExtractImagePatches(images=x, **patches, strides=[1, 2, 3, 1], padding="VALID"),
        raw.ExtractImagePatches(images=x, **patches | {"rates": [1, 2, 1, 1]}, strides=[1, 2, 2, 1], padding="SAME"),
        raw.Dilation2D(input=x, filter=feed.normal(2, 2, 3), strides=[1, 2, 1, 1], rates=[1, 1, 2, 1], padding="SAME"),
    ]


@case
def blocks(feed):
    x, widths = feed.normal(4, 4, 6, 8, open=[0]), [[1, 1], [0, 2]]
    moves = [lambda x, **more: raw.DepthToSpace(input=x, **more), lambda x, **more: raw.SpaceToDepth(input=x, **more)]
    return [
        [_channels_first(move, x, {}, block_size=2) for move in moves],
        [move(x, block_size=2) for move in moves],
        [
            raw.SpaceToBatch(input=x, paddings=widths, block_size=2),
            raw.BatchToSpace(input=x, crops=widths, block_size=2),
        ],
        [tf.space_to_batch(x, [3, 2], widths), tf.batch_to_space(x, [2], [[1, 2]])],
    ]


@case
def norms(feed):
    x, empty = feed.normal(2, 3, 4, 5, open=[0]), tf.zeros([0])
    affine, moments = (
        {"scale": feed.normal(5), "offset": feed.normal(5)},
        {"mean": feed.normal(5), "variance": feed.uniform(5)},
    )
    kinds = "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3"

    def inferred(x, **more):
        return raw.FusedBatchNormV3(x=x, **affine, **moments, is_training=False, **more)[0]

    # The oldest kind is no longer built, but is all over the first published Inception.
    inputs = [x, moments["mean"], moments["variance"], affine["offset"], affine["scale"]]
    graph = v1.get_default_graph()
    stand_in = raw.IdentityN(input=inputs, name="oldest")[0]
    graph.retyped = {
        "oldest": ("BatchNormWithGlobalNormalization", {"variance_epsilon": 1e-4, "scale_after_normalization": True})
    }
    return [
        [y[0] for y in each(kinds, x=x, **affine, **moments, is_training=False, epsilon=0.01)],
        [y[:3] for y in each(kinds, x=x, **affine, mean=empty, variance=empty)],
        raw.FusedBatchNormV3(x=x, **affine, **moments, exponential_avg_factor=0.1)[:3],
        [_channels_first(inferred, x, {}), inferred(x[None], data_format="NDHWC"), inferred(tf.cast(x, tf.float16))],
        [raw.LRN(input=x), raw.LRN(input=x, depth_radius=1, bias=2.0, alpha=0.1, beta=0.75)],
        Pair(stand_in, inferred(x)),
    ]


@case
def resizes(feed):
    x, any_size = feed.normal(2, 5, 7, 2, open=[0]), feed.normal(1, 6, 4, 2, open=[1, 2])
    corners = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
    kinds = "ResizeBilinear ResizeNearestNeighbor ResizeBicubic"
    return [
        [each(kinds, images=x, size=[8, 3], **choice) for choice in corners],
        each(kinds + " ResizeArea", images=any_size, size=feed([3, 9])),
        each(kinds, images=feed(np.arange(24, dtype=np.uint8).reshape(1, 3, 4, 2)), size=[6, 1], align_corners=True),
        [raw.ResizeArea(images=x, size=[2, 10], align_corners=aligned) for aligned in (False, True)],
    ]


@case
def filters(feed):
    x, rgb = feed.normal(2, 9, 7, 2), feed.uniform(2, 3, 4, 3)
    kernels = ["lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic"]
    move = {"images": x, "size": [4, 10], "scale": [0.45, 1.3], "translation": [0.3, -1.0]}
    boxes = feed([[0.1, 0.2, 0.8, 0.9], [0.9, -0.3, 0.2, 1.2], [0.0, 0.0, 1.0, 1.0]], open=[0])
    crops = {"image": x, "boxes": boxes, "box_ind": feed([1, 0, 1], open=[0])}
    return [
        [raw.ScaleAndTranslate(**move, kernel_type=kernel) for kernel in kernels],
        [
            raw.ScaleAndTranslate(**move, antialias=False),
            tf.image.resize(feed.normal(1, 9, 5, 1, open=[1]), [3, 3], antialias=True),
        ],
        raw.CropAndResize(**crops, crop_size=[3, 4], extrapolation_value=5.0),
        raw.CropAndResize(**crops, crop_size=[1, 5], method="nearest"),
        [raw.AdjustContrastv2(images=rgb, contrast_factor=1.5), raw.AdjustHue(images=rgb, delta=-0.3)],
        [raw.AdjustSaturation(images=rgb, scale=1.4), each("RGBToHSV HSVToRGB", images=rgb)],
    ]


@case
def projections(feed):
    moves = feed([[1.31, 0.43, -6.2, -0.37, 2.9, -9.3, 0.013, 0.0], [4.1, 0.0, 0.3, 0.0, 1.0, 0.7, -0.25, 0.0]])
    given = {"images": feed.normal(2, 4, 5, 2, open=[0, 1]), "transforms": moves, "output_shape": [7, 6]}
    modes = ("CONSTANT", "NEAREST", "REFLECT", "WRAP")
    return [
        [raw.ImageProjectiveTransformV3(**given, fill_value=2.0, interpolation="BILINEAR", fill_mode=m) for m in modes],
        raw.ImageProjectiveTransformV2(**given | {"transforms": moves[:1]}, interpolation="NEAREST"),
    ]


@case
def linear_algebra(feed):
    matrices = feed([[[0, 2, 1], [1, 0, 3], [4, 1, 0]], [[2, 1, 0], [-5, 1, 1], [0, 3, 2]]], np.float32, open=[0])
    return [
        raw.MatrixInverse(input=matrices),
        raw.MatrixSolve(matrix=matrices, rhs=feed.normal(2, 3, 2), adjoint=True),
        raw.Cross(a=matrices, b=feed.normal(2, 3, 3)),
    ]


def _boxes(feed, *shape):
    corner = feed.uniform(*shape, 2, low=-0.1, high=0.6)
    return tf.concat([corner, corner + feed.uniform(*shape, 2, low=0.2, high=0.6)], -1)


@case
def suppressions(feed):
    given = {"boxes": _boxes(feed, 30), "scores": feed.uniform(30, open=[0]), "max_output_size": 12}
    limits = {"iou_threshold": 0.2, "score_threshold": feed(0.3)}
    return [
        [raw.NonMaxSuppression(**given), raw.NonMaxSuppressionV2(**given, iou_threshold=0.1)],
        [
            raw.NonMaxSuppressionV3(**given, **limits),
            raw.NonMaxSuppressionV4(**given, **limits, pad_to_max_output_size=True),
        ],
        [raw.NonMaxSuppressionV5(**given, **limits, soft_nms_sigma=sigma) for sigma in (0.0, 0.5, feed(0.0))],
        raw.NonMaxSuppressionWithOverlaps(
            overlaps=feed.uniform(30, 30),
            scores=given["scores"],
            max_output_size=5,
            overlap_threshold=0.7,
            score_threshold=0.2,
        ),
    ]


@case
def combined_suppressions(feed):
    scores = feed.uniform(2, 20, 3, open=[0])
    return [
        tf.image.combined_non_max_suppression(_boxes(feed, 2, 20, 1), scores, 4, 10, 0.3, 0.4),
        tf.image.combined_non_max_suppression(_boxes(feed, 2, 20, 3), scores, 9, 70, 0.2, 0.6, True, clip_boxes=False),
    ]


@case
def quantisers(feed):
    x, low, high = feed.uniform(20, 3, low=-8, high=8), feed([-1.0, 0.5, -5.0]), feed([2.0, 3.0, -1.0])
    stored = [tf.constant(np.array([0, 3, 100, 127], dtype.as_numpy_dtype), dtype) for dtype in (tf.quint8, tf.qint8)]
    ranged = {"input": x, "input_min": -3.0, "input_max": 5.0}
    return [
        [
            raw.FakeQuantWithMinMaxArgs(inputs=x),
            raw.FakeQuantWithMinMaxArgs(inputs=x, min=-1, max=3, num_bits=4, narrow_range=True),
        ],
        [raw.FakeQuantWithMinMaxVars(inputs=x, min=low[0] * k, max=high[0] * k) for k in (0.0, 1.0)],
        raw.QuantizeAndDequantizeV3(**ranged, num_bits=3),
        raw.FakeQuantWithMinMaxVarsPerChannel(inputs=x, min=low, max=high),
        [
            raw.QuantizeAndDequantizeV2(**ranged),
            raw.QuantizeAndDequantizeV2(**ranged, range_given=True, round_mode="HALF_UP"),
        ],
        raw.QuantizeAndDequantizeV4(input=x, input_min=0.0, input_max=4.0, signed_input=False, range_given=True),
        raw.QuantizeAndDequantizeV2(input=x, input_min=low, input_max=high, num_bits=5, narrow_range=True, axis=1),
        [
            raw.Dequantize(input=q, min_range=low[0] * 1.3, max_range=high[0], mode=mode)
            for q, mode in itertools.product(stored, ("MIN_COMBINED", "MIN_FIRST", "SCALED"))
        ],
    ]


@case
def cells(feed):
    x, state = feed.normal(4, 2, 3), {"cs_prev": feed.normal(2, 5), "h_prev": feed.normal(2, 5)}
    weights = {"w": feed.weights(8, 20), "b": feed.normal(20)} | {
        name: feed.normal(5) for name in ("wci", "wcf", "wco")
    }
    gru = {"w_ru": feed.weights(8, 10), "w_c": feed.weights(8, 5), "b_ru": feed.normal(10), "b_c": feed.normal(5)}
    return [
        raw.LSTMBlockCell(x=x[0], **state, **weights, cell_clip=0.5, use_peephole=True),
        [y[6] for y in each("BlockLSTM BlockLSTMV2", seq_len_max=feed(3, np.int64), x=x, **state, **weights)],
        raw.GRUBlockCell(x=x[0], h_prev=state["h_prev"], **gru),
    ]


@case
def stateless_random_numbers(feed):
    seed = feed([7, -3])
    return tf.random.stateless_uniform(feed([2, 5]), seed), tf.random.stateless_normal([7], seed)


@case
def spectra(feed):
    x = feed.normal(2, 40, open=[0])
    z = tf.complex(x[:, :6], x[0, 6:12])
    return [
        tf.abs(tf.signal.stft(x, 12, 5, 16)),
        [tf.math.real(tf.signal.fft(z)), tf.math.imag(tf.signal.ifft(tf.math.conj(z))), tf.math.angle(z)],
        tf.signal.irfft(tf.signal.rfft(x)),
    ]


@case
def lists(feed):
    x, i, kind = feed.normal(4, 3, open=[1]), feed(1), {"element_dtype": tf.float32, "element_shape": -1}
    whole = raw.TensorListFromTensor(tensor=x, element_shape=[-1])
    blank = raw.TensorListReserve(num_elements=feed(3), **kind)
    pushed = raw.TensorListPushBack(input_handle=raw.EmptyTensorList(max_num_elements=-1, **kind), tensor=x[0])
    popped, last = raw.TensorListPopBack(input_handle=whole, **kind)
    split = raw.TensorListSplit(tensor=x, element_shape=[-1, 3], lengths=feed([1, 0, 3], np.int64))
    ragged = raw.TensorListPushBack(input_handle=pushed, tensor=x[1, :2])
    stacked = [
        raw.TensorListSetItem(input_handle=blank, index=i, item=x[0]),
        raw.TensorListSetItem(input_handle=whole, index=i + 5, item=x[0], resize_if_index_out_of_bounds=True),
        raw.TensorListResize(input_handle=whole, size=i + 1),
        raw.TensorListScatter(tensor=x, indices=feed([3, 0, 5, 1]), element_shape=[3]),
        raw.TensorListScatterV2(tensor=x[:1], indices=[i], element_shape=[3], num_elements=3),
        raw.TensorListScatterIntoExistingList(input_handle=whole, tensor=x[:2], indices=[3, i]),
        *(pushed, popped),
    ]
    return [
        [raw.TensorListStack(input_handle=each, **kind) for each in stacked],
        [
            last,
            raw.TensorListLength(input_handle=popped),
            raw.TensorListGather(input_handle=whole, indices=[i, 0], **kind),
        ],
        [raw.TensorListGetItem(input_handle=each, index=i, **kind) for each in (whole, split, ragged)],
        raw.TensorListConcat(input_handle=ragged, element_dtype=tf.float32),
        raw.TensorListConcatV2(input_handle=split, leading_dims=tf.zeros([0], tf.int64), **kind),
        raw.TensorListElementShape(
            input_handle=raw.TensorListFromTensor(tensor=feed.normal(2, 3), element_shape=[3]), shape_type=tf.int32
        ),
    ]


@case
def arrays_of_tensors(feed):
    x, i = feed.normal(4, 3), feed(1)
    with control_flow_v1():
        whole = tf.TensorArray(tf.float32, 4, clear_after_read=False).unstack(x)
        grown = tf.TensorArray(tf.float32, 0, dynamic_size=True).write(0, x[0]).write(i, x[1])
        split = tf.TensorArray(tf.float32, 2, infer_shape=False, clear_after_read=False).split(x, [1, 3])
        return [whole.read(i), whole.gather([3, 0]), grown.stack(), grown.size(), split.concat(), split.read(i)]


def _flow(feed):
    x, n = feed.normal(2, 3, open=[0]), feed(3)
    return [
        tf.cond(n > 2, lambda: (x * 2, x), lambda: (-x, x[:1])),
        tf.while_loop(lambda i, y: i < n, lambda i, y: (i + 1, y * x + 1), (0, x)),
    ]


@case
def switches_and_frames(feed):
    with control_flow_v1():
        known = raw.Switch(data=feed(1.0), pred=True)
        return _flow(feed), raw.Switch(data=feed(2.0), pred=feed(False))[0], raw.Merge(inputs=[known[1]])[0]


@case
def functions_and_calls(feed):
    x, n = feed.normal(3), feed(1)
    double = tf.function(lambda x: (x * 2, tf.math.top_k(x, 2)[1]))

    def noisy(x):
        tf.debugging.Assert(True, [x])
        return x + tf.function(lambda: tf.random.uniform([]))() * 0

    return [
        [_flow(feed), double(x), tf.function(noisy)(x)],
        [tf.switch_case(n + k, [lambda: x, lambda: x * 2, lambda f=f: f(x)]) for k, f in ((0, tf.abs), (7, noisy))],
        [
            tf.cond(n > 0, lambda: noisy(x), lambda: -x),
            tf.while_loop(lambda y: y[0] < 5, lambda y: [noisy(y) + 1], [x]),
        ],
    ]
