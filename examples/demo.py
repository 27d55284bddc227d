"""Builds a small image classifier, compiles it, runs it, and checks its answer. Nothing is downloaded."""

import statistics
import sys
import time

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from rich.console import Console
from rich.table import Table

import ge
from gecore.frontends.onnx import read_model, to_graph
from gecore.ops.reference import interpret

IMAGE_SHAPE = (1, 3, 64, 64)
WIDTH, HEADS, CLASSES = 64, 4, 10
TOLERANCE = 1e-4  # of the largest error, relative to the largest logit
TIMED_RUNS = 200


class Network:
    """Collects ONNX nodes with random weights. Each method takes and returns the name of a tensor."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(0)

    def op(self, kind: str, *inputs: str | np.ndarray, **attributes: object) -> str:
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        name = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def constant(self, array: np.ndarray) -> str:
        self.weights.append(numpy_helper.from_array(array, f"weight_{len(self.weights)}"))
        return self.weights[-1].name

    def normal(self, *shape: int, scale: float = 0.1, mean: float = 0.0) -> np.ndarray:
        return self.random.normal(mean, scale, shape).astype(np.float32)

    def convolution(self, x: str, before: int, after: int, stride: int = 1) -> str:
        filters = self.normal(after, before, 3, 3, scale=(9 * before) ** -0.5)
        x = self.op("Conv", x, filters, pads=[1] * 4, strides=[stride] * 2)
        gain, bias, mean, variance = (self.normal(after, mean=centre) for centre in (1, 0, 0, 1))
        return self.op("BatchNormalization", x, gain, bias, mean, variance)

    def residual_block(self, x: str, width: int) -> str:
        hidden = self.op("Relu", self.convolution(x, width, width))
        return self.op("Relu", self.op("Add", x, self.convolution(hidden, width, width)))

    def linear(self, x: str, before: int, after: int) -> str:
        return self.op("Add", self.op("MatMul", x, self.normal(before, after, scale=before**-0.5)), self.normal(after))

    def norm(self, x: str) -> str:
        return self.op("LayerNormalization", x, self.normal(WIDTH, mean=1), self.normal(WIDTH))

    def attention(self, x: str) -> str:
        def heads(order: list[int]) -> str:
            split = self.op("Reshape", self.linear(x, WIDTH, WIDTH), np.array([0, 0, HEADS, -1]))
            return self.op("Transpose", split, perm=order)

        scores = self.op("MatMul", heads([0, 2, 1, 3]), heads([0, 2, 3, 1]))
        shares = self.op("Softmax", self.op("Mul", scores, np.array((WIDTH / HEADS) ** -0.5, np.float32)))
        mixed = self.op("Transpose", self.op("MatMul", shares, heads([0, 2, 1, 3])), perm=[0, 2, 1, 3])
        return self.linear(self.op("Reshape", mixed, np.array([0, 0, -1])), WIDTH, WIDTH)

    def transformer_block(self, x: str) -> str:
        x = self.op("Add", x, self.attention(self.norm(x)))
        hidden = self.op("Gelu", self.linear(self.norm(x), WIDTH, 4 * WIDTH))
        return self.op("Add", x, self.linear(hidden, 4 * WIDTH, WIDTH))


def build_model() -> onnx.ModelProto:
    """Three stages of residual convolutions, two transformer blocks over their 8 by 8 map, and a classifier."""
    net, x = Network(), "image"
    for before, after in ((3, 16), (16, 32), (32, WIDTH)):
        x = net.residual_block(net.op("Relu", net.convolution(x, before, after, stride=2)), after)
    x = net.op("Transpose", net.op("Reshape", x, np.array([0, WIDTH, -1])), perm=[0, 2, 1])
    x = net.transformer_block(net.transformer_block(x))
    logits = net.linear(net.op("ReduceMean", net.norm(x), np.array([1]), keepdims=0), WIDTH, CLASSES)
    inputs = [helper.make_tensor_value_info("image", TensorProto.FLOAT, IMAGE_SHAPE)]
    outputs = [helper.make_tensor_value_info(logits, TensorProto.FLOAT, [IMAGE_SHAPE[0], CLASSES])]
    graph = helper.make_graph(net.nodes, "demo", inputs, outputs, net.weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)


def median_seconds(model: ge.Model, feeds: dict[str, np.ndarray]) -> float:
    times = []
    for _ in range(TIMED_RUNS):
        start = time.perf_counter()
        model.run(feeds)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def bar(part: int, whole: int, colour: str) -> str:
    return f"[{colour}]{'━' * max(round(32 * part / whole), 1)}"


def main() -> int:
    network = build_model()
    feeds = {"image": np.random.default_rng(1).standard_normal(IMAGE_SHAPE, np.float32)}

    start = time.perf_counter()
    model = ge.compile(network, cache=False)
    compile_seconds = time.perf_counter() - start

    [logits] = model.run(feeds)
    [expected] = interpret(to_graph(read_model(network)), feeds)
    error = np.abs(logits - expected).max() / np.abs(expected).max()
    is_right = bool(error <= TOLERANCE)

    summary, console = model.summary, Console(highlight=False)
    operators, kernels, unshared, arena = (
        summary.operators,
        summary.kernels,
        summary.unshared_bytes,
        summary.arena_bytes,
    )
    table = Table.grid(padding=(0, 2))
    for style, justify in (("bold", "left"), ("", "left"), ("", "right"), ("", "left")):
        table.add_column(style=style, justify=justify)
    table.add_row("Graph", "operators", str(operators), bar(operators, operators, "dim"))
    table.add_row("", "fused kernels", str(kernels), bar(kernels, operators, "cyan"))
    table.add_row("Memory", "without reuse", f"{unshared / 1e3:.0f} kB", bar(unshared, unshared, "dim"))
    table.add_row("", "with reuse", f"{arena / 1e3:.0f} kB", bar(arena, unshared, "cyan"))
    table.add_row("Time", "to compile", f"{compile_seconds:.1f} s", f"for {model.info['target']}")
    threads = f"on {model.threads} thread{'s' * (model.threads > 1)}"
    table.add_row("", "to run", f"{median_seconds(model, feeds) * 1e3:.2f} ms", f"{threads}, as one native call")
    verdict = "[green]matches" if is_right else "[red]DIFFERS from"
    table.add_row("Answer", "relative error", f"{error:.0e}", f"{verdict} the reference interpreter")
    console.print("\n[bold]graph-engine[/]: residual convolutions and attention on a 64x64 image\n", table, "")
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
