"""Carrying items through branches and loops, which take only tensors.

The *form* of a place is an item that is as general as any that has come there so far. It decides which tensors stand
for each of them. When a more general one comes, the form widens and the subgraphs are converted again.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from gecore.errors import GeError
from gecore.frontends.tensorflow.converters.lists import shaped, sizes_of
from gecore.frontends.tensorflow.items import KINDS, Complex, Item, TensorList, Unsupported, Variable
from gecore.frontends.tensorflow.registry import constant
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim
from gecore.ops.indexing import Gather
from gecore.ops.shapes import Shape
from gecore.ops.slicing import ConcatD

T = TypeVar("T")


class _Widened(Exception):
    pass


def once_settled(trace: Callable[[], T]) -> T:
    """What `trace` gives, once it widens no form."""
    while True:
        with contextlib.suppress(_Widened):
            return trace()


def _widened(form: Item, item: Item) -> Item:
    if isinstance(form, Unsupported):
        form.parents += [item] if isinstance(item, Unsupported) else []
        return form
    if isinstance(item, Unsupported):
        return item
    if type(form) is not type(item) or (isinstance(form, Variable) and form != item):
        other = "another" if type(form) is type(item) else KINDS[type(item)]
        raise GeError(f"one of its values is {KINDS[type(form)]} on one way through it, and {other} on another")
    if isinstance(form, TensorList) and isinstance(item, TensorList) and item.is_shaped:
        if not form.is_shaped:
            return item
        if not set(item.ragged) <= set(form.ragged):
            return replace(form, ragged=tuple(sorted({*form.ragged, *item.ragged})))
    return form


class Forms:
    """The forms of some places. `around` are items from outside the subgraphs, whose sizes a list may take."""

    def __init__(self, around: Iterable[Item], first: Sequence[Item] = ()) -> None:
        self._forms = list(first)
        tensors = [x.stack if isinstance(x, TensorList) else x for x in around if isinstance(x, Value | TensorList)]
        self._axes = {size: (x, axis) for x in tensors for axis, size in enumerate(x.shape)}

    def tensors(self, items: Sequence[Item]) -> list[Value]:
        """The tensors that stand for an item in each place."""
        old = self._forms or items
        self._forms = [_widened(form, item) for form, item in zip(old, items, strict=True)]
        if any(new is not form for new, form in zip(self._forms, old)):
            raise _Widened
        return [x for form, item in zip(self._forms, items) for x in self._tensors(form, item)]

    def items(self, tensors: Iterable[Value]) -> list[Item]:
        """The inverse of `tensors`."""
        remaining = iter(tensors)
        return [_item(form, remaining) for form in self._forms]

    def _tensors(self, form: Item, item: Item) -> list[Value]:
        if isinstance(form, TensorList) and isinstance(item, TensorList):
            if form.is_shaped and not item.is_shaped:
                item = shaped(item, ConcatD([constant([]), *map(self._size, form.stack.shape[1:])], concat_dim=0))
            return [item.stack, sizes_of(item)] if form.ragged else [item.stack]
        if isinstance(form, Unsupported):
            return []
        return [item] if isinstance(item, Value) else [item.parts] if isinstance(item, Complex) else []

    def _size(self, size: Dim) -> Value:
        """One size as a vector. One that arises only inside starts as 0, and the first write makes the list ragged."""
        if isinstance(size, int) or size not in self._axes:
            return constant([size if isinstance(size, int) else 0])
        x, axis = self._axes[size]
        return Gather(Shape(x), constant([axis]))


def _item(form: Item, tensors: Iterator[Value]) -> Item:
    if isinstance(form, TensorList):
        return replace(form, stack=next(tensors), sizes=next(tensors) if form.ragged else None)
    if isinstance(form, Complex):
        return Complex(next(tensors))
    return next(tensors) if isinstance(form, Value) else form
