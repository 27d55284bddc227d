"""The primitive whose code a user writes, in the language of a back end."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.types import Shape, TensorType
from gecore.ops.declaration import Primitive, require


class Code:
    """A kernel with its attributes filled in. No two are alike, since nothing here can look inside."""

    def __init__(self, name: str, write: Callable[..., None], reference: Callable[..., Any] | None) -> None:
        """`write` takes the back end's writer and the operands. `reference` computes the same from arrays."""
        self.name, self.write, self.reference = name, write, reference

    def __repr__(self) -> str:
        return f"<the kernel {self.name}>"


def _kernel(
    operands: Sequence[Value], *, code: Code, dtypes: Sequence[DType], shapes: Sequence[Shape]
) -> list[TensorType]:
    """What the code writes. It finds each operand and result dense and row-major."""
    for size in (size for shape in shapes for size in shape):
        require(0, "<=", size, "a size cannot be negative")
    return [TensorType(dtype, tuple(shape)) for dtype, shape in zip(dtypes, shapes, strict=True)]


kernel: Primitive[..., tuple[Value, ...]] = Primitive("kernel", _kernel, outputs="y*")
kernel.varies = True  # so that the code runs, and never its reference
