"""TorchAir's calls for inference: gears, and compiling a method once for all processes."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ge.torch._backend import get_npu_backend
from gecore.errors import GeError
from gecore.frontends.gears import FEWEST_GEARS, MOST_GEARS
from gecore.frontends.input_shapes import as_list, is_integer

__all__ = ["cache_compile", "set_dim_gears"]


class GearError(GeError, AssertionError):
    """TorchAir asserts where we raise GeError."""


def set_dim_gears(t: torch.Tensor, dim_gears: Mapping[int, Sequence[int]]) -> None:
    """Lists the sizes that some axes of an input can have, as in `{0: [1, 4, 8]}`. Each gets code of its own."""
    if not isinstance(t, torch.Tensor) or not isinstance(dim_gears, Mapping):
        raise GearError("set_dim_gears takes a tensor, and a dict from axes to lists of sizes")
    gears: dict[int, list[int]] = {}
    for axis, given in dim_gears.items():
        if not is_integer(axis) or not -t.dim() <= axis < t.dim():
            raise GearError(f"a tensor of shape {list(t.shape)} has no axis {axis!r}")
        listed = as_list(given) or []
        sizes = [int(size) for size in listed if is_integer(size) and size > 0]
        if len(sizes) < len(listed) or not FEWEST_GEARS <= len(sizes) <= MOST_GEARS:
            raise GearError(f"axis {axis} needs {FEWEST_GEARS} to {MOST_GEARS} positive sizes, not {given!r}")
        gears[int(axis) % t.dim()] = sizes
    if getattr(t, "dim_gears", gears) != gears:
        raise GearError(f"the tensor has the gears {t.dim_gears} already")
    t.dim_gears = gears
    for axis in range(t.dim()):
        (torch._dynamo.maybe_mark_dynamic if axis in gears else torch._dynamo.mark_static)(t, axis)


def cache_compile(
    func: Callable[..., Any], *, config: Any = None, dynamic: bool = True, cache_dir: str | None = None, **others: Any
) -> Callable[..., Any]:
    """A module's method, compiled at its first call. A later process traces it again, and finds its code on disk."""
    if not isinstance(getattr(func, "__self__", None), torch.nn.Module):
        raise ValueError(f"cache_compile takes a bound method of a torch.nn.Module, not {func!r}")
    if cache_dir := cache_dir or os.environ.get("TORCHAIR_CACHE_HOME"):
        warnings.warn(f"the folder '{cache_dir}' has no effect: set GE_CACHE_DIR to move the cache", stacklevel=2)
    backend = get_npu_backend(compiler_config=config, custom_decompositions=others.get("custom_decompositions"))
    return torch.compile(func, backend=backend, dynamic=dynamic, fullgraph=True)  # type: ignore[no-any-return]
