"""Branches, loops and lists, each built with the control flow of both generations."""

from contextlib import nullcontext

import numpy as np
import pytest

import ge
from gecore.frontends.tensorflow.files import read_graph
from tensorflow_frontend.harness import assert_close, built, check, control_flow_v1, encoded, tf, v1


@pytest.fixture(autouse=True, params=["v1", "v2"])
def generation(request):
    with control_flow_v1() if request.param == "v1" else nullcontext():
        yield


def test_nested_branches_and_loops():
    def build(feed):
        n, flag, x = feed(4), feed(True), feed.normal(3)

        def inner(i, y):
            return tf.while_loop(lambda j, y: j < i, lambda j, y: (j + 1, y * 0.5 + x), (0, y))[1]

        def turn(i, y, unread):
            y = tf.cond(i % 2 > 0, lambda: inner(i, y), lambda: tf.cond(flag, lambda: -y, lambda: x))
            return i + 1, y, unread * 2

        first = tf.cond(flag, lambda: tf.while_loop(lambda i, *_: i < n, turn, (0, x, 1.0))[1], lambda: x * 3)
        second = tf.cond(flag, lambda: tf.cond(flag, lambda: first + 1, lambda: first), lambda: tf.zeros([2]))
        return first, second, tf.case([(n < 1, lambda: 1), (n < 5, lambda: 2)], lambda: 3)

    check(build, {"x0": 0}, {"x0": 7}, {"x1": False})


def test_only_the_chosen_branch_runs():
    def build(feed):
        x, i = feed.normal(3), feed(1)
        return tf.cond(i < 3, lambda: tf.gather(x, i), lambda: 0.0)

    check(build, {"x1": 99})


def test_a_loop_value_may_grow():
    def build(feed):
        n, x = feed(3), feed.normal(1, 2)
        turn, shapes = (
            lambda i, y: (i + 1, tf.concat([y, y[-1:] * 2], 0)),
            (tf.TensorShape([]), tf.TensorShape([None, 2])),
        )
        return tf.while_loop(lambda i, y: i < n, turn, (0, x), shapes, maximum_iterations=4)

    check(build, {"x0": 0}, {"x0": 9})


def test_map_and_scan():
    def build(feed):
        x = feed.normal(4, 3, open=[0, 1])
        return tf.map_fn(lambda row: tf.cumsum(row)[1:], x), tf.scan(lambda a, b: a * 0.5 + b, x), tf.foldl(tf.add, x)

    check(build, {"x0": np.ones((1, 5))})


def test_a_list_whose_items_differ_in_size():
    def build(feed):
        x = feed.normal(4, 6)

        def turn(i, found):
            return i + 1, tf.cond(
                tf.equal(i, 2), lambda: found.write(i, x[0, :1]), lambda: found.write(i, x[i][x[i] > 0])
            )

        found = tf.TensorArray(tf.float32, 0, dynamic_size=True, infer_shape=False, clear_after_read=False)
        found = tf.while_loop(lambda i, _: i < 4, turn, (0, found))[1]
        return found.concat(), found.read(1)

    check(build, {"x0": -np.ones((4, 6))})


def test_a_list_that_the_loop_reads_too():
    def build(feed):
        start = tf.TensorArray(tf.int32, 9, clear_after_read=False).write(0, feed(1)).write(1, 1)
        turn = lambda i, a: (i + 1, a.write(i, a.read(i - 1) + a.read(i - 2)))  # noqa: E731
        return tf.while_loop(lambda i, _: i < 9, turn, (2, start))[1].stack()

    check(build)


def dynamic_rnn(feed):
    x, lengths, w = feed.normal(3, 5, 4, open=[0, 1]), feed([5, 2, 0], open=[0]), feed.weights(10, 24)

    class Cell:
        state_size, output_size, zero_state = (6, 6), 6, None

        def __call__(self, x, state):
            i, f, o, g = tf.split(tf.concat([x, state[1]], 1) @ w, 4, 1)
            c = state[0] * tf.sigmoid(f) + tf.sigmoid(i) * tf.tanh(g)
            return (h := tf.tanh(c) * tf.sigmoid(o)), (c, h)

    zeros = tf.zeros([tf.shape(x)[0], 6])
    return v1.nn.dynamic_rnn(Cell(), x, lengths, (zeros, zeros))


