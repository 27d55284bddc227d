"""Running a model over a table in memory. Rows of equal shapes run together, so nothing is padded within a row."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from gecore.batch.columns import BadRow, Tensors, column_of, side_by_side, tensors_of
from gecore.batch.mapping import Feed, TableMapping
from gecore.errors import GeError
from gecore.runtime.host import Array
from gecore.runtime.model import Model

# Some rows, and for each output their tensors along a first axis.
Answers = tuple[Array, list[Array]]


def score(model: Model, mapping: TableMapping, table: pa.RecordBatch) -> tuple[pa.RecordBatch, int]:
    """The kept columns with the outputs, and how many rows were skipped for their nulls."""
    inputs = [_tensors(feed, table, mapping.nulls) for feed in mapping.feeds]
    present = np.flatnonzero(~np.logical_or.reduce([x.missing for x in inputs]))
    answers: list[Answers] = []
    for rows in _alike(present, inputs):
        try:
            shapes = [feed.row_shape(x.shapes[rows[0]].tolist()) for feed, x in zip(mapping.feeds, inputs)]
        except GeError as error:
            raise BadRow(rows[0], str(error)) from None
        for start in range(0, len(rows), mapping.batch_size):
            answers += _run(model, mapping, inputs, shapes, rows[start : start + mapping.batch_size])

    places = np.full(len(table), -1)
    places[np.concatenate([present[:0], *(rows for rows, _ in answers)])] = np.arange(len(present))
    order, columns = pa.array(places, mask=places < 0), [table.column(name) for name in mapping.kept]
    for number, kind in enumerate(mapping.schema.types[len(mapping.kept) :]):
        parts = [column_of(stack) for stack in _joined([outputs[number] for _, outputs in answers])]
        columns.append(pa.concat_arrays(parts or [pa.array([], kind)]).take(order))
    return pa.RecordBatch.from_arrays(columns, schema=mapping.schema), len(table) - len(present)


def _tensors(feed: Feed, table: pa.RecordBatch, nulls: str) -> Tensors:
    parts = []
    for name in feed.columns:
        try:
            parts.append(tensors := tensors_of(table.column(name), feed.spec.dtype, nulls == "nan"))
            if nulls == "error" and tensors.missing.any():
                raise BadRow(int(tensors.missing.argmax()), "holds a null")
        except BadRow as error:
            raise BadRow(error.row, f"the column '{name}' {error}") from None
    return parts[0] if len(parts) == 1 else side_by_side(parts)


def _alike(rows: Array, inputs: Sequence[Tensors]) -> list[Array]:
    """The rows, in groups that agree in all shapes."""
    keys = np.concatenate([x.shapes[rows] for x in inputs], axis=1)
    if (keys == keys[:1]).all():
        return [rows] if len(rows) else []
    order = np.lexsort(keys.T)
    groups = np.split(rows[order], np.flatnonzero(np.diff(keys[order], axis=0).any(axis=1)) + 1)
    return sorted(groups, key=lambda group: int(group[0]))


def _run(
    model: Model, mapping: TableMapping, inputs: Sequence[Tensors], shapes: Sequence[Sequence[int]], rows: Array
) -> list[Answers]:
    """Where the model fails, each half is tried by itself: that finds the row to blame, or a gear that fits."""
    for size in mapping.run_sizes(len(rows)):
        filled = rows if size == len(rows) else np.append(rows, np.repeat(rows[-1], size - len(rows)))
        feeds = {
            feed.spec.name: x.stacked(filled, shape) if feed.batched else x.stacked(rows, shape)[0, ...]
            for feed, x, shape in zip(mapping.feeds, inputs, shapes)
        }
        try:
            outputs = model.run(feeds)
        except GeError as error:
            fault = str(error)
            continue
        for spec, y, batched in zip(model.outputs, outputs, mapping.batched_outputs):
            if batched and len(y) != size:
                raise BadRow(rows[0], f"the output '{spec.name}' has {len(y)} entries for {size} rows")
        return [
            (rows, [y[: len(rows)] if batched else y[None] for y, batched in zip(outputs, mapping.batched_outputs)])
        ]
    if len(rows) == 1:
        raise BadRow(rows[0], fault)
    return [each for half in np.array_split(rows, 2) for each in _run(model, mapping, inputs, shapes, half)]


def _joined(stacks: Sequence[Array]) -> Iterator[Array]:
    """Neighbours whose rows have the same shape, as one array."""
    start = 0
    for end in range(1, len(stacks) + 1):
        if end == len(stacks) or stacks[end].shape[1:] != stacks[start].shape[1:]:
            yield np.concatenate(stacks[start:end])
            start = end
