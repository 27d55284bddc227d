import numpy as np
import pytest

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Graph, Level, Value
from gecore.ir.text import parse, show
from gecore.ir.types import TensorType
from gecore.ops import primitives as p
from gecore.ops.declaration import OPERATORS, Builder, Operator, Primitive
from gecore.ops.known import dims_of
from gecore.passes import DebugOptions, optimise
from gecore.passes.engine import rewriting
from gecore.passes.patterns import Declined, op, rule
from gecore.passes.runner import Pass, Runner
from passes.harness import formula, graph_of, optimised

CLUTTERED = "(x: f32[n]) { return add(neg(neg(mul(x, f32[1]{1}))), exp(f32[1]{2})) }"


def apply(graph, *rules):
    Runner(DebugOptions(verify=True)).run(rewriting("test", rules), graph)
    return graph


@pytest.fixture
def declare():
    """Declares operators in the domain `test`, for the length of one test."""
    before = set(OPERATORS)
    yield lambda body, outputs="y": Operator(f"test::{body.__name__}", body, outputs)
    for key in OPERATORS.keys() - before:
        del OPERATORS[key]


@rule(op(p.add, "x", "x"))
def double(node, x):
    return p.maximum(x * 2, x * 2)


def test_new_nodes_and_values_take_over_the_names():
    graph = apply(graph_of("(x: f32[1]) { twice = add(x, x) @sum return neg(twice) }"), double)
    assert {node.name for node in graph if node.op != "prim::neg"} == {"sum"}
    assert graph.outputs[0].producer.inputs[0].name == "twice"


def test_a_name_used_twice_must_meet_the_same_value():
    assert formula(apply(graph_of("(x: f32[1], y: f32[1]) { return add(x, y) }"), double)) == "add(x, y)"


def test_a_rule_that_declines_leaves_no_trace():
    @rule(op(p.neg, "x"))
    def hesitate(node, x):
        p.exp(p.reshape(x, shape=(6,)))
        return Declined("on second thought")

    graph = graph_of("(x: f32[n]) { return neg(x) }")
    before = show(graph)
    assert show(apply(graph, hesitate)) == before


@pytest.mark.parametrize(
    ("replace", "message"),
    [
        (lambda node, x: p.cast(x, dtype=DType.F64), r"changed the type from f32\[n\] to f64\[n\]"),
        (lambda node, x: [x, x], "gave 2 values for 1 outputs"),
        (lambda node, x: None, "gave None"),
        (lambda node, x: p.abs_(node.output), "used the value that it replaces"),
        (lambda node, x: 1 / 0, "failed: ZeroDivisionError"),
        (lambda node, x: p.neg(x), "keeps firing"),
    ],
)
def test_a_faulty_rule_is_named(replace, message):
    replace.__name__ = "faulty"
    with pytest.raises(GeError, match=rf"the rule 'faulty' at node 'flip' \(prim::neg\) {message}"):
        apply(graph_of("(x: f32[n]) { return neg(x) @flip }"), rule(op(p.neg, "x"))(replace))


def test_a_pass_that_breaks_the_graph_is_named():
    backwards = Pass("backwards", lambda graph, runner: graph.reorder(list(reversed(graph))))
    with pytest.raises(GeError, match=r"the pass 'backwards' broke the graph: .* not defined before it"):
        Runner(DebugOptions(verify=True)).run(backwards, graph_of(CLUTTERED))


def test_known_contents_follow_a_rewrite():
    @rule(op(p.abs_, "x"))
    def guess(node, x):
        return p.const(value=np.array([3]))

    graph = apply(graph_of("(x: i64[1]) { return neg(add(abs(x), i64[1]{1})), neg(abs(i64[1]{-7})) }"), guess)
    assert [y.constant.tolist() for y in graph.outputs] == [[-4], [-3]]


def test_rules_match_operators_and_build_them(declare):
    @declare
    def Dense(x: Value, w: Value, bias: Value | None = None):
        return p.matmul(x, w) if bias is None else p.matmul(x, w) + bias

    @rule(op(p.add, op(Dense, "x", "w", "old?"), "bias", commutes=True))
    def fuse_bias(node, x, w, old, bias):
        return Dense(x, w, bias) if old is None else Declined("it has a bias")

    text = "(x: f32[n, 2], w: f32[2, 2], b: f32[1, 2]) typed { return add(b, add(test::Dense(x, w), b)) }"
    assert formula(apply(graph_of(text), fuse_bias)) == "add(b, test::Dense(x, w, b))"


