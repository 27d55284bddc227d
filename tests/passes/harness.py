"""Runs `optimise` on a graph in text form, and holds the result against the reference."""

import itertools

import numpy as np

from gecore.ir.dtypes import DType
from gecore.ir.symbolic import evaluate
from gecore.ir.text import parse, show_array
from gecore.ops.inference import infer
from gecore.ops.reference import interpret
from gecore.passes import DebugOptions, optimise
from random_graphs import assert_same

SPECIAL_FLOATS = [np.nan, np.inf, -np.inf, 0.0, -0.0]


def graph_of(text):
    return parse(text, infer)


def weights(*shape, seed=0):
    """The text of a float32 array of distinct numbers between 0.5 and 2."""
    return show_array(np.random.default_rng(seed).uniform(0.5, 2, shape).astype(np.float32))


def formula(graph):
    """The outputs as nested calls, without attributes, and with `c` for each constant."""

    def call(value):
        node = value.producer
        if node is None:
            return value.name
        name = node.op.removeprefix("prim::")
        return "c" if name == "const" else f"{name}({', '.join(map(call, node.operands))})"

    return ", ".join(map(call, graph.outputs))


def feeds_for(graph):
    """Inputs at a few sizes; each once plain, and once with NaN, infinities, zeros and extreme integers."""
    numbers = np.random.default_rng(0)
    symbols = sorted({symbol for x in graph.inputs for symbol in x.type.symbols}, key=str)
    for size, special in itertools.product([5, 1, 0] if symbols else [0], [False, True]):
        sizes = {symbol: min(max(size, symbol.lo), symbol.hi) for symbol in symbols}
        feed = {}
        for x in graph.inputs:
            shape = [evaluate(dim, sizes) for dim in x.shape]
            array = np.asarray(numbers.normal(0, 3, shape) if x.dtype.is_float else numbers.integers(0, 2, shape))
            array = array.astype(x.dtype.numpy)
            if special and x.dtype is not DType.BOOL and x.name not in ("size", "index"):
                extremes = (SPECIAL_FLOATS if x.dtype.is_float else [x.dtype.lowest, x.dtype.highest])[: array.size]
                array.flat[: len(extremes)] = extremes
            feed[x.name] = array
        yield feed


def optimised(text, **debug):
    """The optimised graph, checked against the original, and all attempts at rewrites."""
    original, graph, attempts = graph_of(text), graph_of(text), []
    optimise(graph, DebugOptions(verify=True, explain=attempts.append, **debug))
    for feed in feeds_for(original):
        assert_same(interpret(graph, feed), interpret(original, feed))
    return graph, attempts


def assert_rewrites(rule, text, expected):
    """The rule fires, and the clean-up ends in this formula."""
    graph, attempts = optimised(text)
    assert formula(graph) == expected
    assert any(attempt.rule == rule.name and attempt.declined is None for attempt in attempts)
    return graph


def assert_leaves(rule, text, reason):
    """The rule never fires. It declines with this reason or, given None, does not even match."""
    graph, attempts = optimised(text)
    answers = [attempt.declined for attempt in attempts if attempt.rule == rule.name]
    assert None not in answers
    assert any(reason in answer for answer in answers) if reason else not answers
    return graph
