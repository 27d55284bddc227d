"""What patterns match, what they leave alone, and what a rewrite carries over."""

import numpy as np
import pytest

import ge
from extensions import FIRST, INFERRED, assert_runs, edit, fuse, graph_of, nodes_of, operators_after_passes, template
from ge.es import GraphBuilder
from ge.es.all import Abs, AddN, Concat, Conv2D, Exp, Identity, If, LeakyRelu, MatMul, Neg, Relu, Split, Tanh, TopKV2
from ge.es.graph_builder import attr_scope
from ge.graph import Format
from ge.passes import (
    DecomposePass,
    NodeIo,
    PatternFusionPass,
    PatternInputs,
    PatternMatcherConfigBuilder,
    SubgraphBoundary,
    SubgraphInput,
    SubgraphOutput,
    SubgraphRewriter,
    can_fuse,
    create_pattern,
    pattern,
    register_decompose_pass,
    register_fusion_pass,
    report_fuse,
)
from ge.utils import GeUtils
from onnx_text import floats, onnxruntime_session, proto_of

VALUES = PatternMatcherConfigBuilder().enable_const_value_match().build()
ATTRIBUTES = PatternMatcherConfigBuilder().enable_ir_attr_match().build()
SQUARE = [2, 2]


def shared_constant(x, y):
    one = x.get_owner_builder().create_scalar_float(1)
    return x + one, y * one


def read_twice(x, y):
    return Neg(inner := Relu(x)), inner


def second_output(x, y):
    return Neg(TopKV2(x, 1).indices)


# The pattern, its configuration, the graph, and whether it matches.
CASES = {
    "chain": (lambda a: Neg(Relu(a)), None, lambda x, y: Neg(Relu(x + y)), True),
    "other operator": (lambda a: Neg(Relu(a)), None, lambda x, y: Neg(Abs(x)), False),
    "operands in order": (lambda a, b: Relu(a) + b, None, lambda x, y: Relu(x) + y, True),
    "operands never commute": (lambda a, b: Relu(a) + b, None, lambda x, y: y + Relu(x), False),
    "one input twice": (lambda a: a * a, None, lambda x, y: x * x, True),
    "one input, two tensors": (lambda a: a * a, None, lambda x, y: x * y, False),
    "two inputs, one tensor": (lambda a, b: a * b, None, lambda x, y: x * x, True),
    "an input is a constant": (lambda a, b: a * b, None, lambda x, y: x * 2.0, True),
    "another connected input": (lambda a, b: MatMul(a, b), None, lambda x, y: MatMul(x, y, [1.0, 2.0]), False),
    "another output": (lambda a: Neg(TopKV2(a, 1).values), None, second_output, False),
    "read outside": (lambda a: Neg(Relu(a)), None, read_twice, False),
    "any constant": (lambda a: a + 0.0, None, lambda x, y: x + 5.0, True),
    "no constant": (lambda a: a + 0.0, None, lambda x, y: x + y, False),
    "shared constant": (lambda a: a + 0.0, None, shared_constant, False),
    "equal constant": (lambda a: a + 0.0, VALUES, lambda x, y: x + 0.0, True),
    "other bytes": (lambda a: a + 0.0, VALUES, lambda x, y: x + -0.0, False),
    "other shape": (lambda a: a + 0.0, VALUES, lambda x, y: x + [0.0], False),  # noqa: RUF005
    "attributes ignored": (lambda a: LeakyRelu(a), None, lambda x, y: LeakyRelu(x, negative_slope=0.1), True),
    "other attribute": (lambda a: LeakyRelu(a), ATTRIBUTES, lambda x, y: LeakyRelu(x, negative_slope=0.1), False),
    "default attribute": (lambda a: Exp(a, scale=1.0), ATTRIBUTES, lambda x, y: Exp(x), True),
    "dynamic inputs": (lambda a, b: AddN([a, b], N=2), None, lambda x, y: AddN([x, y], N=2), False),
}


@pytest.mark.parametrize("stage", [FIRST, INFERRED])
@pytest.mark.parametrize("case", CASES)
def test_matching_rules(case, stage):
    wanted, config, function, matches = CASES[case]
    marked = (lambda a: Tanh(a)) if wanted.__code__.co_argcount == 1 else (lambda a, b: Tanh(a))
    fuse(wanted, marked, stage=stage, config=config)
    assert ("Tanh" in operators_after_passes(graph_of(function, SQUARE, SQUARE))) == matches


def test_new_nodes_are_candidates_and_the_users_graph_stays():
    fuse(lambda a: Relu(Relu(a)), lambda a: Relu(a))
    graph = graph_of(lambda x: Relu(Relu(Relu(Relu(Relu(x))))), SQUARE)
    assert operators_after_passes(graph) == ["Relu"]
    assert len(nodes_of(graph, "Relu")) == 5


