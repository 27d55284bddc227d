"""DequantizePacked against onnx's reference, on random bytes."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import ge
from gecore.ops.reference import interpret
from onnx_models import graph_of, model_of

reference = pytest.importorskip("onnx.reference.ops.op_dequantize_packed")


def packed(name, rows, blocks):
    """Some bytes, their node, and the number of columns that they stand for."""
    numbers, size = reference.GGUF_BLOCK_SIZES[reference.GGUF_FORMATS[name]]
    data = np.random.default_rng(size).integers(0, 256, rows * blocks * size, np.uint8)
    return data, f'DequantizePacked<format = "{name}", shape = [{rows}, {blocks * numbers}]>', blocks * numbers


@pytest.mark.parametrize("name", reference.GGUF_FORMATS)
def test_each_format_has_the_numbers_of_the_reference(name):
    data, node, _ = packed(name, 20, 2)
    model = model_of(f"uint8[{data.size}] x", f"y = {node}(x)", 29)
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(model).run(None, {"x": data})
    np.testing.assert_array_equal(interpret(graph_of(model), {"x": data})[0], expected, strict=True)


@pytest.mark.parametrize("name", ["gguf:q4_0", "gguf:q4_k", "gguf:iq2_xs"])
def test_weights_stay_packed(name):
    data, node, columns = packed(name, 70, 2)
    data &= 0xB7  # small, finite scales
    model = model_of(f"float[n, {columns}] x", f"w = {node}(data) y = Gemm<transB = 1>(x, w)", 29, data=data)
    compiled, x = ge.compile(model, cache=False), np.random.default_rng(0).standard_normal((3, columns), np.float32)
    assert compiled.summary.weight_bytes < 70 * columns * 2
    (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
    np.testing.assert_allclose(compiled.run([x])[0], expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ('format = "gguf:Q4_0", shape = [32]', "must be one of"),
        ('format = "gguf:q4_0", shape = [2, 16]', "multiple of 32"),
        ('format = "gguf:q4_0", shape = [64]', r"for 2 blocks, x must have the shape \[36\]"),
    ],
)
def test_what_does_not_fit_is_refused(attributes, message):
    with pytest.raises(ge.GeError, match=message):
        graph_of(model_of("uint8[18] x", f"y = DequantizePacked<{attributes}>(x)", 29))
