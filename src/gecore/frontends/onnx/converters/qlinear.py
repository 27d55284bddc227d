"""Converters of the com.microsoft operators that ONNX Runtime's quantisation tool emits.

QGemm sums in integers. Each of the others is its float operator between dequantising and quantising, which fuse
with it into one kernel.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from gecore.errors import GeError
from gecore.frontends.onnx.converters.elementwise import cast
from gecore.frontends.onnx.converters.quantisation import dequantize, quantize
from gecore.frontends.onnx.registry import converts
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ops import activations
from gecore.ops.arithmetic import Add, Mul, Muls, SelectV2
from gecore.ops.arrays import axis_of, check_rank
from gecore.ops.onnx import quantisation as ops
from gecore.ops.onnx import windows
from gecore.ops.reductions import ReduceMeanD
from gecore.ops.shapes import TransposeD
from gecore.ops.slicing import ConcatD


def _converts(op_type: str) -> Callable[[Callable[..., Value]], object]:
    """As `converts`. onnx has no schemas of these operators, so the function's signature says what a node needs."""

    def register(function: Callable[..., Value]) -> object:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def checked(*inputs: Value | None, **attributes: Any) -> Value:
            given = signature.bind_partial(*inputs, **attributes).arguments
            for name, parameter in signature.parameters.items():
                is_missing = name not in given or (given[name] is None and parameter.annotation == "Value")
                if is_missing and parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD:
                    role = "attribute" if parameter.kind is parameter.KEYWORD_ONLY else "input"
                    raise GeError(f"it needs the {role} '{name}'")
            return function(*inputs, **attributes)

        return converts(op_type, domain="com.microsoft")(checked)

    return register


# The tool takes these for the types that ONNX's own did not yet have at a model's opset.
_converts("QuantizeLinear")(quantize)
_converts("DequantizeLinear")(dequantize)


def _floats(x: Value, scale: Value, zero_point: Value | None) -> Value:
    return ops.DequantizeLinear(x, scale, zero_point, dtype=DType.F32)


def _quantised(y: Value, scale: Value, zero_point: Value | None, like: Value) -> Value:
    return ops.QuantizeLinear(y, scale, zero_point, dtype=(zero_point or like).dtype)


def _binary(name: str, combine: Callable[[Value, Value], Value]) -> None:
    @_converts(name)
    def convert(
        a: Value,
        a_scale: Value,
        a_zero: Value | None,
        b: Value,
        b_scale: Value,
        b_zero: Value | None,
        y_scale: Value,
        y_zero: Value | None = None,
    ) -> Value:
        return _quantised(combine(_floats(a, a_scale, a_zero), _floats(b, b_scale, b_zero)), y_scale, y_zero, a)


_binary("QLinearAdd", Add)
_binary("QLinearMul", Mul)


@_converts("QLinearSigmoid")
def _sigmoid(x: Value, x_scale: Value, x_zero: Value | None, y_scale: Value, y_zero: Value | None = None) -> Value:
    return _quantised(activations.Sigmoid(_floats(x, x_scale, x_zero)), y_scale, y_zero, x)


@_converts("QLinearLeakyRelu")
def _leaky_relu(
    x: Value, x_scale: Value, x_zero: Value | None, y_scale: Value, y_zero: Value | None = None, *, alpha: float = 0.01
) -> Value:
    return _quantised(activations.LeakyRelu(_floats(x, x_scale, x_zero), negative_slope=alpha), y_scale, y_zero, x)


@_converts("QLinearSoftmax")
def _softmax(
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
    *,
    axis: int = -1,
    opset: int = 13,
) -> Value:
    axes = [axis] if opset >= 13 else list(range(axis_of(axis, x.rank), x.rank))
    return _quantised(activations.SoftmaxV2(_floats(x, x_scale, x_zero), axes=axes), y_scale, y_zero, x)


@_converts("QLinearGlobalAveragePool")
def _global_average_pool(
    x: Value, x_scale: Value, x_zero: Value, y_scale: Value, y_zero: Value, *, channels_last: int = 0
) -> Value:
    check_rank(x, "the input", 3)
    spatial = list(range(1, x.rank - 1) if channels_last else range(2, x.rank))
    return _quantised(ReduceMeanD(_floats(x, x_scale, x_zero), axes=spatial, keep_dims=True), y_scale, y_zero, x)


@_converts("QLinearAveragePool")
def _average_pool(
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
    *,
    channels_last: int = 0,
    **attributes: Any,
) -> Value:
    floats = _floats(x, x_scale, x_zero)
    if channels_last:
        floats = TransposeD(floats, perm=[0, x.rank - 1, *range(1, x.rank - 1)])
    y = windows.AveragePool(floats, **attributes)
    return _quantised(TransposeD(y, perm=[0, *range(2, x.rank), 1]) if channels_last else y, y_scale, y_zero, x)


@_converts("QLinearConcat")
def _concat(y_scale: Value, y_zero: Value, *triples: Value, axis: int) -> Value:
    if len(triples) % 3 or not all(triples):
        raise GeError("each part needs three inputs: its values, its scale and its zero point")
    starts = range(0, len(triples), 3)
    parts = [_quantised(_floats(*triples[start : start + 3]), y_scale, y_zero, triples[0]) for start in starts]
    return ConcatD(parts, concat_dim=axis, N=len(parts)) if parts[1:] else parts[0]


@_converts("QLinearWhere")
def _where(
    condition: Value,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    y_scale: Value,
    y_zero: Value,
) -> Value:
    return _quantised(SelectV2(condition, _floats(a, a_scale, a_zero), _floats(b, b_scale, b_zero)), y_scale, y_zero, a)


@_converts("QGemm")
def _gemm(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    bias: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    check_rank(a, "A", 2, 2)
    check_rank(b, "B", 2, 2)
    a, b = (TransposeD(x, perm=[1, 0]) if swapped else x for x, swapped in ((a, transA), (b, transB)))
    sums = ops.MatMulInteger(a, b, a_zero, b_zero)
    y = Mul(cast(Add(sums, bias) if bias else sums, DType.F32), Muls(Mul(a_scale, b_scale), value=alpha))
    return _quantised(y, y_scale, y_zero, a) if y_scale else y
