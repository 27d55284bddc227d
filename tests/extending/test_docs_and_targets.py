"""The code in docs/extending.md, and targets of one's own."""

import re
from pathlib import Path

import pytest

import ge
from extensions import assert_runs, graph_of
from ge.es.all import MatMul, SoftmaxV2
from ge.targets import register_target
from gecore.backends.cpu import target
from onnx_text import floats

PAGE = Path(__file__).parents[2] / "docs" / "extending.md"


@pytest.fixture(autouse=True)
def _no_targets_left(monkeypatch):
    monkeypatch.setattr(target, "_ADDED", {})


def test_the_code_on_the_page_runs():
    blocks, names = (
        re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL),
        {"__name__": "page"},
    )
    assert len(blocks) == 6 and all("assert" in block for block in blocks)
    for block in blocks:
        exec(block, names)


@pytest.mark.parametrize("width", [16, 32])
def test_a_target_with_narrower_vectors_and_tiny_caches_gives_the_same(width):
    level = target._host_level()
    register_target("mine", like=level.name, vector_bytes=min(width, level.vector_bytes), l1_bytes=1024, l2_bytes=4096)
    x, w = floats(19, 70), floats(70, 37) / 8
    powers = 2.718281828 ** (x @ w)
    graph = graph_of(lambda x: SoftmaxV2(MatMul(x, w)), [19, 70])
    assert assert_runs(graph, [x], [powers / powers.sum(1, keepdims=True)], target="mine").info["target"] == "mine"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("native", {}),
        ("aarch64", {}),
        ("a,b", {}),
        ("a", {"cpu": 'x" y'}),
        ("a", {"vector_bytes": 32}),
        ("a", {"l1_bytes": 3}),
    ],
)
def test_a_bad_target_is_refused(name, options):
    with pytest.raises(ge.GeError):
        register_target(name, like="x86-64-v2", **options)
