"""A model's inputs and outputs, as its file describes them."""

from __future__ import annotations

from collections.abc import Sequence

from gecore.ir import symbolic
from gecore.ir.graph import Graph, Value
from gecore.ir.symbolic import DIM_LIMIT, Dim
from gecore.runtime.image import TensorSpec


def signature(gears: Sequence[Graph]) -> tuple[list[TensorSpec], list[TensorSpec]]:
    """The inputs and the outputs of a graph, or of several that differ in their sizes."""
    first = gears[0]
    inputs = [_spec(x[0].name, x, x[0].name in first.defaults, True) for x in zip(*(g.inputs for g in gears))]
    outputs = [_spec(name, y, False, False) for name, y in zip(first.output_names, zip(*(g.outputs for g in gears)))]
    return inputs, outputs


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
