"""Telling PyTorch's files and objects from others, without importing it."""

from __future__ import annotations

import io
import os
import sys
import zipfile
from typing import BinaryIO

from gecore.errors import GeError

_ZIP = b"PK\x03\x04"
_HOW_TO_EXPORT = "export the module with torch.export.export, or in one step with ge.torch.export"


def is_from_pytorch(given: object) -> bool:
    """Whether this is an exported program, or the path or the bytes of one. Refuses PyTorch's other forms."""
    if torch := sys.modules.get("torch"):
        if isinstance(given, torch.nn.Module):
            raise GeError(f"a torch.nn.Module has no graph yet: {_HOW_TO_EXPORT}")
        if isinstance(given, torch.export.ExportedProgram):
            return True
    if isinstance(given, str | os.PathLike):
        try:
            if not os.path.isfile(given):
                return False
            with open(given, "rb") as file:
                return _is_archive(file, f"'{os.fsdecode(given)}'")
        except OSError:
            return False  # the reader of ONNX says why
    is_zip = isinstance(given, bytes | bytearray | memoryview) and bytes(given[:4]) == _ZIP
    return is_zip and _is_archive(io.BytesIO(given), "the data")  # type: ignore[arg-type]


def _is_archive(file: BinaryIO, label: str) -> bool:
    if file.read(4) != _ZIP:
        return False
    try:
        names = {name.rpartition("/")[2] for name in zipfile.ZipFile(file).namelist()}
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise GeError(f"{label} is a damaged or incomplete zip archive, such as a .pt2 is") from None
    if names & {"archive_format", "serialized_exported_program.json"}:
        return True
    if "data.pkl" in names:
        raise GeError(f"{label} is from torch.save or TorchScript, not from torch.export.save: {_HOW_TO_EXPORT}")
    return False
