"""Seeded random graphs of primitives with inputs for them, to hold passes and compiled code against the reference.

    graph, feeds = random_case(seed, symbolic=True)
    for feed in feeds:
        assert_same(run(graph, feed), interpret(graph, feed))

`print(gecore.ir.text.show(graph))` shows a case that fails.
"""

import itertools
import random

import numpy as np

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Graph, Level
from gecore.ir.symbolic import Symbol, as_symbol
from gecore.ir.types import TensorType
from gecore.ops import primitives as p
from gecore.ops.declaration import Builder
from random_control import CONTROL_STEPS
from random_steps import STEPS
from random_values import Tracer, Unsuitable

TOLERANCE = 1e-4  # of each output's largest finite magnitude
MIN_PRIMITIVES, MAX_PRIMITIVES = 3, 25  # constants not counted

_SIZES = [1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 5, 7, 8, 8, 16]
_LARGE_SIZES = [17, 17, 32, 33, 33, 64, 67, 130]  # beyond a vector, and beyond a register tile
_DTYPES = [DType.F32] * 22 + [DType.F64, DType.F16, DType.I32, DType.I64, DType.BOOL] * 2
_DTYPES += [DType.I8, DType.U8, DType.I16, DType.U16, DType.U32, DType.U64]


def random_case(
    seed: int, symbolic: bool = False, control_flow: bool = False
) -> tuple[Graph, list[dict[str, np.ndarray]]]:
    """A graph and its feeds: one, or with `symbolic` four, whose sizes differ and include 0 and 1."""
    maker = Maker(seed, symbolic, control_flow)
    with maker.builder.active():
        maker.grow()
        maker.choose_outputs()
    traces = maker.tracer.traces
    feeds = [{x.name: traces[x].arrays[feed] for x in maker.graph.inputs} for feed in range(len(maker.tracer.sizes))]
    return maker.graph, feeds


def assert_same(got, expected) -> None:
    """Compare lists of outputs: types, shapes, integers, NaNs and infinities exactly, and floats to the tolerance."""
    assert len(got) == len(expected), f"{len(got)} outputs, not {len(expected)}"
    for place, (ours, theirs) in enumerate(zip(got, expected)):
        where = f"output {place}"
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), f"{where} is {ours.dtype}{list(ours.shape)}"
        if DType.of(theirs.dtype).is_float:
            ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
            largest = abs(theirs[np.isfinite(theirs)]).max(initial=0)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=TOLERANCE * largest, equal_nan=True, err_msg=where)
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=where)


