"""Kernels at sizes that the random graphs do not reach: many tiles, blocks and chunks, with ragged ends."""

import ml_dtypes
import numpy as np
import pytest

from compiling import TARGETS, check, compiled, graph_of, planned, random_feeds, traced, weights
from gecore.backends.cpu.kernels.tiling import choose_tiling
from gecore.backends.cpu.target import resolve_target
from gecore.errors import GeError
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Symbol
from gecore.ops import primitives as p
from gecore.ops.declaration import Builder, at_node
from gecore.planning.plan import Launch

on_every_target = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS.keys())
M, K, N = (Symbol(name).dim for name in "mkn")


def softmax(x):
    e = p.exp(x - p.reduce(x, reducer="max", axes=[x.rank - 1]))
    return e / p.reduce(e, reducer="add", axes=[x.rank - 1])


@on_every_target
@pytest.mark.parametrize(("m", "k", "n"), [(1, 2100, 301), (7, 1, 5), (49, 4099, 70), (601, 35, 130), (13, 0, 9)])
def test_product_with_weights(target, m, k, n):
    def layer(x, residual):
        w = weights(k, n) if k else p.const(value=np.zeros((0, n), np.float32))
        return p.maximum(p.matmul(x, w) + weights(1, n) + residual, 0)

    check(traced(layer, x=(m, k), residual=(m, n)), target)


@on_every_target
@pytest.mark.parametrize("transposed", [False, True])
def test_product_of_two_inputs_at_any_size(target, transposed):
    def product(a, b):
        return p.tanh(p.matmul(a, p.transpose(b, perm=[1, 0]) if transposed else b) * 0.02)

    graph = traced(product, a=(M, K), b=(N, K) if transposed else (K, N))
    sizes = [(m, 19, 17) for m in range(18)] + [(300, 2500, 67), (5, 0, 3), (3, 4, 0), (1, 1, 1)]
    check(graph, target, [random_feeds(graph, m=m, k=k, n=n) for m, k, n in sizes])


