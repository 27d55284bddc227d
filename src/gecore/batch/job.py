"""A whole job, from the files' footers to the finished output."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from gecore.batch import cluster
from gecore.batch.mapping import Choices, TableMapping, map_table
from gecore.batch.output import Output, part_name, write_tables
from gecore.batch.parquet import File, Reader, cut, local_path, read_footers
from gecore.batch.worker import MODEL_NAME, Job, Restore, score_piece
from gecore.runtime import _native
from gecore.runtime.model import Model

# Enough pieces for the workers to end together, and for progress to show.
_PIECES_PER_WORKER, _FEWEST_PIECES = 8, 32
_SMALLEST_PIECE_BATCHES = 4
# A worker holds about so many bytes of rows at once, taking an open size for `_OPEN_SIZE`.
_TABLE_BYTES, _MOST_TABLE_ROWS, _OPEN_SIZE = 64 << 20, 1 << 16, 256

# Told how many rows are done, and of how many.
Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class Report:
    """What a job did."""

    rows: int
    skipped: int  # rows whose inputs hold a null, and whose outputs are null
    columns: tuple[str, ...]  # the new ones
    batch_size: int
    workers: int


@dataclass(frozen=True)
class Placement:
    """Where a job runs."""

    address: str | None = None
    workers: int | None = None
    threads: int = 1


def run_job(
    model: Model,
    restore: Restore,
    inputs: Sequence[str | os.PathLike[str]],
    output_path: str | os.PathLike[str],
    overwrite: bool,
    choices: Choices,
    placement: Placement,
    progress: Progress,
) -> Report:
    """Whatever fails quickly comes first: the paths, then the columns, then the first rows."""
    files, schema = read_footers(inputs)
    output = Output(local_path(output_path), [file.path for file in files], overwrite)
    mapping = map_table(model, schema, choices)
    read = pa.schema([schema.field(name) for name in mapping.read])
    total = sum(rows for file in files for rows, _ in file.groups)
    report = Report(total, 0, tuple(mapping.schema.names[len(mapping.kept) :]), mapping.batch_size, 0)
    if total and placement.address is None:  # a cluster's machines may run code that this one cannot
        first = cut(files, mapping.batch_size)[0]
        next(score_piece(model, mapping, Reader(read, mapping.batch_size), first))

    with output.staged() as folder:
        if not total:
            write_tables(os.path.join(folder, part_name(0, 1)), mapping.schema, [])
            output.commit([0], mapping.schema)
            return report
        Model.save(model, os.path.join(folder, MODEL_NAME))  # its native part, even if `restore` must add to that
        job = Job(folder, [], read, mapping, _rows_at_once(model, mapping, files, total), placement.threads, restore)
        progress(0, total)
        local_workers = placement.workers or max(_native.available_cpus() // placement.threads, 1)
        local_workers = min(local_workers, len(cut(files, _piece_rows(total, local_workers, mapping))))
        with cluster.connected(placement.address, local_workers * placement.threads):
            room = cluster.room_for_workers(placement.threads)
            workers = placement.workers or max(room, 1)
            job = replace(job, pieces=cut(files, _piece_rows(total, workers, mapping)))
            rows, workers = [piece.stop - piece.start for piece in job.pieces], min(workers, len(job.pieces))
            done = skipped = 0
            for number, count in cluster.run_pieces(job, workers):
                done, skipped = done + rows[number], skipped + count
                progress(done, total)
        output.commit(rows, mapping.schema)
    return replace(report, skipped=skipped, workers=workers)


def _piece_rows(total: int, workers: int, mapping: TableMapping) -> int:
    wanted = total // max(_PIECES_PER_WORKER * workers, _FEWEST_PIECES)
    smallest = min(_SMALLEST_PIECE_BATCHES * mapping.batch_size, max(total // workers, mapping.batch_size))
    return max(wanted, smallest)


def _rows_at_once(model: Model, mapping: TableMapping, files: Sequence[File], total: int) -> int:
    """Whole batches. The more there are, the more rows of equal shapes come together."""
    row_bytes = 1 + sum(size for file in files for _, size in file.groups) // total
    sides = [*((feed.spec, feed.batched) for feed in mapping.feeds), *zip(model.outputs, mapping.batched_outputs)]
    for spec, batched in sides:
        sizes = [size if isinstance(size, int) else _OPEN_SIZE for size in spec.shape[batched:]]
        row_bytes += math.prod(sizes) * spec.dtype.itemsize
    return max(min(_TABLE_BYTES // row_bytes, _MOST_TABLE_ROWS) // mapping.batch_size, 1) * mapping.batch_size
