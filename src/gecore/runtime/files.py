"""Writing files so that nobody ever sees half of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from gecore.errors import GeError

# The kernel keeps a file in huge pages, and can map it so, only if it was written in aligned pieces of their size.
HUGE_PAGE = 2 << 20


@contextmanager
def replace_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yields a temporary file that takes the place of `path` if the block succeeds, and vanishes if not."""
    target = os.path.realpath(path)
    if os.path.exists(target) and not os.path.isfile(target):
        kind = "directory" if os.path.isdir(target) else "pipe or a device"
        raise GeError(f"cannot write {os.fspath(path)}: it is a {kind}")
    temporary = os.path.join(os.path.dirname(target), f".ge-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            yield file
        os.replace(temporary, target)
    except OSError as error:
        raise GeError(f"cannot write {os.fspath(path)}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            os.unlink(temporary)


def write_in_huge_pages(data: memoryview, file: BinaryIO) -> None:
    for start in range(0, len(data), HUGE_PAGE):
        file.write(data[start : start + HUGE_PAGE])
