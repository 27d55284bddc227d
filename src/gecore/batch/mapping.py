"""How a model applies to a table: the columns that feed each input, the rows of one run, and the columns that result.

All of this follows from the types alone, so every worker comes to the same schema.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from gecore.batch.columns import can_feed, column_type, row_type
from gecore.errors import GeError
from gecore.runtime.feeds import check_names
from gecore.runtime.image import TensorSpec
from gecore.runtime.model import Model

NULL_POLICIES = ("skip", "nan", "error")
DEFAULT_BATCH_SIZE = 32
_GEARS = re.compile(r"\d+(\|\d+)+")  # how a signature shows an axis that gears choose
_MOST_LISTED = 20


@dataclass(frozen=True)
class Choices:
    """What the user has said about columns and rows."""

    columns: Mapping[str, str | Sequence[str]] = field(default_factory=dict)  # by input
    keep: Sequence[str] | None = None
    prefix: str = ""
    batch_size: int | None = None
    nulls: str = "skip"


@dataclass(frozen=True)
class Feed:
    """An input and its columns. If `batched`, its axis 0 counts rows; otherwise one row is all of it."""

    spec: TensorSpec
    columns: tuple[str, ...]
    batched: bool

    @property
    def source(self) -> str:
        return f"the column{'s' * (len(self.columns) > 1)} {_listed(self.columns)}"

    def row_shape(self, stored: Sequence[int]) -> list[int]:
        """The shape that a row of this stored shape has for the model: flat lists and scalars are reshaped."""
        wanted, count = self.spec.shape[self.batched :], math.prod(stored)
        fixed = math.prod(size for size in wanted if isinstance(size, int))
        if len(stored) == len(wanted):  # an empty list cannot tell the sizes inside it
            shape = [w if isinstance(w, int) and 0 in stored[:a] else stored[a] for a, w in enumerate(wanted)]
        else:
            shape = [size if isinstance(size, int) else count // max(fixed, 1) for size in wanted]
        if math.prod(shape) != count or any(isinstance(w, int) and w != size for w, size in zip(wanted, shape)):
            raise GeError(
                f"{self.source} has shape {list(stored)}, but a row of the input '{self.spec.name}' has shape "
                f"[{', '.join(map(str, wanted))}]"
            )
        return shape


@dataclass(frozen=True)
class TableMapping:
    feeds: tuple[Feed, ...]
    batched_outputs: tuple[bool, ...]
    batch_size: int  # the most rows in one run
    fewest_rows: int  # that the model takes
    gears: tuple[int, ...]  # the only numbers of rows that it takes, if it has such
    nulls: str
    kept: tuple[str, ...]
    schema: pa.Schema  # of the result: the kept columns, and then one for each output

    @property
    def read(self) -> list[str]:
        """The columns that are needed."""
        return list(dict.fromkeys([*self.kept, *(name for feed in self.feeds for name in feed.columns)]))

    def run_sizes(self, rows: int) -> list[int]:
        """The sizes of axis 0, best first, at which so many rows may be run."""
        return [size for size in self.gears if size >= rows] or [max(rows, self.fewest_rows)]


def map_table(model: Model, schema: pa.Schema, choices: Choices) -> TableMapping:
    if model.has_state:
        raise GeError("the model keeps state from run to run, so a row's answer would depend on the rows before it")
    if choices.nulls not in NULL_POLICIES:
        raise GeError(f"nulls must be one of {', '.join(NULL_POLICIES)}, not {choices.nulls!r}")
    check_names(choices.columns, [*model.inputs, *model.optional_inputs], "input")
    specs = [*model.inputs, *(x for x in model.optional_inputs if x.name in (*choices.columns, *schema.names))]
    if not specs:
        raise GeError("the model has no input for a column to feed")
    feeds = tuple(_feed(spec, _columns_for(spec, len(specs), schema, choices), schema) for spec in specs)
    batched = [feed.spec for feed in feeds if feed.batched]
    outputs = tuple(_counts_rows(spec, batched) for spec in model.outputs)

    fewest, most, gears = _row_counts(batched)
    if len(batched) < len(feeds) or not all(outputs):
        if fewest > 1:
            specs = [feed.spec for feed in feeds if not feed.batched]
            odd = (specs or [spec for spec, counts in zip(model.outputs, outputs) if not counts])[0]
            raise GeError(
                f"axis 0 of '{odd.name}' does not count rows, so each row must run alone, but the model takes at least "
                f"{fewest}: compile it for one row" + ", or choose its --outputs" * (not specs)
            )
        most = 1
    batch_size = min(choices.batch_size or (most if gears else max(DEFAULT_BATCH_SIZE, fewest)), most)

    kept = tuple(dict.fromkeys(schema.names if choices.keep is None else _names(choices.keep, schema)))
    fields = [schema.field(name) for name in kept]
    for spec, is_batched in zip(model.outputs, outputs):
        fields.append(pa.field(choices.prefix + spec.name, column_type(spec.dtype, len(spec.shape) - is_batched)))
    for name, count in Counter(each.name for each in fields).items():
        if count > 1:
            raise GeError(f"the result would have two columns '{name}': give --prefix, or choose columns with --keep")
    # Other writers' notes list the columns, and their readers would overlook the new ones.
    notes = {key: value for key, value in (schema.metadata or {}).items() if key == b"pandas"}
    return TableMapping(feeds, outputs, batch_size, fewest, gears, choices.nulls, kept, pa.schema(fields, notes))


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f"'{name}'" for name in names[:_MOST_LISTED]) + ", ..." * (len(names) > _MOST_LISTED)


def _names(given: str | Sequence[str], schema: pa.Schema) -> list[str]:
    """Columns by name. A text that is no column's name may list several, with commas."""
    names = []
    for text in [given] if isinstance(given, str) else given:
        names += [text] if text in schema.names else [part.strip() for part in text.split(",") if part.strip()]
    for name in names:
        if name not in schema.names:
            raise GeError(f"there is no column '{name}': the columns are {_listed(schema.names)}")
    return names


