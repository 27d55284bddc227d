"""Users' operators, for the builder and for every front end. See docs/extending.md.

    @custom_op.expansion(onnx="com.example::Swish")
    def ScaledSwish(x, *, beta=1.0):
        return x * ops.Sigmoid(x * beta)

`expansion`, `kernel` and `host` are the three forms. `register_op_impl` is GE's way to the third.
"""

from ge.custom_op import bootstrap, ops
from ge.custom_op.eager import BaseCustomOp, EagerExecuteOp, EagerOpExecutionContext
from ge.custom_op.forms import CustomOp, expansion, host, kernel
from ge.custom_op.registry import (
    OpImplDescriptor,
    call_op_impl,
    clear_registered_op_impls,
    get_registered_op_impl_by_descriptor_key,
    get_registered_op_impl_dicts,
    get_registered_op_impls,
    register_op_impl,
)
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value

__all__ = [
    "BaseCustomOp", "CustomOp", "DType", "EagerExecuteOp", "EagerOpExecutionContext", "OpImplDescriptor", "Value",
    "bootstrap", "call_op_impl", "clear_registered_op_impls", "expansion", "get_registered_op_impl_by_descriptor_key",
    "get_registered_op_impl_dicts", "get_registered_op_impls", "host", "kernel", "ops", "register_op_impl",
]  # fmt: skip
