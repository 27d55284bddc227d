"""The types of values."""

from __future__ import annotations

from dataclasses import dataclass

from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Dim, Symbol, product, symbols_of

Shape = tuple[Dim, ...]


@dataclass(frozen=True, slots=True)
class TensorType:
    """An element type and a shape. The rank is always known; a dimension may be symbolic."""

    dtype: DType
    shape: Shape

    @property
    def size(self) -> Dim:
        """The number of elements."""
        return product(self.shape)

    @property
    def symbols(self) -> frozenset[Symbol]:
        """The symbols in the shape."""
        return frozenset().union(*map(symbols_of, self.shape))

    def __str__(self) -> str:
        return f"{self.dtype.value}{show_shape(self.shape)}"


def show_shape(shape: Shape) -> str:
    """A shape as messages and the text form write it."""
    return f"[{', '.join(map(str, shape))}]"
