"""The tensors of a random graph, with the bookkeeping that keeps it well conditioned.

Each step is run at once on every feed, in the reference and in a *shaken* twin whose roundings are all made worse
at random. A step is refused if the twins drift apart, so a fixed tolerance raises no false alarm. Steps that a
rounding error could tip over (comparing, rounding, sorting) read only *exact* tensors.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import evaluate
from gecore.ops import primitives as p
from gecore.ops.declaration import primitive_of
from gecore.ops.reference import bound_sizes, run_node

MAX_ELEMENTS = 40_000
SHAKE = 3e-7  # the relative error given to each operand of an inexact step: a few ulps of float32
MAX_DRIFT = 5e-6  # between the twins, relative to the largest magnitude
MAX_TERMS = 600  # of a rounded sum, which a kernel may take one by one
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

    def run_all(self, graph, nodes):
        """Run some of a graph's nodes, and hold its requirements."""
        self._check_requirements(graph)
        for node in nodes:
            self.run(node)
            if node.bound_symbols:
                self._check_requirements(graph)

    def _check_requirements(self, graph):
        for need, sizes in itertools.product(graph.requirements.values(), self.sizes):
            if need.symbols <= sizes.keys():
                left, right = evaluate(need.left, sizes), evaluate(need.right, sizes)
                if left > right or (need.relation == "==" and left != right):
                    raise Unsuitable

    def run(self, node):
        """Note a node's result, or raise `Unsuitable`."""
        operands = [self.traces[value] for value in node.operands]
        if node.subgraphs:
            self._run_control_flow(node, operands)
            return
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

    def _run_control_flow(self, node, operands):
        """Each feed takes its own way through the node, on which each inner node must be well conditioned too."""
        outcomes = []
        for feed, sizes in enumerate(self.sizes):
            own = [Trace([trace.arrays[feed]], [trace.shaken[feed]], trace.exact) for trace in operands]
            outcomes.append(self._follow(node, own, dict(sizes)))
        arrays = self._results(node, [trace.arrays for trace in operands])
        for place, value in enumerate(node.outputs):
            self.shapes(value.shape)
            shaken, exact = zip(*(outcome[place] for outcome in outcomes))
            plain = [result[place] for result in arrays]
            shaken = [array if twin is None else twin for array, twin in zip(plain, shaken)]
            self.traces[value] = Trace(plain, shaken, all(exact))

    def _follow(self, node, operands, sizes):
        """For one feed, each output's shaken twin (None for an empty stack) and whether it is exact."""

        def call(graph, inputs, sizes):
            inner = Tracer(self.numbers, [sizes])
            inner.traces.update(zip(graph.inputs, inputs))
            inner.run_all(graph, list(graph))
            return [inner.traces[value] for value in graph.outputs]

        carried, graphs, turns = node.attrs.get("carried"), node.subgraphs, []
        if carried is None:
            selector = int(operands[0].arrays[0])
            state = call(graphs[selector if 0 <= selector < len(graphs) else -1], operands[1:], sizes)
        else:
            state = operands[:carried]
            while state[0].arrays[0]:
                now = sizes | bound_sizes(node, [trace.arrays[0] for trace in state])
                results = call(graphs[0], [*state, *operands[carried:]], now)
                state, turns = results[:carried], [*turns, results[carried:]]
        if any(len({item.arrays[0].shape for item in items}) > 1 for items in zip(*turns)):
            raise Unsuitable
        stacks = [(np.stack([x.shaken[0] for x in items]), all(x.exact for x in items)) for items in zip(*turns)]
        stacks = stacks or [(None, True)] * (len(node.outputs) - len(state))
        return [*((trace.shaken[0], trace.exact) for trace in state), *stacks]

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
        self._check_any_order_will_do(node, operands)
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

    def _check_any_order_will_do(self, node, operands):
        """Shaking the operands does not show what a long sum loses on the way, or where a product overflows."""
        reducer, first = node.attrs.get("reducer", "add"), operands[0].arrays
        if reducer in ("add", "mul") and primitive_of(node) in (p.reduce, p.scan, p.matmul):
            axes = node.attrs.get("axes", [node.attrs.get("axis", -1)])
            if any(np.prod([array.shape[axis] for axis in axes]) > MAX_TERMS for array in first):
                raise Unsuitable
        if reducer == "mul":
            extremes = [[_distance_from_one(array) for array in trace.arrays] for trace in operands]
            if any((result[0] > 1e30).any() for result in self._results(node, extremes)):
                raise Unsuitable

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


def _distance_from_one(array):
    """The factor by which each element can enlarge or shrink a product, short of making it zero."""
    if array.dtype.kind != "f":
        return array
    magnitudes = np.where(array == 0, 1, abs(array)).astype(np.float64)
    return np.maximum(magnitudes, 1 / magnitudes)


def _on_grid(array, dtype):
    steps = array.astype(np.float64) * GRID
    return bool((steps == np.rint(steps)).all() and (abs(steps) <= MAX_EXACT[dtype]).all())
