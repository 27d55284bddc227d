"""What becomes one kernel, and what shares memory. Each model is also checked against the reference."""

import ctypes

import numpy as np
import pytest

from compiling import check, compiled, planned, random_feeds, traced, weights
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Symbol
from gecore.ops import primitives as p
from gecore.ops.declaration import at_node
from gecore.ops.subgraphs import branch, repeat_for
from gecore.passes import DebugOptions
from gecore.planning import planner
from gecore.planning.plan import Launch

ROW_BYTES = 64 * 4


def normalised(x):
    centred = x - p.reduce(x, reducer="add", axes=[1]) * (1 / 64)
    return centred / p.sqrt(p.reduce(centred * centred, reducer="add", axes=[1]) + 1e-5)


def conv(x, seed):
    w = p.transpose(weights(16, 3, 3, 16, seed=seed), perm=[3, 0, 1, 2])
    return p.conv(x, w, strides=[1, 1], pads=[(1, 1)] * 2, dilations=[1, 1], groups=1)


def dense(x, columns=64, seed=0):
    return p.matmul(x, weights(x.shape[-1], columns, seed=seed))


@pytest.mark.parametrize(
    ("function", "kernels"),
    [
        (lambda x: p.tanh(x * 2) * x + p.exp(p.transpose(x, perm=[1, 0])), 1),
        (lambda x: p.transpose(p.reshape(p.tanh(dense(x) + x), shape=(64, 4, 16)), perm=[1, 0, 2]), 1),
        (normalised, 1),
        (lambda x: p.concat([dense(x, 8), p.tanh(x)], axis=1), 2),
        (lambda x: dense(p.slice_(x, starts=[0, 32], steps=[1, 1], sizes=[64, 32])), 1),
        (lambda x: x * p.exp(p.slice_(x, starts=[0, 0], steps=[1, 1], sizes=[1, 64])), 2),
    ],
    ids=["chain", "epilogue through views", "rows", "join", "split", "costly under a broadcast"],
)
def test_kernels(function, kernels):
    assert check(traced(function, x=(64, 64))).summary.kernels == kernels


def test_fusion_can_be_switched_off():
    graph = traced(lambda x: p.tanh(dense(x) + x), x=(64, 64))
    assert check(graph, debug=DebugOptions(disabled=frozenset(["fusion"]))).summary.kernels == 3


def test_network_changes_layout_only_at_its_ends():
    def network(x):
        for seed in range(4):
            x = p.maximum(conv(x, seed), 0)
        return x

    assert check(traced(network, x=(1, 16, 5, 5))).summary.kernels == 4 + 2


def test_rows_need_no_arena():
    assert check(traced(normalised, x=(64, 64))).summary.arena_bytes == 0


def test_residual_and_normalisation_are_written_in_place():
    def network(x):
        x = dense(x)
        for seed in range(3):
            x = normalised(dense(dense(x, 8, seed), 64, seed) + x)
        return dense(x)

    graph = traced(network, x=(100, 64))
    assert check(graph).summary.arena_bytes == 100 * ROW_BYTES + 100 * 8 * 4
    summary = check(graph, reuse_memory=False).summary
    assert summary.arena_bytes == summary.unshared_bytes == 7 * 100 * ROW_BYTES + 3 * 100 * 8 * 4


def test_operand_that_is_read_at_other_places_is_not_overwritten():
    def network(x):
        y = dense(x)
        return dense(y + p.transpose(y, perm=[1, 0]))

    assert check(traced(network, x=(64, 64))).summary.arena_bytes == 2 * 64 * ROW_BYTES


def test_order_finishes_one_wide_branch_before_the_next():
    def network(x):
        wide = [dense(x, 1024, seed) for seed in range(4)]
        return [dense(y, 8) for y in wide]

    assert check(traced(network, x=(64, 64)), streams=1).summary.arena_bytes == 64 * 1024 * 4


