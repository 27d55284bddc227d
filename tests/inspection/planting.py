"""Faults to plant in the compiler, and models for them to spoil."""

import dataclasses

import numpy as np

from api.samples import floats, model_of
from gecore.backends.cpu import library
from gecore.frontends.built.lifting import to_built
from gecore.frontends.built.source import BuiltSource
from gecore.ops import primitives as p
from gecore.passes import engine, pipeline
from gecore.passes.patterns import Declined, op, rule
from gecore.planning.elements import Apply
from gecore.planning.kernels import Loops
from onnx_text import graph_of


def layers(count=4, rows="rows"):
    """Dense layers, each with a residual. Layer i has the nodes product_i, squash_i and add_i."""
    lines = [
        f"[product_{i}] p{i} = MatMul(h{i}, w{i})  [squash_{i}] s{i} = Tanh(p{i})  [add_{i}] h{i + 1} = Add(s{i}, h{i})"
        for i in range(count)
    ]
    weights = {f"w{i}": floats(count, 32, 32)[i] / 6 for i in range(count)}
    return model_of(f"(float[{rows}, 32] h0) => (float[{rows}, 32] h{count}) {{ {' '.join(lines)} }}", **weights)


def layers_in_numpy(x, count=4):
    """Every tensor of `layers`, by name."""
    tensors = {"h0": x}
    for i in range(count):
        tensors[f"p{i}"] = tensors[f"h{i}"] @ (floats(count, 32, 32)[i] / 6)
        tensors[f"s{i}"] = np.tanh(tensors[f"p{i}"])
        tensors[f"h{i + 1}"] = tensors[f"s{i}"] + tensors[f"h{i}"]
    return tensors


def towers(count):
    """Branches that are concatenated, each on a stream of its own."""
    lines = [f"[product_{i}] p{i} = MatMul(x, w{i}) [squash_{i}] s{i} = Tanh(p{i})" for i in range(count)]
    lines.append(f"y = Concat<axis = 0>({', '.join(f's{i}' for i in range(count))})")
    weights = {f"w{i}": floats(count, 400, 64)[i] / 10 for i in range(count)}
    graph = graph_of(model_of(f"(float[4, 400] x) => (float[] y) {{ {' '.join(lines)} }}", **weights))
    return BuiltSource(to_built(graph, {f"{kind}_{i}": str(i) for kind in ("product", "squash") for i in range(count)}))


def plant_rule(monkeypatch, wrong):
    monkeypatch.setattr(pipeline, "simplify", engine.rewriting("simplify", (*pipeline.RULES, wrong)))


def tanh_as_sine(where=lambda name: True):
    @rule(op(p.tanh, "x"))
    def tanh_is_sine(node, x):
        return p.sin(x) if where(node.name) else Declined("not here")

    return tanh_is_sine


def plant_kernel(monkeypatch, node, right="tanh", wrong="sin"):
    """The code of the kernel with this node gets one primitive wrong, while the plan stays right."""
    call = library.Library.call

    def swap(element):
        return dataclasses.replace(element, op=wrong) if isinstance(element, Apply) and element.op == right else element

    def spoiled(nest):
        return nest.changed(swap) if node in getattr(nest, "names", ()) else nest

    def wrong_call(self, kernel):
        if isinstance(kernel, Loops):
            return call(self, dataclasses.replace(kernel, stages=tuple(map(spoiled, kernel.stages))))
        return call(self, spoiled(kernel))

    monkeypatch.setattr(library.Library, "call", wrong_call)
