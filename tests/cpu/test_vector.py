"""The vector language: memory access, lanes and control flow."""

import numpy as np
import pytest

from cpu.harness import HOST, assert_same, on_every_target, run
from gecore.backends.cpu.language.vector import Emitter, Ptr
from gecore.ir.dtypes import DType

F32, I64 = DType.F32, DType.I64
of_every_size = pytest.mark.parametrize("dtype", [DType.BOOL, DType.BF16, F32, I64], ids=str)


def numbers(size, dtype):
    return (np.arange(size) % 3 != 1) if dtype is DType.BOOL else np.arange(2, size + 2).astype(dtype.numpy)


def static_counts(lanes):
    return sorted({-1, 0, 1, lanes // 2, lanes // 2 + 1, lanes - 1, lanes, lanes + 1})


def for_each_count(e, counts, stored_counts, known, visit):
    """Calls `visit(row, count)` with Python integers if the counts are `known`, and otherwise in a machine loop."""
    if known:
        for row, count in enumerate(counts.tolist()):
            visit(row, count)
    else:
        with e.loop(0, len(counts)) as row:
            visit(row, e.load(stored_counts.at(row, I64), I64))


@on_every_target
@of_every_size
@pytest.mark.parametrize("known", [True, False], ids=["static", "run-time"])
@pytest.mark.parametrize("stride", [None, -3], ids=["contiguous", "strided"])
def test_partial_accesses_stop_at_the_end_of_memory(target, dtype, known, stride):
    lanes = target.lanes(dtype) if stride is None else 4
    counts = np.array(static_counts(lanes) if known else [*range(-1, lanes + 2), 2**32, -(2**32) + 1, -(2**63)])
    size = 3 * lanes
    source, blank = numbers(size, dtype), np.zeros(size, dtype.numpy)
    loaded, stored = np.zeros((len(counts), lanes), dtype.numpy), np.zeros((len(counts), size), dtype.numpy)

    def body(e, stored_counts, source, scratch, loaded, stored):
        def visit(row, count):
            valid = e.minimum(e.maximum(count, 0), lanes)
            if stride is None:
                value = e.load(source.at(size - valid, dtype), dtype, lanes, count, fill=1)
                e.store(scratch.at(size - valid, dtype), value, count)
            else:
                value = e.load_strided(source.at(size - 1, dtype), dtype, lanes, stride, count, fill=1)
                e.store_strided(scratch.at(size - 1, dtype), value, stride, count)
            e.store(loaded.at(row * lanes, dtype), value)
            with e.loop(0, size) as i:
                e.store(stored.at(row * size + i, dtype), e.load(scratch.at(i, dtype), dtype))
                e.store(scratch.at(i, dtype), e.const(0, dtype))

        for_each_count(e, counts, stored_counts, known, visit)

    run(target, body, counts, source, blank.copy(), loaded, stored)
    for row, valid in enumerate(counts.clip(0, lanes)):
        places = np.arange(size - valid, size) if stride is None else size - 1 + stride * np.arange(valid)
        assert_same(loaded[row], np.concatenate([source[places], np.ones(lanes - valid, dtype.numpy)]))
        assert_same(stored[row], np.where(np.isin(np.arange(size), places), source, blank))


@on_every_target
@pytest.mark.parametrize("lanes", [1, 3, 24])
def test_partial_accesses_of_unusual_widths(target, lanes):
    source = numbers(lanes, F32)
    loaded, stored = np.zeros((2, lanes + 1, lanes), np.float32)

    def body(e, source, loaded, stored):
        with e.loop(0, lanes + 1) as count:
            value = e.load(source, F32, lanes, count, fill=-np.inf)
            e.store(loaded.at(count * lanes, F32), value)
            e.store(stored.at(count * lanes, F32), value, count)

    run(target, body, source, loaded, stored)
    valid = np.arange(lanes) < np.arange(lanes + 1)[:, None]
    assert_same(loaded, np.where(valid, source, -np.inf))
    assert_same(stored, np.where(valid, source, 0))


@on_every_target
@of_every_size
@pytest.mark.parametrize("lanes", [1, 8])
def test_gather_and_scatter_touch_only_their_lanes(target, dtype, lanes):
    source = numbers(10, dtype)
    offsets = np.array([9, 10, 0, 3, 2**40, 3, -(2**50), 5])
    valid = (offsets >= 0) & (offsets < 10)
    gathered, scattered = np.ones((2, 8), dtype.numpy), np.zeros(10, dtype.numpy)

    def body(e, source, offsets, gathered, scattered):
        with e.loop(0, 8, lanes) as i:
            at = e.load(offsets.at(i, I64), I64, lanes)
            mask = (at >= 0) & (at < 10)
            e.store(gathered.at(i, dtype), e.gather(source, dtype, at, mask))
            e.store(gathered.at(8 + i, dtype), e.gather(source, dtype, at & 7, None))
            e.scatter(scattered, at, e.load(source.at(i, dtype), dtype, lanes), mask)

    run(target, body, source, offsets, gathered, scattered)
    assert_same(gathered[0], np.where(valid, source[offsets % 10], np.zeros(8, dtype.numpy)))
    assert_same(gathered[1], source[offsets & 7])
    expected = np.zeros(10, dtype.numpy)
    expected[offsets[valid]] = source[:8][valid]
    assert_same(scattered, expected)


def test_any_nonzero_byte_is_true():
    data = np.uint8([0, 1, 2, 128, 255, 0, 4, 6])
    run(HOST, lambda e, at: e.store(at, e.load(at, DType.BOOL, 8)), data)
    assert data.tolist() == [0, 1, 1, 1, 1, 0, 1, 1]


@on_every_target
@pytest.mark.parametrize(
    ("dtype", "lanes"), [(F32, 1), (F32, 4), (F32, 8), (F32, 16), (I64, 4), (DType.U8, 8)], ids=str
)
def test_transpose(target, dtype, lanes):
    square = numbers(lanes * lanes, dtype).reshape(lanes, lanes)
    expected = square.T.copy()

    def body(e, at):
        rows = [at.at(row * lanes, dtype) for row in range(lanes)]
        for row, column in zip(rows, e.transpose([e.load(row, dtype, lanes) for row in rows])):
            e.store(row, column)

    run(target, body, square)
    assert_same(square, expected)


@on_every_target
@pytest.mark.parametrize("lanes", [1, 7, 16])
def test_operations_across_lanes(target, lanes):
    def body(e, source, results):
        x = e.load(source, I64, lanes)
        scalars = [
            e.fold_lanes(e.fma(x, e.iota(lanes), 1), lambda a, b: a + b),
            e.any(x.eq(lanes + 1)),
            e.any(x.eq(0)),
            e.extract(e.shuffle(x, -x, [2 * lanes - 1, 0]), 0),
            e.fold_lanes(e.insert(x, lanes // 2, e.const(99, I64)), e.maximum),
            e.fold_lanes(e.convert(e.first_lanes(e.extract(x, 0), lanes), I64), lambda a, b: a + b),
        ]
        e.store(results, e.pack([e.convert(scalar, I64) for scalar in scalars]))

    source, results = numbers(lanes, I64), np.zeros(6, np.int64)
    run(target, body, source, results)
    assert results.tolist() == [source @ np.arange(lanes) + lanes, 1, 0, -source[-1], 99, min(2, lanes)]


@on_every_target
def test_a_product_and_a_sum_round_separately(target):
    data = np.float32([1 + 2**-12, -1])
    run(target, lambda e, at: e.store(at, e.load(at, F32) * e.load(at, F32) + e.load(at.at(1, F32), F32)), data)
    assert data[0] == 2**-11


@on_every_target
@pytest.mark.parametrize("optimise", [True, False])
def test_control_flow(target, optimise):
    def body(e, data):
        n = e.load(data, I64)
        cursor = e.variable(data)

        def output(value):
            e.store(cursor.get(), value)
            cursor.set(cursor.get().at(1, I64))

        for bounds in [(0, n), (n, n), (n, 3), (2, 100, n), (n, 0, -4)]:
            total = e.variable(e.const(0, I64))
            with e.loop(*bounds) as i:
                total.set(total.get() + i)
            output(total.get())

        x, steps = e.variable(n), e.variable(e.const(0, I64))
        with e.forever() as leave:
            leave(x.get().eq(1))
            with e.branch((x.get() % 2).eq(0)) as (even, odd):
                with even:
                    x.set(x.get() // 2)
                with odd:
                    x.set(3 * x.get() + 1)
            steps.set(steps.get() + 1)
        output(steps.get())
        with e.when(n < 0, likely=False):
            output(n * 2)
        output(n * 2)
        with e.when(n > 0):
            e.ret()
        output(n)

    data = np.int64([27, 0, 0, 0, 0, 0, 0, -1])
    run(target, body, data, optimise=optimise)
    assert data.tolist() == [sum(range(27)), 0, 0, sum(range(2, 100, 27)), sum(range(27, 0, -4)), 111, 54, -1]


@on_every_target
@pytest.mark.parametrize("optimise", [True, False])
def test_checked_arithmetic_and_pointers(target, optimise):
    def body(e, data):
        big = e.load(data, I64)
        scratch = e.stack(100_000)
        e.store_ptr(scratch, e.select(big > 0, data.at(3, I64), e.pointer(0)))
        e.prefetch(e.pointer(big), 2)
        results = [
            *e.checked_add(big, 1),
            e.checked_add(big, big)[1],
            *e.checked_mul(big, -2),
            e.checked_mul(big, 2)[1],
        ]
        results += [e.address(e.load_ptr(scratch)) - e.address(data), e.address(scratch) % 64]
        results += [e.is_null(data), e.is_null(e.pointer(big - 2**62))]
        for i, result in enumerate(results):
            e.store(data.at(i, I64), e.convert(result, I64))

    data = np.full(10, 2**62)
    run(target, body, data, optimise=optimise)
    assert data.tolist() == [2**62 + 1, 0, 1, -(2**63), 0, 1, 24, 0, 0, 1]


def test_equal_code_gives_equal_functions():
    def scale(factor):
        e = Emitter(HOST, [Ptr, I64], None)
        at, count = e.parameters
        e.store(at, e.fma(e.load(at, F32, 8, count), factor, 1), count)
        return e.finish()

    assert len({scale(2), scale(2), scale(3)}) == 2


def test_mistakes_are_refused_while_the_code_is_written():
    e = Emitter(HOST, [F32, I64], None)
    x, n = e.parameters
    with pytest.raises(TypeError, match="one dtype"):
        x + n
    with pytest.raises(TypeError, match="not a value of int64"):
        n * 0.5
    with pytest.raises(TypeError, match="no value until the code runs"):
        min(n, 3)
    with pytest.raises(TypeError, match="cannot hold"):
        e.variable(x).set(n)
