"""Converting the nodes of a graph, a subgraph or a function body into the active builder."""

from __future__ import annotations

from collections import ChainMap, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from gecore import limits
from gecore.errors import GeError
from gecore.frontends.onnx.containers import Item, as_tensor
from gecore.frontends.onnx.converters.control import RanksDiffer
from gecore.frontends.onnx.custom import convert_custom, custom_operator, described_tensors
from gecore.frontends.onnx.files import Model
from gecore.frontends.onnx.ordering import (
    initializers_of,
    name_of,
    names_read,
    needed_nodes,
    running_order,
    subgraphs_of,
)
from gecore.frontends.onnx.registry import CONVERTERS, OLDEST_OPSET, Signature, Site, attribute_value, signature_of
from gecore.frontends.onnx.rejoining import rejoin
from gecore.frontends.onnx.tensors import CODES, TensorReader
from gecore.ir.dtypes import Array
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim, Symbol
from gecore.ops.declaration import at_node, builder
from gecore.ops.shapes import Const

FunctionKey = tuple[str, str, str]  # domain, name and overload


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def function_key(node: NodeProto) -> FunctionKey:
    """What a node calls."""
    return _domain(str(node.domain)), str(node.op_type), node.overload  # what is not UTF-8 arrives as bytes


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def named_constant(name: str, array: Array) -> Value:
    """A Const node that has the name of its tensor."""
    with at_node(name, "Const"):
        value = Const(value=array)
    value.name = name
    return value


@dataclass(frozen=True)
class _Body:
    """A graph or a function as a key, which a proto cannot be."""

    identity: int
    proto: GraphProto | FunctionProto = field(compare=False)

    def __str__(self) -> str:
        return str(self.proto.name)


