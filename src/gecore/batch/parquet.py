"""The input: finding Parquet files, cutting them into pieces by their footers, and reading a piece."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from gecore.errors import GeError

_SUFFIXES = (".parquet", ".parq", ".pq")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_PIECE_BYTES = 256 << 20  # before compression
_READ_BUFFER_BYTES = 1 << 20


@dataclass(frozen=True)
class File:
    path: str
    partition: Mapping[str, str | None]  # the columns that its folders stand for, as in "year=2024"
    groups: tuple[tuple[int, int], ...] = ()  # the rows and the bytes of each row group


@dataclass(frozen=True)
class Piece:
    """The rows from `start` to `stop` of a file: the unit of work, and of starting again."""

    file: File
    start: int
    stop: int


@contextmanager
def reading(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, pa.ArrowException) as error:
        reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        raise GeError(f"cannot read '{path}' as Parquet: {reason}") from None


def local_path(path: str | os.PathLike[str]) -> str:
    text = os.fsdecode(path)
    if re.match(r"(?!file:)\w+://", text):
        raise GeError(f"'{text}' is not a path: mount that storage, so that every machine sees it as a folder")
    if not text or "\0" in text:
        raise GeError(f"{text!r} is not a path")
    text = os.path.expanduser(text.removeprefix("file://"))
    # After a link, ".." leads elsewhere than it seems to.
    return os.path.realpath(text) if ".." in text.split("/") else os.path.abspath(text)


def read_footers(inputs: Sequence[str | os.PathLike[str]]) -> tuple[list[File], pa.Schema]:
    """The files that these paths, folders and patterns name, each once, and a schema that holds all their rows."""
    found = {os.path.realpath(file.path): file for given in inputs for file in _find(local_path(given))}
    files, schema = [], None
    for file in found.values():
        with reading(file.path), pq.ParquetFile(file.path) as reader:
            own, groups = reader.schema_arrow, map(reader.metadata.row_group, range(reader.num_row_groups))
            files.append(replace(file, groups=tuple((each.num_rows, each.total_byte_size) for each in groups)))
        if len(set(own.names)) < len(own):
            raise GeError(f"'{file.path}' has two columns of the same name")
        schema = own if schema is None or own.equals(schema) else _unified(schema, own, file.path)
    if schema is None:
        raise GeError("there is no input to run on")
    for name in dict.fromkeys(name for file in files for name in file.partition if name not in schema.names):
        texts = filter(None, (file.partition.get(name) for file in files))
        numeric = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in texts)
        schema = schema.append(pa.field(name, pa.int64() if numeric else pa.string()))
    return files, schema


def _unified(schema: pa.Schema, other: pa.Schema, path: str) -> pa.Schema:
    try:
        both = pa.unify_schemas([schema, other], promote_options="permissive")
    except pa.ArrowException as error:
        raise GeError(f"the columns of '{path}' do not fit those of the files before it: {error}") from None
    shared = set(schema.names) & set(other.names)
    return pa.schema([each if each.name in shared else each.with_nullable(True) for each in both], both.metadata)


def _find(path: str) -> list[File]:
    if os.path.isfile(path):
        return [File(path, {})]
    if os.path.isdir(path):
        _refuse_delta(path)
        with reading(path):
            files = [File(each, _partition(os.path.relpath(each, path))) for each in _parquet_files(path)]
        if not files:
            raise GeError(f"there are no Parquet files in '{path}'")
        return files
    if os.path.exists(path):
        raise GeError(f"cannot read '{path}' as Parquet: it is a pipe or a device")
    if not (matches := sorted(filter(os.path.exists, glob.glob(path, recursive=True)), key=_natural)):
        raise GeError(f"cannot read '{path}': there is no such file or folder")
    root = os.path.dirname(re.split(r"[*?[]", path)[0])
    _refuse_delta(root)
    shown = [match for match in matches if not any(map(_is_hidden, Path(match).relative_to(root).parts))]
    files = [file for match in shown or matches for file in _find(match)]
    return [File(file.path, _partition(os.path.relpath(file.path, root))) for file in files]


def _refuse_delta(folder: str) -> None:
    if os.path.isdir(os.path.join(folder, "_delta_log")):
        raise GeError(f"'{folder}' is a Delta table, whose folder also holds deleted rows: export it as Parquet")


def _is_hidden(name: str) -> bool:
    """By the custom of Spark and Arrow, names that start with "." or "_" hold no data, but for a partition's."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _parquet_files(folder: str) -> Iterator[str]:
    for name in sorted(os.listdir(folder), key=_natural):
        path = os.path.join(folder, name)
        if _is_hidden(name):
            continue
        if os.path.isdir(path):
            yield from _parquet_files(path)
        elif name.lower().endswith(_SUFFIXES) or _starts_like_parquet(path):
            yield path


