"""Attribute values, between Python's form and the one that a graph holds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ge._arguments import checked
from ge.graph.tensor import Tensor
from gecore.errors import GeError
from gecore.frontends.built.editing import holds_subgraphs
from gecore.frontends.built.prototypes import as_float32, as_int64
from gecore.ir.built import TensorData, Undecoded
from gecore.ir.ge_enums import DataType


def stored(value: object) -> Any:
    """Raises ValueError for what no attribute can hold."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Tensor):
        return value._tensor.copy()
    if isinstance(value, str | bytes | bool | DataType):
        return value
    if isinstance(value, int | float):
        return as_int64(value) if isinstance(value, int) else as_float32(value)
    if not isinstance(value, list | tuple):
        raise ValueError(f"an attribute cannot hold a {type(value).__name__}")
    if not value:
        raise ValueError("an attribute cannot be set to an empty list, which does not say what kind of list it is")
    items = tuple(map(stored, value))
    kinds = set(map(type, items))
    if len(kinds) > 1:
        raise ValueError(f"the items of a list attribute must be of one kind, unlike those of {value!r}")
    if kinds == {tuple} and not all(type(item) is int for row in items for item in row):
        raise ValueError(f"a nested list attribute can hold only lists of ints, unlike {value!r}")
    return items


def set_in(attrs: dict[str, Any], key: object, value: object) -> None:
    if holds_subgraphs(attrs.get(name := checked(key, str, "the attribute's name"))):
        raise GeError(f"'{name}' is a subgraph, not an attribute: replace it with set_subgraph")
    attrs[name] = stored(value)


def get_from(attrs: Mapping[str, Any], key: object, owner: str) -> Any:
    name = checked(key, str, "the attribute's name")
    if name not in attrs or holds_subgraphs(attrs[name]):
        raise GeError(f"{owner} has no attribute '{name}'")
    if isinstance(attrs[name], Undecoded):
        raise GeError(f"the attribute '{name}' of {owner} is of a kind that Python cannot show")
    return _shown(attrs[name])


def _shown(value: object) -> Any:
    if isinstance(value, tuple):
        return list(map(_shown, value))
    return Tensor._of(value.copy()) if isinstance(value, TensorData) else value