@dataclass(frozen=True)
class Scope:
    """The tensors that nodes can read by name, and all else that decides what a node means."""

    tensors: TensorReader
    functions: Mapping[FunctionKey, FunctionProto]
    opsets: Mapping[str, int]
    values: ChainMap[str, Item] = field(default_factory=ChainMap)
    # Inside a function: the calls that led here, the name of the last one's node, and its attributes.
    calls: tuple[FunctionKey, ...] = ()
    caller: str = ""
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    # Each fixed size on an input's axis 0 that the caller has replaced, with its replacement.
    new_batches: frozenset[tuple[int, Dim]] = frozenset()
    open_forks: int = 0  # how many Ifs of different ranks these nodes have been moved into
    described: Mapping[str, onnx.ValueInfoProto] = field(default_factory=dict)  # the tensors whose types the graph has

    @staticmethod
    def of(model: Model) -> Scope:
        """The empty scope around a model's graph."""
        functions = {(_domain(f.domain), f.name, f.overload): f for f in model.proto.functions}
        return Scope(TensorReader(model.path, model.mapped), functions, _opsets(model.proto.opset_import) or {"": 1})

    def convert_graph(
        self, graph: GraphProto, bound: Mapping[str, Item], outputs: Sequence[str] | None = None
    ) -> list[Item]:
        """Add a graph's nodes in a child scope, and give its outputs.

        `bound` holds the graph's inputs. A subgraph that goes into a builder of its own also needs stand-ins
        there for its `captured_names`.
        """
        outputs = [value.name for value in graph.output] if outputs is None else outputs
        stored = initializers_of(graph)
        nodes = running_order(graph.node, outputs, {*bound, *stored}, self.values)
        child = replace(self, values=self.values.new_child(dict(bound)), described=described_tensors(graph))
        read = {*outputs, *(name for node in nodes for name in names_read(node))}
        for name, tensor in stored.items():
            if name in read and name not in bound:
                child.values[name] = named_constant(name, self.tensors.read(tensor))
        return child.convert_nodes(nodes, outputs)

    def function_for(self, node: NodeProto) -> FunctionProto | None:
        """The model's own function that a node calls. An operator that has a converter wins over one.

        So does a custom operator that names it.
        """
        key = function_key(node)
        if key not in self.functions or key[:2] in CONVERTERS or custom_operator(*key[:2], by_alias_only=True):
            return None
        return self.functions[key]

    def check_expansion(self, graph: GraphProto) -> None:
        """Refuse a model that would be too large or too deep with its functions inlined, without inlining them."""

        def contents(body: _Body) -> tuple[int, list[_Body]]:
            called: list[Any] = list(filter(None, map(self.function_for, body.proto.node)))
            inner = [subgraph for node in body.proto.node for subgraph in subgraphs_of(node)]
            return len(body.proto.node), [_Body(id(proto), proto) for proto in called + inner]

        limits.check_inlining(_Body(id(graph), graph), contents)

    def unsupported(
        self, nodes: Iterable[NodeProto], seen: set[FunctionKey] | None = None
    ) -> Iterator[tuple[str, str]]:
        """Each operator that cannot be converted, with its node's name; also in subgraphs and local functions."""
        seen = set() if seen is None else seen
        for node in nodes:
            key = function_key(node)
            if (function := self.function_for(node)) is None:
                if (refused := self._refusal(*key[:2])) is not None:
                    yield refused, self.name(node)
            elif key not in seen:
                seen.add(key)
                inner = self._inside(function, key, name_of(node), {})
                yield from inner.unsupported(needed_nodes(function.node, list(function.output)), seen)
            for graph in subgraphs_of(node):
                yield from self.unsupported(needed_nodes(graph.node, [value.name for value in graph.output]), seen)

    def _refusal(self, domain: str, op_type: str) -> str | None:
        label, opset = f"{domain}::{op_type}" if domain else op_type, self.opsets.get(domain, 0)
        signature = signature_of(domain, op_type, opset)
        if custom_operator(domain, op_type, by_alias_only=signature is not None):
            return None
        if signature is None:
            if (domain, op_type) in CONVERTERS and (domain or not onnx.defs.has(op_type)):
                return None
            return f"{label} (not in opset {opset})" if (domain, op_type) in CONVERTERS else label
        if not domain and opset < OLDEST_OPSET:
            oldest = signature_of(domain, op_type, OLDEST_OPSET)
            if oldest is None or oldest.schema.since_version != signature.schema.since_version:
                return f"{label} (of opset {opset}: raise the model to {OLDEST_OPSET} with onnx.version_converter)"
        return None if (domain, op_type) in CONVERTERS or _body_versions(signature) else label

    def name(self, node: NodeProto) -> str:
        """What messages call a node."""
        if not self.calls:
            return name_of(node)
        # The body of one of ONNX's own operators is nothing that the user wrote.
        return f"{self.caller}/{name_of(node)}" if self.calls[-1] in self.functions else self.caller

    def convert_nodes(self, nodes: Sequence[NodeProto], outputs: Sequence[str]) -> list[Item]:
        """Add nodes that are in running order, and give these of their outputs. Others may be left out."""
        read = {*outputs, *(name for node in nodes for name in names_read(node))}
        # Exporters repeat NonZero for each use of a mask. As one node, all those uses share one symbolic size.
        sized_by_data: dict[object, Sequence[Item | None]] = {}
        pending = deque(nodes)
        while pending:
            node = pending.popleft()
            inputs, wanted = [self.values.get(name) for name in node.input], [name in read for name in node.output]
            key = (
                None
                if node.attribute or function_key(node) in self.functions
                else (function_key(node), *inputs, *wanted)
            )
            try:
                with at_node(self.name(node), node.op_type):
                    results = sized_by_data.get(key) or self._convert_node(node, inputs, wanted)
                    if any(wanted[len(results) :]):
                        raise GeError(f"its output {wanted.index(True, len(results))} is not supported")
            except RanksDiffer as fork:
                pending = deque(rejoin(self, node, fork, pending, outputs))
                continue
            if key and _symbols(results) - _symbols(inputs):
                sized_by_data[key] = results
            for name, value in zip(node.output, results, strict=False):
                if name and value:
                    self.values[name] = value
                if name and isinstance(value, Value):
                    value.name = value.name or ("" if self.calls else name)
        return [self.values[name] for name in outputs]

    def _convert_node(self, node: NodeProto, inputs: list[Item | None], wanted: list[bool]) -> Sequence[Item | None]:
        key = domain, op_type, _ = function_key(node)
        attributes = self._attributes(node)
        converter = CONVERTERS.get((domain, op_type))
        if (function := self.function_for(node)) is not None:
            return self._call(function, key, inputs, attributes, wanted)
        if (refused := self._refusal(domain, op_type)) is not None:
            raise GeError(f"the operator {refused} is not supported")
        opset = self.opsets.get(domain, 0)
        signature = signature_of(domain, op_type, opset)
        if custom := custom_operator(domain, op_type, by_alias_only=signature is not None):
            return convert_custom(custom, node, inputs, attributes, self)
        if signature is not None:
            signature.check(inputs, attributes, len(wanted))
        if converter is not None:
            given = {attribute.name: attribute_value(attribute) for attribute in attributes}
            return converter(inputs, given, signature.defaults if signature else {}, Site(opset, wanted, self))
        assert signature is not None
        defaults = [a.default_value for a in signature.schema.attributes.values() if a.default_value.type]
        tensors = [None if x is None else as_tensor(x, f"its input {place}") for place, x in enumerate(inputs)]
        body = _schema_body(signature, opset, node, tensors, attributes)
        return self._call(body, key, inputs, [*defaults, *attributes], wanted)

    def _attributes(self, node: NodeProto) -> list[AttributeProto]:
        """A node's attributes, with those that refer to the calling node's filled in or dropped."""
        attributes = []
        for attribute in node.attribute:
            if not attribute.ref_attr_name:
                attributes.append(attribute)
            elif attribute.ref_attr_name in self.arguments:
                attributes.append(AttributeProto())
                attributes[-1].CopyFrom(self.arguments[attribute.ref_attr_name])
                attributes[-1].name = attribute.name
        return attributes

    def _inside(
        self, function: FunctionProto, key: FunctionKey, caller: str, arguments: Mapping[str, AttributeProto]
    ) -> Scope:
        limits.check_nesting(len(self.calls))
        opsets = {**self.opsets, **_opsets(function.opset_import)}
        calls = (*self.calls, key)
        return replace(self, opsets=opsets, values=ChainMap(), calls=calls, caller=caller, arguments=arguments)

    def _call(
        self,
        function: FunctionProto,
        key: FunctionKey,
        inputs: Sequence[Item | None],
        attributes: Iterable[AttributeProto],
        wanted: Sequence[bool],
    ) -> list[Item | None]:
        if key in self.calls:
            raise GeError(f"the function {function.name} calls itself")
        if len(inputs) > len(function.input) or any(wanted[len(function.output) :]):
            raise GeError(f"{function.name} has only {len(function.input)} inputs and {len(function.output)} outputs")
        arguments = {attribute.name: attribute for attribute in (*function.attribute_proto, *attributes)}
        inner = self._inside(function, key, builder().name, arguments)
        inner.values.update({name: value for name, value in zip(function.input, inputs, strict=False) if value})
        outputs = [name for name, is_read in zip(function.output, wanted, strict=False) if is_read]
        nodes = running_order(function.node, outputs, set(function.input))
        if missing := set(outputs) & set(function.input) - set(inner.values):
            raise GeError(f"{function.name} returns its input '{missing.pop()}', which is left out")
        inner.convert_nodes(nodes, outputs)
        return [inner.values.get(name) for name in function.output]


