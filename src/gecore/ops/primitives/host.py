"""The primitive that calls a Python function. `gecore.ops.host.call_host` is the way to add it."""

from __future__ import annotations

from collections.abc import Sequence

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Node, Value
from gecore.ir.symbolic import Symbol, as_symbol, symbols_of
from gecore.ir.types import Shape, TensorType
from gecore.ops.declaration import Primitive, require
from gecore.runtime.host import HostCall


def _host(
    operands: Sequence[Value],
    *,
    function: str,
    operator: str,
    dtypes: Sequence[DType],
    shapes: Sequence[Shape],
    binds: Sequence[Symbol] = (),
    options: str = "{}",
    effects: bool = False,
) -> list[TensorType]:
    """The results of the host function of this name. It decides each size that is a symbol of `binds` by itself."""
    sizes = [size for shape in shapes for size in shape]
    given = [size for size in sizes if as_symbol(size) not in binds]
    if len(dtypes) != len(shapes) or not set(binds) <= set(map(as_symbol, sizes)):
        raise GeError("each result of a host function needs a type and a shape, and each size that it decides a place")
    for size in given:
        if not symbols_of(size).isdisjoint(binds):
            raise GeError(f"the size {size} is computed from one that the host function decides")
        require(0, "<=", size, "a size cannot be negative")
    return [TensorType(dtype, tuple(shape)) for dtype, shape in zip(dtypes, shapes)]


host: Primitive[..., tuple[Value, ...]] = Primitive("host", _host, outputs="y*")
host.varies = True  # the compiler never calls the function


def host_call_of(node: Node) -> HostCall:
    """All that is needed to make a node's call, but for the tensors."""
    attrs, dtypes = node.attrs, tuple(str(value.dtype) for value in node.outputs)
    return HostCall(attrs["function"], attrs["operator"], node.name, attrs["options"], dtypes)


def wanted_shape(shape: Shape, binds: Sequence[Symbol]) -> Shape:
    """A result's shape as the function's caller is told it: with -1, -2 and so on for the sizes that it decides."""
    return tuple(-1 - binds.index(symbol) if (symbol := as_symbol(size)) in binds else size for size in shape)