def _columns_for(spec: TensorSpec, inputs: int, schema: pa.Schema, choices: Choices) -> list[str]:
    if chosen := _names(choices.columns.get(spec.name, ()), schema):
        return chosen
    if spec.name in schema.names:
        return [spec.name]
    if inputs == len(schema) == 1:
        return list(schema.names)
    raise GeError(
        f"no column is named like the input '{spec.name}': the columns are {_listed(schema.names)}. "
        f"Choose with --column {spec.name}=COLUMN, or give all rows the same with --constant"
    )


def _feed(spec: TensorSpec, columns: Sequence[str], schema: pa.Schema) -> Feed:
    for name in columns:
        kind = schema.field(name).type
        rank, element = row_type(kind)
        if not can_feed(element, spec.dtype):
            wanted = "strings" if spec.dtype.kind == "O" else "numbers"
            raise GeError(f"the column '{name}' is {kind}, but the input '{spec.name}' takes {wanted}")
        if rank and len(columns) > 1:
            raise GeError(f"several columns feed '{spec.name}' only if they hold scalars, but '{name}' is {kind}")
    feed = Feed(spec, tuple(columns), batched=(rank := rank + (len(columns) > 1)) < len(spec.shape))
    can_unflatten = rank <= 1 and sum(isinstance(size, str) for size in spec.shape[1:]) <= 1
    if rank > len(spec.shape) or (rank < len(spec.shape) - 1 and not can_unflatten):
        raise GeError(f"{feed.source} has rank {rank} in each row, which does not fit the input {spec}")
    return feed


def _counts_rows(output: TensorSpec, inputs: Sequence[TensorSpec]) -> bool:
    """Whether axis 0 of an output is that of the inputs, or else the size that several of theirs broadcast to."""
    theirs = {spec.shape[0] for spec in inputs}
    if not output.shape or not isinstance(size := output.shape[0], str) or size in theirs:
        return bool(output.shape) and output.shape[0] in theirs
    mentioned = 0
    for name in sorted((each for each in theirs if isinstance(each, str)), key=len, reverse=True):
        size, count = re.subn(rf"(?<!\w){re.escape(name)}(?!\w)", "", size)
        mentioned += count > 0
    return mentioned > 1 and re.fullmatch(r"(max|min|[-+*(), 01])*", size) is not None and "max" in size


def _row_counts(inputs: Sequence[TensorSpec]) -> tuple[int, int, tuple[int, ...]]:
    """The fewest and the most rows that all these inputs take, and the gears among those numbers."""
    fewest = max([1, *(spec.ranges[0][0] for spec in inputs)])
    most = min((spec.ranges[0][1] or 2**31 for spec in inputs), default=1)
    if fewest > most:
        raise GeError(
            f"axis 0 must count rows, but it differs among the inputs {', '.join(map(str, inputs))}. "
            "Give one that is the same for all rows with --constant"
        )
    listed = {int(size) for x in inputs if _GEARS.fullmatch(text := str(x.shape[0])) for size in text.split("|")}
    return fewest, most, tuple(sorted(size for size in listed if fewest <= size <= most))
