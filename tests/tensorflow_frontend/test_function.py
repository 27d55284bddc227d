"""The decorator, against the same function run eagerly."""

import collections
import copy
import dataclasses

import numpy as np
import pytest

import ge
from tensorflow_frontend.harness import assert_close, tf

X = tf.constant(np.random.default_rng(0).standard_normal((3, 4)), tf.float32)
Both = collections.namedtuple("Both", "left right")


def same(ours, theirs):
    tf.nest.assert_same_structure(ours, theirs)
    for a, b in zip(tf.nest.flatten(ours), tf.nest.flatten(theirs)):
        assert (a is None and b is None) or isinstance(a, tf.Tensor)
        if a is not None:
            assert_close(a.numpy(), b)


def test_nests_python_values_and_autograph():
    def plain(x, extra, *, times=2):
        for _ in tf.range(times):
            if tf.reduce_sum(x) > 0:
                x = x - extra["step"]
        return {"z": Both(x, None), "a": [tf.shape(x), x]}

    function = ge.tensorflow.function(plain)
    step = {"step": tf.constant(0.25)}
    same(function(X + 1, step), plain(X + 1, step))
    same(function(extra=step, x=-X.numpy(), times=2), plain(-X, step))
    assert len(function.models) == 1 and function.__name__ == "plain"
    same(function(X[:1] + 9, step, times=3), plain(X[:1] + 9, step, times=3))
    assert len(function.models) == 2


def test_objects_count_by_their_value_and_never_go_stale():
    function = ge.tensorflow.function(lambda x, settings: x * settings.factor)
    frozen = dataclasses.make_dataclass("Frozen", ["factor"], frozen=True)
    same([function(X, frozen(factor)) for factor in (2, 2, 3)], [X * 2, X * 2, X * 3])
    assert len(function.models) == 2
    with pytest.raises(ge.GeError, match="a Mutable cannot be an argument"):
        function(X, dataclasses.make_dataclass("Mutable", ["factor"])(2))


def test_a_function_can_be_exported_and_compiled_by_itself(tmp_path):
    function = ge.tensorflow.function(lambda x: x + 1, [tf.TensorSpec([None, 4])], experimental_relax_shapes=True)
    tf.saved_model.save(tf.Module(), str(tmp_path), function.get_concrete_function())
    for source in (function, tmp_path):
        assert_close(ge.compile(source).run({"x": X.numpy()})[0], X + 1)


def test_a_batch_may_hold_strings_that_nothing_reads():
    same(ge.tensorflow.function(lambda batch: batch["x"] + 1)({"id": tf.constant(["a"]), "x": X}), X + 1)


def test_an_input_signature_leaves_sizes_open():
    function = ge.tensorflow.function(input_signature=[tf.TensorSpec([None, 4])], jit_compile=True)(
        lambda x: tf.tanh(x)
    )
    same(
        [function(X), function(x=X[:1]), function([[1, 2, 3, 4]])],
        [tf.tanh(X), tf.tanh(X[:1]), tf.tanh([[1.0, 2, 3, 4]])],
    )
    assert len(function.models) == 1
    for bad in (X[:, :2], tf.cast(X, tf.float64), "text"):
        with pytest.raises(ge.GeError, match="do not fit the input_signature"):
            function(bad)


def test_reduce_retracing_opens_the_sizes_that_change():
    function = ge.tensorflow.function(lambda x: x + 1, reduce_retracing=True)
    same([function(X[:n]) for n in (1, 2, 3)], [X[:n] + 1 for n in (1, 2, 3)])
    assert len(function.models) == 2


