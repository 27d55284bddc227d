"""atc's command line. The flags that are also options stand in the table of `ge._ge_options`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from ge import _option_values as values
from ge._ge_options import FLAGS, OPTIONS, GeOptions, interpret
from gecore.errors import GeError, nearest

Flags = Mapping[str, str]

# The flags that only atc has: what each is for, and its values if there are only a few.
OWN_FLAGS: dict[str, tuple[str, tuple[str, ...]]] = {
    "mode": ("0 compile, 1 to JSON, 3 check, 5 a text dump to JSON, 6 describe an .om", ("0", "1", "3", "5", "6")),
    "model": ("the source model", ()),
    "framework": ("its kind: 5 ONNX, 3 TensorFlow, 1 .air", ("5", "3", "1")),
    "output": ("the file to write, without .om", ()),
    "om": ("the input of modes 1, 5 and 6", ()),
    "json": ("the output of modes 1 and 5", ()),
    "dump_mode": ("1 adds inferred shapes to the JSON of a source model", ("0", "1")),
    "check_report": ("where mode 3 writes its results; by default check_result.json", ()),
    "display_model_info": ("1 describes the model after compiling it", ("0", "1")),
    "raw_ge_options": ('a JSON file of options, under "compile options" and then global, session or graph', ()),
    "raw_ge_options_ignore_unsupported": ("skip that file's unknown options", ("false", "true")),
}
# Flags, or their values, that cannot be accepted with a warning, since the result would not be what they ask for.
REFUSED = {
    "framework=0": "Caffe models are not supported: convert the model to ONNX",
    "weight": "it belongs to Caffe models, which are not supported: convert the model to ONNX",
    "mode=7": "an .om2 is for Ascend hardware: use --mode=0",
    "mode=30": "an .exeom is for Ascend hardware: use --mode=0",
    "singleop": "single operators are not compiled from a list: build a graph of each, and use ge.offline_compile",
    "auto_tune_mode": "there is nothing to tune: leave it out",
}
_KNOWN = {*OWN_FLAGS, *FLAGS, *(refused.partition("=")[0] for refused in REFUSED)}
_FLAG = re.compile(r"--?([A-Za-z][\w-]*)(?:=(.*))?", re.DOTALL)


class UsageError(Exception):
    """A command line that cannot be read."""


def parse(arguments: Sequence[str]) -> Flags | None:
    """The flags that have a value, or None for a request for help. Of a repeated flag, the last counts."""
    flags, rest = {}, iter(arguments)
    for argument in rest:
        if (found := _FLAG.fullmatch(argument)) is None:
            raise UsageError(f"expected a flag such as --model=FILE, but found {argument!r}")
        name, value = found[1].replace("-", "_"), found[2]
        if name in ("help", "h"):
            return None
        if name not in _KNOWN:
            raise UsageError(f"unknown flag '--{name}'{nearest(name, _KNOWN, '--')}")
        if value is None and ((value := next(rest, None)) is None or value.startswith("--")):
            raise UsageError(f"the flag '--{name}' needs a value")
        flags[name] = value
    flags = {name: value for name, value in flags.items() if value}
    _check(flags)
    return flags


def _check(flags: Flags) -> None:
    given = {*flags, *(f"{name}={value}" for name, value in flags.items())}
    for refused, reason in REFUSED.items():
        if refused in given:
            raise GeError(f"--{refused}: {reason}")
    for name, (about, choices) in OWN_FLAGS.items():
        if choices and flags.get(name, choices[0]) not in choices:
            raise GeError(f"--{name} cannot be {flags[name]!r}: it takes {', '.join(choices)} ({about})")


def required(flags: Flags, name: str) -> str:
    if name not in flags:
        raise GeError(f"--{name} is missing: {OWN_FLAGS[name][0]}")
    return flags[name]


def options_of(flags: Flags) -> GeOptions:
    """Flags win over the file of raw options."""
    options = {}
    if path := flags.get("raw_ge_options"):
        with values.blaming(f"--raw_ge_options={path}"):
            options = _raw_options(values.read_text(path))
        if flags.get("raw_ge_options_ignore_unsupported") == "true":
            options = {key: value for key, value in options.items() if key in OPTIONS}
    if flags.get("framework") == "3":
        options = {FLAGS["input_format"].key: "NHWC"} | options
    return interpret(
        options | {FLAGS[name].key: value for name, value in flags.items() if name in FLAGS}, as_flags=True
    )


def _raw_options(text: str) -> dict[str, str]:
    document = values.json_object(text)
    if "compile options" not in document:
        raise GeError('it has no "compile options"')
    levels, order = values.member(document, "compile options"), ("global", "session", "graph")
    values.check_keys(levels, *order)
    options = {key: value for level in order for key, value in values.member(levels, level).items()}
    for key, value in options.items():
        if not isinstance(value, str):
            raise GeError(f"the value of {key} must be a string, in quotes")
    return options


def usage() -> str:
    rows = {name: about for name, (about, _) in OWN_FLAGS.items()}
    effective = {name: option for name, option in FLAGS.items() if option.idle is None or len(option.honoured) > 2}
    for name, option in effective.items():
        rows[name] = option.about + (f" ({', '.join(option.honoured)})" if option.honoured else "")
    return "\n".join(
        [
            "usage: atc --model=MODEL.onnx --framework=5 --output=NAME [--flag=value ...]",
            "",
            "Compiles a model to NAME.om, for this machine's CPU.",
            "",
            *(f"  --{name:<24} {about}" for name, about in rows.items()),
            "",
            f"Accepted with a warning that they have no effect: {', '.join(sorted(FLAGS.keys() - effective))}",
        ]
    )