def test_branches_share_their_memory():
    def network(x, which):
        functions = [lambda seed=seed: [dense(dense(x, 1024, seed), 16)] for seed in range(3)]
        return branch(p.cast(p.reshape(which, shape=()), dtype=DType.I64), functions)

    graph = traced(network, x=(64, 64), which=(1,))
    feeds = [random_feeds(graph) | {"which": np.array([which], np.float32)} for which in range(3)]
    assert check(graph, all_feeds=feeds).summary.arena_bytes < 1.1 * 64 * 1024 * 4


def test_summary_is_at_the_largest_or_else_the_last_shapes():
    bounded, endless = (traced(lambda x: dense(dense(x)), x=(n.dim, 64)) for n in (Symbol("n", 1, 50), Symbol("n")))
    assert check(bounded, all_feeds=[random_feeds(bounded, n=3)]).summary.arena_bytes == 50 * ROW_BYTES
    assert check(endless, all_feeds=[random_feeds(endless, n=n) for n in (9, 3)]).summary.arena_bytes == 3 * ROW_BYTES


def test_poison_shows_a_stale_read(monkeypatch):
    """With each buffer poisoned one use too early, the answer must turn to NaN."""

    def too_early(steps, own):
        steps = with_poison(steps, own)
        return [steps[0], steps[2], steps[1], *steps[3:]]

    graph, with_poison = traced(lambda x: dense(dense(x)), x=(8, 64)), planner.with_poison
    check(graph, debug=DebugOptions(poison=True))
    monkeypatch.setattr(planner, "with_poison", too_early)
    assert np.isnan(compiled(graph, debug=DebugOptions(poison=True)).run(random_feeds(graph))[0]).all()


def test_hook_runs_before_each_kernel():
    calls = []
    hook = ctypes.CFUNCTYPE(None)(lambda: calls.append(None))
    debug = DebugOptions(before_kernel=ctypes.cast(hook, ctypes.c_void_p).value)
    assert check(traced(lambda x: dense(dense(x)), x=(8, 64)), debug=debug).summary.kernels == len(calls) == 2


@pytest.mark.parametrize(("axis", "shared"), [(2, [64 * 64]), (1, [64])], ids=["rows", "columns"])
def test_stages_do_not_share_the_loop_that_vectors_need(axis, shared):
    def centred(x):
        below_top = x - p.reduce(x, reducer="max", axes=[axis])
        return p.reduce(below_top, reducer="min", axes=[axis])

    graph = traced(centred, x=(64, 64, 64))
    check(graph)
    (kernel,) = (step.kernel for step in planned(graph).steps if isinstance(step, Launch))
    assert [loop.extent for loop in kernel.outer] == shared


def test_a_loop_does_not_overwrite_the_parts_of_its_first_state():
    def function(x):
        part = p.tanh(x)
        (last,) = repeat_for(3, [p.concat([part, p.exp(x)], axis=0)], lambda _, state: [state * 2])
        return part + p.reduce(last, reducer="max", axes=[0])

    check(traced(function, x=(4, 8)))


def test_a_kernel_that_reads_its_own_part_is_ordered_with_the_other_parts():
    def function(x):
        top = p.reduce(x, reducer="max", axes=[1])
        with at_node("aside", "Tanh"):
            other = p.tanh(dense(x, 8))
        return p.concat([top, other], axis=1), x - top

    check(traced(function, x=(64, 64)), stream_labels={"aside": "second"})


@pytest.mark.parametrize(("rows", "columns", "kernels"), [(512, 256, 2), (500, 256, 1), (512, 32, 1)])
def test_a_transposed_left_side_is_copied_only_if_it_would_crowd_the_cache(rows, columns, kernels):
    graph = traced(lambda x, w: p.matmul(p.transpose(x, perm=[1, 0]), w), x=(24, rows), w=(24, columns))
    check(graph)
    assert sum(isinstance(step, Launch) for step in planned(graph).steps) == kernels
