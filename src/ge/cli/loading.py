"""The model and the inputs that a command line names."""

from __future__ import annotations

import os
from argparse import Namespace
from typing import Any

import ge
from ge._files import is_compiled
from ge.cli.arrays import Arrays, read_archive, read_assignments, restore_types
from ge.cli.random_inputs import random_inputs
from gecore.errors import GeError
from gecore.runtime.model import open_for_inspection

# The options that `ge.compile` takes as they are.
_PASSED_ON = (
    "dynamic_dims",
    "dynamic_batch_size",
    "dynamic_image_size",
    "outputs",
    "target",
    "precision",
    "streams",
    "signature",
)


def model_and_inputs(arguments: Namespace) -> tuple[ge.Model, Arrays, bool]:
    """The model, its inputs, and whether those are random. Files are read first, since a compile may take long."""
    given = given_inputs(arguments)
    if is_compiled(arguments.model):
        options_for(arguments, given)
        model = ge.load(arguments.model, arguments.threads)
    else:
        model = compile_model(arguments, arguments.threads)
    return model, inputs_for(model, arguments, given), given is None


def given_inputs(arguments: Namespace) -> Arrays | None:
    return read_archive(arguments.inputs) if arguments.inputs is not None else read_assignments(arguments.input)


def inputs_for(model: ge.Model, arguments: Namespace, given: Arrays | None) -> Arrays:
    """Those given, or else random ones."""
    if given is None:
        shapes = arguments.input_shape if is_compiled(arguments.model) else None
        return random_inputs(model.inputs, shapes, arguments.seed)
    return restore_types(given, [*model.inputs, *model.optional_inputs])


def options_for(arguments: Namespace, given: Arrays | None) -> dict[str, Any]:
    """The options for a source. An .om takes only its threads, and --input-shape for random inputs."""
    if not is_compiled(arguments.model):
        return compile_options(arguments, arguments.threads)
    refuse_compile_options(arguments, *([] if given is None else ["input_shape"]))
    return {"threads": arguments.threads}


def model_for_any_machine(arguments: Namespace) -> ge.Model:
    if not is_compiled(arguments.model):
        return compile_model(arguments)
    refuse_compile_options(arguments, "input_shape")
    return open_for_inspection(arguments.model)


def compile_model(arguments: Namespace, threads: int | None = None) -> ge.Model:
    return ge.compile(arguments.model, **compile_options(arguments, threads))


def compile_options(arguments: Namespace, threads: int | None) -> dict[str, Any]:
    """For `ge.compile`."""
    return {name: value for name in _PASSED_ON if (value := getattr(arguments, name)) is not None} | {
        "input_shape": arguments.input_shape,
        "constants": read_assignments(arguments.constant),
        "reuse_memory": not arguments.no_reuse_memory,
        "cache": not arguments.no_cache,
        "threads": threads,
    }


def refuse_compile_options(arguments: Namespace, *more: str) -> None:
    for name in (*_PASSED_ON, "constant", "no_reuse_memory", *more):
        if getattr(arguments, name) is not None:
            flag = "--" + name.replace("_", "-")
            raise GeError(f"'{arguments.model}' is already compiled, so {flag} cannot change it: give the ONNX file")


def protect_model(arguments: Namespace, option: str = "output") -> None:
    paths = arguments.model, getattr(arguments, option)
    if paths[1] is not None and all(map(os.path.exists, paths)) and os.path.samefile(*paths):
        raise GeError(f"writing '{paths[1]}' would destroy the model: choose another name")