def test_several_outputs_are_found_by_backtracking():
    fuse(lambda a: (Relu(a), Neg(a)), lambda a: (Abs(a), a))
    x, y = floats(2, 2), floats(2, 2, seed=1)
    graph = graph_of(lambda x, y: (Neg(y), Relu(x), Neg(x)), SQUARE, SQUARE)
    assert_runs(graph, [x, y], [-y, abs(x), x])


def test_a_match_that_would_form_a_cycle_is_skipped():
    fuse(lambda a, b: (Relu(a), a + b), lambda a, b: (Tanh(a), Tanh(b)))
    attempts = []
    graph, x = graph_of(lambda x: x + Exp(Relu(x)), SQUARE), floats(2, 2)
    assert_runs(graph, [x], [x + np.exp(x.clip(0))], debug=ge.DebugOptions(explain=attempts.append))
    assert attempts[0].declined == "merging the nodes would form a cycle"


def test_an_input_may_meet_a_matched_node():
    fuse(lambda a, b: Relu(a) * b, lambda a, b: Abs(a) - b)
    x = floats(2, 2)
    assert_runs(graph_of(lambda x: (r := Relu(x)) * r, SQUARE), [x], [abs(x) - x.clip(0)])


def test_expressions_capture_inputs_and_outputs_and_matches_expire():
    seen = {}

    @register_fusion_pass(name="DoubleNeg", stage=FIRST)
    class DoubleNeg(PatternFusionPass):
        @pattern
        def twice(self, inputs):
            return Neg(Neg(inputs[0]))

        def replacement(self, inputs, match_result):
            seen["captures"] = [match_result.get_captured_tensor(i).node.name for i in range(2)]
            seen["nodes"] = [node.name for node in match_result.get_matched_nodes()]
            seen["name"], seen["match"] = match_result.get_pattern_graph_name(), match_result
            with pytest.raises(RuntimeError, match="no capture 2"):
                match_result.get_captured_tensor(2)
            return inputs[0]

    assert operators_after_passes(graph_of(lambda x: Relu(Neg(Neg(x))), SQUARE)) == ["Relu"]
    assert (seen["captures"], seen["nodes"]) == (["x0", "Neg_1"], ["Neg_0", "Neg_1"])
    assert seen["name"] == "DoubleNeg_twice_pattern"
    with pytest.raises(RuntimeError, match="expired"):
        seen["match"].get_matched_nodes()


@pytest.mark.parametrize(
    ("index", "error"),
    [
        ("a", TypeError),
        (-1, ValueError),
        (slice(1, None), ValueError),
        (slice(2, 1), ValueError),
        (slice(0, 4, 2), ValueError),
    ],
)
def test_inputs_refuse_what_has_no_end(index, error):
    inputs = PatternInputs("p")
    with pytest.raises(error):
        inputs[index]
    with pytest.raises(TypeError):
        list(inputs)
    assert (len(inputs[1:3]), len(inputs.created())) == (2, 3)


@pytest.mark.parametrize(
    "body",
    [
        {"run": lambda self, graph, context: None},
        {"one": pattern(lambda self: None)},
        {"one": pattern(lambda self, inputs: None), "patterns": lambda self: []},
        {"replacement": lambda self, inputs, other: None},
    ],
)
def test_a_class_of_the_wrong_form_is_refused(body):
    with pytest.raises(TypeError):
        type("Wrong", (PatternFusionPass,), body)


def test_captures_and_release():
    builder = GraphBuilder("p")
    indices = TopKV2(builder.create_input(0), 1).indices
    made = create_pattern(builder.build_and_reset([indices]))
    made.capture_tensor(indices).capture_tensor(NodeIo(indices._get_node_snapshot(), 1))
    assert [(each.node.type, each.index) for each in made.get_captured_tensors()] == [("TopKV2", 0), ("TopKV2", 1)]
    assert isinstance(made.release(), int) and not made.is_valid()
    with pytest.raises(RuntimeError):
        made.get_captured_tensors()


def test_new_nodes_inherit_scopes_and_control_edges():
    def labelled(x):
        first, later = Exp(x), Abs(x)
        with attr_scope({"_user_stream_label": "side"}):
            inner = Relu(x)
        result, builder = Neg(inner), x.get_owner_builder()
        builder.add_control_dependency(inner, [first])
        builder.add_control_dependency(later, [result])
        return result, later

    found = []
    fuse(lambda a: Neg(Relu(a)), lambda a: Tanh(a), name="A")
    edit(lambda graph, _: found.extend(nodes_of(graph, "Tanh")), name="B")
    assert operators_after_passes(graph_of(labelled, SQUARE)) == ["Exp", "Tanh", "Abs"]
    assert (found[0].get_attr("_user_stream_label"), found[0].get_attr("pass_name")) == ("side", ["A"])


def test_conflicting_scopes_and_wrong_counts_fail_the_pass():
    def conflicting(x):
        with attr_scope({"_user_stream_label": "a"}):
            x = Relu(x)
        with attr_scope({"_user_stream_label": "b"}):
            return Neg(x)

    fuse(lambda a: Neg(Relu(a)), lambda a: a, name="Scoped")
    fuse(lambda a, b: a * b, lambda a: a, name="Short")
    with pytest.raises(ge.GeError, match=r"'Scoped' failed at node 'Neg_1'.*_user_stream_label"):
        ge.compile(graph_of(conflicting, SQUARE))
    with pytest.raises(ge.GeError, match=r"'Short' failed.*has 1 inputs, but what it replaces has 2"):
        ge.compile(graph_of(lambda x: x * x, SQUARE))


