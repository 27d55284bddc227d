"""Reductions, sorts and groups of channels, at the sizes where their kernels take another way."""

import math

import numpy as np
import pytest

from compiling import TARGETS, check, compiled, graph_of, planned, random_feeds, traced, weights
from gecore.ir.symbolic import Symbol
from gecore.ops import primitives as p
from gecore.ops.activations import SoftmaxV2
from gecore.ops.normalisation import GroupNorm, standardise
from gecore.ops.reference import interpret
from gecore.planning.elements import Decay
from gecore.planning.kernels import Chain, nests
from gecore.planning.plan import Launch

N = Symbol("n", 0, 2000).dim


def kernels_of(graph):
    return [step.kernel for step in planned(graph).steps if isinstance(step, Launch)]


def decays(graph):
    return any(isinstance(x, Decay) for kernel in kernels_of(graph) for nest in nests(kernel) for x in nest.inputs)


@pytest.mark.parametrize("target", TARGETS)
def test_a_softmax_keeps_tiny_results_and_nan(target):
    graph = traced(SoftmaxV2, x=(3, 400))
    x = np.stack([np.linspace(0, -110, 400, dtype=np.float32)] * 3)
    x[0, 1:20], x[1, 7], x[2, 9] = -np.inf, np.nan, np.inf
    [y], [expected] = compiled(graph, TARGETS[target]).run([x]), interpret(graph, {"x": x})
    np.testing.assert_allclose(y, expected, rtol=1e-6, atol=3e-45)
    assert decays(graph)


@pytest.mark.parametrize(
    "bound",
    [
        lambda x, other: p.reduce(other, reducer="max", axes=[1]),
        lambda x, other: p.reduce(x, reducer="min", axes=[1]),
        lambda x, other: p.select(p.eq(most := p.reduce(x, reducer="max", axes=[1]), 3), 0, most),
    ],
)
def test_what_only_looks_like_a_softmax_may_overflow(bound):
    assert not decays(traced(lambda x, other: p.exp(x - bound(x, other)), x=(3, 40), other=(3, 40)))


@pytest.mark.parametrize("term", [1, 0.0, 1e-40])
def test_an_exp_beside_a_constant_keeps_both_ends(term):
    graph = traced(lambda x: p.exp(x) + term, x=(2005,))
    x = np.float32([*np.linspace(-110, 92, 2000), 88.72, np.nan, np.inf, -np.inf, 3e38])
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(compiled(graph).run([x])[0], np.exp(x) + np.float32(term), rtol=1e-6, atol=3e-45)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("term", [1, 0])
def test_an_erf_needs_tiny_results_unless_it_is_beside_one(target, term):
    x = np.float32([*np.linspace(-6, 6, 20001), 1e-20, -1e-5, np.nan, np.inf, -np.inf, 3e38])
    [y] = compiled(traced(lambda x: p.erf(x) + term, x=x.shape), TARGETS[target]).run([x])
    exact = np.vectorize(math.erf)(x.astype(np.float64)) + term
    np.testing.assert_allclose(y, exact, rtol=5e-7, atol=1e-7 * term)
    assert set(y[np.abs(x) > 4]) == {term - 1, term + 1}


@pytest.mark.parametrize("rows", [(1,), (19,), (3, N)])
@pytest.mark.parametrize("length", [9, 130, 5000])
def test_rows_that_take_each_stage_together(rows, length):
    def function(x, mask):
        y = SoftmaxV2(x + mask)
        return y, y * p.reduce(
            p.tanh(y) * p.slice_(y, starts=starts, steps=steps, sizes=y.shape), reducer="add", axes=[len(rows)]
        )

    starts, steps = (*(0 for _ in rows), length - 1), (*(1 for _ in rows), -1)  # the row backwards
    graph = traced(function, x=(*rows, length), mask=(rows[0], *(1 for _ in rows[1:]), length))
    check(graph, all_feeds=[random_feeds(graph, n=n) for n in (0, 11)])


