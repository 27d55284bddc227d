"""What rules on several subjects need."""

from __future__ import annotations

from typing import Any

from gecore.ir.dtypes import Array
from gecore.ir.graph import Node, Value
from gecore.ir.types import Shape, TensorType
from gecore.ops import primitives as p
from gecore.ops.declaration import OPERATORS, Operator, primitive_of

ELEMENTWISE = frozenset(key for key, declaration in OPERATORS.items() if p.is_elementwise(declaration))


def made_by(value: Value, *kinds: Operator[..., Any]) -> Node | None:
    """The value's producer, if it is one of these operators."""
    node = value.producer
    return node if node is not None and any(node.op == kind.key for kind in kinds) else None


def content(value: Value) -> Array:
    """The elements of a value that matched `Constant`."""
    assert value.constant is not None
    return value.constant


def again(node: Node, *operands: Value, **changes: Any) -> Value:
    """The node's primitive on other operands, with its attributes but for `changes`."""
    return primitive_of(node).emit(operands, node.attrs | changes)[0]


def spread(x: Value, shape: Shape) -> Value:
    """x, broadcast to a shape of its rank where it has another."""
    return x if x.shape == shape else p.broadcast(x, shape=shape)


def filled(number: float, declared: TensorType) -> Value:
    """A tensor that holds one number everywhere, and stores it once."""
    one = p.reshape(p.scalar(number, declared.dtype), shape=(1,) * len(declared.shape))
    return spread(one, declared.shape)


def without_ones(shape: Shape) -> Shape:
    """The sizes that are not literally 1."""
    return tuple(size for size in shape if size != 1)
