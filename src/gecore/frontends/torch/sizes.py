"""PyTorch's symbolic integers as our dimensions."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction

import sympy
import torch
from torch import fx
from torch.utils import _pytree as pytree

from gecore.frontends.torch.tensors import expression
from gecore.ir import symbolic
from gecore.ir.graph import Value
from gecore.ir.symbolic import DIM_LIMIT, Dim
from gecore.ops.declaration import require
from gecore.ops.known import dims_of

_FUNCTIONS: dict[str, Callable[..., Dim]] = {
    "Add": lambda *terms: symbolic.total(terms),
    "Mul": lambda *factors: symbolic.product(factors),
    "Max": lambda *sizes: functools.reduce(symbolic.maximum, sizes),
    "Min": lambda *sizes: functools.reduce(symbolic.minimum, sizes),
    "Identity": lambda *sizes: sizes[0],
}
_DIVISIONS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
}
_ROUNDINGS = ("TruncToInt", "FloorToInt", "CeilToInt")


class _Unknown(Exception):
    """An expression has a part that no dimension stands for."""


@dataclass
class Sizes:
    """What is known of PyTorch's expressions at one point of a graph."""

    known: dict[sympy.Expr, Dim] = field(default_factory=dict)
    # Integers that lie in a tensor. One becomes a symbol only if it is used as a size, since that limits its range.
    scalars: dict[sympy.Expr, tuple[Value, tuple[int, int]]] = field(default_factory=dict)

    def copy(self) -> Sizes:
        """For a subgraph, whose own symbols mean nothing outside it."""
        return Sizes(dict(self.known), dict(self.scalars))

    def find(self, size: int | torch.SymInt, *, bind: bool = False) -> Dim | None:
        """The dimension, if it can be written with the symbols so far or, with `bind`, with new ones for scalars."""
        if isinstance(size, int):
            return size
        try:
            return self._convert(size.node.expr, bind)
        except _Unknown:
            return None

    def learn(self, size: int | torch.SymInt, dim: Dim) -> None:
        """Note what a size is. If it is `a * s + b`, that also says what s is."""
        expr = expression(size)
        if expr.is_number:
            return
        self.known.setdefault(expr, dim)
        offset, term = expr.as_coeff_Add()
        factor, root = term.as_coeff_Mul()
        if root.is_Symbol and root not in self.known and factor.is_Integer and offset.is_Integer:
            require((dim - int(offset)) % abs(int(factor)), "==", 0, f"the size {dim} must have the form {expr}")
            self.known[root] = (dim - int(offset)) // int(factor)

    def hold(self, size: torch.SymInt, scalar: Value) -> None:
        """Note which tensor holds an integer."""
        self.scalars.setdefault(size.node.expr, (scalar, range_of(size)))

    def _convert(self, expr: sympy.Expr, bind: bool) -> Dim:
        if expr.is_Integer:
            return int(expr)
        if expr not in self.known:
            try:
                return self._from_parts(expr, bind)
            except _Unknown:
                if not bind or expr not in self.scalars:
                    raise
            scalar, limits = self.scalars[expr]
            (self.known[expr],) = dims_of(scalar, "a size", *limits)
        return self.known[expr]

    def _from_parts(self, expr: sympy.Expr, bind: bool) -> Dim:
        kind = type(expr).__name__
        if kind in _FUNCTIONS:
            return _FUNCTIONS[kind](*(self._convert(part, bind) for part in expr.args))
        if kind in ("Pow", "PowByNatural") and expr.args[1].is_Integer and 0 <= expr.args[1] <= 8:
            return symbolic.product([self._convert(expr.args[0], bind)] * int(expr.args[1]))
        if kind in _DIVISIONS:
            a, b = (self._convert(part, bind) for part in expr.args)
            if b != 0 and (isinstance(b, int) or symbolic.at_most(0, b)):
                return _DIVISIONS[kind](a, b)
        if kind in _ROUNDINGS:
            numerator, denominator = self._as_ratio(expr.args[0], bind)
            if symbolic.at_most(0, numerator) and symbolic.at_most(1, denominator):
                return symbolic.ceil_div(numerator, denominator) if kind == "CeilToInt" else numerator // denominator
        raise _Unknown

    def _as_ratio(self, expr: sympy.Expr, bind: bool) -> tuple[Dim, Dim]:
        """A float such as `n * 0.5` or `n / 3`, which rounds to the same integer as the exact ratio does."""
        if type(expr).__name__ == "IntTrueDiv":
            return self._convert(expr.args[0], bind), self._convert(expr.args[1], bind)
        factor, rest = expr.as_coeff_Mul()
        ratio = Fraction(float(factor))
        if type(rest).__name__ != "ToFloat" or max(ratio.denominator, abs(ratio.numerator)) > 1 << 16:
            raise _Unknown
        return self._convert(rest.args[0], bind) * ratio.numerator, ratio.denominator


def range_of(size: torch.SymInt) -> tuple[int, int]:
    """The lowest and highest value that PyTorch allows, within those that a dimension can have."""
    limits = size.node.shape_env.bound_sympy(size.node.expr)
    return int(max(limits.lower, -DIM_LIMIT)), int(min(limits.upper, DIM_LIMIT))


def fix_windows(graph: fx.Graph) -> None:
    """Have Dynamo guard on the sizes of windows and their steps, which kernels must know, where it left them open."""
    for node in graph.nodes:
        name = str(node.target)
        is_convolution = name == "aten.convolution.default"
        if not is_convolution and not name.startswith(("aten.avg_pool", "aten.max_pool")):
            continue
        _, *args = fx.map_arg(node.args, lambda each: each.meta.get("val"))
        if is_convolution:
            w, _, strides, _, *others = args
            args = [list(w.shape[2:]), strides, *others]
        for size in pytree.tree_leaves(args):
            if isinstance(size, torch.SymInt) and size.node.has_hint():
                int(size)
