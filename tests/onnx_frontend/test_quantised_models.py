"""Models that ONNX Runtime's tool has quantised, in the QDQ and QLinear forms, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static

import ge
from gecore.ir.dtypes import DType
from gecore.ops.expansion import expand
from gecore.passes import optimise
from onnx_models import graph_of, model_of

NETWORK = """
    c1 = Conv<pads=[1, 1, 1, 1]>(x, w1, b1)
    leaky = LeakyRelu<alpha=0.2>(c1)
    c2 = Conv<pads=[1, 1, 1, 1], group=2>(leaky, w2)
    gate = Sigmoid(c2)
    gated = Mul(gate, leaky)
    sum = Add(gated, c1)
    both = Concat<axis=1>(sum, c2)
    pooled = AveragePool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(both)
    mean = GlobalAveragePool(pooled)
    flat = Flatten(mean)
    hidden = Gemm<transB=1>(flat, w3, b3)
    logits = MatMul(hidden, w4)
    y = Softmax(logits)
"""
SHAPES = {"w1": (32, 6, 3, 3), "b1": (32,), "w2": (32, 16, 3, 3), "w3": (48, 64), "b3": (48,), "w4": (48, 30)}
QLINEAR = {"Add", "Mul", "Sigmoid", "LeakyRelu", "Concat", "AveragePool", "GlobalAveragePool", "Softmax"}
FEEDS = {"x": np.random.default_rng(0).standard_normal((3, 6, 9, 9), np.float32)}


class Calibration(CalibrationDataReader):
    def __init__(self):
        self.batches = iter([FEEDS])

    def get_next(self):
        return next(self.batches, None)


def quantised(folder, form, activations, weights, **options):
    generator = np.random.default_rng(1)
    arrays = {name: generator.normal(0, 0.2, shape).astype(np.float32) for name, shape in SHAPES.items()}
    network = model_of("float[n, 6, 9, 9] x", NETWORK, **arrays)
    del network.opset_import[1:]
    onnx.save(onnx.shape_inference.infer_shapes(network), folder / "float.onnx")
    types = {"activation_type": activations, "weight_type": weights}
    quantize_static(folder / "float.onnx", folder / "quantised.onnx", Calibration(), form, **types, **options)
    return onnx.load(folder / "quantised.onnx")


def onnx_runtime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def assert_each_layer_agrees(model):
    """Every quantised tensor is within one step of ONNX Runtime's, and nearly all its elements are equal.

    Each layer reads ONNX Runtime's tensors, since one tie that is rounded the other way spreads through the rest.
    """
    names = [n.output[0] for n in model.graph.node if n.op_type.startswith("Q")]
    del model.graph.output[:]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    theirs = dict(zip(names, onnx_runtime(model, FEEDS), strict=True))
    for node in model.graph.node:
        node.input[:] = [f"given {name}" if name in theirs else name for name in node.input]
    for name, array in theirs.items():
        code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(f"given {name}", code, array.shape))
    results = ge.compile(model, cache=False).run(FEEDS | {f"given {name}": array for name, array in theirs.items()})
    for got, (name, expected) in zip(results, theirs.items(), strict=True):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape), name
        steps = abs(got.astype(np.int32) - expected)
        assert steps.max() <= 1 and steps.mean() < 0.02, name


def product_types(model):
    graph = expand(graph_of(model))
    optimise(graph)
    return [node.output.dtype for node in graph if node.op in ("prim::matmul", "prim::conv")]


# Weights of 7 bits, since ONNX Runtime's own kernels saturate on a processor without VNNI.
@pytest.mark.parametrize("form", QuantFormat, ids=str)
@pytest.mark.parametrize("activations, per_channel", [(QuantType.QUInt8, True), (QuantType.QInt8, False)])
def test_a_quantised_network_is_computed_in_integers(tmp_path, form, activations, per_channel):
    model = quantised(tmp_path, form, activations, QuantType.QInt8, per_channel=per_channel, reduce_range=True)
    if form is QuantFormat.QOperator:
        assert {"QGemm", *(f"QLinear{name}" for name in QLINEAR)} <= {node.op_type for node in model.graph.node}
    assert product_types(model) == [DType.I32] * 4
    assert_each_layer_agrees(model)


def test_weights_of_four_bits_are_multiplied_in_integers(tmp_path):
    model = quantised(tmp_path, QuantFormat.QDQ, QuantType.QUInt8, QuantType.QInt4, per_channel=True)
    assert product_types(model) == [DType.I32] * 4
    assert_each_layer_agrees(model)


def microsoft(inputs, body, **constants):
    model = model_of(inputs, body, s=0.05, t=0.07, z=np.uint8(120), **constants)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


@pytest.mark.parametrize(
    "shape, body",
    [
        ((2, 5, 5, 8), "y = com.microsoft.QLinearGlobalAveragePool<channels_last=1>(x, s, z, t, z)"),
        ((2, 5, 5, 8), "y = com.microsoft.QLinearAveragePool<channels_last=1, kernel_shape=[3, 3]>(x, s, z, t, z)"),
        ((2, 3, 4), "y = com.microsoft.QLinearSoftmax<axis=1, opset=11>(x, s, z, step, z)"),
        ((4, 3), "y = com.microsoft.QGemm<transA=1, alpha=0.5>(x, s, z, x, t, z)"),
        ((4, 3), "y = com.microsoft.QLinearAdd(x, s, z, x, t, z, t)"),
        ((4, 3), "y = com.microsoft.QLinearWhere(mask, x, s, z, x, t, z, t, z)"),
        ((4, 3), "f = com.microsoft.DequantizeLinear(x, s, z) y = com.microsoft.QuantizeLinear(f, t, z)"),
    ],
)
def test_forms_that_the_network_lacks(shape, body):
    model = microsoft(f"uint8{list(shape)} x", body, step=1 / 256, mask=[True, False, True])
    feeds = {"x": np.random.default_rng(0).integers(0, 256, shape, np.uint8)}
    (got,), (expected,) = ge.compile(model, cache=False).run(feeds), onnx_runtime(model, feeds)
    assert got.dtype == expected.dtype
    np.testing.assert_allclose(got, expected, rtol=1e-6, atol=got.dtype == np.uint8)


@pytest.mark.parametrize(
    "call, message",
    [
        ("QLinearAdd(x, s, z)", "input"),
        ("QLinearSigmoid(x, , z, t, z)", "input"),
        ("QLinearConcat<axis=0>(t, z, x, s)", "three inputs"),
        ("QLinearConcat(t, z, x, s, z)", "axis"),
    ],
)
def test_an_incomplete_node_is_refused(call, message):
    with pytest.raises(ge.GeError, match=f"QLinear.*{message}"):
        graph_of(microsoft("uint8[4] x", f"y = com.microsoft.{call}"))
