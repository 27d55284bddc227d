"""What the commands print. It is all plain text, since names come from files that anybody may have written."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ge.cli.arrays import Array
from gecore.ir.symbolic import DIM_LIMIT
from gecore.runtime.image import TensorSpec
from gecore.runtime.model import Model

_SHOWN_ELEMENTS = 4


def plain(text: str) -> str:
    """The text with control characters spelled out, so that it cannot steer a terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def run_report(feeds: Mapping[str, Array], is_random: bool, outputs: Mapping[str, Array]) -> str:
    rows = [("output", name, _type(array), _elements(array)) for name, array in outputs.items()]
    return table([*_input_rows(feeds, is_random), *rows])


def input_report(feeds: Mapping[str, Array], is_random: bool) -> str:
    return table(_input_rows(feeds, is_random))


def compile_report(path: str, model: Model) -> str:
    return plain(f"{path}: {_bytes(os.path.getsize(path))} for {model.info.get('target')}, {_kernels(model)}")


def bench_report(feeds: Mapping[str, Array], figures: Mapping[str, Any]) -> str:
    median, fastest, p90, first = (f"{figures[f'{key}_ms']:.4g} ms" for key in ("median", "min", "p90", "first"))
    return (
        f"{input_report(feeds, figures['random_inputs'])}\n"
        f"median {median}  (fastest {fastest}, 90% within {p90}, first run {first})\n"
        f"{figures['runs']} runs on {count_of(figures['threads'], 'thread')}"
    )


def inspect_report(model: Model) -> str:
    summary = model.summary
    roles = {"input": model.inputs, "optional input": model.optional_inputs, "output": model.outputs}
    tensors = [
        (role, spec.name, f"{spec.dtype}[{', '.join(map(str, spec.shape))}]", _ranges(spec))
        for role, specs in roles.items()
        for spec in specs
    ]
    arena, floor, unshared = summary.arena_bytes, summary.live_peak_bytes, summary.unshared_bytes
    if arena is None or floor is None or unshared is None:
        memory = "depends on sizes that have no upper bound"
    else:
        memory = f"{_bytes(arena)} (live at once {_bytes(floor)}, without reuse {_bytes(unshared)})"
    facts = [
        ("target", f"{model.info.get('target')} ({' '.join(model.features)})"),
        ("graph", _kernels(model)),
        ("arena", memory),
        ("weights", _bytes(summary.weight_bytes)),
    ]
    return f"{table(tensors)}\n\n{table(facts)}"


def facts_of(model: Model) -> dict[str, Any]:
    """What `inspect` shows, for JSON. A range's highest size is None where it has no bound."""

    def tensor(spec: TensorSpec) -> dict[str, Any]:
        ranges = [_range(size, ends) for size, ends in zip(spec.shape, spec.ranges, strict=True)]
        return dataclasses.asdict(spec) | {"dtype": spec.dtype.name, "ranges": ranges}

    return {
        "inputs": [tensor(spec) for spec in (*model.inputs, *model.optional_inputs)],
        "outputs": [tensor(spec) for spec in model.outputs],
        "target": model.info.get("target"),
        "architecture": model.architecture,
        "features": model.features,
        **dataclasses.asdict(model.summary),
    }


def _range(size: int | str, ends: tuple[int, int | None]) -> tuple[int, int | None]:
    return (ends[0], None) if isinstance(size, str) and ends[1] == DIM_LIMIT else ends


def _ranges(spec: TensorSpec) -> str:
    """The bounds of the open sizes that have any. Those that gears choose already list their values."""
    bounds = []
    for size, ends in dict(zip(spec.shape, spec.ranges, strict=True)).items():
        lowest, highest = _range(size, ends)
        if isinstance(size, str) and "|" not in size and (lowest, highest) != (0, None):
            bounds.append(f"{size} from {lowest}" + ("" if highest is None else f" to {highest}"))
    return ", ".join(bounds)


def _input_rows(feeds: Mapping[str, Array], is_random: bool) -> list[tuple[str, str, str, str]]:
    return [("input", name, _type(array), "random" * is_random) for name, array in feeds.items()]


def _kernels(model: Model) -> str:
    summary = model.summary
    hosted = f", and in Python: {', '.join(summary.host_operators)}" if summary.host_operators else ""
    return f"{count_of(summary.operators, 'operator')} in {count_of(summary.kernels, 'kernel')}{hosted}"


def count_of(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _type(array: Array) -> str:
    return f"{array.dtype.name}{list(array.shape)}"


def _elements(array: Array) -> str:
    first = array.reshape(-1)[:_SHOWN_ELEMENTS]
    shown = map(str, first) if array.dtype.kind in "biu" else (f"{value:.5g}" for value in first.astype(np.float64))
    return " ".join([*shown, *["..."] * (array.size > _SHOWN_ELEMENTS)])


def _bytes(count: int) -> str:
    for unit, size in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} bytes"


def table(rows: Sequence[Sequence[str]], right: int = 0) -> str:
    """The first `right` columns are aligned to the right."""
    cells = [list(map(plain, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    aligned = ([*map(str.rjust, row[:right], widths), *map(str.ljust, row[right:], widths[right:])] for row in cells)
    return "\n".join("  ".join(row).rstrip() for row in aligned)