def _starts_like_parquet(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(4) == b"PAR1"


def _natural(name: str) -> list[str | int]:
    """Sorts part-2 before part-10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", name))]


def _partition(relative: str) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in Path(relative).parts[:-1] if "=" in folder)
    return {unquote(name): None if text == _NULL_PARTITION else unquote(text) for name, text in pairs}


def cut(files: Sequence[File], rows: int) -> list[Piece]:
    """Pieces of about so many rows, in order. They end with a row group wherever that is not much larger."""
    pieces = []
    for file in files:
        start = stop = size = 0
        for count, group_bytes in file.groups:
            parts = min(max(round(count / rows), group_bytes // _PIECE_BYTES, 1), count)
            ends = [stop + count * part // parts for part in range(1, parts + 1)]
            for stop in ends:
                size += group_bytes // parts
                if parts > 1 or stop - start >= rows or size >= _PIECE_BYTES:
                    pieces.append(Piece(file, start, stop))
                    start, size = stop, 0
        if start < stop:
            pieces.append(Piece(file, start, stop))
    return pieces


class Reader:
    """Reads pieces, a few rows at a time, as columns of one schema.

    A row group can be decoded only from its start, so the reader keeps its place for a later piece of the same one.
    """

    def __init__(self, schema: pa.Schema, rows_at_once: int) -> None:
        self._schema, self._rows_at_once = schema, rows_at_once
        self._place: tuple[str, int] | None = None  # the file and the row group that `_batches` goes through
        self._batches: Iterator[pa.RecordBatch] = iter(())
        self._first, self._batch = 0, pa.record_batch({})  # the rows read last, and the number of their first

    def read(self, piece: Piece) -> Iterator[tuple[int, pa.RecordBatch]]:
        """The piece's rows in tables, each with the number of its first row in the file."""
        row, end = piece.start, 0
        for group, (count, _) in enumerate(piece.file.groups):
            begin, end = end, end + count
            while row < min(end, piece.stop):
                with reading(piece.file.path):
                    self._move_to(piece.file, group, begin, row)
                    table = self._conformed(self._batch.slice(row - self._first, piece.stop - row), piece.file)
                yield row, table
                row += len(table)

    def _move_to(self, file: File, group: int, begin: int, row: int) -> None:
        place, self._place = self._place, None  # so that a failure leaves nothing to go on from
        if place != (file.path, group) or row < self._first:
            reader = pq.ParquetFile(file.path, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False)
            if group >= reader.num_row_groups or reader.metadata.row_group(group).num_rows != file.groups[group][0]:
                raise ValueError("it has changed since the job began")
            names = [name for name in self._schema.names if name in reader.schema_arrow.names]
            self._batches = reader.iter_batches(self._rows_at_once, [group], names, use_threads=False)
            self._first, self._batch = begin, pa.record_batch({})
        while row >= self._first + len(self._batch):
            self._first += len(self._batch)
            if (batch := next(self._batches, None)) is None:
                raise ValueError("it has fewer rows than its footer says")
            self._batch = batch
        self._place = file.path, group

    def _conformed(self, batch: pa.RecordBatch, file: File) -> pa.RecordBatch:
        columns = []
        for each in self._schema:
            if each.name in batch.schema.names:
                column = batch.column(each.name)
            elif (text := file.partition.get(each.name)) is not None:
                column = pa.repeat(text, len(batch))
            else:
                column = pa.nulls(len(batch), each.type)
            columns.append(column if column.type == each.type else column.cast(each.type))
        return pa.RecordBatch.from_arrays(columns, schema=self._schema)
