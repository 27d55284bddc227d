"""Updates in place, whose last results are the new values of the variables, and operators with subgraphs."""

import numpy as np

from ge_operators.arrays import PAIRS, changed
from ge_operators.case import Case, Subgraph, X, Y, f32, i32
from operator_harness import floats

GRAD = floats(2, 3, 4, seed=2)


def update(op, inputs, *new, **attributes):
    return Case(op, inputs, (new[0], *new), **attributes)


def momentum(nesterov):
    accum = 0.9 * Y + GRAD
    step = 0.1 * GRAD + 0.1 * 0.9 * accum if nesterov else 0.1 * accum
    return update("ApplyMomentum", [X, Y, f32(0.1), GRAD, f32(0.9)], X - step, accum, use_nesterov=nesterov)


def adam(nesterov):
    m, v = 0.9 * Y + 0.1 * GRAD, 0.75 * Y**2 + 0.25 * GRAD**2
    rate = 0.1 * np.sqrt(1 - 0.75**2) / (1 - 0.9**2)
    var = X - rate * (0.9 * m + 0.1 * GRAD if nesterov else m) / (np.sqrt(v) + 0.01)
    numbers = map(f32, (0.9**2, 0.75**2, 0.1, 0.9, 0.75, 0.01))
    return update("ApplyAdam", [X, Y, Y**2, *numbers, GRAD], var, m, v, use_nesterov=nesterov)


UPDATES = [
    update("Assign", [X, Y], Y),
    update("AssignAdd", [X, Y], X + Y),
    update("AssignSub", [X, Y], X - Y),
    update("ScatterUpdate", [X[0], i32(2, 0), Y[0, :2]], changed(X[0], [2, 0], Y[0, :2])),
    update("ScatterAdd", [X[0], i32([1, 1, 0], [2, 1, 0]), Y], changed(X[0], i32([1, 1, 0], [2, 1, 0]), Y, np.add)),
    update("ScatterNdUpdate", [X, PAIRS, Y[0, :2]], changed(X, ([1, 0], [2, 0]), Y[0, :2])),
    update("ApplyGradientDescent", [X, f32(0.1), GRAD], X - 0.1 * GRAD),
    *map(momentum, (False, True)),
    *map(adam, (False, True)),
]

SUM = Subgraph(2, lambda ops, a, b: [ops.Add(a, b)])
PRODUCT = Subgraph(2, lambda ops, a, b: [ops.Mul(a, b)])
BELOW = Subgraph(2, lambda ops, n, limit: [ops.Less(n, limit)])
DOUBLE = Subgraph(2, lambda ops, n, limit: [ops.Add(n, n), ops.Identity(limit)])
ADD_COUNTER = Subgraph(4, lambda ops, i, limit, delta, total: [ops.Add(total, i)])
THREE, TWENTY = np.array(3, np.int32), np.array(20, np.int32)

CONTROL = [
    Case("PartitionedCall", [(X, Y)], X + Y, f=SUM),
    Case("If", [THREE, (X, Y)], X + Y, then_branch=SUM, else_branch=PRODUCT),
    Case("StatelessIf", [np.array(False), (X, Y)], X * Y, then_branch=SUM, else_branch=PRODUCT),
    Case("Case", [THREE, (X, Y)], X * Y, branches=[SUM, PRODUCT]),
    *(
        Case(op, [(THREE, TWENTY)], (np.int32(24), TWENTY), cond=BELOW, body=DOUBLE)
        for op in ("While", "StatelessWhile")
    ),
    Case("For", [THREE, TWENTY, THREE, (i32(0, 1),)], i32(63, 64), body=ADD_COUNTER),
]
