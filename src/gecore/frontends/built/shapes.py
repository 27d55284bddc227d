"""The shapes that descriptors declare: numbers, ranges, and expressions such as "2 * n + 1"."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping, Sequence

from gecore.errors import GeError
from gecore.frontends.built.exact import exact_type
from gecore.ir import symbolic
from gecore.ir.built import Descriptor
from gecore.ir.symbolic import DIM_LIMIT, Dim, Symbol

_OPERATIONS: dict[type, Callable[[Dim, Dim], Dim]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


def parse_size(text: str) -> Dim:
    """An integer, a name, or an expression of them with + - * //. Each name is a symbol of any size."""
    problem = f"{text!r} is not a size: write an integer from 0, a name, or an expression of them with + - * //"

    def read(tree: ast.expr) -> Dim:
        if isinstance(tree, ast.Constant) and type(tree.value) is int:
            return tree.value
        if isinstance(tree, ast.Name):
            return Symbol(tree.id).dim
        if isinstance(tree, ast.UnaryOp) and isinstance(tree.op, ast.USub):
            return 0 - read(tree.operand)
        if isinstance(tree, ast.BinOp) and type(tree.op) in _OPERATIONS:
            left, right = read(tree.left), read(tree.right)
            if isinstance(tree.op, ast.FloorDiv) and isinstance(right, int) and right <= 0:
                raise GeError(f"{text!r} divides by {right}")
            return _OPERATIONS[type(tree.op)](left, right)
        raise GeError(problem)

    try:
        size = read(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, RecursionError):
        raise GeError(problem) from None
    if isinstance(size, int) and not 0 <= size <= DIM_LIMIT:
        raise GeError(problem)
    return size


def declared_shape(descriptor: Descriptor) -> tuple[int | str | None, ...] | None:
    """Each size, or its name, or None where it is open. None for all if not even the rank is declared."""
    if symbols := _exact_sizes(descriptor):
        return tuple(x if isinstance(x, int) else s.name if (s := symbolic.as_symbol(x)) else None for x in symbols)
    if descriptor.symbolic_shape is not None:
        sizes = map(parse_size, descriptor.symbolic_shape)
        return tuple(x if isinstance(x, int) else s.name if (s := symbolic.as_symbol(x)) else None for x in sizes)
    return tuple(size if size >= 0 else None for size in descriptor.shape) if descriptor.has_rank else None


def ranged_shape(name: str, descriptor: Descriptor) -> list[Dim | None] | None:
    """A symbol for each open size, if the attribute `shape_range` has a range for each axis."""
    if symbols := _exact_sizes(descriptor):
        return [size if symbolic.as_symbol(size) else None for size in symbols]
    ranges = descriptor.attrs.get("shape_range")
    if descriptor.symbolic_shape is not None or not descriptor.has_rank or not isinstance(ranges, tuple):
        return None
    if len(ranges) != len(descriptor.shape) or not all(isinstance(each, tuple) and len(each) == 2 for each in ranges):
        return None
    sizes: list[Dim | None] = []
    for axis, (size, (lo, hi)) in enumerate(zip(descriptor.shape, ranges)):
        lo, hi = max(lo, 0), hi if 0 <= hi <= DIM_LIMIT else DIM_LIMIT
        if size < 0 and lo > hi:
            raise GeError(f"the range {lo}~{hi} of axis {axis} of the input '{name}' is empty")
        sizes.append(None if size >= 0 else Symbol(f"{name}_{axis}", lo, hi).dim)
    return sizes


def _exact_sizes(descriptor: Descriptor) -> Sequence[Dim]:
    declared = exact_type(descriptor) if descriptor.symbolic_shape is None else None
    return declared.shape if declared else ()


def bind_names(pairs: Sequence[tuple[Dim, Dim]], bound: dict[Symbol, Dim]) -> None:
    """From (expression, actual size) pairs, add what each name stands for, where a pair decides that."""
    for expression, size in pairs:
        if name := symbolic.as_symbol(expression):
            bound.setdefault(name, size)
    while solved := next(filter(None, (_solve(expression, size, bound) for expression, size in pairs)), None):
        bound.update(solved)


def _solve(expression: Dim, size: Dim, bound: Mapping[Symbol, Dim]) -> dict[Symbol, Dim]:
    """For an expression a * name + b, with a whole number a, in which only this name is not bound."""
    unbound = symbolic.symbols_of(expression) - bound.keys()
    if len(unbound) != 1:
        return {}
    (name,) = unbound
    factor = symbolic.stride_of(expression, name)
    if not isinstance(factor, int) or factor <= 0:
        return {}
    return {name: (size - symbolic.substitute(expression, {**bound, name: 0})) // factor}


def expected_size(expression: Dim, bound: Mapping[Symbol, Dim]) -> Dim | None:
    """None if nothing says what one of its names stands for."""
    if not symbolic.symbols_of(expression) <= bound.keys():
        return None
    try:
        return symbolic.substitute(expression, bound)
    except ZeroDivisionError:
        raise GeError(f"the size {expression} divides by 0") from None
