"""A model's inputs and outputs, as its file describes them."""

from __future__ import annotations

from collections.abc import Sequence

from gecore.ir import symbolic
from gecore.ir.graph import Value
from gecore.ir.symbolic import DIM_LIMIT, Dim
from gecore.planning.plan import Plan
from gecore.runtime.image import TensorSpec


def signature(gears: Sequence[Plan]) -> tuple[list[TensorSpec], list[TensorSpec]]:
    """The inputs and the outputs of a plan, or of several that differ in their sizes."""
    defaults = gears[0].graph.defaults
    inputs = [_spec(x[0].name, x, x[0].name in defaults, True) for x in zip(*(gear.inputs for gear in gears))]
    outputs = [_spec(y[0][0], [value for _, value in y], False, False) for y in zip(*(gear.outputs for gear in gears))]
    return inputs, outputs


def gear_sizes(gears: Sequence[Plan]) -> list[list[int]]:
    """For each gear, the sizes of all inputs and outputs in a row. A single plan is no gear."""
    rows = [[*gear.inputs, *(value for _, value in gear.outputs)] for gear in gears] if len(gears) > 1 else []
    return [[size if isinstance(size, int) else -1 for value in row for size in value.shape] for row in rows]


def _spec(name: str, values: Sequence[Value], optional: bool, is_input: bool) -> TensorSpec:
    axes = list(zip(*(value.shape for value in values)))
    return TensorSpec(
        name, values[0].dtype.numpy, tuple(map(_shown, axes)), tuple(_range(s, is_input) for s in axes), optional
    )


def _shown(sizes: Sequence[Dim]) -> int | str:
    distinct = list(dict.fromkeys(sizes))
    if len(distinct) > 1:
        return "|".join(map(str, distinct))
    symbol = symbolic.as_symbol(distinct[0])
    return distinct[0] if isinstance(distinct[0], int) else symbol.name if symbol else str(distinct[0])


def _range(sizes: Sequence[Dim], is_input: bool) -> tuple[int, int | None]:
    """The runtime holds inputs to their range, and the code counts on that, so theirs always has an end."""
    lows, highs = zip(*map(symbolic.bounds, sizes))
    return max(min(lows), 0), max(highs) if is_input or max(highs) < DIM_LIMIT else None
