"""The graphs that other engines got wrong, compiled."""

from pathlib import Path

import numpy as np
import pytest

import ge

CASES = sorted((Path(__file__).parents[1] / "cases").glob("*.onnx"))


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_case(path):
    model, arrays = ge.compile(path), np.load(path.with_suffix(".npz"))
    results = model.run({name.removeprefix("in."): arrays[name] for name in arrays if name.startswith("in.")})
    assert {f"out.{spec.name}" for spec in model.outputs} == {name for name in arrays if name.startswith("out.")}
    for spec, result in zip(model.outputs, results, strict=True):
        expected = arrays[f"out.{spec.name}"]
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5, strict=True)
        else:
            np.testing.assert_array_equal(result, expected, strict=True)
