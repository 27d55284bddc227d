"""Sequences and optionals. They end at the front end: the graph holds only the tensors that stand for them.

A sequence is a plain list of values for as long as its length is known. Where it crosses a branch, a loop or the
model's boundary, or is indexed by data, it is packed as `gecore.ops.onnx.sequences` describes. An optional that is
known to be present is simply its content.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.types import Shape
from gecore.ops.onnx.sequences import PackSequence, WidenShapes
from gecore.ops.shapes import Const

# A shape with -1 for each size that is not one fixed number.
Sizes = tuple[int, ...]


@dataclass(frozen=True)
class Listed:
    """A sequence of known length."""

    dtype: DType
    items: tuple[Value, ...]


@dataclass(frozen=True)
class Packed:
    """A packed sequence. `kinds` says, for each rank that an item may have, what the items of that rank share."""

    elements: Value
    shapes: Value
    kinds: frozenset[Sizes]

    @property
    def dtype(self) -> DType:
        return self.elements.dtype

    @property
    def sizes(self) -> Sizes:
        """What all items share, where they are of one rank."""
        if not self.kinds:
            raise GeError("the sequence is empty")
        if len(self.kinds) > 1:
            ranks = sorted(map(len, self.kinds))
            raise GeError(f"the sequence's items have the ranks {ranks}, but a rank must be known at compile time")
        return next(iter(self.kinds))


@dataclass(frozen=True)
class Maybe:
    """An optional that may be empty, by a bool scalar. Without `content` it is known to be."""

    present: Value
    content: Value | Listed | Packed | None


Item = Value | Listed | Packed | Maybe


def empty_optional() -> Maybe:
    """An optional that holds nothing."""
    return Maybe(Const(value=np.array(False)), None)


def kind_of(item: Item) -> str:
    """What a message calls it."""
    return "a tensor" if isinstance(item, Value) else "an optional" if isinstance(item, Maybe) else "a sequence"


def as_tensor(item: Item | None, role: str) -> Value:
    """Refuse anything but a tensor."""
    if not isinstance(item, Value):
        raise GeError(f"{role} must be a tensor, but is {'left out' if item is None else kind_of(item)}")
    return item


def sizes_of(shape: Shape) -> Sizes:
    """A shape's fixed sizes."""
    return tuple(size if isinstance(size, int) else -1 for size in shape)


def merged(kinds: Iterable[Sizes]) -> frozenset[Sizes]:
    """For each rank, what the shapes of that rank share."""
    by_rank: dict[int, Sizes] = {}
    for sizes in kinds:
        by_rank[len(sizes)] = tuple(a if a == b else -1 for a, b in zip(sizes, by_rank.get(len(sizes), sizes)))
    return frozenset(by_rank.values())


def width_of(kinds: Iterable[Sizes]) -> int:
    """The width of the table that holds such shapes."""
    return max([1, *map(len, kinds)])


def _kinds_of(item: Value | Listed | Packed) -> frozenset[Sizes]:
    if isinstance(item, Packed):
        return item.kinds
    return merged(sizes_of(x.shape) for x in (item.items if isinstance(item, Listed) else [item]))


def packed(sequence: Listed | Packed, others: Iterable[Sizes] = ()) -> Packed:
    """A sequence in packed form, which could also hold items of the `others` kinds."""
    kinds = merged([*_kinds_of(sequence), *others])
    width = width_of(kinds)
    if isinstance(sequence, Listed):
        return Packed(*PackSequence(sequence.items, dtype=sequence.dtype, width=width), kinds)
    shapes = sequence.shapes if width == sequence.shapes.shape[1] else WidenShapes(sequence.shapes, width=width)
    return Packed(sequence.elements, shapes, kinds)


@dataclass(frozen=True)
class Form:
    """Which tensors stand for an item where it crosses a branch, a loop or the model's boundary."""

    is_optional: bool = False
    is_sequence: bool = False
    dtype: DType | None = None  # None while no content has been seen
    kinds: frozenset[Sizes] = frozenset()

    @staticmethod
    def of(item: Item) -> Form:
        """The narrowest form that holds an item."""
        if isinstance(item, Maybe):
            return replace(Form() if item.content is None else Form.of(item.content), is_optional=True)
        if isinstance(item, Value):  # a tensor's sizes are the business of the branch or the loop itself
            return Form(False, False, item.dtype, frozenset([(-1,) * item.rank]))
        return Form(False, True, item.dtype, _kinds_of(item))

    def widened(self, item: Item) -> Form:
        """The narrowest form that also holds this item."""
        other = Form.of(item)
        is_optional = self.is_optional or other.is_optional
        if self.dtype is None or other.dtype is None:
            return replace(other if self.dtype is None else self, is_optional=is_optional)
        if self.is_sequence != other.is_sequence:
            raise GeError("a value is a sequence on one way through the node, and a tensor on another")
        if self.is_sequence and self.dtype is not other.dtype:
            raise GeError(f"a sequence holds {self.dtype} on one way through the node, and {other.dtype} on another")
        kinds = merged([*self.kinds, *other.kinds]) if self.is_sequence else self.kinds
        return replace(self, is_optional=is_optional, kinds=kinds)

    @property
    def suffixes(self) -> list[str]:
        """What each of its tensors adds to the name of an output of the model."""
        content = [] if self.dtype is None else [".elements", ".shapes"] if self.is_sequence else [""]
        return [".present", *content] if self.is_optional else content

    def tensors(self, item: Item) -> list[Value]:
        """The tensors that stand for an item of this form."""
        content = item.content if isinstance(item, Maybe) else item
        flag = [item.present if isinstance(item, Maybe) else Const(value=np.array(True))] if self.is_optional else []
        if self.dtype is None:
            return flag
        if isinstance(content, Value):
            return [*flag, content]
        if self.is_sequence:
            sequence = packed(content or Listed(self.dtype, ()), self.kinds)
            return [*flag, sequence.elements, sequence.shapes]
        (sizes,) = self.kinds
        return [*flag, Const(value=np.zeros([1] * len(sizes), self.dtype.numpy))]

    def item(self, tensors: Iterator[Value]) -> Item:
        """The item for which the next tensors stand."""
        present = next(tensors) if self.is_optional else None
        if self.dtype is None:
            return empty_optional()
        content = Packed(next(tensors), next(tensors), self.kinds) if self.is_sequence else next(tensors)
        return content if present is None else Maybe(present, content)
