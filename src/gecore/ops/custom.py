"""Users' operators. They are declared like any other, and front ends ask here about a node that they do not know."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gecore.errors import GeError, nearest
from gecore.ir.built import UNKNOWN_RANK
from gecore.ir.dtypes import DType
from gecore.ir.graph import Graph, Value
from gecore.ops.declaration import OPERATORS, Operator
from gecore.ops.host import ResultType, call_host
from gecore.runtime import host

HOST_PREFIX = "custom:"

# What a model says of a tensor: its element type and its sizes, with -1 for an open one. None says nothing.
Described = tuple[DType | None, Sequence[int] | None]

_PLUMBING = ("Data", "RefData", "AippData", "AnyData", "Variable", "NoOp", "NetOutput")
_ACCEPTED: dict[str, tuple[type, ...]] = {
    "bool": (int,),  # ONNX has no bools
    "int": (int,),
    "float": (float, int),
    "str": (str,),
    "DType": (DType,),
    "Array": (np.ndarray,),
}


class CustomOperator(Operator[..., Any]):
    """`aliases` has its names in other frameworks, such as {"onnx": ["com.example::Swish"]}."""

    def __init__(
        self, name: str, body: Callable[..., Any], outputs: str, aliases: Mapping[str, Sequence[str]] | None = None
    ) -> None:
        """Takes the place of an earlier custom operator of this name, as when a notebook's cell runs again."""
        if is_built_in(name):
            raise ValueError(f"{name} is a built-in operator: choose another name")
        undeclare(name)
        super().__init__(name, body, outputs)
        self.aliases = aliases or {}
        self.host_function: host.HostFunction | None = None

    def run_in_python(self, function: host.HostFunction) -> None:
        """Make this the host function that goes by the operator's name."""
        self.host_function, self.keeps_types = function, True
        host.register(HOST_PREFIX + self.key, function)

    def apply(self, inputs: Sequence[Value | None], attrs: Mapping[str, Any]) -> list[Value]:
        """Add a node for one of another framework, whose attributes must all be declared."""
        for name in attrs.keys() - self.attributes.keys():
            raise GeError(f"the custom operator {self.key} has no attribute '{name}'{nearest(name, self.attributes)}")
        missing = [None] * (sum(not port.repeated for port in self.ports) - len(inputs))
        given = {name: self._checked(name, value, self.kind_of(name)) for name, value in attrs.items()}
        return self.emit([*inputs, *missing], given)

    def _checked(self, name: str, value: Any, kind: str) -> Any:
        if kind.startswith("Sequence[") and isinstance(value, tuple | list):
            return tuple(self._checked(name, item, kind.removeprefix("Sequence[")[:-1]) for item in value)
        if value is None and self.attributes[name] is None:
            return None
        if not isinstance(value, _ACCEPTED.get(kind, ())):
            raise GeError(f"the attribute '{name}' of {self.key} must be {self.kind_of(name)}, but has {value!r}")
        item: Any = value
        return bool(item) if kind == "bool" else float(item) if kind == "float" else item


class UndeclaredOperator(CustomOperator):
    """A host operator of which only the name is known: GE has its prototype in C++. Each node says the rest."""

    def __init__(self, name: str, infer: Callable[[Sequence[Value], int], list[ResultType]] | None) -> None:
        def body(
            x: Sequence[Value],
            *,
            input_places: Sequence[int],
            input_starts: Sequence[int],
            output_dtypes: Sequence[str],
            output_shapes: Sequence[Sequence[int]],
        ) -> list[Value]:
            count = len(output_dtypes)
            types = infer(x, count) if infer else [_like(x, *each) for each in zip(output_dtypes, output_shapes)]
            options = {"places": input_places, "starts": input_starts, "count": count}
            return call_host(HOST_PREFIX + name, x, types, options=options, effects=not count)

        super().__init__(name, body, "y*")

    def apply(self, inputs: Sequence[Value | None], attrs: Mapping[str, Any]) -> list[Value]:
        """With one output. Its function is given no attributes."""
        return self.apply_described(inputs, [(None, None)])

    def apply_described(
        self, inputs: Sequence[Value | None], outputs: Sequence[Described], starts: Sequence[int] = ()
    ) -> list[Value]:
        """`starts` has the first port of each input of the prototype, and then the number of ports."""
        attrs = {
            "input_places": [place for place, x in enumerate(inputs) if x is not None],
            "input_starts": starts,
            "output_dtypes": [dtype.value if dtype else "" for dtype, _ in outputs],
            "output_shapes": [[UNKNOWN_RANK] if shape is None else shape for _, shape in outputs],
        }
        return self.emit(list(filter(None, inputs)), attrs)


def _like(inputs: Sequence[Value], dtype: str, shape: Sequence[int]) -> ResultType:
    """What is not described is as in the first input."""
    has_shape = tuple(shape) != (UNKNOWN_RANK,)
    if not inputs and not (dtype and has_shape):
        raise GeError("it has no input for its outputs to be like: describe them, or define infer_outputs")
    if dtype not in ("", *(each.value for each in DType)):
        raise GeError(f"{dtype!r} is no element type")
    sizes = [size if size >= 0 else None for size in shape] if has_shape else inputs[0].shape
    return DType(dtype) if dtype else inputs[0].dtype, sizes


def is_built_in(name: str) -> bool:
    return name in _PLUMBING or (name in OPERATORS and not isinstance(OPERATORS[name], CustomOperator))


def undeclare(name: str) -> None:
    """Forget the custom operator of this name, if there is one."""
    if isinstance(OPERATORS.get(name), CustomOperator):
        del OPERATORS[name]
        host.unregister(HOST_PREFIX + name)


def custom_operators() -> list[CustomOperator]:
    return [each for each in list(OPERATORS.values()) if isinstance(each, CustomOperator)]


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
