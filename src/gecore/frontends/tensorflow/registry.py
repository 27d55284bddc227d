"""How a converter is declared, and how a node is handed to it.

A converter is a function, or an operator that already has the right signature. Its positional parameters take the
node's inputs, each checked against its annotation: a `Value`, a `TensorList` and so on, or any `Item`. Its keyword-only
parameters take the attributes of their names, and must have TensorFlow's defaults, since files leave those out. The
other attributes are those that the inputs imply, such as `T` and `N`. One that has the keyword `site` gets the `Site`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import numpy.typing as npt

from gecore.errors import GeError
from gecore.frontends.tensorflow.items import KINDS, Item, Unsupported
from gecore.frontends.tensorflow.nodes import Body, Node
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ops.custom import custom_operator_for
from gecore.ops.declaration import Operator
from gecore.ops.shapes import Const

if TYPE_CHECKING:
    from gecore.frontends.tensorflow.scope import Scope

F = TypeVar("F", bound=Callable[..., Any])

_ITEM_TYPES = {kind.__name__: kind for kind in KINDS}
_ATTRIBUTE_TYPES: dict[str, Any] = {
    "int": int, "float": float, "bool": bool, "str": str, "DType": DType, "Array": np.ndarray, "Body": Body
}  # fmt: skip


@dataclass(frozen=True)
class Site:
    """A node, the ports of it that are read, and the scope in which it is converted."""

    node: Node
    wanted: Collection[int]
    scope: Scope


def constant(value: npt.ArrayLike, dtype: npt.DTypeLike = np.int32) -> Value:
    """A Const node."""
    return Const(value=np.array(value, dtype))


def _fits(value: object, annotation: str) -> bool:
    if annotation == "Sizes":
        return value is None or _fits(value, "Ints")
    if annotation == "Ints" or annotation.startswith("Sequence["):
        inner = "int" if annotation == "Ints" else annotation[len("Sequence[") : -1]
        return isinstance(value, tuple) and all(_fits(item, inner) for item in value)
    return isinstance(value, _ATTRIBUTE_TYPES.get(annotation, object))


class Converter:
    """Adds the operators that stand for one of TensorFlow's. `fixed` holds attributes that the file cannot set."""

    def __init__(self, function: Callable[..., Any], outputs: str, writes: bool, fixed: dict[str, Any]) -> None:
        self._function, self._fixed, self.writes = function, fixed, writes
        self.outputs = outputs.split() or (function.outputs if isinstance(function, Operator) else ())
        parameters = inspect.signature(function.body if isinstance(function, Operator) else function).parameters
        self._ports = [p for p in parameters.values() if p.kind is not p.KEYWORD_ONLY]
        self.attributes = {
            name: p for name, p in parameters.items() if p.kind is p.KEYWORD_ONLY and name not in ("site", *fixed)
        }
        self._takes_site = "site" in parameters

    def __call__(self, inputs: Sequence[Item], site: Site) -> Sequence[Item | None]:
        arguments, keywords = self._checked(inputs, site.scope), dict(self._fixed)
        for name, parameter in self.attributes.items():
            if name in site.node.attrs:
                keywords[name] = site.node.attribute(name)
                if not _fits(keywords[name], parameter.annotation):
                    raise GeError(f"its attribute '{name}' is of the wrong kind")
            elif parameter.default is parameter.empty:
                raise GeError(f"it needs the attribute '{name}'")
        if isinstance(self._function, Operator):
            return self._function.emit(arguments, keywords)
        results = self._function(*arguments, **keywords, **({"site": site} if self._takes_site else {}))
        return results if isinstance(results, list | tuple) else [] if results is None else [results]

    def _checked(self, inputs: Sequence[Item], scope: Scope) -> list[Any]:
        ports = list(self._ports)
        repeated = [n for n, p in enumerate(ports) if p.kind is p.VAR_POSITIONAL or "Sequence" in p.annotation]
        fewest = sum(p.default is p.empty for p in ports) - len(repeated)
        if len(inputs) < fewest or (len(inputs) > len(ports) and not repeated):
            raise GeError(f"it has {len(inputs)} inputs, but takes {'at least ' * bool(repeated)}{fewest}")
        if repeated:
            ports[repeated[0] : repeated[0] + 1] = [ports[repeated[0]]] * (len(inputs) - fewest)
        kinds = [next((kind for name, kind in _ITEM_TYPES.items() if name in p.annotation), None) for p in ports]
        if any(kind and isinstance(item, Unsupported) for item, kind in zip(inputs, kinds)):
            raise Unsupported(parents=[item for item in inputs if isinstance(item, Unsupported)])
        return [item if kind is None else scope.as_kind(item, kind) for item, kind in zip(inputs, kinds)]


CONVERTERS: dict[str, Converter] = {}


def converts(*ops: str, outputs: str = "", writes: bool = False, **fixed: Any) -> Callable[[F], F]:
    """Declare the converter of these operators. `outputs` has their names if there are several: functions use those."""

    def register(function: F) -> F:
        for op in ops:
            assert op not in CONVERTERS, f"{op} has two converters"
            CONVERTERS[op] = Converter(function, outputs, writes, fixed)
        return function

    return register


def same_name(*operators: Operator[..., Any]) -> None:
    """Declare that these operators are TensorFlow's of the same name."""
    for operator in operators:
        converts(operator.key.rpartition("::")[2])(operator)


def converter_for(op: str) -> Converter | None:
    """The converter of an operator: a user's that names it as an alias, or ours, or else a user's of its name."""
    custom = custom_operator_for("tf", op, by_alias_only=op in CONVERTERS)
    if custom is None:
        return CONVERTERS.get(op)

    def convert(*inputs: Value, site: Site) -> list[Value]:
        given = [name for name in site.node.attrs if name in custom.attributes or not _is_implied(site.node, name)]
        return custom.apply(inputs, {name: site.node.attribute(name) for name in given})

    return Converter(convert, " ".join(custom.outputs), False, {})


def _is_implied(node: Node, name: str) -> bool:
    """Whether an attribute is a note of TensorFlow's own, or only repeats the number or the types of the inputs."""
    if name.startswith("_") or name == "N":
        return True
    value = node.attribute(name)
    return any(isinstance(each, DType) for each in (value if isinstance(value, tuple) else [value]))