@pytest.mark.parametrize("reducer", ["add", "max"])
@pytest.mark.parametrize(("shape", "axes"), [((2, 37, 1100), [1]), ((5, 3, 9, 515), [0, 2]), ((N, 600), [0])])
def test_a_reduction_down_wide_columns(shape, axes, reducer):
    graph = traced(lambda x: p.tanh(p.reduce(x * 0.1, reducer=reducer, axes=axes)), x=shape)
    check(graph, all_feeds=[random_feeds(graph, n=n) for n in (0, 1, 29)])


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", ["f32", "f16", "i32", "u32", "i8"])
def test_a_full_sort_is_stable(dtype, descending):
    graph = graph_of(
        f"graph(x: {dtype}[2, n]) {{\n y = prim::argsort(x, axis=1, descending={descending})\n return y\n}}"
    )
    model, numpy_type, rng = compiled(graph), graph.inputs[0].dtype.numpy, np.random.default_rng(0)
    if dtype[0] == "f":
        values = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1.5, -1.5, 6e-8, -3], numpy_type)
    else:
        values = np.array([np.iinfo(numpy_type).min, np.iinfo(numpy_type).max, 0, 1, 77], numpy_type)
    for length in (0, 1, 2, 67, 256):
        feeds = {"x": rng.choice(values, (2, length))}
        np.testing.assert_array_equal(model.run(feeds)[0], interpret(graph, feeds)[0])


@pytest.mark.parametrize(("rows", "depth", "chained"), [(8192, 128, True), (16, 32, True), (128, 1024, False)])
def test_attention_is_a_chain_but_layers_with_given_weights_are_not(rows, depth, chained):
    width = rows if chained else 4096
    graph = traced(
        lambda x, a, b: p.matmul(p.tanh(p.matmul(x, a)), b), x=(rows, depth), a=(depth, width), b=(width, depth)
    )
    assert isinstance(kernels_of(graph)[0], Chain) == chained


def pointwise(x):
    filters = p.transpose(weights(24, 1, 1, 24), perm=[3, 0, 1, 2])
    return p.conv(x, filters, strides=[1, 1], pads=[(0, 0)] * 2, dilations=[1, 1], groups=1)


def as_exporters_group(x, factors=(1, 6, 1)):
    y, _, _ = standardise(p.reshape(x, shape=(x.shape[0], 6, 4 * x.shape[2] * x.shape[3])), [2], 1e-5)
    return p.reshape(y * weights(*factors), shape=x.shape)


@pytest.mark.parametrize(
    "norm", [as_exporters_group, lambda x: GroupNorm(x, weights(24), weights(24), num_groups=6)[0]]
)
@pytest.mark.parametrize("height", [7, Symbol("n", 1, 99).dim])
def test_a_group_norm_stays_channels_last(norm, height):
    graph = traced(lambda x: pointwise(norm(pointwise(x))), x=(2, 24, height, 5))
    check(graph, all_feeds=[random_feeds(graph, n=3)])
    stages = [stage for kernel in kernels_of(graph) for stage in nests(kernel) if getattr(stage, "reduced", ())]
    assert sum(stage.in_columns and stage.axes[-1].extent == 24 for stage in stages) == 2


def test_groups_with_a_factor_for_each_place_stay_groups():
    check(traced(lambda x: pointwise(as_exporters_group(pointwise(x), (1, 1, 140))), x=(2, 24, 7, 5)))


@pytest.mark.parametrize("multiplier", [2, 3, 5])
def test_several_filters_for_each_channel(multiplier):
    options = {"strides": [2, 1], "pads": [(1, 1)] * 2, "dilations": [1, 1], "groups": 10}
    check(traced(lambda x: p.conv(x, weights(10 * multiplier, 1, 3, 3), **options), x=(2, 10, 9, 8)))


@pytest.mark.parametrize("rows", [70, N])
@pytest.mark.parametrize("make", [SoftmaxV2, lambda x: x], ids=["made", "given"])
def test_the_range_of_a_matrix_is_found_in_one_pass_over_its_rows(rows, make):
    def function(x):
        y = make(x)
        return p.reduce(y, reducer="max", axes=[0, 1]) - p.reduce(y, reducer="min", axes=[0, 1])

    graph = traced(function, x=(rows, 1300))
    assert len(kernels_of(graph)) <= 2 + (rows == N)
    feeds = [random_feeds(graph, n=n) for n in (0, 1, 33)]
    feeds[-1]["x"][17, 1299] = np.nan
    check(graph, all_feeds=feeds)


def test_sums_along_different_axes_of_one_matrix():
    def function(x):
        return [p.reduce(x, reducer="add", axes=axes) for axes in ([1], [0], [0, 1])]

    check(traced(function, x=(300, 300)))
