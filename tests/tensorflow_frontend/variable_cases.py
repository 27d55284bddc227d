"""Graphs of TensorFlow 1's kind that read and write variables."""

import functools

import numpy as np

from tensorflow_frontend.harness import control_flow_v1, raw, tf, v1


def updates(feed, is_resource):
    x, rows = feed.normal(2, 3), feed([2, 0])
    v = v1.Variable(np.arange(12, dtype=np.float32).reshape(4, 3), use_resource=is_resource)
    steps = [
        lambda: v1.assign_add(v, tf.tile(x, [2, 1])),
        lambda: v1.assign_sub(v, tf.ones([4, 3])),
        *(functools.partial(f, v, rows, x) for f in (v1.scatter_add, v1.scatter_sub, v1.scatter_add)),
        lambda: v1.scatter_update(v, [1], x[:1]),
        *(functools.partial(f, v, [[3, 1]], x[0, :1]) for f in (v1.scatter_nd_update, v1.scatter_nd_add)),
        lambda: v1.scatter_nd_sub(v, [[0]], x[1:]),
        lambda: v[1:3, 0].assign(x[:, 0]),
        lambda: v1.assign(v, v.read_value() / 2),
    ]
    last = v1.is_variable_initialized(v)
    results = [last]
    for step in steps:
        with tf.control_dependencies([last]):
            last = step()
    with tf.control_dependencies([last]):
        results.append(v.read_value() + 0)
        if not is_resource:
            results.append(raw.RefIdentity(input=v._ref()) + 0)
        else:
            results += [tf.gather(v, rows), tf.gather_nd(v, [[1, 2]]), raw.VariableShape(input=v.handle)]
    return results


def counting(feed):
    """A write in a branch in a loop, which only a control edge leads to."""
    n, total = feed(5), v1.Variable(10, use_resource=True)

    def add(i):
        with tf.control_dependencies([total.assign_add(i)]):
            return tf.identity(i)

    with control_flow_v1():
        (end,) = tf.while_loop(
            lambda i: i < n, lambda i: [tf.cond(i % 2 > 0, lambda: add(i), lambda: i) + 1], [0], parallel_iterations=1
        )
    with tf.control_dependencies([end]):
        return total.read_value() + 0


VARIABLE_CASES = {
    "references": functools.partial(updates, is_resource=False),
    "resources": functools.partial(updates, is_resource=True),
    "counting": counting,
}
