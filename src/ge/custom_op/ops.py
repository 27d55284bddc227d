"""GE's operators, for use inside an expansion: `ops.Relu(x)`, `ops.ReduceSum(x, [-1], keep_dims=True)`.

They take and give `Value`s. Numbers, lists and arrays stand for constants, and sizes from `x.shape` count as numbers.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import gecore.ops  # noqa: F401  (declares the operators)
from ge.custom_op._signatures import as_dtype
from gecore.errors import GeError, nearest
from gecore.frontends.built.numbers import follows_data
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value, building
from gecore.ir.symbolic import Expr
from gecore.ops import primitives as p
from gecore.ops.arrays import cast
from gecore.ops.declaration import OPERATORS, Operator
from gecore.ops.known import tensor_of


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in OPERATORS:
        raise AttributeError(f"there is no operator {name}{nearest(name, __dir__())}")
    return lambda *args, **kwargs: _call(OPERATORS[name], args, kwargs)


def __dir__() -> list[str]:
    return sorted(name for name in OPERATORS if "::" not in name)


def _call(operator: Operator[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if building.get(None) is None:
        raise GeError(f"{operator.key} of Values serves only inside an expansion: to build a graph, use ge.es")
    names = [port.name for port in operator.ports]
    for name in kwargs.keys() - {*names, *operator.attributes}:
        raise TypeError(f"{operator.key} has no attribute '{name}'{nearest(name, operator.attributes)}")
    if len(args) > len(names):
        raise TypeError(f"{operator.key} takes {len(names)} inputs, not {len(args)}")
    given = {**dict(zip(names, args)), **kwargs}
    groups = {port: given.get(port.name) or () if port.repeated else [given.get(port.name)] for port in operator.ports}
    follows = {port: follows_data(operator.key, port.name.rstrip("_")) for port in groups}
    beside = next((x.dtype for port in groups if follows[port] for x in groups[port] if isinstance(x, Value)), None)
    inputs = {port: [_as_value(x, beside if follows[port] else None) for x in group] for port, group in groups.items()}
    attrs = {name: given[name] for name in operator.attributes if name in given}
    types = {name: as_dtype(value) for name, value in attrs.items() if operator.kind_of(name) == "DType"}
    return operator(*(group if port.repeated else group[0] for port, group in inputs.items()), **attrs | types)


def _as_value(given: Any, beside: DType | None) -> Value | None:
    if given is None or isinstance(given, Value):
        return given
    if isinstance(given, np.ndarray | np.generic):
        return p.const(value=np.array(given))
    items = np.array(given, object)
    if any(isinstance(item, Expr) for item in items.flat):
        return cast(p.reshape(tensor_of(list(items.flat)), shape=items.shape), beside or DType.I64)
    array = np.array(given) if items.size else items.astype(np.int64)
    dtype = beside or (DType.F32 if array.dtype.kind == "f" else DType.of(array.dtype))
    if not dtype.is_float and not np.array_equal(array.astype(dtype.numpy), array):
        raise GeError(f"{given} does not fit {dtype}, the type of the tensor beside it")
    return p.const(value=array.astype(dtype.numpy))
