"""A typed graph becomes a graph as built, and comes back whole, also through an .air."""

import re

import ml_dtypes
import numpy as np
import pytest

import ge
from ge.graph import DataType, Format, Graph
from gecore.frontends.air import reader, writer
from gecore.frontends.built.lifting import to_built
from gecore.frontends.built.translation import translate
from gecore.ir.text import parse, show
from gecore.ops.expansion import expand
from gecore.ops.inference import infer
from gecore.ops.reference import interpret
from gecore.passes import optimise
from onnx_text import floats, graph_of, onnxruntime_session, proto_of
from random_graphs import assert_same, random_case

MODELS = {
    "layers": (
        """(float[n, 3, 8, 8] "in:0") => (float[n, 4] y) {
            c = Conv <pads = [1, 1, 1, 1]> ("in:0", w)
            p = LpPool <kernel_shape = [8, 8], p = 2> (c)
            f = Flatten(p)
            y = LayerNormalization <epsilon = 1e-5> (f, g) }""",
        {"w": floats(4, 3, 3, 3), "g": floats(4)},
    ),
    "loop": (
        """(float[n] x, int64 turns) => (float[m] y, float[k] sums) {
            y, sums = Loop(turns, "", x) <body = body (int64 i, bool go, float[a] v) => (bool on, float[b] u, float s) {
                on = Identity(go)
                u = Concat <axis = 0> (v, x)
                s = ReduceSum <keepdims = 0> (u, axes) }> }""",
        {"axes": np.array([0])},
    ),
    "branch": (
        """(float[n] x, bool c) => (float[m] y) {
            y = If(c) <then_branch = a () => (float[n] t) { t = Pow(x, two) },
                       else_branch = b () => (float[k] e) { e = Concat <axis = 0> (x, x) }> }""",
        {"two": np.array(2)},
    ),
    "small types": (
        "(float[n, 4] x) => (float[n, 4] y) { w = DequantizeLinear(q, s) y = Mul(x, w) }",
        {"q": np.array([-8, 1, 2, 7], ml_dtypes.int4), "s": np.array(0.5, np.float32)},
    ),
    "default": (
        "(double[2] x, double[2] b) => (double[2] y) { a = Add(x, b) y = Elu <alpha = 0.1> (a) }",
        {"b": np.ones(2)},
    ),
}


def through_air(typed):
    return reader.read_bytes(writer.to_bytes(to_built(typed)))


def primitives(typed):
    """As text, with the sizes that depend on data numbered in order."""
    graph, names = expand(typed), {}
    optimise(graph)
    return re.sub(r"_n\d+", lambda found: names.setdefault(found[0], f"size{len(names)}"), show(graph))


@pytest.mark.parametrize("name", MODELS)
def test_an_onnx_model_comes_back_as_it_was(name):
    text, weights = MODELS[name]
    typed = graph_of(proto_of(text, 21, **weights))
    assert primitives(translate(through_air(typed)).graph) == primitives(typed)


@pytest.mark.parametrize("seed", range(30))
def test_random_primitives_with_branches_and_loops_keep_their_results(seed):
    graph, feeds = random_case(seed, symbolic=seed % 4 > 0, control_flow=seed % 2 > 0)
    back = translate(through_air(graph)).graph
    for feed in feeds:
        assert_same(interpret(back, feed), interpret(graph, feed))


def test_symbols_keep_their_ranges_in_attributes_and_requirements():
    typed = parse(
        """symbol n in 2..9
        graph g(x: f32[n, 4]) typed {
          require n != 5 "five is unlucky"
          y = reshape(x, shape=[2 * n, 2]) @r
          return y }""",
        infer,
    )
    built = through_air(typed)
    assert show(translate(built).graph) == show(typed)
    assert translate(built, {"x": (3, 4)}).graph.outputs[0].shape == (6, 2)
    with pytest.raises(ge.GeError, match="five is unlucky"):
        translate(built, {"x": (5, 4)})


def test_weights_are_shared():
    typed = graph_of(proto_of(MODELS["layers"][0], **MODELS["layers"][1]))
    before, after = ({n.name: n for n in g}["w"].attrs["value"] for g in (typed, translate(to_built(typed)).graph))
    assert np.shares_memory(before, after)


def test_users_see_ges_terms_and_their_edits_count():
    proto = proto_of(MODELS["layers"][0], **MODELS["layers"][1])
    graph = Graph._of(to_built(graph_of(proto)))
    nodes = {node.type: node for node in graph.get_all_nodes()}
    assert (nodes["Conv2D"].get_attr("strides"), nodes["Conv2D"].get_attr("groups")) == ([1, 1, 1, 1], 1)
    result = nodes["Conv2D"].get_output_desc(0)
    assert (result.shape, result.format, result.data_type) == ([-1, 4, 8, 8], Format.FORMAT_NCHW, DataType.DT_FLOAT)

    nodes["LayerNorm"].set_attr("epsilon", 0.5)
    proto.graph.node[-1].attribute[0].f = 0.5
    feeds = {"in:0": floats(2, 3, 8, 8)}
    np.testing.assert_allclose(ge.compile(graph).run(feeds), onnxruntime_session(proto).run(None, feeds), atol=1e-5)


@pytest.mark.parametrize(("key", "value"), [("_exact_attributes", "[[1"), ("_exact_attributes", "3"), ("strides", "a")])
def test_damaged_attributes_are_refused(key, value):
    graph = Graph._of(to_built(graph_of(proto_of(MODELS["layers"][0], **MODELS["layers"][1]))))
    next(node for node in graph.get_all_nodes() if node.type == "onnx::SumPool").set_attr(key, value)
    with pytest.raises(ge.GeError, match="onnx::SumPool"):
        ge.compile(graph)
