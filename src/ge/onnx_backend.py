"""The engine as an ONNX backend. This module itself has the interface of `onnx.backend.base.Backend`.

ONNX lets an input decide a rank or an axis, and lets an input's rank be unknown. Compiled code needs both fixed, so
such a model is compiled when it is run, once for each such value or shape.
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

import ge
from ge._compilation import check_source
from ge._options import read_constants
from gecore.errors import GeError
from gecore.frontends.onnx import read_model
from gecore.frontends.onnx.inputs import declared_dtype, declared_inputs
from gecore.ir.dtypes import Array
from gecore.ops.declaration import NeedsConstant

_MOST_SPECIALISATIONS = 64
# Test runners pass keywords of their own, such as tolerances, to every backend.
_COMPILE_OPTIONS = ("precision", "target", "streams", "reuse_memory", "cache")


class PreparedModel(base.BackendRep):
    """A model, and what it has been compiled to so far."""

    def __init__(self, model: onnx.ModelProto, options: Mapping[str, Any]) -> None:
        parsed = read_model(check_source(model))
        declared = declared_inputs(parsed)
        for value in parsed.proto.graph.input:
            declared_dtype(value)  # refuses an unsupported type now, even if compiling has to wait
        self._source, self._options = model, options
        self._required = list(declared)
        self._listed = [value.name for value in parsed.proto.graph.input]
        self._outputs = base.namedtupledict("Outputs", [value.name for value in parsed.proto.graph.output])
        self._fixed_shapes = {name for name, shape in declared.items() if shape is None}
        self._open_shapes = {n for n, shape in declared.items() if not all(isinstance(s, int) for s in shape or ())}
        self._fixed_values: set[str] = set()
        self._compiled: OrderedDict[Hashable, ge.Model] = OrderedDict()
        self._lock = threading.Lock()
        if not self._fixed_shapes:
            try:
                self._compile({})
            except NeedsConstant as need:
                self._specialise_for(need)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by position and by name. `inputs` is a list, a dict or the only input's array."""
        feeds = self._by_name(inputs)
        with self._lock:
            model = self._model_for(feeds)
            variable = {name: value for name, value in feeds.items() if name not in self._fixed_values}
        return self._outputs(*model.run(variable))

    def _by_name(self, inputs: Any) -> dict[str, Any]:
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) not in (len(self._required), len(self._listed)):
                raise GeError(f"the model takes the inputs {self._required}, but got {len(values)}")
            inputs = dict(zip(self._required if len(values) == len(self._required) else self._listed, values))
        if missing := [name for name in self._required if name not in inputs]:
            raise GeError(f"missing input: {', '.join(map(repr, missing))}")
        return dict(inputs)

    def _model_for(self, feeds: Mapping[str, Any]) -> ge.Model:
        while True:
            try:
                model = self._compile(feeds)
            except NeedsConstant as need:
                self._specialise_for(need)
                continue
            # An input's default may have been compiled in, and then another value needs code of its own.
            taken = {spec.name for spec in (*model.inputs, *model.optional_inputs)} | self._fixed_values
            overridden = {name for name in feeds if name in self._listed and name not in taken}
            if not overridden:
                return model
            self._fixed_values |= overridden

    def _specialise_for(self, need: NeedsConstant) -> None:
        """Fix the shapes of the needed inputs, which may be enough, and the next time their values."""
        needed = {value.name for value in need.values if value.name in self._listed}
        if names := (needed & self._open_shapes) - self._fixed_shapes:
            self._fixed_shapes |= names
        elif names := needed - self._fixed_values:
            self._fixed_values |= names
        else:
            raise need

    def _compile(self, feeds: Mapping[str, Any]) -> ge.Model:
        constants = read_constants({name: feeds[name] for name in sorted(self._fixed_values & feeds.keys())})
        shapes = {name: _shape_of(name, feeds[name]) for name in sorted(self._fixed_shapes)}
        values = ((name, array.dtype, array.shape, array.tobytes()) for name, array in constants.items())
        key = tuple(shapes.items()), tuple(values)
        if key not in self._compiled:
            self._compiled[key] = ge.compile(self._source, shapes, constants=constants, **self._options)
            if len(self._compiled) > _MOST_SPECIALISATIONS:
                self._compiled.popitem(last=False)
        self._compiled.move_to_end(key)
        return self._compiled[key]


class Backend(base.Backend):
    """Takes `ge.compile`'s options precision, target, streams, reuse_memory and cache as keywords."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        if not cls.supports_device(device):
            raise GeError(f'the device {device!r} is not available: use "CPU"')
        return PreparedModel(model, {name: kwargs[name] for name in _COMPILE_OPTIONS if name in kwargs})

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node, at the keyword `opset_version` or else at the newest opset that the installed onnx knows."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise GeError(f"the node takes the inputs {names}, but got {len(inputs)}")
            inputs = dict(zip(names, inputs))
        feeds = {name: np.asarray(value) for name, value in inputs.items()}
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        graph = helper.make_graph([node], node.op_type, [_value_info(*feed) for feed in feeds.items()], outputs)
        opset = helper.make_opsetid("", kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
        return cls.run_model(helper.make_model(graph, opset_imports=[opset]), feeds, device, **kwargs)


def _shape_of(name: str, value: Any) -> tuple[int, ...]:
    try:
        return np.asarray(value).shape
    except ValueError as error:
        raise GeError(f"input '{name}' is not an array: {error}") from None


def _value_info(name: str, array: Array) -> onnx.ValueInfoProto:
    try:
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
    except (KeyError, ValueError):
        raise GeError(f"the input '{name}' is of type {array.dtype}, which ONNX does not have") from None


supports_device = Backend.supports_device
is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
