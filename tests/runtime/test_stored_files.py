"""Files that earlier releases wrote still open whole, and still run. See stored/README.md."""

from pathlib import Path
from platform import machine

import numpy as np
import pytest

import ge
from ge.graph import Graph
from gecore.runtime.model import open_for_inspection

STORED = Path(__file__).parent / "stored" / "format_1"
W = (np.arange(96, dtype=np.float32).reshape(8, 12) % 7 - 3) / 4
X = np.arange(32, dtype=np.float32).reshape(4, 8) - 9  # all sums are exact


@pytest.mark.parametrize(("architecture", "target"), [("x86_64", "x86-64-v2"), ("aarch64", "aarch64")])
def test_the_description_is_whole_on_any_machine(architecture, target, tmp_path):
    path = STORED / f"gears.{architecture}.om"
    model = open_for_inspection(path)
    assert repr(model) == "<Model (x: float32[1|4, 8]) -> (y: float32[1|4, 12])>"
    assert (model.architecture, model.info["target"], model.inputs[0].ranges) == (
        architecture,
        target,
        ((1, 4), (8, 8)),
    )
    assert (model.summary.operators, model.summary.kernels, model.summary.weight_bytes) == (2, 1, 384)
    model.save(tmp_path / "copy.om")
    assert (tmp_path / "copy.om").read_bytes() == path.read_bytes()


def test_gears_run():
    model = ge.load(STORED / f"gears.{machine()}.om")
    for batch in (1, 4):
        np.testing.assert_array_equal(model.run([X[:batch]])[0], np.maximum(X[:batch] @ W, 0), strict=True)
    with pytest.raises(ge.GeError, match="gear"):
        model.run([X[:2]])


def test_open_shapes_loops_state_and_faults_run():
    model, seen = ge.load(STORED / f"open.{machine()}.om"), np.zeros(12, np.float32)
    for ids, turns in [([3], 0), ([7, -1, 2, 0, 5], 3), ([], 2), ([1, 1], 1)]:
        y, before = model.run({"ids": np.int64(ids), "turns": turns})
        np.testing.assert_array_equal(y, W[ids] * np.float32(turns + 1), strict=True)
        np.testing.assert_array_equal(before, seen, strict=True)
        seen = seen + W[ids].sum(0)
    with pytest.raises(ge.GeError, match=r"'lookup.*index 8 is out of range for an axis of size 8"):
        model.run({"ids": [8], "turns": 0})
    with pytest.raises(ge.GeError, match="timeout"):
        model.run({"ids": [0], "turns": 2**62}, timeout=0.01)


def test_an_air_loads_whole_and_compiles():
    graph = Graph()
    graph.load_from_air(str(STORED / "dense.air"))
    assert [node.type for node in graph.get_all_nodes()] == ["Data", "Const", "MatMulV2", "Relu", "NetOutput"]
    for source in (graph, STORED / "dense.air"):
        np.testing.assert_array_equal(ge.compile(source).run([X[:3]])[0], np.maximum(X[:3] @ W, 0), strict=True)
