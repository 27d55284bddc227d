"""How a converter is declared, and how a node is checked against its schema and handed to it.

A converter is a function, or an operator that already has the right signature. Its positional parameters take
the node's inputs, and its keyword-only ones the attributes, with the defaults of the node's own opset. An
attribute that later opsets turned into an input arrives as that input, so that one converter serves both. A
converter that has the keyword `site` gets the `Site`. Only one that asks for them is given sequences and optionals.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import numpy.typing as npt
import onnx
from onnx import AttributeProto
from onnx.defs import OpSchema

from gecore.errors import GeError
from gecore.frontends.onnx.containers import Item, as_tensor
from gecore.ir.graph import Value
from gecore.ops.declaration import Operator
from gecore.ops.shapes import Const

if TYPE_CHECKING:
    from gecore.frontends.onnx.scope import Scope

F = TypeVar("F", bound=Callable[..., Any])

# Before this opset, operators broadcast by other rules.
OLDEST_OPSET = 7


@dataclass(frozen=True)
class Site:
    """Where a node stands: its opset, which of its outputs are read, and the scope for its subgraphs."""

    opset: int
    wanted: Sequence[bool]
    scope: Scope


@dataclass(frozen=True)
class Signature:
    """What ONNX allows an operator at one opset. Reading a schema's fields is slow, so this holds them."""

    schema: OpSchema
    optional_inputs: frozenset[int]
    input_counts: tuple[int, int]
    max_outputs: int
    is_variadic: bool
    kinds: dict[str, int]
    required_attributes: tuple[str, ...]
    defaults: dict[str, Any]

    def check(self, inputs: Sequence[Item | None], attributes: Sequence[AttributeProto], outputs: int) -> None:
        """Refuse a node that its schema does not allow."""
        fewest, most = self.input_counts
        if not fewest <= len(inputs) <= most:
            allowed = f"at least {fewest}" if self.is_variadic else fewest if fewest == most else f"{fewest} to {most}"
            raise GeError(f"it has {len(inputs)} inputs, but takes {allowed}")
        if outputs > self.max_outputs:
            raise GeError(f"it has {outputs} outputs, but gives at most {self.max_outputs}")
        for place, value in enumerate(inputs):
            if value is None and place not in self.optional_inputs:
                raise GeError(f"its input {place} cannot be left out")
        for attribute in attributes:
            if attribute.name not in self.kinds:
                raise GeError(f"it has no attribute '{attribute.name}' at this opset")
            if attribute.type != self.kinds[attribute.name]:
                found, wanted = map(_KIND_NAMES.get, (attribute.type, self.kinds[attribute.name]))
                raise GeError(f"the attribute '{attribute.name}' must be of type {wanted}, not {found}")
        for name in self.required_attributes:
            if all(attribute.name != name for attribute in attributes):
                raise GeError(f"it needs the attribute '{name}'")


_KIND_NAMES = {number: name.lower() for name, number in AttributeProto.AttributeType.items()}


def attribute_value(attribute: AttributeProto) -> Any:
    """An attribute as a number, a string or a tuple of them. Tensors and graphs stay protos."""
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, list):
        return tuple(item.decode(errors="replace") if isinstance(item, bytes) else item for item in value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


@functools.cache
def signature_of(domain: str, op_type: str, opset: int) -> Signature | None:
    """The signature in force at an opset, if the installed onnx knows one."""
    if (domain, op_type) == ("", "LayerNormalization"):
        opset = max(opset, 17)  # ONNX Runtime had it first, and its optimiser writes it into models of any opset
    try:
        schema = onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None
    options = OpSchema.FormalParameterOption
    attributes: Mapping[str, Any] = schema.attributes
    return Signature(
        schema,
        frozenset(place for place, port in enumerate(schema.inputs) if port.option == options.Optional),
        (schema.min_input, schema.max_input),
        schema.max_output,
        any(port.option == options.Variadic for port in schema.inputs),
        {name: int(attribute.type) for name, attribute in attributes.items()},
        tuple(name for name, attribute in attributes.items() if attribute.required),
        {name: attribute_value(a.default_value) for name, a in attributes.items() if a.default_value.type},
    )


def constant(value: npt.ArrayLike, dtype: npt.DTypeLike = np.int64) -> Value:
    """A Const node."""
    return Const(value=np.array(value, dtype))


class Converter:
    """Adds the operators that stand for one ONNX operator."""

    def __init__(self, function: Callable[..., Any], takes_containers: bool = False) -> None:
        self._function, self._takes_containers = function, takes_containers
        parameters = inspect.signature(function.body if isinstance(function, Operator) else function).parameters
        self._ports = [name for name, p in parameters.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
        self._keywords = {name for name, p in parameters.items() if p.kind is p.KEYWORD_ONLY}
        self._is_variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters.values())
        self._takes_any_keyword = any(p.kind is p.VAR_KEYWORD for p in parameters.values())

    def __call__(
        self, inputs: Sequence[Item | None], given: Mapping[str, Any], defaults: Mapping[str, Any], site: Site
    ) -> Sequence[Item]:
        for place, item in enumerate(inputs):
            if item is not None and not self._takes_containers:
                as_tensor(item, f"its input {place}")
        if not self._is_variadic and any(inputs[len(self._ports) :]):
            raise GeError(f"more than {len(self._ports)} inputs are not supported")
        arguments: dict[str, Any] = {"site": site} if "site" in self._keywords else {}
        for name, value in {**defaults, **given}.items():
            if name in self._keywords or self._takes_any_keyword:
                arguments[name] = value
            elif name in self._ports:
                is_float = np.asarray(value).dtype.kind == "f" and value != ()
                arguments[name] = constant(value, np.float32 if is_float else np.int64)
            elif value != defaults.get(name):
                raise GeError(f"the attribute {name}={value!r} is not supported")
        results = self._function(*(inputs if self._is_variadic else inputs[: len(self._ports)]), **arguments)
        return [results] if isinstance(results, Value) else list(results)


CONVERTERS: dict[tuple[str, str], Converter] = {}


def converts(*op_types: str, domain: str = "", takes_containers: bool = False) -> Callable[[F], F]:
    """Declare the converter of these ONNX operators."""

    def register(function: F) -> F:
        for op_type in op_types:
            assert (domain, op_type) not in CONVERTERS, f"{op_type} has two converters"
            CONVERTERS[domain, op_type] = Converter(function, takes_containers)
        return function

    return register


def same_name(*operators: Operator[..., Any]) -> None:
    """Declare that these operators are ONNX's of the same name, with the same inputs and attributes."""
    for operator in operators:
        converts(operator.key.rpartition("::")[2])(operator)
