"""A model with strings. Its native code sees only their handles, which Python makes and reads around each run."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gecore.errors import GeError
from gecore.frontends.onnx.strings import Boundary
from gecore.ir.dtypes import Array
from gecore.ops.onnx.strings import string_table, to_handles, to_strings
from gecore.runtime.feeds import by_name, check_names
from gecore.runtime.image import TensorSpec
from gecore.runtime.model import Model

if TYPE_CHECKING:
    from gecore.runtime.model import Destinations, Feeds


def with_strings(compiled: Model, boundary: Boundary) -> Model:
    """The model as its source declares it: that is `compiled` itself, if no string reaches Python."""
    model = HostedModel(compiled, boundary)
    needs_table = any(spec.dtype == object for spec in (*model.inputs, *model.optional_inputs, *model.outputs))
    return model if needs_table or set(compiled.summary.host_operators) - {"ImageDecoder"} else compiled


def _strings(name: str, given: object) -> Array:
    try:
        array = np.array(given, object)
        texts = [item.decode() if isinstance(item, bytes) else item for item in array.flat]
    except UnicodeDecodeError as error:
        raise GeError(f"the input '{name}' holds bytes that are not UTF-8: {error}") from None
    except ValueError as error:
        raise GeError(f"the input '{name}' is not an array: {error}") from None
    if not all(isinstance(text, str) for text in texts):
        raise GeError(f"the input '{name}' must hold strings")
    return np.array(texts, object).reshape(array.shape)


class HostedModel(Model):
    """Runs and describes itself as any model does, but has no .om."""

    def __init__(self, compiled: Model, boundary: Boundary) -> None:
        super().__init__(compiled._native, compiled._threads_asked)
        self._compiled, self._boundary = compiled, boundary

        def declared(spec: TensorSpec) -> TensorSpec:
            is_string = spec.name.removesuffix(".elements") in boundary.strings or spec.name in boundary.strings
            return replace(spec, dtype=np.dtype(object)) if is_string else spec

        self.inputs, self.outputs = list(map(declared, self.inputs)), list(map(declared, self.outputs))
        self.optional_inputs = list(map(declared, self.optional_inputs))

    def run(
        self, feeds: Feeds, timeout: float | None = None, *, out: Destinations | None = None, stream: object = None
    ) -> list[Array]:
        """As `Model.run`. Strings are `str`s or UTF-8 bytes. `timeout` cannot stop a host operator."""
        if stream is not None:
            raise GeError("a model with strings takes and returns arrays of the host, so it cannot run on a stream")
        if out is not None:
            raise GeError("out= is not supported for a model with strings")
        if self.has_state:
            self._wait_for_submitted(timeout)
        given, specs = dict[str, Any](by_name(feeds, self.inputs)), [*self.inputs, *self.optional_inputs]
        check_names(given, specs, "input")
        with string_table(self._boundary.constants):
            texts = (spec.name for spec in specs if spec.dtype == object and spec.name in given)
            given |= {name: to_handles(_strings(name, given[name])) for name in texts}
            results = self._compiled.run(given, timeout)
            return [to_strings(y) if spec.dtype == object else y for y, spec in zip(results, self.outputs)]

    def save(self, path: str | os.PathLike[str]) -> None:
        operators = self.summary.host_operators
        raise GeError(
            "an .om must run without Python, but the model has "
            + (f"the host operators {', '.join(operators)}" if operators else "strings as inputs or outputs")
            + ": compile it from its source where it is used, or cut those nodes off"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return HostedModel, (self._compiled, self._boundary)
