"""The operators that call back into Python: those that read or make characters, and the image decoder.

Each is an operator, which says what types come back, and a function of NumPy arrays. Strings are handles
(`gecore.ops.onnx.strings`).
"""

from __future__ import annotations

import io
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gecore.errors import GeError
from gecore.ir.dtypes import Array, DType
from gecore.ir.graph import Value
from gecore.ops import primitives as p
from gecore.ops.arrays import broadcast_to, cast, check_choice, check_rank
from gecore.ops.coding import decoded
from gecore.ops.declaration import operator, require
from gecore.ops.host import call_host
from gecore.ops.onnx.strings import to_handles, to_strings

PREFIX = "onnx:"
HANDLE = DType.I64
_CASES: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}


def _each(function: Callable[..., object], dtype: np.dtype[Any] | type, *arrays: Array) -> Array:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), dtype)


@operator(domain="onnx")
def StringConcat(x: Value, y: Value) -> Value:
    """Each string of x, followed by that of y."""
    shape = p.common_shape(x.shape, y.shape)
    return call_host(PREFIX + "StringConcat", [broadcast_to(x, shape), broadcast_to(y, shape)], [(HANDLE, shape)])[0]


def _concat(x: Array, y: Array) -> Array:
    return to_handles(_each(str.__add__, object, to_strings(x), to_strings(y)))


@operator("pieces counts", domain="onnx")
def StringSplit(x: Value, *, delimiter: str = "", maxsplit: int = -1) -> list[Value]:
    """Each string's pieces along a new axis, filled up with empty ones, and their number."""
    options = {"delimiter": delimiter, "maxsplit": maxsplit}
    return call_host(PREFIX + "StringSplit", [x], [(HANDLE, [*x.shape, None]), (DType.I64, x.shape)], options=options)


def _split(x: Array, *, delimiter: str, maxsplit: int) -> tuple[Array, Array]:
    pieces = [text.split(delimiter or None, maxsplit) for text in to_strings(x).flat]
    width = max(map(len, pieces), default=0)
    padded = np.array([[*own, *[""] * (width - len(own))] for own in pieces], object)
    return to_handles(padded.reshape(*x.shape, width)), np.array(list(map(len, pieces)), np.int64).reshape(x.shape)


@operator(domain="onnx")
def StringNormalizer(
    x: Value,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> Value:
    """The words that are no stop words. Cases follow Unicode's default rules, whatever the locale."""
    check_choice("case_change_action", case_change_action, _CASES)
    check_rank(x, "the input", 1, 2)
    require(x.shape[0] if x.rank == 2 else 1, "==", 1, "the input must be a vector or one row")
    options = {"change": case_change_action, "compare": "NONE" if is_case_sensitive else "LOWER", "stops": stopwords}
    return call_host(PREFIX + "StringNormalizer", [x], [(HANDLE, [*x.shape[:-1], None])], options=options)[0]


def _normalize(x: Array, *, change: str, compare: str, stops: Sequence[str]) -> Array:
    keys = set(map(_CASES[compare], stops))
    kept = [_CASES[change](word) for word in to_strings(x).flat if _CASES[compare](word) not in keys]
    return to_handles(np.array(kept or [""], object).reshape(*x.shape[:-1], -1))


@operator(domain="onnx")
def RegexFullMatch(x: Value, *, pattern: str = "") -> Value:
    """Whether each whole string matches."""
    _compiled(pattern)
    return call_host(PREFIX + "RegexFullMatch", [x], [(DType.BOOL, x.shape)], options={"pattern": pattern})[0]


def _compiled(pattern: str) -> re.Pattern[str]:
    # Python would read these without an error, but not as RE2 does.
    if re.search(r"\[:\^?[a-z]+:\]", pattern):
        raise GeError(f"the pattern {pattern!r} has a POSIX class, which is not supported")
    try:
        return re.compile(pattern, re.ASCII)  # as in RE2, \w and \d know only ASCII
    except (re.error, ValueError, OverflowError, RecursionError) as error:
        raise GeError(f"cannot read the pattern {pattern!r}: {error}") from None


def _full_match(x: Array, *, pattern: str) -> Array:
    compiled = _compiled(pattern)
    return _each(lambda text: compiled.fullmatch(text) is not None, bool, to_strings(x))


@operator(domain="onnx")
def FormatNumbers(x: Value) -> Value:
    """Cast to strings. Floats have eight digits, as in ONNX Runtime."""
    x = decoded(x)
    return call_host(PREFIX + "FormatNumbers", [cast(x, DType.F64) if x.dtype.is_float else x], [(HANDLE, x.shape)])[0]


def _format(x: Array) -> Array:
    def text(number: float) -> str:
        if x.dtype.kind != "f":
            return str(int(number))
        return f"{number:.8g}" if math.isfinite(number) else "NaN" if math.isnan(number) else f"{number:F}"

    return to_handles(_each(text, object, x))


@operator(domain="onnx")
def ParseNumbers(x: Value, *, dtype: DType) -> Value:
    """Cast from strings. An integer type drops a fraction."""
    wide = dtype if dtype is DType.U64 else DType.I64 if dtype.is_integer else DType.F64
    return cast(call_host(PREFIX + "ParseNumbers", [x], [(wide, x.shape)], options={"dtype": str(wide)})[0], dtype)


def _parse(x: Array, *, dtype: str) -> Array:
    def number(text: str) -> object:
        try:
            if dtype == "float64":
                return float(text)
            return np.dtype(dtype).type(int(text) if text.strip().lstrip("+-").isdecimal() else int(float(text)))
        except (ValueError, OverflowError):
            raise GeError(f"the string {text!r} is not a number that {dtype} holds") from None

    return _each(number, np.dtype(dtype), to_strings(x))


@operator(domain="onnx")
def ImageDecoder(encoded: Value, *, pixel_format: str = "RGB") -> Value:
    """The pixels of an image file, as [height, width, channels]. What cannot be decoded gives an empty image."""
    check_choice("pixel_format", pixel_format, ("RGB", "BGR", "Grayscale"))
    if encoded.dtype is not DType.U8:
        raise GeError(f"the file must be uint8, not {encoded.dtype}")
    result = DType.U8, [None, None, 1 if pixel_format == "Grayscale" else 3]
    return call_host(PREFIX + "ImageDecoder", [encoded], [result], options={"pixel_format": pixel_format})[0]


def _decode_image(encoded: Array, *, pixel_format: str) -> Array:
    try:
        from PIL import Image
    except ImportError:
        raise GeError("decoding images needs Pillow: pip install pillow") from None
    is_grey, formats = pixel_format == "Grayscale", ("BMP", "JPEG", "JPEG2000", "TIFF", "PNG", "WEBP", "PPM")
    try:
        with Image.open(io.BytesIO(encoded.tobytes()), formats=formats) as image:
            pixels = np.atleast_3d(np.array(image.convert("L" if is_grey else "RGB")))
    except (OSError, ValueError, Image.DecompressionBombError):
        return np.zeros((0, 0, 1 if is_grey else 3), np.uint8)
    return pixels[..., ::-1] if pixel_format == "BGR" else pixels


_FUNCTIONS: dict[str, Callable[..., object]] = {
    "FormatNumbers": _format,
    "ImageDecoder": _decode_image,
    "ParseNumbers": _parse,
    "RegexFullMatch": _full_match,
    "StringConcat": _concat,
    "StringNormalizer": _normalize,
    "StringSplit": _split,
}
find_host_function = _FUNCTIONS.get