def _symbols(values: Iterable[Item | None]) -> set[Symbol]:
    return {symbol for value in values if isinstance(value, Value) for symbol in value.type.symbols}


def _body_versions(signature: Signature) -> list[int]:
    schema: Any = signature.schema
    return [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]


def _schema_body(
    signature: Signature, opset: int, node: NodeProto, inputs: Sequence[Value | None], attributes: list[AttributeProto]
) -> FunctionProto:
    """The function by which ONNX defines an operator. It may depend on the node's attributes and types."""
    schema: Any = signature.schema
    versions = _body_versions(signature)
    version = max((version for version in versions if version <= opset), default=min(versions))
    function = FunctionProto()
    if version in schema.function_opset_versions:
        function.ParseFromString(schema.get_function_with_opset_version(version))
        return function
    names = [name if value else "" for name, value in zip(node.input, inputs, strict=True)]
    call = NodeProto(op_type=node.op_type, domain=node.domain, input=names, output=node.output, attribute=attributes)
    types = [_type_proto(value).SerializeToString() for value in inputs]
    try:
        body = schema.get_context_dependent_function_with_opset_version(version, call.SerializeToString(), types)
    except (onnx.shape_inference.InferenceError, RuntimeError, ValueError, IndexError) as error:
        raise GeError(f"ONNX does not define it for these inputs and attributes: {error}") from None
    if not body:
        raise GeError("ONNX does not define it for these inputs and attributes")
    function.ParseFromString(body)
    return function


def _type_proto(value: Value | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    shape = [size if isinstance(size, int) else str(size) for size in value.shape]
    return onnx.helper.make_tensor_type_proto(CODES[value.dtype], shape)
