"""From an operator's prototype to its function: the signature, and what a call adds to the graph."""

from __future__ import annotations

import dataclasses
import keyword
from collections.abc import Callable, Mapping
from inspect import Parameter, Signature
from typing import Any

import numpy as np

from ge._arguments import checked, integer, items, list_of
from ge.es.graph_builder import GraphBuilder
from ge.es.tensor_holder import TensorHolder
from ge.es.tensor_like import convert_to_tensor_holder, resolve_builder
from ge.graph import DataType, Graph, Tensor
from gecore.errors import GeError
from gecore.frontends.built import editing
from gecore.frontends.built.prototypes import Attribute, Kind, Prototype, callable_prototypes
from gecore.ir import graph as ir
from gecore.ops.declaration import Port

_FOR_ARGUMENTS = 3  # For's body takes the counter, the limit and the step before the loop's values


def make_definitions() -> dict[str, Any]:
    """Each operator's function, and the class of its result if it has several outputs."""
    definitions: dict[str, Any] = {}
    for function in map(OperatorFunction, callable_prototypes()):
        if function.result_class:
            definitions[function.result_class.__name__] = function.result_class
        definitions[function.prototype.type] = function.as_function()
    return definitions


def _renamed(name: str, role: str) -> str:
    return f"{role}_{name}" if keyword.iskeyword(name) else name


class OperatorFunction:
    """Annotations are text, since they serve only `help` and the stubs."""

    def __init__(self, prototype: Prototype) -> None:
        self.prototype = prototype
        taken = {port.name for port in prototype.inputs}
        self.inputs = {_renamed(port.name, "in"): port for port in prototype.inputs}
        self.outputs = {
            f"ref_{port.name}" if port.name in taken else _renamed(port.name, "out"): port for port in prototype.outputs
        }
        self.subgraphs = {_renamed(each.name, "subgraph"): each for each in prototype.subgraphs}
        self.attributes = {
            f"attr_{each.name}" if each.name in taken else _renamed(each.name, "attr"): each
            for each in sorted(prototype.attributes, key=lambda each: not each.required)
        }
        self.count_name = next((f"{port.name}_num" for port in prototype.outputs if port.repeated), None)
        self.fields = {name: "list[TensorHolder]" if p.repeated else "TensorHolder" for name, p in self.outputs.items()}
        self.result_class: type | None = None
        if len(self.outputs) > 1:
            self.result_class = dataclasses.make_dataclass(f"{prototype.type}Output", self.fields.items(), eq=False)
            self.result_class.__module__ = "ge.es.all"
        result = self.result_class.__name__ if self.result_class else next(iter(self.fields.values()), "TensorHolder")
        self.signature = Signature(self._parameters(), return_annotation=result)

    def _parameters(self) -> list[Parameter]:
        ports, parameters = self.prototype.inputs, []

        def add(name: str, annotation: str, default: object = Parameter.empty) -> None:
            kind = Parameter.KEYWORD_ONLY if name in self.attributes else Parameter.POSITIONAL_OR_KEYWORD
            parameters.append(Parameter(name, kind, default=default, annotation=annotation))

        default = Parameter.empty if self.count_name or self.subgraphs else None
        for place, (name, port) in enumerate(self.inputs.items()):
            annotation = "Sequence[TensorLike]" if port.repeated else "TensorLike" + " | None" * port.optional
            add(name, annotation, default if all(later.optional for later in ports[place:]) else Parameter.empty)
        if not ports:
            add("owner_graph_builder", "GraphBuilder")
        elif all(port.optional for port in ports):
            add("owner_builder", "GraphBuilder | None", default)
        if self.count_name:
            add(self.count_name, "int")
        for name, subgraph in self.subgraphs.items():
            add(name, "Sequence[Graph]" if subgraph.depth else "Graph")
        for name, attribute in self.attributes.items():
            add(name, _annotation(attribute), Parameter.empty if attribute.required else _default(attribute))
        return parameters

    def as_function(self) -> Callable[..., Any]:
        op = self.prototype.type

        def function(*args: object, **kwargs: object) -> Any:
            try:
                return self._call(self.signature.bind(*args, **kwargs).arguments)
            except (TypeError, ValueError, GeError) as error:
                error.args = (f"{op}: {error}",)
                raise

        function.__name__ = function.__qualname__ = op
        function.__doc__, function.__module__ = self.prototype.doc, "ge.es.all"
        function.__dict__["__signature__"] = self.signature
        return function

    def _call(self, arguments: Mapping[str, Any]) -> Any:
        groups = [_given_for(name, port, arguments.get(name)) for name, port in self.inputs.items()]
        given = [value for group in groups for value in group]
        owner = arguments.get("owner_graph_builder", arguments.get("owner_builder"))
        if owner is not None or not self.inputs:
            checked(owner, GraphBuilder, "the builder")
        builder = resolve_builder(*given, owner)
        builder._check_open()
        for value in given:
            if isinstance(value, TensorHolder):
                builder._own(value)._value()
        count = integer(arguments[self.count_name], self.count_name) if self.count_name else 0
        if count < 0:
            raise ValueError(f"{self.count_name} cannot be {count}")

        counts = {port.name: len(group) for port, group in zip(self.prototype.inputs, groups) if port.repeated}
        handed_over: list[Graph | Tensor] = []
        node = self.prototype.new_node("", counts, count)
        node.attrs |= self._subgraph_attributes(arguments, sum(counts.values()), count, handed_over)
        node.attrs |= self._attributes(arguments, handed_over)
        for place, each in enumerate(handed_over):
            if each._is_taken or any(each is other for other in handed_over[:place]):
                what = f"the graph '{each.name}'" if isinstance(each, Graph) else "the Tensor"
                raise GeError(f"{what} already belongs to a node, and can be given to only one")
        holders = [convert_to_tensor_holder(value, builder) for value in given]
        for place, holder in enumerate(holders):
            node.set_input(place, holder and holder._value())
        for each in handed_over:
            each._is_taken = True
        return self._result(builder, builder._add(node), count)

    def _attributes(self, arguments: Mapping[str, Any], handed_over: list[Graph | Tensor]) -> dict[str, Any]:
        """As in GE, one that equals its default is not stored."""
        attrs = {}
        for name, attribute in self.attributes.items():
            value = arguments.get(name)
            if value is None and (name not in arguments or (attribute.default is None and not attribute.required)):
                continue
            if attribute.kind is Kind.TENSOR and isinstance(value, Tensor | np.ndarray):
                handed_over.append(tensor := value if isinstance(value, Tensor) else Tensor(value))
                value = tensor._tensor.copy()
            # A filter's layout is stored even so: where none is, its descriptor and its shape decide.
            if (value := attribute.stored(value)) != attribute.default or name == "filter_format":
                attrs[attribute.name] = value
        return attrs

    def _subgraph_attributes(
        self, arguments: Mapping[str, Any], inputs: int, outputs: int, handed_over: list[Graph | Tensor]
    ) -> dict[str, Any]:
        attrs: dict[str, Any] = {}
        inputs += _FOR_ARGUMENTS if self.prototype.type == "For" else 0
        for name, declared in self.subgraphs.items():
            given = arguments[name]
            handles = list_of(given, Graph, name) if declared.depth else [checked(given, Graph, name)]
            graphs = tuple(handle._graph for handle in handles)
            for graph in graphs:
                _check_subgraph(graph, inputs, None if name == "cond" else outputs)
            handed_over += handles
            attrs[declared.name] = graphs if declared.depth else graphs[0]
        return attrs

    def _result(self, builder: GraphBuilder, node: ir.Node, count: int) -> Any:
        holders = iter([TensorHolder._of(builder, node, port) for port in range(len(node.outputs))])
        fields = [[next(holders) for _ in range(count)] if p.repeated else next(holders) for p in self.outputs.values()]
        if self.result_class:
            return self.result_class(*fields)
        return fields[0] if fields else TensorHolder._of(builder, node)


