"""The node tests that ship with the installed onnx, and how an answer to one is judged."""

import warnings

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner


def load_cases():
    np.random.seed(0)  # the cases draw their inputs as they are made
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def as_arrays(values):
    return [onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value for value in values]


def assert_matches(case, outputs, expected):
    """The suite's own comparison, but that a sequence is compared item by item, with its length and its items' shapes.

    The suite's runner compares only as many items as it is given, row by row, and so cannot take a scalar item.
    """
    assert len(outputs) == len(expected)
    for got, wanted in zip(outputs, as_arrays(expected)):
        if wanted is None:
            assert got is None
        elif isinstance(wanted, list):
            assert isinstance(got, list)
            Runner.assert_similar_outputs(wanted, got, case.rtol, case.atol)
        else:
            assert not isinstance(got, list)
            Runner.assert_similar_outputs([wanted], [got], case.rtol, case.atol)


def check(case, run):
    """Raises unless `run`, given each list of inputs, gives the expected outputs."""
    for inputs, expected in case.data_sets:
        assert_matches(case, run(as_arrays(inputs)), expected)
