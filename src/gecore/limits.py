"""The limits on what a model may ask of the compiler. Each lies well above what real models need.

`Builder.add` holds every typed graph to the limits on nodes, rank and size. A front end calls these functions
itself only before work that the file's size does not bound: inlining, recursion and filling tensors.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from gecore.errors import GeError

MAX_NODES = 250_000  # of a model, with its subgraphs, and with each call of a function inlined
PRIMITIVES_PER_NODE = 4  # so many times as many may be left once the operators are expanded
MAX_NESTING = 32  # subgraphs and calls of functions inside one another
MAX_RESHAPING_LOOPS = 6  # loops inside one another that each change the shape of their state
MAX_RANK = 32  # of a tensor of the model. An operator's expansion may split each axis in two.
MAX_ELEMENTS = 1 << 40  # of any tensor
MAX_FILLED_BYTES = 1 << 28  # of a constant that a file describes but does not store, such as a sparse one

# The primitives that one operator may expand to, and how many more for each input and each node of its subgraphs.
MAX_EXPANSION, EXPANSION_PER_PART = 10_000, 200
# Of the formula for an open size: quotients, minima and maxima inside one another, and its length when written out.
MAX_FORMULA_DEPTH, MAX_FORMULA_LENGTH = 64, 1 << 20
# What folding a graph's constants may cost, about in bytes touched, and how much more for each byte that they have.
MAX_FOLDING, FOLDING_PER_BYTE = 1 << 28, 32

Key = TypeVar("Key", bound=Hashable)


def check_nodes(count: int) -> None:
    """Refuse a model of too many nodes."""
    if count > MAX_NODES:
        raise GeError(f"the model has more than {MAX_NODES:,} nodes, counting each call of a function anew")


def check_nesting(depth: int) -> None:
    """Refuse subgraphs or calls that lie too deep. The main graph's depth is 0."""
    if depth > MAX_NESTING:
        raise GeError(f"subgraphs and functions are nested more than {MAX_NESTING} deep")


def check_shape(shape: Sequence[object], what: str = "a tensor", max_rank: int = MAX_RANK) -> None:
    """Refuse too many axes or elements. Open sizes count as 1, and so does 0: the other axes still have strides."""
    if len(shape) > max_rank:
        raise GeError(f"{what} has {len(shape)} axes, but the limit is {MAX_RANK}")
    if math.prod(size for size in shape if isinstance(size, int) and size > 0) > MAX_ELEMENTS:
        sizes = ", ".join(map(str, shape))
        raise GeError(f"{what} of the shape [{sizes}] is too large: the limit is {MAX_ELEMENTS:,} elements")


def check_filled(shape: Sequence[int], item_bytes: int, what: str) -> None:
    """Refuse a constant that would take far more memory than its file. Call it before allocating."""
    check_shape(shape, what)
    if (size := math.prod(shape) * item_bytes) > MAX_FILLED_BYTES:
        raise GeError(f"{what} would be filled out to {size:,} bytes, but the limit is {MAX_FILLED_BYTES:,}")


def check_inlining(root: Key, contents: Callable[[Key], tuple[int, Iterable[Key]]]) -> None:
    """Refuse a graph that inlining would make too large or too deep, in time linear in the size of its file.

    `contents` gives a graph's or a function's own number of nodes, and the key of each that it holds or calls, once
    for each call. Messages show a key as `str` does.
    """
    measured: dict[Key, tuple[int, int]] = {}  # the nodes of each, and the depth below it
    path: list[Key] = []

    def measure(key: Key) -> tuple[int, int]:
        if key in path:
            raise GeError(f"the function {key} calls itself")
        if key not in measured:
            check_nesting(len(path))
            path.append(key)
            own, keys = contents(key)
            inner = [measure(called) for called in keys]
            path.pop()
            measured[key] = own + sum(count for count, _ in inner), max((depth + 1 for _, depth in inner), default=0)
            check_nodes(measured[key][0])
            check_nesting(measured[key][1])
        return measured[key]

    measure(root)
