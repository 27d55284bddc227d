"""The node tests that ship with the installed onnx, through ge.onnx_backend, at their own tolerances.

A model that is refused as unsupported is skipped. Any other failure must be listed in known_failures.txt.
"""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import ge

UNSUPPORTED = re.compile(r"(is|are) not supported|only tensors are supported")


def known_failures():
    """The reason for each name. In the file, a reason is followed by its tests' names, indented."""
    reasons, reason = {}, ""
    for line in Path(__file__).with_name("known_failures.txt").read_text().splitlines():
        if line.startswith(" "):
            reasons[line.strip()] = reason
        else:
            reason = line
    return reasons


def pytest_generate_tests(metafunc):
    np.random.seed(0)  # the cases draw their inputs as they are made
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = sorted(load_model_tests(kind="node"), key=lambda case: case.name)
    marks = {name: pytest.mark.xfail(reason=reason) for name, reason in known_failures().items()}
    metafunc.parametrize("case", [pytest.param(case, id=case.name, marks=marks.get(case.name, ())) for case in cases])


def as_arrays(values):
    return [onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value for value in values]


def test_node(case):
    try:
        prepared = ge.onnx_backend.prepare(case.model, cache=False)
        results = [prepared.run(as_arrays(inputs)) for inputs, _ in case.data_sets]
    except ge.GeError as error:
        if UNSUPPORTED.search(str(error)):
            pytest.skip(" ".join(str(error).split()))
        raise
    for outputs, (_, expected) in zip(results, case.data_sets, strict=True):
        Runner.assert_similar_outputs(as_arrays(expected), outputs, case.rtol, case.atol)
