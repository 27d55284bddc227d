"""Finding the first tensors with a NaN and with an infinity."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gecore.inspection.comparing import all_nodes, is_exact
from gecore.ir.dtypes import Array
from gecore.ir.graph import Graph, Value
from gecore.ops.reference import Sizes


@dataclass(frozen=True)
class NonFinite:
    """A tensor with NaNs, or with infinities."""

    tensor: str
    node: str | None  # None for an input
    op: str
    count: int
    size: int
    index: list[int]  # of the first such element

    def __str__(self) -> str:
        origin = f"from node '{self.node}' ({self.op})" if self.node is not None else self.op
        return f"'{self.tensor}', {origin}: {self.count} of {self.size} elements, the first at {self.index}"


class NonFiniteFinder:
    """A watch for the reference interpreter. It looks only at the source's tensors, not inside its operators."""

    def __init__(self, source: Graph | None = None) -> None:
        nodes = all_nodes(source) if source else ()
        self.origins: dict[str, tuple[str | None, str]] = {
            y.name: (node.name, node.op.rpartition("::")[2]) if node.inputs else (None, "a constant")
            for node in nodes
            for y in node.outputs
        }
        self.origins |= {x.name: (None, "an input") for x in (source.inputs if source else ())}
        self.nan: NonFinite | None = None
        self.infinity: NonFinite | None = None

    def __call__(self, value: Value, array: Array, sizes: Sizes) -> Array:
        if value.name and value.name in self.origins:
            self.look_at(value.name, array, *self.origins[value.name])
        return array

    def look_at(self, name: str, array: Array, node: str | None, op: str) -> None:
        """Note a tensor, unless one has come before it."""
        if (self.nan and self.infinity) or array.dtype.kind in "OSU" or is_exact(array) or np.isfinite(array).all():
            return

        def finding(mask: Array) -> NonFinite | None:
            if not mask.any():
                return None
            index = np.unravel_index(np.argmax(mask), mask.shape)
            return NonFinite(name, node, op, int(mask.sum()), mask.size, list(map(int, index)))

        self.nan = self.nan or finding(np.isnan(array))
        if op != "a constant" or array.size > 1:  # a lone infinity is a bound, or what a mask is filled with
            self.infinity = self.infinity or finding(np.isinf(array))
