"""The output: parts gather in a hidden folder beside it, and one rename makes all of them appear."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from gecore.errors import GeError
from gecore.runtime.files import replace_atomically

_PART = re.compile(r"part-\d+\.parquet")


def part_name(number: int, count: int) -> str:
    """Names that sort in the order of the rows."""
    return f"part-{number:0{max(5, len(str(count)))}}.parquet"


def write_tables(path: str, schema: pa.Schema, tables: Iterable[pa.RecordBatch | pa.Table]) -> None:
    """Writes a whole file or none. So a piece that is run twice leaves its rows once."""
    with replace_atomically(path) as file:
        with pq.ParquetWriter(file, schema) as writer:
            for table in tables:
                writer.write(table)
        file.flush()
        os.fsync(file.fileno())


class Output:
    """One file if its name ends in .parquet, and otherwise a folder of parts."""

    def __init__(self, path: str, inputs: Sequence[str], overwrite: bool) -> None:
        self.path, self._overwrite = os.path.realpath(path), overwrite
        self.is_file = path.lower().endswith(".parquet") and not os.path.isdir(path)
        self.staging = os.path.join(os.path.dirname(self.path), f".ge-{os.urandom(8).hex()}.tmp")
        for each in map(os.path.realpath, inputs):
            if os.path.commonpath([each, self.path]) == self.path:
                raise GeError(f"writing '{path}' would destroy the input '{each}': choose another output")
        with self._writing():
            self._check_free()

    def _check_free(self) -> None:
        if not os.path.exists(self.path):
            return
        if not self.is_file and not os.path.isdir(self.path):
            raise GeError(f"'{self.path}' exists and is no folder. The name of a single file must end in .parquet")
        if os.path.ismount(self.path) or self.path == os.getcwd():
            raise GeError(f"'{self.path}' is in use as a mount or the current folder: name a new folder inside it")
        names = [] if self.is_file else os.listdir(self.path)
        if strangers := [name for name in names if not _PART.fullmatch(name)]:
            raise GeError(f"'{self.path}' holds '{strangers[0]}', which is no earlier output: name a new folder")
        if (self.is_file or names) and not self._overwrite:
            raise GeError(f"'{self.path}' exists already: give --overwrite to replace it")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise GeError(f"cannot write '{self.path}': {error.strerror or error}") from None

    @contextmanager
    def staged(self) -> Iterator[str]:
        """Yields the hidden folder, and removes all that is left in it afterwards."""
        try:
            with self._writing():
                os.makedirs(self.staging)
            yield self.staging
        finally:
            shutil.rmtree(self.staging, ignore_errors=True)

    def commit(self, rows: Sequence[int], schema: pa.Schema) -> None:
        """Makes the output appear, if each part is there with its number of rows."""
        parts = [os.path.join(self.staging, part_name(number, len(rows))) for number in range(len(rows))]
        with self._writing():
            for part, count in zip(parts, rows):
                if (found := pq.read_metadata(part).num_rows) != count:
                    raise GeError(f"a part of the output has {found} rows in place of {count}: nothing was written")
            self._check_free()
            if self.is_file:
                write_tables(self.path, schema, _row_groups(parts, schema))
                return
            # A folder of their own, since a worker that was given up may still write into the other.
            os.mkdir(complete := os.path.join(self.staging, "complete"))
            for part in parts:
                os.rename(part, os.path.join(complete, os.path.basename(part)))
            self._swap_in(complete)

    def _swap_in(self, complete: str) -> None:
        earlier = os.path.join(self.staging, "earlier")
        try:
            if os.path.exists(self.path):
                shutil.copymode(self.path, complete)
                os.rename(self.path, earlier)
            os.rename(complete, self.path)
        except BaseException:
            if os.path.exists(earlier) and not os.path.exists(self.path):
                os.rename(earlier, self.path)
            raise


def _row_groups(parts: Sequence[str], schema: pa.Schema) -> Iterator[pa.Table]:
    for part in parts:
        with pq.ParquetFile(part) as reader:
            for group in range(reader.num_row_groups):
                yield reader.read_row_group(group).cast(schema)
