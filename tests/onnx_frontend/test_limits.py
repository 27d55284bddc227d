"""Small files that would expand without bound are refused or left unexpanded, and deep graphs need no deep stack."""

import inspect
import re
import sys

import numpy as np
import onnx
import pytest
from onnx import helper

import ge
from ge.es import GraphBuilder
from ge.es.all import Neg, PartitionedCall
from gecore import limits
from gecore.ir.graph import Node
from gecore.ops.expansion import expand
from gecore.ops.reference import interpret
from gecore.passes import optimise
from onnx_models import agrees, graph_of, model_of


def chain(step, count, inputs="float[2, 3] v0", **initializers):
    """`step` leads from A to B, and may name a tensor of its own T."""
    steps = (
        re.sub(r"\b[ABT]\b", lambda x, i=i: {"A": f"v{i}", "B": f"v{i + 1}", "T": f"t{i}"}[x[0]], step)
        for i in range(count)
    )
    return model_of(inputs, " ".join(steps), outputs=f"v{count}", **initializers)


def calling(depth, calls):
    """Functions that each call the one before so many times."""
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    functions = [f"{header} f0 (x0) => (y) {{ y = Neg(x0) }}"]
    for level in range(1, depth):
        body = " ".join(f"x{i + 1} = local.f{level - 1}(x{i})" for i in range(calls))
        functions.append(f"{header} f{level} (x0) => (x{calls}) {{ {body} }}")
    return model_of("float[2] x", f"y = local.f{depth - 1}(x)", functions="\n".join(functions))


def nested_loops(depth, innermost):
    body = innermost
    for i in range(depth):
        turn = f"turn (int64 i{i}, bool c{i}, float[] s{i}) => (bool d{i}, float[] t{i})"
        turn += f"{{ {body} d{i} = Identity(c{i}) }}"
        body = f't{i + 1} = Loop(one, "", {"x" if i == depth - 1 else f"s{i + 1}"}) <body = {turn}>'
    return model_of("float[2] x", body, outputs=f"t{depth}", one=1)


def sparse(*shape):
    model = model_of("float[1] x", "y = Add(x, w)")
    values, places = (onnx.numpy_helper.from_array(array, "w") for array in (np.float32([1]), np.int64([0])))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, shape))
    return model


