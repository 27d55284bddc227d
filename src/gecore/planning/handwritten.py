"""Users' kernels. All that a plan knows of one is that it may read all its operands, and writes all its results."""

from __future__ import annotations

from collections.abc import Callable

from gecore.ir.graph import Node, Value
from gecore.ir.symbolic import Symbol
from gecore.planning.buffers import Storage
from gecore.planning.elements import Element, Load
from gecore.planning.kernels import Handwritten, Opaque


def handwritten_kernel(node: Node, storage: Callable[[Value], Storage]) -> Handwritten:
    """Layout choice has made each tensor dense and row-major."""
    values = (*node.operands, *node.outputs)
    places = [Symbol.index(f"i{number}", value.type.size) for number, value in enumerate(values)]
    loads = [Load(x.dtype, dims=(storage(x).offset + i.dim,), buffer=storage(x).buffer) for x, i in zip(values, places)]
    reads, targets = tuple(loads[: len(node.operands)]), loads[len(node.operands) :]
    sizes = tuple(size for value in values for size in value.shape)
    parts = tuple(Opaque(names=(node.name,), target=y, body=Element(y.dtype, reads), extents=sizes) for y in targets)
    tensors = tuple((storage(value).buffer, storage(value).offset, value.type) for value in values)
    return Handwritten(node.attrs["code"], tensors[: len(reads)], tensors[len(reads) :], parts)
