"""The step of a quantisation goes into the scales before it, and near misses keep their division."""

import numpy as np
import pytest

from gecore.ops.expansion import expand
from gecore.ops.reference import interpret
from gecore.passes import DebugOptions, optimise
from onnx_models import graph_of, model_of

GENERATOR = np.random.default_rng(0)
CONSTANTS = {
    "s": 0.013,
    "c": 0.171,
    "z": np.uint8(131),
    "w": GENERATOR.integers(-128, 128, (40, 40), np.int8),
    "f": GENERATOR.normal(0, 0.2, (40, 40)).astype(np.float32),
    "t": GENERATOR.uniform(0.01, 0.02, 40).astype(np.float32),
    "b": GENERATOR.normal(0, 1, 40).astype(np.float32),
}
PRODUCT = "a = DequantizeLinear(x, s) v = DequantizeLinear(w, t) m = MatMul(a, v) "


def rewritten(body, steps_off, **constants):
    """Whether a division is left, and the rule's answers."""
    graph = graph_of(model_of("int8[300, 40] x, float[300, 40] r", body, **CONSTANTS | constants))
    primitives, attempts = expand(graph), []
    optimise(primitives, DebugOptions(verify=True, explain=attempts.append))
    feeds = {"x": GENERATOR.integers(-128, 128, (300, 40), np.int8), "r": GENERATOR.normal(0, 9, (300, 40)).astype("f")}
    feeds["r"][:3, 0] = np.nan, np.inf, -np.inf
    (got,), (expected,) = interpret(primitives, feeds), interpret(graph, feeds)
    assert got.dtype == expected.dtype
    np.testing.assert_allclose(got.astype(float), expected.astype(float), rtol=0, atol=steps_off)
    assert np.isclose(got, expected, equal_nan=True).mean() > 0.999
    divides = any(node.op == "prim::div" for node in primitives)
    return divides, [attempt.declined for attempt in attempts if attempt.rule == "merge_quantising_scales"]


@pytest.mark.parametrize(
    "body",
    [
        PRODUCT + "y = QuantizeLinear(m, c)",
        PRODUCT + "n = Add(m, b) o = Relu(n) u = Transpose(o) y = QuantizeLinear(u, c, z)",
        PRODUCT + "n = Add(m, a) y = QuantizeLinear(n, c, z)",
        "m = MatMul(r, f) n = Add(m, b) y = QuantizeLinear(n, c, z)",
    ],
)
def test_no_division_is_left(body):
    assert rewritten(body, steps_off=1) == (False, [None])


def test_ties_of_a_doubled_scale_still_go_to_even():
    assert rewritten("a = DequantizeLinear(x, s) y = QuantizeLinear(a, c, z)", 0, s=0.75, c=1.5) == (False, [None])


@pytest.mark.parametrize(
    ("body", "constants", "reason"),
    [
        ("y = QuantizeLinear(r, c, z)", {}, "no scale of its own"),
        ("a = DequantizeLinear(x, s) n = Add(a, r) y = QuantizeLinear(n, c, z)", {}, "no scale of its own"),
        ("a = DequantizeLinear(x, s) y = QuantizeLinear(a, c, z)", {"s": 3e37}, "no scale of its own"),
        ("a = DequantizeLinear(x, s) o = Relu(a) y = QuantizeLinear(o, c, z)", {"c": -0.171}, "one positive number"),
        ("a = DequantizeLinear(x, s) y = QuantizeLinear(a, t)", {}, "one positive number"),
        ("a = DequantizeLinear(x, s) n = Div(a, c) y = Round(n)", {}, None),
    ],
)
def test_a_near_miss_keeps_its_division(body, constants, reason):
    divides, answers = rewritten(body, steps_off=0, **constants)
    assert divides
    assert all(reason in answer for answer in answers)
    assert bool(answers) == bool(reason)
