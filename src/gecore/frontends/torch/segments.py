"""A segment of a graph under `torch.compile`, as a source."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch
from torch import fx

from gecore.frontends.source import Source, TypedGraph
from gecore.frontends.torch.digest import digest_of
from gecore.frontends.torch.partition import Segment
from gecore.frontends.torch.sizes import Sizes, range_of
from gecore.frontends.torch.tensors import Complex, constant, expression, inverse, memory_order, type_of
from gecore.frontends.torch.translation import Translator, as_output, meta_of
from gecore.ir.dtypes import Array, DType
from gecore.ir.graph import Graph, Value
from gecore.ir.symbolic import Dim, Symbol
from gecore.ir.types import Shape, TensorType
from gecore.ops.arrays import full, transpose
from gecore.ops.declaration import Builder, at_node, builder


class SegmentSource(Source):
    """Its inputs and outputs have their axes in the order of PyTorch's strides, so that they need no copies.

    `frozen` has the inputs that become constants, and `gear` the values of the sizes that are fixed.
    """

    def __init__(
        self,
        module: fx.GraphModule,
        segment: Segment,
        frozen: Mapping[fx.Node, torch.Tensor],
        gear: Mapping[sympy.Expr, int],
    ) -> None:
        graph, translator = Graph("segment"), Translator(module, Sizes(dict(gear)))
        nodes = [node for node in segment.inputs if isinstance(meta_of(node), torch.Tensor)]
        with Builder(graph).active():
            tensors = {
                node: constant(frozen[node]) if node in frozen else _add_input(node, translator.sizes) for node in nodes
            }
            translator.take_inputs(tensors, {node: node.name for node in segment.inputs if node not in tensors})
            translator.run(segment.nodes)
            for node in segment.outputs:
                with at_node(node.name, str(node.target)):
                    graph.add_output(node.name, _as_stored(translator.values[node], meta_of(node)))
            if not segment.outputs:  # it only asserts
                graph.add_output("nothing", full([0], 0, DType.BOOL))
        by_name = {node.name: node for node in segment.inputs}
        self.inputs, self.outputs = [by_name[value.name] for value in graph.inputs], segment.outputs
        self._typed = TypedGraph(graph, stream_labels=translator.stream_labels)

    def declared_inputs(self) -> dict[str, None]:
        return dict.fromkeys(node.name for node in self.inputs)

    def typed(
        self, shapes: Mapping[str, Shape], constants: Mapping[str, Array], outputs: Sequence[str] | None
    ) -> TypedGraph:
        return self._typed

    def digest(self) -> str:
        return digest_of(self._typed)


def stored_order(meta: torch.Tensor) -> tuple[int, ...]:
    """The order of the axes at a segment's edge. The parts of a complex number come last."""
    return (*memory_order(meta), *[meta.dim()] * meta.is_complex())


def _add_input(node: fx.Node, sizes: Sizes) -> Value | Complex:
    def size_of(size: int | torch.SymInt) -> Dim:
        if isinstance(known := sizes.find(size), int):
            return known
        lowest, highest = range_of(size)
        return Symbol(str(expression(size)), max(lowest, 0), highest).dim

    meta = meta_of(node)
    shape, order = [*map(size_of, meta.shape), 2], stored_order(meta)
    stored = builder().graph.add_input(node.name, TensorType(type_of(meta), tuple(shape[axis] for axis in order)))
    x = transpose(stored, inverse(order))
    return Complex.from_pairs(x) if meta.is_complex() else x


def _as_stored(result: Any, meta: Any) -> Value:
    x = as_output(result, meta)
    return transpose(x, stored_order(meta)) if isinstance(meta, torch.Tensor) else x
