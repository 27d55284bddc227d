"""How compile time grows with the size of a graph: `python benchmarks/compile_scaling.py chain fan --nodes 5000 50000`.

Each graph is compiled in a process of its own, and its answer is checked against ONNX Runtime's. Times are CPU
seconds, so a busy machine distorts them little. Growth is linear where the time for each node stays the same.
"""

import argparse
import itertools
import multiprocessing
import resource
import time
from collections.abc import Callable, Iterator

import numpy as np
import onnx
from onnx import helper, numpy_helper

WIDTH = 16


class Builder:
    """A graph on one input, `x`, which is a matrix of WIDTH columns."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(0)

    def add(self, kind: str, *inputs: str, **attributes: object) -> str:
        self.nodes.append(helper.make_node(kind, inputs, [name := f"t{len(self.nodes)}"], **attributes))
        return name

    def constant(self, array: np.ndarray) -> str:
        self.weights.append(numpy_helper.from_array(array, name := f"w{len(self.weights)}"))
        return name

    def weight(self, *shape: int) -> str:
        return self.constant(self.random.standard_normal(shape, np.float32) / (2 * shape[0] ** 0.5))

    def dense(self, x: str, rows: int = WIDTH, columns: int = WIDTH) -> str:
        product = self.add("MatMul", x, self.weight(rows, columns))
        return self.add("Tanh", self.add("Add", product, self.weight(columns)))

    def until(self, nodes: int) -> Iterator[int]:
        return itertools.takewhile(lambda _: len(self.nodes) < nodes, itertools.count())


def chain(g: Builder, nodes: int) -> list[str]:
    """Element-wise work, all of which could fuse."""
    x = "x"
    for _ in g.until(nodes):
        x = g.add("Tanh", g.add("Add", g.add("Mul", x, g.weight(WIDTH)), "x"))
    return [x]


def layers(g: Builder, nodes: int) -> list[str]:
    """Residual layers of the same shape."""
    x = "x"
    for _ in g.until(nodes):
        x = g.add("Add", g.add("Softmax", g.dense(x)), x)
    return [x]


def fan(g: Builder, nodes: int) -> list[str]:
    """Branches from one tensor, joined by a concatenation."""
    return [g.add("Concat", *(g.dense("x") for _ in g.until(nodes)), axis=1)]


def fan_sum(g: Builder, nodes: int) -> list[str]:
    """Branches from one tensor, joined by a sum."""
    return [g.add("Sum", *(g.add("Abs", g.dense("x")) for _ in g.until(nodes)))]


def outputs(g: Builder, nodes: int) -> list[str]:
    """Branches from one tensor, each an output."""
    return [g.dense("x") for _ in g.until(nodes)]


def skips(g: Builder, nodes: int) -> list[str]:
    """A U-shaped network: all tensors of its first half are alive at once."""
    kept = ["x"]
    for _ in g.until(nodes * 3 // 7):
        kept.append(g.dense(kept[-1]))
    x = kept.pop()
    while kept:
        x = g.add("Add", g.dense(x), kept.pop())
    return [x]


def distinct(g: Builder, nodes: int) -> list[str]:
    """Layers whose kernels all differ."""
    x = "x"
    for layer in g.until(nodes):
        x = g.add("MatMul", x, g.weight(WIDTH, WIDTH))
        for bit in range(15):
            x = g.add("Add" if layer >> bit & 1 else "Max", x, "x")
        x = g.add("Tanh", x)
    return [x]


def views(g: Builder, nodes: int) -> list[str]:
    """Nodes that rewrites remove, with shapes computed in the graph as exporters write them."""
    x = "x"
    for _ in g.until(nodes):
        flat = g.add("Reshape", g.add("Identity", x), g.constant(np.int64([-1])))
        back = g.add("Transpose", g.add("Transpose", g.add("Reshape", flat, g.add("Shape", x))))
        x = g.add("Neg", g.add("Cast", back, to=onnx.TensorProto.FLOAT))
    return [x]


def repeats(g: Builder, nodes: int) -> list[str]:
    """One subexpression and one weight, with thousands of readers."""
    x, w = "x", g.weight(WIDTH, WIDTH)
    for _ in g.until(nodes):
        x = g.add("Tanh", g.add("Add", g.add("MatMul", x, w), g.add("Relu", "x")))
    return [x]


def slices(g: Builder, nodes: int) -> list[str]:
    """A wide concatenation that is cut apart again, as a recommender's features are."""
    parts = [g.add("Sin", g.add("Mul", "x", g.weight(WIDTH))) for _ in g.until(nodes * 2 // 5)]
    whole, axes = g.add("Softmax", g.add("Concat", *parts, axis=1)), g.constant(np.int64([1]))
    bounds = [g.constant(np.int64([place * WIDTH])) for place in range(len(parts) + 1)]
    pieces = (g.add("Slice", whole, start, end, axes) for start, end in itertools.pairwise(bounds))
    return [g.add("Concat", *(g.add("Relu", g.add("MatMul", x, g.weight(WIDTH, 1))) for x in pieces), axis=1)]


SHAPES: dict[str, Callable[[Builder, int], list[str]]] = {
    shape.__name__: shape for shape in (chain, layers, fan, fan_sum, outputs, skips, distinct, views, repeats, slices)
}


def make_model(shape: str, nodes: int, rows: int | str = 4) -> onnx.ModelProto:
    g, kind = Builder(), onnx.TensorProto.FLOAT
    results = [helper.make_tensor_value_info(name, kind, None) for name in SHAPES[shape](g, nodes)]
    graph = helper.make_graph(g.nodes, shape, [helper.make_tensor_value_info("x", kind, [rows, WIDTH])], results)
    graph.initializer.extend(g.weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)


def measure(shape: str, nodes: int, rows: int | str) -> str:
    import onnxruntime

    import ge

    ge.compile(make_model(shape, 10, rows), cache=False)  # the imports are no part of the growth
    proto = make_model(shape, nodes, rows)
    start = time.process_time()
    model = ge.compile(proto, cache=False)
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    feeds = {"x": np.random.default_rng(1).standard_normal((4, WIDTH), np.float32)}
    expected = onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)
    for result, reference in zip(model.run(feeds), expected, strict=True):
        np.testing.assert_allclose(result, reference, atol=1e-3 * np.abs(reference).max())
    count = len(proto.graph.node)
    return f"| {shape} | {count} | {model.summary.kernels} | {seconds:.1f} | {seconds / count * 1e3:.2f} | {peak} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help=f"of {', '.join(SHAPES)}; by default all")
    parser.add_argument("--nodes", nargs="+", type=int, default=[5_000, 50_000])
    parser.add_argument("--open", action="store_true", help="leave the number of rows open")
    arguments = parser.parse_args()
    print("| Graph | Nodes | Kernels | CPU seconds | ms for each node | Peak MiB |\n|---|---|---|---|---|---|")
    for shape, nodes in itertools.product(arguments.shapes or SHAPES, arguments.nodes):
        with multiprocessing.get_context("spawn").Pool(1) as process:
            print(process.apply(measure, (shape, nodes, "rows" if arguments.open else 4)), flush=True)


if __name__ == "__main__":
    main()
