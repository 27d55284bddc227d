"""GE's control-flow operators, compiled."""

import numpy as np
import pytest

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Graph
from gecore.ir.symbolic import Symbol
from gecore.ir.text import parse, show
from gecore.ir.types import TensorType
from gecore.ir.verifier import verify
from gecore.ops import arithmetic, control, products, slicing
from gecore.ops.declaration import Builder
from gecore.ops.expansion import expand
from gecore.ops.inference import infer
from gecore.ops.shapes import Const
from gecore.passes import optimise
from onnx_text import compiled, floats
from random_graphs import assert_same

INT, VECTOR = TensorType(DType.I32, ()), TensorType(DType.F32, (Symbol("n").dim,))


def graph_of(function, *types):
    graph = Graph("f")
    with Builder(graph).active():
        for place, value in enumerate(function(*(graph.add_input(f"x{i}", each) for i, each in enumerate(types)))):
            graph.add_output(f"y{place}", value)
    return graph


def doubled(x):
    return slicing.ConcatD([x, x], concat_dim=0)


KEEP, NEGATE, DOUBLE = (graph_of(lambda x, f=f: [f(x)], VECTOR) for f in (lambda x: x, arithmetic.Neg, doubled))
X = floats(3)


@pytest.mark.parametrize("operator", [control.If, control.StatelessIf])
def test_if_takes_a_number_or_a_tensor_with_elements_as_true(operator):
    def both(number, x):
        return [operator(c, [x], then_branch=NEGATE, else_branch=DOUBLE)[0] for c in (number, x)]

    model = compiled(graph_of(both, INT, VECTOR))
    assert_same(model.run([np.int32(-2), X]), [-X, -X])
    assert_same(model.run([np.int32(0), 0 * X]), [np.zeros(6, np.float32), 0 * X])
    assert_same(model.run([np.int32(1), X[:0]]), [X[:0], X[:0]])


def test_case_takes_the_last_branch_for_an_index_out_of_range():
    model = compiled(graph_of(lambda i, x: control.Case(i, [x], branches=[KEEP, NEGATE, DOUBLE]), INT, VECTOR))
    for index, expected in ((0, X), (1, -X), (2, np.tile(X, 2)), (3, np.tile(X, 2)), (-1, np.tile(X, 2))):
        assert_same(model.run([np.int32(index), X]), [expected])


def test_a_branch_that_cannot_run_need_not_fit():
    misfit = graph_of(lambda a, b: [a], VECTOR, VECTOR)

    def choose(index):
        return graph_of(lambda x: control.Case(Const(value=np.int32([index])), [x], branches=[NEGATE, misfit]), VECTOR)

    assert_same(compiled(choose(0)).run([X]), [-X])
    with pytest.raises(GeError, match="takes 2 inputs, but is given 1"):
        choose(1)


def test_a_subgraph_is_typed_afresh_for_each_call():
    graph = graph_of(lambda x: control.PartitionedCall(control.PartitionedCall([x], f=DOUBLE), f=DOUBLE), VECTOR)
    assert str(graph.outputs[0].type) == "f32[4*n]"
    assert_same(compiled(graph).run([X]), [np.tile(X, 4)])


@pytest.mark.parametrize("operator", [control.While, control.StatelessWhile])
def test_while(operator):
    cond = graph_of(lambda left, x: [left], INT, VECTOR)
    body = graph_of(lambda left, x: [arithmetic.Sub(left, Const(value=np.array(1, np.int32))), doubled(x)], INT, VECTOR)
    graph = graph_of(lambda *values: operator(values, cond=cond, body=body), INT, VECTOR)
    verify(graph, infer)
    model = compiled(parse(show(graph), infer))
    for turns in (3, 0, 1):
        assert_same(model.run([np.int32(turns), X]), [np.array(0, np.int32), np.tile(X, 2**turns)])


def test_for_counts_up_and_down():
    body = graph_of(lambda i, limit, delta, total: [arithmetic.BitwiseXor(total, i)], INT, INT, INT, INT)
    model = compiled(graph_of(lambda a, b, step, total: control.For(a, b, step, [total], body=body), *[INT] * 4))
    for bounds in ((0, 7, 1), (9, -3, -4), (4, 4, 1), (1, 2, -1), (2**31 - 9, 2**31 - 1, 5)):
        expected = np.bitwise_xor.reduce([64, *range(*bounds)]).astype(np.int32)
        assert_same(model.run([*map(np.int32, (*bounds, 64))]), [expected])


def test_weights_that_a_while_only_hands_on_become_constants_of_its_body():
    matrix, weights = TensorType(DType.F32, (4, 4)), floats(4, 4)
    cond = graph_of(lambda left, w, x: [left], INT, matrix, matrix)
    body = graph_of(lambda left, w, x: [left - 1, w, products.MatMulV2(x, w)], INT, matrix, matrix)
    graph = graph_of(lambda left, x: control.While([left, Const(value=weights), x], cond=cond, body=body), INT, matrix)
    primitives = expand(graph)
    optimise(primitives)
    (product,) = (inner for node in primitives for body in node.subgraphs for inner in body if "matmul" in inner.op)
    assert product.operands[1].constant is not None
    x = floats(4, 4, seed=1)
    assert_same(compiled(graph).run([np.int32(2), x]), [np.array(0, np.int32), weights, x @ weights @ weights])
