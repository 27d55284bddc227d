"""An ONNX model as a source."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from google.protobuf.message import Message

from gecore.errors import GeError, nearest
from gecore.frontends.input_shapes import DeclaredShapes
from gecore.frontends.onnx.digest import external_files
from gecore.frontends.onnx.files import Model
from gecore.frontends.onnx.inputs import declared_inputs
from gecore.frontends.onnx.ordering import name_of
from gecore.frontends.onnx.scope import Scope
from gecore.frontends.onnx.translation import to_graph
from gecore.frontends.source import Source, SourceNode, TypedGraph
from gecore.ir.dtypes import Array
from gecore.ir.types import Shape


@dataclass
class OnnxSource(Source):
    model: Model
    known_digest: str | None = None  # taken while reading, when the bytes are at hand

    def declared_inputs(self) -> DeclaredShapes:
        return declared_inputs(self.model)

    def typed(
        self, shapes: Mapping[str, Shape], constants: Mapping[str, Array], outputs: Sequence[str] | None
    ) -> TypedGraph:
        return TypedGraph(to_graph(self.model, shapes, constants, outputs))

    def digest(self) -> str | None:
        return self.known_digest

    def files_beside(self) -> Sequence[str]:
        return external_files(self.model)

    def offline_outputs(self, out_nodes: Sequence[str]) -> dict[str, str]:
        """Outputs get GE's names: "node:port:tensor", or "node:port" where out_nodes says so."""
        graph = self.model.proto.graph
        places = {y: f"{name_of(node)}:{port}" for node in graph.node for port, y in enumerate(node.output) if y}
        tensors = {place: y for y, place in places.items()}
        others = {x.name for x in graph.input} | {x.name for x in graph.initializer}
        outputs: dict[str, str] = {}
        for entry in out_nodes or [y.name for y in graph.output]:
            if out_nodes and entry in tensors:
                tensor, name = tensors[entry], entry
            elif entry in places or entry in others or not out_nodes:
                tensor, name = entry, f"{places.get(entry, f'{entry}:0')}:{entry}"
            else:
                hint = nearest(entry, [*tensors, *places])
                raise GeError(f"out_nodes names '{entry}', which is neither NODE:PORT nor a tensor of the model{hint}")
            if tensor in outputs:
                raise GeError(f"the output '{entry}' is listed twice")
            outputs[tensor] = name
        return outputs

    def nodes(self) -> list[SourceNode]:
        scope, nodes = Scope.of(self.model), self.model.proto.graph.node
        return [SourceNode(name_of(node), node.op_type, not any(scope.unsupported([node]))) for node in nodes]

    def without_weights(self) -> Message:
        for tensor in self.model.proto.graph.initializer:
            for field, _ in tensor.ListFields():
                if field.name.endswith("_data") or field.name == "data_location":
                    tensor.ClearField(field.name)
        return self.model.proto
