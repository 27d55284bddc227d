"""What each command does. Each returns the text for standard output."""

from __future__ import annotations

import json
import os
import time
from argparse import Namespace
from typing import Any

import numpy as np

import ge
from ge._files import is_compiled
from ge.cli import batch as batch_command
from ge.cli import display
from ge.cli.arrays import Arrays, read_archive, read_assignments, restore_types, write_archive
from ge.cli.random_inputs import random_inputs
from gecore.errors import GeError
from gecore.runtime.model import open_for_inspection

# The options that `ge.compile` takes as they are.
_PASSED_ON = ("dynamic_dims", "dynamic_batch_size", "dynamic_image_size", "outputs", "target", "precision", "streams")
_FEWEST_RUNS = 3


def run(arguments: Namespace) -> str:
    _protect_model(arguments)
    model, feeds, is_random = _model_and_inputs(arguments)
    outputs = dict(zip((spec.name for spec in model.outputs), model.run(feeds), strict=True))
    if arguments.output is not None:
        write_archive(arguments.output, outputs)
    return display.run_report(feeds, is_random, outputs)


def compile_(arguments: Namespace) -> str:
    if is_compiled(arguments.model):
        open_for_inspection(arguments.model)  # if the file only claims to be one, this says what is wrong with it
        raise GeError(f"'{arguments.model}' is already compiled: give the ONNX file that it was made from")
    _protect_model(arguments)
    model = _compile(arguments)
    model.save(arguments.output)
    return display.compile_report(arguments.output, model)


def inspect(arguments: Namespace) -> str:
    model = _model_for_any_machine(arguments)
    return json.dumps(display.facts_of(model), indent=2) if arguments.json else display.inspect_report(model)


def bench(arguments: Namespace) -> str:
    model, feeds, is_random = _model_and_inputs(arguments)
    first = _milliseconds(model, feeds)
    times: list[float] = []
    deadline = time.perf_counter() + arguments.seconds
    while len(times) < _FEWEST_RUNS or time.perf_counter() < deadline:
        times.append(_milliseconds(model, feeds))
    figures = {
        "inputs": {name: list(array.shape) for name, array in feeds.items()},
        "random_inputs": is_random,
        "threads": model.threads,
        "runs": len(times),
        "median_ms": float(np.median(times)),
        "min_ms": min(times),
        "p90_ms": float(np.percentile(times, 90)),
        "first_ms": first,
    }
    return json.dumps(figures, indent=2) if arguments.json else display.bench_report(feeds, figures)


def profile(arguments: Namespace) -> str:
    from ge.cli.profile_display import profile_report

    _protect_model(arguments, "trace")
    model, feeds, is_random = _model_and_inputs(arguments)
    result = ge.profile(model, feeds, seconds=arguments.seconds)
    if arguments.trace is not None:
        result.save_trace(arguments.trace)
    if arguments.json:
        shapes = {name: list(array.shape) for name, array in feeds.items()}
        return json.dumps({"inputs": shapes, "random_inputs": is_random, **result.as_json()}, indent=2)
    return f"{display.input_report(feeds, is_random)}\n\n{profile_report(result, arguments.top, arguments.group)}"


def batch(arguments: Namespace) -> str:
    _protect_model(arguments)
    return batch_command.run(arguments, lambda: _model_for_any_machine(arguments))


def _model_for_any_machine(arguments: Namespace) -> ge.Model:
    if not is_compiled(arguments.model):
        return _compile(arguments)
    _refuse_compile_options(arguments, "input_shape")
    return open_for_inspection(arguments.model)


def _milliseconds(model: ge.Model, feeds: Arrays) -> float:
    start = time.perf_counter()
    model.run(feeds)
    return (time.perf_counter() - start) * 1e3


def _model_and_inputs(arguments: Namespace) -> tuple[ge.Model, Arrays, bool]:
    """The model, its inputs, and whether those are random. Files are read first, since a compile may take long."""
    given = read_archive(arguments.inputs) if arguments.inputs is not None else read_assignments(arguments.input)
    random_shapes = None
    if is_compiled(arguments.model):
        _refuse_compile_options(arguments, *([] if given is None else ["input_shape"]))
        model, random_shapes = ge.load(arguments.model, arguments.threads), arguments.input_shape
    else:
        model = _compile(arguments, arguments.threads)
    if given is None:
        return model, random_inputs(model.inputs, random_shapes, arguments.seed), True
    return model, restore_types(given, [*model.inputs, *model.optional_inputs]), False


def _compile(arguments: Namespace, threads: int | None = None) -> ge.Model:
    options: dict[str, Any] = {name: value for name in _PASSED_ON if (value := getattr(arguments, name)) is not None}
    return ge.compile(
        arguments.model,
        arguments.input_shape,
        constants=read_assignments(arguments.constant),
        reuse_memory=not arguments.no_reuse_memory,
        cache=not arguments.no_cache,
        threads=threads,
        **options,
    )


def _refuse_compile_options(arguments: Namespace, *more: str) -> None:
    for name in (*_PASSED_ON, "constant", "no_reuse_memory", *more):
        if getattr(arguments, name) is not None:
            flag = "--" + name.replace("_", "-")
            raise GeError(f"'{arguments.model}' is already compiled, so {flag} cannot change it: give the ONNX file")


def _protect_model(arguments: Namespace, option: str = "output") -> None:
    paths = arguments.model, getattr(arguments, option)
    if paths[1] is not None and all(map(os.path.exists, paths)) and os.path.samefile(*paths):
        raise GeError(f"writing '{paths[1]}' would destroy the model: choose another name")
