"""Non-max suppression. The plain kind is ONNX's."""

from __future__ import annotations

import math
from collections.abc import Callable

from gecore.errors import GeError
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ops import primitives as p
from gecore.ops.arrays import (
    along,
    broadcast_to,
    cast,
    check_rank,
    clamp,
    conform,
    flattened,
    full,
    is_number,
    move_axis,
    pad_axis,
    pick,
    reduce,
    reshape,
    scalar_of,
    take,
    widened,
    with_axes,
)
from gecore.ops.declaration import operator
from gecore.ops.known import dims_of, require_all, tensor_of
from gecore.ops.onnx.detection import NonMaxSuppression, extents_of, overlap
from gecore.ops.subgraphs import repeat


def _greedy(scores: Value, most: Value, least: Value, rescored: Callable[[Value, Value], Value]) -> list[Value]:
    """The places and the scores of those chosen, where `rescored(scores, place)` lowers the others after each."""
    (count,), most = scores.shape, cast(scalar_of(most, "the number of boxes"), DType.I64)
    places, least = p.iota(size=count), cast(scalar_of(least, "score_threshold"), scores.dtype)

    def top(scores: Value) -> Value:
        return reshape(reduce(scores, "max", [0]), ())

    def choose(scores: Value, kept: Value) -> list[Value]:
        score = top(scores)
        best = reshape(reduce(p.select(p.eq(scores, score), places, count - 1), "min", [0]), ())
        scores = p.select(p.eq(places, best) | ~(scores > least), -math.inf, rescored(scores, best))
        return [(top(scores) > least) & (kept + 1 < most), scores, kept + 1, best, score]

    scores, zero = p.select(scores > least, scores, -math.inf), p.scalar(0, DType.I64)
    return repeat((top(scores) > least) & (zero < most), [scores, zero], choose)[2:]


@operator("selected_indices selected_scores valid_outputs", domain="tf")
def NonMaxSuppressionV5(
    boxes: Value,
    scores: Value,
    max_output_size: Value,
    iou_threshold: Value,
    score_threshold: Value | None = None,
    soft_nms_sigma: Value | None = None,
    *,
    pad_to_max_output_size: bool = False,
) -> tuple[Value, Value, Value]:
    """Each version of NonMaxSuppression. With a positive sigma, overlap lowers a score, and removes no box."""
    check_rank(scores, "the scores", 1, 1)
    boxes, least = conform(boxes, (*scores.shape, 4), "the boxes"), score_threshold or p.scalar(-math.inf, DType.F32)
    if soft_nms_sigma is None or is_number(soft_nms_sigma, 0):
        rows = NonMaxSuppression(
            with_axes(boxes, [0]), with_axes(scores, [0, 1]), max_output_size, iou_threshold, least
        )
        chosen = pick(rows, 1, 2)
        kept = take(scores, chosen, 0)
    else:
        extents = extents_of(widened(boxes), centred=False)
        sigma, limit = (cast(scalar_of(x, "a threshold"), extents[0].dtype) for x in (soft_nms_sigma, iou_threshold))

        def rescored(scores: Value, best: Value) -> Value:
            share = overlap([take(x, best, 0) for x in extents], extents)
            hard = p.select(share > limit, -math.inf, scores)
            return p.select(sigma > 0, scores * p.exp(-0.5 / sigma * share * share), hard)

        chosen, kept = _greedy(widened(scores), max_output_size, least, rescored)
    (count,) = chosen.shape
    if pad_to_max_output_size:
        (most,) = dims_of(scalar_of(max_output_size, "the number of boxes"), "the number of boxes")
        chosen, kept = (pad_axis(x, 0, 0, most - count) for x in (chosen, kept))
    return cast(chosen, DType.I32), cast(kept, scores.dtype), reshape(tensor_of([count], DType.I32), ())


@operator(domain="tf")
def NonMaxSuppressionWithOverlaps(
    overlaps: Value, scores: Value, max_output_size: Value, overlap_threshold: Value, score_threshold: Value
) -> Value:
    """NonMaxSuppression, where a matrix says how much each box overlaps each other."""
    check_rank(scores, "the scores", 1, 1)
    overlaps, limit = conform(overlaps, scores.shape * 2, "the overlaps"), scalar_of(overlap_threshold, "the threshold")

    def rescored(scores: Value, best: Value) -> Value:
        return p.select(take(overlaps, best, 1) > limit, -math.inf, scores)

    return cast(_greedy(scores, max_output_size, score_threshold, rescored)[0], DType.I32)


@operator("nmsed_boxes nmsed_scores nmsed_classes valid_detections", domain="tf")
def CombinedNonMaxSuppression(
    boxes: Value,
    scores: Value,
    max_output_size_per_class: Value,
    max_total_size: Value,
    iou_threshold: Value,
    score_threshold: Value,
    *,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> tuple[Value, Value, Value, Value]:
    """The best boxes of each image, after a suppression within each class. Zeros fill the rest.

    The boxes are [batch, boxes, 1 or classes, 4], and the scores [batch, boxes, classes].
    """
    check_rank(scores, "the scores", 3, 3)
    check_rank(boxes, "the boxes", 4, 4)
    if scores.dtype is not DType.F32:
        raise GeError(f"the scores must be float32, not {scores.dtype}")
    batch, count, classes = scores.shape
    boxes = move_axis(conform(boxes, (batch, count, boxes.shape[2], 4), "the boxes"), 2, 1)
    scores, each = move_axis(scores, 2, 1), scalar_of(max_output_size_per_class, "max_output_size_per_class")
    require_all(each > 0, "max_output_size_per_class must be positive")
    (room,) = dims_of(scalar_of(max_total_size, "max_total_size"), "max_total_size", 1)
    if pad_per_class:
        room = symbolic.minimum(room, dims_of(each, "max_output_size_per_class", 1)[0] * classes)

    sets = 1 if boxes.shape[1] == 1 else classes  # of boxes, in each image
    boxes, shared = broadcast_to(boxes, (batch, sets, count, 4)), classes if sets == 1 else 1
    lists = reshape(boxes, (batch * sets, count, 4)), reshape(scores, (batch * sets, shared, count))
    rows = NonMaxSuppression(*lists, each, iou_threshold, score_threshold)
    survivors = (pick(rows, 1, 0) * shared + pick(rows, 1, 1)) * count + pick(rows, 1, 2)
    blank, kept = full([scores.type.size], -math.inf, scores.dtype), take(flattened(scores), survivors, 0)
    table = reshape(p.scatter(blank, kept, [survivors], axes=[0], reducer="set"), (batch, classes * count))

    found = symbolic.minimum(room, classes * count)
    order = p.argsort(table, axis=1, descending=True, count=found)
    best = p.gather(table, [order], axes=[1])
    is_valid = best > -math.inf
    chosen = take(reshape(boxes, (batch, sets * count, 4)), p.rem(order, sets * count), 1, batch_dims=1)
    results = [
        p.select(with_axes(is_valid, [2]), clamp(chosen, 0, 1) if clip_boxes else chosen, 0),
        p.select(is_valid, best, 0),
        p.select(is_valid, cast(order / count, DType.F32), 0),
    ]
    a, b, c = (pad_axis(x, 1, 0, room - found) for x in results)
    return a, b, c, along(reduce(cast(is_valid, DType.I32), "add", [1]), 0, 1)
