"""Users' own converters, written with the functions of `ge.es`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
from torch import fx

import gecore.frontends.torch.converters  # noqa: F401  (first, so that the user's replace them)
from ge.es import GraphBuilder, TensorHolder
from gecore.errors import GeError
from gecore.frontends.built.nodes import Findings, Scope
from gecore.frontends.built.variables import Cells
from gecore.frontends.torch.registry import converts
from gecore.ir.dtypes import DType
from gecore.ir.ge_enums import data_type_of
from gecore.ir.graph import Value
from gecore.ir.symbolic import Expr
from gecore.ops import primitives as p

Function = TypeVar("Function", bound=Callable[..., Any])


def register_fx_node_ge_converter(aten_op: Any) -> Callable[[Function], Function]:
    """Decorates a function that builds what a PyTorch operator computes, in place of any converter that it has.

    The function takes the operator's arguments, with tensors and open sizes as `ge.es.TensorHolder`s, and returns one
    holder for each result. If it has a parameter `meta_outputs`, that gets PyTorch's fake results.
    """
    if isinstance(aten_op, torch.library.CustomOpDef):
        aten_op = aten_op._opoverload
    if not isinstance(aten_op, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        raise GeError(f"a converter is for an operator such as torch.ops.aten.add.Tensor, not for {aten_op!r}")
    names = [str(aten_op)]
    if isinstance(aten_op, torch._ops.OpOverloadPacket):
        overloads = [getattr(aten_op, name) for name in aten_op.overloads()]
        names = [str(overload) for overload in overloads if not overload._schema.is_mutable]

    def register(function: Function) -> Function:
        converts(" ".join(names))(partial(_convert, function))
        return function

    return register


def _convert(function: Callable[..., Any], *args: Any, meta_outputs: Any, **kwargs: Any) -> Any:
    """The function builds a graph of its own, whose nodes are then added."""
    own, scope = GraphBuilder("converter"), Scope(Findings(), Cells(_refuse_variable))

    def as_holder(item: Any) -> Any:
        if not isinstance(item, Value | Expr):
            return item
        value = item if isinstance(item, Value) else p.scalar(item, DType.I64)
        shape = [size if isinstance(size, int) else -1 for size in value.shape]
        holder = own.create_input(len(scope.values), data_type=data_type_of(value.dtype.numpy), shape=shape)
        scope.values[holder._node.outputs[0]] = value
        return holder

    args, kwargs = fx.node.map_aggregate((args, kwargs), as_holder)
    if "meta_outputs" in inspect.signature(function).parameters:
        kwargs = {**kwargs, "meta_outputs": meta_outputs}
    try:
        returned = function(*args, **kwargs)
    except NotImplementedError as error:  # TorchAir's way to decline
        raise GeError(f"its converter declines: {error}") from error
    holders = list(returned) if isinstance(returned, tuple | list) else [returned]
    is_several = isinstance(meta_outputs, tuple | list)
    count = len(meta_outputs) if is_several else 1
    if len(holders) != count or not all(isinstance(holder, TensorHolder) for holder in holders):
        raise GeError(f"its converter must return {count} TensorHolder{'s' * (count != 1)}, not {returned!r}")
    results = scope.run(own._graph, [holder._node.outputs[holder._port] for holder in holders])
    return results if is_several else results[0]


def _refuse_variable(name: str, _: object) -> Value:
    raise GeError(f"a converter cannot use the variable '{name}'")
