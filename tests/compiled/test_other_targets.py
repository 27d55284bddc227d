"""Whole models for targets that this machine may lack: AArch64 runs under qemu-user, and AVX-512 is compiled."""

import io
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from compiling import NATIVE, check, compiled, random_feeds, traced, weights
from gecore.backends.cpu.target import resolve_target
from gecore.ops import primitives as p
from gecore.ops.reference import interpret
from random_graphs import assert_same, random_case

SOURCES = Path(__file__).parents[2] / "native"


def network(x):
    """Winograd, a depthwise convolution, attention and a product with a long epilogue."""
    options = {"strides": [1, 1], "pads": [(1, 1)] * 2, "dilations": [1, 1]}
    x = p.conv(x, p.transpose(weights(32, 3, 3, 40), perm=[3, 0, 1, 2]), groups=1, **options)
    x = p.conv(p.maximum(x, 0), p.transpose(weights(1, 3, 3, 40), perm=[3, 0, 1, 2]), groups=40, **options)
    x = p.transpose(p.reshape(x, shape=(1, 40, 27 * 21)), perm=[0, 2, 1])
    scores = p.exp(p.matmul(x, p.transpose(x, perm=[0, 2, 1])) * 0.05)
    x = p.matmul(scores / p.reduce(scores, reducer="add", axes=[2]), x)
    return p.erf(p.tanh(p.matmul(x, weights(1, 40, 100))))


def case(seed):
    if seed is None:
        graph = traced(network, x=(1, 32, 27, 21))
        return graph, [random_feeds(graph)]
    return random_case(700_000 + seed, symbolic=seed % 2 == 1, control_flow=seed % 3 == 0)


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    if not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")):
        pytest.skip("running AArch64 code takes qemu-user and gcc-aarch64-linux-gnu")
    program = tmp_path_factory.mktemp("aarch64") / "run_om"
    flags = ["-std=c11", "-D_GNU_SOURCE", "-O1", "-static", "-pthread", "-I", SOURCES / "include"]
    sources = [Path(__file__).with_name("run_om.c"), *sorted((SOURCES / "runtime").glob("*.c"))]
    subprocess.run(["aarch64-linux-gnu-gcc", *flags, *sources, "-o", program], check=True)
    return ["qemu-aarch64", program]


@pytest.mark.parametrize("seed", [None, *range(30)])
def test_aarch64(emulator, tmp_path, seed):
    (graph, all_feeds), path = case(seed), tmp_path / "model.om"
    model = compiled(graph, resolve_target("aarch64"))
    model.save(path)
    for feeds in all_feeds:
        arrays = [feeds[spec.name] for spec in model.inputs]
        given = b"".join(np.array(x.shape, np.int64).tobytes() + x.tobytes() for x in arrays)
        result = subprocess.run([*emulator, path], input=given, capture_output=True, timeout=120)
        assert result.returncode == 0, result.stderr
        stream, outputs = io.BytesIO(result.stdout), []
        for spec in model.outputs:
            shape = np.frombuffer(stream.read(8 * len(spec.shape)), np.int64)
            outputs.append(np.frombuffer(stream.read(shape.prod() * spec.dtype.itemsize), spec.dtype).reshape(shape))
        assert_same(outputs, interpret(graph, feeds))


@pytest.mark.parametrize("seed", [None, *range(30)])
def test_avx512(seed):
    (graph, all_feeds), target = case(seed), resolve_target("x86-64-v4")
    if set(target.features) <= set(NATIVE.features):
        check(graph, target, all_feeds)
    else:
        assert "avx512f" in compiled(graph, target).features
