"""What a case holds, and how its results are judged."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from operator_harness import floats

X, Y = floats(2, 3, 4), floats(2, 3, 4, seed=1)


@dataclass
class Subgraph:
    """`body(operators, *inputs)` gives the outputs. `operators` has a function for each operator, by name."""

    inputs: int
    body: Callable


class Case:
    """Arrays are inputs of the graph, tuples repeated inputs, and lists, numbers and `Fixed` arrays constants.

    `expected` is an array, or a tuple of them for all the results. Floats are float32 unless wrapped in `Exact`,
    and integers have just the type given. `formats` names the format of each array that has one: a program sets
    those on its tensors, and the typed graph holds them as the attributes `data_format` and `filter_format`.
    """

    def __init__(self, op, inputs, expected, formats=(), **attributes):
        self.op, self.inputs, self.formats, self.attributes = op, inputs, formats, attributes
        self.expected = expected if isinstance(expected, tuple) else (expected,)

    def __repr__(self):
        return self.op

    def judge(self, results):
        for result, wanted in zip(results, self.expected, strict=True):
            judge(result, wanted)


@dataclass
class Fixed:
    array: np.ndarray


@dataclass
class Exact:
    array: np.ndarray


def judge(result, wanted):
    if isinstance(wanted, Exact) or np.asarray(wanted).dtype.kind != "f":
        np.testing.assert_array_equal(result, wanted.array if isinstance(wanted, Exact) else wanted, strict=True)
    else:
        assert (result.dtype, result.shape) == (np.float32, np.shape(wanted))
        np.testing.assert_allclose(result, wanted, rtol=1e-5, atol=1e-5)


def constant(operand):
    if isinstance(operand, Fixed):
        return operand.array
    array = np.array(operand)
    return array.astype(np.float32 if array.size and array.dtype.kind == "f" else np.int64)


def i32(*items):
    return np.array(items, np.int32)


def f32(number):
    return np.array(number, np.float32)


def int8s(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-128, 128, shape, np.int8)


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)
