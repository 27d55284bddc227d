"""Lowering float32 operators to 16 bits, for a user who asks for it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import ml_dtypes
import numpy as np

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Graph, Node, Value
from gecore.ir.types import TensorType
from gecore.ops.arithmetic import Cast
from gecore.ops.declaration import OPERATORS, Builder
from gecore.ops.inference import infer
from gecore.ops.shapes import Const

# These lists hold operators' names without their domain.
MATRIX_OPERATORS = frozenset(
    {"BatchMatMul", "BatchMatMulV2", "Conv", "Conv2D", "Conv2DTranspose", "Conv3D", "ConvTranspose"}
    | {"DepthwiseConv2D", "Einsum", "MatMul", "MatMulV2"}
)
# Their results overflow 16 bits, or gather rounding errors.
SENSITIVE_OPERATORS = frozenset(
    {"Cumsum", "Exp", "Expm1", "GroupNorm", "InstanceNorm", "LayerNorm", "Log", "Log1p", "LogSoftmaxV2", "Pow"}
    | {"ReduceL2", "ReduceLogSumExp", "ReduceMean", "ReduceProd", "ReduceSum", "RmsNorm", "SoftmaxV2", "Square"}
)
# Their floats are sizes, places, scales or bits, which rounding would turn into something else.
_EXACT_OPERATORS = frozenset(
    {"Bitcast", "Cast", "DequantizeLinear", "DynamicQuantizeLinear", "GridSample", "NonMaxSuppression"}
    | {"QuantizeLinear", "Range", "Resize", "RoiAlign"}
    | {"HcomSend"}  # whose receiver has declared a type
)


@dataclass(frozen=True)
class Lowering:
    """Which operators compute in 16 bits."""

    dtype: DType
    # What happens to operators on neither list: all are lowered, none, or those that read a lowered result.
    others: Literal["all", "none", "follow"]
    white: frozenset[str] = MATRIX_OPERATORS
    black: frozenset[str] = frozenset()
    kept_nodes: frozenset[str] = frozenset()
    wide_results: bool = False  # only the operands are rounded
    clip_weights: bool = True  # a finite constant stays finite


def lower_precision(graph: Graph, lowering: Lowering) -> None:
    """Edit a typed graph in place. Its inputs and outputs keep their types, and subgraphs stay as they are.

    Each lowered node gets casts around it. Those between two lowered nodes cancel when the graph is optimised.
    """
    lowered: set[Value] = set()
    from_sizes: set[Value] = set()  # exporters compute shapes in floats, which must stay exact
    for node in list(graph):
        kind = node.op.rpartition("::")[2]
        if kind in ("Shape", "Size") or all(x.known is not None or x in from_sizes for x in node.operands):
            from_sizes.update(node.outputs)
        elif _is_chosen(node, kind, lowering, lowered):
            lowered.update(_lower(graph, node, lowering))


def _is_chosen(node: Node, kind: str, lowering: Lowering, lowered: set[Value]) -> bool:
    if node.subgraphs or node.is_primitive or kind in _EXACT_OPERATORS or OPERATORS[node.op].keeps_types:
        return False
    if kind in lowering.black or node.name in lowering.kept_nodes:
        return False
    follows = lowering.others == "follow" and not lowered.isdisjoint(node.operands)
    return kind in lowering.white or lowering.others == "all" or follows


def _lower(graph: Graph, node: Node, lowering: Lowering) -> list[Value]:
    """Lower one node, and give the float32 values that now stand for its results."""
    wide = {port: x for port, x in enumerate(node.inputs) if x is not None and x.dtype is DType.F32}
    with Builder(graph, node, node.name).active():
        for port, x in wide.items():
            narrow = _narrowed(x, lowering)
            node.set_input(port, Cast(narrow, dst_type=DType.F32) if lowering.wide_results else narrow)
    try:
        results, _ = infer(node, graph)
    except GeError:  # the operator has no 16-bit form
        for port, x in wide.items():
            node.set_input(port, x)
        return []
    widened = []
    with Builder(graph, node.next, node.name).active():
        for y, result in zip(node.outputs, results):
            if result.dtype is not y.dtype:
                readers, dtype = list(y.uses), y.dtype
                y.declared = TensorType(result.dtype, y.shape)
                widened.append(Cast(y, dst_type=dtype))
                for reader, port in readers:
                    reader.set_input(port, widened[-1])
    return widened


def _narrowed(x: Value, lowering: Lowering) -> Value:
    if x.constant is None or not lowering.clip_weights:
        return Cast(x, dst_type=lowering.dtype)
    largest = float(ml_dtypes.finfo(lowering.dtype.numpy).max)  # type: ignore[no-untyped-call]
    clipped = np.where(np.isinf(x.constant), x.constant, np.clip(x.constant, -largest, largest))
    return Const(value=clipped.astype(lowering.dtype.numpy))