@pytest.mark.parametrize(
    "change",
    [
        lambda w: w.assign(w * 2),
        lambda w: w.assign_add(tf.ones([4, 2])),
        lambda w: w[1, 1].assign(w[1, 1] + 1),
        lambda w: w.scatter_add(tf.IndexedSlices([[1.0, 2.0]], [3])),
        lambda w: tf.function(lambda: w.assign_sub(w / 2), jit_compile=True)(),
    ],
    ids=["assign", "in place", "slice", "sparse", "by XLA"],
)
def test_a_changed_variable_is_never_stale(change):
    w, bias = tf.Variable(tf.ones([4, 2])), tf.Variable([1.0, 2.0])
    function = ge.tensorflow.function(lambda x: x @ w + bias)
    function(X)
    models = [*function.models]
    function(X)
    assert function.models == models and len(models[0].inputs) == 1
    for _ in range(3):
        change(w)
        same(function(X), X @ w + bias)
        models += function.models
    assert len(set(map(id, models))) == 2 and len(models[-1].inputs) == 2
    bias.assign([5.0, 6.0])
    same(function(X), X @ w + bias)


class Averager(tf.Module):
    def __init__(self):
        self.total = None

    @ge.tensorflow.function
    def add(self, x):
        if self.total is None:
            self.total = tf.Variable(tf.zeros([4]))
        before = self.total * 1
        for row in x:
            if row[0] > 0:
                self.total.assign_add(row)
        return before


def test_a_method_makes_and_writes_its_own_variables():
    first, second, kept = Averager(), Averager(), X.numpy()[X[:, 0] > 0].sum(0)
    same([first.add(X), first.add(X), second.add(X)], [kept * 0, kept, kept * 0])
    same(first.total * 1, kept * 2)
    first.total.assign(tf.ones([4]))
    same(first.add(X), tf.ones([4]))
    assert copy.copy(first).add is not first.add


def test_a_function_may_only_write_a_variable_that_it_is_given():
    a, b = tf.Variable(1), tf.Variable(10)
    function = ge.tensorflow.function(lambda v: (v.assign_add(1), None)[1])
    assert [function(a), function(b), function(a)] == [None] * 3
    assert (int(a), int(b)) == (3, 11)


def test_a_keras_model_that_goes_on_training():
    network = tf.keras.Sequential(
        [tf.keras.Input((4,)), tf.keras.layers.Dense(2), tf.keras.layers.BatchNormalization()]
    )
    function = ge.tensorflow.function(network)
    same(function(X), network(X))
    network.compile("sgd", "mse")
    network.train_on_batch(X, X[:, :2])
    same(function(X), network(X))


def test_functions_nest():
    inner = ge.tensorflow.function(tf.function(lambda x: x * 2))
    same([ge.tensorflow.function(lambda x: inner(x) + 1)(X), tf.function(lambda x: inner(x) + 1)(X)], [X * 2 + 1] * 2)


def test_what_cannot_be_done_is_refused():
    with pytest.raises(ge.GeError, match=r"Qr: .*\n  Svd: "):
        ge.tensorflow.function(lambda x: tf.linalg.svd(tf.linalg.qr(x)[0]))(X)
    with pytest.raises(ge.GeError, match="no option 'jit'"):
        ge.tensorflow.function(jit=True)
    with pytest.raises(ge.GeError, match="EagerPyFunc cannot run"):
        ge.tensorflow.function(lambda x: [tf.function(lambda: tf.py_function(abs, [x], x.dtype))(), x][1])(X)
    with pytest.raises(ge.GeError, match="axes must be known at compile time: give a Python value"):
        ge.tensorflow.function(lambda x, axis: tf.reduce_sum(x, axis))(X, tf.constant(1))
    rows = tf.Variable([1.0, 2.0])
    with pytest.raises(ge.GeError, match="ResourceScatterMul"):
        ge.tensorflow.function(lambda x: [rows.scatter_mul(tf.IndexedSlices([3.0], [0])), x][1])(X)
    w = tf.Variable(2.0)
    with tf.GradientTape() as tape:
        y = ge.tensorflow.function(lambda x: x * w)(X)
    with pytest.raises(ge.GeError, match="gradient"):
        tape.gradient(y, w)
