"""Whole models for targets that this machine may lack. AArch64 runs under qemu-user, and AVX-512 and AMX in Bochs."""

import io
import itertools
import os
import shutil
import subprocess

import numpy as np
import pytest

from compiling import NATIVE, check, compiled, random_feeds, traced, weights
from emulation import build_runner, decoded_outputs, encoded_inputs, run_in_bochs
from gecore.backends.cpu.target import resolve_target
from gecore.compiler import compile_graphs
from gecore.ops import primitives as p
from gecore.ops.reference import interpret
from narrow_products import CASES, narrow_case
from random_graphs import assert_same, random_case

SEEDS = [None, *range(30)]
NEWER_X86 = ["x86-64-v3+vnni", "x86-64-v4", "x86-64-v4+vnni+bf16", "x86-64-v4+vnni+bf16+amx"]


def network(x):
    """Winograd, windows alone, in a tandem and in groups, attention and a product with a long epilogue."""
    options = {"strides": [1, 1], "pads": [(1, 1)] * 2, "dilations": [1, 1]}
    x = p.conv(x, p.transpose(weights(32, 3, 3, 40), perm=[3, 0, 1, 2]), groups=1, **options)
    x = p.conv(p.maximum(x, 0), p.transpose(weights(1, 3, 3, 40), perm=[3, 0, 1, 2]), groups=40, **options)
    x = p.conv(p.tanh(x), weights(40, 4, 3, 3), groups=10, **options)
    x = p.conv(x, p.transpose(weights(40, 1, 1, 40), perm=[3, 0, 1, 2]), groups=1, **options | {"pads": [(0, 0)] * 2})
    x = p.conv(p.tanh(x), p.transpose(weights(1, 3, 3, 40, seed=1), perm=[3, 0, 1, 2]), groups=40, **options)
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
    build_runner("aarch64-linux-gnu-gcc", program)

    def run(model, feeds, path):
        model.save(path)
        command = ["qemu-aarch64", program, path]
        result = subprocess.run(command, input=encoded_inputs(model, feeds), capture_output=True, timeout=120)
        assert result.returncode == 0, result.stderr
        return decoded_outputs(model, io.BytesIO(result.stdout))

    return run


@pytest.mark.parametrize("seed", SEEDS)
def test_aarch64(emulator, tmp_path, seed):
    graph, all_feeds = case(seed)
    model = compiled(graph, resolve_target("aarch64"))
    for feeds in all_feeds:
        assert_same(emulator(model, feeds, tmp_path / "model.om"), interpret(graph, feeds))


@pytest.mark.parametrize("name", CASES)
def test_dot_products_of_aarch64(emulator, tmp_path, name):
    graph, all_feeds = narrow_case(name)
    model = compiled(graph, resolve_target("aarch64+dotprod+bf16"), precision="bf16")
    for feeds in all_feeds:
        np.testing.assert_array_equal(emulator(model, feeds, tmp_path / "model.om")[0], interpret(graph, feeds)[0])


@pytest.mark.parametrize("seed", SEEDS)
def test_avx512(seed):
    (graph, all_feeds), target = case(seed), resolve_target("x86-64-v4")
    if set(target.features) <= set(NATIVE.features):
        check(graph, target, all_feeds)
    else:
        assert "avx512f" in compiled(graph, target).features


@pytest.mark.skipif("BOCHS" not in os.environ, reason="see `make test-avx512`")
@pytest.mark.parametrize("target", NEWER_X86)
def test_newer_x86_in_bochs(tmp_path, target):
    cases = [(name, "bf16", *narrow_case(name)) for name in CASES]
    cases += [(seed, None, *case(seed)) for seed in [None, *range(120)] if target == "x86-64-v4"]
    expected, runs = [], []
    for name, precision, graph, all_feeds in cases:
        image = compile_graphs([graph], resolve_target(target), precision=precision, streams=1)
        for feeds, threads in itertools.product(all_feeds, (1, 16)):
            expected.append((name, interpret(graph, feeds)))
            runs.append((image, feeds, threads))
    outputs = run_in_bochs(runs, tmp_path)
    for name, answer in expected:
        print(name)
        assert_same(next(outputs), answer)
