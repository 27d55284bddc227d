"""A TensorFlow model as a source."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from google.protobuf.message import Message

from gecore.errors import GeError
from gecore.frontends.built.variables import keep_inside
from gecore.frontends.input_shapes import DeclaredShapes
from gecore.frontends.source import Source, SourceNode, TypedGraph
from gecore.frontends.tensorflow.model import Model
from gecore.frontends.tensorflow.nodes import with_inner_nodes
from gecore.frontends.tensorflow.registry import converter_for
from gecore.frontends.tensorflow.translation import declared_inputs, pruned, translate
from gecore.ir.dtypes import Array
from gecore.ir.types import Shape


@dataclass
class TensorFlowSource(Source):
    """Variables that the model writes become its state, and the others constants."""

    model: Model
    hash_content: Callable[[], str | None] = lambda: None
    is_whole: bool = False  # whether it was read from one file alone

    def declared_inputs(self) -> DeclaredShapes:
        return declared_inputs(self.model)

    def typed(
        self, shapes: Mapping[str, Shape], constants: Mapping[str, Array], outputs: Sequence[str] | None
    ) -> TypedGraph:
        result = translate(self.model, shapes, constants, outputs)
        initial = {name: self.model.variables[node]() for name, node in result.variables.items()}
        return TypedGraph(result.graph, keep_inside(result.graph, initial, result.updates))

    def digest(self) -> str | None:
        return self.hash_content()

    def files_beside(self) -> list[str] | None:
        return [] if self.is_whole else None

    def offline_outputs(self, out_nodes: Sequence[str]) -> dict[str, str]:
        """Outputs get GE's names, "node:port". Those of a signature keep its names."""
        model, names = self.model, {}
        if len(set(out_nodes)) < len(out_nodes):
            raise GeError("out_nodes lists an output twice")
        for name in out_nodes or (model.default_outputs if model.outputs is None else ()):
            ref = model.find(name, "out_nodes", is_output=True)
            names[name] = name if name in (model.outputs or ()) else f"{ref.node}:{ref.port}"
        return names

    def nodes(self) -> list[SourceNode]:
        """Those that the model's own outputs need, or all if it is not clear which those are."""
        try:
            nodes = pruned(self.model, list(self.model.default_outputs.values()), ()).nodes
        except GeError:
            nodes = list(self.model.nodes.values())
        listed = reversed(list(with_inner_nodes(nodes)))
        return [SourceNode(node.name, node.op, converter_for(node.op) is not None) for node in listed]

    def without_weights(self) -> Message:
        proto: Message = self.model.proto
        functions = self.model.proto.library.function
        for node in (*self.model.proto.node, *(node for function in functions for node in function.node_def)):
            if "value" in node.attr:
                for field, _ in node.attr["value"].tensor.ListFields():
                    if field.name.endswith(("_val", "_content")):
                        node.attr["value"].tensor.ClearField(field.name)
        return proto
