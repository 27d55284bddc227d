"""`ge.profile`, `ge.verify`, `ge.report` and `ge.dump`. See docs/inspecting.md.

Each takes a `ge.Model`, an .om, or anything that `ge.compile` takes, with the `options` for that. `feeds` are as for
`Model.run`, and random by default.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ge
from ge._options import read_debug
from ge._subject import Subject, already_compiled
from ge.cli.random_inputs import random_inputs
from gecore.errors import GeError
from gecore.inspection import dumps
from gecore.inspection import profile as profiling
from gecore.inspection.profile import Profile
from gecore.inspection.verify import Verification
from gecore.passes import DebugOptions
from gecore.runtime.feeds import by_name
from gecore.runtime.files import make_folder, write_text
from gecore.runtime.model import Model

if TYPE_CHECKING:
    from gecore.runtime.model import Feeds

__all__ = ["Profile", "Verification", "dump", "profile", "report", "verify"]


def profile(model: Any, feeds: Feeds | None = None, *, seconds: float = 1.0, **options: Any) -> Profile:
    """Times each kernel for about so many seconds, and holds it against this machine's measured limits.

    A model with state goes on from its state.
    """
    _check_number("seconds", seconds)
    compiled = already_compiled(model, options) or ge.compile(model, **options)
    given = _feeds(compiled, feeds)
    return profiling.profile(compiled._native, compiled.info, lambda: compiled.run(given), seconds)


def verify(
    model: Any, feeds: Feeds | None = None, *, source: Any = None, tolerance: float | None = None, **options: Any
) -> Verification:
    """Compares a model with the reference interpreter, and finds the rewrite or the kernel that causes a difference.

    A model that is already compiled needs its `source` for that. By default, the tolerance follows the model's float
    types, and how far rounding alone moves its outputs.
    """
    if tolerance is not None:
        _check_number("tolerance", tolerance)
    subject = Subject(model, options, source)
    return subject.verify(_feeds(subject.model, feeds), tolerance)


def report(
    model: Any, path: str | os.PathLike[str], feeds: Feeds | None = None, *, seconds: float | None = 1.0, **options: Any
) -> None:
    """Writes one HTML page with the graphs, the profile, the arena and the passes. Without `seconds`, nothing runs."""
    if seconds is not None:
        _check_number("seconds", seconds)
    subject = Subject(model, options)
    write_text(path, subject.report(_feeds(subject.model, feeds), feeds is None, seconds))


def dump(
    source: Any,
    folder: str | os.PathLike[str],
    feeds: Feeds | None = None,
    *,
    graphs: bool = False,
    kernels: Sequence[str | int] | str = (),
    tensors: Sequence[str] | str = (),
    **options: Any,
) -> list[str]:
    """Writes what is asked for, or else all graphs and kernels, and gives the paths of the files.

    Args:
        graphs: the graph after each stage, as text and as ONNX.
        kernels: numbers of kernels, or names of source nodes, for their LLVM IR and assembly. Names may hold * and ?.
        tensors: names of tensors or of source nodes, for the .npy files that the compiled code makes of them.
    """
    chosen = _names("kernels", kernels), _names("tensors", tensors)
    return dump_files(source, folder, lambda model: _feeds(model, feeds), graphs, *chosen, options)


def dump_files(
    source: Any,
    folder: str | os.PathLike[str],
    feeds_for: Callable[[Model], Mapping[str, Any]],
    graphs: bool,
    kernels: Sequence[str],
    tensors: Sequence[str],
    options: Mapping[str, Any],
) -> list[str]:
    """As `dump`, with feeds that depend on the model."""
    if already_compiled(source, {}) is not None:
        raise GeError("the model is already compiled, and holds only code and weights: dumps need its source")
    if not (graphs or kernels or tensors):
        graphs, kernels = True, ["*"]
    place, paths = Path(make_folder(folder)), list[str]()
    debug = read_debug(options.get("debug")) or DebugOptions()
    if graphs:  # as they come, so that they are there if a later stage fails
        debug = replace(debug, dump=dumps.graph_writer(place / "graphs", paths))
    subject = Subject(source, {**options, "debug": debug})
    if kernels:
        paths += subject.dump_kernels(place / "kernels", kernels)
    if tensors:
        paths += subject.dump_tensors(place / "tensors", tensors, feeds_for(subject.model))
    return paths


def _feeds(model: Model, feeds: Feeds | None) -> Mapping[str, Any]:
    return random_inputs(model.inputs, None, 0) if feeds is None else dict(by_name(feeds, model.inputs))


def _check_number(option: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise GeError(f"{option} must be a number from 0, not {value!r}")


def _names(option: str, given: object) -> list[str]:
    items = [given] if isinstance(given, str | int) else given
    if not isinstance(items, Sequence) or not all(type(item) in (str, int) for item in items):
        raise GeError(f"{option} must list names, not {given!r}")
    return list(map(str, items))
