"""The slow path of a run: turns whatever a caller passed into dense arrays by name, or says what is wrong."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gecore.errors import GeError
from gecore.runtime.exchange import as_array, has_buffer
from gecore.runtime.image import TensorSpec

if TYPE_CHECKING:
    import numpy.typing as npt


def prepare_feeds(feeds: object, specs: Sequence[TensorSpec]) -> dict[str, npt.NDArray[Any]]:
    """Shapes are left for the C runtime to check."""
    named = named_feeds(feeds, specs)
    return {spec.name: dense(named[spec.name], spec) for spec in specs if named.get(spec.name) is not None}


def named_feeds(feeds: object, specs: Sequence[TensorSpec]) -> Mapping[str, object]:
    """The values as they were given, under the names of their inputs, once it is clear that none is missing."""
    named = by_name(feeds, [spec for spec in specs if not spec.optional])
    # To TensorFlow's users, the input "x" is "x:0" too.
    aliases = {f"{spec.name}:0": spec.name for spec in specs if spec.name not in named}
    aliases |= {spec.name: spec.name for spec in specs}
    named = {aliases.get(name, name): value for name, value in named.items()}
    check_names(named, specs, "input")
    missing = [spec for spec in specs if not spec.optional and named.get(spec.name) is None]
    if missing:
        described = "; ".join(f"'{spec.name}', {spec.dtype} of shape {_shape(spec)}" for spec in missing)
        raise GeError(f"missing input{'s' * (len(missing) > 1)}: {described}")
    return named


def check_names(given: Iterable[object], specs: Sequence[TensorSpec], role: str) -> None:
    names = [spec.name for spec in specs]
    for name in given:
        if name not in names:
            raise GeError(f"the model has no {role} {name!r}. {_suggestion(name, names)}Its {role}s are {_list(names)}")


def by_name(feeds: object, required: Sequence[TensorSpec]) -> Mapping[Any, object]:
    if isinstance(feeds, Mapping):
        return feeds
    values = listed(feeds)
    names = [spec.name for spec in required]
    if len(values) != len(names):
        raise GeError(
            f"the model takes {len(names)} input{'s' * (len(names) != 1)} ({_list(names)}), but got {len(values)}. "
            "Pass a list with one array for each input, or a dict from names to arrays"
        )
    return dict(zip(names, values))


def listed(given: object) -> Sequence[object]:
    """Several arrays as they are, and a single one in a list."""
    return given if isinstance(given, Sequence) and not isinstance(given, str) and not has_buffer(given) else [given]


def _suggestion(name: object, names: Sequence[str]) -> str:
    import difflib  # kept out of the time that loading takes

    close = difflib.get_close_matches(str(name), names, n=1)
    return f"Did you mean '{close[0]}'? " if close else ""


def _list(names: Sequence[str]) -> str:
    return ", ".join(f"'{name}'" for name in names) or "none"


def _shape(spec: TensorSpec) -> str:
    return f"[{', '.join(map(str, spec.shape))}]"


def dense(value: object, spec: TensorSpec) -> npt.NDArray[Any]:
    array = as_array(value, f"input '{spec.name}'")
    if isinstance(value, list | tuple | range | int | float) and not isinstance(value, np.generic):
        array = _convert_numbers(value, array, spec)
    elif array.dtype.kind in "OSU":
        raise GeError(f"input '{spec.name}' must be an array of {spec.dtype}, not {_describe(value)}")
    elif array.dtype.name != spec.dtype.name:  # the name ignores byte order
        raise GeError(
            f"input '{spec.name}' must be {spec.dtype}, not {array.dtype.name}. Convert it with .astype('{spec.dtype}')"
        )
    return np.require(array, spec.dtype, ["C_CONTIGUOUS", "ALIGNED"])


def _describe(value: object) -> str:
    return f"an array of {value.dtype}" if isinstance(value, np.ndarray) else f"a {type(value).__name__}"


def _convert_numbers(value: object, array: npt.NDArray[Any], spec: TensorSpec) -> npt.NDArray[Any]:
    """Python numbers have no type of their own: they take the input's, if only float rounding is lost."""
    if array.dtype == spec.dtype:
        return array
    if array.dtype.kind not in "biuf":
        raise GeError(f"input '{spec.name}' must hold only numbers that fit {spec.dtype}")
    with np.errstate(all="ignore"):
        if spec.dtype.kind in "biu":
            # NumPy reads a mixture of large integers and other numbers as float64, which would round them.
            exact = np.array(value, dtype=object)
            try:
                converted = exact.astype(spec.dtype)
            except (OverflowError, ValueError):
                converted = array.astype(spec.dtype)
            lost = converted.astype(object) != exact
        elif "int" in spec.dtype.name:  # those of 4 and 2 bits, which NumPy does not count as integers
            converted = array.astype(spec.dtype)
            lost = converted.astype(np.int8) != array
        else:
            converted = array.astype(spec.dtype)
            lost = np.isfinite(array) & ~np.isfinite(converted)
    if np.any(lost):
        raise GeError(f"input '{spec.name}' must be {spec.dtype}, which cannot hold the value {array[lost].flat[0]}")
    return converted
