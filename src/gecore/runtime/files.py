"""Writing files so that nobody ever sees half of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from gecore.errors import GeError

# The kernel keeps a file in huge pages, and can map it so, only if it was written in aligned pieces of their size.
HUGE_PAGE = 2 << 20
_DESCRIPTORS = "/proc/self/fd"


@contextmanager
def replace_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yields a temporary file that takes the place of `path` if the block succeeds, and vanishes if not."""
    if not isinstance(path, str | bytes | os.PathLike) or "\0" in os.fsdecode(path):
        raise GeError(f"cannot write {path!r}: it is not a path")
    target = os.path.realpath(os.fsdecode(path))
    if os.path.exists(target) and not os.path.isfile(target):
        kind = "directory" if os.path.isdir(target) else "pipe or a device"
        raise GeError(f"cannot write {os.fspath(path)}: it is a {kind}")
    temporary = os.path.join(os.path.dirname(target), f".ge-{os.urandom(8).hex()}.tmp")
    try:
        nameless = _open_nameless(os.path.dirname(target))
        with nameless or open(temporary, "xb") as file:
            yield file
            file.flush()
            if os.path.exists(target):
                with suppress(OSError):  # some file systems have no modes
                    os.fchmod(file.fileno(), os.stat(target).st_mode & 0o777)
                os.fsync(file.fileno())  # or a power cut could lose the old file along with the new
            if nameless:
                # Only with a descriptor does Python ask the system to follow the link.
                os.link(f"{_DESCRIPTORS}/{file.fileno()}", temporary, src_dir_fd=file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        raise GeError(f"cannot write {os.fspath(path)}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            os.unlink(temporary)


def write_text(path: str | os.PathLike[str], text: str) -> None:
    """Writes UTF-8, all or nothing."""
    with replace_atomically(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def make_folder(path: str | os.PathLike[str]) -> str:
    """Makes a folder and those above it, unless they exist."""
    try:
        os.makedirs(folder := os.fsdecode(path) or os.curdir, exist_ok=True)
    except OSError as error:
        raise GeError(f"cannot make the folder '{folder}': {error.strerror}") from None
    except (TypeError, ValueError):
        raise GeError(f"cannot make the folder {path!r}: it is not a path") from None
    return folder


def _open_nameless(folder: str) -> BinaryIO | None:
    """A file that even a killed process does not leave behind, if the file system has those."""
    if os.path.isdir(_DESCRIPTORS):
        with suppress(OSError):
            return open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None


def write_in_huge_pages(data: memoryview, file: BinaryIO) -> None:
    for start in range(0, len(data), HUGE_PAGE):
        file.write(data[start : start + HUGE_PAGE])
