"""How a rewrite rule is written: a pattern, and a function that builds the replacement or declines.

    @rule(op(p.neg, op(p.neg, "x")))
    def cancel_negations(node: Node, x: Value) -> Value:
        return x

The function gets the node at the pattern's root, and by name whatever the pattern captured. It builds by
calling operators, and gives one value for each output of the node. Patterns match operators as well as primitives.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from gecore.ir.graph import Node, Value
from gecore.ops.declaration import Operator

Captures = dict[str, Node | Value | None]
Kind = Operator[..., Any] | str


@dataclass(frozen=True)
class Declined:
    """A rule's answer where its equation does not hold, or would not pay."""

    reason: str


@dataclass(frozen=True)
class Constant:
    """In a pattern: a value whose content is known, captured under this name."""

    name: str


@dataclass(frozen=True)
class Pattern:
    """A node and what it reads. Make one with `op`."""

    keys: frozenset[str] | None
    operands: tuple[Pattern | Constant | str, ...]
    name: str
    commutes: bool
    where: Callable[[Node], bool] | None

    def matches(self, node: Node, captures: Captures) -> Iterator[Captures]:
        """`captures` with this pattern's added, for each way in which it fits the node."""
        if (self.keys is not None and node.op not in self.keys) or (self.where and not self.where(node)):
            return
        if self.name:
            if captures.get(self.name, node) is not node:
                return
            captures = {**captures, self.name: node}
        if not self.operands:
            yield captures
        elif len(node.inputs) <= len(self.operands):
            inputs = node.inputs + [None] * (len(self.operands) - len(node.inputs))
            yield from _match_operands(self.operands, inputs, captures)
            if self.commutes:
                yield from _match_operands(self.operands, inputs[::-1], captures)


def _match_operands(
    patterns: Sequence[Pattern | Constant | str], values: Sequence[Value | None], captures: Captures
) -> Iterator[Captures]:
    if not patterns:
        yield captures
        return
    for extended in _match_value(patterns[0], values[0], captures):
        yield from _match_operands(patterns[1:], values[1:], extended)


def _match_value(pattern: Pattern | Constant | str, value: Value | None, captures: Captures) -> Iterable[Captures]:
    if isinstance(pattern, Pattern):
        producer = value and value.producer
        return pattern.matches(producer, captures) if producer and producer.outputs[0] is value else ()
    if isinstance(pattern, Constant):
        if value is None or value.constant is None:
            return ()
        pattern = pattern.name
    elif pattern.endswith("?"):
        pattern = pattern[:-1]
    elif value is None:
        return ()
    return [{**captures, pattern: value}] if captures.get(pattern, value) is value else ()


def op(
    kinds: Kind | Iterable[Kind] | None,
    *operands: Pattern | Constant | str,
    name: str = "",
    commutes: bool = False,
    where: Callable[[Node], bool] | None = None,
) -> Pattern:
    """A node of one of these operators (declarations or keys; None for any), captured as `name` if that is given.

    An operand is the first output of a nested `op`, a `Constant`, or a name that captures any value; "bias?" also
    takes an unconnected port, as None. A name used twice must meet the same thing twice. Without operands, the
    node may read anything. With `commutes`, two operands match in either order. `where` narrows the match
    without a `Declined`, for nodes that nobody would expect the rule to explain.
    """
    if isinstance(kinds, Operator | str):
        kinds = [kinds]
    keys = None if kinds is None else frozenset(kind if isinstance(kind, str) else kind.key for kind in kinds)
    return Pattern(keys, operands, name, commutes, where)


Replacement = Value | Sequence[Value] | Declined


@dataclass(frozen=True)
class Rule:
    """A named equation."""

    name: str
    patterns: tuple[Pattern, ...]
    replace: Callable[..., Replacement]


def rule(*patterns: Pattern) -> Callable[[Callable[..., Replacement]], Rule]:
    """Declare a rule, named after its function, that is tried wherever one of the patterns fits."""
    return lambda function: Rule(function.__name__, patterns, function)
