"""The builder, and the scopes that give attributes and control edges to all nodes made inside them."""

from __future__ import annotations

import enum
import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ge._arguments import Uncopyable, checked, integer, items, list_of, sizes
from ge.es.tensor_holder import TensorHolder
from ge.graph import DataType, Format, Graph, Tensor
from ge.graph._attributes import set_in, stored
from gecore.errors import GeError
from gecore.frontends.built import editing
from gecore.frontends.built.prototypes import prototype_of
from gecore.ir import graph as ir
from gecore.ir.built import Descriptor
from gecore.ir.dtypes import Array

__all__ = ["GraphBuilder", "InputType", "TensorHolder", "attr_scope", "control_dependency_scope"]


class InputType(enum.Enum):
    DATA = "Data"
    REF_DATA = "RefData"  # operators may write it in place
    AIPP_DATA = "AippData"
    ANY_DATA = "AnyData"


class _Scopes(threading.local):
    def __init__(self) -> None:
        self.attrs: dict[str, Any] = {}
        self.controls: list[TensorHolder] = []


_scopes = _Scopes()


@contextmanager
def attr_scope(attr_maps: Mapping[str, object]) -> Iterator[None]:
    """Sets these attributes on each node that this thread makes inside. An inner scope's value wins."""
    if not isinstance(attr_maps, Mapping):
        raise TypeError(f"attr_maps must be a dict, not {type(attr_maps).__name__}")
    outer = _scopes.attrs
    _scopes.attrs = outer | {checked(key, str, "each key of attr_maps"): stored(x) for key, x in attr_maps.items()}
    try:
        yield
    finally:
        _scopes.attrs = outer


@contextmanager
def control_dependency_scope(tensors: Sequence[TensorHolder]) -> Iterator[None]:
    """Each node that this thread makes inside runs after the nodes of these tensors, if it is in their graph."""
    outer = _scopes.controls
    _scopes.controls = outer + list_of(tensors, TensorHolder, "tensors")
    try:
        yield
    finally:
        _scopes.controls = outer


