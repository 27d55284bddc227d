"""Calling libascendcl, which does all the work and all the checking."""

from __future__ import annotations

import ctypes
import importlib.util
import operator
import os
from typing import Any

Path = str | bytes | os.PathLike[str]

_TYPES: dict[str, Any] = {
    "i": ctypes.c_int,
    "u": ctypes.c_uint32,
    "z": ctypes.c_size_t,  # also an address or a handle
    "l": ctypes.c_int64,
    "f": ctypes.c_float,
    "s": ctypes.c_char_p,
    "v": None,
}


def _open() -> ctypes.CDLL:
    # In an editable install, built files lie beside the extension and not beside this file.
    extension = importlib.util.find_spec("gecore.runtime._native")
    if extension is None or extension.origin is None:
        raise ImportError("graph-engine's native libraries are not built: install it with pip")
    return ctypes.CDLL(os.path.join(os.path.dirname(extension.origin), "lib", "libascendcl.so"))


_library = _open()


def call(name: str, signature: str, *arguments: Any) -> Any:
    """Call a function, without the interpreter lock.

    `signature` has a letter of `_TYPES` for each argument and, after a colon, one for a result that is no error code.
    A "p" is a ctypes object to pass by reference.
    """
    letters, _, result = signature.partition(":")
    function = getattr(_library, name)
    function.restype = _TYPES[result or "i"]
    return function(*(_converted(letter, value) for letter, value in zip(letters, arguments, strict=True)))


def query(name: str, signature: str, *arguments: Any) -> tuple[Any, int]:
    """Call a function that writes a number through a pointer, whose letter is a capital. Gives that and the code."""
    place = next(place for place, letter in enumerate(signature) if letter.isupper())
    number = _TYPES[signature[place].lower()]()
    code = call(name, signature.replace(signature[place], "p"), *arguments[:place], number, *arguments[place:])
    return number.value, code


def text(value: bytes | None) -> str:
    return (value or b"").decode(errors="replace")


def _converted(letter: str, value: Any) -> Any:
    if letter == "p":
        return ctypes.byref(value)
    if letter == "s":
        encoded = os.fsencode(value)
        if b"\0" in encoded:
            raise ValueError(f"{value!r} holds a null character")
        return encoded
    number = 0 if value is None and letter == "z" else operator.index(value)
    bits = 8 * ctypes.sizeof(_TYPES[letter])
    # ctypes would drop the high bits, and so could turn a wrong number into a valid one.
    return _TYPES[letter](number if -(1 << bits - 1) <= number < 1 << bits else -1)
