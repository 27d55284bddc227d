"""A call of `ge.compile` that has been made before, answered without parsing the model or importing the compiler.

The cache's own key needs both. So after a compile, a note says which entry this content and these arguments, spelled
just so, have led to. A missing or outdated note only means the longer way to the same entry.
"""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, takewhile

import numpy as np

from ge import _extensions
from ge._files import absolute
from gecore import cache
from gecore.errors import GeError
from gecore.runtime.model import Model

# The lines of /proc/cpuinfo that say which processor this is, on x86-64 and on AArch64.
_PROCESSOR_FIELDS = ("vendor_id", "cpu family", "model", "flags", "CPU implementer", "CPU part", "Features")


@dataclass(frozen=True)
class Request:
    """One call of `ge.compile`."""

    key: str
    path: str | None  # of the source
    digest: str
    started: int  # in nanoseconds
    place: object  # which file and folder the path led to

    @classmethod
    def of(cls, source: object, arguments: Mapping[str, object]) -> Request | None:
        """None unless the source is a file or bytes, and the other arguments are plain data."""
        if _extensions.may_take_part():  # only the compiler can tell what users' passes and operators do
            return None
        path, place, started = None, None, time.time_ns()
        try:
            spelling = _spelling(arguments)
            if isinstance(source, bytes | bytearray):
                digest = hashlib.sha256(source).hexdigest()
            else:
                path = absolute(source)  # type: ignore[arg-type]
                place, digest = _place_of(path), cache.digest_of_file(path)
            return cls(cache.key_of(digest, spelling, _processor()), path, digest, started, place)
        except (OSError, TypeError, ValueError, RecursionError):
            return None

    def recall(self, threads: int | None) -> Model | None:
        """What the same request gave before, if the files beside the source are still the same too."""
        try:
            match cache.read_note(self.key):
                case [str(entry), dict(beside)] if beside == self._digests(list(beside)):
                    model = cache.fetch(entry, threads)
                    if model is not None:
                        model._native.check_runnable()  # under an emulator, /proc describes another processor
                    return model
        except (OSError, GeError):
            pass
        return None

    def has_seen_a_change(self, beside: Sequence[str]) -> bool:
        """Whether a file has changed since the call began, so that what was hashed may not be what was compiled."""
        if self.path is None:
            return False
        try:
            # A link or a folder on the way to a file may have been switched to one that is itself old.
            ways = [self._path_of(way) for name in beside for way in accumulate(name.split("/"), os.path.join)]
            changes = [status(path).st_ctime_ns for path in (self.path, *ways) for status in (os.stat, os.lstat)]
            now = time.time_ns()  # a later time is that of another machine's clock
            if any(self.started < at <= now for at in changes) or _place_of(self.path) != self.place:
                return True
            return cache.digest_of_file(self.path) != self.digest
        except OSError:
            return True

    def remember(self, entry: str, beside: Sequence[str]) -> None:
        """`beside` lists the other files that the source has read, relative to its folder."""
        with suppress(OSError):
            digests = self._digests(beside)
            if not self.has_seen_a_change(beside):
                cache.write_note(self.key, [entry, digests])

    def _digests(self, beside: Sequence[str]) -> dict[str, str]:
        return {name: cache.digest_of_file(self._path_of(name)) for name in beside}

    def _path_of(self, name: str) -> str:
        if self.path is None:
            raise FileNotFoundError(name)
        return os.path.join(os.path.dirname(self.path), name)


def _place_of(path: str) -> object:
    return [(status.st_dev, status.st_ino) for status in map(os.stat, (path, os.path.dirname(path)))]


def _spelling(value: object) -> object:
    """Plain data, in a form whose `repr` leaves nothing out. Raises TypeError for anything else."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) is dict:
        return {_spelling(key): _spelling(item) for key, item in value.items()}
    if type(value) is list or type(value) is tuple:
        return type(value)(map(_spelling, value))
    if (type(value) is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
        content = hashlib.sha256(value.tobytes()).hexdigest()
        return f"{type(value)} {value.dtype!r} {value.shape} {content}".encode()  # no argument is spelled as bytes
    raise TypeError(type(value))


def _processor() -> list[str]:
    with open("/proc/cpuinfo") as lines:
        return [line for line in takewhile(str.strip, lines) if line.startswith(_PROCESSOR_FIELDS)]
