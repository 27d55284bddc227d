"""Each kind of kernel, and small whole models, compiled to cubins and held against the reference."""

import ml_dtypes
import numpy as np
import pytest

from compiling import NATIVE, check, compiled, random_feeds, traced, weights
from gecore.backends.cuda.kernels import sort
from gecore.ir.dtypes import DType
from gecore.ir.graph import Graph
from gecore.ir.symbolic import Symbol
from gecore.ir.types import TensorType
from gecore.ops import primitives as p
from gecore.ops.declaration import Builder
from gecore.ops.reference import interpret
from random_graphs import assert_same

N = Symbol("n", 1, 4096).dim


def softmax(x):
    e = p.exp(x - p.reduce(x, reducer="max", axes=[x.rank - 1]))
    return e / p.reduce(e, reducer="add", axes=[x.rank - 1])


def normalised(x):
    centred = x - p.reduce(x, reducer="add", axes=[x.rank - 1]) / x.shape[-1]
    return centred / p.sqrt(p.reduce(centred * centred, reducer="add", axes=[x.rank - 1]) / x.shape[-1] + 1e-5)


def attention(q, k, v):
    return p.matmul(softmax(p.matmul(q, p.transpose(k, perm=(0, 2, 1))) * 0.25), v)


def transformer(x):
    length, width = x.shape

    def heads(seed):
        y = p.matmul(x, weights(width, width, seed=seed))
        return p.transpose(p.reshape(y, shape=(length, 2, width // 2)), perm=(1, 0, 2))

    mixed = p.reshape(p.transpose(attention(*map(heads, range(3))), perm=(1, 0, 2)), shape=x.shape)
    x = normalised(x + p.matmul(mixed, weights(width, width, seed=3)))
    hidden = p.matmul(x, weights(width, 40))
    return normalised(x + p.matmul(hidden * (p.erf(hidden * 0.7) + 1), weights(40, width)))


def convolutional(x):
    def conv(x, filters, size, stride=1, groups=1):
        w, pads = weights(filters, x.shape[1] // groups, size, size), ((size // 2, size // 2),) * 2
        return p.maximum(p.conv(x, w, strides=(stride,) * 2, dilations=(1, 1), pads=pads, groups=groups), 0)

    x = conv(x, 8, 3)
    x = p.window(x, reducer="max", sizes=(3, 3), strides=(2, 2), dilations=(1, 1), pads=((1, 1), (1, 1)))
    x = conv(x + conv(conv(x, 8, 3, groups=8), 8, 1), 20, 3, stride=2, groups=2)
    return p.matmul(p.reshape(p.reduce(x, reducer="add", axes=[2, 3]), shape=x.shape[:2]), weights(20, 10))


@pytest.mark.cubins
def test_transformer(gpu):
    check(traced(transformer, x=(19, 32)), gpu)


def test_transformer_of_any_length_has_one_set_of_kernels(gpu):
    graph = traced(transformer, x=(N, 32))
    check(graph, gpu, [random_feeds(graph, n=n) for n in (1, 18)])


@pytest.mark.cubins
def test_convolutional_network(gpu):
    check(traced(convolutional, x=(1, 3, 9, 10)), gpu)


@pytest.mark.parametrize("keys", [9, 64, 300])
def test_attention_is_one_kernel(gpu, keys):
    model = check(traced(attention, q=(2, 17, 8), k=(2, keys, 8), v=(2, keys, 20)), gpu)
    assert model.summary.kernels == 1


def test_short_rows_of_attention_stay_in_registers(driver, gpu):
    check(traced(attention, q=(2, 16, 16), k=(2, 40, 16), v=(2, 40, 16)), gpu)
    [source] = driver.launched
    assert (source.body.count("tl.load"), source.body.count("tl.store")) == (3, 1)


def test_a_row_of_only_minus_infinity_gives_nan_as_the_reference_does(gpu):
    graph = traced(softmax, x=(3, 9))
    feeds = random_feeds(graph)
    feeds["x"][0], feeds["x"][1, 3] = -np.inf, np.nan
    check(graph, gpu, [feeds])


def test_rows_longer_than_a_tile(gpu):
    check(traced(softmax, x=(9, 9000)), gpu)


@pytest.mark.cubins
@pytest.mark.parametrize(
    ("precision", "least", "most"), [("tf32", 1e-5, 3e-3), ("fp16", 1e-5, 2e-3), ("bf16", 5e-4, 2e-2)]
)
def test_products_are_rounded_only_on_request(gpu, precision, least, most):
    graph = traced(lambda x: p.matmul(x, weights(64, 16)), x=(16, 64))
    feeds = random_feeds(graph)
    [exact] = interpret(graph, feeds)

    def error(**options):
        return np.linalg.norm(compiled(graph, gpu, **options).run(feeds)[0] - exact) / np.linalg.norm(exact)

    assert error() < 1e-6
    assert least < error(precision=precision) < most


@pytest.mark.parametrize("rows", [1, 8])
def test_packed_weights_are_unpacked_in_their_product(gpu, rows):
    graph = traced(lambda x: p.matmul(x, weights(256, 128)), x=(rows, 256))
    feeds, (ours, cpus) = random_feeds(graph), (compiled(graph, t, precision="int4-weights") for t in (gpu, NATIVE))
    assert ours.summary.weight_bytes < 256 * 128
    assert_same(ours.run(feeds), cpus.run(feeds))


def typed(function, dtype, *arrays):
    graph, feeds = Graph(), {f"x{n}": np.asarray(array).astype(dtype.numpy) for n, array in enumerate(arrays)}
    inputs = [graph.add_input(name, TensorType(dtype, array.shape)) for name, array in feeds.items()]
    with Builder(graph).active():
        for number, value in enumerate(function(*inputs)):
            graph.add_output(f"y{number}", value)
    return graph, [feeds]


@pytest.mark.parametrize("dtype", [DType.F16, DType.BF16, DType.F64, DType.I8, DType.I32, DType.U64])
def test_products_of_other_types(gpu, dtype):
    a, b = np.random.default_rng(0).integers(0, 4, (2, 18, 18))
    graph, feeds = typed(lambda a, b: [p.matmul(a, b)], dtype, a, b)
    check(graph, gpu, feeds)


@pytest.mark.parametrize("dtype", [DType.I8, DType.U16, DType.I32, DType.I64, DType.U64])
def test_integers_at_their_limits(gpu, dtype):
    edges = np.array([dtype.lowest, dtype.highest, 0, 1, 2, 7, dtype.bits], dtype.numpy)
    edges = np.append(edges, ~edges[2:5])
    functions = (p.div, p.rem, p.pow_, p.shl, p.shr, p.sub, p.mul, p.maximum, p.lt)
    graph, feeds = typed(
        lambda a, b: [*(f(a, b) for f in functions), -a, p.abs_(a), p.not_(a)], dtype, edges[:, None], edges[None]
    )
    check(graph, gpu, feeds)


@pytest.mark.parametrize("dtype", [DType.F32, DType.F64, DType.F16, DType.BF16])
def test_floats_at_their_limits(gpu, dtype):
    edges = np.array(
        [np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, -1.5, 127.5, 200, -3e4, ml_dtypes.finfo(dtype.numpy).max]
    )
    integers = (DType.I8, DType.U8, DType.I32, DType.U32, DType.I64, DType.U64, DType.BOOL)

    def function(a, b):
        return [
            *(f(a, b) for f in (p.maximum, p.minimum, p.le, p.eq)),
            p.rint(a),
            *(p.cast(a, dtype=t) for t in integers),
        ]

    graph, feeds = typed(function, dtype, edges[:, None], edges[None])
    check(graph, gpu, feeds)


@pytest.mark.cubins
def test_sorting_scanning_and_scattering(gpu):
    def function(x):
        order = p.argsort(x, axis=1, descending=True, count=5)
        updates = p.gather(x, [order], axes=[1])
        scattered = p.scatter(x, updates, [p.rem(order, 3)], axes=[1], reducer="add")
        return [order, scattered, p.scan(x, reducer="max", axis=1)]

    graph = traced(function, x=(2, 40))
    x = np.random.default_rng(0).integers(0, 9, (2, 40)).astype(np.float32)
    x[1, 30] = np.nan
    check(graph, gpu, [{"x": x}])


@pytest.mark.parametrize(
    ("length", "count", "descending"),
    [(300, 5, True), (256, None, False), pytest.param(N, None, True, marks=pytest.mark.cubins)],
)
def test_a_long_line_is_sorted_in_runs(gpu, monkeypatch, length, count, descending):
    monkeypatch.setattr(sort, "_RUN", 128)
    options = {} if count is None else {"count": count}
    graph = traced(lambda x: p.argsort(x, axis=0, descending=descending, **options), x=(length,))
    x = np.random.default_rng(0).integers(0, 60, 150 if length is N else length).astype(np.float32)
    x[[7, 140]] = np.nan
    check(graph, gpu, [{"x": x}])


@pytest.mark.parametrize("reducer", [pytest.param("set", marks=pytest.mark.cubins), "add"])
def test_scattered_rows_that_collide_keep_their_order(gpu, reducer):
    def function(x, rows, places):
        return p.scatter(x, rows, [p.cast(places * 2, dtype=DType.I64)], axes=[0], reducer=reducer)

    graph = traced(function, x=(9, 3), rows=(N, 3), places=(N, 1))
    feeds = random_feeds(graph, n=40)
    np.testing.assert_array_equal(compiled(graph, gpu).run(feeds)[0], interpret(graph, feeds)[0])


@pytest.mark.parametrize(("shape", "axis", "reducer"), [((2, 66_000), 1, "add"), ((9000, 3), 0, "max")])
def test_a_long_reduction_with_few_results(gpu, shape, axis, reducer):
    check(traced(lambda x: p.reduce(-p.abs_(x), reducer=reducer, axes=[axis]) * 2, x=shape), gpu)


@pytest.mark.parametrize("keys", [130, N])
def test_attention_for_one_query(gpu, keys):
    graph = traced(attention, q=(2, 1, 24), k=(2, keys, 24), v=(2, keys, 20))
    check(graph, gpu, [random_feeds(graph, n=n) for n in (1, 140)])


@pytest.mark.parametrize("narrow", ["q", "qkv"])
def test_attention_uses_tensor_cores_only_for_operands_of_16_bits(driver, gpu, narrow):
    def function(*inputs):
        rounded = (p.cast(p.cast(x, dtype=DType.F16), dtype=DType.F32) for x in inputs)
        return p.cast(attention(*(y if n in narrow else x for n, x, y in zip("qkv", inputs, rounded))), dtype=DType.F16)

    check(traced(function, q=(1, 16, 16), k=(1, 20, 16), v=(1, 20, 16)), gpu)
    assert driver.launched[-1].body.count('"ieee"') == (0 if narrow == "qkv" else 2)


@pytest.mark.parametrize(("order", "launches"), [((1, 0), 2), ((0, 1), 1)])
def test_weights_of_run_time_are_copied_only_from_an_unsuitable_order(driver, gpu, order, launches):
    def function(x, *ws):
        return [p.matmul(x, p.transpose(w, perm=order)) for w in ws]

    check(traced(function, x=(5, 40), a=(40, 40), b=(40, 40)), gpu)
    assert len(driver.launched) == launches


@pytest.mark.parametrize("rows", [1, 8])
def test_weights_after_a_flattening_of_open_sizes(gpu, rows):
    graph = traced(lambda x: p.matmul(p.reshape(x, shape=(rows, N * N)), weights(36, 5)), x=(rows, N, N))
    check(graph, gpu, [random_feeds(graph, n=6)])


def test_a_product_of_open_size_takes_its_tile_at_run_time(driver, gpu):
    graph = traced(lambda x: p.matmul(x, weights(16, 256)), x=(N, 16))
    check(graph, gpu, [random_feeds(graph, n=n) for n in (3, 1024)])
    assert ["[64, 32]" in source.body for source in driver.launched] == [False, True]
