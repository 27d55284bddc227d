"""What each command does. Each returns the text for standard output."""

from __future__ import annotations

import json
import time
from argparse import Namespace

import numpy as np

import ge
from ge._files import is_compiled
from ge.cli import batch as batch_command
from ge.cli import display, inspecting
from ge.cli.arrays import Arrays, write_archive
from ge.cli.loading import compile_model, model_and_inputs, model_for_any_machine, protect_model
from gecore.errors import GeError
from gecore.runtime.model import open_for_inspection

_FEWEST_RUNS = 3


def run(arguments: Namespace) -> str:
    protect_model(arguments)
    model, feeds, is_random = model_and_inputs(arguments)
    outputs = dict(zip((spec.name for spec in model.outputs), model.run(feeds), strict=True))
    if arguments.output is not None:
        write_archive(arguments.output, outputs)
    return display.run_report(feeds, is_random, outputs)


def compile_(arguments: Namespace) -> str:
    if is_compiled(arguments.model):
        open_for_inspection(arguments.model)  # if the file only claims to be one, this says what is wrong with it
        raise GeError(f"'{arguments.model}' is already compiled: give the ONNX file that it was made from")
    protect_model(arguments)
    model = compile_model(arguments)
    model.save(arguments.output)
    return display.compile_report(arguments.output, model)


def inspect(arguments: Namespace) -> str:
    model = model_for_any_machine(arguments)
    return json.dumps(display.facts_of(model), indent=2) if arguments.json else display.inspect_report(model)


def bench(arguments: Namespace) -> str:
    if arguments.compare:
        return inspecting.compare(arguments)
    model, feeds, is_random = model_and_inputs(arguments)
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


def batch(arguments: Namespace) -> str:
    protect_model(arguments)
    return batch_command.run(arguments, lambda: model_for_any_machine(arguments))


def _milliseconds(model: ge.Model, feeds: Arrays) -> float:
    start = time.perf_counter()
    model.run(feeds)
    return (time.perf_counter() - start) * 1e3
