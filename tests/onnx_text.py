"""Models in ONNX's text syntax, compiled and held against ONNX Runtime."""

import numpy as np
import onnx.parser
import onnxruntime

from gecore.backends.cpu.target import resolve_target
from gecore.compiler import compile_graphs
from gecore.frontends.onnx import read_model, to_graph
from gecore.ir.symbolic import symbols_of
from gecore.ops.reference import interpret
from gecore.passes import DebugOptions
from gecore.runtime.model import Model
from random_graphs import assert_same


def proto_of(text, opset=18, **weights):
    proto = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> main {text}')
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return proto


def graph_of(proto):
    return to_graph(read_model(proto))


def compiled(graph):
    """The model, with the graph verified after each pass."""
    return Model.from_image(compile_graphs([graph], resolve_target("native"), debug=DebugOptions(verify=True)))


def onnxruntime_session(proto):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


class Case:
    """One model, compiled once. Inputs are given in order, and converted to its element types."""

    def __init__(self, text, opset=18, **weights):
        self.proto = proto_of(text, opset, **weights)
        self.graph = graph_of(self.proto)
        self.model = compiled(self.graph)
        self._session = None

    def feeds(self, *inputs):
        return {x.name: np.asarray(given, x.dtype.numpy) for x, given in zip(self.graph.inputs, inputs, strict=True)}

    def run(self, *inputs, timeout=None):
        return self.model.run(self.feeds(*inputs), timeout)

    def check(self, *inputs, expected=None):
        """The compiled code and the reference interpreter both give `expected`: by default, what ONNX Runtime does."""
        feeds = self.feeds(*inputs)
        if expected is None:
            self._session = self._session or onnxruntime_session(self.proto)
            expected = self._session.run(None, feeds)
        assert_same(interpret(self.graph, feeds), expected)
        assert_same(self.model.run(feeds), expected)
        return expected

    @property
    def shapes(self):
        """The outputs' shapes, with ? for each size that depends on data."""
        known = set().union(*(x.type.symbols for x in self.graph.inputs))
        return [
            ", ".join(str(size) if isinstance(size, int) or symbols_of(size) <= known else "?" for size in y.shape)
            for y in self.graph.outputs
        ]
