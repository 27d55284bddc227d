"""Trains a small network whose weights are a session's variables. Each call runs 400 steps in native code.

python examples/train_network.py
"""

import numpy as np

from ge.es import GraphBuilder
from ge.es.all import ApplyMomentum, Assign, MatMul, ReduceMean, ReduceSum, Square, Tanh
from ge.ge_global import GeApi
from ge.graph import Tensor
from ge.session import Session

SAMPLES, STEPS, RATE, MOMENTUM = 128, 400, 0.05, 0.9
SHAPES = {"w1": (2, 16), "b1": (16,), "w2": (16, 1)}


def first_weights():
    random = np.random.default_rng(0)
    return {name: random.normal(0, 0.5, shape).astype(np.float32) for name, shape in SHAPES.items()}


def initialising_graph():
    builder = GraphBuilder("initialise")
    values = first_weights() | {"npu_runconfig/iterations_per_loop": np.array(STEPS)}
    for index, (name, value) in enumerate(values.items()):
        Assign(builder.create_variable(index, name), value)
    return builder.build_and_reset()  # without outputs, every node runs


def network(builder):
    """The variables are the session's, by name, so they need no shapes here."""
    x = builder.create_input(0)
    weights = {name: builder.create_variable(index, name) for index, name in enumerate(SHAPES)}
    hidden = Tanh(MatMul(x, weights["w1"], weights["b1"]))
    return x, weights, hidden, MatMul(hidden, weights["w2"])


def training_graph():
    builder = GraphBuilder("train")
    x, weights, hidden, y = network(builder)
    error = y - builder.create_input(1)
    dy = error * (2 / SAMPLES)
    dh = MatMul(dy, weights["w2"], transpose_x2=True) * (1 - Square(hidden))
    gradients = {
        "w1": MatMul(x, dh, transpose_x1=True),
        "b1": ReduceSum(dh, [0]),
        "w2": MatMul(hidden, dy, transpose_x1=True),
    }
    for index, (name, shape) in enumerate(SHAPES.items(), len(SHAPES)):
        velocity = builder.create_variable(index, f"{name}/velocity").set_shape(shape)
        ApplyMomentum(weights[name], velocity, RATE, gradients[name], MOMENTUM)
    graph = builder.build_and_reset([ReduceMean(Square(error), [0, 1])])
    graph.set_targets(graph.find_op_by_type("ApplyMomentum"))
    graph.set_need_iteration(True)
    return graph


def predicting_graph():
    builder = GraphBuilder("predict")
    return builder.build_and_reset([network(builder)[-1]])


def samples(seed):
    x = np.random.default_rng(seed).uniform(-1, 1, (SAMPLES, 2)).astype(np.float32)
    return x, x[:, :1] * x[:, 1:]


def main():
    GeApi.ge_initialize({"ge.graphRunMode": "1"})
    session = Session()
    for graph_id, graph in enumerate([initialising_graph(), training_graph(), predicting_graph()]):
        session.add_graph(graph_id, graph)
    session.run_graph(0, [])
    for call in range(1, 6):
        [loss] = session.run_graph(1, [Tensor.from_numpy(array) for array in samples(1)])
        print(f"step {call * STEPS}: loss {loss.data:.6f}")
    x, expected = samples(2)
    [y] = session.run_graph(2, [Tensor.from_numpy(x)])
    print(f"on new samples: loss {np.mean((y.numpy() - expected) ** 2):.6f}")
    GeApi.ge_finalize()
    return session


if __name__ == "__main__":
    main()
