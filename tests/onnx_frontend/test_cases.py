"""The graphs that other engines got wrong, through the front end and the reference interpreter."""

from pathlib import Path

import numpy as np
import pytest

from gecore.ops.reference import interpret
from onnx_models import assert_close, graph_of

CASES = sorted((Path(__file__).parents[1] / "cases").glob("*.onnx"))


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_case(path):
    graph, arrays = graph_of(path), np.load(path.with_suffix(".npz"))
    feeds = {name.removeprefix("in."): arrays[name] for name in arrays if name.startswith("in.")}
    assert_close(interpret(graph, feeds), [arrays[f"out.{name}"] for name in graph.output_names])
