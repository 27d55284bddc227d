"""The ge command, called in this process. What needs a process of its own is in test_processes.py."""

import json
import platform
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import ge
from api.samples import WEIGHT, addition, assert_dense, dense, floats, lookup, model_of, reduction
from ge.cli import main


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(dense(), "dense.onnx")
    np.save("x.npy", floats(3, 64))
    np.savez("inputs.npz", x=floats(3, 64))


@pytest.fixture
def succeed(capsys):
    def run(*words):
        status, (out, err) = main(words), capsys.readouterr()
        assert (status, err) == (0, "")
        return out

    return run


@pytest.fixture
def fail(capsys):
    def run(*words, status=1):
        found, (out, err) = main(words), capsys.readouterr()
        assert (found, out) == (status, "")
        assert err.startswith("ge: error: ") and err.count("ge: ") == 1 and "a bug" not in err
        return err

    return run


@pytest.mark.parametrize("inputs", [("--input", "x=x.npy"), ("--inputs", "inputs.npz")])
def test_a_source_and_its_om_run_alike_whatever_they_are_called(inputs, succeed):
    assert "2 operators in 1 kernel" in succeed("compile", "dense.onnx", "-o", "compiled.onnx")
    Path("source.om").write_bytes(Path("dense.onnx").read_bytes())
    for model in ("source.om", "compiled.onnx"):
        assert "float32[3, 96]" in succeed("run", model, *inputs, "-o", "out.npz", "--threads", "1")
        np.testing.assert_allclose(np.load("out.npz")["y"], np.maximum(floats(3, 64) @ WEIGHT, 0), atol=1e-5)


def test_compile_options_reach_the_compiler(succeed):
    succeed("compile", "dense.onnx", "-o", "m.om", "--input-shape", "-1,64", "--dynamic-dims", "2;5", "--no-cache")
    assert ge.load("m.om").inputs[0].shape == ("2|5", 64)
    assert_dense(ge.load("m.om"), 5)
    succeed("compile", "dense.onnx", "-o", "m.om", "--input_shape=x:4,64", "--outputs", "product", "y")
    assert list(map(str, ge.load("m.om").outputs)) == ["product: float32[4, 96]", "y: float32[4, 96]"]


def test_a_constant_is_asked_for_by_its_flag(succeed, fail):
    onnx.save(reduction(), "sum.onnx")
    np.save("axes.npy", [1])
    assert "--constant NAME=FILE.npy" in fail("run", "sum.onnx")
    assert "float32[2] " in succeed("run", "sum.onnx", "--constant", "axes=axes.npy")


def test_a_warning_is_one_line(capsys):
    assert main(["inspect", "dense.onnx", "--precision", "int4-weights"]) == 0
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith("ge: warning: ") and "no effect" in line


@pytest.mark.parametrize("output", ["file", "allow_pickle", "/head/out:0"])
def test_names_and_paths_may_hold_any_sign(output, succeed):
    onnx.save(addition(names=("a=b:0", "/in/x", output)), "add.onnx")
    np.save("rate=1.npy", floats(3, 64))
    succeed("run", "add.onnx", "--input", "a=b:0=rate=1.npy", "--input", "/in/x=x.npy", "-o", "out.npz")
    np.testing.assert_array_equal(np.load("out.npz")[output], 2 * floats(3, 64))


def test_names_cannot_steer_the_terminal(succeed, fail):
    onnx.save(addition(names=("[bold]a[/]", "\x1b]0;title\x07", "\x9b2J\nsum")), "add.onnx")
    for text in (
        succeed("inspect", "add.onnx"),
        succeed("run", "add.onnx"),
        fail("run", "add.onnx", "--input=z=x.npy"),
    ):
        assert "[bold]a[/]" in text and r"\x1b]0;title\x07" in text
        assert text.replace("\n", "").isprintable()


def test_bfloat16_passes_through_files(succeed):
    onnx.save(model_of("(bfloat16[2] x) => (bfloat16[2] y) { y = Neg(x) }"), "neg.onnx")
    np.save("x.npy", np.array([1.5, -2], ml_dtypes.bfloat16))
    assert "-1.5 2" in succeed("run", "neg.onnx", "--input", "x=x.npy", "-o", "out.npz")
    assert np.load("out.npz")["y"].view(ml_dtypes.bfloat16).tolist() == [-1.5, 2]


def test_random_inputs_are_seeded_valid_indices(succeed):
    onnx.save(lookup(), "lookup.onnx")
    runs = []
    for seed in ("0", "0", "1"):
        assert "random" in succeed("run", "lookup.onnx", "--seed", seed, "-o", "out.npz")
        runs.append(np.load("out.npz")["rows"].tolist())
    assert runs[0] == runs[1] != runs[2]


