"""Writing inferred types back into the descriptors of a graph as built."""

from __future__ import annotations

from collections.abc import Sequence

from gecore.errors import GeError
from gecore.frontends.built import editing
from gecore.frontends.built.prototypes import prototype_of
from gecore.frontends.built.translation import translate
from gecore.ir.built import UNKNOWN_SIZE, Descriptor
from gecore.ir.ge_enums import Format, data_type_of
from gecore.ir.graph import Graph
from gecore.ir.types import TensorType


def infer_descriptors(graph: Graph, input_shapes: Sequence[Sequence[int]]) -> None:
    """Give the inputs these shapes, describe every port, and fill in default attributes. A failure changes nothing."""
    copies: dict[Graph, Graph] = {}
    inputs = editing.input_nodes(editing.copy_graph(graph, copies))
    if len(inputs) != len(input_shapes):
        raise GeError(f"the graph '{graph.name}' has {len(inputs)} inputs, but {len(input_shapes)} shapes are given")
    for node, shape in zip(inputs, input_shapes):
        for port in node.notes.outputs:
            port.descriptor.shape = tuple(shape)
    given = {node.name: [None if n < 0 else n for n in shape] for node, shape in zip(inputs, input_shapes)}
    findings = translate(copies[graph], given, every_node=True).findings

    for original, copy in copies.items():
        for node, twin in zip(original, copy):
            for port, value in zip(node.notes.outputs, twin.outputs):
                if value in findings.types:
                    _describe(port.descriptor, findings.types[value], findings.formats.of(value))
            for port, source in zip(node.notes.inputs, twin.inputs):
                if source is not None and source in findings.types:
                    _describe(port.descriptor, findings.types[source], findings.formats.of(source))
            for attribute in prototype.attributes if (prototype := prototype_of(node.op)) else ():
                # A filter's layout that was written down would count as the user's choice.
                if attribute.default is not None and attribute.name != "filter_format":
                    node.attrs.setdefault(attribute.name, attribute.default)


def _describe(descriptor: Descriptor, inferred: TensorType, format: Format) -> None:
    sizes = tuple(size if isinstance(size, int) else UNKNOWN_SIZE for size in inferred.shape)
    descriptor.shape = descriptor.origin_shape = sizes
    descriptor.data_type = data_type_of(inferred.dtype.numpy)
    if descriptor.format is Format.FORMAT_ND and descriptor.origin_format is Format.FORMAT_ND:
        descriptor.format = descriptor.origin_format = format
