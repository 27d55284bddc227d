"""Converters of the operators that make, move and search tensors."""

from __future__ import annotations

from collections.abc import Sequence

from gecore.frontends.tensorflow.items import Item
from gecore.frontends.tensorflow.registry import constant, converts, same_name
from gecore.frontends.tensorflow.tensors import Sizes
from gecore.ir.dtypes import Array, DType
from gecore.ir.graph import Value
from gecore.ops import indexing, searching, shapes, slicing
from gecore.ops.arithmetic import Cast, Neg
from gecore.ops.arrays import check_choice, check_rank, int_of
from gecore.ops.onnx import indexing as onnx
from gecore.ops.tensorflow import arrays as tf
from gecore.ops.tensorflow import segments

same_name(shapes.Rank, shapes.ZerosLike, shapes.OnesLike, shapes.Fill, shapes.Range, shapes.ExpandDims, shapes.Tile)
same_name(shapes.Transpose, shapes.BroadcastTo, slicing.StridedSlice, slicing.Slice, slicing.Concat, slicing.ConcatV2)
same_name(slicing.Pack, slicing.Unpack, slicing.Split, slicing.SplitV, slicing.Pad, slicing.PadV2)
same_name(indexing.Gather, indexing.GatherV2, indexing.GatherNd, indexing.ScatterNd, indexing.TensorScatterUpdate)
same_name(indexing.OneHot, indexing.Select, searching.Where, searching.Unique)
same_name(tf.ReverseV2, tf.Roll, tf.SpaceToBatchND, tf.BatchToSpaceND, tf.BroadcastArgs, tf.InvertPermutation)
same_name(tf.UnravelIndex, tf.MatrixBandPart, tf.Diag, tf.DiagPart, tf.TensorStridedSliceUpdate, tf.SparseToDense)
same_name(tf.DynamicPartition, tf.DynamicStitch, tf.ListDiff, tf.NthElement)
same_name(segments.DenseBincount, segments.SparseFillEmptyRows, segments.SparseReshape)
same_name(segments.SparseTensorDenseMatMul)

converts("Reshape", allowzero=1)(shapes.Reshape)
converts("ConjugateTranspose")(shapes.Transpose)
converts("ParallelDynamicStitch")(tf.DynamicStitch)
converts("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")(tf.MatrixDiag)
converts("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")(tf.MatrixDiagPart)
converts("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")(tf.MatrixSetDiag)
converts("LowerBound", upper=False)(tf.SearchSorted)
converts("UpperBound", upper=True)(tf.SearchSorted)
converts("TensorScatterAdd", reduction="add")(onnx.ScatterND)
converts("TensorScatterMax", reduction="max")(onnx.ScatterND)
converts("TensorScatterMin", reduction="min")(onnx.ScatterND)
converts("SegmentMean", kind="Mean")(segments.SegmentReduce)
for _kind in ("Sum", "Prod", "Max", "Min"):
    converts(f"Segment{_kind}", f"UnsortedSegment{_kind}", kind=_kind)(segments.SegmentReduce)


@converts("Const")
def _const(*, value: Array) -> Value:
    return shapes.Const(value=value)


@converts("Shape")
def _shape(x: Value, *, out_type: DType = DType.I32) -> Value:
    return shapes.Shape(x, dtype=out_type)


@converts("ShapeN")
def _shapes(*tensors: Value, out_type: DType = DType.I32) -> list[Value]:
    return [_shape(x, out_type=out_type) for x in tensors]


@converts("Size")
def _size(x: Value, *, out_type: DType = DType.I32) -> Value:
    return shapes.Size(x, dtype=out_type)


@converts("EnsureShape")
def _ensure_shape(x: Item, *, shape: Sizes) -> Item:
    return tf.EnsureShape(x, shape=shape) if isinstance(x, Value) and shape is not None else x


@converts("Empty")
def _empty(shape: Value, *, dtype: DType) -> Value:
    return shapes.Fill(shape, constant(0, dtype.numpy))


@converts("Squeeze")
def _squeeze(x: Value, *, squeeze_dims: Sequence[int] = ()) -> Value:
    return shapes.Squeeze(x, axis=squeeze_dims)


@converts("MirrorPad")
def mirror_pad(x: Value, paddings: Value, *, mode: str) -> Value:
    check_choice("mode", mode, ("REFLECT", "SYMMETRIC"))
    return slicing.PadV3(x, paddings, mode=mode.lower())


@converts("ReverseSequence")
def _reverse_sequence(x: Value, lengths: Value, *, seq_dim: int, batch_dim: int = 0) -> Value:
    return onnx.ReverseSequence(x, lengths, batch_axis=batch_dim, time_axis=seq_dim)


@converts("SpaceToBatch")
def _space_to_batch(x: Value, paddings: Value, *, block_size: int) -> Value:
    return tf.SpaceToBatchND(x, constant([block_size] * 2, int), paddings)


@converts("BatchToSpace")
def _batch_to_space(x: Value, crops: Value, *, block_size: int) -> Value:
    return tf.BatchToSpaceND(x, constant([block_size] * 2, int), crops)


@converts("TensorScatterSub")
def _scatter_sub(x: Value, indices: Value, updates: Value) -> Value:
    return onnx.ScatterND(x, indices, Neg(updates), reduction="add")


@converts("TopKV2", outputs="values indices")
def _top_k(x: Value, k: Value, *, index_type: DType = DType.I32) -> tuple[Value, Value]:
    return searching.TopKV2(x, k, indices_dtype=index_type)


@converts("UniqueWithCounts", outputs="y idx count")
@converts("UniqueV2", outputs="y idx")
@converts("UniqueWithCountsV2", outputs="y idx count")
def _unique(x: Value, axis: Value | None = None, *, out_idx: DType = DType.I32) -> list[Value]:
    if axis is None or axis.type.size == 0:
        check_rank(x, "x", 1, 1)
        axis = constant(0)
    y, _, inverse, counts = onnx.Unique(x, axis=int_of(axis, "the axis"), sorted=0)
    return [y, Cast(inverse, dst_type=out_idx), Cast(counts, dst_type=out_idx)]


@converts("Bincount")
def _bincount(numbers: Value, size: Value, weights: Value) -> Value:
    return segments.DenseBincount(shapes.Reshape(numbers, constant([-1])), size, weights)


@converts("SparseSegmentSum", "SparseSegmentSumWithNumSegments", kind="Sum")
@converts("SparseSegmentMean", "SparseSegmentMeanWithNumSegments", kind="Mean")
@converts("SparseSegmentSqrtN", "SparseSegmentSqrtNWithNumSegments", kind="SqrtN")
def _sparse_segments(data: Value, indices: Value, ids: Value, count: Value | None = None, *, kind: str) -> Value:
    return segments.SegmentReduce(indexing.Gather(data, indices), ids, count, kind=kind)
