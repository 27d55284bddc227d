"""Streams, threads and reuse never change a bit of the answer."""

import os

import numpy as np
import pytest

from compiling import CAREFUL, NATIVE, check, compiled, random_feeds, traced, weights
from gecore.backends.cpu.target import resolve_target
from gecore.compiler import compile_graphs
from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Symbol
from gecore.ops import primitives as p
from gecore.ops.declaration import at_node
from gecore.ops.known import dims_of
from gecore.ops.subgraphs import repeat, repeat_for
from gecore.runtime.model import Model

SCALE = int(os.environ.get("GE_RANDOM_SCALE", "1"))


def branching(seed):
    """Chains of products and row work that part and meet at random, some too small and some too large to fork."""
    rng = np.random.default_rng(seed)

    def network(x):
        values = [x]
        for number in range(rng.integers(15, 40)):
            a, b = (values[rng.integers(max(len(values) - 8, 0), len(values))] for _ in "ab")
            kind = rng.choice(["product", "product", "product", "sum", "centre", "join", "wide", "loop"])
            if kind == "sum":
                a = a * 0.5 + p.tanh(b)
            elif kind == "centre":
                a = a - p.reduce(b, reducer="add", axes=[int(rng.integers(2))]) * 0.01
            elif kind == "join":
                halves = [p.matmul(part, weights(64, 32, seed=number + i)) for i, part in enumerate((a, b))]
                a = p.concat(halves, axis=1)
            elif kind == "wide":
                a = p.matmul(p.tanh(p.matmul(a, weights(64, 900))), weights(900, 64))
            elif kind == "loop":
                [a] = repeat_for(
                    3, [a], lambda _, y, number=number: [p.tanh(p.matmul(y, weights(64, 64, seed=number)))]
                )
            else:
                a = p.tanh(p.matmul(a, weights(64, 64, seed=number)))
            values.append(a)
        return [value for value in values[1:] if not value.uses]

    return traced(network, x=(24, 64))


@pytest.mark.parametrize("seed", range(10 * SCALE))
def test_answer_has_the_same_bits_however_it_is_run(seed):
    graph = branching(seed)
    feeds = [random_feeds(graph, seed=number) for number in range(2)]
    plain = check(graph, streams=1, reuse_memory=False, threads=1)
    expected = [[y.tobytes() for y in plain.run(each)] for each in feeds]
    for options in ({"streams": 1}, {}, {"streams": 6, "debug": CAREFUL}, {"reuse_memory": False}):
        image = compile_graphs([graph], NATIVE, **options)
        for threads in (1, 2, 3, 8):
            model = Model.from_image(image, threads)
            for run in range(30):
                assert [y.tobytes() for y in model.run(feeds[run % 2])] == expected[run % 2], (options, threads)


def test_branching_graphs_do_use_streams_and_reuse_memory_across_them():
    target = resolve_target("x86-64-v3")  # what is worth a stream depends on the width of the vectors
    summaries = [compiled(branching(seed), target).summary for seed in range(4)]
    assert all(summary.streams > 1 and summary.events >= 2 for summary in summaries)
    assert all(summary.live_peak_bytes <= summary.arena_bytes < summary.unshared_bytes for summary in summaries)


def chain(x, seed, length=6):
    for step in range(length):
        x = p.tanh(p.matmul(x, weights(64, 64, seed=seed + step)))
    return x


def test_independent_chains_need_only_the_events_of_the_fork():
    graph = traced(lambda x: chain(x, 0) + chain(x, 10), x=(24, 64))
    summary = check(graph, streams=2).summary
    assert summary.streams == 2
    assert summary.events <= 3
    assert check(graph, streams=1).summary.events == 0


def test_work_that_splits_well_or_is_tiny_stays_on_one_stream():
    for rows in (4096, 1):
        graph = traced(lambda x: [chain(x, 0, 1), chain(x, 10, 1)], x=(rows, 64))
        assert compiled(graph).summary.streams == 1


def test_labels_choose_the_streams():
    def network(x):
        results = []
        for name in "abc":
            with at_node(name, "test"):
                results.append(chain(x, ord(name), 1))
        return results

    graph, labels = traced(network, x=(Symbol("n").dim, 64)), {"a": "first", "b": "second", "c": "third"}
    feeds = [random_feeds(graph, n=n) for n in (0, 1, 700)]
    assert check(graph, all_feeds=feeds, stream_labels=labels).summary.streams == 3
    assert check(graph, all_feeds=feeds, stream_labels=labels | {"c": "first"}).summary.streams == 2
    assert check(graph, all_feeds=feeds, stream_labels=labels, streams=1).summary.streams == 1


def test_loops_with_stacks_run_side_by_side():
    def network(x, turns):
        [count] = dims_of(p.cast(turns, dtype=DType.I64), "the turns")
        runs = [repeat_for(count, [x], lambda _, y, seed=seed: [chain(y, seed, 1)] * 2) for seed in (0, 1)]
        return [last for last, _ in runs] + [p.reduce(stack, reducer="add", axes=[0]) for _, stack in runs]

    graph = traced(network, x=(8, 64), turns=(1,))
    feeds = [random_feeds(graph) | {"turns": np.array([turns], np.float32)} for turns in (9, 0, 1, 40)]
    assert check(graph, all_feeds=feeds).summary.streams == 2


def test_timeout_stops_endless_loops_on_all_streams():
    def network(x, go):
        on = p.reshape(go, shape=()) > 0
        return [repeat(on, [x], lambda y, seed=seed: [on, chain(y, seed, 1)])[0] for seed in (0, 1)]

    model, x = compiled(traced(network, x=(8, 64), go=(1,))), np.ones((8, 64), np.float32)
    assert model.summary.streams == 2
    with pytest.raises(GeError, match="timeout"):
        model.run([x, np.ones(1, np.float32)], timeout=0.05)
    np.testing.assert_array_equal(model.run([x, np.zeros(1, np.float32)])[1], x)
