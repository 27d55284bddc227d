"""The operators that run in Python, as native code has no strings and no image codecs.

Each is a function of NumPy arrays, with the node's attributes as keywords. Strings are `str`s in arrays of objects.
"""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gecore.errors import GeError
from gecore.ir.dtypes import Array
from gecore.ops.arrays import check_choice


def _each(function: Callable[..., object], dtype: np.dtype[Any] | type, *arrays: Array) -> Array:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), dtype)


def _constant(*, value: Array | None = None, value_string: str = "", value_strings: Sequence[str] = ()) -> Array:
    return np.array(value_strings or value_string, object) if value is None else value


def _concat(x: Array, y: Array) -> Array:
    return _each(str.__add__, object, x, y)


def _split(x: Array, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Array, Array]:
    pieces = [text.split(delimiter or None, maxsplit) for text in x.flat]
    width = max(map(len, pieces), default=0)
    padded = np.array([[*own, *[""] * (width - len(own))] for own in pieces], object)
    return padded.reshape(*x.shape, width), np.array(list(map(len, pieces)), np.int64).reshape(x.shape)


def _normalize(
    x: Array,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> Array:
    """Cases follow Unicode's default rules, whatever the locale."""
    changes: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}
    check_choice("case_change_action", case_change_action, changes)
    if x.ndim == 0 or x.shape[:-1] not in ((), (1,)):
        raise GeError(f"the input must be a vector or one row, but has the shape {list(x.shape)}")
    key = changes["NONE" if is_case_sensitive else "LOWER"]
    stops = set(map(key, stopwords))
    kept = [changes[case_change_action](word) for word in x.flat if key(word) not in stops]
    return np.array(kept or [""], object).reshape(*x.shape[:-1], -1)


def _full_match(x: Array, *, pattern: str = "") -> Array:
    # Python would read these without an error, but not as RE2 does.
    if re.search(r"\[:\^?[a-z]+:\]", pattern):
        raise GeError(f"the pattern {pattern!r} has a POSIX class, which is not supported")
    compiled = re.compile(pattern, re.ASCII)  # as in RE2, \w and \d know only ASCII
    return _each(lambda text: compiled.fullmatch(text) is not None, bool, x)


def _encode_labels(x: Array, **attributes: Any) -> Array:
    def table(role: str) -> Array:
        for suffix, dtype in (("tensor", None), ("strings", object), ("int64s", np.int64), ("floats", np.float32)):
            if f"{role}_{suffix}" in attributes:
                return np.asarray(attributes[f"{role}_{suffix}"], dtype).ravel()
        raise GeError(f"it needs {role}")

    def key(label: object) -> object:
        return label if label == label else None  # NaN matches NaN

    keys, values = table("keys"), table("values")
    if keys.dtype != x.dtype or len(keys) != len(values):
        raise GeError("the keys must be of the input's type, and as many as the values")
    kind, usual = {"O": ("string", "_Unused"), "f": ("float", -0.0)}.get(values.dtype.kind, ("int64", -1))
    default = np.ravel(attributes.get("default_tensor", attributes.get(f"default_{kind}", usual))).item()
    mapping = dict(zip(map(key, keys.tolist()), values.tolist()))
    return _each(lambda label: mapping.get(key(label), default), values.dtype, x)


def _decode_image(encoded: Array, *, pixel_format: str = "RGB") -> Array:
    check_choice("pixel_format", pixel_format, ("RGB", "BGR", "Grayscale"))
    try:
        from PIL import Image
    except ImportError:
        raise GeError("decoding images needs Pillow: pip install pillow") from None
    is_grey, formats = pixel_format == "Grayscale", ("BMP", "JPEG", "JPEG2000", "TIFF", "PNG", "WEBP", "PPM")
    try:
        with Image.open(io.BytesIO(encoded.tobytes()), formats=formats) as image:
            pixels = np.atleast_3d(np.array(image.convert("L" if is_grey else "RGB")))
    except (OSError, ValueError, Image.DecompressionBombError):
        return np.zeros((0, 0, 1 if is_grey else 3), np.uint8)  # ONNX asks for an empty image, not an error
    return pixels[..., ::-1].copy() if pixel_format == "BGR" else pixels


HostFunction = Callable[..., Array | tuple[Array, ...]]

# By domain and name: the operators that have no native form,
ALWAYS_HOSTED: dict[tuple[str, str], HostFunction] = {
    ("", "ImageDecoder"): _decode_image,
    ("", "RegexFullMatch"): _full_match,
    ("", "StringConcat"): _concat,
    ("", "StringNormalizer"): _normalize,
    ("", "StringSplit"): _split,
}
# and those that run in Python only for a node that takes or gives strings.
HOSTED_FOR_STRINGS: dict[tuple[str, str], HostFunction] = {
    ("", "Constant"): _constant,
    ("", "Equal"): lambda a, b: np.asarray(a == b),
    ("", "Gather"): lambda x, indices, *, axis=0: np.asarray(np.take(x, indices, axis), object),
    ("", "Identity"): lambda x: x.copy(),
    ("ai.onnx.ml", "LabelEncoder"): _encode_labels,
}
