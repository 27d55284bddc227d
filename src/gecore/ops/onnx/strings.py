"""Strings in compiled code, where each is a *handle*: an int64 hash of its UTF-8, and 0 for the empty one.

Equal strings have equal handles, also from run to run. So moving, comparing and looking up strings is native code on
integers. Only what reads or makes characters runs in Python, with the run's table from handles to strings.
"""

from __future__ import annotations

import hashlib
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from gecore.errors import GeError
from gecore.ir.dtypes import Array

_table: ContextVar[ChainMap[int, str]] = ContextVar("strings")


@contextmanager
def string_table(constants: Mapping[int, str] | None = None) -> Iterator[dict[int, str]]:
    """Within this, `to_handles` and `to_strings` share a table. Gives the strings that it gains."""
    gained: dict[int, str] = {}
    token = _table.set(ChainMap(gained, constants or {}))  # type: ignore[arg-type]  # only the first is written
    try:
        yield gained
    finally:
        _table.reset(token)


def _current() -> ChainMap[int, str]:
    if (table := _table.get(None)) is None:
        raise GeError("a model with strings runs only as `ge.compile` returns it")
    return table


def to_handles(strings: Array) -> Array:
    """The handles of an array of `str`s."""
    table, handles = _current(), []
    for text in strings.flat:
        digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest() if text else b""
        handles.append(int.from_bytes(digest, "little", signed=True))
        if table.setdefault(handles[-1], text) != text:
            raise GeError(f"the strings {text!r} and {table[handles[-1]]!r} have the same hash")
    return np.array(handles, np.int64).reshape(strings.shape)


def to_strings(handles: Array) -> Array:
    """The inverse of `to_handles`."""
    table = _current()
    try:
        return np.array([table[x] if x else "" for x in handles.ravel().tolist()], object).reshape(handles.shape)
    except KeyError:
        raise GeError("a tensor of strings holds numbers, or strings of an earlier run") from None
