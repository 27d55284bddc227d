"""`ge batch`: its options, its progress and its report."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout

import ge
from ge.cli.display import plain
from gecore.errors import GeError

_SECONDS_BETWEEN_LINES = 10


def add_options(parser: argparse.ArgumentParser, count: Callable[[str], int]) -> None:
    """`count` reads a whole number from 1."""
    parser.add_argument("input", nargs="+", metavar="INPUT", help="a Parquet file, a folder of them, or a pattern")
    parser.add_argument("output", metavar="OUTPUT", help="a folder to make, or one file if it ends in .parquet")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier output")
    group = parser.add_argument_group("columns")
    group.add_argument(
        "--column",
        action="append",
        default=[],
        metavar="INPUT=COLUMN",
        help="feed an input from a column of another name, or from several of scalars, as in x=a,b,c",
    )
    group.add_argument("--keep", action="append", metavar="COLUMNS", help="copy only these, as in id,text")
    group.add_argument("--prefix", default="", metavar="TEXT", help="goes before the names of the new columns")
    group.add_argument(
        "--nulls",
        choices=["skip", "nan", "error"],
        default="skip",
        help="give a row with a null input null outputs (the default), read a null float as NaN, or stop",
    )
    group = parser.add_argument_group("workers")
    group.add_argument("--address", metavar="HOST:PORT", help="of a Ray cluster, or auto (default: start a local Ray)")
    group.add_argument("--workers", type=count, metavar="N", help="default: as many as the CPUs hold")
    group.add_argument("--threads", type=count, default=1, metavar="N", help="of each worker (default: 1)")
    group.add_argument("--batch-size", type=count, metavar="N", help="the most rows in one run (default: 32)")


def run(arguments: argparse.Namespace, make_model: Callable[[], ge.Model]) -> str:
    from ge import batch  # before a compile that may take long, since Ray may be missing

    model, start = make_model(), time.monotonic()
    # Ray prints its notices of lost workers.
    with redirect_stdout(sys.stderr), _bar() if sys.stderr.isatty() else _lines() as progress:
        report = batch.run(
            model,
            arguments.input,
            arguments.output,
            columns=_columns(arguments.column, [spec.name for spec in (*model.inputs, *model.optional_inputs)]),
            keep=arguments.keep,
            prefix=arguments.prefix,
            nulls=arguments.nulls,
            batch_size=arguments.batch_size,
            workers=arguments.workers,
            threads=arguments.threads,
            address=arguments.address,
            overwrite=arguments.overwrite,
            progress=progress,
        )
    lines = [f"wrote {_counted(report.rows, 'row')} to {arguments.output}, with {', '.join(report.columns)}"]
    if report.workers:
        how = f"{_counted(report.workers, 'worker')}, up to {_counted(report.batch_size, 'row')} in a run"
        lines.append(f"{how}, {time.monotonic() - start:.1f} s")
    if report.skipped:
        lines.append(f"the outputs are null in {_counted(report.skipped, 'row')} with a null input (see --nulls)")
    return "\n".join(map(plain, lines))


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _columns(assignments: Sequence[str], inputs: Sequence[str]) -> dict[str, str]:
    columns: dict[str, str] = {}
    for text in assignments:
        if "=" not in text and len(inputs) != 1:
            raise GeError(f"--column {text} does not say which input it feeds: write INPUT={text}")
        name, _, column = text.partition("=") if "=" in text else (inputs[0], "", text)
        name = name if name in inputs else name.strip()
        if name in columns:
            raise GeError(f"the input '{name}' is given twice: for several columns, write --column {name}=a,b")
        columns[name] = column
    return columns


@contextmanager
def _bar() -> Iterator[Callable[[int, int], None]]:
    from rich import console, progress

    columns = progress.SpinnerColumn(), progress.BarColumn(), "{task.completed:,} of {task.total:,} rows"
    clocks = progress.TimeElapsedColumn(), progress.TimeRemainingColumn()
    with progress.Progress(*columns, *clocks, console=console.Console(stderr=True), transient=True) as display:
        task = display.add_task("", total=1, visible=False)
        yield lambda done, total: display.update(task, completed=done, total=total, visible=True)


@contextmanager
def _lines() -> Iterator[Callable[[int, int], None]]:
    """For a log: a line now and then, and one at the end."""
    last = time.monotonic()

    def report(done: int, total: int) -> None:
        nonlocal last
        if done == total or (done and time.monotonic() - last >= _SECONDS_BETWEEN_LINES):
            print(f"ge: {done:,} of {total:,} rows ({100 * done // total}%)", file=sys.stderr, flush=True)
            last = time.monotonic()

    yield report
