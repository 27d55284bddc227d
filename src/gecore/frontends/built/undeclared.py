"""What a node says of itself, where its operator is known only by name."""

from __future__ import annotations

import re

from gecore.ir.dtypes import DType
from gecore.ir.ge_enums import numpy_type
from gecore.ir.graph import Node
from gecore.ops.custom import Described

_DYNAMIC = 2  # in a file's table of a prototype's inputs


def described_outputs(node: Node) -> list[Described]:
    descriptors = [port.descriptor for port in node.notes.outputs]
    return [
        (DType.of(numpy_type(each.data_type)) if each.has_data_type else None, each.shape if each.has_rank else None)
        for each in descriptors
    ]


def prototype_starts(node: Node) -> list[int]:
    """The first port of each input of the prototype, and then the end; nothing unless a file has recorded it."""
    names, kinds = node.attrs.get("_ir_inputs_key"), node.attrs.get("_ir_inputs_value")
    if not isinstance(names, tuple) or not isinstance(kinds, tuple):
        return []
    starts = [0]
    for name, kind in zip(names, kinds):
        ports = [port for port in node.notes.inputs if re.fullmatch(rf"{re.escape(str(name))}\d+", port.name)]
        starts.append(starts[-1] + (len(ports) if kind == _DYNAMIC else 1))
    return starts
