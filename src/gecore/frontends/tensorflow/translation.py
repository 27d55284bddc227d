"""From a model and the caller's options to a typed graph."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from gecore.errors import GeError
from gecore.frontends.onnx.inputs import DEFAULT_LIMIT, DeclaredShape, fitted_constant, resolve_shapes
from gecore.frontends.tensorflow.items import KINDS, Item, Unsupported, Variable
from gecore.frontends.tensorflow.model import Model
from gecore.frontends.tensorflow.nodes import Body, Ref
from gecore.frontends.tensorflow.scope import Scope
from gecore.frontends.tensorflow.structure import Structure
from gecore.ir.dtypes import Array, DType
from gecore.ir.graph import Graph, Level, Value
from gecore.ir.types import Shape, TensorType
from gecore.ops.declaration import Builder, NeedsConstant, at_node, unknown_sources
from gecore.ops.shapes import Const


@dataclass
class Translation:
    """A typed graph, whose last inputs are the variables that are no constants, and whose last outputs are updates."""

    graph: Graph
    variables: dict[str, str] = field(default_factory=dict)  # {input: the variable's node}
    updates: dict[str, str] = field(default_factory=dict)  # {output: the input whose new value it is}


def pruned(model: Model, outputs: Sequence[Ref], fed: Collection[Ref]) -> Body:
    """What the outputs need, with those of the fed tensors that they read as its parameters."""
    roots = [ref.node for ref in (*outputs, *model.effects) if ref not in fed]
    return Structure(model.nodes, roots, set(fed)).body(model.name, outputs, model.effects)


def declared_inputs(model: Model) -> dict[str, DeclaredShape | None]:
    """The inputs in order, each with its declared shape. Other outputs than the model's own may need fewer."""
    read = {ref for node in model.nodes.values() for ref in node.inputs}
    refs = list(model.inputs.values()) or [ref for ref in model.placeholders() if ref in read]
    return {model.name_of(ref): model.shape_at(ref) for ref in refs if ref.node in model.nodes}


def translate(
    model: Model,
    shapes: Mapping[str, Shape],
    constants: Mapping[str, Array],
    outputs: Sequence[str] | None,
    fed_variables: Collection[str] = (),
) -> Translation:
    """The model as a typed graph of operators.

    `shapes` and `constants` may name any tensor: the graph is then cut there. Variables are constants, but for those
    that the graph writes and the `fed_variables`. A PlaceholderWithDefault that holds a few numbers is an optional
    input, unless it decides a rank or an axis. Any other is its default, so that `is_training` is a constant.
    """
    results = _chosen_outputs(model, outputs)
    given = {model.find(name, "input_shape"): shape for name, shape in shapes.items()}
    fixed = {model.find(name, "constants"): array for name, array in constants.items()}
    fixed = {ref: fitted_constant(array, _dtype(model, ref), model.name_of(ref)) for ref, array in fixed.items()}
    defaults = {ref: array for ref, array in _defaults(model).items() if ref not in given and ref not in fixed}
    placeholders = model.placeholders()
    body = pruned(model, list(results.values()), {*placeholders, *given, *fixed, *defaults})

    promised = {*given, *(model.inputs.values() if outputs is None else ())}
    kept = {*body.parameters, *promised}
    fed = [ref for ref in dict.fromkeys([*placeholders, *given]) if ref in kept and ref not in {*fixed, *defaults}]
    sizes = {model.name_of(ref): shape for ref, shape in {**given, **{r: a.shape for r, a in fixed.items()}}.items()}
    declared = {model.name_of(ref): model.shape_at(ref, model.name_of(ref) in sizes) for ref in (*fed, *fixed)}
    resolved = resolve_shapes(declared, sizes, [model.name_of(ref) for ref in fed])
    types = {ref: TensorType(_dtype(model, ref), resolved[model.name_of(ref)]) for ref in fed}
    defaults = {ref: array for ref, array in defaults.items() if ref in kept}
    variables = set(fed_variables)

    while True:
        graph = Graph(model.name, Level.TYPED)
        graph.defaults = {str(ref): array for ref, array in defaults.items()}
        every_type = types | {ref: TensorType(DType.of(array.dtype), array.shape) for ref, array in defaults.items()}
        items: dict[Ref, Item] = {ref: graph.add_input(model.name_of(ref), each) for ref, each in every_type.items()}
        scope = Scope(list(graph.inputs), model.variables)
        try:
            with Builder(graph).active():
                items |= {ref: _named_constant(model.name_of(ref), array) for ref, array in fixed.items()}
                translation = _convert(body, items, list(results), sorted(variables), scope, graph)
            if scope.written <= variables:
                unread = [items[ref] for ref in every_type if ref not in promised]  # if only pruned branches read them
                graph.inputs = [x for x in graph.inputs if x.uses or x not in unread]
                graph.defaults = {x.name: graph.defaults[x.name] for x in graph.inputs if x.name in graph.defaults}
                return translation
        except NeedsConstant as error:
            culprits = [value.name for value in graph.inputs if value in unknown_sources(error.values)]
            if not (settled := [ref for ref in defaults if str(ref) in culprits]):
                if names := ", ".join(map(repr, culprits)):
                    error.args = (f"{error}, but depends on the input {names}: pass its value in `constants=`",)
                raise
            fixed |= {ref: defaults.pop(ref) for ref in settled}
        except GeError:
            if scope.written <= variables:
                raise
        variables |= scope.written


