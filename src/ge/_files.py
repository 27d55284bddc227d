"""Telling a compiled model from a source, without importing the compiler."""

import os

from gecore.runtime.image import MAGIC


def is_compiled(path: str) -> bool:
    """Whether the file starts like an .om. A pipe is not looked into, as that would consume it."""
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    except OSError:
        return False  # whoever reads the file next reports why
