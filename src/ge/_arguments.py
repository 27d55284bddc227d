"""Checks of the arguments of GE's Python API, where a wrong type is a TypeError."""

from __future__ import annotations

import os
from typing import NoReturn, TypeVar

import numpy as np

from gecore.errors import GeError

T = TypeVar("T")


def _refuse(value: object, wanted: str, role: str) -> NoReturn:
    raise TypeError(f"{role} must be {wanted}, not {type(value).__name__}")


def checked(value: object, kind: type[T], role: str) -> T:
    if not isinstance(value, kind):
        _refuse(value, f"a {kind.__name__}", role)
    return value


def integer(value: object, role: str) -> int:
    if not isinstance(value, int | np.integer) or isinstance(value, bool):
        _refuse(value, "an int", role)
    return int(value)


def items(value: object, role: str) -> list[object]:
    """Of a list, or of a tuple, a range or an array, which GE refuses for no good reason."""
    if not isinstance(value, list | tuple | range | np.ndarray) or (isinstance(value, np.ndarray) and not value.ndim):
        _refuse(value, "a list", role)
    return list(value)


def list_of(value: object, kind: type[T], role: str) -> list[T]:
    return [checked(item, kind, f"each item of {role}") for item in items(value, role)]


def sizes(value: object, role: str = "shape") -> tuple[int, ...]:
    result = tuple(integer(item, f"each item of {role}") for item in items(value, role))
    if not all(-(2**63) <= size < 2**63 for size in result):
        raise ValueError(f"the items of {role} must fit into 64 bits, unlike {list(result)}")
    return result


def path(value: object, role: str) -> str:
    if not isinstance(value, str | os.PathLike):
        _refuse(value, "a str or a path", role)
    if "\0" in (text := os.fsdecode(value)):
        raise GeError(f"cannot open {text!r}: a path cannot hold a null character")
    return text


class Uncopyable:
    """GE's handles refuse `copy.copy` and `copy.deepcopy`."""

    def __copy__(self) -> NoReturn:
        raise RuntimeError(f"a {type(self).__name__} cannot be copied")

    def __deepcopy__(self, memo: object) -> NoReturn:
        self.__copy__()
