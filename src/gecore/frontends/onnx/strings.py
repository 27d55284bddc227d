"""Rewriting a model with strings into one with their int64 handles (`gecore.ops.onnx.strings`).

Most nodes do to handles just what they would do to strings, and stay as they are. So the work is to follow which
tensors hold strings, to convert the constants, and to find the casts.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto, helper

from gecore import limits
from gecore.errors import GeError
from gecore.frontends.onnx.converters.host import CASTS
from gecore.frontends.onnx.files import Model, all_graphs, all_nodes
from gecore.frontends.onnx.ordering import name_of, needed_nodes, subgraphs_of
from gecore.frontends.onnx.registry import signature_of
from gecore.frontends.onnx.scope import Scope, function_key
from gecore.ir.dtypes import Array
from gecore.ops.onnx.strings import string_table, to_handles

# The attributes that hold strings as data, each with the one that takes integers in its place.
_FOR_INTEGERS = {
    "value_string": "value_int",
    "value_strings": "value_ints",
    "default_string": "default_int64",
    "keys_strings": "keys_int64s",
    "values_strings": "values_int64s",
    "pool_strings": "pool_int64s",
    "cats_strings": "cats_int64s",
    "classlabels_strings": "classlabels_int64s",
}
# The attributes whose strings a node gives as its first output.
_GIVEN = {"value", "value_string", "value_strings", "values_strings", "values_tensor", "classlabels_strings"}
_TAKE_ONLY_STRINGS = {"RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit"}
_TYPE_ATTRIBUTES = ("to", "dtype")


@dataclass(frozen=True)
class Boundary:
    """What Python must do around a run of the rewritten model."""

    constants: dict[int, str]  # by handle
    strings: frozenset[str]  # the main graph's values that hold strings, or sequences of them


def without_strings(model: Model, outputs: Sequence[str] | None) -> tuple[Model, Boundary] | None:
    """A copy of the model for these outputs with handles for strings, if it has any."""
    if not _has_strings(model.proto):
        return None
    Scope.of(model).check_expansion(model.proto.graph)
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    result, graph = replace(model, proto=proto), proto.graph
    given = {value.name for value in graph.input if _element_type(value.type).elem_type == TensorProto.STRING}
    for value in graph.input:
        if value.name in given:
            _element_type(value.type).elem_type = TensorProto.INT64
    with string_table() as constants:
        strings = _Rewriter(proto, Scope.of(result)).graph(graph, given, outputs)
    return result, Boundary(constants, frozenset(strings))


def _element_type(declared: onnx.TypeProto) -> onnx.TypeProto.Tensor:
    while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
        declared = getattr(declared, kind).elem_type
    return declared.tensor_type


def _holds_strings(attribute: AttributeProto) -> bool:
    if attribute.name in _TYPE_ATTRIBUTES:
        return bool(attribute.i == TensorProto.STRING)
    return attribute.name in _FOR_INTEGERS or attribute.t.data_type == TensorProto.STRING


def _has_strings(model: onnx.ModelProto) -> bool:
    return (
        any(_element_type(value.type).elem_type == TensorProto.STRING for value in model.graph.input)
        or any(tensor.data_type == TensorProto.STRING for graph in all_graphs(model) for tensor in graph.initializer)
        or any(x.op_type in _TAKE_ONLY_STRINGS or any(map(_holds_strings, x.attribute)) for x in all_nodes(model))
    )


def _handles(encoded: Iterable[bytes], owner: str) -> Array:
    try:
        return to_handles(np.array([text.decode() for text in encoded], object))
    except UnicodeDecodeError as error:
        raise GeError(f"{owner} holds a string that is not UTF-8: {error}") from None


def _rewrite_tensor(tensor: TensorProto) -> None:
    tensor.int64_data[:] = _handles(tensor.string_data, f"the tensor '{tensor.name}'").tolist()
    tensor.data_type = TensorProto.INT64
    tensor.ClearField("string_data")


def _rewrite_attributes(node: NodeProto) -> None:
    gives_strings = any(x.name in ("values_strings", "values_tensor") and _holds_strings(x) for x in node.attribute)
    if gives_strings and not any(x.name in ("default_string", "default_tensor") for x in node.attribute):
        node.attribute.append(helper.make_attribute("default_string", "_Unused"))
    # Of its two defaults, a LabelEncoder uses the one of its values' type.
    unused = "default_int64" if gives_strings else "default_string"
    for attribute in [x for x in node.attribute if x.name == unused]:
        node.attribute.remove(attribute)
    for attribute in filter(_holds_strings, node.attribute):
        if attribute.name in _TYPE_ATTRIBUTES:
            attribute.i = TensorProto.INT64
        elif attribute.name not in _FOR_INTEGERS:
            _rewrite_tensor(attribute.t)
        elif not attribute.ref_attr_name:
            is_list, name = attribute.type == AttributeProto.STRINGS, _FOR_INTEGERS[attribute.name]
            handles = _handles(attribute.strings if is_list else [attribute.s], attribute.name).tolist()
            name = name.replace("int64s", "ints") if node.op_type == "LinearClassifier" else name
            kind = AttributeProto.INTS if is_list else AttributeProto.INT
            attribute.CopyFrom(helper.make_attribute(name, handles if is_list else handles[0], attr_type=kind))


class _Rewriter:
    """Rewrites graphs in place. Each method gives the names or the places that hold strings."""

    def __init__(self, proto: onnx.ModelProto, scope: Scope) -> None:
        self._proto, self._scope = proto, scope

    def graph(self, graph: GraphProto, strings: set[str], outputs: Sequence[str] | None = None) -> set[str]:
        strings = strings - {tensor.name for tensor in graph.initializer}
        for tensor in graph.initializer:
            if tensor.data_type == TensorProto.STRING:
                _rewrite_tensor(tensor)
                strings.add(tensor.name)
        return self._nodes(graph.node, strings, outputs or [value.name for value in graph.output])

    def _nodes(self, nodes: Sequence[NodeProto], strings: set[str], outputs: Sequence[str]) -> set[str]:
        for node in needed_nodes(nodes, outputs):
            label = f"node '{name_of(node)}' ({node.op_type})"
            try:
                gives = self._node(node, [name in strings for name in node.input], strings)
            except GeError as error:
                raise GeError(f"{label}: {error}") from None
            strings.difference_update(node.output)
            strings.update(name for name, is_string in zip(node.output, gives) if name and is_string)
        return strings

    def _node(self, node: NodeProto, takes: Sequence[bool], outer: set[str]) -> Sequence[bool]:
        key = function_key(node)
        if (function := self._scope.function_for(node)) is not None:
            return self._call(node, function, takes)
        if graphs := subgraphs_of(node):
            # In If, Loop, Scan and SequenceMap alike, the last inputs and outputs are those of the subgraphs.
            gives = [False] * len(node.output)
            for graph in graphs:
                names = [value.name for value in graph.input]
                given = {name for name, is_string in zip(reversed(names), reversed(takes)) if is_string}
                inner = self.graph(graph, outer.difference(names) | given)
                for place, value in zip(reversed(range(len(gives))), reversed(graph.output)):
                    gives[place] |= value.name in inner
            return gives
        if key[:2] == ("ai.onnx.ml", "ZipMap"):
            return [False]
        makes = any(_holds_strings(x) and x.name in (*_GIVEN, *_TYPE_ATTRIBUTES) for x in node.attribute)
        if key[:2] in (("", "Cast"), ("", "CastLike")) and takes:
            return [_rewrite_cast(node, takes[0], makes or any(takes[1:]))]
        _rewrite_attributes(node)
        if not any(takes) and node.op_type not in _TAKE_ONLY_STRINGS:
            return [makes]
        if (signature := signature_of(*key[:2], self._scope.opsets.get(key[0], 0))) is None:
            raise GeError("it is not supported on strings")
        if node.op_type == "Unique" and all(x.i for x in node.attribute if x.name == "sorted"):
            raise GeError("strings cannot be sorted: set sorted=0")
        schema = signature.schema
        for place, is_string in enumerate(takes):
            ports = schema.inputs[place : place + 1] or schema.inputs[-1:]
            if not all(map(_allows_strings, ports)) if is_string else node.op_type in _TAKE_ONLY_STRINGS:
                raise GeError(f"its input {place} is not of the type that it takes")
        if key[0] == "ai.onnx.ml" and node.op_type != "ArrayFeatureExtractor":
            return [makes]
        return [
            _allows_strings(schema.outputs[min(place, len(schema.outputs) - 1)]) for place in range(len(node.output))
        ]

    def _call(self, node: NodeProto, function: FunctionProto, takes: Sequence[bool]) -> list[bool]:
        """Each call gets a copy of its function, since another may give it numbers where this one gives strings."""
        copy = self._proto.functions.add()
        copy.CopyFrom(function)
        limits.check_nodes(len(self._proto.functions))
        node.overload = copy.overload = f"{function.overload}#{len(self._proto.functions)}"
        given = {name for name, is_string in zip(copy.input, takes) if is_string}
        strings = self._nodes(copy.node, given, list(copy.output))
        return [name in strings for name in copy.output]


def _allows_strings(port: onnx.defs.OpSchema.FormalParameter) -> bool:
    return any("string" in name for name in port.types)


def _rewrite_cast(node: NodeProto, from_strings: bool, to_strings: bool) -> bool:
    if from_strings != to_strings:
        node.name = name_of(node)
        node.domain, node.op_type = CASTS, "FormatNumbers" if to_strings else "ParseNumbers"
    else:
        _rewrite_attributes(node)
    return to_strings
