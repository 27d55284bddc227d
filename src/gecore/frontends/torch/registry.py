"""The converters, by the name of the PyTorch operator that each stands for.

A converter takes the operator's arguments in the order of its schema, with defaults filled in: tensors as `Value`s,
sizes as `Dim`s, and other scalars as numbers or, where they depend on data, as `Value`s of rank 0. It adds nodes to
the active builder and gives the results, which are then cast to the types that PyTorch has inferred. It declines
by raising GeError.

A converter may also declare these keyword-only parameters:

- `dtype`: the element type of the first result.
- `meta_inputs`, `meta_outputs`: PyTorch's fake tensors for the arguments and the results.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from gecore.ops.custom import custom_operator_for

F = TypeVar("F", bound=Callable[..., Any])

# Keyword arguments that say where a tensor lies, and nothing about its values.
_PLACEMENT = frozenset(
    [
        "device",
        "dtype",
        "implicit",
        "layout",
        "memory_format",
        "non_blocking",
        "pin_memory",
        "requires_grad",
        "sparse_grad",
    ]
)


class Converter:
    """A function, and what it asks for."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        formals = inspect.signature(function).parameters.values()
        self.parameters = frozenset(formal.name for formal in formals if formal.kind is formal.KEYWORD_ONLY)

    def __call__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        wanted = {name: item for name, item in kwargs.items() if name in self.parameters or name not in _PLACEMENT}
        return self.function(*args, **wanted)


CONVERTERS: dict[str, Converter] = {}
# These serve where an argument or a result is complex.
COMPLEX_CONVERTERS: dict[str, Converter] = {}


def converts(names: str, table: dict[str, Converter] = CONVERTERS) -> Callable[[F], F]:
    """Registers a converter for the operators in a list such as "aten.mm aten.max.dim", in place of any other.

    A name without an overload stands for all that change no argument.
    """

    def register(function: F) -> F:
        table.update(dict.fromkeys(names.split(), Converter(function)))
        return function

    return register


def aten(names: str) -> Callable[[F], F]:
    """`converts`, for names in the namespace aten."""
    return converts(" ".join(f"aten.{name}" for name in names.split()))


def name_of(target: Any) -> str:
    """The name of what an FX node calls, as in "aten.add.Tensor", "higher_order.cond" or "math.floor"."""
    if hasattr(target, "_schema"):
        return str(target)
    return f"{getattr(target, 'namespace', None) or target.__module__}.{target.__name__}"


def converter_for(target: Any, table: Mapping[str, Converter] = CONVERTERS) -> Converter | None:
    name = name_of(target)
    if name in table or not hasattr(target, "_schema"):
        return table.get(name)
    if target._schema.is_mutable:
        return None
    is_foreign = table is CONVERTERS and target.namespace not in ("aten", "prims")
    return table.get(name.rpartition(".")[0]) or (_custom_converter(target._schema) if is_foreign else None)


def _custom_converter(schema: Any) -> Converter | None:
    """For a library's operator that one of the user's custom operators stands for."""
    if (custom := custom_operator_for("torch", schema.name)) is None:
        return None
    ports = {formal.name for formal in schema.arguments if "Tensor" in str(formal.type)}

    def convert(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip((formal.name for formal in schema.arguments), args)) | kwargs
        lists = [item if isinstance(item, list) else [item] for name, item in given.items() if name in ports]
        attrs = {name: item for name, item in given.items() if name not in ports and item is not None}
        results = custom.apply([x for each in lists for x in each], attrs)
        return results[0] if [str(each.type) for each in schema.returns] == ["Tensor"] else results

    return Converter(convert)
