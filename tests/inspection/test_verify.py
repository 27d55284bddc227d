"""`ge verify` passes right models, and names the fault that is planted in the compiler."""

import json
import os
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import pytest

import ge
from api.samples import floats, lookup, model_of
from compiling import NATIVE, compiled
from gecore.inspection.comparing import error_of, usual_tolerance
from gecore.inspection.compilation import Compilation
from gecore.inspection.kernel_check import check_kernels
from gecore.inspection.report import page
from gecore.ops import primitives as p
from gecore.passes import pipeline
from gecore.passes.patterns import op, rule
from gecore.passes.runner import Pass
from inspection.planting import layers, layers_in_numpy, plant_kernel, plant_rule, tanh_as_sine, towers
from random_graphs import assert_same, random_case

X = floats(5, 32)
LOOP = """(float[4] x, int64 n) => (float[4] y) {
    go = Constant<value = bool {1}>()
    [repeat] y = Loop(n, go, x) <body = body (int64 i, bool c, float[4] v) => (bool d, float[4] w) {
        d = Identity(c)  [inner] t = Tanh(v)  w = Add(t, v) }> }"""
WRONG_PASS = """
    from ge.es.all import Sigmoid, Tanh
    from ge.passes import PassStage, PatternFusionPass, pattern, register_fusion_pass

    @register_fusion_pass(name="TanhAsSigmoid", stage=PassStage.AFTER_INFER_SHAPE)
    class TanhAsSigmoid(PatternFusionPass):
        @pattern
        def squash(self, inputs):
            return Tanh(inputs[0])

        def replacement(self, inputs):
            return Sigmoid(inputs[0])
"""


def test_a_right_model_agrees_and_leaves_no_files(command):
    onnx.save(layers(), "m.onnx")
    out, _ = command("verify", "m.onnx")
    assert "OK: the model agrees with the reference" in out and "h4" in out
    assert os.listdir() == ["m.onnx"]


def test_a_wrong_rewrite_is_named_with_a_small_graph_that_shows_it(command, monkeypatch):
    onnx.save(layers(), "m.onnx")
    np.save("x.npy", X)
    with monkeypatch.context() as planted:
        plant_rule(planted, tanh_as_sine(lambda name: name >= "squash_2"))
        out, err = command("verify", "m.onnx", "--input", "h0=x.npy", "-o", "the difference", status=1)
        assert "the rule 'tanh_is_sine' of the pass 'simplify' changes the results at node 'squash_2'" in err
        advice = shlex.split(next(line for line in out.splitlines() if "1 node shows it" in line).partition(": ge ")[2])
        assert "'tanh_is_sine'" in command(*advice, status=1)[1]
    assert "OK" in command(*advice)[0]
    folder, expected = Path("the difference"), layers_in_numpy(X)
    np.testing.assert_allclose(np.load(folder / "inputs.npz")["p2"], expected["p2"], atol=1e-5)
    np.testing.assert_allclose(np.load(folder / "expected.npz")["s2"], expected["s2"], atol=1e-5)
    before, after = ((folder / name).read_text() for name in ("before.txt", "after.txt"))
    assert "tanh(" in before and "sin(" not in before and "sin(" in after and "tanh(" not in after


def test_of_many_small_wrong_steps_the_first_is_named(monkeypatch):
    @rule(op(p.tanh, "x"))
    def nearly_tanh(node, x):
        return (p.exp(x * 2) - 1) / (p.exp(x * 2) + 1) * 1.0002

    plant_rule(monkeypatch, nearly_tanh)
    found = ge.verify(layers(6), [X])
    assert not found and (found.cause.rule, found.cause.nodes) == ("nearly_tanh", ["squash_0"])
    assert ge.verify(layers(6), [X], tolerance=0.01)


def test_a_rewrite_that_needs_several_nodes_gets_a_larger_piece(monkeypatch):
    @rule(op(p.add, op(p.tanh, op(p.matmul, "x", "w")), "x"))
    def drop_the_layer(node, x, w):
        return x

    plant_rule(monkeypatch, drop_the_layer)
    cause = ge.verify(layers(), [X]).cause
    assert cause.reproduced and [n.name for n in cause.piece.graph if n.inputs] == ["product_0", "squash_0", "add_0"]