def _given_for(name: str, port: Port, argument: object) -> list[Any]:
    values = items(argument, f"the input '{name}'") if port.repeated else [argument]
    if not port.optional and any(value is None for value in values):
        raise TypeError(f"the input '{name}' cannot be None")
    return values


def _check_subgraph(graph: ir.Graph, inputs: int, outputs: int | None) -> None:
    for node in editing.input_nodes(graph):
        if (index := node.attrs.get("index", 0)) >= inputs:
            raise GeError(f"the subgraph '{graph.name}' reads input {index}, but is given only {inputs}")
    count = len(end.inputs) if (end := editing.net_output(graph)) else 0
    if outputs is not None and count != outputs:
        raise GeError(f"the subgraph '{graph.name}' has {count} outputs, but the node is to have {outputs}")


def _annotation(attribute: Attribute) -> str:
    types = {Kind.TYPE: "DataType | int", Kind.TENSOR: "Tensor | Array"}
    text = "Sequence[" * attribute.depth + types.get(attribute.kind, attribute.kind.value) + "]" * attribute.depth
    return text + " | None" * (attribute.default is None and not attribute.required)


def _default(attribute: Attribute) -> object:
    """As one would write it: 1e-05, not the float32 that is nearest to that."""

    def written(value: Any) -> object:
        if isinstance(value, tuple):
            return tuple(map(written, value))
        if attribute.kind is Kind.TYPE and value is not None:
            return DataType(value)
        return float(str(np.float32(value))) if isinstance(value, float) else value

    return written(attribute.default)
