"""Operators that update a variable in place, as pure functions: the new values follow their outputs.

`use_locking` changes nothing, because the order of all reads and updates is fixed at compile time.
"""

from __future__ import annotations

from gecore.errors import GeError
from gecore.ir.graph import Value
from gecore.ops import primitives as p
from gecore.ops.arrays import broadcast_to, cast, check_rank, conform, scalar_of, widened, with_axes
from gecore.ops.declaration import operator
from gecore.ops.indexing import scatter_nd


def _check_type(x: Value, var: Value, role: str) -> None:
    if x.dtype is not var.dtype:
        raise GeError(f"{role} must have the variable's type, {var.dtype}, but is {x.dtype}")


def _like(x: Value, var: Value, role: str) -> Value:
    """x, which must have the variable's type and shape."""
    _check_type(x, var, role)
    return conform(x, var.shape, role)


def _number(x: Value, var: Value, role: str) -> Value:
    """A parameter of an optimiser, in the type in which the variable's step is computed."""
    return cast(scalar_of(x, role), widened(var).dtype)


def _scatter_rows(var: Value, indices: Value, updates: Value, reduction: str) -> Value:
    check_rank(var, "var", 1)
    _check_type(updates, var, "updates")
    if updates.rank == 0:
        updates = broadcast_to(updates, (*indices.shape, *var.shape[1:]))
    return scatter_nd(var, with_axes(indices, [indices.rank]), updates, reduction)


@operator("ref", updates="ref")
def Assign(ref: Value, value: Value, *, validate_shape: bool = True, use_locking: bool = False) -> tuple[Value, Value]:
    """ref = value. Without `validate_shape`, the value may have another shape."""
    _check_type(value, ref, "value")
    new = conform(value, ref.shape, "value") if validate_shape else value
    return new, new


@operator("ref", updates="ref")
def AssignAdd(ref: Value, value: Value, *, use_locking: bool = False) -> tuple[Value, Value]:
    """ref += value."""
    _check_type(value, ref, "value")
    new = ref + p.fit(value, ref.shape)
    return new, new


@operator("var", updates="var")
def AssignSub(var: Value, value: Value, *, use_locking: bool = False) -> tuple[Value, Value]:
    """var -= value."""
    _check_type(value, var, "value")
    new = var - p.fit(value, var.shape)
    return new, new


@operator("var", updates="var")
def ScatterUpdate(var: Value, indices: Value, updates: Value, *, use_locking: bool = False) -> tuple[Value, Value]:
    """var[indices] = updates. Of equal indices, the last one wins."""
    new = _scatter_rows(var, indices, updates, "none")
    return new, new


@operator("var", updates="var")
def ScatterAdd(var: Value, indices: Value, updates: Value, *, use_locking: bool = False) -> tuple[Value, Value]:
    """var[indices] += updates. Equal indices add up."""
    new = _scatter_rows(var, indices, updates, "add")
    return new, new


@operator("var", updates="var")
def ScatterNdUpdate(var: Value, indices: Value, updates: Value, *, use_locking: bool = False) -> tuple[Value, Value]:
    """Put the updates into the parts of var that the rows of the indices address."""
    _check_type(updates, var, "updates")
    new = scatter_nd(var, indices, updates, "none")
    return new, new


@operator("var", updates="var")
def ApplyGradientDescent(var: Value, alpha: Value, delta: Value, *, use_locking: bool = False) -> tuple[Value, Value]:
    """var -= alpha * delta."""
    new = cast(widened(var) - _number(alpha, var, "alpha") * widened(_like(delta, var, "delta")), var.dtype)
    return new, new


@operator("var", updates="var accum")
def ApplyMomentum(
    var: Value,
    accum: Value,
    lr: Value,
    grad: Value,
    momentum: Value,
    *,
    use_nesterov: bool = False,
    use_locking: bool = False,
) -> tuple[Value, Value, Value]:
    """accum = accum * momentum + grad, and var -= lr * accum. Nesterov's step looks one update further ahead."""
    grad, momentum = widened(_like(grad, var, "grad")), _number(momentum, var, "momentum")
    accum = widened(_like(accum, var, "accum")) * momentum + grad
    direction = accum * momentum + grad if use_nesterov else accum
    new = cast(widened(var) - _number(lr, var, "lr") * direction, var.dtype)
    return new, new, cast(accum, var.dtype)


@operator("var", updates="var m v")
def ApplyAdam(
    var: Value,
    m: Value,
    v: Value,
    beta1_power: Value,
    beta2_power: Value,
    lr: Value,
    beta1: Value,
    beta2: Value,
    epsilon: Value,
    grad: Value,
    *,
    use_locking: bool = False,
    use_nesterov: bool = False,
) -> tuple[Value, Value, Value, Value]:
    """A step of Adam as TensorFlow takes it: the bias correction goes into the rate, and so does not scale epsilon."""
    m, v, grad = (widened(_like(x, var, role)) for x, role in ((m, "m"), (v, "v"), (grad, "grad")))
    beta1, beta2 = _number(beta1, var, "beta1"), _number(beta2, var, "beta2")
    correction = p.sqrt(1 - _number(beta2_power, var, "beta2_power")) / (1 - _number(beta1_power, var, "beta1_power"))
    m = m + (grad - m) * (1 - beta1)
    v = v + (grad * grad - v) * (1 - beta2)
    direction = m * beta1 + grad * (1 - beta1) if use_nesterov else m
    step = _number(lr, var, "lr") * correction * direction / (p.sqrt(v) + _number(epsilon, var, "epsilon"))
    new = cast(widened(var) - step, var.dtype)
    return new, new, cast(m, var.dtype), cast(v, var.dtype)
