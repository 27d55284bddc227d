"""ge.onnx_backend. ONNX's own node tests are in tests/conformance."""

import numpy as np
import onnx
import pytest

import ge.onnx_backend
from api.samples import addition, floats, model_of, reduction

backend = ge.onnx_backend


@pytest.fixture
def compiles(monkeypatch):
    """Gains an item for each compile that succeeds."""
    models, compile_ = [], ge.compile

    def counted(*args, **kwargs):
        models.append(compile_(*args, **kwargs))
        return models[-1]

    monkeypatch.setattr(ge, "compile", counted)
    return models


def test_open_sizes_compile_once_and_outputs_have_names(compiles):
    prepared = backend.prepare(addition(), "CPU", rtol=1e-3)
    for x in (floats(2, 3), floats(5, 1)):
        np.testing.assert_array_equal(prepared.run([x, x])[0], 2 * x)
        np.testing.assert_array_equal(prepared.run({"b": x, "a": x})["sum"], 2 * x)
    assert len(compiles) == 1


def test_each_value_of_an_axis_compiles_once(compiles):
    prepared, x = backend.prepare(reduction()), floats(2, 3)
    for scale, axis in enumerate((0, 1, 0, 1)):
        np.testing.assert_allclose(prepared.run([scale * x, np.array([axis])])[0], (scale * x).sum(axis), atol=1e-6)
    assert len(compiles) == 2


def test_each_shape_of_an_input_of_unknown_rank_compiles_once(compiles):
    prepared = backend.prepare(model_of("(float[] x) => (float[] y) { y = Transpose(x) }"))
    for x in (floats(2, 3), floats(2, 3, 4), floats(2, 3)):
        np.testing.assert_array_equal(prepared.run(x)[0], x.T, strict=True)
    assert len(compiles) == 2


def test_an_input_whose_size_decides_an_axis_is_not_compiled_in(compiles):
    text = "(float[2, 3] x, float[n] k) => (float[] y) { axes = Shape(k) y = ReduceSum<keepdims = 0>(x, axes) }"
    prepared, x = backend.prepare(model_of(text)), floats(2, 3)
    for k in ([1], [], [2], [3]):
        np.testing.assert_allclose(prepared.run([x, np.float32(k)])[0], x.sum(len(k)), atol=1e-6)
    assert len(compiles) == 2


def test_a_default_that_decides_an_axis_can_be_overridden():
    model, x = reduction(), floats(2, 3)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([0]), "axes"))
    prepared = backend.prepare(model)
    for inputs, axis in (([x], 0), ([x, np.array([1])], 1), ({"x": x}, 0)):
        np.testing.assert_allclose(prepared.run(inputs)[0], x.sum(axis), atol=1e-6)


def test_run_model_and_run_node():
    x = floats(2, 3)
    np.testing.assert_array_equal(backend.run_model(addition(), [x, x])[0], 2 * x)
    clip = onnx.helper.make_node("Clip", ["x", "", "highest"], ["y"])
    np.testing.assert_array_equal(backend.run_node(clip, [x, np.float32(0)])[0], np.minimum(x, 0))
    old_clip = onnx.helper.make_node("Clip", ["x"], ["y"], min=0.0)
    np.testing.assert_array_equal(backend.run_node(old_clip, [x], opset_version=10).y, np.maximum(x, 0))


def test_only_the_cpu_is_supported():
    assert issubclass(backend.Backend, onnx.backend.base.Backend)
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA:0")
    with pytest.raises(ge.GeError, match="'CUDA' is not available"):
        backend.prepare(addition(), "CUDA")


@pytest.mark.parametrize(("inputs", "message"), [([], "but got 0"), ({"x": floats(2, 3)}, "missing input: 'axes'")])
def test_missing_inputs_are_named(inputs, message):
    with pytest.raises(ge.GeError, match=message):
        backend.prepare(reduction()).run(inputs)
