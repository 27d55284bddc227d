"""The class in which GE keeps its utilities."""

from __future__ import annotations

from collections.abc import Sequence

from ge._arguments import checked, items, sizes
from ge.graph import Graph, Node
from gecore.frontends.built.inference import infer_descriptors
from gecore.frontends.built.prototypes import prototype_of


class GeUtils:
    @staticmethod
    def infer_shape(graph: Graph, input_shapes: Sequence[Sequence[int]]) -> None:
        """Gives the inputs these shapes, in the order of their indexes, and infers every description in place."""
        shapes = [sizes(shape, "each shape") for shape in items(input_shapes, "input_shapes")]
        infer_descriptors(checked(graph, Graph, "graph")._graph, shapes)

    @staticmethod
    def check_node_support_on_aicore(node: Node) -> tuple[bool, str]:
        """There is no AI Core, so this says whether this engine has the node's operator, and if not, why."""
        is_supported = prototype_of(checked(node, Node, "node").type) is not None
        return is_supported, "" if is_supported else f"the operator {node.type} is not supported"
