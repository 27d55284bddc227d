"""Users' operators. They are declared like any other, and front ends ask here about a node that they do not know."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gecore.errors import GeError, nearest
from gecore.ir.graph import Graph, Value
from gecore.ops.declaration import OPERATORS, Operator


class CustomOperator(Operator[..., Any]):
    """`aliases` has its names in other frameworks, such as {"onnx": ["com.example::Swish"]}."""

    def __init__(
        self, name: str, body: Callable[..., Any], outputs: str, aliases: Mapping[str, Sequence[str]] | None = None
    ) -> None:
        """Takes the place of an earlier custom operator of this name, as when a notebook's cell runs again."""
        if is_built_in(name):
            raise ValueError(f"{name} is a built-in operator: choose another name")
        OPERATORS.pop(name, None)
        super().__init__(name, body, outputs)
        self.aliases = aliases or {}

    def apply(self, inputs: Sequence[Value | None], attrs: Mapping[str, Any]) -> list[Value]:
        """Add a node for one of another framework, whose attributes must all be declared."""
        for name in attrs.keys() - self.attributes.keys():
            raise GeError(f"the custom operator {self.key} has no attribute '{name}'{nearest(name, self.attributes)}")
        parameters = inspect.signature(self.body).parameters
        return self.emit(inputs, {name: _as_declared(value, parameters[name]) for name, value in attrs.items()})


def _as_declared(value: Any, declared: inspect.Parameter) -> Any:
    """ONNX has no bools, and exporters write a whole float as an int."""
    kind = str(declared.annotation)
    if isinstance(value, tuple | list):
        return tuple(_as_declared(item, declared) for item in value)
    return (
        value
        if not isinstance(value, int)
        else bool(value)
        if "bool" in kind
        else float(value)
        if "float" in kind
        else value
    )


def is_built_in(name: str) -> bool:
    plumbing = ("Data", "RefData", "AippData", "AnyData", "Variable", "NoOp", "NetOutput")
    return name in plumbing or (name in OPERATORS and not isinstance(OPERATORS[name], CustomOperator))


def custom_operators() -> list[CustomOperator]:
    return [each for each in OPERATORS.values() if isinstance(each, CustomOperator)]


def custom_operator_for(framework: str, name: str, *, by_alias_only: bool = False) -> CustomOperator | None:
    """The operator that lists "domain::name" among its aliases, or else the one of that name, whatever the domain."""
    for each in reversed(custom_operators()):
        if name in each.aliases.get(framework, ()):
            return each
    found = None if by_alias_only else OPERATORS.get(name.rpartition("::")[2])
    return found if isinstance(found, CustomOperator) and framework not in found.aliases else None


def uses_custom_operators(graph: Graph) -> bool:
    return any(
        isinstance(OPERATORS.get(node.op), CustomOperator) or any(map(uses_custom_operators, node.subgraphs))
        for node in graph
    )
