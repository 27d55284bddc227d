"""Reading and writing .npy and .npz files. Nothing here unpickles."""

from __future__ import annotations

import io
import os
import tokenize
import zipfile
import zlib
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib import format as npy

from gecore.errors import GeError
from gecore.runtime.archives import is_opaque
from gecore.runtime.archives import write_archive as write_archive
from gecore.runtime.image import TensorSpec

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Arrays: TypeAlias = dict[str, Array]

_ZIP_MAGIC = b"PK"
# What NumPy's reader raises for a damaged header, which it evaluates as a Python literal.
_BAD_ARRAY = (ValueError, EOFError, MemoryError, OverflowError, SyntaxError, TypeError, tokenize.TokenError)
_BAD_ARCHIVE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OSError, ValueError)


def read_assignments(assignments: Sequence[str] | None) -> Arrays | None:
    """The arrays that arguments of the form NAME=FILE.npy give."""
    if assignments is None:
        return None
    arrays: Arrays = {}
    for assignment in assignments:
        name, path = _split(assignment)
        if name in arrays:
            raise GeError(f"the input '{name}' is given twice")
        data = _read(path)
        if data.startswith(_ZIP_MAGIC):
            raise GeError(f"'{path}' is an .npz archive, not one array: give it with --inputs")
        arrays[name] = _parse(data, f"'{path}'")
    return arrays


def read_archive(path: str) -> Arrays:
    """The arrays of an .npz file."""
    data = _read(path)
    if data.startswith(npy.MAGIC_PREFIX):
        raise GeError(f"'{path}' is one array, not an .npz archive: give it with --input NAME={path}")
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if any(member.flag_bits & 1 for member in archive.infolist()):
                raise GeError(f"'{path}' is encrypted")
            members = {name.removesuffix(".npy"): archive.read(name) for name in archive.namelist()}
    except _BAD_ARCHIVE as error:
        raise GeError(f"'{path}' is damaged or no .npz archive ({error}): write one with numpy.savez") from None
    return {name: _parse(content, f"'{name}' in '{path}'") for name, content in members.items()}


def restore_types(arrays: Arrays, specs: Sequence[TensorSpec]) -> Arrays:
    """The .npy format has no bfloat16 or smaller types, and NumPy stores them as opaque bytes."""
    opaque = {spec.name: spec.dtype for spec in specs if is_opaque(spec.dtype)}
    return {
        name: array.view(opaque[name]) if name in opaque and array.dtype == f"V{opaque[name].itemsize}" else array
        for name, array in arrays.items()
    }


def _split(assignment: str) -> tuple[str, str]:
    """Both the name and the path may hold '=', so it splits where a file's path follows."""
    cuts = [place for place, character in enumerate(assignment) if character == "="]
    readings = [(assignment[:cut], os.path.expanduser(assignment[cut + 1 :])) for cut in cuts]
    found = [reading for reading in readings if os.path.exists(reading[1])]
    if len(found) > 1:
        raise GeError(f"'{assignment}' could mean the file '{found[0][1]}' or '{found[1][1]}': give its full path")
    return found[0] if found else readings[-1]


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise GeError(f"cannot read '{path}': {error.strerror}") from None


def _parse(data: bytes, label: str) -> Array:
    if not data.startswith(npy.MAGIC_PREFIX):
        raise GeError(f"{label} is not an .npy array: write one with numpy.save")
    try:
        return npy.read_array(io.BytesIO(data), allow_pickle=False)
    except _BAD_ARRAY as error:
        if "allow_pickle" in str(error):
            raise GeError(f"{label} holds pickled Python objects, which are never loaded: save numbers") from None
        raise GeError(f"{label} is damaged or cut short: {error}") from None
