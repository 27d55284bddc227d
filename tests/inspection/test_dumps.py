"""Dumps of graphs, kernels and tensors."""

import os
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import onnx
import pytest

import ge
from api.samples import addition, floats, model_of
from ge.pyatc.__main__ import main as atc
from gecore.inspection import dump_files
from gecore.ir.text import parse
from gecore.ops.reference import interpret
from inspection.planting import layers, layers_in_numpy

X = floats(5, 32)
BRANCH = """(float[3] x, bool c) => (float[3] y) {
    one = Constant<value = float {1}>()
    same = Mul(x, one)
    y = If(c) <then_branch = a () => (float[3] t) { t = Tanh(same) },
        else_branch = b () => (float[3] e) { e = Neg(x) }> }"""


def test_each_stage_is_dumped_as_text_and_as_valid_onnx():
    paths = ge.dump(model_of(BRANCH), "out", graphs=True)
    stages = [Path(path).stem.partition("_")[2] for path in paths[::2]]
    assert (stages[:2], stages[-1]) == (["source", "expansion"], "optimised") and "simplify" in stages
    assert sorted(paths) == sorted(map(str, Path("out/graphs").iterdir())) and os.listdir("out") == ["graphs"]
    x = floats(3)
    for text in paths[2::2]:
        [y] = interpret(parse(Path(text).read_text()), {"x": x, "c": np.array(True)})
        np.testing.assert_allclose(y, np.tanh(x), atol=1e-6)
    kinds = []
    for path in paths[1::2]:
        onnx.checker.check_model(model := onnx.load(path))
        assert [value.name for value in (*model.graph.input, *model.graph.output)] == ["x", "c", "y"]
        kinds.append({node.op_type for node in model.graph.node})
    assert "Mul" in kinds[0] and "mul" in kinds[1] and "mul" not in kinds[-1]


@pytest.fixture
def dump_folder(monkeypatch):
    for name in ("NPU_COLLECT_PATH", "ASCEND_WORK_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("DUMP_GRAPH_PATH", "dumps")
    dump_files._folder.cache_clear()
    yield Path(f"dumps/pid_{os.getpid()}_deviceid_0")
    dump_files._folder.cache_clear()


def through_atc():
    with pytest.raises(SystemExit, match=r"^0$"):
        atc("atc", ["--model=m.onnx", "--framework=5", "--output=m"])


@pytest.mark.parametrize("compile_", [lambda: ge.compile("m.onnx"), through_atc])
def test_ge_s_variable_dumps_even_a_model_that_is_cached(compile_, dump_folder, monkeypatch):
    onnx.save(layers(1, rows=2), "m.onnx")
    compile_()
    assert not dump_folder.exists()
    monkeypatch.setenv("DUMP_GE_GRAPH", "2")
    compile_()
    [source], [text] = dump_folder.glob("ge_onnx_*_graph_*_source.pbtxt"), dump_folder.glob("ge_text_*_optimised.txt")
    assert "squash_0" in [node.name for node in onnx.load(source).graph.node]
    assert "tanh(" in text.read_text() and text.stat().st_size < 2000


def test_a_bad_value_of_the_variable_is_refused(monkeypatch):
    monkeypatch.setenv("DUMP_GE_GRAPH", "yes")
    with pytest.raises(ge.GeError, match="DUMP_GE_GRAPH must be"):
        ge.compile(layers(1))


@pytest.mark.parametrize(("target", "instruction"), [("x86-64-v3", "vfmadd"), ("aarch64", "fmla")])
def test_a_kernel_is_chosen_by_its_number_or_its_node(target, instruction, command):
    onnx.save(layers(), "m.onnx")
    out, _ = command("dump", "m.onnx", "-o", "out", "--target", target, "--kernels", "squash_2", "0")
    index, ir, assembly = out.split()[:3]
    rows = [line.split("\t") for line in Path(index).read_text().splitlines()[1:]]
    assert [row[0] for row in rows] == ["0", "2"] and "'squash_2'" in rows[1][-1] and Path(ir).stem == rows[0][1]
    llvm.parse_assembly(Path(ir).read_text()).verify()
    assert instruction in Path(assembly).read_text()
    assert "did you mean 'squash_" in command("dump", "m.onnx", "-o", "out", "--kernels", "sqash_2", status=1)[1]


def test_tensors_are_chosen_by_their_names_their_nodes_and_patterns(command):
    onnx.save(layers(), "m.onnx")
    np.save("x.npy", X)
    command("dump", "m.onnx", "-o", "out", "--input", "h0=x.npy", "--tensors", "p1", "add_3", "squash_*", "h0")
    found, expected = {path.stem: np.load(path) for path in Path("out/tensors").glob("*.npy")}, layers_in_numpy(X)
    assert found.keys() == {"p1", "h4", "s0", "s1", "s2", "s3", "h0"}
    for name, array in found.items():
        np.testing.assert_allclose(array, expected[name], atol=1e-5, strict=True)
    assert "no tensor or node 'p9'" in command("dump", "m.onnx", "-o", "out", "--tensors", "p9", status=1)[1]


def test_names_from_a_model_stay_inside_the_folder():
    names = ["../../a[0]", "..\\..\\a[0]", "/" + "long" * 200 + "\n"]
    a, b = floats(2, 3), floats(3, 2).T
    index, *paths = ge.dump(addition(names=names), "out", [a, b], tensors=names)
    assert {Path(path).parent for path in paths} == {Path("out/tensors")} and os.listdir() == ["out"]
    for path, expected in zip(paths, (a, b, a + b), strict=True):
        np.testing.assert_array_equal(np.load(path), expected)
    assert len(Path(index).read_text().splitlines()) == 4


def test_an_om_has_nothing_to_dump(command):
    ge.compile(layers(1)).save("m.om")
    assert "dumps need its source" in command("dump", "m.om", "-o", "out", status=1)[1]
    onnx.save(layers(1), "m.onnx")
    assert "cannot make the folder" in command("dump", "m.onnx", "-o", "m.om", status=1)[1]
