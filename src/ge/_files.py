"""Telling a compiled model from a source, without importing the compiler."""

import os

from gecore.runtime.image import MAGIC

_ONNX_START = b"\x08"  # the tag of a ModelProto's first field


def is_compiled(path: str) -> bool:
    """Whether the file starts like an .om, or is named like one and is no ONNX model: a damaged .om, presumably."""
    if not os.path.isfile(path):  # looking into a pipe would consume it
        return False
    try:
        with open(path, "rb") as file:
            start = file.read(len(MAGIC))
    except OSError:
        return False  # whoever reads the file next reports why
    return start == MAGIC or (path.endswith(".om") and not start.startswith(_ONNX_START))


def absolute(path: str | os.PathLike[str]) -> str:
    """Unlike `os.path.abspath`, this keeps "..", which after a link leads elsewhere than it seems to."""
    text = os.fsdecode(path)
    return text if os.path.isabs(text) else os.path.join(os.getcwd(), text)