def test_a_pass_that_records_no_rewrite_is_named(monkeypatch):
    def edit(graph, runner):
        for node in graph:
            node.op = p.sin.key if (node.op, node.name) == (p.tanh.key, "squash_1") else node.op

    monkeypatch.setattr(pipeline, "control_flow", Pass("sloppy", edit))
    cause = ge.verify(layers(), [X]).cause
    assert (cause.kind, cause.stage, cause.reproduced, list(cause.piece.expected)) == ("pass", "sloppy", True, ["s1"])


def test_a_rewrite_that_makes_the_model_fail_is_named(monkeypatch):
    @rule(op(p.gather, where=lambda node: node.operands[1].producer.op != p.add.key))
    def shift_indices(node):
        return p.gather(node.operands[0], [node.operands[1] + 100], **node.attrs)

    plant_rule(monkeypatch, shift_indices)
    found = ge.verify(lookup(), [[3, 5]])
    assert found.cause.rule == "shift_indices" and "out of range" in found.notes[0]
    assert json.loads(json.dumps(found.as_json(), allow_nan=False))["outputs"][0]["error"] is None


def test_a_wrong_kernel_is_named_by_its_number_in_the_profile(monkeypatch):
    plant_kernel(monkeypatch, "squash_2")
    cause = ge.verify(layers(), [X]).cause
    assert (cause.kind, cause.reproduced) == ("kernel", True) and "squash_2" in cause.nodes
    assert ge.profile(layers(), seconds=0, cache=False).kernels[cause.kernel].nodes == cause.nodes
    assert {node.name for node in cause.piece.graph if node.inputs} == set(cause.nodes)


@pytest.mark.parametrize("plant", [lambda m: plant_kernel(m, "inner"), lambda m: plant_rule(m, tanh_as_sine())])
def test_a_fault_inside_a_loop_is_found(plant, monkeypatch):
    plant(monkeypatch)
    found = ge.verify(model_of(LOOP), [floats(4), 3])
    assert "inner" in found.cause.nodes and found.cause.reproduced
    assert not ge.verify(found.save("piece")[0], dict(np.load("piece/inputs.npz")))


def test_a_wrong_kernel_is_found_on_a_stream_and_in_a_concatenation(monkeypatch):
    plant_kernel(monkeypatch, "squash_2")
    assert "squash_2" in ge.verify(towers(4), [floats(4, 400)]).cause.nodes


def test_the_gear_that_the_inputs_choose_is_the_one_looked_into(monkeypatch):
    plant_kernel(monkeypatch, "squash_1")
    cause = ge.verify(layers(2), [X], input_shape="h0:-1,32", dynamic_batch_size="5,64").cause
    assert "squash_1" in cause.nodes and {x.shape for x in cause.piece.inputs.values()} == {(5, 32)}


def test_the_first_nan_and_the_first_infinity_are_found(command):
    text = """(float[2, 2] x) => (float[2, 2] y) {
        safe = Softplus(x)  [grow] big = Exp(safe)  [cancel] odd = Sub(big, big)  y = Neg(odd) }"""
    onnx.save(model_of(text), "m.onnx")
    np.save("x.npy", np.float32([[0, 1], [200, 300]]))
    out, _ = command("verify", "m.onnx", "--input", "x=x.npy")
    assert "first NaN: 'odd', from node 'cancel' (Sub): 2 of 4 elements, the first at [1, 0]" in out
    assert "first infinity: 'big', from node 'grow'" in out
    assert ge.verify("m.onnx", [np.float32([[0, np.nan], [1, 2]])]).first_nan.tensor == "x"
    clean = ge.verify("m.onnx")
    assert (clean.first_nan, clean.first_infinity) == (None, None)


def test_a_nan_among_the_weights_is_found():
    weight = np.float32([1, np.nan, 3])
    assert ge.verify(model_of("(float[3] x) => (float[3] y) { y = Mul(x, w) }", w=weight)).first_nan.tensor == "w"


def test_rounding_that_the_model_magnifies_is_no_difference():
    text = "(float[64, 256] x) => (float[64, 32] y) { p = MatMul(x, w) large = Mul(p, k) y = Sin(large) }"
    model = model_of(text, w=floats(256, 32), k=np.float32(100))
    [output] = ge.verify(model, [floats(64, 256)]).outputs
    assert output.ok and output.error > 1e-4 and "rounding alone" in output.note
    assert not ge.verify(model, [floats(64, 256)], tolerance=1e-4)


def test_random_outputs_are_left_out_but_not_their_neighbours(monkeypatch):
    model = model_of("(float[8] x) => (float[8] r, float[8] y) { r = RandomNormalLike(x) y = Tanh(x) }")
    found = ge.verify(model)
    assert found and "random" in found.outputs[0].note
    plant_rule(monkeypatch, tanh_as_sine())
    assert ge.verify(model).cause.rule == "tanh_is_sine"


