"""The `input_shape` option: reading it from a string or a dict, and applying it to a model's inputs.

named   = name ":" [dims] {";" name ":" [dims]}
indexed = dims {";" dims}
dims    = dim {"," dim}
dim     = N | "-1" | LO "~" HI
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn, TypeGuard

import numpy as np

from gecore.errors import GeError
from gecore.ir.symbolic import DIM_LIMIT, Dim, Symbol

# What a shell, a web page or a word processor leaves around a name or a number.
_PADDING = r"""[\s"'`\u2018\u2019\u201c\u201d\u200b\u2060\ufeff]*"""
_LEADING, _TRAILING = re.compile(_PADDING), re.compile(_PADDING + r"\Z")
_NUMBER = re.compile(r"-?[0-9]{1,30}")
_SIZES = "a size, -1 or a range such as 1~8"


@dataclass(frozen=True)
class Open:
    """A size that is left open, from `lo` to `hi` with both included. The caller may give it a name."""

    lo: int = 0
    hi: int = DIM_LIMIT
    name: str | None = None


ANY_SIZE = Open()
Size = int | Open
# The keys are all names of inputs, or all their indices.
InputShapes = dict[str | int, tuple[Size, ...]]
DeclaredShapes = Mapping[str, Sequence[int | str | None] | None]


@dataclass(frozen=True)
class Span:
    """A piece of an option's text. It knows its place, so that a fault can be pointed at."""

    option: str
    whole: str
    start: int
    end: int

    @staticmethod
    def of(option: str, text: str) -> Span:
        return Span(option, text, 0, len(text)).part(0, len(text))

    @property
    def text(self) -> str:
        return self.whole[self.start : self.end]

    def part(self, start: int, end: int) -> Span:
        """The piece between two positions of the whole text, without its padding."""
        leading, trailing = _LEADING.match(self.whole, start, end), _TRAILING.search(self.whole, start, end)
        assert leading and trailing  # both match the empty string
        return Span(self.option, self.whole, leading.end(), max(trailing.start(), leading.end()))

    def split(self, separator: str) -> list[Span]:
        cuts = [self.start - 1, *(i for i in range(self.start, self.end) if self.whole[i] == separator), self.end]
        return [self.part(cuts[i] + 1, cuts[i + 1]) for i in range(len(cuts) - 1)]

    def items(self, separator: str) -> list[Span]:
        """As `split`, for a list that may end in its separator."""
        parts = self.split(separator)
        return parts[:-1] if len(parts) > 1 and not parts[-1].text else parts

    def unbracketed(self) -> Span:
        return self.part(self.start + 1, self.end - 1) if self.text[:1] + self.text[-1:] in ("[]", "()") else self

    def number(self, expected: str, lowest: int = 0) -> int:
        if not _NUMBER.fullmatch(self.text) or int(self.text) < lowest:
            self.refuse(f"expected {expected}, but found {repr(self.text) if self.text else 'nothing'}")
        if int(self.text) > DIM_LIMIT:
            self.refuse(f"{self.text} is above the largest size, {DIM_LIMIT}")
        return int(self.text)

    def refuse(self, problem: str) -> NoReturn:
        shown = "".join(character if character.isprintable() else " " for character in self.whole)
        pointer = " " * self.start + "^" * max(self.end - self.start, 1)
        raise GeError(f"{self.option}, at character {self.start + 1}: {problem}\n  {shown}\n  {pointer}")


def is_integer(value: object) -> TypeGuard[int]:
    """Whether this is a Python or NumPy integer, and no truth value."""
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def as_list(value: object) -> list[object] | None:
    """The items of a list, a tuple, a range or an array, and None for anything else."""
    if isinstance(value, np.ndarray):
        return list(value) if value.ndim else None
    return list(value) if isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray) else None


def read_input_shapes(option: object) -> InputShapes:
    """The shapes in a string of the grammar above, or in a dict from names to sequences of sizes."""
    if option is None:
        return {}
    if isinstance(option, str):
        return _parse_shapes(Span.of("input_shape", option))
    if not isinstance(option, Mapping):
        raise GeError(
            'input_shape must be a dict such as {"x": (1, 3, 224, 224)} or a string such as "x:1,3,224,224", '
            f"not {option!r}"
        )
    return {name: _read_shape(name, shape) for name, shape in option.items()}


def _parse_shapes(text: Span) -> InputShapes:
    shapes: InputShapes = {}
    if not text.text:
        return shapes
    named = ":" in text.text
    for index, entry in enumerate(text.items(";")):
        if not entry.text:
            entry.refuse("expected a shape, but found nothing")
        if not named:
            shapes[index] = _parse_dims(entry)
            continue
        colon = entry.whole.rfind(":", entry.start, entry.end)
        if colon < 0:
            entry.refuse("expected NAME:SIZES, as in the other entries")
        name = entry.part(entry.start, colon)
        if not name.text:
            name.refuse("expected an input's name before the colon")
        if name.text in shapes:
            name.refuse(f"the input {name.text!r} is listed twice")
        shapes[name.text] = _parse_dims(entry.part(colon + 1, entry.end))
    return shapes


def _parse_dims(text: Span) -> tuple[Size, ...]:
    text = text.unbracketed()
    return tuple(map(_parse_size, text.split(","))) if text.text else ()


