"""What a graph holds only as built, in GE's terms. Typing it turns all of this into types, values and order.

As built, inputs and outputs are nodes (Data, NetOutput), nodes stand in the order of their creation, and an
attribute is a str, bytes, bool, int, float, DataType, TensorData, Graph, Undecoded, or a tuple of one of these.
Each `undecoded` field holds the part of an .air message that means nothing here, so that saving loses none of it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gecore.errors import GeError
from gecore.ir.dtypes import Array
from gecore.ir.ge_enums import DataType, Format, data_type_of, numpy_type

if TYPE_CHECKING:
    from gecore.ir.graph import Graph, Node

UNKNOWN_SIZE, UNKNOWN_RANK = -1, -2


@dataclass
class Descriptor:
    """What a user has said about the tensor at a port. The default says nothing, though it reads as a float scalar."""

    shape: tuple[int, ...] = ()
    format: Format = Format.FORMAT_ND
    data_type: DataType = DataType.DT_FLOAT
    origin_shape: tuple[int, ...] = ()
    origin_format: Format = Format.FORMAT_ND
    symbolic_shape: tuple[str, ...] | None = None
    attrs: dict[str, Any] = field(default_factory=dict)
    undecoded: bytes = b""

    @property
    def has_rank(self) -> bool:
        """False for the shape [], which GE uses both for a scalar and for a shape that nobody has set."""
        return self.symbolic_shape is not None or self.shape not in ((), (UNKNOWN_RANK,))

    @property
    def has_data_type(self) -> bool:
        is_default = self.data_type is DataType.DT_FLOAT and not self.has_rank
        return not is_default and self.data_type is not DataType.DT_UNDEFINED

    def copy(self) -> Descriptor:
        return replace(self, attrs=dict(self.attrs))


@dataclass(eq=False)
class TensorData:
    """Bytes and their description. The two need not agree until the elements are read."""

    descriptor: Descriptor = field(default_factory=Descriptor)
    data: Array = field(default_factory=lambda: np.empty(0, np.uint8))

    @staticmethod
    def of(array: Array, format: Format = Format.FORMAT_ND) -> TensorData:
        """Shares the array's memory if that is dense and in this machine's byte order."""
        array = np.asarray(array, array.dtype.newbyteorder("=") if array.dtype.byteorder == ">" else None, order="C")
        descriptor = Descriptor(array.shape, format, data_type_of(array.dtype), array.shape, format)
        return TensorData(descriptor, array.reshape(-1).view(np.uint8))

    @property
    def is_unset(self) -> bool:
        return self.data.size == 0 and 0 not in self.descriptor.shape

    @property
    def array(self) -> Array:
        """A view of the elements."""
        shape, data_type = self.descriptor.shape, self.descriptor.data_type
        dtype = numpy_type(data_type)
        if min(shape, default=0) < 0 or self.data.size != math.prod(shape) * dtype.itemsize:
            raise GeError(f"the tensor's {self.data.size} bytes are not a {data_type.name} of shape {list(shape)}")
        return self.data.view(dtype).reshape(shape)

    def copy(self) -> TensorData:
        return TensorData(self.descriptor.copy(), self.data.copy())


@dataclass(frozen=True)
class Undecoded:
    """An attribute of a kind that only GE reads, as its encoded AttrDef."""

    encoded: bytes


class EmptyList(tuple[()]):
    """An empty list that remembers what it would hold, as files record that."""

    kind: str

    @staticmethod
    def of(kind: str) -> EmptyList:
        empty = EmptyList()
        empty.kind = kind
        return empty


@dataclass(frozen=True)
class MissingSubgraph:
    """Stands where a node names a subgraph that its root does not have."""

    name: str


@dataclass
class PortNotes:
    name: str  # empty if nobody knows it; a repeated port `x` becomes x0, x1...
    descriptor: Descriptor = field(default_factory=Descriptor)


@dataclass
class NodeNotes:
    inputs: list[PortNotes] = field(default_factory=list)
    outputs: list[PortNotes] = field(default_factory=list)
    # The control edges, from both ends: sets that keep their order.
    after: dict[Node, None] = field(default_factory=dict)
    before: dict[Node, None] = field(default_factory=dict)
    undecoded: bytes = b""


@dataclass
class GraphNotes:
    attrs: dict[str, Any] = field(default_factory=dict)
    spare_subgraphs: list[Graph] = field(default_factory=list)  # that no node runs
    folder: str = ""  # of the file that it was loaded from
    weight_files: tuple[str, ...] = ()  # in that folder, from which its constants were read
    undecoded: bytes = b""
    undecoded_model: bytes = b""
