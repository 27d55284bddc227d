"""Graphs that TensorFlow builds and runs, to compare with what we make of their bytes."""

import os
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pytest

import ge

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
tf = pytest.importorskip("tensorflow")
v1, raw = tf.compat.v1, tf.raw_ops


class Pair(NamedTuple):
    """A tensor that TensorFlow cannot compute on a CPU, and one that it can and that means the same."""

    ours: object
    theirs: object


class Feeds(dict):
    """Makes placeholders, and holds an array for each."""

    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(0)

    def __call__(self, values, dtype=None, open=()):
        array = np.asarray(values, dtype)
        if dtype is None and not isinstance(values, np.ndarray):
            array = array.astype({"f": np.float32, "i": np.int32}.get(array.dtype.kind, array.dtype))
        shape = [None if axis in open else size for axis, size in enumerate(array.shape)]
        x = v1.placeholder(array.dtype, shape, name=f"x{len(self)}")
        self[x.op.name] = array
        return x

    def normal(self, *shape, dtype=np.float32, open=()):
        return self(self.rng.standard_normal(shape), dtype, open)

    def uniform(self, *shape, low=0.0, high=1.0, open=()):
        return self(self.rng.uniform(low, high, shape), np.float32, open)

    def weights(self, *shape):
        return tf.constant(self.rng.standard_normal(shape).astype(np.float32) / np.sqrt(np.prod(shape[:-1]), dtype="f"))


@contextmanager
def control_flow_v1():
    v1.disable_control_flow_v2()
    try:
        yield
    finally:
        v1.enable_control_flow_v2()


def built(build):
    """The graph of `build(feeds)`, its feeds, and its results as pairs."""
    with tf.Graph().as_default() as graph:
        feeds = Feeds()
        results = _flat(build(feeds))
    return graph, feeds, [x if isinstance(x, Pair) else Pair(x, x) for x in results]


def _flat(results):
    is_nested = isinstance(results, list | tuple) and not isinstance(results, Pair)
    return [x for part in results for x in _flat(part)] if is_nested else [results]


def encoded(graph):
    """As real files are: without the attributes that have their default values."""
    graph_def = graph.as_graph_def()
    meta = v1.train.export_meta_graph(graph_def=graph_def, graph=graph, strip_default_attrs=True, collection_list=[])
    for node in meta.graph_def.node:
        if node.name in getattr(graph, "retyped", ()):  # an operator that TensorFlow no longer lets into a graph
            node.op, attributes = graph.retyped[node.name]
            node.attr.clear()
            for name, value in attributes.items():
                setattr(node.attr[name], "b" if isinstance(value, bool) else "f", value)
    return meta.graph_def.SerializeToString()


def run_by_tensorflow(graph, tensors, feeds):
    config = v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.place_pruned_graph = True  # the rest may have no kernel for a CPU
    with v1.Session(graph=graph, config=config) as session:
        return session.run(tensors, {f"{name}:0": array for name, array in feeds.items()})


def assert_close(actual, expected, name="", tolerance=1e-5):
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected, name)
    else:
        tolerance = max(tolerance, 1e-2) if expected.itemsize == 2 else tolerance
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), tolerance, tolerance, err_msg=name)


def check(build, *more_feeds, **options):
    """The compiled model, once it has agreed with TensorFlow: on the graph's feeds, and with each set of changes."""
    graph, feeds, pairs = built(build)
    model = ge.compile(encoded(graph), outputs=[pair.ours.name for pair in pairs], cache=False, **options)
    for changes in ({}, *more_feeds):
        given = feeds | {name: np.asarray(array, feeds[name].dtype) for name, array in changes.items()}
        expected = run_by_tensorflow(graph, [pair.theirs for pair in pairs], given)
        actual = model.run({spec.name: given[spec.name] for spec in model.inputs})
        for pair, ours, theirs in zip(pairs, actual, expected, strict=True):
            assert_close(ours, theirs, pair.ours.name)
    return model
