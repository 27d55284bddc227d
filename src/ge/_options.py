"""The options of `ge.compile`, checked and put into one form."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields

import numpy as np

from ge import _extensions
from gecore.backends.cpu.target import Target, resolve_target
from gecore.backends.cuda.target import CudaTarget, is_cuda, resolve_cuda_target
from gecore.compiler import PRECISIONS, SWITCHES
from gecore.errors import GeError
from gecore.frontends.input_shapes import InputShapes, as_list, is_integer
from gecore.ir.dtypes import Array
from gecore.passes import DebugOptions


@dataclass(frozen=True)
class Options:
    """All that decides what a model compiles to, besides the model and the compiler."""

    gears: list[InputShapes]  # just one, without gears
    targets: tuple[Target | CudaTarget, ...]  # best first
    outputs: list[str] | None = None
    constants: dict[str, Array] = field(default_factory=dict)
    precision: str | None = None
    reuse_memory: bool = True
    streams: int | None = None
    state: dict[str, str] = field(default_factory=dict)
    gear_labels: tuple[tuple[int, ...], ...] = ()  # by which `acl` selects a gear
    debug: DebugOptions | None = None
    threads: int | None = None  # decides only how the result is run

    def identity(self) -> dict[str, object]:
        """The options in a form whose `repr` leaves nothing out."""
        constants = {
            name: (str(array.dtype), array.shape, hashlib.sha256(array.tobytes()).hexdigest())
            for name, array in sorted(self.constants.items())
        }
        named = {option.name: getattr(self, option.name) for option in fields(self) if option.name != "threads"}
        return named | {"constants": constants}


def read_targets(target: object) -> tuple[Target | CudaTarget, ...]:
    """One name, or several in a list or with commas. They come back in the order in which a loader should try them."""
    names = target.strip().strip(",").split(",") if isinstance(target, str) else as_list(target) or [target]
    if any(isinstance(name, str) and is_cuda(name) for name in names):
        if len(names) > 1:
            raise GeError(f"a model for a GPU has one target, not {target!r}: compile a file for each")
        return (resolve_cuda_target(str(names[0])),)
    targets = dict.fromkeys(map(_read_target, names))
    return tuple(
        sorted(
            targets,
            key=lambda each: (each.architecture, -len(each.features), -len(each.extensions), each.cpu == "generic"),
        )
    )


def _read_target(target: object) -> Target:
    if not isinstance(target, str):
        raise GeError(f'target must be a name such as "native" or "x86-64-v3", not {target!r}')
    return resolve_target(target.strip())


def read_outputs(outputs: object) -> list[str] | None:
    if outputs is None:
        return None
    names = [outputs] if isinstance(outputs, str) else as_list(outputs)
    if not names or not all(isinstance(name, str) for name in names):
        raise GeError(f"outputs must list the names of one or more tensors, not {outputs!r}")
    return list(map(str, names))


def read_constants(constants: object) -> dict[str, Array]:
    if constants is None:
        return {}
    if not isinstance(constants, Mapping) or not all(isinstance(name, str) for name in constants):
        raise GeError("constants must be a dict from names of inputs to arrays")
    return {name: _read_constant(name, value) for name, value in constants.items()}


def _read_constant(name: str, value: object) -> Array:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise GeError(f"the constant for '{name}' is not an array: {error}") from None
    if array.dtype.kind in "OSU":
        raise GeError(f"the constant for '{name}' must hold numbers, not {array.dtype}")
    return array


def read_switch(option: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise GeError(f"{option} must be True or False, not {value!r}")
    return bool(value)


def read_precision(precision: object) -> str | None:
    if precision is None:
        return None
    if not isinstance(precision, str) or precision not in PRECISIONS:
        choices = ", ".join(f'"{name}"' for name in PRECISIONS)
        raise GeError(f"precision must be None, for the model's own types, or one of {choices}, not {precision!r}")
    return precision


def read_streams(streams: object) -> int | None:
    if streams is None:
        return None
    if not is_integer(streams) or streams < 1:
        raise GeError(f"streams must be None or a whole number from 1, not {streams!r}")
    return int(streams)


def read_state(state: object) -> dict[str, str]:
    if state is None:
        return {}
    if not isinstance(state, Mapping) or not all(isinstance(name, str) for pair in state.items() for name in pair):
        raise GeError("state must be a dict from names of outputs to the names of the inputs that they feed")
    return {str(output): str(name) for output, name in state.items()}


def read_debug(debug: object) -> DebugOptions | None:
    if debug is None:
        return None
    if not isinstance(debug, DebugOptions):
        raise GeError(f"debug must be a ge.DebugOptions, not {debug!r}")
    if unknown := sorted(set(debug.disabled) - (known := SWITCHES | _extensions.pass_names())):
        raise GeError(f"nothing called {unknown} can be disabled: choose from {', '.join(sorted(known))}")
    return debug


def with_dumps(given: DebugOptions | None) -> DebugOptions:
    """The options, and what the environment variable DUMP_GE_GRAPH asks for."""
    debug, level = given or DebugOptions(), os.environ.get("DUMP_GE_GRAPH", "").strip()
    if level in ("", "0"):
        return debug
    if level not in ("1", "2", "3"):
        raise GeError(f"DUMP_GE_GRAPH must be 1, 2 or 3 to dump graphs, or 0 not to, but is {level!r}")
    from gecore.inspection.dumps import dumping_graphs

    return dumping_graphs(debug)