class Maker:
    """A graph that grows step by step, and the choices that the steps draw on."""

    def __init__(self, seed, symbolic, control_flow=False):
        self.steps = STEPS | CONTROL_STEPS if control_flow else STEPS
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.graph = Graph(f"random_{seed}", Level.PRIMITIVE)
        self.builder = Builder(self.graph)
        self.symbols = [Symbol("n"), Symbol("m", 0, 200)] if symbolic else []
        self.tracer = Tracer(self.numbers, self._sizes_of_feeds() if symbolic else [{}])
        self.pool = []  # the results of steps, which later steps may read

    def _sizes_of_feeds(self):
        small, large = (lambda: self.random.randint(2, 9)), self.random.choice(_LARGE_SIZES)
        pairs = [(small(), small()), (large, small()), (1, self.random.choice([1, small()])), (0, small())]
        return [dict(zip(self.symbols, self.random.sample(pair, 2))) for pair in pairs]

    def grow(self):
        """Add steps until the graph has the size that was drawn for it."""
        target = self.random.randint(MIN_PRIMITIVES, MAX_PRIMITIVES)
        for attempt in itertools.count():
            if self._primitive_count() >= (target if attempt < 100 else MIN_PRIMITIVES):
                return
            self.builder.name = f"step{attempt}"
            self._try(self.random.choices(list(self.steps), list(self.steps.values()))[0])

    def _primitive_count(self):
        return sum(node.op != p.const.key for node in self.graph)

    def _try(self, step):
        graph = self.graph
        old_nodes, input_count, requirements = set(graph), len(graph.inputs), dict(graph.requirements)
        try:
            result = step(self)
            self.tracer.run_all(graph, [node for node in graph if node not in old_nodes])
            if self._primitive_count() > MAX_PRIMITIVES:
                raise Unsuitable
        except (Unsuitable, GeError):  # the latter: shapes that do not go together, for all feeds or for one
            for node in reversed(graph):
                if node not in old_nodes:
                    graph.remove(node)
            del graph.inputs[input_count:]
            graph.requirements = requirements
        else:
            results = result if isinstance(result, list) else [result]
            self.pool += [x for x in (*graph.inputs[input_count:], *results) if x not in self.pool]

    def choose_outputs(self):
        """Nearly all results that nothing reads, and now and then an intermediate, an input, a constant or a repeat."""
        computed = [value for node in self.graph for value in node.outputs]
        outputs = [x for x in self.pool if not x.uses and self.chance(0.95)] or [self.pool[-1]]
        outputs += [x for x in computed if x.uses and self.chance(0.04)]
        for extras in (self.graph.inputs, outputs):
            if extras and self.chance(0.1):
                outputs.append(self.random.choice(extras))
        for place, value in enumerate(outputs):
            self.graph.add_output(f"y{place}", value)

    def chance(self, probability):
        return self.random.random() < probability

    def size(self, static=False):
        if self.symbols and not static and self.chance(0.35):
            return self.random.choice(self.symbols).dim
        return 0 if self.chance(0.01) else self.random.choice(_LARGE_SIZES if self.chance(0.25) else _SIZES)

    def dtype(self, where=lambda dtype: True):
        return self.random.choice([dtype for dtype in _DTYPES if where(dtype)])

    def tensor(self, ranks=range(6), where=lambda dtype: True, exact=False):
        """Mostly the latest suitable result, so that chains form; else an earlier one, or a new input."""
        suitable = [
            x for x in self.pool if x.rank in ranks and where(x.dtype) and (self.tracer.traces[x].exact or not exact)
        ]
        if suitable and self.chance(0.93):
            return suitable[-1] if self.chance(0.7) else self.random.choice(suitable)
        rank = self.random.choice([rank for rank in (0, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5) if rank in ranks])
        return self.input([self.size() for _ in range(rank)], self.dtype(where))

    def partner(self, shape, dtype, constant=0.4):
        """A tensor of this type: one that is there, a constant or a new input."""
        declared = TensorType(dtype, tuple(shape))
        same = [x for x in self.pool if x.type == declared]
        if same and self.chance(0.5):
            return self.random.choice(same)
        return (
            self.constant(shape, dtype) if not declared.symbols and self.chance(constant) else self.input(shape, dtype)
        )

    def constant(self, shape, dtype):
        return p.const(value=self._elements(self.tracer.shapes(shape)[0], dtype, coarse=self.chance(0.5)))

    def input(self, shape, dtype, elements=None):
        """A new input. `elements` makes its content from a feed's shape and symbols."""
        coarse = self.chance(0.5)
        elements = elements or (lambda concrete, sizes: self._elements(concrete, dtype, coarse))
        # An input's size is a number or a symbol of the caller's; anything else is broadcast from 1.
        given = tuple(size if isinstance(size, int) or as_symbol(size) in self.symbols else 1 for size in shape)
        arrays = [
            np.asarray(elements(concrete, sizes)).astype(dtype.numpy)
            for concrete, sizes in zip(self.tracer.shapes(given), self.tracer.sizes)
        ]
        x = self.graph.add_input(f"x{len(self.graph.inputs)}", TensorType(dtype, given))
        self.tracer.give(x, arrays)
        return x if given == tuple(shape) else p.broadcast(x, shape=shape)

    def known_size(self):
        """A size whose symbols an input gives."""
        sizes = [size for x in self.pool for size in x.shape if not isinstance(size, int)]
        return self.random.choice(sizes) if sizes and self.chance(0.5) else self.size(static=True)

    def _elements(self, shape, dtype, coarse):
        if dtype.is_float and (coarse or dtype is DType.F16):
            elements = self.numbers.integers(-8, 9, shape) / 4  # ties and zeros, and arithmetic that stays exact
        elif dtype.is_float:
            elements = self.numbers.standard_normal(shape)
        elif dtype is DType.BOOL:
            elements = self.numbers.random(shape) < 0.5
        else:
            elements = self.numbers.integers(-9 if dtype.is_signed else 0, 10 if coarse else 120, shape)
        return np.asarray(elements).astype(dtype.numpy)