def test_a_dynamic_rnn():
    check(dynamic_rnn, {"x0": np.ones((1, 8, 4)), "x1": [7]})


def test_the_outputs_of_a_loop_are_stacked_and_its_weights_are_constants():
    graph, _, (outputs, *_) = built(dynamic_rnn)
    typed = read_graph(encoded(graph)).typed({}, {}, [outputs.ours.name]).graph
    (body,) = [node.attrs["body"] for node in typed if node.op == "onnx::Loop"]
    assert not [node.op for node in body if "Write" in node.op]
    assert all(node.operands[1].constant is not None for node in body if node.op == "MatMul")


def classifier(feed, is_training):
    x, moments = feed.normal(2, 3, 3, 4), [tf.fill([4], value) for value in (1.5, 0.5, 0.25, 2.0)]

    def trained():
        return v1.nn.fused_batch_norm(tf.linalg.cholesky(x[..., :3])[..., :1] + x, *moments[:2])[0]

    y = tf.cond(is_training(), trained, lambda: v1.nn.fused_batch_norm(x, *moments, is_training=False)[0])
    with tf.control_dependencies([v1.assert_less(x, 1e9), tf.print(x[0, 0, 0, :0], end="")]):
        y = tf.identity(y, "y")
    v1.summary.scalar("mean", tf.reduce_mean(y))
    v1.summary.histogram("all", x)
    v1.train.Saver([v1.Variable(0, name="global_step")])
    return tf.nn.relu(y, "result")


@pytest.mark.parametrize(
    "is_training", [lambda: tf.identity(False), lambda: v1.placeholder_with_default(False, (), "is_training")]
)
def test_what_is_left_of_training_is_pruned(is_training):
    graph, feeds, _ = built(lambda feed: classifier(feed, is_training))
    model = ge.compile(encoded(graph))
    assert ([x.name for x in model.inputs], [y.name for y in model.outputs]) == (["x0"], ["result"])
    assert model.summary.kernels == 1
    assert_close(model.run(feeds)[0], np.maximum((feeds["x0"] - 0.25) / np.sqrt(np.float32(2.001)) * 1.5 + 0.5, 0))


def test_a_switch_that_is_an_input_can_be_fixed():
    graph, _, _ = built(lambda feed: classifier(feed, lambda: v1.placeholder(tf.bool, name="is_training")))
    with pytest.raises(ge.GeError, match="Cholesky"):
        ge.compile(encoded(graph))
    assert ge.compile(encoded(graph), constants={"is_training:0": False}).summary.kernels == 1


def test_nodes_may_come_in_any_order():
    graph, feeds, pairs = built(dynamic_rnn)
    graph_def, names = graph.as_graph_def(), [pair.ours.name for pair in pairs]
    shuffled = v1.GraphDef(node=np.random.default_rng(0).permutation(graph_def.node), library=graph_def.library)
    for ours, theirs in zip(*(ge.compile(g, outputs=names).run(feeds) for g in (shuffled, graph_def)), strict=True):
        assert_close(ours, theirs)


def test_what_freezing_makes_of_a_function():
    """It lowers If, While and Case to Switch and Merge, and leaves placeholders behind that nothing reads."""
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    w = tf.Variable([1.0, -2.0, 3.0])

    @tf.function(input_signature=[tf.TensorSpec([None, 3], name="x"), tf.TensorSpec([], tf.int32, name="k")])
    def function(x, k):
        def row(y):
            y = tf.cond(y[0] > 0, lambda: y * w, lambda: tf.ones([3]))
            return tf.switch_case(k, [lambda: y, lambda: y + w, lambda: tf.zeros([3])])

        return tf.map_fn(row, x), k + 1

    model = ge.compile(convert_variables_to_constants_v2(function.get_concrete_function()).graph.as_graph_def())
    x = np.array([[1, 2, 3], [-1, 5, 6]], np.float32)
    for k in (0, 1, 9):
        for ours, theirs in zip(model.run([x, k]), function(x, k), strict=True):
            assert_close(ours, theirs)
