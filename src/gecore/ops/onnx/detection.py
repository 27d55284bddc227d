"""Choosing among the boxes of an object detector."""

from __future__ import annotations

from collections.abc import Sequence

from gecore.errors import GeError
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ops import primitives as p
from gecore.ops.arrays import (
    as_indices,
    cast,
    check_rank,
    conform,
    flattened,
    full,
    pad_axis,
    pick,
    reduce,
    reshape,
    scalar_of,
    stack,
    take,
    widened,
    with_axes,
)
from gecore.ops.declaration import operator, require
from gecore.ops.searching import true_places
from gecore.ops.subgraphs import repeat, repeat_for

_BLOCK = 16  # of scores, which are passed over together if none is above the threshold


def extents_of(boxes: Value, centred: bool) -> list[Value]:
    """The low and the high end of each box along one direction, the same along the other, and the area."""
    ends = []
    for direction in range(2):
        a, b = pick(boxes, -1, direction), pick(boxes, -1, direction + 2)
        ends += [a - b / 2, a + b / 2] if centred else [p.minimum(a, b), p.maximum(a, b)]
    return [*ends, (ends[1] - ends[0]) * (ends[3] - ends[2])]


def overlap(ours: Sequence[Value], theirs: Sequence[Value]) -> Value:
    """The intersection of two boxes as a share of their union."""
    height, width = (
        p.maximum(p.minimum(ours[low + 1], theirs[low + 1]) - p.maximum(ours[low], theirs[low]), 0) for low in (0, 2)
    )
    shared = height * width
    return p.select(shared > 0, shared / (ours[4] + theirs[4] - shared), 0)


def _survivors(extents: Sequence[Value], most: Value, threshold: Value) -> Value:
    """The places of the boxes, best first, that overlap no better survivor. A turn keeps one and tests all."""
    (count,) = extents[0].shape
    places = p.iota(size=count)

    def keep(alive: Value, best: Value, kept: Value) -> list[Value]:
        alive = alive & (places > best) & ~(overlap([take(x, best, 0) for x in extents], extents) > threshold)
        following, kept = reshape(reduce(p.select(alive, places, count), "min", [0]), ()), kept + 1
        return [(following < count) & (kept < most), alive, following, kept, best]

    zero = p.scalar(0, DType.I64)
    return repeat((zero < count) & (zero < most), [full([count], True, DType.BOOL), zero, zero], keep)[-1]


def _blocks_with_any(mask: Value) -> Value:
    """For each row of bools, which of its blocks have a true one."""
    rows, length = mask.shape
    blocks = symbolic.ceil_div(length, _BLOCK)
    padded = pad_axis(mask, 1, 0, blocks * _BLOCK - length)
    return reshape(reduce(reshape(padded, (rows, blocks, _BLOCK)), "max", [2]), (rows, blocks))


@operator("selected_indices", domain="onnx")
def NonMaxSuppression(
    boxes: Value,
    scores: Value,
    max_output_boxes_per_class: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    """Rows of [batch, class, box]: for each batch and class, by falling score, the boxes that overlap no earlier one.

    Only a score above the threshold counts. Of equal scores, the earlier box comes first.
    """
    check_rank(scores, "the scores", 3, 3)
    batches, classes, count = scores.shape
    boxes, scores = widened(conform(boxes, (batches, count, 4), "the boxes")), widened(scores)
    if center_point_box not in (0, 1):
        raise GeError(f"center_point_box must be 0 or 1, not {center_point_box}")
    if max_output_boxes_per_class is None:
        return full((0, 3), 0, DType.I64)
    most = cast(scalar_of(as_indices(max_output_boxes_per_class), "the number of boxes"), DType.I64)
    limit = cast(scalar_of(iou_threshold or p.scalar(0, boxes.dtype), "iou_threshold"), boxes.dtype)
    if limit.constant is not None and not 0 <= limit.constant <= 1:
        raise GeError(f"iou_threshold must be 0 to 1, not {limit.constant}")
    room = count if most.constant is None else symbolic.minimum(count, max(int(most.constant), 0))
    least = score_threshold and cast(scalar_of(score_threshold, "score_threshold"), scores.dtype)
    worthy = least and _blocks_with_any(reshape(scores > least, (batches * classes, count)))

    def choose(row: Value) -> list[Value]:
        def scores_at(places: Value) -> Value:
            index = [reshape(x, (1, 1, x.type.size)) for x in (row / classes, p.rem(row, classes), places)]
            return flattened(p.gather(scores, index, axes=[0, 1, 2]))

        passed = p.iota(size=count)
        if least and worthy:  # it usually leaves few to sort and to test
            near = flattened(with_axes(true_places(take(worthy, row, 0)), [1]) * _BLOCK + p.iota(size=_BLOCK))
            passed = take(near, true_places((near < count) & (scores_at(p.minimum(near, count - 1)) > least)), 0)
        order = take(passed, p.argsort(scores_at(passed), axis=0, descending=True), 0)
        candidates = take(reshape(boxes, (batches * count, 4)), row / classes * count + order, 0)
        chosen = take(order, _survivors(extents_of(candidates, bool(center_point_box)), most, limit), 0)
        require(chosen.shape[0], "<=", room, "too many boxes are chosen")
        return [pad_axis(chosen, 0, 0, room - chosen.shape[0], -1)]

    table = flattened(repeat_for(batches * classes, [], choose)[0])
    found = true_places(table >= 0)
    row = found / room
    return stack([row / classes, p.rem(row, classes), take(table, found, 0)], 1)
