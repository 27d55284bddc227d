"""A model with host operators: Python runs those, before and after one call of the native code for all other nodes."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from gecore.errors import GeError
from gecore.frontends.onnx.host_split import HostSplit, is_string
from gecore.frontends.onnx.inputs import declared_dtype, declared_shape
from gecore.ir.dtypes import Array
from gecore.runtime.feeds import by_name, check_names, prepare_feeds
from gecore.runtime.image import TensorSpec
from gecore.runtime.model import Model, Summary

if TYPE_CHECKING:
    from gecore.runtime.model import Destinations, Feeds


def _spec(value: onnx.ValueInfoProto) -> TensorSpec:
    dtype = np.dtype(object) if is_string(value) else declared_dtype(value).numpy
    shape = tuple("?" if size is None else size for size in declared_shape(value) or ())
    ranges = tuple((size, size) if isinstance(size, int) else (0, None) for size in shape)
    return TensorSpec(value.name, dtype, shape, ranges)


def _strings(name: str, given: object) -> Array:
    array = np.array(given, object)
    try:
        texts = [item.decode() if isinstance(item, bytes) else item for item in array.flat]
    except UnicodeDecodeError as error:
        raise GeError(f"the input '{name}' holds bytes that are not UTF-8: {error}") from None
    if not all(isinstance(text, str) for text in texts):
        raise GeError(f"the input '{name}' must hold strings" if given is not None else f"missing input: '{name}'")
    return np.array(texts, object).reshape(array.shape)


class HostedModel(Model):
    """Runs and describes itself as any model does, but has no .om."""

    def __init__(self, parts: HostSplit, native: Model | None) -> None:
        self._parts, self._compiled = replace(parts, native=None), native
        inner = {spec.name: spec for spec in (*native.inputs, *native.outputs)} if native else {}
        # An input that `constants=` has fixed is gone from the native code, but a host operator may still read it.
        read = {name for node in (*parts.before, *parts.after) for name in node.inputs}
        read |= {value.name for value in parts.outputs}
        kept = [x for x in parts.inputs if not native or is_string(x) or x.name in inner or x.name in read]
        self.inputs = [inner.get(value.name) or _spec(value) for value in kept]
        self.outputs = [inner.get(value.name) or _spec(value) for value in parts.outputs]
        self.optional_inputs = native.optional_inputs if native else []
        self.architecture, self.features = (native.architecture, native.features) if native else ("any", ())
        self.threads, self.has_state = (native.threads, native.has_state) if native else (1, False)
        self._backgrounds = {}

    def run(self, feeds: Feeds, timeout: float | None = None, *, out: Destinations | None = None) -> list[Array]:
        """As `Model.run`. Strings are `str`s or UTF-8 bytes. `timeout` cannot stop a host operator."""
        if out is not None:
            raise GeError("out= is not supported for a model with host operators")
        if self.has_state:
            self._wait_for_submitted(timeout)
        given, specs = by_name(feeds, self.inputs), [*self.inputs, *self.optional_inputs]
        check_names(given, specs, "input")
        texts = {spec.name: _strings(spec.name, given.get(spec.name)) for spec in specs if spec.dtype == object}
        numbers = {name: value for name, value in given.items() if name not in texts}
        tensors = self._parts.constants | texts | prepare_feeds(numbers, [s for s in specs if s.name not in texts])
        for node in self._parts.before:
            node.run(tensors)
        if native := self._compiled:
            taken = [spec.name for spec in (*native.inputs, *native.optional_inputs) if spec.name in tensors]
            results = native.run({name: tensors[name] for name in taken}, timeout)
            tensors.update(zip((spec.name for spec in native.outputs), results))
        for node in self._parts.after:
            node.run(tensors)
        return [np.array(tensors[spec.name]) for spec in self.outputs]

    def reset(self) -> None:
        if self._compiled:
            self._wait_for_submitted(None)
            self._compiled.reset()

    def save(self, path: str | os.PathLike[str]) -> None:
        raise GeError(
            f"an .om must run without Python, but the model has the host operators {', '.join(self._host_operators)}: "
            "compile it from its source where it is used, or cut those nodes off"
        )

    @property
    def _host_operators(self) -> list[str]:
        return sorted({node.op_type for node in (*self._parts.before, *self._parts.after)})

    @property
    def info(self) -> dict[str, Any]:
        native = self._compiled.info if self._compiled else {"target": "Python"}
        return native | {"host_operators": self._host_operators}

    @property
    def summary(self) -> Summary:
        native = self._compiled.summary if self._compiled else Summary(0, 0, 1, 0, [], 0, 0, 0, 0)
        operators = native.operators + len(self._parts.before) + len(self._parts.after)
        return replace(native, operators=operators, host_operators=self._host_operators)
