"""Seeded random slices, windows and resizes against TensorFlow.

What is tested is the arithmetic of places, so the reference interpreter runs them, which is far quicker than compiling.
"""

import numpy as np
import pytest

from gecore.frontends.tensorflow.files import read_graph
from gecore.ops.reference import interpret
from tensorflow_frontend.harness import assert_close, built, encoded, raw, run_by_tensorflow, tf


def any_tensor(feed, *shape):
    return feed.normal(*shape, open=[axis for axis in range(len(shape) - 1) if feed.rng.random() < 0.4])


def strided_slice(feed):
    rng = feed.rng
    while True:
        shape, count = rng.integers(0, 5, 3), int(rng.integers(1, 5))
        bounds = {"begin": rng.integers(-7, 7, count), "end": rng.integers(-7, 7, count)}
        bounds["strides"] = rng.choice([-3, -1, 1, 1, 2], count)
        masks = {
            f"{name}_mask": int(rng.integers(32) & rng.integers(32))
            for name in ("begin", "end", "new_axis", "shrink_axis")
        }
        masks["ellipsis_mask"] = int(rng.choice([0, 0, 1, 2, 4]))
        try:
            raw.StridedSlice(input=tf.zeros(shape), **bounds, **masks)
        except ValueError:
            continue
        bounds = {name: feed(each) if rng.random() < 0.3 else each for name, each in bounds.items()}
        return raw.StridedSlice(input=any_tensor(feed, *shape), **bounds, **masks)


def window(feed):
    rng = feed.rng
    x, (height, width), strides = (
        any_tensor(feed, 2, *rng.integers(4, 9, 2), 2),
        rng.integers(1, 5, 2),
        rng.integers(1, 5, 2),
    )
    shared = {"strides": [1, *strides, 1], "padding": str(rng.choice(["SAME", "VALID"]))}
    w, ksize = feed.weights(height, width, 2, 3), [1, height, width, 1]
    y = raw.Conv2D(input=x, filter=w, **shared)
    return [
        [y, raw.Conv2DBackpropInput(input_sizes=tf.shape(x), filter=w, out_backprop=y, **shared)],
        [raw.MaxPool(input=x, ksize=ksize, **shared), raw.AvgPool(value=x, ksize=ksize, **shared)],
    ]


def resize(feed):
    rng = feed.rng
    given = {"images": any_tensor(feed, 1, *rng.integers(1, 15, 2), 1), "size": rng.integers(1, 25, 2).astype(np.int32)}
    corners = [{}, {"align_corners": True}, {"half_pixel_centers": True}][rng.integers(3)]
    kinds = raw.ResizeNearestNeighbor, raw.ResizeBilinear, raw.ResizeBicubic
    return [kind(**given, **corners) for kind in kinds], raw.ResizeArea(
        **given, align_corners="align_corners" in corners
    )


@pytest.mark.parametrize(("build", "count"), [(strided_slice, 200), (window, 25), (resize, 25)])
def test_random_geometry(build, count):
    graph, feeds, pairs = built(lambda feed: [build(feed) for _ in range(count)])
    tensors = [pair.ours for pair in pairs]
    typed = read_graph(encoded(graph)).typed({}, {}, [x.name for x in tensors]).graph
    for x, ours, theirs in zip(tensors, interpret(typed, feeds), run_by_tensorflow(graph, tensors, feeds), strict=True):
        assert_close(ours, theirs, str(x.op.node_def))
