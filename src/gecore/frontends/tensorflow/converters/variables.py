"""Converters of the operators that read and write variables, of both generations."""

from __future__ import annotations

from collections.abc import Callable

from gecore.frontends.tensorflow.items import Item, Unsupported, Variable
from gecore.frontends.tensorflow.registry import Site, constant, converts
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ops import arithmetic, indexing, shapes
from gecore.ops.onnx.indexing import ScatterND
from gecore.ops.slicing import ConcatD, Slice
from gecore.ops.tensorflow.arrays import TensorStridedSliceUpdate


def _value(variable: Item, site: Site) -> Value:
    """Freezing leaves a constant in the place of a variable, and not always other operators in those of its readers."""
    return site.scope.as_kind(site.scope.read(variable) if isinstance(variable, Variable) else variable, Value)


@converts("VarHandleOp", reference=False)
@converts("VariableV2", reference=True)
def _handle(*, reference: bool, site: Site) -> Variable:
    return Variable(site.node.name, reference)


@converts("ReadVariableOp")
def _read(variable: Item, *, site: Site) -> Value:
    return _value(variable, site)


@converts("VarIsInitializedOp", "IsVariableInitialized")
def _is_initialised(variable: Item, *, site: Site) -> Value:
    return constant(not isinstance(variable, Variable) or variable.name in site.scope.stored, bool)


@converts("VariableShape")
def _shape(variable: Item, *, out_type: DType = DType.I32, site: Site) -> Value:
    return shapes.Shape(_value(variable, site), dtype=out_type)


@converts("ResourceGather")
def _gather(variable: Item, indices: Value, *, batch_dims: int = 0, site: Site) -> Value:
    return indexing.Gather(_value(variable, site), indices, batch_dims=batch_dims)


@converts("ResourceGatherNd")
def _gather_nd(variable: Item, indices: Value, *, site: Site) -> Value:
    return indexing.GatherNd(_value(variable, site), indices)


def _stored(variable: Item, new: Value, site: Site) -> Value:
    """A write to a variable that has been frozen is a leftover of training, and changes nothing."""
    if isinstance(variable, Variable):
        site.scope.write(variable, new)
    return new


@converts("AssignVariableOp", "Assign", writes=True, combine=lambda old, new: new)
@converts("AssignAddVariableOp", "AssignAdd", writes=True, combine=arithmetic.Add)
@converts("AssignSubVariableOp", "AssignSub", writes=True, combine=arithmetic.Sub)
def _assign(variable: Item, value: Value, *, combine: Callable[[Value, Value], Value], site: Site) -> Value:
    return _stored(variable, combine(_value(variable, site), value), site)


@converts("ResourceScatterNdUpdate", "ScatterNdUpdate", writes=True, reduction="none")
@converts("ResourceScatterNdAdd", "ScatterNdAdd", writes=True, reduction="add")
@converts("ResourceScatterNdSub", "ScatterNdSub", writes=True, reduction="sub")
def _scatter_nd(variable: Item, indices: Value, updates: Value, *, reduction: str, site: Site) -> Value:
    if reduction == "sub":
        updates, reduction = arithmetic.Neg(updates), "add"
    return _stored(variable, ScatterND(_value(variable, site), indices, updates, reduction=reduction), site)


@converts("ResourceScatterUpdate", "ScatterUpdate", writes=True, reduction="none")
@converts("ResourceScatterAdd", "ScatterAdd", writes=True, reduction="add")
@converts("ResourceScatterSub", "ScatterSub", writes=True, reduction="sub")
def _scatter(variable: Item, indices: Value, updates: Value, *, reduction: str, site: Site) -> Value:
    row = Slice(shapes.Shape(_value(variable, site)), constant([1]), constant([-1]))
    updates = shapes.BroadcastTo(updates, ConcatD([shapes.Shape(indices), row], concat_dim=0))
    return _scatter_nd(variable, shapes.Unsqueeze(indices, axes=[-1]), updates, reduction=reduction, site=site)


@converts("ResourceStridedSliceAssign", "StridedSliceAssign", writes=True)
def _assign_slice(
    variable: Item,
    *others: Value,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    site: Site,
) -> Value:
    masks = dict(
        zip(TensorStridedSliceUpdate.attributes, (begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask))
    )
    return _stored(variable, TensorStridedSliceUpdate.emit([_value(variable, site), *others], masks)[0], site)


@converts("Placeholder")
def _placeholder(*, dtype: DType) -> Value:
    """One that is not fed: it is of a type that is not supported, or no input of the signature."""
    raise Unsupported("a Placeholder that is not among the inputs")
