"""Formats: GE keeps them on descriptors, and typed graphs in the attributes of the operators that they matter to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from gecore.errors import GeError
from gecore.frontends.built.editing import descriptor_of
from gecore.frontends.built.prototypes import CONSTANT_OPERATORS, Prototype
from gecore.ir.built import Descriptor, TensorData
from gecore.ir.ge_enums import Format
from gecore.ir.graph import Node, Value
from gecore.ops.formats import BLOCKED

_PLAIN = ("NCHW", "NHWC", "NCDHW", "NDHWC", "HWCN", "DHWCN")
# After these an axis may mean something else, although the rank is the same.
_REARRANGING = ("Transpose", "Reshape", "Einsum", "Gather", "MatMul", "BatchMatMul", "Reduce", "Shape", "Bitcast")
# These take the layout of x from its descriptor, although they may have a `data_format` too.
_BY_DESCRIPTOR = ("Conv", "DepthwiseConv", "Resize", "InstanceNorm", "GlobalAveragePool", "PRelu", "AscendDequant")


class Formats:
    """The formats of a graph's values: as described, or else handed on from an input of the same rank."""

    def __init__(self) -> None:
        self._inherited: dict[Value, str] = {}
        self._origins: dict[Value, tuple[str, tuple[int, ...]]] = {}  # what a blocked value was made from
        self._resized: set[Value] = set()  # blocked values whose descriptors were written for other input shapes

    def of(self, built: Value) -> Format:
        return Format[f"FORMAT_{_described(built) or self._inherited.get(built, 'ND')}"]

    def attributes(self, node: Node, prototype: Prototype, typed: Sequence[Value | None]) -> dict[str, Any]:
        """The attributes that the formats around a node decide. `typed` has a value for each of its ports."""
        if node.op == "TransData":
            return self._unpadded_shape(node)
        declared = {attribute.name: attribute.default for attribute in prototype.attributes}
        if not node.op.startswith(_BY_DESCRIPTOR) or "data_format" not in declared:
            return {}
        ports = {port.name: group[0] for port, group in zip(prototype.inputs, prototype.input_ports(node)) if group}
        if "x" not in ports or not (built := node.inputs[ports["x"]]) or not (x := typed[ports["x"]]):
            return {}
        stated = node.attrs.get("data_format")
        choices = [
            _at_port(node, ports["x"]),
            stated if stated != declared["data_format"] else None,  # files hold the default whether it is meant or not
            _name(node.notes.outputs[0].descriptor) if node.outputs else None,
            self._inherited.get(built),
            "ND" if node.op == "InstanceNorm" else None,  # its channels are then axis 1, whatever its default says
        ]
        layout = next(filter(None, choices), None)
        attrs = {"data_format": layout} if layout else {}
        if "filter_format" in declared and "filter" in ports and (w := typed[ports["filter"]]):
            given = node.attrs.get("filter_format") or _at_port(node, ports["filter"])
            likely = _likely_filter_format(node, layout or declared["data_format"], x, w)
            attrs["filter_format"] = given or likely or declared["filter_format"]
        return attrs

    def _unpadded_shape(self, node: Node) -> dict[str, Any]:
        """For TransData out of a blocked format: the shape on its output, or else the one that its input came from."""
        source = node.inputs[0] if node.inputs else None
        if node.attrs.get("src_format") not in BLOCKED or node.attrs.get("dst_shape") or not (source and node.outputs):
            return {}
        if (result := node.notes.outputs[0].descriptor).has_rank and source not in self._resized:
            return {"dst_shape": result.shape}
        described, wanted = descriptor_of(source), str(node.attrs.get("dst_format"))
        origin = described.origin_format.name.removeprefix("FORMAT_"), described.origin_shape
        layout, shape = self._origins.get(source, origin)
        if layout == wanted:
            return {"dst_shape": shape}
        is_permuted = sorted(layout) == sorted(wanted) and len(shape) == len(layout)
        return {"dst_shape": tuple(shape[layout.index(letter)] for letter in wanted)} if is_permuted else {}

    def hand_on(self, node: Node, attrs: Mapping[str, Any], typed: Sequence[Value | None], y: Sequence[Value]) -> None:
        """Note the formats of a node's outputs."""
        if node.op.startswith(_REARRANGING):
            return
        if node.op == "TransData" and attrs["dst_format"] in BLOCKED and node.outputs and (x := typed[0]):
            sizes = tuple(size if isinstance(size, int) else -1 for size in x.shape)
            self._origins[node.outputs[0]] = attrs["src_format"], sizes
            descriptors = [node.notes.inputs[0].descriptor, *map(descriptor_of, filter(None, node.inputs))]
            if any(each.has_rank and each.shape != sizes for each in descriptors):
                self._resized.add(node.outputs[0])
        is_convolution = node.op.startswith(("Conv", "DepthwiseConv"))
        stated = attrs.get("data_format" if is_convolution else "dst_format")
        sources = () if is_convolution else node.inputs  # a filter's format says nothing of the result's
        for built, result in zip(node.outputs, y):
            around = (self.of(a) for a, b in zip(sources, typed) if a and b and b.rank == result.rank)
            names = (each.name.removeprefix("FORMAT_") for each in around)
            name = stated or next((name for name in names if name in _PLAIN), None)
            if f"FORMAT_{name}" in Format.__members__:
                self._inherited[built] = str(name)

    def pass_into(self, inner: Value, outer: Value) -> None:
        """A subgraph's input has the format of its argument."""
        if name := _described(outer) or self._inherited.get(outer):
            self._inherited[inner] = name


def describe_formats(node: Node) -> None:
    """Write the layouts that a node's attributes give into its descriptors, where GE's users look for them."""
    if node.op.startswith(_BY_DESCRIPTOR):
        keys = {"x": "data_format", "y": "data_format", "filter": "filter_format"}
        for port in (*node.notes.inputs, *node.notes.outputs):
            layout = node.attrs.get(keys.get(port.name, ""))
            if layout in _PLAIN and len(layout) == len(port.descriptor.shape):
                port.descriptor.format = port.descriptor.origin_format = Format[f"FORMAT_{layout}"]


def _name(descriptor: Descriptor) -> str | None:
    for format in (descriptor.format, descriptor.origin_format):
        if format not in (Format.FORMAT_ND, Format.FORMAT_RESERVED):
            return format.name.removeprefix("FORMAT_")
    return None


def _described(built: Value) -> str | None:
    node = built.producer
    value = node.attrs.get("value") if node and node.op in CONSTANT_OPERATORS else None
    return _name(descriptor_of(built)) or (_name(value.descriptor) if isinstance(value, TensorData) else None)


def _at_port(node: Node, port: int) -> str | None:
    built = node.inputs[port]
    name = _name(node.notes.inputs[port].descriptor) or (_described(built) if built else None)
    if name and name not in _PLAIN:
        raise GeError(f"input {port} has the format {name}: convert it to a plain one with TransData first")
    return name


def _likely_filter_format(node: Node, layout: str, x: Value, w: Value) -> str | None:
    """A filter of no format has its channels first if x has, unless only the other way round fits x."""
    groups = node.attrs.get("groups", 1)
    if not x.rank == w.rank == len(layout) or not isinstance(groups, int) or node.op.startswith("Depthwise"):
        return None
    channels_last = "".join(letter for letter in layout if letter not in "NC") + "CN"
    first, last = (w.shape[0], w.shape[-1]) if "Transpose" in node.op else (w.shape[1] * groups, w.shape[-2] * groups)
    return layout if layout.startswith("NC") and not last == x.shape[1] != first else channels_last
