"""Writes docs/operators.md from the declarations of the operators and the converters of the ONNX front end."""

from __future__ import annotations

import inspect
import itertools
import json
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gecore.frontends.onnx.converters.host import CASTS
from gecore.frontends.onnx.registry import CONVERTERS
from gecore.frontends.tensorflow.library import supported_operators
from gecore.ir.dtypes import DType
from gecore.ops.declaration import OPERATORS, Operator

PAGE = Path(__file__).resolve().parents[1] / "docs" / "operators.md"

INTRODUCTION = """\
# Operators

`python tools/write_operator_table.py` writes this page from the declarations in `src/gecore/ops/`.

## GE's operators

Each has a function of its name in `ge.es.all`. [Coming from GE](from-ge.md#operators) lists where they differ from
GE's. Data, RefData, Variable, NetOutput and NoOp belong to a graph's structure, and are not listed.

Ports and attributes are in their declared order. `?` marks an optional input, `*` a repeated port, and **bold** an
input that is updated in place. An attribute without a default is required.
"""


def _default(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return "empty"
    return str(value) if isinstance(value, DType) else json.dumps(value, separators=(",", ":"))


def _row(operator: Operator[..., Any]) -> str:
    inputs = [
        f"**{port.name}**"
        if port.name in operator.updates
        else port.name.rstrip("_") + "?" * port.optional + "\\*" * port.repeated
        for port in operator.ports
    ]
    outputs = [name.replace("*", "\\*") for name in operator.outputs]
    attributes = [
        f"`{name}`" if default is inspect.Parameter.empty else f"`{name}={_default(default)}`"
        for name, default in operator.attributes.items()
    ]
    meaning = " ".join((operator.__doc__ or "").split()).replace("|", "\\|")
    ports = f"{', '.join(inputs)} → {', '.join(outputs)}".strip()
    return f"| {operator.key} | {ports} | {', '.join(attributes)} | {meaning} |"


def _family(operator: Operator[..., Any]) -> str:
    return operator.body.__module__.rpartition(".")[2]


def _lines() -> Iterator[str]:
    yield INTRODUCTION
    own = sorted((op for key, op in OPERATORS.items() if "::" not in key), key=lambda op: (_family(op), op.key))
    for family, operators in itertools.groupby(own, _family):
        yield f"### {family.capitalize()}\n"
        yield "| Operator | Inputs → outputs | Attributes | Meaning |\n|---|---|---|---|"
        yield from map(_row, operators)
        yield ""
    yield "## ONNX's operators\n"
    yield "The ONNX front end takes these, by domain, and those that ONNX defines by a function.\n"
    for domain, keys in itertools.groupby(sorted(key for key in CONVERTERS if key[0] != CASTS), lambda key: key[0]):
        names = [name for _, name in keys]
        yield f"### {domain or 'ai.onnx'} ({len(names)})\n"
        yield textwrap.fill(", ".join(names), 120) + "\n"
    names = supported_operators()
    yield "## TensorFlow's operators\n"
    yield f"The [TensorFlow front end](tensorflow.md) takes these {len(names)}.\n"
    yield textwrap.fill(", ".join(names), 120) + "\n"


def page() -> str:
    """The text of the page."""
    return "\n".join(_lines())


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
