"""Pools and their gradients. `count` is the number of spatial axes; the batch axis may be absent."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from gecore.frontends.torch.converters.operands import resized, static_sizes
from gecore.frontends.torch.registry import aten
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim, ceil_div, maximum, minimum, product
from gecore.ops import primitives as p
from gecore.ops.arrays import (
    along,
    broadcast_to,
    cast,
    clamp,
    full,
    mean,
    places,
    reduce,
    reshape,
    take,
    widened,
    with_axes,
    without_axes,
)
from gecore.ops.onnx.windows import AveragePool, MaxPoolWithIndices, SumPool
from gecore.ops.searching import place_of_extreme

Ints = Sequence[Dim]


def _batched(x: Value, count: int) -> Value:
    return with_axes(x, range(count + 2 - x.rank))


def _like(y: Value, x: Value) -> Value:
    """y, without the batch axis if x has none."""
    return without_axes(y, range(y.rank - x.rank))


def _geometry(count: int, sizes: Ints, strides: Ints, padding: Ints) -> dict[str, Any]:
    return {
        "kernel_shape": static_sizes(sizes, count, "the window"),
        "strides": static_sizes(strides or sizes, count, "a stride"),
        "pads": static_sizes(padding, count, "the padding") * 2,
    }


def _max_pool(
    count: int, x: Value, sizes: Ints, strides: Ints, padding: Ints, dilations: Ints, ceil_mode: bool
) -> tuple[Value, Value]:
    geometry = _geometry(count, sizes, strides, padding)
    steps = static_sizes(dilations, count, "a dilation")
    maxima, found = MaxPoolWithIndices(_batched(x, count), ceil_mode=ceil_mode, dilations=steps, **geometry)
    planes = places(found, 0) * found.shape[1] + places(found, 1)
    return _like(maxima, x), _like(found - planes * product(x.shape[-count:]), x)


def _max_pool_backward(count: int, gradient: Value, x: Value, *geometry_and_places: Any) -> Value:
    def planes(y: Value) -> Value:
        return reshape(y, (*y.shape[:-count], product(y.shape[-count:])))

    zeros, found = planes(full(x.shape, 0, gradient.dtype)), planes(geometry_and_places[-1])
    return reshape(p.scatter(zeros, planes(gradient), [found], axes=[x.rank - count], reducer="add"), x.shape)


def _avg_pool(
    count: int,
    x: Value,
    sizes: Ints,
    strides: Ints,
    padding: Ints,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Value:
    geometry, images = _geometry(count, sizes, strides, padding), _batched(widened(x), count)
    if divisor:
        return _like(SumPool(images, ceil_mode=ceil_mode, **geometry) / divisor, x)
    return _like(AveragePool(images, ceil_mode=ceil_mode, count_include_pad=counts_padding, **geometry), x)


@dataclass(frozen=True)
class _Bins:
    """Runs of places along one axis, which may overlap. The bounds are int64 vectors."""

    axis: int
    extent: Dim
    starts: Value
    ends: Value
    longest: Dim

    @staticmethod
    def adaptive(axis: int, extent: Dim, count: Dim) -> _Bins:
        starts = p.iota(size=count) * extent
        longest = minimum(ceil_div(extent, count) + (extent % count != 0), extent)
        return _Bins(axis, extent, starts / count, (starts + (extent + count - 1)) / count, longest)

    def _members(self, rank: int) -> tuple[Value, Value]:
        """The places [bins, longest], and whether each belongs to its bin, along the axis and one after it."""
        members = with_axes(self.starts, [1]) + p.iota(size=self.longest)
        inside = (members >= 0) & (members < with_axes(p.minimum(self.ends, self.extent), [1]))
        return clamp(members, 0, self.extent - 1), with_axes(inside, range(2, rank - self.axis + 1))

    def gathered(self, x: Value, fill: float) -> Value:
        """x with the axis replaced by two: the bins, and the elements of each."""
        members, inside = self._members(x.rank)
        return p.select(inside, take(x, members, self.axis), fill)

    def spread(self, y: Value) -> Value:
        """For each place along the axis, the sum of the elements of y for the bins that hold it."""
        members, inside = self._members(y.rank)
        updates = p.select(inside, with_axes(y, [self.axis + 1]), 0)
        updates = reshape(updates, resized(y.shape, self.axis, members.type.size))
        zeros = full(resized(y.shape, self.axis, self.extent), 0, y.dtype)
        return p.scatter(zeros, updates, [along(members, self.axis, y.rank)], axes=[self.axis], reducer="add")

    def divided(self, y: Value) -> Value:
        """Each element of y over the length of its bin."""
        return y / along(cast(self.ends - self.starts, y.dtype), self.axis, y.rank)


def _avg_pool_backward(
    count: int,
    gradient: Value,
    x: Value,
    sizes: Ints,
    strides: Ints,
    padding: Ints,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Value:
    y = widened(gradient) / divisor if divisor else widened(gradient)
    for axis, size, stride, width in zip(
        range(x.rank - count, x.rank), *_geometry(count, sizes, strides, padding).values()
    ):
        starts, extent = p.iota(size=y.shape[axis]) * stride - width, x.shape[axis]
        margin = width if counts_padding else 0
        bins = _Bins(axis, extent, p.maximum(starts, -margin), p.minimum(starts + size, extent + margin), size)
        y = bins.spread(y if divisor else bins.divided(y))
    return y


def _adaptive_avg_pool(x: Value, counts: Ints) -> Value:
    y = widened(x)
    for axis, count in enumerate(counts, x.rank - len(counts)):
        extent = x.shape[axis]
        if count == 0 or extent % count == 0:
            y = without_axes(
                mean(reshape(y, resized(y.shape, axis, count, extent // maximum(count, 1))), [axis + 1]), [axis + 1]
            )
        else:
            bins = _Bins.adaptive(axis, extent, count)
            y = bins.divided(without_axes(reduce(bins.gathered(y, 0), "add", [axis + 1]), [axis + 1]))
    return y


def _adaptive_avg_pool_backward(count: int, gradient: Value, x: Value) -> Value:
    y = widened(gradient)
    for axis in range(x.rank - count, x.rank):
        bins = _Bins.adaptive(axis, x.shape[axis], y.shape[axis])
        y = bins.spread(bins.divided(y))
    return y


def _adaptive_max_pool(x: Value, counts: Ints) -> tuple[Value, Value]:
    """The last axis goes first, so that of equal elements the first in memory wins."""
    plane = x.shape[x.rank - len(counts) :]
    y, found = x, broadcast_to(reshape(p.iota(size=product(plane)), plane), x.shape)
    for axis, count in reversed(list(enumerate(counts, x.rank - len(counts)))):
        bins = _Bins.adaptive(axis, x.shape[axis], count)
        y, found = bins.gathered(y, x.dtype.lowest), bins.gathered(found, 0)
        best = place_of_extreme(y, "max", axis + 1)
        y, found = (without_axes(p.gather(each, [best], axes=[axis + 1]), [axis + 1]) for each in (y, found))
    return y, found


aten("_adaptive_avg_pool2d _adaptive_avg_pool3d")(_adaptive_avg_pool)
aten("adaptive_max_pool2d adaptive_max_pool3d")(_adaptive_max_pool)
for _count in (2, 3):
    aten(f"max_pool{_count}d_with_indices")(partial(_max_pool, _count))
    aten(f"max_pool{_count}d_with_indices_backward adaptive_max_pool{_count}d_backward")(
        partial(_max_pool_backward, _count)
    )
    aten(f"avg_pool{_count}d")(partial(_avg_pool, _count))
    aten(f"avg_pool{_count}d_backward")(partial(_avg_pool_backward, _count))
    aten(f"_adaptive_avg_pool{_count}d_backward")(partial(_adaptive_avg_pool_backward, _count))
