"""Sequences and optionals at a model's boundary, for `ge.onnx_backend`: compiled code takes and gives only tensors."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from gecore.errors import GeError
from gecore.ir.dtypes import Array

# What compiling must know of an input: None if it is an empty optional, or else the rank of each of its tensors.
Structure = tuple[int, ...] | None


def is_container(value: onnx.ValueInfoProto) -> bool:
    """Whether an input is a sequence or an optional."""
    return value.type.WhichOneof("value") in ("sequence_type", "optional_type")


def _content(value: onnx.ValueInfoProto) -> onnx.TypeProto:
    return value.type.optional_type.elem_type if value.type.HasField("optional_type") else value.type


def _item_name(name: str, place: int) -> str:
    return f"{name}[{place}]"


def take_apart(model: onnx.ModelProto, feeds: Mapping[str, Any]) -> tuple[dict[str, Structure], dict[str, Any]]:
    """The structure of each input that is a sequence or an optional, and the feeds with its tensors in its place."""
    structures: dict[str, Structure] = {}
    tensors = dict(feeds)
    for value in filter(is_container, model.graph.input):
        given = tensors.pop(value.name)
        if given is None and value.type.HasField("optional_type"):
            structures[value.name] = None
            continue
        if not _content(value).HasField("sequence_type"):
            own = {value.name: given}
        elif isinstance(given, list | tuple):
            own = {_item_name(value.name, place): item for place, item in enumerate(given)}
        else:
            raise GeError(f"the input '{value.name}' is a sequence: give a list of arrays, not {type(given).__name__}")
        try:
            structures[value.name] = tuple(map(np.ndim, own.values()))
        except ValueError as error:
            raise GeError(f"the input '{value.name}' holds something that is not an array: {error}") from None
        tensors |= own
    return structures, tensors


def with_tensor_inputs(model: onnx.ModelProto, structures: Mapping[str, Structure]) -> onnx.ModelProto:
    """A copy of the model that takes the tensors of `take_apart`, and puts them together itself."""
    result = onnx.ModelProto()
    result.CopyFrom(model)
    inputs, nodes = result.graph.input, result.graph.node
    del inputs[:]
    for value in model.graph.input:
        content, ranks = _content(value), structures.get(value.name)
        if value.name not in structures:
            inputs.append(value)
        elif ranks is None:
            nodes.append(helper.make_node("Optional", [], [value.name], type=content))
        elif not content.HasField("sequence_type"):
            inputs.append(helper.make_value_info(value.name, content))
        else:
            # A size that the model names need not be the same for all items, so each is left open.
            code = content.sequence_type.elem_type.tensor_type.elem_type
            names = [_item_name(value.name, place) for place in range(len(ranks))]
            inputs.extend(helper.make_tensor_value_info(name, code, [None] * rank) for name, rank in zip(names, ranks))
            if names:
                nodes.append(helper.make_node("SequenceConstruct", names, [value.name]))
            else:
                nodes.append(helper.make_node("SequenceEmpty", [], [value.name], dtype=code))
    return result


def put_together(
    names: Sequence[str], tensors: Mapping[str, Array], keys: Mapping[str, Sequence[int | str]]
) -> list[Any]:
    """The model's outputs from a compiled model's: a sequence as a list of arrays, and an empty optional as None."""
    parts = {name: array for name, array in tensors.items() if name not in names}

    def output(name: str) -> object:
        if name in keys:
            return [dict(zip(keys[name], row)) for row in np.atleast_2d(tensors[name]).tolist()]
        if not parts.get(f"{name}.present", True):
            return None
        if name in tensors:
            return tensors[name]
        shapes = [row[row >= 0].tolist() for row in parts[f"{name}.shapes"]]
        pieces = np.split(parts[f"{name}.elements"], np.cumsum([math.prod(shape) for shape in shapes], dtype=int))
        return [piece.reshape(shape) for piece, shape in zip(pieces, shapes)]

    return list(map(output, names))


def map_keys(model: onnx.ModelProto) -> dict[str, list[int | str]]:
    """The keys of each tensor that a ZipMap turns into a list of dicts."""

    def keys(attribute: onnx.AttributeProto) -> list[int | str]:
        return [*attribute.ints, *(text.decode(errors="replace") for text in attribute.strings)]

    return {
        name: [key for x in node.attribute for key in keys(x)]
        for node in model.graph.node
        if node.op_type == "ZipMap"
        for name in node.output
    }
