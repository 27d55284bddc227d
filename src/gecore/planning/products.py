"""Which nodes become contractions, and what they can do with an operand while they read it."""

from __future__ import annotations

from gecore.ir.dtypes import Array, DType
from gecore.ir.graph import Node, Value
from gecore.ops import primitives as p
from gecore.ops.declaration import primitive_of

# By the type of the sums.
_NARROW_OPERANDS = {DType.I32: (DType.I8, DType.U8, DType.I16), DType.F32: (DType.BF16,)}
_MOST_UNPACKING_NODES = 96
_SMALL_GROUPS = (2, 4, 8)


def is_depthwise(node: Node) -> bool:
    """Whether a convolution has one filter for each channel, of a size known now."""
    weights = node.operands[1].shape
    static = all(isinstance(size, int) for size in weights)
    return static and weights[1] == 1 and weights[0] == node.attrs["groups"] and node.attrs["groups"] > 1


def has_small_groups(node: Node) -> bool:
    """Whether a convolution maps each few neighbouring channels to as many: too few to fill a product's tile."""
    (x, w), groups = node.operands, node.attrs["groups"]
    plain = w.constant is not None and x.dtype is DType.F32 and not (x.producer and widens_on_load(x.producer))
    return plain and groups > 1 and w.shape[1] in _SMALL_GROUPS and w.shape[0] == x.shape[1] == w.shape[1] * groups


def widens_on_load(node: Node) -> bool:
    """Whether a node only widens an operand of products to the type of their sums, which they do as they read it."""
    if node.op != p.cast.key or node.operands[0].dtype not in _NARROW_OPERANDS.get(node.output.dtype, ()):
        return False
    return all(is_product(reader) for reader, _ in node.output.uses) and not is_unpacked(node.output)


def weights_of(x: Value) -> Array | None:
    """The elements of a product's constant operand, in the type in which they are stored."""
    return x.producer.operands[0].constant if x.producer and widens_on_load(x.producer) else x.constant


def is_unpacked(x: Value) -> bool:
    """Whether x is made from packed weights and other constants alone, by views and element-wise work."""
    pending, found = [x], False
    for _ in range(_MOST_UNPACKING_NODES):
        if not pending:
            return found
        if (node := pending.pop().producer) is None:
            return False
        declaration = primitive_of(node)
        if not (declaration is p.const or declaration.source_index or p.is_elementwise(declaration)):
            return False
        found |= declaration is p.packed
        pending += node.operands
    return False


def is_product(node: Node) -> bool:
    """Whether a node becomes a contraction."""
    return node.op == p.matmul.key or (node.op == p.conv.key and not is_depthwise(node))
