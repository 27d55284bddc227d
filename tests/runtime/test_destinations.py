"""Writing outputs into the caller's arrays."""

import re
import sys
from dataclasses import replace
from types import MappingProxyType

import numpy as np
import pytest

from gecore.errors import GeError
from gecore.runtime.model import Model

X = np.arange(12, dtype=np.float32).reshape(3, 4)
Y = X + np.float32([1, 2, 3, 4])
UNUSED = np.int64([0, 0, 0, 0])


@pytest.fixture
def pair(make_image):
    image = make_image("locate_output")
    return Model.from_image(replace(image, outputs=[replace(image.outputs[0], name=name) for name in ("y", "where")]))


ARRAYS = {
    "dense": lambda: np.zeros((3, 4), np.float32),
    "strided": lambda: np.zeros((3, 8), np.float32)[:, ::2],
    "column-major": lambda: np.zeros((3, 4), np.float32, order="F"),
    "unaligned": lambda: np.frombuffer(bytearray(49), np.float32, offset=1).reshape(3, 4),
    "big-endian": lambda: np.zeros((3, 4), ">f4"),
    "subclass": lambda: np.zeros((3, 4), np.float32).view(np.recarray),
}


@pytest.mark.parametrize("kind", ARRAYS)
def test_every_kind_of_array_is_filled_and_returned(add, kind):
    for wrap in (lambda y: y, lambda y: [y], lambda y: (y,), lambda y: {"y": y}, lambda y: MappingProxyType({"y": y})):
        for feeds in (X, [X.tolist()]):
            y = ARRAYS[kind]()
            assert add.run(feeds, out=wrap(y))[0] is y
            np.testing.assert_array_equal(y, Y)


@pytest.mark.parametrize("kind", [np.ndarray, np.recarray])
def test_a_dense_array_is_written_in_place_and_the_rest_are_allocated(pair, kind):
    memory = np.zeros((1, 11), np.uint8)
    y = memory[:, 1:9].view(kind)
    for out in ([y, None], {"y": y}, {"y": y, "where": None}):
        assert pair.run(UNUSED, out=out)[1].view(np.uint64).item() == y.ctypes.data
        assert memory.tolist() == [[0, *range(8), 0, 0]]


def test_an_empty_output_is_returned_too(add):
    y = np.zeros((0, 4), np.float32)
    assert add.run(X[:0], out=y)[0] is y


@pytest.mark.parametrize("shift", [0, 4, -4, 1])
def test_an_output_may_overlap_an_input(add, shift):
    memory = np.zeros(20, np.float32)
    x, y = (memory[start : start + 12].reshape(3, 4) for start in (4, 4 + shift))
    x[:] = X
    assert add.run(x, out=y)[0] is y
    np.testing.assert_array_equal(y, Y)


def test_outputs_may_interleave_but_not_overlap(pair):
    memory = np.zeros((1, 16), np.uint8)
    for first, second in [(memory[:, :8], memory[:, 8:]), (memory[:, ::2], memory[:, 1::2])]:
        assert pair.run(UNUSED, out=[first, second])[0].tolist() == [list(range(8))]
    for second in (memory[:, :8], memory[:, 7:15], memory[:, ::2]):
        with pytest.raises(GeError, match=r"outputs '(y|where)' and '(y|where)' overlap"):
            pair.run(UNUSED, out=[memory[:, :8], second])


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (np.zeros((3, 4)), "output 'y' must be float32, not float64"),
        (np.frombuffer(bytes(48), np.float32).reshape(3, 4), "output 'y' is read-only"),
        (np.zeros(12, np.float32), "output 'y' has rank 1, but must have rank 2 (got shape [12]; the model returns"),
        (np.zeros((4, 3), np.float32), "output 'y' has size 3 on axis 1, which must be 4"),
        (np.zeros((5, 4), np.float32), "output 'y' has shape [3, 4] for these inputs, but the array for it has shape"),
        (np.zeros((2, 8), np.float32)[:, ::2], "the array for it has shape [2, 4]"),
        ([[0.0]], "output 'y' can be written only into a NumPy array, a DLPack tensor or a buffer, not a list"),
        ([None, None], "the model has 1 output, but `out` has 2"),
        ({"yy": None}, "no output 'yy'. Did you mean 'y'? Its outputs are 'y'"),
    ],
)
def test_a_bad_array_is_named_and_left_alone(add, out, message):
    with pytest.raises(GeError, match=re.escape(message)):
        add.run(X, out=out)
    assert not isinstance(out, np.ndarray) or not out.any()
    np.testing.assert_array_equal(add.run(X)[0], Y)


def test_no_references_leak(pair):
    y = np.zeros((1, 8), np.uint8)
    before = sys.getrefcount(y)
    pair.run(UNUSED, out=[y, None])
    pair.run(UNUSED, out=[y, np.zeros((1, 16), np.uint8)[:, ::2]])
    assert sys.getrefcount(y) == before
