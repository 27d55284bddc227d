"""From a model and the caller's options to a typed graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import onnx

from gecore import limits
from gecore.errors import GeError
from gecore.frontends.onnx.containers import Form
from gecore.frontends.onnx.files import Model
from gecore.frontends.onnx.inputs import (
    GivenShapes,
    check_names,
    constant_for,
    declared_dtype,
    declared_inputs,
    declared_shape,
    overridable_inputs,
    resolve_shapes,
)
from gecore.frontends.onnx.ordering import initializers_of, name_of, running_order
from gecore.frontends.onnx.scope import Scope, named_constant
from gecore.ir.dtypes import Array
from gecore.ir.graph import Graph, Level
from gecore.ir.types import TensorType
from gecore.ops.declaration import Builder, NeedsConstant, unknown_sources


def to_graph(
    model: Model,
    input_shapes: GivenShapes | None = None,
    constants: Mapping[str, Array] | None = None,
    outputs: Sequence[str] | None = None,
) -> Graph:
    """The model as a typed graph of operators.

    `input_shapes` replaces the declared sizes; a None in a shape keeps what the model declares. `constants` fixes
    inputs, which then leave the graph's. `outputs` names any tensors to return in place of the model's outputs.

    An initializer that is also listed as an input is that input's default. It is a constant instead if the model's
    IR version is below 4, if it decides a rank or an axis, or if it has more than 1024 elements: old exporters
    list all weights as inputs, and weights must be constants to be packed.

    Raises NeedsConstant, with the graph's inputs in `values`, where others decide a rank or an axis.
    """
    proto, scope = model.proto.graph, Scope.of(model)
    listed = {value.name: value for value in proto.input}
    names = [value.name for value in proto.output] if outputs is None else list(outputs)
    _check_interface(proto, names)
    scope.check_expansion(proto)
    stored = initializers_of(proto)
    nodes = running_order(proto.node, names, {*listed, *stored})
    _check_operators(scope, nodes)

    required = declared_inputs(model)
    for name in required:
        declared_dtype(listed[name])  # a type that is refused matters more than a shape that is missing
    check_names(constants or {}, listed, required, "constants")
    check_names(input_shapes or {}, listed, required, "input_shape")
    fixed = {name: constant_for(listed[name], array) for name, array in (constants or {}).items()}
    defaults = {name: scope.tensors.read(stored[name]) for name in overridable_inputs(model) if name not in fixed}

    given = {**(input_shapes or {}), **{name: array.shape for name, array in fixed.items()}}
    shaped = {*required, *defaults, *given}
    declared = {name: declared_shape(value) for name, value in listed.items() if name in shaped}
    given |= {name: array.shape for name, array in defaults.items() if declared[name] is None and name not in given}
    shapes = resolve_shapes(declared, given, required.keys() - fixed.keys())
    for name, shape in shapes.items():
        limits.check_shape(shape, f"the input '{name}'")
    batches = {(old[0], shapes[name][0]) for name, old in required.items() if old and isinstance(old[0], int)}
    scope = replace(scope, new_batches=frozenset((old, new) for old, new in batches if old != new))
    fed = [name for name in listed if name in defaults or (name in required and name not in fixed)]
    types = {name: TensorType(declared_dtype(listed[name]), shapes[name]) for name in fed}

    while True:
        graph = Graph(proto.name or "graph", Level.TYPED)
        graph.defaults = dict(defaults)
        try:
            with Builder(graph).active():
                bound = {name: graph.add_input(name, declared_type) for name, declared_type in types.items()}
                bound |= {name: named_constant(name, array) for name, array in fixed.items()}
                for name, item in zip(names, scope.convert_graph(proto, bound, names), strict=True):
                    form = Form.of(item)
                    for suffix, value in zip(form.suffixes, form.tensors(item), strict=True):
                        if suffix and name + suffix in names:
                            raise GeError(f"a part of the output '{name}' needs the name '{name}{suffix}': rename that")
                        graph.add_output(name + suffix, value)
            return graph
        except NeedsConstant as error:
            error.values = sorted(unknown_sources(error.values), key=lambda value: fed.index(value.name))
            settled = [value.name for value in error.values if value.name in defaults]
            if not settled:
                if error.values:
                    culprits = ", ".join(f"'{value.name}'" for value in error.values)
                    error.args = (f"{error}, but depends on the input {culprits}: pass its value in `constants=`",)
                raise
            for name in {*settled, *_read_alike(nodes, error.context.get("node"), settled)} & defaults.keys():
                del defaults[name], types[name]


def _read_alike(nodes: Sequence[onnx.NodeProto], culprit: object, needed: Sequence[str]) -> set[str]:
    """What other nodes read at the port where this one needs a constant. Fixing it now saves a new start for each."""
    ports = {
        (node.op_type, place)
        for node in nodes
        if name_of(node) == culprit
        for place, name in enumerate(node.input)
        if name in needed and list(node.input).count(name) == 1
    }
    return {name for node in nodes for place, name in enumerate(node.input) if (node.op_type, place) in ports}


def _check_interface(graph: onnx.GraphProto, outputs: Sequence[str]) -> None:
    if not outputs:
        raise GeError("the model has no outputs")
    for role, names in (("input", [value.name for value in graph.input]), ("output", outputs)):
        for name, count in Counter(names).items():
            if count > 1:
                raise GeError(f"the {role} '{name}' is listed twice")


def _check_operators(scope: Scope, nodes: Sequence[onnx.NodeProto]) -> None:
    found: dict[str, list[str]] = {}
    for operator, node in scope.unsupported(nodes):
        found.setdefault(operator, []).append(node)
    if found:
        lines = [
            f"  {operator}: node '{names[0]}'" + (f" and {len(names) - 1} more" if names[1:] else "")
            for operator, names in found.items()
        ]
        raise GeError("\n".join(["the model uses operators that are not supported:", *lines]))
