"""`InferenceSession`."""

from __future__ import annotations

import copy
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

import ge
from ge._files import absolute, is_compiled
from ge._ort import description
from ge._ort.description import Description, ModelMetadata, NodeArg
from ge._ort.options import CPU, Providers, RunOptions, SessionOptions, providers_without_effect
from ge._ort.values import IOBinding, OrtValue
from gecore.errors import GeError, nearest
from gecore.runtime.image import MAGIC

if TYPE_CHECKING:
    from ge.onnx_backend import PreparedModel


class InferenceSession:
    """Compiles an ONNX model or loads an .om, from a path or bytes. Any number of threads may run one session.

    `model` is the `ge.Model`. It is None where the inputs decide a rank or an axis, or where there are sequences or
    optionals: such a model is compiled as `ge.onnx_backend` does it, at the first run with each of those.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        **kwargs: object,
    ) -> None:
        if not isinstance(sess_options, SessionOptions | None):
            raise GeError(f"sess_options must be a ge.SessionOptions, not {sess_options!r}")
        options = self._options = copy.deepcopy(sess_options) or SessionOptions()
        ignored = [*options.without_effect(), *providers_without_effect(providers, provider_options)]
        options.report([*ignored, *(f"the keyword {name}" for name in kwargs)])

        self._source: Any = path_or_bytes
        if is_path := isinstance(path_or_bytes, str | os.PathLike):
            self._source = absolute(path_or_bytes)
        self.model: ge.Model | None = None
        if is_compiled(self._source) if is_path else isinstance(self._source, bytes) and self._source.startswith(MAGIC):
            self.model = ge.load(self._source, options.intra_op_num_threads or None)
            ports = self.model.inputs, self.model.outputs, self.model.optional_inputs
            inputs, outputs, optional = (list(map(description.of_spec, specs)) for specs in ports)
            self._description = Description(inputs, outputs, optional)
        else:
            self._description = description.describe(self._source, options)
            self.model = self._compile() if self._description.is_plain else None
        if self.model is None:
            self._prepare_for_later()

        self._places = {output.name: place for place, output in enumerate(self._description.outputs)}
        taken = [*self.model.inputs, *self.model.optional_inputs] if self.model else []
        # The defaults that have become constants of the code, so that another value needs code of its own.
        self._compiled_in = {x.name for x in self._description.overridable} - {spec.name for spec in taken}
        if self.model and not self._compiled_in:
            self._source = None  # it may be as large as the weights
        if options.optimized_model_filepath:
            if self.model is None:
                options.report(["for a model that is compiled when it is run, optimized_model_filepath"])
            else:
                self.model.save(options.optimized_model_filepath)

    def _compile(self) -> ge.Model | None:
        known = self._description
        shapes = {x.name: x.shape for x in known.inputs if x.name in known.resized}
        tensors = [known.maps[y.name][0] if y.name in known.maps else y.name for y in known.outputs]
        try:
            model = ge.compile(
                self._source, shapes or None, outputs=tensors if known.maps else None, **self._options.for_compiling()
            )
        except GeError as error:
            from gecore.ops.declaration import NeedsConstant

            if isinstance(error, NeedsConstant):
                return None
            raise
        names = {size for x in known.inputs for size in x.shape}
        for output, spec in zip(known.outputs, model.outputs):
            if output.name not in known.maps:
                description.refine(output, spec, names)
        return model

    def _prepare_for_later(self) -> None:
        """Refuses now what can be refused, and reads the file while it is sure to be there."""
        from gecore.frontends.onnx import read_model
        from gecore.frontends.onnx.digest import external_files

        if not external_files(model := read_model(self._source, in_place=False)):
            self._source = model.proto
        _ = self._prepared

    @cached_property
    def _prepared(self) -> PreparedModel:
        from ge.onnx_backend import PreparedModel

        return PreparedModel(self._source, self._options.for_compiling())

    def __getstate__(self) -> dict[str, Any]:
        """A copy compiles again what is compiled at a run."""
        return {name: value for name, value in vars(self).items() if name != "_prepared"}

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """The named outputs, or all of them. A sequence is a list of arrays, and an empty optional is None."""
        if run_options is not None:
            if not isinstance(run_options, RunOptions):
                raise GeError(f"run_options must be a ge.RunOptions, not {run_options!r}")
            run_options.report(["only_execute_path_to_fetches"] * run_options.only_execute_path_to_fetches)
            if run_options.terminate:
                raise GeError("the run was stopped, since `terminate` is set in its options")
        places = None if output_names is None else self._places_of(output_names)
        if self.model is not None and (not self._compiled_in or self._compiled_in.isdisjoint(input_feed)):
            results: list[Any] = self.model.run(input_feed)
            for name, (_, keys) in self._description.maps.items():
                rows = np.atleast_2d(results[self._places[name]]).tolist()
                results[self._places[name]] = [dict(zip(keys, row)) for row in rows]
        else:
            absent = {x.name: None for x in self._description.inputs if x.type.startswith("optional")}
            results = list(self._prepared.run(absent | dict(input_feed)))
        return [results[place] for place in places] if places else results

    def _places_of(self, names: Sequence[str]) -> list[int]:
        try:
            if not isinstance(names, str | Mapping):
                return [self._places[name] for name in names]
        except TypeError:
            pass
        except KeyError as error:
            name = error.args[0]
            hint = nearest(str(name), self._places) or f": its outputs are {', '.join(map(repr, self._places))}"
            raise GeError(f"the model has no output {name!r}{hint}") from None
        raise GeError("`run` takes a list of the outputs' names, or None for all, and then a dict of the inputs")

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """Calls `callback(outputs, user_data, message)` on another thread. The message is empty after a success."""

        def run(feeds: Mapping[str, Any]) -> None:
            try:
                results, message = self.run(output_names, feeds, run_options), ""
            except GeError as error:
                results, message = [], str(error)
            callback(results, user_data, message)

        threading.Thread(target=run, args=(dict(input_feed),), name="ge-run").start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not (destinations := iobinding.destinations):
            raise GeError("no output is bound: call `bind_output` first")
        results = self.run(list(destinations), iobinding.feeds, run_options)
        for (name, array), result in zip(destinations.items(), results):
            if array is not None:
                if (array.dtype, array.shape) != (result.dtype, result.shape):
                    raise GeError(
                        f"output '{name}' is {result.dtype}{list(result.shape)}, "
                        f"but is bound to {array.dtype}{list(array.shape)}"
                    )
                np.copyto(array, result)
        iobinding.results = [new if given is None else given for given, new in zip(destinations.values(), results)]

    def get_inputs(self) -> list[NodeArg]:
        return list(self._description.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._description.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._description.overridable)

    def get_modelmeta(self) -> ModelMetadata:
        return self._description.metadata

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[Any, Any]] | None = None
    ) -> None:
        self._options.report(list(providers_without_effect(providers, provider_options)))

    def disable_fallback(self) -> None:
        """A session never falls back to anything."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """No file is written, so there is no name to return. `ge profile` times each kernel."""
        return ""