def test_an_operator_with_several_outputs_and_a_size_from_data_is_replaced(declare):
    def Ranges(count: Value):
        (size,) = dims_of(count, "the count")
        return p.iota(size=size), p.iota(size=size + 1)

    old = declare(Ranges, "short long")
    Ranges.__name__ = "BetterRanges"
    new = declare(Ranges, "short long")
    graph = graph_of("(x: i64[1]) typed { a, b = test::Ranges(x) return neg(b), a }")
    types = [y.type for y in graph.outputs]
    apply(graph, rule(op(old, "x"))(lambda node, x: new(x)))
    assert formula(graph) == "neg(test::BetterRanges(x)), test::BetterRanges(x)"
    assert [y.type for y in graph.outputs] == types


def test_rules_work_before_types_are_known():
    cancel = rule(op("Neg", op("Neg", "x")))(lambda node, x: x)
    assert formula(apply(parse("(x: ?) built { return Relu(Neg(Neg(x))) }"), cancel)) == "Relu(x)"


def test_subgraphs_are_optimised_and_their_symbols_kept(declare):
    def call(x: Value, *, body, binds):
        return [y.type for y in body.outputs]

    Primitive("call", call, "y*")
    graph = graph_of("""(x: f32[2], size: i64[1]) {
        bind(size, binds=[&j])
        bind(size, binds=[&k])
        a, b = call(x, binds=[], body=graph inner(x: f32[2]) {
            dead = exp(x)
            return neg(neg(x)), reduce(iota(size=k), reducer="add", axes=[0]) })
        return a }""")
    optimise(graph, DebugOptions(verify=True))
    bind, outer = graph
    (body,) = outer.subgraphs
    assert (formula(body), len(list(body))) == ("x, reduce(iota())", 2)
    assert body.free_symbols == set(bind.bound_symbols)


def test_stopping_after_any_number_of_rewrites_leaves_a_right_graph():
    made = [attempt for attempt in optimised(CLUTTERED)[1] if attempt.declined is None]
    assert len(made) == 3
    for limit in range(len(made) + 1):
        assert [a for a in optimised(CLUTTERED, max_rewrites=limit)[1] if a.declined is None] == made[:limit]


def test_rules_and_passes_can_be_switched_off():
    assert formula(optimised(CLUTTERED)[0]) == "add(x, c)"
    assert formula(optimised(CLUTTERED, disabled={"cancel_negations"})[0]) == "add(neg(neg(x)), c)"
    assert formula(optimised(CLUTTERED, disabled={"simplify"})[0]) == formula(graph_of(CLUTTERED))


def test_the_dump_sees_the_graph_after_each_pass():
    seen = []
    optimised(CLUTTERED, dump=lambda name, graph: seen.append((name, formula(graph))))
    assert [name for name, _ in seen[:4]] == ["dead_code", "common_subexpressions", "integer_products", "simplify"]
    assert seen[2][1] != seen[3][1] == "add(x, c)"


def test_a_declined_rewrite_is_explained():
    _, attempts = optimised("(x: f32[n]) { return cast(cast(x, dtype=f16), dtype=f32) @widen }")
    assert list(map(str, attempts)) == [
        "node 'widen' (prim::cast): merge_casts declined: float16 loses values of float32"
    ]


def test_the_work_is_linear_in_a_deep_graph():
    depth, graph, attempts = 2000, Graph(level=Level.PRIMITIVE), []
    y = graph.add_input("x", TensorType(DType.F32, (2, 3)))
    with Builder(graph).active():
        for _ in range(depth):
            y = p.tanh(-p.transpose(-p.transpose(y, perm=(1, 0)), perm=(1, 0)))
    graph.add_output("y", y)
    optimise(graph, DebugOptions(explain=attempts.append))
    assert [node.op for node in graph] == ["prim::tanh"] * depth
    assert len(attempts) < 10 * depth
