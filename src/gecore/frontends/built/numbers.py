"""A Python number takes the type of the tensor beside it. Which tensor that is depends on the port."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gecore.errors import GeError
from gecore.frontends.built.prototypes import CONSTANT_OPERATORS
from gecore.ir.built import TensorData
from gecore.ir.dtypes import Array, DType
from gecore.ir.graph import Value
from gecore.ops.shapes import Const

# On a Const that was made from Python numbers: the same numbers in 64 bits, which `value` may have rounded.
PYTHON_VALUE = "_python_value"

# Ports whose type has nothing to do with that of their operator's data, by name or as "Operator.port".
_INDEPENDENT = {
    *("axes", "axis", "dimension", "concat_dim", "split_dim", "perm", "shape", "dims", "normalized_shape"),
    *("begin", "end", "strides", "offsets", "size", "sizes", "size_splits", "input_size", "multiples", "paddings"),
    *("index", "indices", "depth", "k", "roi", "scales", "cond", "condition", "branch_index", "input", "args"),
    *("mask", "atten_mask", "drop_mask", "finished", "group_index", "group_list", "row_index", "logit", "prefix"),
    *("actual_seq_lengths", "actual_seq_lengths_kv", "actual_seq_qlen", "actual_seq_kvlen"),
    *("deq_scale", "pertoken_scale", "OneHot.x", "IdentityN.x", "ShapeN.x"),
    *("QuantBatchMatmulV3.scale", "QuantBatchMatmulV3.offset", "QuantBatchMatmulV3.bias"),
    *("GroupedMatmulFinalizeRouting.scale", "GroupedMatmulFinalizeRouting.bias"),
}


def follows_data(op: str, port: str) -> bool:
    """Whether numbers at this port take the type of the operator's data."""
    return _INDEPENDENT.isdisjoint({port, f"{op}.{port}"})


def python_numbers(built: Value) -> Array | None:
    """The numbers that a value was made from, unless somebody has changed the constant since."""
    node = built.producer
    if node is None or node.op not in CONSTANT_OPERATORS:
        return None
    exact, value = node.attrs.get(PYTHON_VALUE), node.attrs.get("value")
    if not isinstance(exact, TensorData) or not isinstance(value, TensorData):
        return None
    with np.errstate(all="ignore"):
        unchanged = np.array_equal(exact.array.astype(value.array.dtype), value.array, equal_nan=True)
    return exact.array if unchanged else None


def with_agreeing_types(op: str, operands: Sequence[tuple[str, Value, Value]]) -> list[Value]:
    """From each operand's port, its value as built and its typed value: the values to compute with."""
    values = [typed for _, _, typed in operands]
    peers = [i for i, (port, _, _) in enumerate(operands) if follows_data(op, port)]
    numbers = {i: found for i in peers if (found := python_numbers(operands[i][1])) is not None}
    tensors = [i for i in peers if i not in numbers]
    if numbers:
        floats = [i for i in numbers if values[i].dtype.is_float]
        dtype = values[[*tensors, *floats, *numbers][0]].dtype
        for i, array in numbers.items():
            if values[i].dtype is not dtype:
                if (converted := _converted(array, dtype, may_round=True)) is None:
                    shown = array.tolist() if array.size <= 6 else "the list"
                    port = operands[i][0]
                    raise GeError(
                        f"{shown}, given for '{port}', does not fit {dtype}, the type of the tensor beside it"
                    )
                values[i] = Const(value=converted)
    elif [port for port, _, _ in operands] == ["x1", "x2"] and values[0].dtype is not values[1].dtype:
        # GE runs graphs that add an int64 constant to a float tensor.
        for i in (1, 0):
            source, constant = operands[i][1].producer, values[i].constant
            if source and source.op in CONSTANT_OPERATORS and constant is not None and values[1 - i].constant is None:
                converted = _converted(constant, values[1 - i].dtype, may_round=False)
                values[i] = values[i] if converted is None else Const(value=converted)
    return values


def _converted(array: Array, dtype: DType, may_round: bool) -> Array | None:
    with np.errstate(all="ignore"):
        converted = array.astype(dtype.numpy)
        is_exact = np.array_equal(converted, array) and np.array_equal(converted.astype(array.dtype), array)
    return converted if is_exact or (may_round and dtype.is_float) else None