def _convert(
    body: Body, items: Mapping[Ref, Item], names: Sequence[str], variables: Sequence[str], scope: Scope, graph: Graph
) -> Translation:
    translation = Translation(graph, {f"variable:{name}": name for name in variables})
    for name, node in translation.variables.items():
        array = scope.stored[node]()
        scope.variables[node] = graph.add_input(name, TensorType(DType.of(array.dtype), array.shape))
    results = dict(zip(names, scope.run(body, [items[ref] for ref in body.parameters], range(len(names)))))
    for name, node in translation.variables.items():
        if node in scope.written:
            translation.updates[f"{name}:updated"] = name
            results[f"{name}:updated"] = scope.variables[node]
    results = {name: scope.read(x) if isinstance(x, Variable) else x for name, x in results.items()}
    _check_supported([item for item in results.values() if isinstance(item, Unsupported)])
    for name, item in results.items():
        if not isinstance(item, Value):
            raise GeError(
                f"the output '{name}' is {KINDS[type(item)]}, but a model returns only tensors of real numbers"
            )
        graph.add_output(name, item)
    return translation


def _chosen_outputs(model: Model, outputs: Sequence[str] | None) -> dict[str, Ref]:
    if outputs is None:
        return model.default_outputs
    if not outputs:
        raise GeError("the model has no outputs")
    if twice := [name for place, name in enumerate(outputs) if name in outputs[:place]]:
        raise GeError(f"the output '{twice[0]}' is listed twice")
    return {name: model.find(name, "outputs", is_output=True) for name in outputs}


def _dtype(model: Model, ref: Ref) -> DType:
    if (dtype := model.dtype_at(ref)) is None:
        op = model.nodes[ref.node].op
        raise GeError(
            f"'{model.name_of(ref)}' ({op}) cannot be fed: its node does not say that it is a tensor of numbers"
        )
    return dtype


def _defaults(model: Model) -> dict[Ref, Array]:
    """The optional inputs."""
    found = {}
    for node in model.nodes.values():
        ref = Ref(node.name)
        if node.op == "PlaceholderWithDefault" and node.inputs and ref not in model.inputs.values():
            source = model.nodes.get(node.inputs[0].node)
            if source and source.op == "Const":
                with contextlib.suppress(GeError, Unsupported):  # reported by the node, if it is needed
                    array = source.attribute("value")
                    if isinstance(array, np.ndarray) and array.dtype != bool and array.size <= DEFAULT_LIMIT:
                        found[ref] = array
    return found


def _named_constant(name: str, array: Array) -> Value:
    with at_node(name, "Const"):
        return Const(value=array)


def _check_supported(failures: Sequence[Unsupported]) -> None:
    lines = [
        f"  {what}: node '{nodes[0]}'" + (f" and {len(nodes) - 1} more" if nodes[1:] else "")
        for what, nodes in Unsupported(parents=failures).causes().items()
    ]
    if lines:
        hint = "To leave them out, choose earlier outputs, or name a later tensor in input_shape to feed it."
        raise GeError("\n".join(["the model uses operators that are not supported:", *lines, hint]))
