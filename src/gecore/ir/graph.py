"""The graph: nodes in a linked list in running order, and values that know their producer and their readers."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np

from gecore.ir.built import GraphNotes, NodeNotes
from gecore.ir.dtypes import Array, DType
from gecore.ir.symbolic import Dim, Expr, Symbol, symbols_of
from gecore.ir.types import Shape, TensorType

PRIMITIVE_DOMAIN = "prim::"


class Level(enum.IntEnum):
    """What a graph may hold. Each level allows less than the one before."""

    BUILT = 0  # types may be unknown, ports unconnected, operators and attributes undeclared
    TYPED = 1  # every value has a type
    PRIMITIVE = 2  # only primitives remain


class Arithmetic(Protocol):
    """Whatever is adding nodes now; it gives Python's operators on values their meaning."""

    def arithmetic(self, name: str, *operands: Operand) -> Value:
        """Add the element-wise primitive of this name."""


building: ContextVar[Arithmetic] = ContextVar("building")


class Value:
    """A graph's input or a node's output.

    `known` is the content where the compiler knows it: an array of the value's type or, for small integer
    tensors that depend on symbols, an object array of `Dim`s. It is shared, so never write to it.
    """

    __slots__ = ("declared", "known", "name", "producer", "uses")
    __array_ufunc__ = None  # so that `array * value` comes here

    def __init__(
        self, declared: TensorType | None, name: str = "", producer: Node | None = None, known: Array | None = None
    ) -> None:
        self.declared = declared
        self.name = name
        self.producer = producer
        self.known = known
        self.uses: dict[tuple[Node, int], None] = {}  # (reader, port): a set that keeps its order

    @property
    def type(self) -> TensorType:
        """The type, in a typed graph."""
        assert self.declared is not None, f"{self.name} has no type yet"
        return self.declared

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def constant(self) -> Array | None:
        """The content, if it is known and free of symbols."""
        return None if self.known is None or self.known.dtype == object else self.known

    def replace_with(self, other: Value) -> None:
        """Make every reader, and the graph's outputs, take `other` instead."""
        for node, port in list(self.uses):
            node.set_input(port, other)

    def __repr__(self) -> str:
        return f"<{self.name or (self.producer.op if self.producer else 'input')}: {self.declared or '?'}>"

    def __add__(self, other: Operand) -> Value:
        return building.get().arithmetic("add", self, other)

    def __radd__(self, other: Operand) -> Value:
        return building.get().arithmetic("add", other, self)

    def __sub__(self, other: Operand) -> Value:
        return building.get().arithmetic("sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return building.get().arithmetic("sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return building.get().arithmetic("mul", self, other)

    def __rmul__(self, other: Operand) -> Value:
        return building.get().arithmetic("mul", other, self)

    def __truediv__(self, other: Operand) -> Value:
        return building.get().arithmetic("div", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return building.get().arithmetic("div", other, self)

    def __neg__(self) -> Value:
        return building.get().arithmetic("neg", self)

    def __and__(self, other: Operand) -> Value:
        return building.get().arithmetic("and", self, other)

    def __or__(self, other: Operand) -> Value:
        return building.get().arithmetic("or", self, other)

    def __xor__(self, other: Operand) -> Value:
        return building.get().arithmetic("xor", self, other)

    def __invert__(self) -> Value:
        return building.get().arithmetic("not", self)

    def __lt__(self, other: Operand) -> Value:
        return building.get().arithmetic("lt", self, other)

    def __le__(self, other: Operand) -> Value:
        return building.get().arithmetic("le", self, other)

    def __gt__(self, other: Operand) -> Value:
        return building.get().arithmetic("lt", other, self)

    def __ge__(self, other: Operand) -> Value:
        return building.get().arithmetic("le", other, self)


# A number or a symbolic dimension takes the type of the tensor beside it.
Operand = Value | float | Expr


class Node:
    """One use of an operator. `op` is its key, `domain::name`; GE's own domain has no prefix.

    `name` is the name in the source model. The nodes that stand in for it after expansion and rewriting
    keep that name, so that messages and profiles can speak of what the user wrote.
    """

    __slots__ = ("_notes", "attrs", "graph", "inputs", "name", "next", "op", "outputs", "previous")

    def __init__(
        self,
        op: str,
        inputs: Iterable[Value | None],
        output_types: Iterable[TensorType | None] = (),
        attrs: Mapping[str, Any] | None = None,
        name: str = "",
    ) -> None:
        self.op = op
        self.name = name
        self.attrs = dict(attrs or {})
        self.graph: Graph | None = None
        self._notes: NodeNotes | None = None
        self.previous = self.next = self
        self.outputs = [Value(declared, producer=self) for declared in output_types]
        self.inputs: list[Value | None] = []
        for value in inputs:
            self.append_input(value)

    @property
    def notes(self) -> NodeNotes:
        """The descriptors and control edges that a node has only as built."""
        if self._notes is None:
            self._notes = NodeNotes()
        return self._notes

    @property
    def output(self) -> Value:
        """The only output."""
        (value,) = self.outputs
        return value

    @property
    def operands(self) -> list[Value]:
        """The connected inputs. For a primitive, that is all of them."""
        return [value for value in self.inputs if value is not None]

    @property
    def is_primitive(self) -> bool:
        return self.op.startswith(PRIMITIVE_DOMAIN)

    @property
    def subgraphs(self) -> list[Graph]:
        """The graphs among the attributes. They read nothing of the outer graph but their inputs and symbols."""
        return [item for item in _leaves(self.attrs.values()) if isinstance(item, Graph)]

    @property
    def has_effects(self) -> bool:
        """Whether it calls a host function that does more than give results. Such nodes stay, and keep their order."""
        if not self.is_primitive:
            return False
        return bool(self.attrs.get("effects")) or any(node.has_effects for graph in self.subgraphs for node in graph)

    @property
    def bound_symbols(self) -> tuple[Symbol, ...]:
        """The symbols that get their values when this node runs."""
        return tuple(self.attrs.get("binds", ())) if self.is_primitive else ()

    @property
    def needed_symbols(self) -> frozenset[Symbol]:
        """The symbols that must have their values before this node runs."""
        found: set[Symbol] = set()
        for item in _leaves(self.attrs.values()):
            if isinstance(item, Expr):
                found |= symbols_of(item)
            elif isinstance(item, Graph):
                found |= item.free_symbols
        for value in (*self.operands, *self.outputs):
            if value.declared is not None:
                found |= value.declared.symbols
        return frozenset(found.difference(self.bound_symbols))

    def append_input(self, value: Value | None) -> None:
        """Add a port."""
        self.inputs.append(None)
        self.set_input(len(self.inputs) - 1, value)

    def set_input(self, port: int, value: Value | None) -> None:
        """Connect a port, or with None disconnect it."""
        if (old := self.inputs[port]) is not None:
            del old.uses[self, port]
        self.inputs[port] = value
        if value is not None:
            value.uses[self, port] = None

    def __repr__(self) -> str:
        return f"<{self.op} {self.name!r}>"


def _leaves(items: Iterable[object]) -> Iterator[object]:
    for item in items:
        if isinstance(item, tuple | list):
            yield from _leaves(item)
        elif isinstance(item, np.ndarray) and item.dtype == object:
            yield from item.flat
        else:
            yield item


Relation = Literal["==", "!=", "<="]


@dataclass(frozen=True)
class Requirement:
    """A relation between dimensions that could not be proved, and so is checked when the model runs."""

    left: Dim
    relation: Relation
    right: Dim
    reason: str

    @property
    def symbols(self) -> frozenset[Symbol]:
        return symbols_of(self.left) | symbols_of(self.right)


class Graph:
    """Inputs, nodes and outputs. Iterating gives the nodes in running order, and allows edits meanwhile."""

    def __init__(self, name: str = "graph", level: Level = Level.TYPED) -> None:
        self.name = name
        self.level = level
        self.inputs: list[Value] = []
        self.defaults: dict[str, Array] = {}  # for the inputs that a caller may leave out
        self.output_names: list[str] = []
        self.notes = GraphNotes()  # only as built
        self.requirements: dict[tuple[Dim, str, Dim], Requirement] = {}
        # Closes the ring of nodes and reads the outputs, so that being an output counts as a use.
        self.end = Node("NetOutput", [])
        self.end.graph = self

    @property
    def outputs(self) -> list[Value]:
        return self.end.operands

    @property
    def free_symbols(self) -> frozenset[Symbol]:
        """The symbols that the graph uses and that none of its nodes binds."""
        needed = {symbol for value in self.inputs if value.declared for symbol in value.declared.symbols}
        needed.update(*(node.needed_symbols for node in self), *(r.symbols for r in self.requirements.values()))
        return frozenset(needed.difference(*(node.bound_symbols for node in self)))

    def add_input(self, name: str, declared: TensorType | None) -> Value:
        """Append an input."""
        self.inputs.append(Value(declared, name))
        return self.inputs[-1]

    def add_output(self, name: str, value: Value) -> None:
        """Append an output."""
        self.output_names.append(name)
        self.end.append_input(value)

    def set_outputs(self, outputs: Sequence[tuple[str, Value]]) -> None:
        """Replace all the outputs."""
        for port in range(len(self.end.inputs)):
            self.end.set_input(port, None)
        self.end.inputs, self.output_names = [], []
        for name, value in outputs:
            self.add_output(name, value)

    def require(self, requirement: Requirement) -> None:
        """Have a relation checked at run time. Of equal ones, the first is kept."""
        self.requirements.setdefault((requirement.left, requirement.relation, requirement.right), requirement)

    def insert(self, node: Node, before: Node | None = None) -> Node:
        """Put a new node before another one, or last."""
        after = before or self.end
        node.previous, node.next, node.graph = after.previous, after, self
        node.previous.next = after.previous = node
        return node

    def remove(self, node: Node) -> None:
        """Take out a node whose outputs nobody reads."""
        assert node.graph is self
        assert not any(value.uses for value in node.outputs), f"{node} still has readers"
        for port in range(len(node.inputs)):
            node.set_input(port, None)
        # The node keeps its own links, so that an iterator that stands on it can go on.
        node.previous.next, node.next.previous, node.graph = node.next, node.previous, None

    def reorder(self, nodes: Sequence[Node]) -> None:
        """Put all the nodes in this order."""
        self.end.previous = self.end.next = self.end
        for node in nodes:
            self.insert(node)

    def __iter__(self) -> Iterator[Node]:
        node = self.end.next
        while node is not self.end:
            if node.graph is self:
                yield node
            node = node.next

    def __reversed__(self) -> Iterator[Node]:
        node = self.end.previous
        while node is not self.end:
            if node.graph is self:
                yield node
            node = node.previous
