"""The fused operators of dynamically quantised files, against ONNX Runtime.

Weights keep to 7 bits, since ONNX Runtime's AVX2 kernels saturate on larger ones.
"""

import numpy as np
import onnx
import pytest

from onnx_models import agrees, model_of
from onnx_text import floats


def model(inputs, body, outputs="y", **initializers):
    result = model_of(inputs, body.replace("ms.", "com.microsoft."), 21, outputs, **initializers)
    result.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return result


def integers(*shape, dtype="i1"):
    return np.asarray(np.random.default_rng(shape).integers(0, 127, shape) - 63 * (dtype == "i1"), dtype)


def scales(*shape):
    return np.asarray(np.random.default_rng(shape).uniform(0.002, 0.004, shape), "f4")


@pytest.mark.parametrize("each", [(), (6,)])
def test_products(each):
    body = """y = ms.DynamicQuantizeMatMul(x, w, scale, zero, bias)
        z = ms.MatMulIntegerToFloat(q, w, unit, scale, middle, zero, bias)"""
    weights = {"w": integers(8, 6), "scale": scales(*each), "zero": integers(*each), "bias": floats(6)}
    agrees(model("float[2, n, 8] x, uint8[n, 8] q", body, "y z", unit=0.1, middle=np.uint8(3), **weights), {"n": 3})


@pytest.mark.parametrize("causal", [0, 1])
def test_attention(causal):
    body = f"y = ms.QAttention<num_heads = 2, unidirectional = {causal}>(x, w, bias, unit, scale, mask, middle, zero)"
    weights = {"w": integers(8, 24), "scale": scales(24), "zero": np.zeros(24, "i1"), "bias": floats(24)}
    proto = model("uint8[2, n, 8] x, int32[2] mask", body, unit=0.5, middle=np.uint8(3), **weights)
    agrees(proto, {"n": 5}, mask=[5, 3])


def test_embeddings():
    tables = {name: integers(*shape, dtype="u1") for name, shape in {"w": (20, 8), "p": (9, 8), "s": (15, 8)}.items()}
    tables |= {"gamma": integers(8, dtype="u1"), "beta": integers(8, dtype="u1")[::-1]}
    body = "y, n = ms.QEmbedLayerNormalization(ids, kinds, w, p, s, gamma, beta, mask, a, b, a, b, a, c, d, c, d, c)"
    numbers = {"a": 0.01, "b": 0.02, "c": np.uint8(60), "d": np.uint8(50)}
    proto = model("int32[2, 3] ids, int32[2, 3] kinds, int32[2, 3] mask", body, "y n", **tables, **numbers)
    agrees(proto, mask=[[1, 1, 0], [1, 1, 1]])


@pytest.mark.parametrize(("direction", "ways", "each"), [("forward", 1, ()), ("bidirectional", 2, (16,))])
def test_lstm(direction, ways, each):
    body = f"""y, h, c = ms.DynamicQuantizeLSTM<direction = "{direction}", hidden_size = 4>
        (x, w, r, bias, "", first, first, "", scale, zero, scale, zero)"""
    weights = {"w": integers(ways, 5, 16), "r": integers(ways, 4, 16), "bias": floats(ways, 32)}
    weights |= {"scale": scales(ways, *each), "zero": np.zeros((ways, *each), "i1")}
    agrees(model(f"float[n, 2, 5] x, float[{ways}, 2, 4] first", body, "y h c", **weights), {"n": 6})


@pytest.mark.parametrize("kind", [0, 1])
def test_bitsandbytes(kind):
    body = f"y = ms.MatMulBnb4<K = 21, N = 5, block_size = 16, quant_type = {kind}>(x, w, absmax)"
    codes = np.random.default_rng(0).integers(0, 256, 53, np.uint8)
    agrees(model("float[2, n, 21] x", body, w=codes, absmax=scales(7) * 100), {"n": 3})