REFUSED = {
    "doubling functions": (lambda: calling(30, 2), "more than 250,000 nodes"),
    "deep functions": (lambda: calling(1500, 1), "nested more than 32 deep"),
    "reshaping loops": (lambda: nested_loops(7, "t0 = Concat<axis = 0>(s0, x)"), "nested loops change the shape"),
    "input's rank": (lambda: model_of(f"float{[1] * 100} x", "y = Relu(x)"), "'x' has 100 axes"),
    "result's rank": (lambda: model_of("float[2] x", "y = Unsqueeze(x, a)", a=np.arange(40)), "41 axes"),
    "size": (lambda: model_of("", "y = ConstantOfShape(s)", s=[2**30, 2**30]), "too large"),
    "sparse": (lambda: sparse(30000, 30000), "filled out to 3,600,000,000 bytes"),
    "long shape": (lambda: model_of("int64[100000000] x", "y = ConstantOfShape(x)"), "the limit is 10,000"),
    "expansion": (lambda: model_of("float[1, 2, 2] x", "y = LRN<size = 10000000>(x)"), "'LRN_y'.*expands to more"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_beyond_a_limit(name):
    make, message = REFUSED[name]
    with pytest.raises(ge.GeError, match=message):
        ge.compile(make(), cache=False)


def test_just_inside_the_limits():
    x = np.float32([1, 2])
    assert ge.compile(calling(limits.MAX_NESTING, 1), cache=False).run([x])[0].tolist() == [-1, -2]
    assert graph_of(nested_loops(4, "t0 = Concat<axis = 0>(s0, x)")).outputs[0].rank == 1
    assert graph_of(model_of(f"float{[1] * limits.MAX_RANK} x", "y = Relu(x)")).outputs[0].rank == limits.MAX_RANK


def test_a_huge_constant_is_not_filled_out():
    body = "c = ConstantOfShape<value = float[1] {2}>(s) d = Sqrt(c) e = Slice(d, first, stop) y = Add(e, x)"
    model = ge.compile(model_of("float[2] x", body, s=[2**36], first=[5], stop=[7]), cache=False)
    assert model.summary.weight_bytes < 1 << 16
    np.testing.assert_allclose(model.run([[0, 1]])[0], [2**0.5, 1 + 2**0.5])


def test_folding_stops_when_it_has_cost_enough(monkeypatch):
    monkeypatch.setattr(limits, "MAX_FOLDING", 1 << 20)
    graph = expand(graph_of(chain("T = Neg(A) B = Concat<axis = 0>(A, T)", 34, "", v0=np.arange(4.0))))
    optimise(graph)
    assert max(node.attrs["value"].nbytes for node in graph if "value" in node.attrs) <= 1 << 20


def test_repeated_products_of_sizes_are_left_to_the_run():
    model = chain("B = Mul(A, A)", 40, "float[n] x", one=[1])
    model.graph.node.extend([helper.make_node("Shape", ["x"], ["s"]), helper.make_node("Sub", ["s", "one"], ["v0"])])
    agrees(model, {"n": 2})


def test_many_open_sizes_broadcast_together():
    names = [f"x{i}" for i in range(16)]
    model = model_of(", ".join(f"float[{name}_rows] {name}" for name in names), f"y = Sum({', '.join(names)})")
    agrees(model, *({f"{name}_rows": rows if i % 3 else 1 for i, name in enumerate(names)} for rows in (0, 1, 3)))


def test_a_chain_of_slices_keeps_a_short_size():
    graph = graph_of(chain("B = Slice(A, first, end)", 100, "float[n] v0", first=[1], end=[2**40]))
    assert str(graph.outputs[0].type) == "f32[max(0, n - 100)]"


@pytest.mark.parametrize(
    "step",
    [
        "T = Sin(A) B = Mul(A, T)",
        "T = Transpose(A) B = Reshape(T, shape)",
        "B = MatMul(A, w)",
        "B = Concat<axis = 0>(A, v0)",
    ],
)
def test_a_deep_graph_needs_no_deep_stack(step):
    """The stack has room for the bounded depth of one kernel, but not for a frame or two for each node."""
    model = chain(step, 400, shape=[2, 3], w=np.eye(3, dtype="f4")[[1, 2, 0]])
    ge.compile(chain(step, 1, shape=[2, 3], w=np.eye(3, dtype="f4")), cache=False)  # imports are deep, too
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 380)
    try:
        compiled = ge.compile(model, cache=False)
    finally:
        sys.setrecursionlimit(before)
    x = np.linspace(1.5, 1.6, 6, dtype="f4").reshape(2, 3)
    np.testing.assert_allclose(compiled.run([x])[0], interpret(graph_of(model), {"v0": x})[0], rtol=1e-4, atol=1e-6)


def test_subgraphs_that_a_built_graph_shares_count_for_each_use():
    builder = GraphBuilder("g0")
    graph = builder.build_and_reset([Neg(*builder.create_inputs(1))])
    for level in range(1, 4):
        builder = GraphBuilder(f"g{level}")
        (x,) = builder.create_inputs(1)
        graph = builder.build_and_reset(PartitionedCall([x], output_num=1, f=graph))
    inner = graph._graph
    while calls := [node for node in inner if node.subgraphs]:
        for copy in range(100):  # the builder would not let two nodes share one, but a file can
            inner.insert(Node("PartitionedCall", [], [], calls[0].attrs, f"copy{copy}"))
        (inner,) = calls[0].subgraphs
    with pytest.raises(ge.GeError, match="more than 250,000 nodes"):
        ge.compile(graph, cache=False)
