"""Host functions: the Python functions that a compiled model calls in the middle of a run.

A model holds only their names. It finds them among those that this process has registered, or through one of the
providers listed here. So a file cannot make Python import a module of its choice, and nothing is unpickled.
"""

from __future__ import annotations

import importlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import ml_dtypes  # noqa: F401  # gives NumPy the names of its types
import numpy as np
import numpy.typing as npt

from gecore.errors import GeError

Array: TypeAlias = npt.NDArray[Any]
HostFunction: TypeAlias = Callable[..., object]
# A negative size is one that the function decides. Equal negative numbers stand for the same size.
WantedShape: TypeAlias = tuple[int, ...]

# For a name "prefix:rest" that nobody has registered: the module whose `find_host_function(rest)` gives the function,
# or None.
_PROVIDERS = {
    "custom": "ge.custom_op.bootstrap",
    "hcom": "gecore.runtime.collectives",
    "onnx": "gecore.ops.onnx.host",
}

_registered: dict[str, HostFunction] = {}


def register(name: str, function: HostFunction) -> None:
    """Let models call `function(*arrays, **options)` by this name. A model that has found an earlier one keeps that.

    The arrays are the function's own. It returns an array for each result: in a tuple or a list, or the only one bare.
    """
    if not isinstance(name, str) or not name or not callable(function):
        raise GeError(f"a host function needs a name and something to call, not {name!r} and {function!r}")
    _registered[name] = function


def unregister(name: str) -> None:
    """Forget a function, if it is registered. A model that has found it keeps it."""
    _registered.pop(name, None)


def _find(name: str) -> HostFunction | None:
    prefix, _, rest = name.partition(":")
    if name in _registered or prefix not in _PROVIDERS:
        return _registered.get(name)
    found: HostFunction | None = importlib.import_module(_PROVIDERS[prefix]).find_host_function(rest)
    return found


@dataclass(frozen=True)
class HostCall:
    """What a model records of one node that calls a host function."""

    function: str
    operator: str  # as the summary and messages name it
    node: str
    options: str  # the keyword arguments, as JSON
    dtypes: Sequence[str]  # of the results

    def __post_init__(self) -> None:
        """A record that comes from a file may hold anything."""
        if not isinstance(self.function, str) or not isinstance(json.loads(self.options), dict):
            raise TypeError("a host call needs the name of a function, and its options by name")
        for name in self.dtypes:
            np.dtype(name)

    def bound(self) -> HostFunction:
        """The function, with the options given to it."""
        try:
            function = _find(self.function)
            if function is None:
                raise GeError(
                    f"it runs in Python, but this process has no host function '{self.function}'. "
                    "Import the module that registers it first"
                )
        except GeError as error:
            raise self._error(str(error)) from error
        return partial(function, **json.loads(self.options))

    def run(self, function: HostFunction, operands: Sequence[Array], shapes: Sequence[WantedShape]) -> list[Array]:
        """The function's results, as dense arrays of just the types and shapes that the model expects."""
        try:
            returned = function(*operands)
        except Exception as error:
            said = str(error) if isinstance(error, GeError) else f"{type(error).__name__}: {error}"
            raise self._error(said) from error
        if not shapes:
            return []
        results = returned if isinstance(returned, tuple | list) else [returned]
        if len(results) != len(shapes):
            raise self._error(f"its function must return {len(shapes)} arrays, but returned {len(results)}")
        decided: dict[int, int] = {}
        return [self._checked(place, result, shapes[place], decided) for place, result in enumerate(results)]

    def _checked(self, place: int, result: object, shape: WantedShape, decided: dict[int, int]) -> Array:
        dtype = np.dtype(self.dtypes[place])
        try:
            # As in NumPy, a Python number has no width of its own.
            fits = isinstance(result, int | float) and np.result_type(result, dtype) == dtype
            array = np.asarray(result, dtype if fits else None)
        except Exception as error:
            raise self._error(f"result {place} of its function is no {dtype} array: {error}") from error
        if array.dtype != dtype and array.dtype.newbyteorder() != dtype:
            found = array.dtype if array.dtype != object or isinstance(result, np.ndarray) else type(result).__name__
            raise self._error(f"result {place} of its function must be {dtype}, but is {found}")
        sizes = [size if size >= 0 else decided.setdefault(size, actual) for size, actual in zip(shape, array.shape)]
        if array.ndim != len(shape) or tuple(sizes) != array.shape:
            wanted = ", ".join(str(size if size >= 0 else decided.get(size, "?")) for size in shape)
            raise self._error(f"result {place} of its function must have shape [{wanted}], but has {list(array.shape)}")
        return np.asarray(array, dtype, order="C")

    def _error(self, what: str) -> GeError:
        return GeError(f"node '{self.node}' ({self.operator}): {what}", context={"node": self.node})


class HostCalls:
    """A loaded model's calls. The runtime calls this with the number of one."""

    def __init__(self, records: Any) -> None:
        try:
            self._calls = [HostCall(**record) for record in records]
            self._functions = [call.bound() if call.function in _registered else None for call in self._calls]
        except (TypeError, ValueError, RecursionError):
            raise GeError("the model is damaged: its list of host operators is malformed. Compile it again") from None

    def find_functions(self) -> None:
        """Find those that are still missing, so that no run stops for want of one after another has had its effect."""
        if None in self._functions:
            self._functions = [function or call.bound() for function, call in zip(self._functions, self._calls)]

    def __call__(self, number: int, operands: Sequence[Array], shapes: Sequence[WantedShape]) -> list[Array]:
        function = self._functions[number]
        assert function is not None
        return self._calls[number].run(function, operands, shapes)
