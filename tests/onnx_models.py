"""Small ONNX models from text, and their comparison with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

from gecore.frontends.onnx import read_model, to_graph
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import evaluate
from gecore.ops.expansion import expand
from gecore.ops.reference import interpret


def model_of(inputs, body, opset=21, outputs="y", functions="", ir_version=10, **initializers):
    """A model from ONNX's text syntax. Its outputs have no declared type. Keywords are initializers."""
    results = ", ".join(f"float {name}" for name in outputs.split())
    header = f'<ir_version: {ir_version}, opset_import: ["" : {opset}, "local" : 1]>'
    model = onnx.parser.parse_model(f"{header} test ({inputs}) => ({results}) {{ {body} }} {functions}")
    for output in model.graph.output:
        output.ClearField("type")
    for name, value in initializers.items():
        array = np.asarray(value)
        is_plain_float = array.dtype == np.float64 and not isinstance(value, np.ndarray | np.generic)
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(array.astype("f4") if is_plain_float else array, name)
        )
    return model


def graph_of(model, **options):
    return to_graph(read_model(model), **options)


def random_feeds(graph, sizes):
    rng, feeds = np.random.default_rng(0), {}
    for value in graph.inputs:
        shape = [evaluate(size, {s: sizes[s.name] for s in value.type.symbols}) for size in value.shape]
        numbers = (
            rng.standard_normal(shape) if value.dtype.is_float else rng.integers(0, 2 + 3 * value.dtype.size, shape)
        )
        feeds[value.name] = (numbers % 2 if value.dtype is DType.BOOL else numbers).astype(value.dtype.numpy)
    return feeds


def assert_close(results, expected):
    assert [(y.dtype, y.shape) for y in results] == [(y.dtype, y.shape) for y in expected]
    for got, wanted in zip(results, expected):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5)
        else:
            np.testing.assert_array_equal(got, wanted)


def agrees(model, *sizes, **given):
    """Our answers are ONNX Runtime's at each set of sizes, both with open and with fixed shapes.

    Inputs that are not given are random.
    """
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    graph = graph_of(model)
    assert not any(node.is_primitive for node in graph)
    primitives = expand(graph)
    for chosen in sizes or [{}]:
        feeds = random_feeds(graph, chosen)
        feeds |= {name: np.asarray(value, feeds[name].dtype) for name, value in given.items()}
        expected = session.run(None, feeds)
        assert_close(interpret(primitives, feeds), expected)
        fixed = graph_of(model, input_shapes={name: array.shape for name, array in feeds.items()})
        assert_close(interpret(fixed, feeds), expected)
