"""How far a result is from the reference, and how far rounding alone could take it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

import numpy as np

from gecore.errors import GeError
from gecore.inspection.compilation import Arrays
from gecore.ir.dtypes import Array, DType
from gecore.ir.graph import Graph, Node, Value
from gecore.ops import primitives as p
from gecore.ops.reference import Sizes, Watch, interpret

_TOLERANCES = {DType.BF16: 5e-2, DType.F16: 1e-2, DType.F32: 1e-4, DType.F64: 1e-9}
_SUMS = {kind.key for kind in (p.matmul, p.conv, p.reduce, p.window, p.scan)}
_APPROXIMATED = {kind.key for kind in (p.exp, p.expm1, p.log, p.log1p, p.erf, p.tanh, p.sin, p.cos, p.atan, p.pow_)}
_SUM_ULPS, _FUNCTION_ULPS = 8, 2


def outputs_of(graph: Graph, feeds: Mapping[str, Array], watch: Watch | None = None) -> Arrays:
    """What the reference interpreter gives, by name."""
    return dict(zip(graph.output_names, interpret(graph, feeds, watch), strict=True))


def named_tensors(graph: Graph, feeds: Mapping[str, Array]) -> Arrays:
    """Each tensor that has a name, outside subgraphs, in the order of the run."""
    arrays: Arrays = {}
    inner = {y for node in graph for subgraph in node.subgraphs for each in all_nodes(subgraph) for y in each.outputs}
    outer = {y.name for y in (*graph.inputs, *(y for node in graph for y in node.outputs))} - {y.name for y in inner}

    def keep(value: Value, array: Array, sizes: Sizes) -> Array:
        if value.name and value.name in outer:
            arrays.setdefault(value.name, array)
        return array

    interpret(graph, feeds, keep)
    return arrays


def all_nodes(graph: Graph) -> Iterator[Node]:
    """With those of subgraphs."""
    for node in graph:
        yield node
        for subgraph in node.subgraphs:
            yield from all_nodes(subgraph)


def is_exact(array: Array) -> bool:
    """Whether its elements are integers or truth values."""
    return array.dtype.kind in "biu" or "int" in array.dtype.name


def error_of(found: Array, expected: Array) -> float:
    """The largest difference over the largest expected magnitude; for integers, the share of elements that differ.

    It is infinite for another shape, or where NaNs or infinities do not match.
    """
    if found.shape != expected.shape:
        return math.inf
    if is_exact(expected):
        return int(np.count_nonzero(found != expected)) / max(expected.size, 1)
    a, b = found.astype(np.float64).reshape(-1), expected.astype(np.float64).reshape(-1)
    finite = np.isfinite(b)
    if not np.isfinite(a[finite]).all() or not np.array_equal(a[~finite], b[~finite], equal_nan=True):
        return math.inf
    with np.errstate(over="ignore"):
        return float(np.abs(a[finite] - b[finite]).max(initial=0) / (np.abs(b[finite]).max(initial=0) or 1))


def usual_tolerance(primitives: Graph) -> float:
    """That of the narrowest float type in which a graph computes."""
    types = {y.dtype for node in all_nodes(primitives) if node.inputs for y in node.outputs}
    return max((_TOLERANCES[dtype] for dtype in types & _TOLERANCES.keys()), default=_TOLERANCES[DType.F32])


def rounding_errors(primitives: Graph, feeds: Mapping[str, Array], expected: Arrays) -> dict[str, float]:
    """How far each output moves when sums and functions are off by a few units in the last place.

    That is little for most models, but much for one that quantises its activations or picks among near ties.
    """
    errors = dict.fromkeys(expected, 0.0)
    for sign in (1, -1):  # the same noise both ways, so that each near tie tips over once
        try:
            moved = outputs_of(primitives, feeds, _noise(sign))
        except GeError:
            continue
        for name, array in expected.items():
            if math.isfinite(error := error_of(moved[name], array)):
                errors[name] = max(errors[name], error)
    return errors


def _noise(sign: int) -> Watch:
    generator = np.random.default_rng(0)

    def disturb(value: Value, array: Array, sizes: Sizes) -> Array:
        node = value.producer
        if node is None or node.op not in _SUMS | _APPROXIMATED or not value.dtype.is_float or not array.size:
            return array
        if node.attrs.get("reducer") in ("max", "min"):
            return array
        wide = array.astype(np.float64)
        with np.errstate(all="ignore"):
            scale = np.abs(wide) * _FUNCTION_ULPS
            if node.op in _SUMS:  # where terms cancel, the error is that of the terms
                scale = (np.abs(wide) + np.median(np.abs(wide.reshape(-1)[:: wide.size // 1001 + 1]))) * _SUM_ULPS
            # Sums of narrow floats are taken in float32. Whole numbers, such as counts, come out exactly.
            unit = float(np.finfo(np.float64 if array.itemsize == 8 else np.float32).eps)
            moved = wide + sign * unit * scale * generator.uniform(-1, 1, array.shape)
            return np.where(np.isfinite(moved) & (wide != np.rint(wide)), moved, wide).astype(array.dtype)

    return disturb
