"""Writing .npy and .npz files that NumPy reads without unpickling."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
import numpy.typing as npt
from numpy.lib import format as npy

from gecore.runtime.files import replace_atomically


def is_opaque(dtype: np.dtype[np.generic]) -> bool:
    """Whether the .npy format lacks the type, as it does bfloat16 and all smaller ones, and stores its bytes."""
    # Not by its kind: float8_e5m2 claims to be one of NumPy's floats, and then its files cannot be read.
    return dtype.type.__module__ == "ml_dtypes"


def write_array(path: str | os.PathLike[str], array: npt.NDArray[Any]) -> None:
    """As numpy.save."""
    with replace_atomically(path) as file:
        _write(file, array)


def write_archive(path: str | os.PathLike[str], arrays: Mapping[str, npt.NDArray[Any]]) -> None:
    """As numpy.savez, which would mistake an array named "file" for its own parameter."""
    with replace_atomically(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _write(member, array)


def _write(file: IO[bytes], array: npt.NDArray[Any]) -> None:
    stored = array.view(f"V{array.itemsize}") if is_opaque(array.dtype) else array
    npy.write_array(file, stored.astype(str) if stored.dtype == object else stored, allow_pickle=False)
