"""Running a model over the rows of Parquet files, as `ge batch` does. See docs/scale-out.md."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import partial

from ge._hosted import HostedModel
from gecore.batch.job import Placement, Progress, Report, run_job
from gecore.batch.mapping import Choices
from gecore.errors import GeError
from gecore.runtime import _native
from gecore.runtime.model import Model

__all__ = ["Report", "run"]

_Path = str | os.PathLike[str]


def run(
    model: Model,
    inputs: _Path | Sequence[_Path],
    output: _Path,
    *,
    columns: Mapping[str, str | Sequence[str]] | None = None,
    keep: Sequence[str] | None = None,
    prefix: str = "",
    nulls: str = "skip",
    batch_size: int | None = None,
    workers: int | None = None,
    threads: int = 1,
    address: str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Writes every row of the input, in order, with a new column for each of the model's outputs.

    Args:
        model: from `ge.compile` or `ge.load`.
        inputs: Parquet files, folders of them, or patterns.
        output: one file if it ends in .parquet, and otherwise a folder. It appears only when it is complete.
        columns: for an input, its column, or several of scalars. By default, the column of its name.
        keep: the columns to copy to the output. By default, all.
        prefix: goes before the names of the new columns.
        nulls: "skip" gives null outputs to a row with a null, "nan" reads a null float as NaN, and "error" stops.
        batch_size: the most rows in one run of the model.
        workers: by default, as many as the CPUs hold.
        threads: of each worker.
        address: of a Ray cluster. By default, the one that this process has joined, or else a new one on this machine.
        overwrite: whether to replace an earlier output.
        progress: is told how many rows are done, and of how many.
    """
    for name, number in (("batch_size", batch_size), ("workers", workers), ("threads", threads)):
        if number is not None and (not isinstance(number, int) or number < 1):
            raise GeError(f"{name} must be a whole number from 1, not {number!r}")
    if threads > _native.MAX_THREADS:
        raise GeError(f"a worker can have at most {_native.MAX_THREADS} threads, not {threads}")
    if not isinstance(model, Model):
        raise GeError(f"the model must come from ge.compile or ge.load, but is a {type(model).__name__}")
    return run_job(
        model,
        partial(HostedModel, boundary=model._boundary) if isinstance(model, HostedModel) else None,
        [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs),
        output,
        overwrite,
        Choices(columns or {}, keep, prefix, batch_size, nulls),
        Placement(address, workers, threads),
        progress or (lambda done, total: None),
    )
