"""Symbolic arithmetic against plain integers. The memory safety of generated code rests on it."""

import operator
import random
from dataclasses import dataclass

import numpy as np
import pytest

from gecore.ir import symbolic
from gecore.ir.symbolic import Symbol, at_most, below, bounds, differ, maximum, minimum, recombine, stride_of
from gecore.ir.text import parse
from integer_oracle import value_of

SEEDS = range(100)
POINTS = 200


@dataclass
class Sample:
    """An expression, its value at each point, and the points at which all its divisors were positive."""

    dim: object
    values: np.ndarray
    valid: np.ndarray


class World:
    """Sizes and loop indices with a value at each of many points, and a growing pool of expressions over them."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.points, self.pool = {}, []
        for name in "nmk":
            lo, hi = self.random.choice([(0, None), (0, None), (1, None), (2, 9), (0, 3), (1, 4), (-5, 6)])
            self._add(Symbol(name, lo) if hi is None else Symbol(name, lo, hi), lo, hi or self.random.choice([5, 40]))
        self.sizes = list(self.pool)
        self.indices = []
        for name in "ijl":
            extent = self._extent()
            symbol = Symbol.index(name, extent.dim)
            self.indices.append(self._add(symbol, 0, np.maximum(extent.values.astype(np.int64) - 1, 0)))
            self.indices[-1].valid = extent.valid & (extent.values > 0)
            self.indices[-1].extent = extent
        self.symbols = list(self.points)
        for _ in range(14):
            self.grow()

    def _add(self, symbol, lo, hi):
        inside = self.numbers.integers(lo, hi, POINTS, endpoint=True)
        # Mistakes in reasoning show at the ends of ranges.
        values = np.choose(self.numbers.integers(0, 4, POINTS), [lo, hi, inside, inside]).astype(object)
        self.points[symbol] = values
        self.pool.append(Sample(symbol.dim, values, np.ones(POINTS, bool)))
        return self.pool[-1]

    def _extent(self):
        a, b = (self.random.choice([*self.sizes, self.number(2, 12)]) for _ in range(2))
        if self.indices and self.random.random() < 0.1:
            a = self.random.choice(self.indices)  # a triangular loop
        extent = self.random.choice([a, a, self.apply("*", a, b), self.apply(self.operation(), a, b)])
        return extent if (extent.values[extent.valid] > 0).any() else self.number(1, 8)

    def number(self, lo, hi):
        value = self.random.randint(lo, hi)
        return Sample(value, np.full(POINTS, value, object), np.ones(POINTS, bool))

    def operation(self):
        return self.random.choice(["+", "+", "-", "*", "//", "//", "%", "%", "min", "max"])

    def apply(self, name, a, b):
        valid, right = a.valid & b.valid, b.values
        if name in ("//", "%"):
            valid = valid & (right != 0 if isinstance(b.dim, int) else right > 0)
            if not valid.any():
                return a
            right = np.where(valid, right, 1)
        on_dims, on_numbers = {
            "+": (operator.add, np.add),
            "-": (operator.sub, np.subtract),
            "*": (operator.mul, np.multiply),
            "//": (operator.floordiv, np.floor_divide),
            "%": (operator.mod, np.mod),
            "min": (minimum, np.minimum),
            "max": (maximum, np.maximum),
        }[name]
        return Sample(on_dims(a.dim, b.dim), on_numbers(a.values, right), valid)

    def operand(self):
        extent = self.random.choice(self.indices).extent
        small = [sample for sample in self.pool if len(str(sample.dim)) < 60]
        recent = self.random.choice(small[-3:])
        return self.random.choice([self.random.choice(small), recent, recent, extent, self.number(-3, 8)])

    def grow(self):
        a, b, kind = self.operand(), self.operand(), self.random.random()
        if kind < 0.15:  # a flat index, as a reshape makes it
            inner = self.random.choice(self.indices)
            result = self.apply("+", self.apply("*", a, inner.extent), inner)
        elif kind < 0.3:  # digits put together again, rightly or nearly so
            weight = self.random.choice([b, b, self.operand()])
            result = self.apply("+", self.apply("*", self.apply("//", a, b), weight), self.apply("%", a, b))
        else:
            result = self.apply(self.operation(), a, b)
        self.pool.append(result)

    def at(self, valid):
        return {symbol: values[valid] for symbol, values in self.points.items()}

    def assert_is(self, dim, sample):
        expected = sample.values[sample.valid]
        assert not expected.size or np.all(value_of(dim, self.at(sample.valid)) == expected), f"{dim} is wrong"


@pytest.fixture(scope="module")
def worlds():
    return [World(seed) for seed in SEEDS]


def test_arithmetic_and_bounds(worlds):
    for world in worlds:
        for sample in world.pool:
            world.assert_is(sample.dim, sample)
            lo, hi = bounds(sample.dim)
            assert all(lo <= value <= hi for value in sample.values[sample.valid]), sample.dim


def test_proved_orders_hold(worlds):
    proofs = 0
    for world in worlds:
        for _ in range(40):
            a, b = world.operand(), world.operand()
            gaps = (b.values - a.values)[a.valid & b.valid]
            if gaps.size:
                # The tightest claim that is false, and the tightest that is true.
                assert not at_most(a.dim + gaps.min() + 1, b.dim), f"{a.dim} + {gaps.min() + 1} <= {b.dim}"
                assert not below(a.dim + gaps.min(), b.dim)
                assert not differ(a.dim + gaps[0], b.dim)
                proofs += at_most(a.dim + gaps.min(), b.dim)
    assert proofs > 10 * len(worlds)


def test_substituting_numbers(worlds):
    for world in worlds:
        for sample in world.pool:
            for point in np.flatnonzero(sample.valid)[:3]:
                values = {symbol: column[point] for symbol, column in world.points.items()}
                assert symbolic.evaluate(sample.dim, values) == sample.values[point], sample.dim


def test_substituting_some_symbols(worlds):
    for world in worlds:
        for sample in world.pool[-8:]:
            for symbol in world.random.sample(world.symbols, 3):
                other = world.operand()
                # Shifted so that there are points where it equals the symbol, which is where the two must agree.
                gaps = world.points[symbol] - other.values
                valid = sample.valid & other.valid
                if valid.any():
                    gap = gaps[valid][0]
                    result = symbolic.substitute(sample.dim, {symbol: other.dim + gap})
                    world.assert_is(result, Sample(None, sample.values, valid & (gaps == gap)))


def test_recombining_keeps_the_value(worlds):
    changed = 0
    for world in worlds:
        for sample in world.pool:
            result = recombine(sample.dim)
            world.assert_is(result, sample)
            changed += result != sample.dim
    assert changed > len(worlds) // 4


def test_strides(worlds):
    for world in worlds:
        for sample in world.pool:
            for symbol in symbolic.symbols_of(sample.dim):
                stride = stride_of(sample.dim, symbol)
                if stride is not None and sample.valid.any():
                    assert symbol not in symbolic.symbols_of(stride)
                    rest = sample.dim - stride * symbol.dim
                    assert symbol not in symbolic.symbols_of(rest), sample.dim
                    steps = np.zeros(POINTS, object)
                    steps[sample.valid] = value_of(stride, world.at(sample.valid))
                    world.assert_is(rest, Sample(None, sample.values - steps * world.points[symbol], sample.valid))


def test_printed_expressions_parse_to_themselves(worlds):
    for world in worlds:
        declarations = "".join(
            f"symbol {s} in {s.lo}..{s.hi} " if s.extent is None else f"symbol {s} < {s.extent} " for s in world.symbols
        )
        dims = tuple(sample.dim for sample in world.pool)
        assert parse(f"{declarations} (x: f32{list(dims)}) {{ return }}").inputs[0].shape == dims


n, m = Symbol("n").dim, Symbol("m").dim
i, j = Symbol.index("i", n).dim, Symbol.index("j", m).dim


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (n + m - n, m),
        (n - n, 0),
        ((4 * n + 6) // 2, 2 * n + 3),
        ((n * m * 64) // (m * 64), n),
        (n // 2 // 3, n // 6),
        (n % 12 % 4, n % 4),
        ((i * m + j) // m, i),
        ((i * m + j) % m, j),
        (minimum(n, symbolic.DIM_LIMIT), n),
        (maximum(n + m, m), n + m),
        (recombine(n // m * m + n % m), n),
        (stride_of(i * m * 3 + j, symbolic.as_symbol(i)), 3 * m),
        (stride_of(i // 2 + j, symbolic.as_symbol(i)), None),
    ],
)
def test_simplifications_that_the_compiler_relies_on(result, expected):
    assert result == expected


def test_a_flat_index_is_proved_in_range():
    assert at_most(0, i * m + j) and below(i * m + j, n * m)
    assert not below(i * m + j + 1, n * m)


def test_an_open_question_is_no_answer():
    with pytest.raises(TypeError):
        bool(n)
    with pytest.raises(TypeError):
        sorted([n, m])


def test_the_search_for_a_proof_stays_short_on_a_long_sum(monkeypatch):
    calls, search = [], symbolic._is_non_negative
    monkeypatch.setattr(symbolic, "_is_non_negative", lambda *arguments: calls.append(0) or search(*arguments))
    long_sum = symbolic.total(Symbol(f"size{number}").dim // 3 for number in range(20))
    calls.clear()
    assert not at_most(long_sum, 1000)
    assert len(calls) < 100
