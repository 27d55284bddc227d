"""Cutting a model into the host operators that run first, a model of all other nodes, and those that run last."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, ValueInfoProto

from gecore.errors import GeError
from gecore.frontends.onnx.files import Model
from gecore.frontends.onnx.host_operators import ALWAYS_HOSTED, HOSTED_FOR_STRINGS, HostFunction
from gecore.frontends.onnx.ordering import initializers_of, name_of, names_read, running_order
from gecore.frontends.onnx.registry import attribute_value, signature_of
from gecore.frontends.onnx.scope import Scope
from gecore.frontends.onnx.tensors import TensorReader
from gecore.ir.dtypes import Array
from gecore.ir.graph import Value


@dataclass(frozen=True)
class HostNode:
    """A node that runs in Python."""

    name: str
    op_type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    function: HostFunction
    attributes: dict[str, Any]

    def run(self, tensors: dict[str, Any]) -> None:
        """Add the node's outputs to the tensors."""
        try:
            results = self.function(*(tensors[name] for name in self.inputs), **self.attributes)
        except (GeError, IndexError, ValueError, re.error) as error:
            raise GeError(f"node '{self.name}' ({self.op_type}): {error}") from None
        tensors.update(zip(self.outputs, results if isinstance(results, tuple) else [results]))


@dataclass(frozen=True)
class HostSplit:
    """A model in three parts, which pass tensors to each other by name."""

    inputs: list[ValueInfoProto]
    outputs: list[ValueInfoProto]
    constants: dict[str, Array]  # the initializers that host operators read
    before: list[HostNode]
    native: Model | None
    after: list[HostNode]


def is_string(value: ValueInfoProto) -> bool:
    """Whether an input or an output is a tensor of strings."""
    return bool(value.type.tensor_type.elem_type == TensorProto.STRING)


def _key(node: NodeProto) -> tuple[str, str]:
    return "" if node.domain == "ai.onnx" else node.domain, node.op_type


def _may_need_host(graph: onnx.GraphProto) -> bool:
    """A quick test, which spares all other models the inference of their types."""
    if any(map(is_string, graph.input)) or any(tensor.data_type == TensorProto.STRING for tensor in graph.initializer):
        return True
    return any(
        _key(node) in ALWAYS_HOSTED
        or (_key(node) in HOSTED_FOR_STRINGS and any(a.s or a.strings or a.t.string_data for a in node.attribute))
        for node in graph.node
    )


def _read(tensor: TensorProto | onnx.SparseTensorProto, reader: TensorReader) -> Array:
    if not isinstance(tensor, TensorProto) or tensor.data_type != TensorProto.STRING:
        return reader.read(tensor)
    try:
        return np.array([text.decode() for text in tensor.string_data], object).reshape(tuple(tensor.dims))
    except ValueError as error:
        raise GeError(f"the tensor '{tensor.name}' does not hold UTF-8 strings of its shape: {error}") from None


def _host_node(node: NodeProto, scope: Scope, strings: set[str]) -> HostNode:
    key = _key(node)
    try:
        if (signature := signature_of(*key, scope.opsets.get(key[0], 0))) is None:
            raise GeError("the operator is not in the model's opset")
        signature.check([Value(None) if name else None for name in node.input], node.attribute, len(node.output))
        if key in ALWAYS_HOSTED and any((name in strings) == (key[1] == "ImageDecoder") for name in node.input):
            raise GeError("an input is not of the type that it takes")
    except GeError as error:
        raise GeError(f"node '{name_of(node)}' ({node.op_type}): {error}") from None
    given = {attribute.name: attribute_value(attribute) for attribute in node.attribute}
    given |= {name: _read(item, scope.tensors) for name, item in given.items() if isinstance(item, TensorProto)}
    function = (ALWAYS_HOSTED | HOSTED_FOR_STRINGS)[key]
    return HostNode(name_of(node), node.op_type, tuple(node.input), tuple(node.output), function, given)


def split_off_host(model: Model, outputs: Sequence[str] | None) -> HostSplit | None:
    """The parts of a model, if the outputs need a host operator."""
    graph = model.proto.graph
    if not _may_need_host(graph):
        return None
    try:
        inferred = onnx.shape_inference.infer_shapes(model.proto).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise GeError(f"cannot infer which of the model's tensors are strings: {error}") from None
    typed = {value.name: value for value in (*inferred.value_info, *inferred.output, *inferred.input)}
    strings = {name for name, value in typed.items() if is_string(value)}
    strings |= {tensor.name for tensor in graph.initializer if tensor.data_type == TensorProto.STRING}
    names = [value.name for value in graph.output] if outputs is None else list(outputs)
    stored, scope = initializers_of(graph), Scope.of(model)
    early, late = {*stored, *(value.name for value in graph.input)}, set[str]()
    before, native, after = list[HostNode](), list[NodeProto](), list[HostNode]()
    for node in running_order(graph.node, names, set(early)):
        read = names_read(node)
        has_strings = not strings.isdisjoint([*read, *node.output])
        if _key(node) in ALWAYS_HOSTED or (has_strings and _key(node) in HOSTED_FOR_STRINGS):
            stage, known = (before, early) if early.issuperset(read) else (after, late)
            stage.append(_host_node(node, scope, strings))
            known.update(node.output)
        elif not late.isdisjoint(read) or not strings.difference(stored).isdisjoint(read):
            problem = "on strings" if has_strings else "after a host operator that itself follows native code"
            raise GeError(f"node '{name_of(node)}': {node.op_type} {problem} is not supported")
        else:
            native.append(node)
    if not before and not after:
        return None

    def declared(name: str) -> ValueInfoProto:
        return typed.get(name) or ValueInfoProto(name=name)

    wanted = list(dict.fromkeys([*names, *(name for node in (*before, *after) for name in node.inputs)]))
    constants = {name: _read(stored[name], scope.tensors) for name in wanted if name in stored}
    inputs = [value for value in graph.input if value.name not in stored]
    if not native:
        return HostSplit(inputs, list(map(declared, names)), constants, before, None, after)
    core = onnx.ModelProto()
    core.CopyFrom(model.proto)
    del core.graph.node[:], core.graph.input[:], core.graph.output[:]
    core.graph.node.extend(native)
    needed, made = {name for node in native for name in names_read(node)}, {y for node in native for y in node.output}
    core.graph.input.extend(value for value in graph.input if not is_string(value))
    core.graph.input.extend(declared(name) for node in before for name in node.outputs if name in needed)
    core.graph.output.extend(declared(name) for name in wanted if name in made)
    return HostSplit(inputs, list(map(declared, names)), constants, before, Model(core, model.path), after)
