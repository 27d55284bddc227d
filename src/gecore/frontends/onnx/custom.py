"""Nodes that users' operators stand for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from onnx import AttributeProto, GraphProto, NodeProto, TensorProto, ValueInfoProto

from gecore.errors import GeError
from gecore.frontends.onnx.containers import Item, as_tensor
from gecore.frontends.onnx.inputs import declared_dtype, declared_shape
from gecore.frontends.onnx.registry import CONVERTERS, attribute_value
from gecore.frontends.onnx.tensors import dtype_of
from gecore.ir.graph import Value
from gecore.ops.custom import CustomOperator, Described, UndeclaredOperator, custom_operator_for, custom_operators

if TYPE_CHECKING:
    from gecore.frontends.onnx.scope import Scope


def custom_operator(domain: str, op_type: str, *, by_alias_only: bool = False) -> CustomOperator | None:
    """An operator that has a converter is never a user's."""
    if (domain, op_type) in CONVERTERS:
        return None
    return custom_operator_for("onnx", f"{domain}::{op_type}" if domain else op_type, by_alias_only=by_alias_only)


def described_tensors(graph: GraphProto) -> Mapping[str, ValueInfoProto]:
    """Only an operator without a declaration needs them."""
    if not any(isinstance(each, UndeclaredOperator) for each in custom_operators()):
        return {}
    return {value.name: value for value in (*graph.value_info, *graph.output) if value.type.tensor_type.elem_type}


def convert_custom(
    operator: CustomOperator,
    node: NodeProto,
    items: Sequence[Item | None],
    attributes: Sequence[AttributeProto],
    scope: Scope,
) -> list[Value]:
    inputs = [None if x is None else as_tensor(x, f"its input {place}") for place, x in enumerate(items)]
    if isinstance(operator, UndeclaredOperator):
        return operator.apply_described(inputs, [_described(name, scope) for name in node.output])

    def converted(name: str, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(converted(name, item) for item in value)
        if isinstance(value, TensorProto):
            return scope.tensors.read(value)
        if not isinstance(value, int | float | str):
            raise GeError(f"a custom operator cannot take its attribute '{name}', which is a {type(value).__name__}")
        return dtype_of(value) if isinstance(value, int) and operator.kind_of(name) == "DType" else value

    return operator.apply(inputs, {each.name: converted(each.name, attribute_value(each)) for each in attributes})


def _described(name: str, scope: Scope) -> Described:
    if (value := None if scope.calls else scope.described.get(name)) is None:
        return None, None
    if (shape := declared_shape(value)) is None:
        return declared_dtype(value), None
    sizes = [size if isinstance(size, int) else -1 for size in shape]
    if sizes and any(old == sizes[0] for old, _ in scope.new_batches):
        sizes[0] = -1
    return declared_dtype(value), sizes
