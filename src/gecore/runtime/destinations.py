"""The slow path of `run(out=...)`: checks the caller's arrays, and copies into those that code cannot write."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gecore.errors import GeError
from gecore.runtime.exchange import as_destination
from gecore.runtime.feeds import check_names, listed
from gecore.runtime.image import TensorSpec

if TYPE_CHECKING:
    import numpy.typing as npt


def prepare_destinations(out: object, specs: Sequence[TensorSpec]) -> list[npt.NDArray[Any] | None]:
    """An array or None for each output. Shapes, and overlaps of dense arrays, are left for the C runtime to check."""
    if out is None:
        return [None] * len(specs)
    arrays = [_checked(value, spec) for value, spec in zip(in_order(out, specs), specs)]
    given = [(spec, array) for spec, array in zip(specs, arrays) if array is not None]
    for spec, array in given:
        if _can_write_directly(array, spec):
            continue
        for other_spec, other in given:
            if other_spec is not spec and np.shares_memory(array, other):
                raise GeError(
                    f"the arrays for outputs '{spec.name}' and '{other_spec.name}' overlap. Give each its own"
                )
    return arrays


def stand_in(array: npt.NDArray[Any] | None, spec: TensorSpec) -> npt.NDArray[Any] | None:
    """What the model's code writes: the array's own memory where it can, and otherwise a dense array like it."""
    if array is None:
        return None
    return np.asarray(array) if _can_write_directly(array, spec) else np.empty(array.shape, spec.dtype)


def deliver(output: npt.NDArray[Any], array: npt.NDArray[Any] | None) -> npt.NDArray[Any]:
    if array is None:
        return output
    if not np.may_share_memory(output, array):
        np.copyto(array, output)
    return array


def in_order(out: object, specs: Sequence[TensorSpec]) -> Sequence[object]:
    if isinstance(out, Mapping):
        check_names(out, specs, "output")
        return [out.get(spec.name) for spec in specs]
    values = listed(out)
    if len(values) != len(specs):
        raise GeError(
            f"the model has {len(specs)} output{'s' * (len(specs) != 1)}, but `out` has {len(values)}. "
            "Pass a list with an array or None for each output, or a dict from names to arrays"
        )
    return values


def _checked(given: object, spec: TensorSpec) -> npt.NDArray[Any] | None:
    if given is None:
        return None
    if (value := as_destination(given, f"the array for output '{spec.name}'")) is None:
        raise GeError(
            f"output '{spec.name}' can be written only into a NumPy array, a DLPack tensor or a buffer, "
            f"not a {type(given).__name__}"
        )
    if value.dtype != spec.dtype and value.dtype.name != spec.dtype.name:  # the name ignores byte order
        raise GeError(f"the array for output '{spec.name}' must be {spec.dtype}, not {value.dtype.name}")
    if not value.flags.writeable:
        raise GeError(f"the array for output '{spec.name}' is read-only")
    return value


def _can_write_directly(array: npt.NDArray[Any], spec: TensorSpec) -> bool:
    return array.flags.c_contiguous and array.flags.aligned and array.dtype == spec.dtype
