"""Compiled models on disk, by a key of all that decides their content. This module imports no compiler.

An entry is a plain .om: it appears by a rename, loading verifies its checksum, and a mapped file outlives its name.
So processes need no lock. Beside the entries lie small notes, which spare the work of finding a key again.
The cache only ever saves time: whatever goes wrong in it counts as a miss.
"""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import json
import mmap
import os
import re
import stat
import time
from contextlib import suppress
from typing import Any, BinaryIO

from gecore.errors import GeError
from gecore.runtime import _native
from gecore.runtime.files import replace_atomically
from gecore.runtime.model import Model, open_for_inspection

SIZE_LIMIT = 4 << 30  # unless GE_CACHE_SIZE gives another
ENTRY_LIMIT = 1000  # and as many notes; each store lists the folder

# The folder may be one that the user keeps other files in, so only these are ever removed.
_KEPT = re.compile(r"[0-9a-f]{64}\.(om|note)")
_UNFINISHED = re.compile(r"\.ge-[0-9a-f]+\.tmp")
_ABANDONED_SECONDS = 3600
_LIBRARIES = ("llvmlite", "ml_dtypes", "numpy", "onnx")
_LARGE_FILE = 4 << 20
_READ_BYTES = 256 << 10


def key_of(*parts: object) -> str:
    """The key for this compiler and these parts, whose `repr` must show all of their content."""
    return hashlib.sha256(repr((_compiler_fingerprint(), parts)).encode()).hexdigest()


def fetch(key: str, threads: int | None = None) -> Model | None:
    """The model under this key, unless it is missing or damaged."""
    try:
        model = open_for_inspection(path := os.path.join(_folder(), f"{key}.om"), threads)
    except GeError:
        return None
    _mark_used(path)
    return model


def store(key: str, model: Model) -> None:
    """Keep a model, in place of those that were used longest ago."""
    if len(memoryview(model._native)) > (limit := _size_limit()):
        return
    with suppress(OSError, GeError):
        path = _new_path(f"{key}.om")
        try:
            model.save(path)
        finally:
            _trim(limit)


def read_note(key: str) -> Any:
    """The JSON value under this key, or None."""
    try:
        with _open_regular(path := os.path.join(_folder(), f"{key}.note")) as file:
            seal, _, text = file.read().partition(b"\n")
    except (OSError, GeError):
        return None
    if seal != _seal(key, text):
        return None
    _mark_used(path)
    return json.loads(text)


def write_note(key: str, value: object) -> None:
    text, limit = json.dumps(value).encode(), _size_limit()
    with suppress(OSError, GeError):
        with replace_atomically(_new_path(f"{key}.note")) as file:
            file.write(_seal(key, text) + b"\n" + text)
        _trim(limit)


def digest_of_file(path: str) -> str:
    """The SHA-256 of a regular file.

    For a large one that takes far longer than loading a model, so it is noted. Times alone would not do to tell that
    the file is still the same, since a write through a mapping may leave them as they are: its CRC must agree too.
    """
    with _open_regular(path) as file:
        status = os.fstat(file.fileno())
        if status.st_size < _LARGE_FILE:
            return hashlib.sha256(file.read()).hexdigest()
        stamp = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        key = hashlib.sha256(repr(stamp).encode()).hexdigest()
        match read_note(key):
            case [int(crc), str(digest)] if crc == _sum_up(file):
                return digest
        whole = hashlib.sha256()
        write_note(key, [_sum_up(file, whole), whole.hexdigest()])
        return whole.hexdigest()


def _sum_up(file: BinaryIO, also: Any = None) -> int:
    """The CRC of a whole file, which also goes into the given hash."""
    # On AMD's Zen, reading to 16 bytes past the start of a page, where a large bytearray lies, is four times slower.
    buffer, crc, position = memoryview(mmap.mmap(-1, _READ_BYTES, mmap.MAP_PRIVATE)), 0, 0
    while count := os.preadv(file.fileno(), [buffer], position):
        crc, position = _native.crc32c(buffer[:count], crc), position + count
        if also is not None:
            also.update(buffer[:count])
    return crc


def _open_regular(path: str) -> BinaryIO:
    if not stat.S_ISREG(os.stat(path).st_mode):  # merely opening a pipe would disturb its writer
        raise OSError(f"{path} is not a regular file")
    return open(path, "rb")


def _seal(key: str, text: bytes) -> bytes:
    return hashlib.sha256(key.encode() + text).hexdigest().encode()


def _mark_used(path: str) -> None:
    with suppress(OSError):
        os.utime(path)  # the time of modification is that of the last use


def _folder() -> str:
    if chosen := os.environ.get("GE_CACHE_DIR"):
        return os.path.expanduser(chosen)
    # The XDG specification has a relative path ignored.
    for base in (os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")):
        if os.path.isabs(base):
            return os.path.join(base, "graph-engine")
    raise GeError("there is no home folder")


def _new_path(name: str) -> str:
    os.makedirs(_folder(), mode=0o700, exist_ok=True)  # private, since its files are run
    return os.path.join(_folder(), name)


def _size_limit() -> int:
    if not (text := os.environ.get("GE_CACHE_SIZE", "").strip()):
        return SIZE_LIMIT
    if not (size := re.fullmatch(r"(\d{1,18}(?:\.\d+)?) *(?:([KMGT])I?)?B?", text.upper(), re.ASCII)):
        raise GeError(f"GE_CACHE_SIZE must be a size such as 500M or 20G, not {text!r}")
    return int(float(size[1]) * 1024 ** " KMGT".index(size[2] or " "))


def _trim(size_limit: int) -> None:
    found: dict[str, list[tuple[int, int, str]]] = {"om": [], "note": []}
    for file in list(os.scandir(_folder())):
        with suppress(OSError):  # another process may be trimming too
            if kept := _KEPT.fullmatch(file.name):
                found[kept[1]].append((file.stat().st_mtime_ns, file.stat().st_size, file.path))
            elif _UNFINISHED.fullmatch(file.name) and time.time() - file.stat().st_mtime > _ABANDONED_SECONDS:
                os.unlink(file.path)
    total = 0
    for files in found.values():
        for rank, (_, size, path) in enumerate(sorted(files, reverse=True)):
            if total + size <= size_limit and rank < ENTRY_LIMIT:
                total += size
                continue
            with suppress(OSError):
                os.unlink(path)


@functools.cache
def _compiler_fingerprint() -> str:
    """Of the sources rather than of a version number, so that an edited checkout never gets stale code."""
    digest = hashlib.sha256(repr((list(map(_release_of, _LIBRARIES)), _native.ABI_VERSION)).encode())
    root = os.path.dirname(os.path.dirname(__file__))
    for package in ("gecore", "ge"):
        for folder, folders, names in os.walk(os.path.join(root, package)):
            folders[:] = sorted(set(folders) - {"__pycache__"})
            for path in sorted(os.path.join(folder, name) for name in names if name.endswith(".py")):
                with suppress(OSError), open(path, "rb", buffering=0) as source:  # such as an editor's lock file
                    digest.update(hashlib.sha256(source.read()).digest() + os.fsencode(path[len(root) :]))
    return digest.hexdigest()


def _release_of(library: str) -> object:
    """What names the version of a package. Importing it, or `importlib.metadata`, would take longer than a hit."""
    spec = importlib.util.find_spec(library)
    with suppress(OSError):
        site = os.path.dirname(os.path.dirname(spec.origin)) if spec and spec.origin else ""
        if records := sorted(name for name in os.listdir(site) if name.startswith(f"{library}-")):
            return records
    return importlib.import_module(library).__version__
