"""Changing what a typed graph takes and returns, by operators at its edges."""

from __future__ import annotations

from collections.abc import Callable

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Graph, Value
from gecore.ir.types import TensorType
from gecore.ops.arithmetic import Cast
from gecore.ops.declaration import Builder
from gecore.ops.inference import unused_serials


def replace_input(graph: Graph, old: Value, declared: TensorType, convert: Callable[[Value], Value], name: str) -> None:
    """Make an input take another type. `convert` adds the nodes, named `name`, that turn it into the old one."""
    new = Value(declared, old.name)
    with Builder(graph, graph.end.next, name, serials=unused_serials(graph)).active():
        converted = convert(new)
    old.replace_with(converted)
    graph.inputs[graph.inputs.index(old)] = new
    graph.defaults.pop(old.name, None)


def take_as_float16(graph: Graph, name: str) -> None:
    """Make the input of this name take float16."""
    inputs = {value.name: value for value in graph.inputs}
    if name not in inputs:
        raise GeError(f"input_fp16_nodes names '{name}', but the model's inputs are {', '.join(map(repr, inputs))}")
    old = inputs[name]
    if not old.dtype.is_float:
        raise GeError(f"input_fp16_nodes names '{name}', which is {old.dtype}: only floats can be fed as float16")
    replace_input(graph, old, TensorType(DType.F16, old.shape), lambda new: Cast(new, dst_type=old.dtype), name)


def return_as(graph: Graph, place: int, dtype: DType) -> None:
    """Make one output have this type."""
    if graph.outputs[place].dtype is not dtype:
        with Builder(graph, name=graph.output_names[place]).active():
            graph.end.set_input(place, Cast(graph.outputs[place], dst_type=dtype))