def _parse_size(text: Span) -> Size:
    ends = text.split("~")
    if len(ends) == 1:
        size = text.number(_SIZES, lowest=-1)
        return ANY_SIZE if size == -1 else size
    if len(ends) > 2:
        text.refuse(f"a range has two ends, but {text.text!r} has {len(ends)}")
    lo, hi = ends[0].number("the range's lowest size"), ends[1].number("the range's highest size, or -1", lowest=-1)
    if 0 <= hi < lo:
        text.refuse(f"the range {lo}~{hi} is empty: its lower end comes first")
    return Open(lo, DIM_LIMIT if hi == -1 else hi)


def _read_shape(name: object, shape: object) -> tuple[Size, ...]:
    if not isinstance(name, str):
        raise GeError(f"the keys of input_shape must be names of inputs, not {name!r}")
    place = f"input_shape[{name!r}]"
    if isinstance(shape, str):
        return _parse_dims(Span.of(place, shape))
    if (sizes := as_list(shape)) is None:
        raise GeError(f"{place} must be a sequence of sizes, such as (1, 3, 224, 224), not {shape!r}")
    return tuple(_read_size(f"axis {axis} of {place}", size) for axis, size in enumerate(sizes))


def _read_size(place: str, size: object) -> Size:
    if size is None:
        return ANY_SIZE
    if is_integer(size) and -1 <= size <= DIM_LIMIT:
        return ANY_SIZE if size == -1 else int(size)
    if isinstance(size, str):
        text = Span.of(place, size)
        return Open(name=text.text) if re.fullmatch(r"[^\W\d][^~]*", text.text) else _parse_size(text)
    if (ends := as_list(size)) and len(ends) == 2:
        lo, hi = ends
        if hi is None or (is_integer(hi) and hi == -1):
            hi = DIM_LIMIT
        if is_integer(lo) and is_integer(hi) and 0 <= lo <= hi <= DIM_LIMIT:
            return Open(int(lo), int(hi))
    raise GeError(
        f"{place} must be a size from 0 to {DIM_LIMIT}, -1, None, a name, or a range (lowest, highest), not {size!r}"
    )


def apply_input_shapes(shapes: InputShapes, declared: DeclaredShapes) -> dict[str, tuple[Dim, ...]]:
    """The given shapes by name, with a symbol for each open size. `declared` holds the model's inputs, in order.

    Axes that share a name, be it the model's or the caller's, get one symbol in the range that they have in common.
    """
    named = by_name(shapes, list(declared))
    dimensions: list[_Dimension] = []
    for place, names, size in _open_axes(named, declared):
        dimensions.append(_Dimension(names, [place], size.lo, size.hi))
        first, *others = (dimension for dimension in dimensions if set(dimension.names) & set(names))
        for other in others:
            dimensions.remove(other)
            first.absorb(other)
    chosen = {size.name for shape in named.values() for size in shape if isinstance(size, Open)}
    symbols = {
        place: Symbol(min(dimension.names, key=lambda name: name not in chosen), dimension.lo, dimension.hi).dim
        for dimension in dimensions
        for place in dimension.places
    }
    return {
        name: tuple(size if isinstance(size, int) else symbols[name, axis] for axis, size in enumerate(shape))
        for name, shape in named.items()
    }


@dataclass
class _Dimension:
    """Open axes that must all have the same size."""

    names: list[str]
    places: list[tuple[str, int]]  # an input and an axis
    lo: int
    hi: int

    def absorb(self, other: _Dimension) -> None:
        self.names += other.names
        self.places += other.places
        self.lo, self.hi = max(self.lo, other.lo), min(self.hi, other.hi)
        if self.lo > self.hi:
            axes = ", ".join(f"axis {axis} of '{name}'" for name, axis in self.places)
            raise GeError(f"the ranges given for the dimension '{self.names[0]}' have no size in common: it is {axes}")


def by_name(shapes: InputShapes, inputs: Sequence[str]) -> dict[str, tuple[Size, ...]]:
    """The shapes, with each index replaced by the name of that input."""
    if len(shapes) > len(inputs) and 0 in shapes:
        listed = ", ".join(map(repr, inputs)) or "none"
        raise GeError(f"input_shape gives {len(shapes)} shapes, but the model's inputs are {listed}")
    return {key if isinstance(key, str) else inputs[key]: shape for key, shape in shapes.items()}


def _open_axes(
    shapes: Mapping[str, Sequence[Size]], declared: DeclaredShapes
) -> Iterator[tuple[tuple[str, int], list[str], Open]]:
    """Each open axis, with its names. One that nobody has named gets a fresh name."""
    taken: set[int | str | None] = {size for shape in declared.values() for size in shape or ()}
    taken |= {size.name for shape in shapes.values() for size in shape if isinstance(size, Open)}
    for owner, shape in shapes.items():
        own = dict(enumerate(declared.get(owner) or ()))
        for axis, size in enumerate(shape):
            if isinstance(size, Open):
                names = [name for name in (size.name, own.get(axis)) if isinstance(name, str)]
                fresh = f"{owner}_{axis}"
                while fresh in taken:
                    fresh += "_"
                taken.add(fresh)
                yield (owner, axis), names or [fresh], size