def test_passes_reach_the_subgraphs_of_built_graphs_and_of_onnx_models():
    fuse(lambda a: Neg(a), lambda a: Abs(a))
    x = floats(2, 2)
    branches = graph_of(Neg, None, name="then"), graph_of(Identity, None, name="else")
    assert_runs(graph_of(lambda c, x: If(c, [x], 1, *branches), [], SQUARE), [np.float32(1), x], [abs(x)])
    proto = proto_of("""(float[2, 2] x, int64 n) => (float[2, 2] y) {
        y = Loop(n, "", x) <body = b (int64 i, bool go, float[2, 2] v) => (bool on, float[2, 2] u) {
            on = Identity(go)
            w = Neg(v)
            u = Add(w, x) }> }""")
    assert_runs(proto, [x, np.array(2)], [abs(abs(x) + x) + x])


def test_a_grouped_convolution_of_an_onnx_model_is_decomposed():
    @register_decompose_pass(name="Ungroup", stage=INFERRED, op_types=["Conv2D"])
    class Ungroup(DecomposePass):
        def meet_requirements(self, node):
            return node.get_attr("groups") != 1 and node.get_attr("data_format") == "NCHW"

        def replacement(self, node):
            builder, groups = GraphBuilder("replacement"), node.get_attr("groups")
            x, w, b = builder.create_inputs(3)
            attrs = {name: node.get_attr(name) for name in ("strides", "pads", "dilations")}
            parts = zip(*(Split(axis, each, groups, num_split=groups) for axis, each in ((1, x), (0, w), (0, b))))
            results = [Conv2D(*part, **attrs).set_format(Format.FORMAT_NCHW) for part in parts]
            graph = builder.build_and_reset([Concat(1, results, N=groups)])
            GeUtils.infer_shape(graph, [node.get_input_desc(i).get_shape() for i in range(3)])
            return graph

    text = "(float[n, 4, 5, 5] x) => (float[n, 6, 5, 5] y) { y = Conv <group = 2, pads = [1, 1, 1, 1]> (x, w, b) }"
    proto, feeds, counts = proto_of(text, w=floats(6, 2, 3, 3), b=floats(6)), {"x": floats(2, 4, 5, 5)}, []
    edit(lambda graph, _: counts.extend(x.get_output_desc(0).shape for x in nodes_of(graph, "Conv2D")), "Z", INFERRED)
    assert_runs(proto, feeds, onnxruntime_session(proto).run(None, feeds))
    assert counts == [[-1, 3, 5, 5]] * 2


def test_a_decomposition_takes_distinct_inputs_and_does_not_revisit():
    @register_decompose_pass(name="Square", stage=FIRST, op_types=["Mul"])
    class Square(DecomposePass):
        def replacement(self, node):
            return template(lambda a: Abs(a) * Abs(a))

    assert operators_after_passes(graph_of(lambda x: x * x, SQUARE)) == ["Abs", "Abs", "Mul"]


def boundary_of(first, last):
    boundary = SubgraphBoundary()
    assert boundary.add_input(0, SubgraphInput([(first, 0)])) == boundary.add_output(0, SubgraphOutput(last, 0)) == 0
    return boundary


def test_rewriting_by_hand():
    def run(graph, context):
        [relu], [exp], [neg], [add] = (nodes_of(graph, kind) for kind in ("Relu", "Exp", "Neg", "Add"))
        assert can_fuse([relu, exp]).ok and not can_fuse([]).ok
        assert "cycle" in can_fuse([relu, neg]).reason
        assert SubgraphInput([(relu, 0)]).add_input(neg, 0) != 0
        assert SubgraphOutput(relu, 0).set_output(neg, 0) != 0
        assert boundary_of(relu, exp).add_input(0, SubgraphInput()) != 0
        assert SubgraphRewriter.replace(boundary_of(relu, neg), template(lambda a: a)) != 0
        with pytest.raises(RuntimeError, match="read outside"):
            SubgraphRewriter.replace(boundary_of(relu, neg), template(lambda a: a), context=context)
        assert "read outside" in context.get_error_message()
        with pytest.raises(RuntimeError, match="empty"):
            report_fuse([], [], context)
        with pytest.raises(TypeError):
            can_fuse(["Relu_0"])
        report_fuse([relu], [add], context)
        assert add.get_attr("pass_name") == ["Edit"]
        assert SubgraphRewriter.replace(boundary_of(exp, neg), template(lambda a: a * 3), context=context) is None

    edit(run)
    x = floats(2, 2)
    assert_runs(graph_of(lambda x: Neg(Exp(r := Relu(x))) + r, SQUARE), [x], [4 * x.clip(0)])
