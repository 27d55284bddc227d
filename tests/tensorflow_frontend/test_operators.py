"""Each operator against TensorFlow."""

import numpy as np
import pytest

import ge
from gecore.frontends.tensorflow.registry import CONVERTERS
from gecore.frontends.tensorflow.schema import AttrValue
from gecore.frontends.tensorflow.tensors import attribute_value
from tensorflow_frontend.cases import CASES
from tensorflow_frontend.harness import built, check, encoded, raw, tf, v1
from tensorflow_frontend.variable_cases import VARIABLE_CASES


@pytest.mark.parametrize("name", CASES)
def test_operators_agree_with_tensorflow(name):
    check(CASES[name])


def test_a_singular_matrix_is_an_error():
    model = ge.compile(tf.function(tf.linalg.inv).get_concrete_function(tf.TensorSpec([2, 2])))
    with pytest.raises(ge.GeError, match="not invertible"):
        model.run({"input": np.float32([[1, 2], [2, 4]])})


def draws(feed):
    size = feed([20000])
    return [
        raw.RandomUniform(shape=size, dtype=tf.float32, seed=1),
        raw.RandomStandardNormal(shape=size, dtype=tf.float32),
        raw.RandomUniformInt(shape=size, minval=-2, maxval=3),
        raw.Multinomial(logits=feed([[0.0, 1.0, -np.inf, 2.0]]), num_samples=size[0])[0],
    ]


def test_random_operators_have_tensorflows_distributions():
    graph, feeds, pairs = built(draws)
    model = ge.compile(encoded(graph), outputs=[pair.ours.name for pair in pairs])
    with v1.Session(graph=graph) as session:
        expected = session.run([pair.theirs for pair in pairs], {"x0:0": feeds["x0"], "x1:0": feeds["x1"]})
    for ours, again, theirs in zip(model.run(feeds), model.run(feeds), expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape) and not np.array_equal(ours, again)
        limits = np.unique(np.quantile(theirs, np.linspace(0.02, 1, 20)))
        shares = [np.mean(x[:, None] <= limits, 0) for x in (ours, theirs)]
        np.testing.assert_allclose(*shares, atol=0.03)


def test_every_converter_has_a_case():
    used = set()
    for build in (*CASES.values(), *VARIABLE_CASES.values(), draws):
        graph_def = v1.GraphDef.FromString(encoded(built(build)[0]))
        used |= {node.op for node in graph_def.node}
        used |= {node.op for function in graph_def.library.function for node in function.node_def}
    assert {op for op in CONVERTERS if not op.startswith("_")} - used == set()


# They change no result, or only repeat what the inputs say.
WITHOUT_EFFECT = {
    "align", "allowed_devices", "bad_indices_policy", "circular_buffer_size", "clear_after_read", "config",
    "config_proto", "container", "debug_name", "debug_urls", "element_shape", "element_shape_except0", "executor_type",
    "first_n", "grad_a", "grad_b", "grad_x", "grad_y", "identical_element_shapes", "init", "message", "num_elements",
    "op_name", "output_shapes", "output_slot", "parallel_iterations", "seed", "seed2", "shape", "shared_name", "sorted",
    "sparse_gradient", "summarize", "tensor_array_name", "tensor_debug_mode", "tfdbg_context_id", "tfdbg_run_id",
    "use_cudnn_on_gpu", "use_locking", "validate_indices", "validate_shape",
}  # fmt: skip


def test_converters_have_tensorflows_names_and_defaults():
    from tensorflow.python.framework import op_def_registry

    faults = []
    for op, converter in CONVERTERS.items():
        if (declared := op_def_registry.get(op)) is None:
            continue
        if len(names := [output.name for output in declared.output_arg]) > 1:
            assert list(converter.outputs)[: len(names)] == names, op
        for attribute in declared.attr:
            parameter = converter.attributes.get(attribute.name)
            if parameter is None and "type" not in attribute.type and attribute.name not in ("N", *WITHOUT_EFFECT):
                faults.append(f"{op} ignores {attribute.name}")
            if parameter is not None and attribute.HasField("default_value"):
                default = attribute_value(AttrValue.FromString(attribute.default_value.SerializeToString()))
                if parameter.default != (pytest.approx(default) if isinstance(default, float) else default):
                    faults.append(f"{op} has {attribute.name}={parameter.default}, not {default}")
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda feed: tf.gather(feed([1.0, 2.0]), feed([2])), "out of range"),
        (lambda feed: tf.TensorArray(tf.int32, 2).write(feed(-1), 1).stack(), "out of range"),
        (lambda feed: tf.ensure_shape(feed([1, 2], open=[0]), [3]), "must have the shape"),
        (lambda feed: tf.math.unsorted_segment_sum(feed([1.0]), feed([2]), 2), "out of range"),
        (lambda feed: raw.Switch(data=feed(1.0), pred=feed(True))[0], "not taken"),
    ],
)
def test_a_run_that_tensorflow_refuses_is_refused(build, message):
    with pytest.raises(ge.GeError, match=message):
        graph, feeds, (pair,) = built(build)
        ge.compile(encoded(graph), outputs=[pair.ours.name]).run(feeds)
