"""The geometry that convolutions and pools share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gecore.errors import GeError
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim, ceil_div, maximum
from gecore.ops.arrays import check_choice, check_length, check_rank, transpose


@dataclass(frozen=True)
class Window:
    """How a window moves over the spatial axes. Each field has one entry for each of them."""

    sizes: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[tuple[Dim, Dim]]

    def __post_init__(self) -> None:
        for role, entries in (("strides", self.strides), ("dilations", self.dilations), ("pads", self.pads)):
            check_length(entries, f"the {role} of the spatial axes", len(self.sizes))
        for role, steps in (("window's sizes", self.sizes), ("strides", self.strides), ("dilations", self.dilations)):
            if min(steps, default=0) < 1:
                raise GeError(f"the {role} must be positive, not {list(steps)}")

    @property
    def reaches(self) -> list[int]:
        """How many elements a window spans, gaps included."""
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.sizes, self.dilations, strict=True)]

    def padded_same(self, extents: Sequence[Dim], more_before: bool = False) -> Window:
        """This window with the padding that gives ceil(extent / stride) results."""
        totals = [
            maximum((ceil_div(extent, stride) - 1) * stride + reach - extent, 0)
            for extent, stride, reach in zip(extents, self.strides, self.reaches, strict=True)
        ]
        return replace(self, pads=[halves(total, more_before) for total in totals])


def halves(total: Dim, more_before: bool) -> tuple[Dim, Dim]:
    """Padding, shared between the two ends of an axis."""
    return (total - total // 2, total // 2) if more_before else (total // 2, total - total // 2)


def rearranged(x: Value, layout: str, wanted: str) -> Value:
    """x, whose axes are named by the letters of `layout`, in another order."""
    check_rank(x, f"a tensor in the layout {layout}", len(layout), len(layout))
    return transpose(x, map(layout.index, wanted))


def channels_first(layout: str, rank: int) -> str:
    """The layout that the primitives take in place of one that GE allows at this rank."""
    choices = ("NCHW", "NHWC") if rank == 4 else ("NCDHW", "NDHWC")
    check_choice("data_format", layout, choices)
    return choices[0]


def spatial_entries(entries: Sequence[int], layout: str, role: str) -> list[int]:
    """Of one entry for each axis of a layout, those of the spatial axes."""
    check_length(entries, role, len(layout))
    if entries[layout.index("N")] != 1 or entries[layout.index("C")] != 1:
        raise GeError(f"{role} must be 1 along the batch and the channels of {layout}, but is {list(entries)}")
    return [entry for entry, letter in zip(entries, layout, strict=True) if letter not in "NC"]


def pad_pairs(pads: Sequence[int], count: int) -> list[tuple[Dim, Dim]]:
    """GE's flat list of pads as (before, after) for each spatial axis."""
    check_length(pads, "pads", 2 * count)
    return list(zip(pads[::2], pads[1::2], strict=True))
