"""The commands that look inside a model. Each imports what it needs, so that `ge run` starts without the compiler."""

from __future__ import annotations

import dataclasses
import json
import math
import os
from argparse import Namespace
from typing import Any

import ge
from ge._files import is_compiled
from ge.cli import display, loading
from ge.cli.arrays import Arrays
from gecore.errors import GeError


class FailedCheck(GeError):
    """A failure that has a report for standard output too."""

    def __init__(self, message: str, report: str) -> None:
        super().__init__(message)
        self.report = report


def profile(arguments: Namespace) -> str:
    from ge.cli.profile_display import profile_report

    _check_destination(arguments, "trace")
    model, feeds, is_random = loading.model_and_inputs(arguments)
    result = ge.profile(model, feeds, seconds=arguments.seconds)
    if arguments.trace is not None:
        result.save_trace(arguments.trace)
    text = profile_report(result, arguments.top, arguments.group)
    return _output(arguments, feeds, is_random, result.as_json(), text)


def verify(arguments: Namespace) -> str:
    from ge._subject import Subject
    from ge.cli.findings import verification_report

    given = loading.given_inputs(arguments)
    if arguments.source is None:
        options = loading.options_for(arguments, given)
    else:
        options = loading.compile_options(arguments, arguments.threads)
    subject = Subject(arguments.model, options, arguments.source)
    if arguments.source is not None:
        arguments.input_shape = None  # it was for the source, and may hold ranges
    feeds = loading.inputs_for(subject.model, arguments, given)
    found = subject.verify(feeds, arguments.tolerance)
    try:
        files = found.save(arguments.output)
    except GeError as error:  # the finding is worth more than its files
        files, found = [], dataclasses.replace(found, notes=[*found.notes, f"no small graph was written: {error}"])
    text = _output(
        arguments, feeds, given is None, found.as_json() | {"files": files}, verification_report(found, files)
    )
    if not found.ok:
        raise FailedCheck(f"the model differs from {found.against}" + f": {found.cause}" * bool(found.cause), text)
    return text


def report(arguments: Namespace) -> str:
    from ge._subject import Subject
    from gecore.runtime.files import write_text

    _check_destination(arguments, "output")
    given = loading.given_inputs(arguments)
    subject = Subject(arguments.model, loading.options_for(arguments, given))
    feeds = loading.inputs_for(subject.model, arguments, given)
    write_text(arguments.output, subject.report(feeds, given is None, None if arguments.no_run else arguments.seconds))
    return display.plain(f"{arguments.output}: open it in a browser")


def dump(arguments: Namespace) -> str:
    from ge._inspection import dump_files

    given = loading.given_inputs(arguments)
    paths = dump_files(
        arguments.model,
        arguments.output,
        lambda model: loading.inputs_for(model, arguments, given),
        arguments.graphs,
        [] if arguments.kernels is None else arguments.kernels or ["*"],
        arguments.tensors or [],
        loading.compile_options(arguments, arguments.threads),
    )
    return "\n".join(map(display.plain, paths))


def compare(arguments: Namespace) -> str:
    """`ge bench --compare`."""
    from ge._race import race
    from ge.cli.findings import race_report

    if is_compiled(arguments.model):
        raise GeError(f"'{arguments.model}' is already compiled, and no other engine reads an .om: give its source")
    if arguments.outputs is not None or arguments.constant is not None:
        raise GeError("--outputs and --constant would leave the other engines more work than ours: race without them")
    model, feeds, is_random = loading.model_and_inputs(arguments)
    model.run(feeds)  # which says what is wrong with the inputs, if anything is
    model.reset()
    results = race(model, arguments.model, feeds, arguments.seconds, arguments.precision)
    engines = [dataclasses.asdict(each) | ({"error": None} if each.error == math.inf else {}) for each in results]
    facts = {"threads": model.threads, "median_ms": results[0].median_ms, "engines": engines}
    return _output(arguments, feeds, is_random, facts, race_report(results, model.threads))


def _output(arguments: Namespace, feeds: Arrays, is_random: bool, facts: dict[str, Any], text: str) -> str:
    if not arguments.json:
        return f"{display.input_report(feeds, is_random)}\n\n{text}".lstrip("\n")
    shapes = {name: list(array.shape) for name, array in feeds.items()}
    return json.dumps({"inputs": shapes, "random_inputs": is_random, **facts}, indent=2)


def _check_destination(arguments: Namespace, option: str) -> None:
    """Before the work, which may take long."""
    loading.protect_model(arguments, option)
    if (path := getattr(arguments, option)) is not None and not os.path.isdir(os.path.dirname(path) or os.curdir):
        raise GeError(f"cannot write {path}: there is no such folder")
