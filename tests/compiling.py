"""Graphs in the text form, and their plans and compiled models."""

import dataclasses

import numpy as np

from gecore.backends.cpu.backend import machine
from gecore.backends.cpu.target import resolve_target
from gecore.compiler import compile_graphs
from gecore.ir.dtypes import DType
from gecore.ir.graph import Graph
from gecore.ir.text import parse
from gecore.ir.types import TensorType
from gecore.ops import primitives as p
from gecore.ops.declaration import Builder
from gecore.ops.expansion import expand
from gecore.ops.inference import infer
from gecore.ops.reference import interpret
from gecore.passes import DebugOptions, optimise
from gecore.planning.options import PlanOptions
from gecore.planning.planner import plan
from gecore.runtime.model import Model
from random_graphs import assert_same

NATIVE = resolve_target("native")
BASELINE = {"x86_64": "x86-64-v2", "aarch64": "aarch64"}[NATIVE.architecture]  # runs here, and has no extensions
# Small caches make small tensors take the paths of large ones, such as blocking over the depth.
CRAMPED = dataclasses.replace(NATIVE, l1_bytes=256, l2_bytes=8192)
TARGETS = {"native": NATIVE, "cramped": CRAMPED}
if "avx2" in NATIVE.features:
    TARGETS["avx2"] = resolve_target("x86-64-v3")
    # AVX-512's shapes and masks on AVX2's instructions: LLVM splits the vectors.
    TARGETS["wide"] = dataclasses.replace(TARGETS["avx2"], vector_bytes=64, registers=32, has_masks=True)
    TARGETS["sse"] = resolve_target("x86-64-v2")
# What the cost models choose depends on the machine, so tests of those choices do not plan for the host.
MACHINE = machine(resolve_target("x86-64-v3"))
CAREFUL = DebugOptions(verify=True, poison=True)


def graph_of(text):
    return parse(text, infer)


def traced(function, **shapes):
    """The graph of a function of float32 tensors."""
    graph = Graph()
    inputs = [graph.add_input(name, TensorType(DType.F32, tuple(shape))) for name, shape in shapes.items()]
    with Builder(graph).active():
        results = function(*inputs)
    for number, value in enumerate(results if isinstance(results, list | tuple) else [results]):
        graph.add_output(f"y{number}", value)
    return graph


def weights(*shape, seed=0):
    """A constant for a traced function, scaled so that products with it keep their size."""
    values = np.random.default_rng([seed, *shape]).standard_normal(shape) / np.sqrt(np.prod(shape) / shape[-1])
    return p.const(value=values.astype(np.float32))


def random_feeds(graph, seed=0, **sizes):
    rng = np.random.default_rng(seed)
    shapes = {x.name: [size if isinstance(size, int) else sizes[str(size)] for size in x.shape] for x in graph.inputs}
    return {x.name: rng.standard_normal(shapes[x.name]).astype(x.dtype.numpy) for x in graph.inputs}


def planned(graph, **options):
    primitives = expand(graph)
    optimise(primitives)
    return plan(primitives, PlanOptions(MACHINE, **options))


def compiled(graph, target=NATIVE, threads=None, **options):
    return Model.from_image(compile_graphs([graph], target, **options), threads)


def check(graph, target=NATIVE, all_feeds=None, **options):
    """The compiled model, once it has agreed with the reference."""
    model = compiled(graph, target, **options)
    for feeds in all_feeds or [random_feeds(graph)]:
        assert_same(model.run(feeds), interpret(graph, feeds))
    return model
