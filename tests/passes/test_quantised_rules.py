"""Products of dequantised operands become integer products, and their near misses do not."""

import numpy as np
import pytest

from gecore.ir.dtypes import DType
from gecore.ops.expansion import expand
from gecore.ops.reference import interpret
from gecore.passes import DebugOptions, optimise
from onnx_models import graph_of, model_of

GENERATOR = np.random.default_rng(0)
MATMUL = "a = DequantizeLinear(x, s) b = DequantizeLinear<axis={axis}>(w, t) y = MatMul(a, b)"


def integers(*shape, dtype=np.int8):
    return GENERATOR.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def scales(*shape):
    return GENERATOR.uniform(0.01, 0.02, shape).astype(np.float32)


def rewritten(inputs, body, **constants):
    """The type of the product and the rule's answers, once the result has agreed with that of the plain graph."""
    graph = graph_of(model_of(inputs, body, **{"s": 0.01, "w": integers(40, 40), "t": scales(40)} | constants))
    primitives, attempts = expand(graph), []
    optimise(primitives, DebugOptions(verify=True, explain=attempts.append))
    feeds = {
        x.name: (scales(*x.shape) if x.dtype.is_float else integers(*x.shape, dtype=x.dtype.numpy))
        for x in graph.inputs
    }
    (got,), (expected,) = interpret(primitives, feeds), interpret(graph, feeds)
    np.testing.assert_allclose(got, expected, rtol=0, atol=1e-6 * abs(expected).max())
    (dtype,) = (node.output.dtype for node in primitives if node.op in ("prim::matmul", "prim::conv"))
    return dtype, [attempt.declined for attempt in attempts if attempt.rule == "multiply_in_integers"]


@pytest.mark.parametrize(
    "inputs, body, constants",
    [
        ("int8[2, 3, 40] x", MATMUL.format(axis=1), {}),
        ("uint8[40] x", MATMUL.format(axis=1), {"t": 0.5}),
        (
            "uint8[40, 3] x, float r",
            "a = DequantizeLinear(x, r) b = DequantizeLinear<axis=0>(w, t) y = Gemm<transA=1, transB=1>(a, b)",
            {},
        ),
        (
            "uint8[1, 40, 7] x",
            "a = DequantizeLinear(x, s, z) b = DequantizeLinear<axis=0>(w, t, u) y = Conv<pads=[2, 1]>(a, b)",
            {"z": np.uint8(100), "w": integers(40, 40, 3), "u": integers(40)},
        ),
        (
            "int8[3, 40] x",
            "q = QuantizeLinear(w, t) a = DequantizeLinear(x, s) b = DequantizeLinear(q, t) y = MatMul(a, b)",
            {"w": scales(40, 40) * 100},
        ),
    ],
)
def test_the_product_is_of_integers(inputs, body, constants):
    assert rewritten(inputs, body, **constants) == (DType.I32, [None])


@pytest.mark.parametrize(
    "inputs, body, constants, reason",
    [
        ("int8[3, 40] x", MATMUL.format(axis=0), {}, "another axis"),
        ("int8[3, 40] x", MATMUL.format(axis="0, block_size=20"), {"t": scales(2, 40)}, "another axis"),
        ("int8[3, 40] x", MATMUL.format(axis=1), {"s": scales(40)}, "more than one scale"),
        ("int16[3, 40] x", MATMUL.format(axis=1), {"w": integers(40, 40, dtype=np.int16)}, "overflow"),
        ("int8[3, 3] x", "a = DequantizeLinear(x, s) y = MatMul(a, a)", {}, "not constant"),
        (
            "int8[3, 40] x",
            "a = DequantizeLinear(x, s) b = DequantizeLinear<axis=0>(w, t) c = Reshape(b, to) y = MatMul(a, c)",
            {"w": integers(80, 20), "t": scales(80), "to": [40, 40]},
            "another axis",
        ),
    ],
)
def test_a_near_miss_stays_in_floats(inputs, body, constants, reason):
    dtype, (answer,) = rewritten(inputs, body, **constants)
    assert dtype is DType.F32
    assert reason in answer
