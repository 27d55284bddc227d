"""What an edge of a TensorFlow graph may carry. All but tensors end in this front end."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from gecore.ir.graph import Value


class Unsupported(Exception):
    """Stands for what could not be computed, and for all that follows from it. Converters raise it too.

    It becomes an error only if it reaches an output, so what a pruned branch alone reads does no harm.
    """

    def __init__(self, what: str = "", parents: Iterable[Unsupported] = (), node: str = "") -> None:
        super().__init__(what)
        self.what, self.node, self.parents = what, node, list(parents)

    def causes(self) -> dict[str, list[str]]:
        """Each thing that is not supported, with the nodes that need it."""
        found: dict[str, dict[str, None]] = {}
        pending, seen = [self], {self}
        while pending:
            each = pending.pop()
            if each.what:
                found.setdefault(each.what, {})[each.node] = None
            pending += [parent for parent in each.parents if parent not in seen]
            seen.update(each.parents)
        return {what: sorted(found[what]) for what in sorted(found)}


@dataclass(frozen=True)
class Variable:
    """A variable's handle, by the name of its node. A `reference` of TensorFlow 1 is read wherever a tensor is due."""

    name: str
    reference: bool = False


@dataclass(frozen=True)
class Complex:
    """Complex numbers, with their real and imaginary parts along one more last axis."""

    parts: Value


@dataclass(frozen=True)
class TensorList:
    """A TensorList, or the flow of a TensorArray, in the form that `gecore.ops.tensorflow.lists` describes.

    Until the list has been given an item, the shape of its items may be unknown. Its stack is then a vector.
    """

    stack: Value
    is_shaped: bool = True
    ragged: tuple[int, ...] = ()  # the axes along which the items may differ
    sizes: Value | None = None  # if there are any such
    grows: bool = False  # of a TensorArray: whether a write past its end makes it longer


Item = Value | Unsupported | Variable | Complex | TensorList

KINDS: dict[type, str] = {Value: "a tensor", Variable: "a variable", Complex: "complex numbers", TensorList: "a list"}
