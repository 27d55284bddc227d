"""What each worker does: it maps the model, and turns pieces of the input into parts of the output."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from gecore.batch.columns import BadRow
from gecore.batch.mapping import TableMapping
from gecore.batch.output import part_name, write_tables
from gecore.batch.parquet import Piece, Reader
from gecore.batch.scoring import score
from gecore.errors import GeError
from gecore.runtime.model import Model, load

MODEL_NAME = "model.om"

# Makes a model again from its native part, if it is more than that.
Restore = Callable[[Model], Model] | None


@dataclass(frozen=True)
class Job:
    """All that a worker is told. The model lies in `folder`, so the workers of a machine share its pages."""

    folder: str
    pieces: Sequence[Piece]
    schema: pa.Schema  # of the columns to read
    mapping: TableMapping
    rows_at_once: int
    threads: int
    restore: Restore

    def __getstate__(self) -> dict[str, Any]:
        """Schemas travel in Arrow's own format, since some of its types cannot be unpickled."""
        mapping = replace(self.mapping, schema=self.mapping.schema.serialize())
        return vars(self) | {"schema": self.schema.serialize(), "mapping": mapping}

    def __setstate__(self, state: dict[str, Any]) -> None:
        mapping = replace(state["mapping"], schema=pa.ipc.read_schema(state["mapping"].schema))
        vars(self).update(state, schema=pa.ipc.read_schema(state["schema"]), mapping=mapping)


def score_piece(
    model: Model, mapping: TableMapping, reader: Reader, piece: Piece
) -> Iterator[tuple[pa.RecordBatch, int]]:
    """What `score` gives for each table of a piece."""
    for first, table in reader.read(piece):
        try:
            yield score(model, mapping, table)
        except BadRow as error:
            raise GeError(f"row {first + error.row} of '{piece.file.path}': {error}") from None


class Worker:
    """Ray Data calls this with the numbers of pieces. A fault comes back as data, so that Ray does not dress it up."""

    def __init__(self, job: Job) -> None:
        self._job, self._reader = job, Reader(job.schema, job.rows_at_once)
        self._model: Model | None = None

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        (number,) = batch["piece"]
        try:
            skipped, fault = self.write_part(int(number)), ""
        except GeError as error:
            skipped, fault = 0, str(error)
        except MemoryError:
            skipped, fault = 0, "a worker ran out of memory: try a smaller --batch-size"
        return {"piece": [number], "skipped": [skipped], "fault": [fault]}

    def write_part(self, number: int) -> int:
        """Gives how many rows were skipped."""
        job, model, skipped = self._job, self._loaded(), []

        def tables() -> Iterator[pa.RecordBatch]:
            for table, count in score_piece(model, job.mapping, self._reader, job.pieces[number]):
                skipped.append(count)
                yield table

        write_tables(os.path.join(job.folder, part_name(number, len(job.pieces))), job.mapping.schema, tables())
        return sum(skipped)

    def _loaded(self) -> Model:
        if self._model is None:
            path, machine = os.path.join(self._job.folder, MODEL_NAME), socket.gethostname()
            if not os.path.exists(path):
                raise GeError(
                    f"the machine {machine} cannot see '{os.path.dirname(self._job.folder)}': the input and the "
                    "output must be on storage that all machines mount at the same path"
                )
            try:
                model = load(path, self._job.threads)
            except GeError as error:
                raise GeError(f"a worker on {machine} cannot load the model: {error}") from None
            self._model = self._job.restore(model) if self._job.restore else model
        return self._model
