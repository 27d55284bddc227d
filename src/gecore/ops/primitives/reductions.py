"""Primitives that combine many elements: reductions, scans, products, convolutions and windows.

Sums are taken in any order, and those of 16-bit floats in float32. The references sum in float64.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np

from gecore.errors import GeError
from gecore.ir import symbolic
from gecore.ir.dtypes import Array, DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim
from gecore.ir.types import Shape, TensorType
from gecore.ops.declaration import primitive, require
from gecore.ops.primitives.elementwise import aligned_shape, refuse_coded
from gecore.ops.primitives.views import padded

Reducer = Literal["add", "mul", "max", "min"]
UFUNCS: dict[str, Any] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def identity(reducer: str, dtype: DType) -> float:
    """What a reducer gives for no elements."""
    return {"add": 0, "mul": 1, "max": dtype.lowest, "min": dtype.highest}[reducer]


def _wide(x: Array) -> Array:
    return x.astype(np.float64) if DType.of(x.dtype).is_float else x


def _check_axes(x: Value, axes: Sequence[int]) -> None:
    refuse_coded(x, "a reduction")
    if list(axes) != sorted(set(axes) & set(range(x.rank))):
        raise GeError(f"{list(axes)} are not distinct axes of {x.type} in rising order")


@primitive
def reduce(x: Value, *, reducer: Reducer, axes: Sequence[int]) -> TensorType:
    """Combine the elements along some axes, which keep the size 1."""
    _check_axes(x, axes)
    return TensorType(x.dtype, tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)))


@reduce.meaning
def _reduce(x: Array, *, reducer: Reducer, axes: Sequence[int]) -> Array:
    wide, start = _wide(x), identity(reducer, DType.of(x.dtype))
    result = UFUNCS[reducer].reduce(wide, tuple(axes), wide.dtype, keepdims=True, initial=start)
    return np.asarray(result).astype(x.dtype)


def _reduce_dims(x: Array, *, reducer: Reducer, axes: Sequence[int]) -> Array | None:
    steps: dict[str, Any] = {"max": symbolic.maximum, "min": symbolic.minimum}
    combine = np.frompyfunc(steps[reducer], 2, 1) if reducer in steps else UFUNCS[reducer]
    for axis in axes:
        x = combine.reduce(x, axis, keepdims=True)
    return x


reduce.on_dims = _reduce_dims


@primitive
def scan(x: Value, *, reducer: Reducer, axis: int) -> TensorType:
    """Each element combined with all those before it along an axis."""
    _check_axes(x, [axis])
    return x.type


@scan.meaning
def _scan(x: Array, *, reducer: Reducer, axis: int) -> Array:
    wide = _wide(x)
    return np.asarray(UFUNCS[reducer].accumulate(wide, axis, wide.dtype)).astype(x.dtype)


def _check_factors(a: Value, b: Value) -> None:
    refuse_coded(a, "a product")
    if a.dtype != b.dtype or a.dtype is DType.BOOL:
        raise GeError(f"cannot multiply {a.type} by {b.type}: they must be numbers of one type")


@primitive
def matmul(a: Value, b: Value) -> TensorType:
    """[..., m, k] times [..., k, n]. The leading axes broadcast as those of element-wise primitives do."""
    _check_factors(a, b)
    if min(a.rank, b.rank) < 2:
        raise GeError(f"cannot multiply {a.type} by {b.type}: they need two axes")
    require(a.shape[-1], "==", b.shape[-2], f"cannot multiply {a.type} by {b.type}")
    return TensorType(a.dtype, (*aligned_shape([a.shape[:-2], b.shape[:-2]]), a.shape[-2], b.shape[-1]))


matmul.meaning(lambda a, b: np.matmul(_wide(a), _wide(b)).astype(a.dtype))


def _window_counts(
    x: Value, sizes: Sequence[Dim], strides: Sequence[int], pads: Sequence[tuple[Dim, Dim]], dilations: Sequence[int]
) -> Shape:
    """How many windows fit along each spatial axis."""
    if x.rank < 3 or not len(sizes) == len(strides) == len(pads) == len(dilations) == x.rank - 2:
        raise GeError(f"the window's sizes, strides, pads and dilations do not match the input, {x.type}")
    if min(*strides, *dilations) < 1:
        raise GeError(f"strides and dilations must be positive, not {list(strides)} and {list(dilations)}")
    counts = []
    for extent, size, stride, (before, after), dilation in zip(
        x.shape[2:], sizes, strides, pads, dilations, strict=True
    ):
        require(1, "<=", size, "a window cannot be empty")
        require(0, "<=", symbolic.minimum(before, after), "padding cannot be negative")
        reach = (size - 1) * dilation + 1
        require(reach, "<=", extent + before + after + stride, f"the window is larger than the padded input, {x.type}")
        counts.append((extent + before + after - reach) // stride + 1)
    return tuple(counts)


def _taps(
    x: Array,
    fill: float,
    sizes: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[tuple[int, int]],
    dilations: Sequence[int],
) -> Iterator[tuple[tuple[int, ...], Array]]:
    """For each place in the window, the element there of every window."""
    x = padded(x, fill, widths=[(0, 0), (0, 0), *pads])
    counts = [(n - (k - 1) * d - 1) // s + 1 for n, k, s, d in zip(x.shape[2:], sizes, strides, dilations, strict=True)]
    for tap in itertools.product(*map(range, sizes)):
        along = [slice(t * d, t * d + n * s, s) for t, d, n, s in zip(tap, dilations, counts, strides, strict=True)]
        yield tap, x[(slice(None), slice(None), *along)]


@primitive
def conv(
    x: Value,
    w: Value,
    *,
    strides: Sequence[int],
    pads: Sequence[tuple[Dim, Dim]],
    dilations: Sequence[int],
    groups: int,
) -> TensorType:
    """Correlate x [batch, in, spatial...], padded with zeros, with w [out, in / groups, window...]."""
    _check_factors(x, w)
    counts = _window_counts(x, w.shape[2:], strides, pads, dilations)
    reason = f"the filter {w.type} does not fit the input {x.type} in {groups} groups"
    if groups < 1:
        raise GeError(reason)
    require(x.shape[1], "==", w.shape[1] * groups, reason)
    require(w.shape[0] % groups, "==", 0, reason)
    return TensorType(x.dtype, (x.shape[0], w.shape[0], *counts))


@conv.meaning
def _conv(
    x: Array,
    w: Array,
    *,
    strides: Sequence[int],
    pads: Sequence[tuple[int, int]],
    dilations: Sequence[int],
    groups: int,
) -> Array:
    filters = _wide(w).reshape(groups, w.shape[0] // groups, *w.shape[1:])
    result: Any = 0
    for tap, window in _taps(_wide(x), 0, w.shape[2:], strides, pads, dilations):
        counts = window.shape[2:]
        result = result + np.moveaxis(filters, (0, 1, 2), (-3, -2, -1))[tap] @ window.reshape(
            len(x), groups, w.shape[1], int(np.prod(counts))
        )
    return np.asarray(result).reshape(len(x), len(w), *counts).astype(x.dtype)


@primitive
def window(
    x: Value,
    *,
    reducer: Reducer,
    sizes: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[tuple[Dim, Dim]],
    dilations: Sequence[int],
) -> TensorType:
    """Reduce each window of x [batch, channels, spatial...]. Padding counts as no element."""
    refuse_coded(x, "pooling")
    return TensorType(x.dtype, (*x.shape[:2], *_window_counts(x, sizes, strides, pads, dilations)))


@window.meaning
def _window(
    x: Array,
    *,
    reducer: Reducer,
    sizes: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[tuple[int, int]],
    dilations: Sequence[int],
) -> Array:
    result = None
    for _, tap in _taps(_wide(x), identity(reducer, DType.of(x.dtype)), sizes, strides, pads, dilations):
        result = tap if result is None else UFUNCS[reducer](result, tap)
    return np.asarray(result).astype(x.dtype)
