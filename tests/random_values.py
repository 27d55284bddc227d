"""The tensors of a random graph, with the bookkeeping that keeps it well conditioned.

Each step is run at once on every feed, in the reference and in a *shaken* twin whose roundings are all made worse
at random. A step is refused if the twins drift apart, so a fixed tolerance raises no false alarm. Steps that a
rounding error could tip over (comparing, rounding, sorting) read only *exact* tensors.
"""

from dataclasses import dataclass

import numpy as np

from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import evaluate
from gecore.ops import primitives as p
from gecore.ops.declaration import primitive_of
from gecore.ops.reference import run_node

MAX_ELEMENTS = 40_000
SHAKE = 3e-7  # the relative error given to each operand of an inexact step: a few ulps of float32
MAX_DRIFT = 5e-6  # between the twins, relative to the largest magnitude
GRID = 256  # exact floats are multiples of 1 / GRID
MAX_EXACT = {DType.F16: 2048, DType.F32: 2**22, DType.F64: 2**22}  # in grid steps; sums of these stay exact

# Exact on exact operands, as long as the result stays on the grid. Every other float primitive rounds.
_ROUNDING = {p.div, p.pow_, p.sqrt, p.exp, p.expm1, p.log, p.log1p, p.tanh, p.erf, p.sin, p.cos, p.atan}
_STEPS = {p.floor, p.ceil, p.rint, p.rem, p.eq, p.lt, p.le, p.bitcast, p.argsort}
_SUMS = {p.matmul, p.conv, p.reduce, p.scan, p.window, p.scatter}


class Unsuitable(Exception):
    """The step cannot be built from what there is, or would make the graph ill conditioned."""


@dataclass
class Trace:
    """What a tensor holds for each feed."""

    arrays: list
    shaken: list
    exact: bool  # every correct implementation gives these very numbers


class Tracer:
    """Runs nodes as they are added."""

    def __init__(self, numbers: np.random.Generator, sizes: list[dict]):
        self.numbers = numbers
        self.sizes = sizes  # the symbols' values, for each feed
        self.traces: dict[Value, Trace] = {}

    def shapes(self, shape):
        """A symbolic shape, for each feed."""
        shapes = [tuple(evaluate(size, sizes) for size in shape) for sizes in self.sizes]
        if any(np.prod(np.maximum(concrete, 1)) > MAX_ELEMENTS for concrete in shapes):
            raise Unsuitable
        return shapes

    def give(self, value, arrays):
        """Note the contents of an input."""
        self.traces[value] = Trace(arrays, arrays, exact=True)

    def run(self, node):
        """Note a node's result, or raise `Unsuitable`."""
        operands = [self.traces[value] for value in node.operands]
        for value in node.outputs:
            self.shapes(value.shape)
        results = self._results(node, [trace.arrays for trace in operands])
        if not node.outputs:
            return
        arrays, kind, dtype = [result[0] for result in results], primitive_of(node), node.output.dtype
        exact = all(trace.exact for trace in operands)
        if not exact and (kind in _STEPS or not dtype.is_float):
            raise Unsuitable
        if dtype.is_float and not _only_selects(node):
            exact = exact and self._stays_exact(node, operands, arrays)
            if not all(np.isfinite(array).all() for trace in operands for array in trace.arrays):
                raise Unsuitable  # where arithmetic on NaN and infinity ends up may depend on its order
        shaken = arrays if exact else self._shaken_results(node, operands, arrays)
        self.traces[node.output] = Trace(arrays, shaken, exact)

    def _results(self, node, operands):
        return [run_node(node, [arrays[feed] for arrays in operands], sizes) for feed, sizes in enumerate(self.sizes)]

    def _stays_exact(self, node, operands, arrays):
        kind, dtype = primitive_of(node), node.output.dtype
        if kind in _ROUNDING or node.attrs.get("reducer") == "mul":
            return False
        involved = [*arrays, *(array for trace in operands for array in trace.arrays)]
        if kind in _SUMS:  # partial sums, in any order, stay below the sum of the magnitudes
            magnitudes = [[abs(array) if array.dtype.kind == "f" else array for array in t.arrays] for t in operands]
            involved += [result[0] for result in self._results(node, magnitudes)]
        if kind in (p.matmul, p.conv):  # so that each product lies on the grid too
            return all(_on_grid(array, dtype) for array in involved) and all(
                _on_grid(array.astype(np.float64) / GRID**0.5, DType.F64) for t in operands for array in t.arrays
            )
        return all(_on_grid(array, dtype) for array in involved)

    def _shaken_results(self, node, operands, arrays):
        if node.output.dtype is DType.F16:
            raise Unsuitable  # one rounding to float16 exceeds the tolerance
        # Two trials, since a single element may be lucky.
        for _ in range(2):
            twins = [[self._shake(array) for array in trace.shaken] for trace in operands]
            shaken = [result[0] for result in self._results(node, twins)]
            for array, twin in zip(arrays, shaken):
                finite = np.isfinite(array)
                largest = abs(array[finite]).max(initial=0)
                same_specials = np.array_equal(array[~finite], twin[~finite], equal_nan=True)
                if not same_specials or largest > 1e6 or 0 < largest < 1e-6:
                    raise Unsuitable
                if not abs(array[finite] - twin[finite]).max(initial=0) <= MAX_DRIFT * largest:
                    raise Unsuitable
        return shaken

    def _shake(self, array):
        if array.dtype.kind != "f" or array.dtype == np.float16:
            return array
        errors = self.numbers.uniform(0.5, 1.5, array.shape) * self.numbers.choice([-SHAKE, SHAKE], array.shape)
        return np.asarray(array * (1 + errors)).astype(array.dtype)


def _only_selects(node):
    """Whether each element of the result is an element of an operand, or as good as one."""
    kind = primitive_of(node)
    if "reducer" in node.attrs:
        return node.attrs["reducer"] in ("max", "min", "set")
    return kind in (p.const, p.concat, p.pad, p.gather, p.select, p.maximum, p.minimum, p.neg, p.abs_) or bool(
        kind.source_index
    )


def _on_grid(array, dtype):
    steps = array.astype(np.float64) * GRID
    return bool((steps == np.rint(steps)).all() and (abs(steps) <= MAX_EXACT[dtype]).all())