@pytest.mark.parametrize(
    ("declared", "options", "shape"),
    [
        ("batch, length", [], [1, 32]),
        ("batch, 3, height, width", [], [1, 3, 224, 224]),
        ("batch, length", ["--input-shape", "a:4~8,2~5"], [4, 5]),
        ("batch, length", ["--input-shape", "a:-1,-1", "--dynamic-dims", "8,3;2,16;8,16"], [8, 3]),
    ],
)
def test_random_inputs_have_sizes_that_the_model_takes(declared, options, shape, succeed):
    onnx.save(addition(declared, declared), "add.onnx")
    assert succeed("run", "add.onnx", *options).count(f"float32{shape}") == 3


def test_an_om_is_timed_at_the_shape_that_is_asked_for(succeed):
    ge.compile(addition()).save("add.om")
    options = "add.om", "--input-shape", "a:7,9", "--seconds", "0", "--threads", "3"
    figures = json.loads(succeed("bench", *options, "--json"))
    assert (figures["inputs"], figures["threads"], figures["runs"]) == ({"a": [7, 9], "b": [7, 9]}, 3, 3)
    assert figures["min_ms"] <= figures["median_ms"] <= figures["p90_ms"]
    assert "3 runs on 3 threads" in succeed("bench", *options)


def test_inspect_shows_expressions_and_ranges_for_another_processor(succeed, fail):
    target = "x86-64-v3" if platform.machine() == "aarch64" else "aarch64"
    text = "(float[past, 4] a, float[new, 4] b) => (float[] y) { y = Concat<axis = 0>(a, b) }"
    onnx.save(model_of(text), "join.onnx")
    succeed("compile", "join.onnx", "-o", "join.om", "--target", target, "--input-shape", "b:1~8,4")
    shown = succeed("inspect", "join.om")
    assert all(part in shown for part in ("float32[new + past, 4]", "new from 1 to 8", target, "1 operator", "weights"))
    facts = json.loads(succeed("inspect", "join.om", "--json"))
    assert [tensor["ranges"] for tensor in facts["inputs"]] == [[[0, None], [4, 4]], [[1, 8], [4, 4]]]
    assert (facts["outputs"][0]["shape"], facts["target"], facts["operators"]) == (["new + past", 4], target, 1)
    assert facts["architecture"] in fail("run", "join.om")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run absent.onnx", "does not exist"),
        ("run x.npy", "is a NumPy array"),
        ("run .", "is a folder"),
        ("run cut.om", "cut.om"),
        ("inspect empty.om", "empty"),
        ("compile dense.om -o other.om", "already compiled"),
        ("run dense.om --target aarch64", "--target cannot change it"),
        ("run dense.om --input-shape x:1~4,64", "no range or -1"),
        ("run dense.om --input-shape z:1", "inputs are 'x'"),
        ("run dense.om --input-shape x:2000000000,2000000000", "no memory for the input 'x'"),
        ("run dense.onnx --input-shape x:1,,3", "at character 5"),
        ("run dense.onnx --target cuda:sm_12", "unknown CUDA target"),
        ("run dense.om --input z=x.npy", "no input 'z'"),
        ("run dense.om --input x=absent.npy", "cannot read 'absent.npy'"),
        ("run dense.om --input x=x.npy --input x=x.npy", "given twice"),
        ("run dense.om --input x=inputs.npz", "--inputs"),
        ("run dense.om --input x=dense.onnx", "not an .npy array"),
        ("run dense.om --input x=cut.npy", "cut short"),
        ("run dense.om --input x=objects.npy", "pickled"),
        ("run dense.om --inputs objects.npz", "pickled"),
        ("run dense.om --inputs x.npy", "--input NAME=x.npy"),
        ("run dense.om --inputs cut.npz", "damaged"),
        ("run dense.om -o absent/out.npz", "cannot write absent/out.npz"),
        ("run dense.om -o dense.om", "would destroy the model"),
        ("compile dense.onnx -o ./dense.onnx", "would destroy the model"),
    ],
)
def test_a_failure_is_one_message_and_changes_no_file(command, message, fail):
    ge.compile(dense()).save("dense.om")
    for whole in map(Path, ("dense.om", "x.npy", "inputs.npz")):
        whole.with_stem("cut").write_bytes(whole.read_bytes()[:-40])
    Path("empty.om").touch()
    np.save("objects.npy", np.array([None]))
    np.savez("objects.npz", x=np.array([None]))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in fail(*command.split())
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    "command",
    [
        "",
        "walk dense.onnx",
        "run",
        "compile dense.onnx",
        "run dense.onnx --input x.npy",
        "run dense.onnx --input x=x.npy --inputs inputs.npz",
        "run dense.onnx --threads 0",
        "bench dense.onnx --seconds nan",
    ],
)
def test_bad_usage_has_status_2(command, fail):
    assert "--help" in fail(*command.split(), status=2)
