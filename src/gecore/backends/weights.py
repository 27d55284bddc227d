"""The weights section of a model: each array once, in the order in which kernels first need them."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable

import numpy as np

from gecore.ir.dtypes import Array
from gecore.ir.mapped import release
from gecore.planning.buffers import ALIGNMENT
from gecore.runtime.image import Weight


class WeightPool:
    """Hands out offsets. Equal arrays in the same form share one, also between the plans of a model's gears."""

    def __init__(self, across_targets: bool = False) -> None:
        self.weights: list[Weight] = []
        self.size = 0
        self._seen: dict[Hashable, list[tuple[Array, dict[Hashable, int]]]] = defaultdict(list)
        # Each target rewrites and packs for itself, so between them only the finished bytes can be compared.
        self._by_content: dict[bytes, int] | None = {} if across_targets else None

    def start_target(self) -> None:
        """Keep the forms of one target from being offered to the kernels of the next."""
        self._seen.clear()

    def forms(self, array: Array) -> dict[Hashable, int]:
        """The forms in which an array is stored already, with their offsets."""
        sample = array.flat[:: max(array.size // 61, 1)].tobytes()
        candidates = self._seen[array.shape, array.dtype, sample]
        for other, forms in candidates:
            if other is array or _same_bits(other, array):
                return forms
        candidates.append((array, {}))
        return candidates[-1][1]

    def plain(self, array: Array) -> int:
        """The offset of an array in row-major order."""
        return self.formed(array, None, array.nbytes, lambda: np.ascontiguousarray(array))

    def formed(self, array: Array, form: Hashable, size: int, produce: Callable[[], Array]) -> int:
        """The offset of the `size` bytes that `produce` makes of an array. It is called when the file is written."""
        forms = self.forms(array)
        if form not in forms:
            forms[form] = free = -(-self.size // ALIGNMENT) * ALIGNMENT
            if self._by_content is not None and size:
                content = hashlib.sha256(np.ascontiguousarray(produce()).reshape(-1).view(np.uint8).data)
                content.update(str(size).encode())
                forms[form] = self._by_content.setdefault(content.digest(), free)
            if forms[form] == free:
                self.weights.append(Weight(free, produce, lambda: release(array)))
                self.size = free + size
        return forms[form]


def _same_bits(a: Array, b: Array) -> bool:
    if (a.ctypes.data, a.strides) == (b.ctypes.data, b.strides):
        return True
    return bool(np.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{b.itemsize}")))
