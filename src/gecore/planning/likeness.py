"""Which kernels are alike: the same but for the buffers and weights that they work on."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import fields, is_dataclass

import numpy as np

from gecore.planning.buffers import Buffer, Home
from gecore.planning.elements import Element
from gecore.planning.kernels import Kernel


def likeness(kernel: Kernel) -> tuple[Hashable, list[object]]:
    """A key that is equal for kernels that are alike, and their buffers, arrays and elements in matching order."""
    parts: list[object] = []
    numbers: dict[int, int] = {}

    def key(item: object) -> Hashable:
        if id(item) in numbers:
            return "part", numbers[id(item)]
        if isinstance(item, Buffer | Element | np.ndarray):
            numbers[id(item)] = len(parts)
            parts.append(item)
        if isinstance(item, Buffer):
            return item.dtype, item.size if item.home is Home.SCRATCH else None
        if isinstance(item, np.ndarray):
            return item.dtype, item.shape
        if is_dataclass(item):
            return type(item).__name__, *(
                key(getattr(item, f.name)) for f in fields(item) if f.name not in ("name", "names")
            )
        if isinstance(item, tuple):
            return tuple(map(key, item))
        return item.hex() if isinstance(item, float) else item  # 0.0 is not -0.0, and NaN is NaN

    return key(kernel), parts
