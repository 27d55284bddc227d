"""Writing inferred types back into the descriptors of a graph as built."""

from __future__ import annotations

from collections.abc import Sequence

from gecore.errors import GeError
from gecore.frontends.built import editing
from gecore.frontends.built.exact import descriptor_for
from gecore.frontends.built.nodes import Findings
from gecore.frontends.built.prototypes import prototype_of
from gecore.frontends.built.translation import translate
from gecore.ir.built import Descriptor
from gecore.ir.ge_enums import Format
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
        describe_ports(original, copy, findings)


def describe_ports(graph: Graph, translated: Graph, findings: Findings) -> None:
    """Write into a graph what was found in typing it, or a copy of it, and fill in default attributes."""
    for node, twin in zip(graph, translated):
        for port, value in (*zip(node.notes.outputs, twin.outputs), *zip(node.notes.inputs, twin.inputs)):
            if value is not None and value in findings.types:
                _describe(port.descriptor, findings.types[value], findings.formats.of(value))
        for attribute in prototype.attributes if (prototype := prototype_of(node.op)) else ():
            # A filter's layout that was written down would count as the user's choice.
            if attribute.default is not None and attribute.name != "filter_format":
                node.attrs.setdefault(attribute.name, attribute.default)


def _describe(descriptor: Descriptor, inferred: TensorType, format: Format) -> None:
    plain = descriptor_for(inferred)
    descriptor.shape, descriptor.origin_shape, descriptor.data_type = plain.shape, plain.shape, plain.data_type
    if descriptor.format is Format.FORMAT_ND and descriptor.origin_format is Format.FORMAT_ND:
        descriptor.format = descriptor.origin_format = format
