"""What an operator takes in place of a tensor: numbers, nested lists of them, and arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias, overload

import numpy as np

from ge._arguments import checked
from ge.es.graph_builder import GraphBuilder
from ge.es.tensor_holder import TensorHolder
from ge.graph import Tensor
from gecore.frontends.built.numbers import PYTHON_VALUE
from gecore.ir.built import TensorData
from gecore.ir.dtypes import Array

__all__ = ["TensorLike", "convert_to_tensor_holder", "resolve_builder"]

Numbers: TypeAlias = float | Sequence["Numbers"]
TensorLike: TypeAlias = TensorHolder | Tensor | float | Sequence[Numbers] | Array | np.generic


def resolve_builder(*values: object) -> GraphBuilder:
    """The builder of the first holder or builder among the values."""
    for value in values:
        if isinstance(value, TensorHolder | GraphBuilder):
            return value if isinstance(value, GraphBuilder) else value.get_owner_builder()
    raise ValueError("one of the inputs must be a TensorHolder, so that the operator knows its GraphBuilder")


@overload
def convert_to_tensor_holder(value: None, owner_builder: GraphBuilder) -> None: ...
@overload
def convert_to_tensor_holder(value: TensorLike, owner_builder: GraphBuilder) -> TensorHolder: ...
def convert_to_tensor_holder(value: TensorLike | None, owner_builder: GraphBuilder) -> TensorHolder | None:
    """A new Const, unless the value is None or a holder already.

    An array keeps its type. Python numbers become int64, or float32 if one of them is a float, as in GE; when the
    graph is compiled, they take the type of the tensor beside them.
    """
    if value is None or isinstance(value, TensorHolder):
        return value
    builder = checked(owner_builder, GraphBuilder, "owner_builder")
    if isinstance(value, Tensor | np.ndarray | np.generic):
        return builder.create_const(value)
    exact = _read_numbers(value)
    with np.errstate(over="ignore"):
        holder = builder.create_const(exact.astype(np.float32) if exact.dtype.kind == "f" else exact)
    holder._node.attrs[PYTHON_VALUE] = TensorData.of(exact)
    return holder


def _read_numbers(value: object) -> Array:
    flat: list[object] = []

    def shape_of(item: object) -> tuple[int, ...]:
        if isinstance(item, int | float | np.integer | np.floating):
            flat.append(item)
            return ()
        if not isinstance(item, list | tuple | range):
            raise TypeError(f"a {type(item).__name__} cannot stand for a tensor: give a TensorHolder, or numbers")
        shapes = set(map(shape_of, item))
        if len(shapes) > 1:
            raise ValueError("a nested list that stands for a tensor cannot be ragged")
        return (len(item), *next(iter(shapes), ()))

    shape = shape_of(value)
    has_float = any(isinstance(item, float | np.floating) for item in flat)
    try:
        return np.array(flat, np.float64 if has_float else np.int64).reshape(shape)
    except OverflowError:
        raise ValueError("a Python integer that stands for a tensor must fit int64") from None
