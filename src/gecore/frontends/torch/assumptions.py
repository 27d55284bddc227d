"""What tracing assumed of open sizes, as when it took one side of `if n % 2`. A program keeps that as Python text."""

from __future__ import annotations

import ast
import contextlib
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from gecore.ir.symbolic import Dim, Expr, maximum, minimum
from gecore.ops.declaration import require

_ARITHMETIC: dict[type, Callable[[Dim, Dim], Dim]] = {
    ast.Add: operator.add,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Mult: operator.mul,
    ast.Sub: operator.sub,
}


class Assumptions:
    """The text is read, never run. Only comparisons of integer arithmetic on the inputs' sizes are understood."""

    def __init__(self, program: torch.export.ExportedProgram) -> None:
        self._texts, self._structure = list(program._guards_code), program.call_spec.in_spec
        self._names = program.module_call_graph[0].signature.forward_arg_names or ()

    def require(self, inputs: Sequence[Any]) -> None:
        """Have them checked when the model runs, given the user's inputs in their flat order."""
        if not self._texts:
            return
        args, kwargs = pytree.tree_unflatten(list(inputs), self._structure)
        scope = {"args": args, "flat_args": inputs, "kwargs": kwargs, **dict(zip(self._names, args)), **kwargs}
        for text in self._texts:
            with contextlib.suppress(ArithmeticError, AttributeError, LookupError, SyntaxError, TypeError):
                _require(ast.parse(text, mode="eval").body, scope, f"the program was traced for sizes with {text}")


def _require(test: ast.expr, scope: Mapping[str, Any], reason: str) -> None:
    match test:
        case ast.BoolOp(ast.And(), parts):
            for part in parts:
                _require(part, scope, reason)
        case ast.Compare(left, [relation], [right]):
            a, b = _size(left, scope), _size(right, scope)
            if isinstance(relation, ast.Eq):
                require(a, "==", b, reason)
            elif isinstance(relation, ast.NotEq) and 1 not in (a, b):  # that one only chooses strides
                require(a, "!=", b, reason)
            elif isinstance(relation, ast.Lt | ast.LtE):
                require(a + isinstance(relation, ast.Lt), "<=", b, reason)
            elif isinstance(relation, ast.Gt | ast.GtE):
                require(b + isinstance(relation, ast.Gt), "<=", a, reason)


def _evaluate(node: ast.expr, scope: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(int() | str() as constant):
            return constant
        case ast.Name("L"):
            return scope
        case ast.Subscript(container, key):
            return _evaluate(container, scope)[_evaluate(key, scope)]
        case ast.Call(ast.Attribute(tensor, "size"), []):
            return _evaluate(tensor, scope).shape
        case ast.Call(ast.Name("min" | "max" as name), parts):
            return functools.reduce(minimum if name == "min" else maximum, (_size(part, scope) for part in parts))
        case ast.UnaryOp(ast.USub(), operand):
            return -_size(operand, scope)
        case ast.BinOp(left, how, right):
            return _ARITHMETIC[type(how)](_size(left, scope), _size(right, scope))
    raise TypeError(f"{ast.unparse(node)} is no arithmetic on sizes")


def _size(node: ast.expr, scope: Mapping[str, Any]) -> Dim:
    if not isinstance(size := _evaluate(node, scope), int | Expr):
        raise TypeError(f"{ast.unparse(node)} is no size")
    return size
