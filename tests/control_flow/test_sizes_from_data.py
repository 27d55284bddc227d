"""One compiled model for each operator, run at several values of the arguments that decide its output's shape."""

import numpy as np
import pytest

from gecore.errors import GeError
from onnx_text import Case, floats

X = floats(3, 4)
HUGE = 2**31 - 1

# For each operator: the model, good inputs, and bad inputs.
CASES = {
    "NonZero": (
        "(float[n, 4] x) => (int64[] y) { y = NonZero(x) }",
        [[np.maximum(X, 0)], [X], [0 * X], [np.eye(1, 4)], [floats(0, 4)], [np.maximum(floats(300, 4), 1) - 1]],
        [],
    ),
    "Range of integers": (
        "(int64 a, int64 b, int64 step) => (int64[] y) { y = Range(a, b, step) }",
        [[0, 10, 3], [5, 5, 1], [5, 6, 1], [7, -4, -2], [3, 0, 1], [0, 1000, 1]],
        [[0, 2**40, 1], [0, 5, 0]],
    ),
    "Range of floats": (
        "(float a, float b, float step) => (float[] y) { y = Range(a, b, step) }",
        [[0, 1, 0.25], [1, 1, 1], [0, 0.5, 1], [2, -1, -0.75]],
        [[0, np.inf, 1], [0, 1, 0]],
    ),
    "TopK": (
        "(float[n, m] x, int64[1] k) => (float[] y, int64[] places) { y, places = TopK(x, k) }",
        [[X, [2]], [X, [0]], [X, [1]], [X, [4]], [floats(1, 100).round(), [30]]],
        [[X, [5]], [X, [-1]]],
    ),
    "Unique": (
        "(float[n] x) => (float[] y, int64[] a, int64[] b, int64[] c) { y, a, b, c = Unique(x) }",
        [[[2, 1, 1, 3, 4, 3]], [[7]], [[]], [[5, 5, 5]], [floats(200).round(1)]],
        [],
    ),
    "Unique in order of appearance": (
        "(int64[n] x) => (int64[] y, int64[] a, int64[] b, int64[] c) { y, a, b, c = Unique<sorted = 0>(x) }",
        [[[2, 1, 1, 3, 4, 3]], [[7]], [[]]],
        [],
    ),
    "Compress": (
        "(float[3, 4] x, bool[n] keep) => (float[] y) { y = Compress<axis = 1>(x, keep) }",
        [[X, [1, 0, 1, 1]], [X, [0, 0, 0, 0]], [X, [0, 1]], [X, []]],
        [],
    ),
    "Reshape": (
        "(float[n, 4] x, int64[3] shape) => (float[] y) { a = Reshape(x, shape) y = Softmax(a) }",
        [[X, [2, 2, 3]], [X, [0, -1, 2]], [X, [1, 1, 12]], [X, [-1, 1, 1]], [floats(0, 4), [0, 2, 2]]],
        [[X, [5, 1, 2]], [X, [-1, -1, 2]], [X, [-2, -3, 2]], [X, [5, -1, 1]], [X, [HUGE, HUGE, HUGE]]],
    ),
    "Expand": (
        "(float[n, 1] x, int64[3] shape) => (float[] y) { y = Expand(x, shape) }",
        [[X[:, :1], [2, 3, 4]], [X[:, :1], [1, 1, 1]], [X[:, :1], [0, 1, 5]], [X[:1, :1], [2, 6, 0]]],
        [[X[:, :1], [2, 2, 4]], [X[:, :1], [-1, 3, 4]], [X[:, :1], [HUGE, 3, HUGE]]],
    ),
    "Slice": (
        """(float[n, 4] x, int64[2] a, int64[2] b, int64[2] step) => (float[] y) {
            axes = Constant<value = int64[2] {1, 0}>()
            y = Slice(x, a, b, axes, step)
        }""",
        [
            [X, [1, 0], [3, 2], [1, 1]],
            [X, [2, 0], [2, 1], [1, 1]],
            [X, [-1, -1], [-(2**63), -9], [-1, -2]],
            [X, [-9, 1], [2**63 - 1, 99], [3, 5]],
            [floats(0, 4), [0, 0], [4, 4], [1, 1]],
        ],
        [[X, [0, 0], [2, 2], [0, 1]]],
    ),
    "Pad": (
        "(float[n, 4] x, int64[4] pads, float fill) => (float[] y) { y = Pad(x, pads, fill) }",
        [[X, [1, 2, 3, 0], 7], [X, [0, 0, 0, 0], 7], [X, [-1, 1, -1, -2], 7], [X, [-3, 0, 0, 0], 7]],
        [[X, [-3, 0, -1, 0], 7], [X, [2**40, 0, 0, 0], 7]],
    ),
    "Pad by reflection": (
        '(float[n, 4] x, int64[4] pads) => (float[] y) { y = Pad<mode = "reflect">(x, pads) }',
        [[X, [1, 2, 2, 0]], [X, [0, 0, 0, 0]], [X[:1], [0, 1, 0, 3]]],
        [[floats(0, 4), [1, 0, 0, 0]]],
    ),
    "Tile": (
        "(float[n, 4] x, int64[2] copies) => (float[] y) { y = Tile(x, copies) }",
        [[X, [2, 3]], [X, [1, 1]], [X, [0, 2]], [X[:1], [5, 1]], [floats(0, 4), [2, 2]]],
        [[X, [-1, 1]], [X, [HUGE, HUGE]]],
    ),
    "Resize to sizes": (
        '(float[n, 4] x, int64[2] sizes) => (float[] y) { y = Resize<mode = "linear">(x, "", "", sizes) }',
        [[X, [6, 8]], [X, [3, 4]], [X, [1, 1]], [X[:1], [2, 7]]],
        [[X, [-1, 4]], [X, [HUGE, HUGE]]],
    ),
    "Resize by scales": (
        '(float[n, 4] x, float[2] scales) => (float[] y) { y = Resize(x, "", scales) }',
        [[X, [2, 3]], [X, [1, 1]], [X, [0.5, 0.25]], [X, [0.125, 1.5]], [floats(0, 4), [2, 2]]],
        [[X, [-1, 1]], [X, [np.inf, 1]]],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_sizes_follow_the_data_and_bad_values_do_no_harm(name):
    text, good, bad = CASES[name]
    case = Case(text)
    for inputs in good:
        case.check(*inputs)
    for inputs in bad:
        with pytest.raises(GeError):
            case.run(*inputs)
        case.check(*good[0])


def detections(batches, classes, count, centred=False):
    numbers = np.random.default_rng(count)
    corners, sizes = numbers.uniform(0, 10, (batches, count, 2)), numbers.uniform(0, 4, (batches, count, 2))
    # Either pair of opposite corners may be given, and rounded scores have ties.
    others = sizes if centred else corners + sizes * numbers.choice([-1, 1], sizes.shape)
    return np.concatenate([corners, others], -1), numbers.uniform(0, 1, (batches, classes, count)).round(2)


def test_non_max_suppression():
    case = Case("""(float[b, n, 4] boxes, float[b, c, n] scores, int64[1] most, float[1] overlap, float[1] least)
        => (int64[] y) { y = NonMaxSuppression(boxes, scores, most, overlap, least) }""")
    for sizes in ((2, 3, 40), (1, 1, 1), (1, 2, 0), (1, 0, 5), (1, 2, 500)):
        for most, overlap, least in (
            (2**63 - 1, 0.3, 0.5),
            (3, 0, -1),
            (1, 1, 0.2),
            (0, 0.5, 0),
            (9, 0.5, 2),
            (9, 1, 0.97),
        ):
            case.check(*detections(*sizes), [most], [overlap], [least])
    with pytest.raises(GeError, match="'n'"):
        case.run(detections(1, 1, 4)[0], detections(1, 1, 5)[1], [3], [0.5], [0])


def test_non_max_suppression_of_centred_boxes_with_constant_arguments():
    text = """(float[2, 50, 4] boxes, float[2, 3, 50] scores)
        => (int64[] y) { y = NonMaxSuppression<center_point_box = 1>(boxes, scores, most, overlap) }"""
    (chosen,) = Case(text, most=np.array([20]), overlap=np.float32([0.1])).check(*detections(2, 3, 50, centred=True))
    assert len(chosen) > 60
    with pytest.raises(GeError, match="iou_threshold must be 0 to 1"):
        Case(text, most=np.array([20]), overlap=np.float32([1.5]))