def test_state_strings_and_narrow_floats():
    text = "(float[3] x, float[3] past) => (float[3] y, float[3] present) { present = Add(x, past) y = Neg(present) }"
    assert [output.name for output in ge.verify(model_of(text), state={"present": "past"}).outputs] == ["y"]
    strings = model_of("(string[n] a) => (string[m] y) { y = Concat<axis = 0>(a, a) }")
    assert ge.verify(strings, [["one", "two"]])
    half = model_of("(float16[4, 32] x) => (float16[4, 32] y) { s = Softmax(x) y = Log(s) }")
    assert ge.verify(half).outputs[0].tolerance == 1e-2


def test_an_om_is_checked_alone_or_against_its_source(command, monkeypatch):
    onnx.save(layers(), "m.onnx")
    with monkeypatch.context() as planted:
        plant_rule(planted, tanh_as_sine())
        ge.compile("m.onnx", cache=False).save("wrong.om")
    ge.compile("m.onnx").save("right.om")
    assert "needs its source" in command("verify", "wrong.om")[0]
    assert "OK" in command("verify", "right.om", "--source", "m.onnx", "--input-shape", "h0:1~64,32")[0]
    facts = json.loads(command("verify", "wrong.om", "--source", "m.onnx", "--json", status=1)[0])
    assert not facts["ok"] and "compiled afresh" in facts["cause"]["description"]
    onnx.save(layers(2), "other.onnx")
    assert "no output 'h4'" in command("verify", "right.om", "--source", "other.onnx", status=1)[1]


def test_bad_inputs_and_options_are_refused(command):
    onnx.save(lookup(), "m.onnx")
    with pytest.raises(ge.GeError, match=r"node 'embedding'.*out of range"):
        ge.verify("m.onnx", [[64]])
    with pytest.raises(ge.GeError, match="has rank 2"):
        ge.verify("m.onnx", [[[1]]])
    with pytest.raises(ge.GeError, match="tolerance must be"):
        ge.verify("m.onnx", tolerance=float("nan"))
    with pytest.raises(ge.GeError, match="already compiled, so streams"):
        ge.verify(ge.compile("m.onnx"), streams=1)
    assert "a number from 0" in command("verify", "m.onnx", "--tolerance", "-1", status=2)[1]
    assert "already compiled" in command("verify", "m.onnx", "--source", "m.onnx", status=1)[1]


@pytest.mark.parametrize(
    ("found", "expected", "error"),
    [
        ([1.0, 4.5], [1.0, 4.0], 0.125),
        ([np.nan, np.inf, 2.0], [np.nan, np.inf, 2.0], 0),
        ([np.inf], [-np.inf], np.inf),
        ([np.nan, 1.0], [0.0, 1.0], np.inf),
        ([1.0, 1.0], [1.0], np.inf),
        ([2**62 + 1, 7], [2**62, 7], 0.5),
        ([], [], 0),
    ],
)
def test_the_measure_of_error(found, expected, error):
    assert error_of(np.array(found), np.array(expected)) == error


@pytest.mark.parametrize("seed", range(25))
def test_no_kernel_of_a_right_model_is_blamed(seed):
    graph, [feeds, *_] = random_case(seed, symbolic=seed % 2 == 1, control_flow=seed % 3 == 0)
    compilation = Compilation()
    model = compiled(graph, debug=compilation.options)
    [gear] = compilation.gears
    check = check_kernels(gear.plan, NATIVE, feeds)
    assert_same(list(check.outputs.values()), model.run(feeds))
    assert check.errors and max(each.error for each in check.errors) <= usual_tolerance(gear.plan.graph)
    assert page("graph", model, feeds, gear, None, [])


def test_a_user_s_pass_is_named():
    """In a process of its own, since a pass stays registered."""
    Path("passes").mkdir()
    Path("passes/wrong.py").write_text(textwrap.dedent(WRONG_PASS))
    onnx.save(layers(), "m.onnx")
    command, more = [sys.executable, "-m", "ge", "verify", "m.onnx", "--json"], {"ASCEND_GE_PY_PASS_PATH": "passes"}
    cause = json.loads(subprocess.run(command, env=os.environ | more, capture_output=True).stdout)["cause"]
    assert (cause["stage"], cause["nodes"], cause["reproduced"]) == ("TanhAsSigmoid", ["squash_0"], True)
