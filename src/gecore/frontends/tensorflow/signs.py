"""Quick signs that something is TensorFlow's, so that other models need not import this front end."""

from __future__ import annotations

import codecs
import os
import re
import sys
import zipfile
from contextlib import suppress

HEAD_BYTES = 1 << 16

_LENGTH = rb"[\x80-\xff]{0,4}[\0-\x7f]"
# A GraphDef starts with a node, and that with its name. A SavedModel has a version, and then a graph's description.
GRAPH_START = re.compile(rb"\n" + _LENGTH + rb"\n" + _LENGTH + rb"[\w.]", re.DOTALL)
SAVED_MODEL_START = re.compile(rb"\x08\x01\x12" + _LENGTH + rb"\n" + _LENGTH + rb"[\n\x12\x22\x2a]", re.DOTALL)
TEXT_START = re.compile(
    r"(?:\s|#[^\n]*\n)*+(?:(?P<graph>node|library|versions)\s*:?\s*[{<\[]|saved_model_schema_version\s*:|meta_graphs\b)"
)


def as_text(data: bytes) -> str:
    """A text file, however an editor saved it."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return re.sub(r"\r\n?", "\n", data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace"))


def file_at(path: str) -> str:
    """The file that holds the graph, if the path is a SavedModel's folder, and otherwise the path."""
    inside = (os.path.join(path, name) for name in ("saved_model.pb", "saved_model.pbtxt"))
    return next(filter(os.path.isfile, inside), path) if path else path


def may_be_graph(given: str | bytes) -> bool:
    """Whether a path or some bytes may hold a GraphDef or a SavedModel."""
    head = given[:HEAD_BYTES] if isinstance(given, bytes) else b""
    if isinstance(given, str) and file_at(given) != given:
        return True
    if isinstance(given, str) and os.path.isfile(given):  # looking into a pipe would consume it
        with suppress(OSError), open(given, "rb") as file:  # whoever reads the file next reports why
            head = file.read(HEAD_BYTES)
    # The fields of a GraphDef may come in any order, though the nodes nearly always come first.
    return head[:1] in (b"\n", b"\x12", b"\x22") or bool(
        SAVED_MODEL_START.match(head) or TEXT_START.match(as_text(head))
    )


def is_keras_file(given: object) -> bool:
    """Whether this is the path of a .keras archive."""
    if isinstance(given, str) and os.path.isfile(given):
        with suppress(OSError, ValueError, zipfile.BadZipFile, NotImplementedError), open(given, "rb") as file:
            return file.read(2) == b"PK" and {"config.json", "metadata.json"} <= set(zipfile.ZipFile(file).namelist())
    return False


def may_be_live(given: object) -> bool:
    """Whether this may be an object of TensorFlow's or of Keras', or a file that only Keras reads."""
    if isinstance(given, str | bytes):
        return is_keras_file(given)
    packages = {kind.__module__.partition(".")[0] for kind in type(given).__mro__}
    return "tensorflow" in sys.modules and not packages.isdisjoint(("tensorflow", "keras", "tf_keras"))
