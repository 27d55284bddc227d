"""What atc does in each of its modes."""

from __future__ import annotations

import json
import os
import sys
from typing import Any

from google.protobuf import json_format, text_format

from ge import _offline
from ge._ge_options import GeOptions
from ge._option_values import blaming, read_text
from ge._progress import terminal_progress
from ge._sources import read_framework
from ge.cli import display
from ge.pyatc._flags import Flags, options_of, required
from gecore.errors import GeError
from gecore.frontends.air import schema
from gecore.frontends.source import Source
from gecore.ir.graph import Graph
from gecore.runtime.files import make_folder, replace_atomically
from gecore.runtime.model import open_for_inspection
from gecore.runtime.writer import write_image


def run(flags: Flags) -> None:
    modes = {"0": _compile, "1": _to_json, "3": _check, "5": _dump_to_json, "6": _describe}
    modes[flags.get("mode", "0")](flags, options_of(flags))


def _compile(flags: Flags, options: GeOptions) -> None:
    source, output = _read(flags, "model"), required(flags, "output")
    typed = (
        _checked(source, options, flags["check_report"])
        if "check_report" in flags
        else _offline.type_source(source, options)
    )
    is_verbose = flags.get("log") in ("info", "debug")
    with terminal_progress() as progress:
        image = _offline.compile_typed(_offline.keep_variables_inside(typed), _log_stage if is_verbose else progress)
    path = _offline.output_path(output, _offline.host_tag(image))
    with replace_atomically(path) as file:
        write_image(image, file)
    if is_verbose:
        print(f"INFO: wrote {display.plain(path)}", file=sys.stderr)
    if flags.get("display_model_info") == "1":
        print(display.inspect_report(open_for_inspection(path)))


def _check(flags: Flags, options: GeOptions) -> None:
    _checked(_read(flags, "model"), options, flags.get("check_report", "check_result.json"))


def _describe(flags: Flags, options: GeOptions) -> None:
    print(display.inspect_report(open_for_inspection(required(flags, "om"))))


def _to_json(flags: Flags, options: GeOptions) -> None:
    required(flags, "json")
    if "framework" not in flags:
        _write_json(flags["json"], display.facts_of(open_for_inspection(required(flags, "om"))))
        return
    source = _read(flags, "model" if "model" in flags and "om" not in flags else "om")
    shapes = (
        {"shapes": _shapes(_offline.type_source(source, options).gears[0])} if flags.get("dump_mode") == "1" else {}
    )
    message = source.without_weights()
    _write_json(flags["json"], ({} if message is None else _fields_of(message)) | shapes)


def _dump_to_json(flags: Flags, options: GeOptions) -> None:
    path, output = required(flags, "om"), required(flags, "json")
    with blaming(f"--om={path}"):
        try:
            message = text_format.Parse(read_text(path), schema.ModelDef(), allow_unknown_field=True)
        except text_format.ParseError as error:
            raise GeError(f"it is no text dump of a graph: see line {error.GetLine()}") from None
        if not message.graph:
            raise GeError("it holds no graph")
    _write_json(output, _fields_of(message))


def _read(flags: Flags, flag: str) -> Source:
    return read_framework(required(flags, flag), required(flags, "framework"))


def _checked(source: Source, options: GeOptions, report: str) -> _offline.Typed:
    """Types the source, and writes a report on each node, whether or not that succeeds."""
    try:
        typed = _offline.type_source(source, options)
    except GeError as error:
        _write_json(report, _check_report(source, str(error)))
        raise
    _write_json(report, _check_report(source, None))
    return typed


def _check_report(source: Source, failure: str | None) -> dict[str, Any]:
    results = []
    for name, kind, is_supported in source.nodes():
        is_blamed = failure is not None and f"node '{name}' (" in failure
        cause = "this operator is not supported" if not is_supported else failure if is_blamed else None
        results.append({"name": name, "type": kind, "result": "failed" if cause else "success", "cause": cause})
    failed = sum(result["cause"] is not None for result in results)
    verdict = {"result": "failed" if failure else "success", "cause": failure}
    return verdict | {"total": len(results), "pass": len(results) - failed, "fail": failed, "op": results}


def _shapes(graph: Graph) -> dict[str, Any]:
    """The type of each named tensor, and of each node's result that has no name."""
    values = {x.name: x for x in graph.inputs}
    values |= {y.name or f"{node.name}:{port}": y for node in graph for port, y in enumerate(node.outputs)}
    return {
        name: {"dtype": str(x.dtype), "shape": [size if isinstance(size, int) else str(size) for size in x.shape]}
        for name, x in values.items()
    }


def _fields_of(message: Any) -> dict[str, Any]:
    return json_format.MessageToDict(message, preserving_proto_field_name=True)


def _write_json(path: str, document: dict[str, Any]) -> None:
    make_folder(os.path.dirname(path))
    with replace_atomically(path) as file:
        file.write(json.dumps(document, indent=2).encode() + b"\n")


def _log_stage(stage: str, done: int, total: int) -> None:
    if done == 0:
        print(f"INFO: {stage}", file=sys.stderr)
