"""Random tensors in an exported model, which has no PyTorch to draw them. They are new in each run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gecore.frontends.torch.converters.operands import as_tensor, computing_type
from gecore.frontends.torch.registry import aten
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim
from gecore.ops import primitives as p
from gecore.ops.arrays import cast
from gecore.ops.known import tensor_of
from gecore.ops.onnx.random import RandomNormal, RandomUniform


def _unit(shape: Sequence[Dim], dtype: DType = DType.F32) -> Value:
    """Uniform from 0 up to but without 1, also after rounding to 16 bits."""
    numbers = RandomUniform(tensor_of(shape), dtype=computing_type(dtype))
    steps = {DType.F16: 2**11, DType.BF16: 2**8}.get(dtype)
    return p.floor(numbers * steps) / steps if steps else numbers


@aten("rand.default")
def _rand(shape: Sequence[Dim], *, dtype: DType) -> Value:
    return _unit(shape, dtype)


@aten("randn.default")
def _randn(shape: Sequence[Dim], *, dtype: DType) -> Value:
    return RandomNormal(tensor_of(shape), dtype=dtype)


aten("rand_like")(lambda x, *, dtype: _rand(x.shape, dtype=dtype))
aten("randn_like")(lambda x, *, dtype: _randn(x.shape, dtype=dtype))


@aten("randint.default randint.low")
def _randint(*bounds_and_shape: Any) -> Value:
    *bounds, shape = bounds_and_shape
    low, high = (0, *bounds)[-2:]
    fine = _unit(shape, DType.F64) + _unit(shape, DType.F64) * 2.0**-24  # each has 24 random bits
    return cast(fine * as_tensor(high - low, DType.F64), DType.I64) + low


aten("randint_like.default randint_like.low_dtype")(lambda x, *bounds: _randint(*bounds, x.shape))


@aten("randperm.default")
def _randperm(count: Dim) -> Value:
    return p.argsort(_randint(2**48, [count]), axis=0, descending=False)


@aten("bernoulli.p")
def _bernoulli(x: Value, chance: float) -> Value:
    return _unit(x.shape) < chance


@aten("uniform")
def _uniform(x: Value, low: float, high: float) -> Value:
    return _unit(x.shape, x.dtype) * (high - low) + low


@aten("normal_functional")
def _normal(x: Value, centre: float, deviation: float) -> Value:
    return RandomNormal(tensor_of(x.shape), dtype=x.dtype, mean=centre, scale=deviation)


@aten("exponential")
def _exponential(x: Value, rate: float) -> Value:
    return p.log1p(-_unit(x.shape) * (1 - 2.0**-24) - 2.0**-25) / -rate  # never exactly 0
