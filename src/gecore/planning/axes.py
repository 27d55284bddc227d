"""Reshaping a kernel's loops, so that its offsets are linear and its loops are few and long."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise
from typing import TypeVar

from gecore.ir import symbolic
from gecore.ir.symbolic import Dim, Symbol
from gecore.planning.elements import substitution
from gecore.planning.kernels import Axes, Contraction, Kernel, Loops, Nest, extent

N = TypeVar("N", bound=Nest)


def simplify_loops(kernel: Kernel) -> Kernel:
    """The same kernel, with loops split where an offset divides their index, and joined where none tells them apart."""
    if isinstance(kernel, Loops):
        stages = (_simplify(stage, "axes", *([] if stage.running else ["reduced"])) for stage in kernel.stages)
        return _with_joined_rows(replace(kernel, stages=tuple(stages)))
    return _simplify(kernel, "batch", "rows", "depth") if isinstance(kernel, Contraction) else kernel


def _with_joined_rows(kernel: Loops) -> Loops:
    while change := _join(kernel.outer, [dim for stage in kernel.stages for dim in stage.dims]):
        outer, values = change
        kernel = Loops(outer, tuple(stage.changed(substitution(values)) for stage in kernel.stages))
    return kernel


def _simplify(nest: N, *groups: str) -> N:
    for find in (_split, _join):
        for group in groups:
            while change := find(getattr(nest, group), nest.dims):
                axes, values = change
                nest = nest.changed(substitution(values), **{group: axes})
    return nest


def _split(axes: Axes, dims: list[Dim]) -> tuple[Axes, dict[Symbol, Dim]] | None:
    for dim in dims:
        for atom in symbolic.compounds_of(dim):
            if atom.op not in ("//", "%"):
                continue
            for place, axis in enumerate(axes):
                step = symbolic.stride_of(atom.a, axis)
                if step is None or step == 0 or not symbolic.below(0, step) or atom.b % step != 0:
                    continue
                period, size = atom.b // step, extent(axis)
                if period not in (1, size) and size % period == 0:
                    high, low = Symbol.index(f"{axis.name}h", size // period), Symbol.index(f"{axis.name}l", period)
                    return (*axes[:place], high, low, *axes[place + 1 :]), {axis: high.dim * period + low.dim}
    return None


def _join(axes: Axes, dims: list[Dim]) -> tuple[Axes, dict[Symbol, Dim]] | None:
    for place, (high, low) in enumerate(pairwise(axes)):
        strides = ((symbolic.stride_of(dim, high), symbolic.stride_of(dim, low)) for dim in dims)
        if all(long is not None and short is not None and long == short * extent(low) for long, short in strides):
            both = Symbol.index(low.name, extent(high) * extent(low))
            return (*axes[:place], both, *axes[place + 2 :]), {high: 0, low: both.dim}
    return None
