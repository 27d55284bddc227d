"""Products on dot instructions, and the precisions that a user can ask for."""

import dataclasses

import ml_dtypes
import numpy as np
import pytest

from compiling import NATIVE, TARGETS, compiled, random_feeds, traced, weights
from gecore.backends.cpu.backend import machine
from gecore.backends.cpu.target import resolve_target
from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ops import primitives as p
from gecore.ops.expansion import expand
from gecore.ops.reference import interpret
from gecore.passes import optimise
from gecore.planning.narrowing import narrow_products
from gecore.planning.options import PlanOptions
from narrow_products import CASES, narrow_case


def narrowed(graph, target, **options):
    primitives = expand(graph)
    optimise(primitives)
    narrow_products(primitives, PlanOptions(machine(resolve_target(target)), **options))
    return primitives


@pytest.mark.parametrize("target", [name for name in ("native", "cramped", "avx2") if name in TARGETS])
@pytest.mark.parametrize("name", CASES)
def test_on_this_machine(name, target):
    graph, all_feeds = narrow_case(name)
    model = compiled(graph, TARGETS[target], precision="bf16")
    for feeds in all_feeds:
        np.testing.assert_array_equal(model.run(feeds)[0], interpret(graph, feeds)[0])


@pytest.mark.parametrize("target", ["x86-64-v4+vnni+bf16+amx", "aarch64+dotprod+bf16"])
@pytest.mark.parametrize("name", CASES)
def test_narrowing_keeps_the_meaning(name, target):
    graph, all_feeds = narrow_case(name)
    rewritten = narrowed(graph, target, bfloat16=True)
    for feeds in all_feeds:
        np.testing.assert_array_equal(interpret(rewritten, feeds)[0], interpret(graph, feeds)[0])


@pytest.mark.parametrize(
    ("name", "target", "needed"),
    [
        ("bytes", "x86-64-v3+vnni", {"avxvnni"}),
        ("unsigned weights", "x86-64-v4+vnni+bf16", {"avx512vnni"}),
        ("filters with zero points", "x86-64-v4+vnni", {"avx512vnni"}),
        ("bytes padded with their zero point", "x86-64-v4+amx+vnni", {"amx-tile", "amx-int8"}),
        ("a lone row of bytes", "x86-64-v4+amx+vnni", {"avx512vnni"}),
        ("attention", "x86-64-v4+vnni+bf16", {"avx512bf16"}),
        ("floats", "x86-64-v4+amx", {"amx-tile", "amx-bf16"}),
        ("signed bytes", "aarch64+dotprod+bf16", {"dotprod"}),
        ("depthwise bytes", "x86-64-v4+vnni+bf16+amx", set()),
    ],
)
def test_a_model_needs_only_the_extensions_that_it_uses(name, target, needed):
    target = resolve_target(target)
    assert set(compiled(narrow_case(name)[0], target, precision="bf16").features) - set(target.features) == needed


@pytest.mark.parametrize("name", ["small weights", "floats"])
def test_a_target_with_narrowed_vectors(name):
    graph, [feeds] = narrow_case(name)
    model = compiled(graph, dataclasses.replace(NATIVE, vector_bytes=16), precision="bf16")
    np.testing.assert_array_equal(model.run(feeds)[0], interpret(graph, feeds)[0])
    halved = dataclasses.replace(resolve_target("x86-64-v4+vnni+bf16+amx"), vector_bytes=32)
    assert compiled(graph, halved, precision="bf16").features == halved.features


def test_float32_stays_float32_unless_asked():
    target = resolve_target("x86-64-v4+vnni+bf16+amx")
    assert compiled(narrow_case("floats")[0], target).features == target.features
    rewritten = narrowed(narrow_case("attention")[0], "x86-64-v4+bf16")
    assert all(value.dtype is not DType.BF16 for node in rewritten for value in node.outputs)


def test_an_unknown_extension_is_refused():
    with pytest.raises(GeError, match="x86-64-v3 has no extension 'amx': it has vnni"):
        resolve_target("x86-64-v3+amx")


