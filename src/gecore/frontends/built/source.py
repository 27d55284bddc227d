"""A graph as built, from the builder or an .air, as a source."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from google.protobuf.message import Message

from gecore.errors import GeError
from gecore.frontends.air import writer
from gecore.frontends.built import editing
from gecore.frontends.built.prototypes import prototype_of
from gecore.frontends.built.translation import Translation, declared_inputs, translate
from gecore.frontends.input_shapes import DeclaredShapes
from gecore.frontends.source import Source, SourceNode, TypedGraph
from gecore.ir.dtypes import Array
from gecore.ir.graph import Graph
from gecore.ir.types import Shape


def kept_inside(result: Translation) -> TypedGraph:
    """Variables that the graph writes become the model's state, and the others constants."""
    state = result.keep_variables_inside()
    if not result.graph.outputs:
        raise GeError(f"the graph '{result.graph.name}' has no outputs")
    return TypedGraph(result.graph, state, result.stream_labels)


@dataclass
class BuiltSource(Source):
    graph: Graph

    def declared_inputs(self) -> DeclaredShapes:
        return declared_inputs(self.graph)

    def typed(
        self, shapes: Mapping[str, Shape], constants: Mapping[str, Array], outputs: Sequence[str] | None
    ) -> TypedGraph:
        return kept_inside(translate(self.graph, shapes, constants, outputs, overridden=shapes))

    def digest(self) -> str | None:
        return writer.digest(self.graph)

    def files_beside(self) -> Sequence[str]:
        graphs = dict.fromkeys(node.graph for node in editing.all_nodes(self.graph))
        return [name for graph in graphs if graph is not None for name in graph.notes.weight_files]

    def nodes(self) -> list[SourceNode]:
        return [SourceNode(node.name, node.op, prototype_of(node.op) is not None) for node in self.graph]

    def without_weights(self) -> Message:
        message: Message = writer.to_message(self.graph, weights=False)
        return message
