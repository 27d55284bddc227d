"""Small ONNX models, and what NumPy says that they compute."""

import numpy as np
import onnx
import onnx.parser

WEIGHT = np.random.default_rng(0).standard_normal((64, 96)).astype(np.float32) / 8


def model_of(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> main {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def floats(*shape):
    return np.random.default_rng([1, *shape]).standard_normal(shape).astype(np.float32)


def dense(weight=WEIGHT):
    return model_of(
        "(float[batch, 64] x) => (float[batch, 96] y) { product = MatMul(x, w) y = Relu(product) }", w=weight
    )


def assert_dense(model, batch, weight=WEIGHT):
    x = floats(batch, 64)
    [y] = model.run({"x": x})
    np.testing.assert_allclose(y, np.maximum(x @ weight, 0), atol=1e-5, strict=True)


def addition(a="batch, length", b="batch, length", names=("a", "b", "sum")):
    """a + b. The names may be any text."""
    model = model_of(f"(float[{a}] a, float[{b}] b) => (float[] sum) {{ sum = Add(a, b) }}")
    graph = model.graph
    graph.input[0].name, graph.input[1].name, graph.output[0].name = names
    graph.node[0].input[:], graph.node[0].output[:] = names[:2], names[2:]
    return model


def assert_adds(model, *shape):
    a, b = floats(*shape), np.asarray(floats(*shape) * 2)
    np.testing.assert_array_equal(model.run([a, b])[0], a + b, strict=True)


def lookup():
    """Rows of a table of 64."""
    return model_of("(int64[n] ids) => (float[n, 96] rows) { [embedding] rows = Gather(w, ids) }", w=WEIGHT)


def reduction():
    """A sum whose axes are an input."""
    return model_of("(float[2, 3] x, int64[1] axes) => (float[] y) { y = ReduceSum<keepdims = 0>(x, axes) }")
