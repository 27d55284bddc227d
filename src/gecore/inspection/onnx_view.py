"""A typed graph as an ONNX model, for viewers such as Netron. Its nodes are ours, so no ONNX runtime runs it."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from gecore.frontends.built.lifting import UniqueNames
from gecore.inspection.comparing import all_nodes
from gecore.ir.graph import Graph, Node, Value

SHOWN_ELEMENTS = 64  # of a larger constant, only the type is shown


def as_onnx(graph: Graph) -> onnx.ModelProto:
    """Each domain of ours is a private one of ONNX's, such as "ge" and "ge.prim"."""
    domains = sorted({_operator(node)[0] for node in all_nodes(graph)})
    opsets = [helper.make_opsetid(domain, 1 if domain else 18) for domain in ("", *domains)]
    return helper.make_model(_Viewer().graph(graph), opset_imports=opsets, producer_name="graph-engine")


def describe(attribute: object) -> str:
    """An attribute in a few words."""
    if isinstance(attribute, np.ndarray):
        content = f" {attribute.tolist()}" if attribute.size <= SHOWN_ELEMENTS else ""
        return f"{attribute.dtype}{list(attribute.shape)}{content}"
    if isinstance(attribute, tuple | list):
        return f"[{', '.join(map(describe, attribute))}]"
    return f"graph {attribute.name}" if isinstance(attribute, Graph) else str(attribute)


def _operator(node: Node) -> tuple[str, str]:
    domain, _, name = node.op.rpartition("::")
    return f"ge.{domain}".rstrip("."), name


def _text(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


class _Viewer:
    def __init__(self) -> None:
        self.unique, self.names = UniqueNames(), dict[Value, str]()

    def name(self, value: Value) -> str:
        if value not in self.names:
            self.names[value] = self.unique.take(_text(value.name) or "t")
        return self.names[value]

    def info(self, value: Value, name: str | None = None) -> onnx.ValueInfoProto:
        shape = [size if isinstance(size, int) else _text(str(size)) for size in value.shape]
        try:
            code = helper.np_dtype_to_tensor_dtype(value.dtype.numpy)
        except (KeyError, ValueError):  # one of the small types that ONNX lacks
            code = onnx.TensorProto.UINT8
        return helper.make_tensor_value_info(name or self.name(value), code, shape)

    def graph(self, graph: Graph) -> onnx.GraphProto:
        inputs = list(map(self.info, graph.inputs))
        for name, y in zip(graph.output_names, graph.outputs):
            if name and y not in self.names:
                self.names[y] = self.unique.take(_text(name))
        nodes, constants, inner = [], [], []
        for node in graph:
            array = node.outputs[0].constant if not node.inputs and len(node.outputs) == 1 else None
            if array is not None and array.size <= SHOWN_ELEMENTS and array.dtype.kind in "biuf" and array.itemsize > 1:
                constants.append(numpy_helper.from_array(np.array(array), self.name(node.output)))
                continue
            nodes.append(self.node(node))
            inner += [self.info(y) for y in node.outputs if not any(reader is graph.end for reader, _ in y.uses)]
        outputs = list(map(self.info, graph.outputs))
        return helper.make_graph(nodes, _text(graph.name) or "graph", inputs, outputs, constants, value_info=inner)

    def node(self, node: Node) -> onnx.NodeProto:
        domain, kind = _operator(node)
        inputs = [self.name(x) if x else "" for x in node.inputs]
        made = helper.make_node(kind, inputs, list(map(self.name, node.outputs)), _text(node.name), domain=domain)
        made.attribute.extend(helper.make_attribute(name, self.attribute(item)) for name, item in node.attrs.items())
        return made

    def attribute(self, item: object) -> Any:
        items = item if isinstance(item, tuple) else (item,)
        if items and all(isinstance(each, Graph) for each in items):
            graphs = list(map(self.graph, items))
            return graphs if items is item else graphs[0]
        if items and all(type(each) is float or (type(each) is int and abs(each) < 1 << 63) for each in items):
            return item
        return _text(describe(item))
