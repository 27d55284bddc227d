"""Scalar expressions: what a kernel computes for one element, in terms of its loops' indices.

An expression is a graph, not a tree: a part that is used twice is one object, and is computed once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from gecore.ir import symbolic
from gecore.ir.dtypes import Array, DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim, Symbol
from gecore.planning.buffers import Buffer


@dataclass(frozen=True, eq=False)
class Element:
    """A scalar of one type, computed from its operands and its integer expressions."""

    dtype: DType
    operands: tuple[Element, ...] = ()
    dims: tuple[Dim, ...] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class Literal(Element):
    """A number."""

    value: float


class Position(Element):
    """The value of `dims[0]`, as int64."""


class Total(Element):
    """The finished sum, maximum or the like of the kernel whose body this stands in."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Apply(Element):
    """An element-wise primitive."""

    op: str


class Decay(Apply):
    """The exp of a float32 that is known not to be positive, as in a softmax."""


class BesideOne(Apply):
    """The exp or erf of a float32 that is only added to 1, as in a sigmoid or GELU, so tiny values do not count."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Read(Element):
    """The element of a tensor at the index `dims`. It becomes a `Load` once the tensor has its place."""

    value: Value


@dataclass(frozen=True, eq=False, kw_only=True)
class Load(Element):
    """The element at the offset `dims[0]` of a buffer."""

    buffer: Buffer


@dataclass(frozen=True, eq=False, kw_only=True)
class Lookup(Element):
    """`operands[0]`, in which each of `symbols` stands for the index that one of the other operands computes.

    An index may count from the end. One outside its symbol's extent is a fault of the node `name`.
    """

    symbols: tuple[Symbol, ...]
    name: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Padded(Element):
    """`operands[0]` where each of `dims` is at least 0 and below its extent; padding elsewhere."""

    extents: tuple[Dim, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Matrices(Element):
    """The right-hand side of a contraction, known at compile time, for a back end to pack as it likes.

    Reshaped to [matrices, depth, columns], `array[dims[0]]` is the matrix to use.
    """

    array: Array


def walk(roots: Iterable[Element]) -> Iterator[Element]:
    """Each element once, after its operands."""
    seen: set[Element] = set()

    def visit(element: Element) -> Iterator[Element]:
        if element not in seen:
            seen.add(element)
            for operand in element.operands:
                yield from visit(operand)
            yield element

    for root in roots:
        yield from visit(root)


def rebuild(roots: Iterable[Element], change: Callable[[Element], Element]) -> list[Element]:
    """The roots, with `change` applied to each element after its operands."""
    roots = list(roots)
    new: dict[Element, Element] = {}
    for element in walk(roots):
        operands = tuple(new[operand] for operand in element.operands)
        new[element] = change(element if operands == element.operands else replace(element, operands=operands))
    return [new[root] for root in roots]


def substitution(values: Mapping[Symbol, Dim]) -> Callable[[Element], Element]:
    """A change for `rebuild` that replaces symbols."""

    def change(element: Element) -> Element:
        dims = tuple(symbolic.recombine(symbolic.substitute(dim, values)) for dim in element.dims)
        return element if dims == element.dims else replace(element, dims=dims)

    return change


def symbols_in(root: Element) -> frozenset[Symbol]:
    """The symbols that an element depends on."""
    return frozenset().union(*(symbolic.symbols_of(dim) for element in walk([root]) for dim in element.dims))