def test_a_depthwise_sum_that_floats_would_round_stays_in_integers():
    def depthwise(x):
        filters = p.const(value=np.full((4, 1, 3), 2**17 + 1, np.int32))
        wide = p.cast(p.cast(x * 100, dtype=DType.I8), dtype=DType.I32)
        return p.conv(wide, filters, strides=[1], pads=[(0, 0)], dilations=[1], groups=4)

    graph = traced(depthwise, x=(1, 4, 50))
    feeds = random_feeds(graph)
    np.testing.assert_array_equal(compiled(graph).run(feeds)[0], interpret(graph, feeds)[0])


def test_bf16_rounds_the_operands_and_nothing_else():
    graph = traced(lambda x: p.matmul(x, weights(300, 64)), x=(8, 300))
    feeds, [w] = random_feeds(graph), [node.output.constant for node in graph if node.op == p.const.key]
    x = feeds["x"].astype(ml_dtypes.bfloat16) if machine(NATIVE).bfloat16_speed else feeds["x"]
    expected = x.astype(np.float64) @ w.astype(ml_dtypes.bfloat16).astype(np.float64)
    np.testing.assert_allclose(compiled(graph, precision="bf16").run(feeds)[0], expected, atol=1e-5)


@pytest.mark.parametrize(("precision", "bits", "block"), [("int8-weights", 8, 128), ("int4-weights", 4, 32)])
@pytest.mark.parametrize("rows", [1, 20])
def test_quantised_weights_are_within_a_step_and_stay_small(precision, bits, block, rows):
    graph = traced(lambda x: p.matmul(x, weights(256, 100)), x=(rows, 256))
    model, [w] = compiled(graph, precision=precision), [x.output.constant for x in graph if x.op == p.const.key]
    starts = [*range(0, 256 - rows, rows), 256 - rows]
    seen = np.zeros_like(w)
    for start in starts:
        [seen[start : start + rows]] = model.run([np.eye(256, dtype=np.float32)[start : start + rows]])
    steps = np.abs(w).reshape(-1, block, 100).max(axis=1).repeat(block, axis=0) / 2 ** (bits - 1)
    assert (np.abs(seen - w) <= 1.001 * steps).all()
    assert np.abs(seen - w).mean() < 0.3 * steps.mean()
    assert model.summary.weight_bytes < w.size * (bits + 3) / 8


def test_small_weights_and_infinite_ones_are_not_quantised():
    def products(x):
        return p.matmul(x, weights(256, 10)), p.matmul(x, p.const(value=np.full((256, 100), np.inf, np.float32)))

    graph = traced(products, x=(2, 256))
    model = compiled(graph, precision="int4-weights")
    assert "has no effect" in model.info["warnings"][0]
    feeds = random_feeds(graph)
    for ours, plain in zip(model.run(feeds), compiled(graph).run(feeds)):
        np.testing.assert_array_equal(ours, plain)


def test_pieces_for_many_threads_give_the_same_bits():
    def network(x):
        x = p.conv(
            x,
            p.transpose(weights(32, 3, 3, 32), perm=[3, 0, 1, 2]),
            strides=[1, 1],
            pads=[(1, 1)] * 2,
            dilations=[1, 1],
            groups=1,
        )
        x = p.matmul(p.transpose(p.reshape(x, shape=(1, 32, 23 * 21)), perm=[0, 2, 1]), weights(1, 32, 640))
        x = p.matmul(p.tanh(x), weights(1, 640, 40))
        scores = p.exp(p.matmul(x, p.transpose(x, perm=[0, 2, 1])) * 0.05)
        return p.matmul(scores / p.reduce(scores, reducer="add", axes=[2]), x)

    graph = traced(network, x=(1, 32, 23, 21))
    feeds, target = random_feeds(graph), dataclasses.replace(NATIVE, l2_bytes=1 << 16)
    [alone], *others = (compiled(graph, target, threads).run(feeds) for threads in (1, 3, 16))
    np.testing.assert_allclose(alone, interpret(graph, feeds)[0], atol=1e-5)
    for [shared] in others:
        np.testing.assert_array_equal(shared, alone)
