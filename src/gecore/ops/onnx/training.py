"""The optimisers of the domain ai.onnx.preview.training, each for one tensor. R is the rate, and T counts the steps."""

from __future__ import annotations

from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ops import primitives as p
from gecore.ops.arrays import cast, check_choice, scalar_of
from gecore.ops.declaration import operator


def _rate_and_step(rate: Value, step: Value) -> tuple[Value, Value]:
    return cast(scalar_of(rate, "R"), DType.F64), cast(scalar_of(step, "T"), DType.F64)


@operator("X_new H_new", domain="onnx")
def Adagrad(
    R: Value, T: Value, X: Value, G: Value, H: Value, *, decay_factor: float, epsilon: float, norm_coefficient: float
) -> tuple[Value, Value]:
    """One step against the gradient G, scaled by the root of H, the sum of its squares."""
    rate, step = _rate_and_step(R, T)
    gradient = norm_coefficient * X + G
    squares = H + gradient * gradient
    return X - cast(rate / (1 + step * decay_factor), X.dtype) * gradient / (p.sqrt(squares) + epsilon), squares


@operator("X_new V_new", domain="onnx")
def Momentum(
    R: Value, T: Value, X: Value, G: Value, V: Value, *, alpha: float, beta: float, mode: str, norm_coefficient: float
) -> tuple[Value, Value]:
    """One step against V, a decaying sum of the gradients G."""
    check_choice("mode", mode, ("standard", "nesterov"))
    rate, step = _rate_and_step(R, T)
    gradient = norm_coefficient * X + G
    velocity = alpha * V + p.select(step > 0, beta * gradient, gradient)
    return X - cast(rate, X.dtype) * (velocity if mode == "standard" else gradient + alpha * velocity), velocity


@operator("X_new V_new H_new", domain="onnx")
def Adam(
    R: Value,
    T: Value,
    X: Value,
    G: Value,
    V: Value,
    H: Value,
    *,
    alpha: float,
    beta: float,
    epsilon: float,
    norm_coefficient: float,
    norm_coefficient_post: float,
) -> tuple[Value, Value, Value]:
    """One step against V, the running mean of the gradients G, scaled by the root of H, that of their squares."""
    rate, step = _rate_and_step(R, T)
    gradient = norm_coefficient * X + G
    mean, squares = alpha * V + (1 - alpha) * gradient, beta * H + (1 - beta) * gradient * gradient
    unbiased = p.select(step > 0, rate * p.sqrt(1 - p.pow_(beta, step)) / (1 - p.pow_(alpha, step)), rate)
    moved = X - cast(unbiased, X.dtype) * mean / (p.sqrt(squares) + epsilon)
    return (1 - norm_coefficient_post) * moved, mean, squares
