"""One .om with code for several targets."""

import shutil
import subprocess
from pathlib import Path
from platform import machine

import numpy as np
import pytest

import ge
from api.samples import WEIGHT, assert_dense, dense, floats, lookup
from gecore.backends.cpu.target import resolve_target

ROOT = Path(__file__).parents[2]
TARGETS = ["x86-64-v2", "aarch64", "x86-64-v4", "x86-64-v3"]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    path = tmp_path_factory.mktemp("fleet") / "dense.om"
    ge.compile(dense(), "x:-1,64", dynamic_batch_size=[1, 5], target=TARGETS).save(path)
    return path


def test_the_best_target_is_chosen(fleet):
    model, present = ge.load(fleet), set(resolve_target("native").features)
    assert model.info["targets"] == ["aarch64", "x86-64-v4", "x86-64-v3", "x86-64-v2"]
    runnable = [name for name in model.info["targets"] if set(resolve_target(name).features) <= present]
    assert model.info["target"] == runnable[0]
    for batch in (1, 5):
        assert_dense(model, batch)


@pytest.mark.skipif(machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-user on x86-64")
def test_older_processors_run_the_same_file(fleet, tmp_path):
    sources = [ROOT / "tests" / "compiled" / "run_om.c", *ROOT.glob("native/runtime/*.c")]
    flags = ["-D_GNU_SOURCE", "-pthread", "-I", ROOT / "native" / "include"]
    subprocess.run(["cc", *flags, *sources, "-o", tmp_path / "run_om"], check=True)
    x = floats(5, 64)

    def run_on(cpu):
        command = ["qemu-x86_64", "-cpu", cpu, tmp_path / "run_om", fleet]
        return subprocess.run(command, input=np.int64(x.shape).tobytes() + x.tobytes(), capture_output=True)

    # Only x86-64-v2 lacks the fused multiply-add, so the last bits tell which code has run.
    for cpu, target in (("Nehalem", "x86-64-v2"), ("Haswell", "x86-64-v3")):
        y = np.frombuffer(run_on(cpu).stdout, np.float32, offset=16).reshape(5, 96)
        np.testing.assert_allclose(y, np.maximum(x @ WEIGHT, 0), atol=1e-5)
        alone = ge.compile(dense(), "x:-1,64", dynamic_batch_size=[1, 5], target=target)
        if set(alone.features) <= set(resolve_target("native").features):
            np.testing.assert_array_equal(y, alone.run(x)[0])
    assert b"lacks: sse4.1" in run_on("core2duo").stderr


def test_equal_weights_are_stored_once():
    model = ge.compile(lookup(), target=" x86-64-v2, x86-64-v3,aarch64,x86-64-v2,")
    assert (model.summary.weight_bytes, len(model.info["targets"])) == (WEIGHT.nbytes, 3)
    np.testing.assert_array_equal(model.run([np.int64([3, 63])])[0], WEIGHT[[3, 63]])
    with pytest.raises(ge.GeError, match=r"embedding.*index 64"):
        model.run([np.int64([64])])


@pytest.mark.parametrize("target", [[], "", ["native", 3], "native,,aarch64", ["native", "z80"]])
def test_a_bad_list_is_refused(target):
    with pytest.raises(ge.GeError, match="target"):
        ge.compile(dense(), target=target)
