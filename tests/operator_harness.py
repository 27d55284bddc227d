"""Runs one operator in the reference interpreter."""

import numpy as np

from gecore.ir.dtypes import DType
from gecore.ir.graph import Graph, Value
from gecore.ir.symbolic import Symbol
from gecore.ir.types import TensorType
from gecore.ops.declaration import Builder
from gecore.ops.reference import interpret
from gecore.ops.shapes import Const


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def build(operator, operands, attributes, symbolic=False):
    """A graph of one operator, and its feeds.

    Arrays become inputs, tuples repeated inputs, and lists and numbers constants. With `symbolic`, the sizes above
    1 of the first array are symbols.
    """
    graph, feeds = Graph(), {}

    def connect(operand):
        if isinstance(operand, tuple):
            return [connect(item) for item in operand]
        if not isinstance(operand, np.ndarray):
            return None if operand is None else Const(value=np.array(operand, None if np.size(operand) else np.int64))
        shape = [Symbol(f"n{size}").dim if symbolic and not feeds and size != 1 else size for size in operand.shape]
        name = f"x{len(feeds)}"
        feeds[name] = operand
        return graph.add_input(name, TensorType(DType.of(operand.dtype), tuple(shape)))

    with Builder(graph).active():
        results = operator(*map(connect, operands), **attributes)
    for place, value in enumerate([results] if isinstance(results, Value) else results):
        graph.add_output(f"y{place}", value)
    return graph, feeds


def run(operator, *operands, **attributes):
    """The outputs, with static shapes."""
    return interpret(*build(operator, operands, attributes))


def check(expected, operator, *operands, **attributes):
    """The first outputs are the expected ones, with static and with symbolic shapes."""
    for symbolic in (False, True):
        results = interpret(*build(operator, operands, attributes, symbolic))
        for place, wanted in enumerate(expected if isinstance(expected, tuple) else [expected]):
            wanted = np.asarray(wanted)
            assert (results[place].shape, results[place].dtype.kind) == (wanted.shape, wanted.dtype.kind)
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(results[place], wanted, rtol=1e-5, atol=1e-5)
            else:
                np.testing.assert_array_equal(results[place], wanted)
