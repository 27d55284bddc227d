"""The small languages in which GE's options, and the files that they name, are written."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gecore.errors import GeError
from gecore.ir.dtypes import DType

ALL_UB = "UBFusion.ALL"  # stands for the fusion of kernels, but not for users' passes

_OUTPUT_TYPES = {
    "FP32": DType.F32,
    "FP16": DType.F16,
    "BF16": DType.BF16,
    "DOUBLE": DType.F64,
    **{f"INT{bits}": DType(f"i{bits}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": DType(f"u{bits}") for bits in (8, 16, 32, 64)},
}


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Put an option's or a file's name in front of any error."""
    try:
        yield
    except GeError as error:
        raise GeError(f"{culprit}: {error}") from None


def read_text(path: str) -> str:
    """A text file, however an editor saved it."""
    try:
        with open(path, "rb") as file:
            data = file.read()
    except (OSError, ValueError) as error:
        raise GeError(f"cannot read the file: {getattr(error, 'strerror', None) or error}") from None
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Bytes that are not UTF-8 belong to comments in a local encoding.
    text = data.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    return re.sub(r"\r\n?", "\n", text).replace("\N{NO-BREAK SPACE}", " ")


def json_object(text: str) -> dict[str, Any]:
    try:
        return member({"the file": json.loads(text)}, "the file")
    except (ValueError, RecursionError) as error:
        raise GeError(f"it is not JSON: {error}") from None


def member(owner: dict[str, Any], key: str) -> dict[str, Any]:
    """A JSON object inside another; empty if it is missing."""
    found = owner.get(key, {})
    if not isinstance(found, dict):
        raise GeError(f"{key} must be a JSON object")
    return found


def check_keys(found: dict[str, Any], *allowed: str) -> None:
    for key in found:
        if key not in allowed:
            raise GeError(f"expected {' or '.join(map(repr, allowed))}, but found {key!r}")


def entries(text: str, separator: str = ";") -> list[str]:
    return [entry for part in text.split(separator) if (entry := part.strip().strip("\"'").strip())]


def lines(text: str) -> list[str]:
    return entries(re.sub(r"(^|\s)#.*", r"\1", text), "\n")


def output_types(text: str) -> dict[str, DType]:
    """`FP16` or `node:0:FP16;...`, by "node:0". The type of all outputs has the key ""."""
    types = {}
    for entry in entries(text):
        output, _, name = entry.rpartition(":")
        if (dtype := _OUTPUT_TYPES.get(name.strip().upper())) is None:
            raise GeError(f"the type must be one of {', '.join(_OUTPUT_TYPES)}, not {name!r}")
        types[output.strip()] = dtype
    return types


def switches(items: list[str]) -> dict[str, bool]:
    """Entries of the form `Name:on` and `Name:off`."""
    found = {}
    for item in items:
        name, _, state = (part.strip("\"' \t") for part in item.rpartition(":"))
        if not name or state.lower() not in ("on", "off"):
            raise GeError(f"expected NAME:on or NAME:off, but found {item!r}")
        found[name] = state.lower() == "on"
    return found


def fusion_switches(text: str) -> dict[str, bool]:
    """A fusion switch file, in either of its forms."""
    if not text.lstrip().startswith("{"):
        return switches(lines(text))
    document = json_object(text)
    check_keys(document, "Switch")
    groups = member(document, "Switch")
    check_keys(groups, "GraphFusion", "UBFusion")
    found = [(group, name, state) for group in groups for name, state in member(groups, group).items()]
    return switches([f"{ALL_UB if (group, name) == ('UBFusion', 'ALL') else name}:{on}" for group, name, on in found])


def mixlist(text: str, white: frozenset[str], black: frozenset[str]) -> tuple[frozenset[str], frozenset[str]]:
    """The white and the black list, as a mixlist file edits them. Adding to one takes off the other."""
    document = json_object(text)
    check_keys(document, "white-list", "black-list", "gray-list")

    def named(colour: str, action: str) -> frozenset[str]:
        edits = member(document, f"{colour}-list")
        check_keys(edits, "to-add", "to-remove")
        names = edits.get(action, [])
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise GeError(f"{action} of the {colour}-list must be a list of operators' names")
        return frozenset(map(str.strip, names))

    whitened, blackened, greyed = named("white", "to-add"), named("black", "to-add"), named("gray", "to-add")
    if both := whitened & blackened:
        raise GeError(f"{min(both)} is added to both the white-list and the black-list")
    return (
        white - named("white", "to-remove") - blackened - greyed | whitened,
        black - named("black", "to-remove") - whitened - greyed | blackened,
    )
