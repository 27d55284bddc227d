"""The engine as an ONNX backend. This module itself has the interface of `onnx.backend.base.Backend`.

ONNX lets an input decide a rank or an axis, and lets an input's rank be unknown. Compiled code needs both fixed, so
such a model is compiled when it is run, once for each such value or shape. So is one that takes sequences or optionals,
once for each length and presence.
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

import ge
from ge._containers import Structure, is_container, map_keys, put_together, take_apart, with_tensor_inputs
from ge._options import read_constants
from ge._sources import check_source
from gecore.errors import GeError
from gecore.frontends.onnx import read_model
from gecore.frontends.onnx.inputs import declared_dtype, declared_inputs
from gecore.ir.dtypes import Array
from gecore.ops.declaration import NeedsConstant

T = TypeVar("T")

_MOST_SPECIALISATIONS = 64
# Test runners pass keywords of their own, such as tolerances, to every backend.
_COMPILE_OPTIONS = ("precision", "target", "streams", "reuse_memory", "cache")


class PreparedModel(base.BackendRep):
    """A model, and what it has been compiled to so far."""

    def __init__(self, model: onnx.ModelProto, options: Mapping[str, Any]) -> None:
        parsed = read_model(check_source(model))
        self._proto, self._options = parsed.proto, options
        self._required = list(declared_inputs(parsed))
        self._listed = [value.name for value in parsed.proto.graph.input]
        self._output_names = [value.name for value in parsed.proto.graph.output]
        self._map_keys = map_keys(parsed.proto)
        self._outputs = base.namedtupledict("Outputs", self._output_names)
        self._variants: OrderedDict[Hashable, _TensorModel] = OrderedDict()
        self._lock = threading.Lock()
        if not any(map(is_container, parsed.proto.graph.input)):
            self._variants[()] = _TensorModel(model, options)
        elif parsed.path is not None:  # its variants are copies of the proto, which have no file
            self._proto = read_model(model, in_place=False).proto

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by position and by name. `inputs` is a list, a dict or the only input's array.

        A sequence is a list of arrays, and an empty optional is None.
        """
        structures, feeds = take_apart(self._proto, self._by_name(inputs))
        with self._lock:
            model, variable = self._variant_for(structures).model_for(feeds)
        results = dict(zip((spec.name for spec in model.outputs), model.run(variable), strict=True))
        return self._outputs(*put_together(self._output_names, results, self._map_keys))

    @property
    def host_operators(self) -> list[str]:
        """The operators that run in Python, in all that has been compiled so far."""
        with self._lock:
            models = [model for variant in self._variants.values() for model in variant.compiled.values()]
        return sorted({name for model in models for name in model.summary.host_operators})

    def _variant_for(self, structures: Mapping[str, Structure]) -> _TensorModel:
        key = tuple(structures.items())
        return _recall(
            self._variants, key, lambda: _TensorModel(with_tensor_inputs(self._proto, structures), self._options)
        )

    def _by_name(self, inputs: Any) -> dict[str, Any]:
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) not in (len(self._required), len(self._listed)):
                raise GeError(f"the model takes the inputs {self._required}, but got {len(values)}")
            inputs = dict(zip(self._required if len(values) == len(self._required) else self._listed, values))
        if missing := [name for name in self._required if name not in inputs]:
            raise GeError(f"missing input: {', '.join(map(repr, missing))}")
        return dict(inputs)


def _recall(kept: OrderedDict[Hashable, T], key: Hashable, make: Callable[[], T]) -> T:
    """What is kept under a key, made now if it is missing. What was used longest ago makes room."""
    if key not in kept:
        kept[key] = make()
        if len(kept) > _MOST_SPECIALISATIONS:
            kept.popitem(last=False)
    kept.move_to_end(key)
    return kept[key]


class _TensorModel:
    """A model that takes only tensors, compiled for each value or shape that decides a rank or an axis."""

    def __init__(self, model: onnx.ModelProto, options: Mapping[str, Any]) -> None:
        parsed = read_model(model)
        declared = declared_inputs(parsed)
        for value in parsed.proto.graph.input:
            if value.type.tensor_type.elem_type != onnx.TensorProto.STRING:
                declared_dtype(value)  # refuses an unsupported type now, even if compiling has to wait
        self._source, self._options = model, options
        self._listed = [value.name for value in parsed.proto.graph.input]
        self._fixed_shapes = {name for name, shape in declared.items() if shape is None}
        self._open_shapes = {n for n, shape in declared.items() if not all(isinstance(s, int) for s in shape or ())}
        self._fixed_values: set[str] = set()
        self.compiled: OrderedDict[Hashable, ge.Model] = OrderedDict()
        if not self._fixed_shapes:
            try:
                self._compile({})
            except NeedsConstant as need:
                self._specialise_for(need)

    def model_for(self, feeds: Mapping[str, Any]) -> tuple[ge.Model, dict[str, Any]]:
        """The code for these feeds, and those of them that it has not compiled in."""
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
                return model, {name: value for name, value in feeds.items() if name not in self._fixed_values}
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
        return _recall(
            self.compiled, key, lambda: ge.compile(self._source, shapes, constants=constants, **self._options)
        )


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