@on_every_target
@pytest.mark.parametrize(
    ("channels", "filters", "groups", "size", "stride", "dilation"),
    [
        (3, 20, 1, 7, 2, 1),
        (40, 36, 1, 3, 1, 1),
        (130, 17, 1, 3, 2, 2),
        (48, 24, 3, 3, 1, 1),
        (44, 44, 44, 3, 2, 1),
        (19, 19, 19, 5, 1, 2),
    ],
)
def test_convolution_at_fixed_and_open_sizes(target, channels, filters, groups, size, stride, dilation):
    def layer(x):
        w = p.transpose(weights(channels // groups, size, size, filters), perm=[3, 0, 1, 2])
        pads = [(size // 2 * dilation, size // 2 * dilation), (1, size * dilation)]
        y = p.conv(x, w, strides=[stride] * 2, pads=pads, dilations=[dilation] * 2, groups=groups)
        return p.minimum(y + weights(filters, 1, 1), 1)

    check(traced(layer, x=(2, channels, 23, 30)), target)
    graph = traced(layer, x=(K, channels, M, N))
    check(graph, target, [random_feeds(graph, k=k, m=m, n=n) for k, m, n in [(2, 23, 30), (1, 1, 1), (0, 5, 5)]])


@on_every_target
def test_attention_with_hidden_rows(target):
    def attention(q, k, v, mask):
        q, k, v = (p.transpose(x, perm=[0, 2, 1, 3]) for x in (q, k, v))
        scores = p.matmul(q, p.transpose(k, perm=[0, 1, 3, 2])) * 0.2 + mask
        return p.reshape(p.transpose(p.matmul(softmax(scores), v), perm=[0, 2, 1, 3]), shape=(2, M, 72))

    graph = traced(attention, q=(2, M, 3, 24), k=(2, N, 3, 24), v=(2, N, 3, 24), mask=(2, 1, M, N))
    all_feeds = [random_feeds(graph, m=m, n=n) for m, n in [(197, 131), (1, 40), (9, 1), (0, 3), (3, 0), (70, 1500)]]
    all_feeds[0]["mask"][0, 0, :, :50] = -np.inf
    all_feeds[0]["mask"][1, 0, 7] = -np.inf  # a row of NaN
    check(graph, target, all_feeds)


def test_long_sum_stays_accurate():
    model = compiled(graph_of('(x: f32[6000000]) { return reduce(x, reducer="add", axes=[0]) }'))
    np.testing.assert_allclose(model.run([np.full(6_000_000, 0.1, np.float32)])[0], [600_000], rtol=1e-5)


@on_every_target
@pytest.mark.parametrize(
    ("declared", "shape", "axes"),
    [
        ("n", (3_000_017,), [0]),
        ("n, 16", (300_007, 16), [0]),
        ("300007, 3", (300_007, 3), [0]),
        ("m, 2, n", (601, 2, 1003), [0, 2]),
    ],
)
def test_long_sums_of_any_shape_stay_accurate(target, declared, shape, axes):
    model = compiled(graph_of(f'(x: f32[{declared}]) {{ return reduce(x, reducer="add", axes={axes}) }}'), target)
    x = np.full(shape, 0.1, np.float32)
    np.testing.assert_allclose(model.run([x])[0], x.sum(tuple(axes), np.float64, keepdims=True), rtol=3e-5)


def test_weights_that_are_exact_in_bfloat16_take_half_the_room():
    exact = np.random.default_rng(0).standard_normal((256, 256)).astype(ml_dtypes.bfloat16).astype(np.float32)
    almost = exact.copy()
    almost[-1, -1] = np.nextafter(almost[-1, -1], 9)
    sizes = [
        check(traced(lambda x, w=w: p.matmul(x, p.const(value=w)), x=(1, 256))).summary.weight_bytes
        for w in (exact, almost)
    ]
    assert sizes[0] * 2 == sizes[1]


@pytest.mark.parametrize("bad", [10, -11, 2**62, -(2**63)])
@pytest.mark.parametrize("row", [1, 40], ids=["lanes look up", "rows look up"])
def test_index_out_of_range_names_the_node(bad, row):
    model = compiled(
        graph_of(f'(x: f32[10, {row}], i: i64[21, 1]) {{ y = gather(x, i, axes=[0]) @"look {{up}}" return y }}')
    )
    x, i = np.arange(10 * row, dtype=np.float32).reshape(10, row), np.full((21, 1), -10)
    wrong = i.copy()
    wrong[19] = bad
    with pytest.raises(GeError, match=rf"'look {{up}}': index {bad} is out of range for an axis of size 10"):
        model.run([x, wrong])
    np.testing.assert_array_equal(model.run([x, i])[0], x[i[:, 0]])


@on_every_target
@pytest.mark.parametrize(("channels", "scale"), [(40, 1), (33, 1), (40, 300)], ids=["pairs", "odd", "large weights"])
@pytest.mark.parametrize("source", ["u8", "i16", "u16"])
def test_integer_products_are_exact(target, channels, scale, source):
    graph = graph_of(f"(x: {source}[2, 9, 9, {channels}], zero: u8[1, 1, 1, 1]) {{ return x }}")
    (x, zero), rng = graph.inputs, np.random.default_rng(0)
    with Builder(graph).active():
        centred = p.cast(x, dtype=DType.I32) - (p.cast(zero, dtype=DType.I32) if source == "u8" else 0)
        matrix, filters = (
            p.const(value=rng.integers(-255, 256, shape, np.int32) * scale)
            for shape in [(1, 1, channels, 50), (21, channels, 3, 3)]
        )
        options = {"strides": [1, 1], "pads": [(1, 1)] * 2, "dilations": [1, 1], "groups": 1}
        graph.add_output("product", p.matmul(centred, matrix))
        graph.add_output("conv", p.conv(p.transpose(centred, perm=[0, 3, 1, 2]), filters, **options))
    values = rng.integers(x.dtype.lowest, x.dtype.highest + 1, x.shape).astype(x.dtype.numpy)
    check(graph, target, [{"x": values, "zero": np.full((1, 1, 1, 1), point, np.uint8)} for point in (0, 255)])


def test_kernels_that_are_alike_keep_their_own_weights_numbers_and_names():
    def network(x, *places):
        rows = []
        for name, zero, place in zip(["first", "second", "third"], [0.0, -0.0, 0.0], places):
            with at_node(name, "test"):
                x = p.matmul(x, weights(40, 40, seed=len(rows)))
                rows.append(1 / (p.gather(x, [p.cast(place, dtype=DType.I64)], axes=[0]) * zero))
        return rows

    graph = traced(network, x=(5, 40), i=(1, 1), j=(1, 1), k=(1, 1))
    feeds = random_feeds(graph)
    model = check(graph, all_feeds=[feeds])
    with pytest.raises(GeError, match="'third': index 6"):
        model.run(feeds | {"k": np.full((1, 1), 6, np.float32)})


@on_every_target
@pytest.mark.parametrize("descending", [False, True])
def test_first_places_of_a_sort(target, descending):
    count = symbolic.minimum(K, N)
    graph = traced(lambda x, _: p.argsort(x, axis=0, descending=descending, count=count), x=(N, 3), _=(K,))
    all_feeds = [random_feeds(graph, n=n, k=k) for n, k in [(500, 7), (500, 1), (500, 0), (9, 9), (9, 8), (0, 0)]]
    for feeds in all_feeds:
        feeds["x"] = np.round(feeds["x"])  # ties
        feeds["x"][2::100, 0] = np.nan
    check(graph, target, all_feeds)


@on_every_target
def test_change_of_layout_in_squares(target):
    def turned(a, b, c):
        return p.transpose(a * b, perm=[0, 2, 1]) + c + p.cast(p.iota(size=c.shape[2]), dtype=DType.F32)

    for m, n in [(32, 48), (37, 9), (8, 70)]:
        check(traced(turned, a=(2, m, n), b=(2, m, n), c=(2, n, m)), target)
    graph = traced(turned, a=(K, M, N), b=(K, M, N), c=(K, N, M))
    sizes = [(3, 37, 70), (1, 16, 16), (2, 1, 5), (2, 0, 3), (2, 3, 0)]
    check(graph, target, [random_feeds(graph, k=k, m=m, n=n) for k, m, n in sizes])


@on_every_target
@pytest.mark.parametrize("reducer", ["set", "add"])
def test_scattered_rows_collide_in_order(target, reducer):
    rows = np.array([[3], [0], [3], [-2], [1], [3]])

    def scattered(x, updates):
        return p.scatter(x, updates, [p.const(value=rows)], axes=[0], reducer=reducer)

    graph = traced(scattered, x=(5, N), updates=(6, N))
    check(graph, target, [random_feeds(graph, n=n) for n in (0, 1, 37, 200)])


@on_every_target
@pytest.mark.parametrize("dilation", [1, 3])
def test_window_larger_than_its_input(target, dilation):
    def pooled(x):
        pads = [(20 * dilation, 19 * dilation)] * 2
        return p.window(x, reducer="add", sizes=[21, 23], strides=[2, 3], pads=pads, dilations=[dilation] * 2)

    graph = traced(pooled, x=(1, 5, M, N))
    check(graph, target, [random_feeds(graph, m=m, n=n) for m, n in [(1, 1), (4, 7), (30, 70)]])


def test_many_shuffles_keep_their_indices_short():
    def shuffled(x):
        for shape in [(15, 7, 8), (4, 21, 10), (5, 12, 14), (3, 35, 8), (7, 6, 20), (2, 28, 15)] * 3:
            x = p.transpose(p.reshape(x, shape=shape), perm=[2, 0, 1])
        return x

    assert 1 < check(traced(shuffled, x=(6, 10, 14))).summary.kernels < 18


@pytest.mark.parametrize("reducer", ["add", "max"])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_pooling_of_few_channels(reducer, channels):
    def pooled(x):
        return p.window(x, reducer=reducer, sizes=[3, 2], strides=[2, 1], pads=[(2, 1), (0, 3)], dilations=[1, 3])

    graph = traced(pooled, x=(K, channels, M, N))
    all_feeds = [random_feeds(graph, k=k, m=m, n=n) for k, m, n in [(2, 9, 37), (1, 1, 1), (0, 4, 4)]]
    all_feeds[0]["x"][0, 0, 2, :4] = np.nan, np.inf, -np.inf, 0
    check(graph, all_feeds=all_feeds)


@pytest.mark.parametrize(("level", "sums"), [("x86-64-v3", 12), ("x86-64-v4", 24), ("aarch64", 24)])
def test_only_a_few_rows_give_up_a_full_tile_for_more_panels(level, sums):
    def tiling(rows):
        graph = traced(lambda x: p.matmul(x, weights(1024, 768)), x=(rows, 1024))
        [kernel] = [step.kernel for step in planned(graph).steps if isinstance(step, Launch)]
        return choose_tiling(kernel, resolve_target(level), ())

    many, one = tiling(240), tiling(1)
    assert many.rows * many.vectors == sums
    assert 2 <= one.vectors <= 4
