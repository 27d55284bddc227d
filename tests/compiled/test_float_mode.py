"""Subnormal numbers, and the floating-point mode of the thread that runs a model."""

import contextlib
import ctypes
import struct
from platform import machine

import numpy as np
import pytest

from compiling import NATIVE, traced, weights
from gecore.backends.cpu.target import resolve_target
from gecore.compiler import compile_graphs
from gecore.ir.dtypes import DType
from gecore.ops import primitives as p
from gecore.ops.host import call_host
from gecore.ops.reference import interpret
from gecore.passes import DebugOptions
from gecore.runtime import host
from gecore.runtime.model import Model

LIBM = ctypes.CDLL("libm.so.6")
# Where fenv_t has the mode, and the bits that flush subnormal numbers and round towards zero.
PLACE, ODD_MODE = {"x86_64": (28, 0xE040), "aarch64": (0, 0x1C00000)}[machine()]
ANY_X86 = resolve_target("x86-64-v2")
TINY = np.random.default_rng(0).uniform(1e-40, 1e-39, (512, 64)).astype(np.float32)


def mode():
    LIBM.fegetenv(environment := ctypes.create_string_buffer(64))
    return struct.unpack_from("I", environment, PLACE)[0]


@contextlib.contextmanager
def odd_mode():
    LIBM.fegetenv(before := ctypes.create_string_buffer(64))
    struct.pack_into("I", changed := ctypes.create_string_buffer(before.raw), PLACE, mode() | ODD_MODE)
    LIBM.fesetenv(changed)
    try:
        yield
    finally:
        LIBM.fesetenv(before)


def model_of(graph, target=NATIVE, threads=3, **options):
    return Model.from_image(compile_graphs([graph], target, **options), threads)


def test_the_callers_mode_and_flags_neither_count_nor_change():
    model = model_of(traced(lambda x: [x * 0.3, p.matmul(x * 1e38, weights(64, 64)) / x], x=TINY.shape))
    expected = model.run(TINY)
    np.testing.assert_array_equal(expected[0], TINY * np.float32(0.3))
    for context in (contextlib.nullcontext(), odd_mode()):
        with context:
            LIBM.feclearexcept(-1)
            before, results, after = mode(), model.run(TINY), mode()
        assert before == after
        assert [y.tobytes() for y in results] == [y.tobytes() for y in expected]


def test_a_host_function_sees_the_callers_mode_and_later_kernels_do_not():
    seen = []
    host.register("test:mode", lambda x: seen.append(mode()) or x)
    try:
        model = model_of(traced(lambda x: call_host("test:mode", [x], [(DType.F32, x.shape)])[0] * 0.3, x=TINY.shape))
    finally:
        host.unregister("test:mode")
    with odd_mode():
        [y] = model.run(TINY)
    assert seen[0] & ODD_MODE == ODD_MODE
    np.testing.assert_array_equal(y, TINY * np.float32(0.3))


def convolution(x, groups):
    options = {"strides": [1, 1], "pads": [(1, 1)] * 2, "dilations": [1, 1], "groups": groups}
    return p.conv(p.reshape(x, shape=(1, 32, 32, 32)), weights(32, 32 // groups, 3, 3), **options)


PRODUCTS = {
    "matmul": lambda x: p.matmul(x, weights(64, 64)),
    "vector": lambda x: p.matmul(x, weights(64, 1)),
    "convolution": lambda x: convolution(x, 1),
    "depthwise": lambda x: convolution(x, 32),
}


@pytest.mark.skipif(machine() != "x86_64", reason="only code for x86-64 flushes")
@pytest.mark.parametrize("product", PRODUCTS.values(), ids=PRODUCTS)
def test_only_products_flush_and_that_can_be_switched_off(product):
    graph = traced(lambda x: [x * 0.5, product(x), x * 0.25], x=TINY.shape)
    half, flushed, quarter = model_of(graph, ANY_X86).run(TINY)
    assert not flushed.any()
    np.testing.assert_array_equal([half, quarter], [TINY * np.float32(0.5), TINY * np.float32(0.25)])
    kept = model_of(graph, ANY_X86, debug=DebugOptions(disabled={"flushing", "winograd"})).run(TINY)[1]
    np.testing.assert_allclose(kept, interpret(graph, {"x": TINY})[1], atol=1e-42, rtol=0)


@pytest.mark.skipif(machine() != "x86_64", reason="only code for x86-64 flushes")
def test_a_logarithm_after_a_product_stays_finite():
    graph = traced(lambda x: p.log(p.matmul(x, p.abs_(weights(64, 64)))), x=TINY.shape)
    np.testing.assert_allclose(model_of(graph, ANY_X86).run(TINY)[0], interpret(graph, {"x": TINY})[0], rtol=1e-5)


@pytest.mark.parametrize("finish", [p.sqrt, lambda squares: squares], ids=["norm", "squared"])
def test_a_norm_beside_a_product_with_a_vector_keeps_its_squares(finish):
    def projection(x):
        length = finish(p.reduce(x * x, reducer="add", axes=[1]))
        return p.reduce(x * p.abs_(weights(1, 64)), reducer="add", axes=[1]) / length

    graph, x = traced(projection, x=TINY.shape), TINY * np.float32(1e20)
    np.testing.assert_allclose(model_of(graph).run(x)[0], interpret(graph, {"x": x})[0], rtol=1e-4)
