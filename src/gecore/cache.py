"""Compiled models on disk, by a key of all that decides their content.

An entry is a plain .om: it appears by a rename, loading verifies its checksum, and a mapped file outlives its name.
So processes need no lock. The cache only ever saves time: whatever goes wrong in it counts as a miss.
"""

from __future__ import annotations

import functools
import hashlib
import os
import re
import time
from contextlib import suppress
from pathlib import Path

import llvmlite
import numpy as np
import onnx

from gecore.errors import GeError
from gecore.runtime import _native
from gecore.runtime.model import Model, open_for_inspection

SIZE_LIMIT = 4 << 30
ENTRY_LIMIT = 1000  # each store lists the folder

# The folder may be one that the user keeps other files in, so only these are ever removed.
_ENTRY = re.compile(r"[0-9a-f]{64}\.om")
_UNFINISHED = re.compile(r"\.ge-[0-9a-f]+\.tmp")
_ABANDONED_SECONDS = 3600


def key_of(*parts: object) -> str:
    """The key for this compiler and these parts, whose `repr` must show all of their content."""
    return hashlib.sha256(repr((_compiler_fingerprint(), parts)).encode()).hexdigest()


def fetch(key: str) -> Model | None:
    """The model under this key, unless it is missing or damaged."""
    try:
        path = _folder() / f"{key}.om"
        model = open_for_inspection(path)
    except GeError:
        return None
    with suppress(OSError):
        os.utime(path)  # the time of modification is that of the last use
    return model


def store(key: str, model: Model) -> None:
    """Keep a model, in place of those that were used longest ago."""
    if model.summary.weight_bytes > SIZE_LIMIT:
        return
    with suppress(OSError, GeError):
        folder = _folder()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # private, since its files are run
        try:
            model.save(folder / f"{key}.om")
        finally:
            _trim(folder)


def _folder() -> Path:
    if chosen := os.environ.get("GE_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    # The XDG specification has a relative path ignored.
    for base in (os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")):
        if os.path.isabs(base):
            return Path(base, "graph-engine")
    raise GeError("there is no home folder")


def _trim(folder: Path) -> None:
    entries = []
    for path in folder.iterdir():
        with suppress(OSError):  # another process may be trimming too
            if _ENTRY.fullmatch(path.name):
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
            elif _UNFINISHED.fullmatch(path.name) and time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                path.unlink()
    total = 0
    for rank, (_, size, path) in enumerate(sorted(entries, reverse=True)):
        total += size
        if total > SIZE_LIMIT or rank >= ENTRY_LIMIT:
            with suppress(OSError):
                path.unlink()


@functools.cache
def _compiler_fingerprint() -> str:
    """Of the sources rather than of a version number, so that an edited checkout never gets stale code."""
    digest = hashlib.sha256(
        repr((llvmlite.__version__, np.__version__, onnx.__version__, _native.ABI_VERSION)).encode()
    )
    engine = Path(__file__).parent
    for package in (engine, engine.with_name("ge")):
        for source in sorted(package.rglob("*.py")):
            with suppress(OSError):  # such as an editor's lock file
                digest.update(hashlib.sha256(source.read_bytes()).digest() + bytes(source.relative_to(package)))
    return digest.hexdigest()
