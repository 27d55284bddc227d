"""`reshape_index` and each view's `source_index`, against what NumPy does to a tensor of distinct numbers."""

import random

import numpy as np
import pytest

from gecore.ir.dtypes import DType
from gecore.ir.graph import Graph, Level
from gecore.ir.symbolic import Symbol, ceil_div, evaluate, maximum, minimum, product, recombine, substitute
from gecore.ir.types import TensorType
from gecore.ops import primitives as p
from gecore.ops.declaration import OPERATORS, Builder, Primitive, primitive_of
from gecore.ops.primitives.views import reshape_index
from gecore.ops.reference import run_graph
from integer_oracle import value_of

SEEDS = range(300)
N, M = Symbol("n"), Symbol("m")


def random_factors(rng, symbolic):
    choices = [1, 2, 2, 3, 4, 5] + [N.dim, N.dim, M.dim, N.dim + 1, N.dim + M.dim] * symbolic
    return [rng.choice(choices) for _ in range(rng.randint(0, 4))]


def regrouped(rng, factors):
    """A shape with these factors, in this order or in another."""
    if rng.random() < 0.4:
        factors = rng.sample(factors, len(factors))
    shape = []
    for factor in factors:
        if shape and rng.random() < 0.4:
            shape[-1] *= factor
        elif isinstance(factor, int) and factor % 2 == 0 and rng.random() < 0.5:
            shape += rng.sample([2, factor // 2], 2)
        else:
            shape += [1] * (rng.random() < 0.15) + [factor]
    return tuple(shape)


def random_slice(rng, x):
    def along(extent):
        step, margin = rng.choice([1, 1, 2, 3]), minimum(rng.choice([0, 0, 1, 2]), extent)
        size = ceil_div(extent - margin, step)
        return (margin, step, size) if rng.random() < 0.6 else (extent - 1 - margin, -step, size)

    runs = [along(extent) for extent in x.shape]
    return p.slice_(x, starts=[run[0] for run in runs], steps=[run[1] for run in runs], sizes=[run[2] for run in runs])


def random_broadcast(rng, x):
    def stretched(size):
        if size == 1:
            return rng.choice([1, 2, 3, M.dim if x.type.symbols else 4])
        return maximum(N.dim, M.dim) if size == N.dim and rng.random() < 0.5 else size

    return p.broadcast(x, shape=[stretched(size) for size in x.shape])


VIEWS = {
    p.reshape: lambda rng, x: p.reshape(x, shape=regrouped(rng, list(x.shape))),
    p.transpose: lambda rng, x: p.transpose(x, perm=rng.sample(range(x.rank), x.rank)),
    p.slice_: random_slice,
    p.broadcast: random_broadcast,
    p.packed: lambda rng, x: p.packed(x),
}


def loop_indices(shape):
    return [Symbol.index(f"i{axis}", size) for axis, size in enumerate(shape)]


def assert_reads(source, index, result, loops, sizes):
    """`result[loops]` is `source[index]` everywhere, and `index` never leaves `source`."""
    if result.size:
        values = sizes | dict(zip(loops, np.indices(result.shape)))
        places = [np.broadcast_to(value_of(place, values), result.shape) for place in index]
        assert all(((place >= 0) & (place < size)).all() for place, size in zip(places, source.shape)), index
        assert (source[tuple(places)] == result).all(), index


def numbered(shape, sizes):
    concrete = [evaluate(size, sizes) for size in shape]
    return np.arange(product(concrete), dtype=np.int64).reshape(concrete)


def test_every_view_is_covered():
    assert set(VIEWS) == {kind for kind in OPERATORS.values() if isinstance(kind, Primitive) and kind.source_index}


@pytest.mark.parametrize("symbolic", [False, True])
def test_reshape_index(symbolic):
    for rng in map(random.Random, SEEDS):
        factors = random_factors(rng, symbolic)
        old, new = regrouped(rng, factors), regrouped(rng, factors)
        loops = loop_indices(old)
        index = reshape_index(tuple(loop.dim for loop in loops), old, new)
        for n, m in [(1, 1), (2, 3), (4, 1), (0, 2)]:
            sizes = {N: n, M: m}
            assert_reads(numbered(new, sizes), index, numbered(old, sizes), loops, sizes)


def test_reshape_index_between_sizes_that_only_a_requirement_makes_equal():
    old, new, sizes = (2, N.dim, 4, 3), (2, M.dim, 2, 3), {N: 3, M: 6}
    loops = loop_indices(old)
    index = reshape_index(tuple(loop.dim for loop in loops), old, new)
    assert (index[0], index[3]) == (loops[0].dim, loops[3].dim)
    assert_reads(numbered(new, sizes), index, numbered(old, sizes), loops, sizes)


@pytest.mark.parametrize("symbolic", [False, True])
def test_chains_of_views(symbolic):
    """Composed as fusion composes them, down to a flat offset, and with a loop split into tiles."""
    for rng in map(random.Random, SEEDS):
        graph = Graph(level=Level.PRIMITIVE)
        x = y = graph.add_input("x", TensorType(DType.I64, regrouped(rng, random_factors(rng, symbolic))))
        with Builder(graph).active():
            for _ in range(rng.randint(1, 4)):
                y = rng.choice([*VIEWS.values(), VIEWS[p.reshape]])(rng, y)
        graph.add_output("y", y)

        loops = loop_indices(y.shape)
        index = tuple(loop.dim for loop in loops)
        for node in reversed(graph):
            index = primitive_of(node).source_index(node, index)
        offset = 0
        for place, size in zip(index, x.shape):
            offset = offset * size + place
        offset = recombine(offset)

        # The sizes keep to the requirement of `random_broadcast`: n is 1, or the larger one.
        for n, m in [(1, 1), (1, 3), (3, 2), (4, 4), (5, 1), (2, 0), (0, 0)]:
            sizes = {N: n, M: m}
            source = numbered(x.shape, sizes)
            (result,) = run_graph(graph, [source], sizes)
            assert_reads(source, index, result, loops, sizes)
            assert_reads(source.ravel(), [offset], result, loops, sizes)
            if result.size and loops and result.shape[-1] % 2 == 0:
                tiled = result.reshape(*result.shape[:-1], -1, 2)
                *outer, tile, lane = split = loop_indices((*y.shape[:-1], y.shape[-1] // 2, 2))
                assert outer == loops[:-1]
                in_tiles = recombine(substitute(offset, {loops[-1]: 2 * tile.dim + lane.dim}))
                assert_reads(source.ravel(), [in_tiles], tiled, split, sizes)
