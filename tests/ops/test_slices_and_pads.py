"""Slices and pads against NumPy, with bounds that are constants, symbols or data."""

import itertools

import numpy as np
import pytest

from gecore.errors import GeError
from gecore.ops.expansion import expand
from gecore.ops.reference import interpret
from gecore.ops.shapes import Const
from gecore.ops.slicing import PadV3, SplitV, StridedSliceV2
from operator_harness import build, check, floats, run

X = floats(3, 4, 5)
PLACES = [-(2**63), -9, -4, -1, 0, 1, 3, 4, 9, 2**31 - 1, 2**63 - 1]


def sliced(x, begin, end, step):
    """NumPy's slice, except that a start before the axis is clamped into it for negative steps too."""
    return x[max(begin, -len(x)) : end : step]


@pytest.mark.parametrize("step", [1, 2, -1, -3, 2**63 - 1, -(2**63)])
def test_known_bounds_on_an_axis_of_any_size(step):
    for begin, end in itertools.product(PLACES, repeat=2):
        graph, _ = build(StridedSliceV2, (np.arange(2), [begin], [end], None, [step]), {}, symbolic=True)
        for x in map(np.arange, (0, 1, 4)):
            np.testing.assert_array_equal(interpret(graph, {"x0": x})[0], sliced(x, begin, end, step))


@pytest.mark.parametrize("size", [0, 1, 4])
def test_bounds_that_are_data(size):
    x, one = np.arange(size), np.ones(1, int)
    graph = expand(build(StridedSliceV2, (x, one, one, None, one), {})[0])
    for bounds in itertools.product(PLACES, PLACES, [1, -3, -(2**63)]):
        feeds = {"x0": x} | {f"x{place + 1}": np.array([bound]) for place, bound in enumerate(bounds)}
        np.testing.assert_array_equal(interpret(graph, feeds)[0], sliced(x, *bounds))


def test_a_computed_step_of_zero_is_refused():
    with pytest.raises(GeError, match="step of a slice cannot be 0"):
        run(StridedSliceV2, X, [0], [2], None, np.array([0]))


@pytest.mark.parametrize(
    ("expected", "begin", "end", "strides", "masks"),
    [
        (X[:2, 1:], [1, 1], [2, 2], [1, 1], {"begin_mask": 1, "end_mask": 2}),
        (X[::-1], [0], [0], [-1], {"begin_mask": 1, "end_mask": 1}),
        (X[-1, 1:3], [-1, 1], [0, 3], [1, 1], {"shrink_axis_mask": 1}),
        (X[..., 1:3], [0, 1], [0, 3], [1, 1], {"ellipsis_mask": 1}),
        (X[1:2, None, 2], [1, 0, 2], [2, 0, 3], [1, 1, 1], {"new_axis_mask": 2, "shrink_axis_mask": 4}),
        (X[None, ..., None, :2], [0] * 4, [0, 0, 0, 2], [1] * 4, {"new_axis_mask": 5, "ellipsis_mask": 2}),
    ],
)
def test_masks(expected, begin, end, strides, masks):
    check(expected, StridedSliceV2, X, begin, end, None, strides, **masks)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "circular"])
@pytest.mark.parametrize("widths", [[[1, 2], [0, 0], [4, 0]], [[0, 0], [9, 11], [0, 1]]])
def test_pads_also_wider_than_the_tensor(mode, widths):
    for x in (X, X[:1, :1]):
        expected = np.pad(x, widths, "wrap" if mode == "circular" else mode)
        check(expected, PadV3, x, widths, mode=mode)
        check(expected, PadV3, x, np.array(widths).T.ravel(), mode=mode, paddings_contiguous=False)


@pytest.mark.parametrize("mode", ["constant", "edge"])
def test_negative_pads_remove(mode):
    widths, expected = [[-1, 1], [2, -2], [-1, -1]], np.pad(X[1:, :-2, 1:-1], [[0, 1], [2, 0], [0, 0]], mode)
    check(expected, PadV3, X, widths, mode=mode)
    check(expected, PadV3, X, np.array(widths), mode=mode)
    with pytest.raises(GeError, match="removes more than all"):
        run(PadV3, X, np.array([[-2, -2], [0, 0], [0, 0]]), mode=mode)


def test_split_sizes():
    check((X[..., :1], X[..., 1:3], X[..., 3:]), SplitV, X, [1, -1, 2], -1, num_split=3)
    check((X[:0], X), SplitV, X, np.array([0, 3]), 0, num_split=2)
    with pytest.raises(GeError, match="cannot split axis 0"):
        run(SplitV, X, np.array([2, 2]), 0, num_split=2)


@pytest.mark.parametrize("rows", [0, 1, 4])
def test_the_last_row_broadcasts_against_all_rows(rows):
    def below_last(x):
        return x - StridedSliceV2(x, *(Const(value=np.array([bound])) for bound in (-1, 2**63 - 1)))

    graph, _ = build(below_last, [floats(2, 3)], {}, symbolic=True)
    assert graph.outputs[0].shape == graph.inputs[0].shape
    x = floats(rows, 3)
    np.testing.assert_array_equal(interpret(graph, {"x0": x})[0], x - x[-1:])
