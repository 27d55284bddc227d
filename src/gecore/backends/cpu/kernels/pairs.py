"""Integer products on x86, whose multiply-add takes two int16 from each 32-bit lane. It is exact: nothing saturates."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gecore.backends.cpu.target import Target
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Symbol
from gecore.planning.elements import Load, Matrices, Padded, substitution, walk
from gecore.planning.kernels import Contraction, extent


def in_pairs(kernel: Contraction, target: Target) -> Contraction | None:
    """The kernel with each step of its depth a pair of elements, if it sums products of int16 into int32."""
    right = kernel.right
    if target.architecture != "x86_64" or (kernel.left.dtype, right.dtype) != (DType.I16, DType.I32):
        return None
    if not isinstance(right, Matrices) or not kernel.depth or not right.array.size:
        return None
    last, load = kernel.depth[-1], next(element for element in walk([kernel.left]) if isinstance(element, Load))
    size = extent(last)
    if not isinstance(size, int) or size % 2 or symbolic.stride_of(load.dims[0], last) != 1:
        return None
    if isinstance(kernel.left, Padded) and any(last in symbolic.symbols_of(place) for place in kernel.left.dims):
        return None
    if max(-int(right.array.min()), int(right.array.max())) >= 1 << 15:
        return None
    columns, pair = right.array.shape[-1], Symbol.index(last.name, size // 2)
    neighbours = right.array.astype(np.int16).reshape(-1, 2, columns).swapaxes(1, 2)
    paired = replace(right, array=np.ascontiguousarray(neighbours).view(np.int32)[..., 0])
    return replace(kernel.changed(substitution({last: 2 * pair.dim})), depth=(*kernel.depth[:-1], pair), right=paired)
