"""A model that is looked into: compiled while the compiler is watched, or already compiled, or both."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import ge
from ge._files import is_compiled
from ge._hosted import HostedModel
from ge._options import read_debug
from gecore.errors import GeError
from gecore.frontends.input_shapes import DeclaredShapes
from gecore.frontends.source import Source, TypedGraph
from gecore.inspection import dumps, report, verify
from gecore.inspection.compilation import Arrays, Compilation
from gecore.inspection.profile import profile
from gecore.ir.dtypes import Array
from gecore.ir.graph import Graph
from gecore.ir.types import Shape
from gecore.ops.onnx.strings import string_table, to_handles
from gecore.passes import DebugOptions
from gecore.runtime.feeds import prepare_feeds
from gecore.runtime.image import MAGIC
from gecore.runtime.model import Model, open_for_inspection

# The options of `ge.compile` that a typed graph has already taken in.
_ABOUT_THE_SOURCE = (
    "signature",
    "input_shape",
    "dynamic_dims",
    "dynamic_batch_size",
    "dynamic_image_size",
    "outputs",
    "constants",
)
_REDUCED_PRECISION_TOLERANCE = 5e-2


def already_compiled(model: object, options: Mapping[str, Any]) -> Model | None:
    """The model, if it is a `Model` or an .om. Of the options, only the number of threads can then be honoured."""
    if isinstance(model, str | os.PathLike):
        if "\0" in os.fsdecode(model) or not is_compiled(os.fsdecode(model)):
            return None
    elif isinstance(model, bytes | bytearray | memoryview):
        if bytes(model[: len(MAGIC)]) != MAGIC:
            return None
    elif not isinstance(model, Model):
        return None
    threads = options.get("threads")
    refused = [name for name in options if name != "threads"]
    refused += ["threads"] * (isinstance(model, Model) and threads not in (None, model.threads))
    if refused:
        raise GeError(f"the model is already compiled, so {', '.join(refused)} cannot change it: give its source")
    if isinstance(model, Model):
        return model
    return open_for_inspection(model) if threads is None else ge.load(model, threads)


@dataclass
class _Typed(Source):
    graph: Graph

    def declared_inputs(self) -> DeclaredShapes:
        return {}

    def typed(
        self, shapes: Mapping[str, Shape], constants: Mapping[str, Array], outputs: Sequence[str] | None
    ) -> TypedGraph:
        return TypedGraph(self.graph)


class Subject:
    """`source` is that of a `model` that is already compiled. `options` are those of `ge.compile`."""

    def __init__(self, model: Any, options: Mapping[str, Any], source: Any = None) -> None:
        self._options, self._debug = dict(options), read_debug(options.get("debug")) or DebugOptions()
        compiled = already_compiled(model, options if source is None else {"threads": options.get("threads")})
        if compiled is None and source is not None:
            raise GeError("only a model that is already compiled has a source to be given apart")
        self.name = os.path.basename(os.fsdecode(model)) if isinstance(model, str | os.PathLike) else "model"
        self._compilation: Compilation | None = None
        if compiled is None or source is not None:
            self._compilation = Compilation(self._debug)
            watched: dict[str, Any] = self._options | {"debug": self._compilation.options}
            fresh = ge.compile(model if source is None else source, **watched)
        self.model = compiled or fresh
        if self.model.device != "cpu":
            raise GeError("verify, report and dump look into CPU code alone: compile the source for a CPU to use them")

    def verify(self, feeds: Mapping[str, Any], tolerance: float | None) -> verify.Verification:
        with self._in_numbers(feeds) as (model, arrays):
            if self._compilation is None:
                # Copies, so that the caller's model keeps its state.
                many, one = (ge.load(memoryview(model._native), threads) for threads in (model.threads, 1))
                return verify.verify_alone(many, one, arrays)
            model._native.check_runnable()
            model = ge.load(memoryview(model._native), model.threads) if model.has_state else model
            least = _REDUCED_PRECISION_TOLERANCE if self._options.get("precision") else 0.0
            return verify.verify(model, arrays, self._compilation, self._compile, tolerance, least)

    def report(self, feeds: Mapping[str, Any], is_random: bool, seconds: float | None) -> str:
        """The page. Without `seconds` the model is not run."""
        notes, timed = [], None
        if self._compilation is None:
            notes.append("An .om holds only code and weights. For its graphs, arena and passes, report on its source.")
        with self._in_numbers(feeds) as (model, arrays):
            try:
                timed = (
                    None if seconds is None else profile(model._native, model.info, lambda: model.run(arrays), seconds)
                )
            except GeError as error:
                if not is_random:
                    raise
                notes.append(f"There is no profile, since the model did not run on random inputs: {error}")
            gear = self._compilation.gear_for(arrays, model) if self._compilation else None
            return report.page(self.name, self.model, arrays, gear, timed, notes)

    def dump_kernels(self, folder: Path, wanted: Sequence[str]) -> list[str]:
        assert self._compilation is not None
        library = self._compilation.gear_for({}, self.model).library  # all gears share it
        return dumps.write_kernels(folder, library, dumps.choose_kernels(library, wanted))

    def dump_tensors(self, folder: Path, wanted: Sequence[str], feeds: Mapping[str, Any]) -> list[str]:
        """The model is compiled once more, with these tensors as its outputs."""
        assert self._compilation is not None
        with self._in_numbers(feeds) as (model, arrays):
            gear = self._compilation.gear_for(arrays, model)
            graph, outputs = gear.source, list(zip(gear.source.output_names, gear.source.outputs, strict=True))
            graph.set_outputs(list(dumps.choose_tensors(graph, wanted).items()))
            try:
                opened = self._compile(graph, DebugOptions())
            finally:
                graph.set_outputs(outputs)
            return dumps.write_tensors(folder, verify.first_run(opened, gear.all_feeds(arrays)))

    def _compile(self, graph: Graph, debug: DebugOptions) -> Model:
        options = {name: x for name, x in self._options.items() if name not in (*_ABOUT_THE_SOURCE, "state")}
        caps = [most for most in (debug.max_rewrites, self._debug.max_rewrites) if most is not None]
        options["debug"] = replace(debug, disabled=self._debug.disabled, max_rewrites=min(caps, default=None))
        return ge.compile(_Typed(graph), **options)

    @contextmanager
    def _in_numbers(self, feeds: Mapping[str, Any]) -> Iterator[tuple[Model, Arrays]]:
        """The native model and its checked inputs, in which handles stand for strings."""
        hosted = self.model if isinstance(self.model, HostedModel) else None
        model = hosted._compiled if hosted else self.model
        texts = {spec.name for spec in (*self.model.inputs, *self.model.optional_inputs) if spec.dtype == object}
        with string_table(hosted._boundary.constants) if hosted else nullcontext():
            numbers = {name: to_handles(np.asarray(x).astype(str)) if name in texts else x for name, x in feeds.items()}
            yield model, prepare_feeds(numbers, [*model.inputs, *model.optional_inputs])