class GraphBuilder(Uncopyable):
    """Builds one graph. It infers and checks no types: that happens when the graph is compiled."""

    def __init__(self, name: str | None = None) -> None:
        self._graph = ir.Graph(("" if name is None else checked(name, str, "name")) or "graph", ir.Level.BUILT)
        self._is_built = False
        self._serial = 0
        self._names: set[str] = set()
        self._inputs: set[int] = set()
        self._outputs: dict[int, ir.Value] = {}

    @property
    def name(self) -> str:
        return self._graph.name

    def create_input(
        self,
        index: int,
        *,
        name: str | None = None,
        type_str: InputType = InputType.DATA,
        data_type: DataType = DataType.DT_FLOAT,
        format: Format = Format.FORMAT_ND,
        shape: Sequence[int] | None = None,
    ) -> TensorHolder:
        """Without a shape, a session gives the input that of the tensor that it is fed. -1 is any size."""
        self._check_open()
        op, dims = checked(type_str, InputType, "type_str").value, () if shape is None else sizes(shape)
        format, data_type = checked(format, Format, "format"), checked(data_type, DataType, "data_type")
        name = None if name is None else checked(name, str, "name")
        if (index := integer(index, "index")) < 0 or index in self._inputs:
            raise GeError(f"the input index {index} is {'negative' if index < 0 else 'already in use'}")
        node = self._add_simple(op, name or f"input_{index}", {"index": index})
        self._inputs.add(index)
        for port in (*node.notes.inputs, *node.notes.outputs):
            port.descriptor = Descriptor(dims, format, data_type, dims, format)
        return TensorHolder._of(self, node)

    def create_inputs(self, num: int, start_index: int = 0) -> list[TensorHolder]:
        if integer(num, "num") <= 0 or integer(start_index, "start_index") < 0:
            raise TypeError(f"num must be positive and start_index not negative, unlike {num} and {start_index}")
        return [self.create_input(index) for index in range(start_index, start_index + num)]

    def create_variable(self, index: int, name: str, value: Tensor | Array | None = None) -> TensorHolder:
        """State that a session keeps under this name. It starts as `value`, or else as zeros."""
        attrs: dict[str, Any] = {"index": integer(index, "index")}
        if value is not None:
            attrs["value"] = _as_tensor(value)._tensor.copy()
        node = self._add_simple("Variable", checked(name, str, "name"), attrs)
        if value is not None:
            node.notes.outputs[0].descriptor = attrs["value"].descriptor.copy()
        return TensorHolder._of(self, node)

    def create_const(self, value: Tensor | Array | np.generic) -> TensorHolder:
        """A constant of any type, with a copy of the data."""
        tensor = _as_tensor(value)._tensor.copy()
        node = self._add_simple("Const", None, {"value": tensor})
        node.notes.outputs[0].descriptor = tensor.descriptor.copy()
        return TensorHolder._of(self, node)

    def create_const_int64(self, value: int | Sequence[int], shape: Sequence[int] | None = None) -> TensorHolder:
        return self.create_const(_array_of(value, np.int64, shape))

    def create_const_int32(self, value: int | Sequence[int], shape: Sequence[int] | None = None) -> TensorHolder:
        return self.create_const(_array_of(value, np.int32, shape))

    def create_const_uint64(self, value: int | Sequence[int], shape: Sequence[int] | None = None) -> TensorHolder:
        return self.create_const(_array_of(value, np.uint64, shape))

    def create_const_uint32(self, value: int | Sequence[int], shape: Sequence[int] | None = None) -> TensorHolder:
        return self.create_const(_array_of(value, np.uint32, shape))

    def create_const_float(self, value: float | Sequence[float], shape: Sequence[int] | None = None) -> TensorHolder:
        return self.create_const(_array_of(value, np.float32, shape))

    def create_scalar_int64(self, value: int) -> TensorHolder:
        return self.create_const(_array_of([value], np.int64, ()))

    def create_scalar_int32(self, value: int) -> TensorHolder:
        return self.create_const(_array_of([value], np.int32, ()))

    def create_scalar_uint64(self, value: int) -> TensorHolder:
        return self.create_const(_array_of([value], np.uint64, ()))

    def create_scalar_uint32(self, value: int) -> TensorHolder:
        return self.create_const(_array_of([value], np.uint32, ()))

    def create_scalar_float(self, value: float) -> TensorHolder:
        return self.create_const(_array_of([value], np.float32, ()))

    def create_vector_int64(self, value: Sequence[int]) -> TensorHolder:
        return self.create_const(_array_of(items(value, "value"), np.int64, None))

    def set_graph_attr_int64(self, attr_name: str, value: int) -> None:
        set_in(self._graph_attrs(), attr_name, integer(value, "value"))

    def set_graph_attr_string(self, attr_name: str, value: str) -> None:
        set_in(self._graph_attrs(), attr_name, checked(value, str, "value"))

    def set_graph_attr_bool(self, attr_name: str, value: bool) -> None:
        set_in(self._graph_attrs(), attr_name, checked(value, bool, "value"))

    def set_node_attr_int64(self, tensor: TensorHolder, attr_name: str, value: int) -> None:
        set_in(self._own(tensor)._node.attrs, attr_name, integer(value, "value"))

    def set_node_attr_string(self, tensor: TensorHolder, attr_name: str, value: str) -> None:
        set_in(self._own(tensor)._node.attrs, attr_name, checked(value, str, "value"))

    def set_node_attr_bool(self, tensor: TensorHolder, attr_name: str, value: bool) -> None:
        set_in(self._own(tensor)._node.attrs, attr_name, checked(value, bool, "value"))

    def set_tensor_attr_int64(self, tensor: TensorHolder, attr_name: str, value: int) -> None:
        set_in(self._own(tensor)._descriptor().attrs, attr_name, integer(value, "value"))

    def set_tensor_attr_string(self, tensor: TensorHolder, attr_name: str, value: str) -> None:
        set_in(self._own(tensor)._descriptor().attrs, attr_name, checked(value, str, "value"))

    def set_tensor_attr_bool(self, tensor: TensorHolder, attr_name: str, value: bool) -> None:
        set_in(self._own(tensor)._descriptor().attrs, attr_name, checked(value, bool, "value"))

    def add_control_dependency(self, dst_tensor: TensorHolder, src_tensors: Sequence[TensorHolder]) -> None:
        """The node of `dst_tensor` runs after those of `src_tensors`."""
        then = self._own(dst_tensor)
        for first in list(map(self._own, items(src_tensors, "src_tensors"))):
            editing.add_control_edge(first._node, then._node)

    def set_graph_output(self, tensor: TensorHolder, output_index: int) -> None:
        value = self._own(tensor)._value()
        if (index := integer(output_index, "output_index")) < 0 or index in self._outputs:
            raise GeError(f"the output index {index} is {'negative' if index < 0 else 'already in use'}")
        self._outputs[index] = value

    def build_and_reset(self, outputs: Sequence[TensorHolder] | None = None) -> Graph:
        """The graph, in which item i of `outputs` is output i. The builder cannot be used afterwards."""
        self._check_open()
        given = {
            i: self._own(each)._value() for i, each in enumerate([] if outputs is None else items(outputs, "outputs"))
        }
        if again := given.keys() & self._outputs.keys():
            raise GeError(f"the output index {min(again)} is already in use")
        values = self._outputs | given
        for role, indexes in (("input", sorted(self._inputs)), ("output", sorted(values))):
            if indexes != list(range(len(indexes))):
                raise GeError(f"the {role} indexes of '{self.name}' must run from 0 without gaps, but are {indexes}")
        editing.check_subgraph_names(editing.all_subgraphs(self._graph))
        editing.set_outputs(self._graph, [values[index] for index in sorted(values)])
        self._is_built = True
        return Graph._of(self._graph)

    def _check_open(self) -> None:
        if self._is_built:
            raise GeError(f"the graph '{self.name}' has been built: a GraphBuilder serves only once")

    def _graph_attrs(self) -> dict[str, Any]:
        self._check_open()
        return self._graph.notes.attrs

    def _own(self, tensor: object) -> TensorHolder:
        holder = checked(tensor, TensorHolder, "a tensor")
        self._check_open()
        if holder._builder is not self:
            raise ValueError(f"'{holder.name}' belongs to the builder of '{holder._builder.name}', not to this one")
        return holder

    def _add_simple(self, op: str, name: str | None, attrs: Mapping[str, Any]) -> ir.Node:
        prototype = prototype_of(op)
        assert prototype is not None
        node = prototype.new_node(name or "")
        node.attrs.update(attrs)
        return self._add(node)

    def _add(self, node: ir.Node) -> ir.Node:
        """Name a node if it has no name, apply the scopes, and put it into the graph."""
        self._check_open()
        if node.name in self._names:
            raise GeError(f"the graph '{self.name}' already has a node named '{node.name}'")
        while not node.name or node.name in self._names:
            node.name, self._serial = f"{node.op}_{self._serial}", self._serial + 1
        self._names.add(node.name)
        node.attrs = _scopes.attrs | node.attrs
        for first in _scopes.controls:
            if first._builder is self:
                editing.add_control_edge(first._node, node)
        return self._graph.insert(node)


def _as_tensor(value: Tensor | Array | np.generic) -> Tensor:
    return value if isinstance(value, Tensor) else Tensor.from_numpy(value)


def _array_of(value: object, dtype: type[np.generic], shape: Sequence[int] | None) -> Array:
    is_list = isinstance(value, list | tuple | range | np.ndarray)
    flat: list[Any] = (
        list(value.flat) if isinstance(value, np.ndarray) else items(value, "value") if is_list else [value]
    )
    if dtype is np.float32:
        if not all(isinstance(item, int | float | np.integer | np.floating) for item in flat):
            raise TypeError("value must be a number or a flat list of numbers")
    else:
        flat = [integer(item, "each value") for item in flat]
    dims = (
        sizes(shape)
        if shape is not None
        else np.shape(value)
        if isinstance(value, np.ndarray)
        else (len(flat),) * is_list
    )
    if math.prod(dims) != len(flat) or min(dims, default=0) < 0:
        raise ValueError(f"the shape {list(dims)} does not have the {len(flat)} elements of value")
    try:
        with np.errstate(over="ignore"):
            return np.array(flat, dtype).reshape(dims)
    except OverflowError as error:
        raise ValueError(f"value does not fit {np.dtype(dtype)}: {error}") from None
