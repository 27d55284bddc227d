"""An output of a node that is being built."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from ge._arguments import checked, items, sizes
from ge.graph import DataType, Format, Node
from gecore.errors import GeError
from gecore.frontends.built.shapes import parse_size
from gecore.ir import graph as ir
from gecore.ir.built import Descriptor

if TYPE_CHECKING:
    from ge.es.graph_builder import GraphBuilder
    from ge.es.tensor_like import TensorLike


class TensorHolder:
    """Comes from a builder or an operator function. `+ - * /` add the nodes Add, Sub, Mul and Div."""

    __array_ufunc__ = None  # so that `array * holder` comes here
    _builder: GraphBuilder
    _node: ir.Node
    _port: int

    def __init__(self) -> None:
        raise RuntimeError("a TensorHolder comes from a GraphBuilder or from an operator function")

    @staticmethod
    def _of(builder: GraphBuilder, node: ir.Node, port: int = 0) -> TensorHolder:
        holder = TensorHolder.__new__(TensorHolder)
        holder._builder, holder._node, holder._port = builder, node, port
        return holder

    @property
    def name(self) -> str:
        """The name of the node that gives the tensor."""
        return self._node.name

    def get_owner_builder(self) -> GraphBuilder:
        return self._builder

    def _get_node_snapshot(self) -> Node:
        """The live node. GE's samples edit descriptions through this, in spite of its name."""
        return Node._of(self._node)

    def _value(self) -> ir.Value:
        if not self._node.outputs:
            raise GeError(f"'{self.name}' has no output: it serves only control edges and node attributes")
        return self._node.outputs[self._port]

    def _descriptor(self) -> Descriptor:
        self._builder._check_open()
        self._value()
        return self._node.notes.outputs[self._port].descriptor

    def set_data_type(self, data_type: DataType) -> Self:
        self._descriptor().data_type = checked(data_type, DataType, "data_type")
        return self

    def set_format(self, format: Format) -> Self:
        descriptor = self._descriptor()
        descriptor.format = descriptor.origin_format = checked(format, Format, "format")
        return self

    def set_shape(self, shape: Sequence[int]) -> Self:
        descriptor = self._descriptor()
        descriptor.shape = descriptor.origin_shape = sizes(shape)
        return self

    def set_origin_symbol_shape(self, shape: Sequence[int | str]) -> Self:
        """For each axis an integer, a name, or an expression with + - * //, as in ["batch", "2 * n", 64].

        A name is the same size throughout the graph. The entries decide the rank, and the numeric shape stays.
        """
        entries = items(shape, "shape")
        for entry in entries:
            if not isinstance(entry, str | int | np.integer) or isinstance(entry, bool):
                raise TypeError(f"each entry of a symbolic shape must be a str or an int, not {type(entry).__name__}")
            try:
                parse_size(str(entry))
            except GeError as error:
                raise ValueError(f"in the symbolic shape of '{self.name}': {error}") from None
        self._descriptor().symbolic_shape = tuple(map(str, entries))
        return self

    def _binary(self, op: str, x1: TensorLike, x2: TensorLike) -> TensorHolder:
        from ge.es import all as functions  # which are built on this class

        result: TensorHolder = getattr(functions, op)(x1, x2)
        return result

    def add(self, other: TensorLike) -> TensorHolder:
        return self._binary("Add", self, other)

    def sub(self, other: TensorLike) -> TensorHolder:
        return self._binary("Sub", self, other)

    def mul(self, other: TensorLike) -> TensorHolder:
        return self._binary("Mul", self, other)

    def div(self, other: TensorLike) -> TensorHolder:
        return self._binary("Div", self, other)

    __add__, __sub__, __mul__, __truediv__ = add, sub, mul, div
    __radd__, __rmul__ = add, mul  # GE puts the tensor first, and patterns of passes depend on that

    def __rsub__(self, other: TensorLike) -> TensorHolder:
        return self._binary("Sub", other, self)

    def __rtruediv__(self, other: TensorLike) -> TensorHolder:
        return self._binary("Div", other, self)
