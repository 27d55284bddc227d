"""When passes run, how they are found and switched, and what a faulty one causes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import ge
from extensions import FIRST, FUSED, INFERRED, LAST, assert_runs, edit, fuse, graph_of, nodes_of, operators_after_passes
from ge import offline_compile, passes
from ge.es.all import Abs, AssignAdd, MatMul, Neg, Relu
from ge.ge_global import GeApi
from ge.graph import Operator
from ge.session import Session
from onnx_text import floats, onnxruntime_session, proto_of

EXAMPLE = Path(__file__).parents[2] / "examples" / "extending" / "fuse_matmul_add.py"
X = floats(2, 2)
PLUGIN = """
from ge.passes import FusionBasePass, PassStage, register_fusion_pass

assert __name__ != "__main__"

@register_fusion_pass(name={name!r}, stage=PassStage.BEFORE_INFER_SHAPE)
class Plugged(FusionBasePass):
    def run(self, graph, context):
        context.set_error_message("plugged in")
        return False
"""


def negation():
    return graph_of(Neg, [2, 2])


def run_in_session(graph, options, *inputs):
    GeApi.ge_initialize({"ge.graphRunMode": "0"})
    session = Session(options)
    session.add_graph(0, graph)
    return [np.array(tensor.data) for tensor in session.run_graph(0, inputs)]


def names():
    return [each.pass_name for each in passes.get_registered_passes()]


def test_a_pass_written_for_ge_makes_gemm_of_an_onnx_model_through_atc(tmp_path):
    text = """(float[2, 5, 8] x) => (float[10, 3] y) {
        a = MatMul(x, w)
        b = Add(c, a)
        flat = Reshape(b, shape)
        y = Gemm <transB = 1> (flat, v, d) }"""
    proto = proto_of(text, w=floats(8, 4), c=floats(4), shape=np.array([10, 4]), v=floats(3, 4), d=floats(3))
    onnx.save(proto, tmp_path / "m.onnx")
    (tmp_path / "show.py").write_text(
        PLUGIN.format(name="Show").replace("return False", "print([node.type for node in graph.get_direct_nodes()])")
    )
    result = subprocess.run(
        [sys.executable, "-m", "ge.pyatc", "--model=m.onnx", "--framework=5", "--output=m"],
        env=os.environ | {"ASCEND_GE_PY_PASS_PATH": f"{EXAMPLE}: show.py :"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout
    assert result.stdout.count("'GEMM'") == 2 and "MatMul" not in result.stdout and "'Add'" not in result.stdout
    feeds, model = {"x": floats(2, 5, 8)}, ge.load(tmp_path / "m.om")
    np.testing.assert_allclose(model.run(feeds), onnxruntime_session(proto).run(None, feeds), atol=1e-5)
    assert model.summary.kernels == ge.compile(proto).summary.kernels


def test_stages_and_names_give_the_order_and_later_stages_see_shapes():
    seen = []
    for name, stage in [("b", LAST), ("z", FIRST), ("c", FUSED), ("a", LAST), ("y", FIRST), ("d", INFERRED)]:

        def run(graph, context):
            seen.append((context.get_pass_name(), nodes_of(graph, "Neg")[0].get_output_desc(0).shape))
            assert context.get_option_value("ge.graphRunMode") == "0"
            with pytest.raises(RuntimeError):
                context.get_option_value("no.such.key")

        edit(run, name, stage)
    np.testing.assert_array_equal(run_in_session(graph_of(Neg, None), {}, X), [-X])
    assert seen == [("y", []), ("z", []), *((name, [2, 2]) for name in "dcab")]


def test_outputs_keep_their_names_and_can_name_a_replaced_node():
    fuse(lambda a: Neg(a), lambda a: Abs(a))
    graph = graph_of(lambda x: Relu(Neg(x)), [2, 2])
    assert assert_runs(graph, [X], [abs(X)], outputs=["Neg_0"]).outputs[0].name == "Neg_0"
    assert ge.compile(negation()).outputs[0].name == "output_0_Neg_0_0"


def test_the_offline_builder_runs_passes_for_each_gear(tmp_path):
    fuse(lambda a: Neg(a), lambda a: Abs(a), stage=INFERRED)
    options = {"input_shape": "x0:-1,2", "ge.dynamicBatchSize": "1,2"}
    offline_compile.save_model(str(tmp_path / "m"), offline_compile.build_model(graph_of(Neg, [-1, 2]), options))
    for x in (X, X[:1]):
        np.testing.assert_array_equal(ge.load(tmp_path / "m.om").run([x]), [abs(x)])


@pytest.mark.parametrize(
    ("in_file", "direct", "runs"),
    [
        ({}, "", True),
        ({}, "Fuse:off", False),
        ({"GraphFusion": {"Fuse": "off"}}, "", False),
        ({"GraphFusion": {"Fuse": "off"}}, "Fuse:on", True),
        ({"GraphFusion": {"ALL": "off"}}, "", False),
        ({"GraphFusion": {"Fuse": "on", "ALL": "off"}}, "", True),
        ({"UBFusion": {"ALL": "off"}}, "", True),
    ],
)
@pytest.mark.filterwarnings("error")
def test_switches(tmp_path, in_file, direct, runs):
    fuse(lambda a: Neg(a), lambda a: Abs(a))
    (tmp_path / "switches").write_text(json.dumps({"Switch": in_file}))
    options = {"ge.fusionSwitchFile": str(tmp_path / "switches"), "ge.optimizationSwitch": direct}
    np.testing.assert_array_equal(run_in_session(negation(), options, X), [abs(X) if runs else -X])


def test_debug_options_see_count_and_disable_passes():
    fuse(lambda a: Neg(a), lambda a: Abs(a), meets=lambda match: match.get_matched_nodes()[0].name != "b")
    proto = proto_of(
        "(float[2, 2] x) => (float[2, 2] a, float[2, 2] b, float[2, 2] c)"
        "{ [a] a = Neg(x) [b] b = Neg(x) [c] c = Neg(x) }"
    )
    attempts, dumps = [], []
    debug = ge.DebugOptions(explain=attempts.append, dump=lambda stage, g: dumps.append((stage, [n.op for n in g])))
    assert_runs(proto, [X], [abs(X), -X, abs(X)], debug=debug)
    assert [(each.rule, each.node, bool(each.declined)) for each in attempts[:3]] == [
        ("Fuse", name, name == "b") for name in "abc"
    ]
    assert dumps[:2] == [("source", ["Neg"] * 3), ("Fuse", ["Abs", "Neg", "Abs"])] and dumps[2][0] != "source"
    attempts.clear()
    assert_runs(proto, [X], [abs(X), -X, -X], debug=ge.DebugOptions(max_rewrites=1, explain=attempts.append))
    assert sum(each.declined is None for each in attempts) == 1
    assert_runs(proto, [X], [-X] * 3, debug=ge.DebugOptions(disabled=["Fuse"]))


def test_a_model_that_no_pass_changes_is_the_same_file(tmp_path):
    proto = proto_of("(float[n, 8] x) => (float[n, 4] y) { a = MatMul(x, w) y = Softmax(a) }", w=floats(8, 4))
    ge.compile(proto, cache=False).save(tmp_path / "plain.om")
    fuse(lambda a: Neg(a), lambda a: Abs(a), stage=INFERRED)
    edit(lambda graph, _: graph.get_all_nodes() and None)
    ge.compile(proto, cache=False).save(tmp_path / "passed.om")
    assert (tmp_path / "plain.om").read_bytes() == (tmp_path / "passed.om").read_bytes()


def test_the_cache_follows_what_passes_do(tmp_path, monkeypatch):
    monkeypatch.setenv("GE_CACHE_DIR", str(tmp_path / "cache"))
    onnx.save(proto_of("(float[2, 2] x) => (float[2, 2] y) { y = Neg(x) }"), path := tmp_path / "m.onnx")
    assert_runs(path, [X], [-X])
    fuse(lambda a: Neg(a), lambda a: a * factor)
    for factor in (2.0, 3.0, 2.0):
        assert_runs(path, [X], [X * factor])
    passes.clear_registered_passes()
    assert_runs(path, [X], [-X])
    assert len(list((tmp_path / "cache").glob("*.om"))) == 3


def cut_edge(graph, context):
    graph.remove_edge(graph.find_node_by_name("x0"), 0, nodes_of(graph, "Neg")[0], 0)


def add_cycle(graph, context):
    graph.add_control_edge(nodes_of(graph, "Neg")[0], graph.find_node_by_name("x0"))


def spin(graph, context):
    while True:
        try:  # noqa: SIM105
            graph.get_all_nodes()
        except Exception:
            pass


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda graph, context: 1 / 0, r"run raised ZeroDivisionError.*extensions.py, line \d+"),
        (lambda graph, context: sys.exit(0), "run raised SystemExit"),
        (lambda graph, context: False, "run returned False"),
        (lambda graph, context: context.set_error_message("too odd") or 7, "run returned 7: too odd"),
        (lambda graph, context: "done", "run returned 'done'"),
        (cut_edge, "has left a broken graph: node 'Neg_0'"),
        (add_cycle, "has left a broken graph: the edges form a cycle"),
        (spin, r"has not returned after 0.2 seconds \(.*extensions.py"),
    ],
)
def test_a_faulty_pass_is_named(run, message, monkeypatch):
    if run is spin:
        monkeypatch.setenv("GE_PASS_TIMEOUT", "0.2")
    for name in "AZ":
        edit(lambda graph, _: graph.set_attr("seen by " + _.get_pass_name(), True), name)
    edit(run, "Faulty")
    with pytest.raises(ge.GeError, match=f"^the pass 'Faulty' .*{message}"):
        ge.compile(negation())


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        (lambda a: Neg(Abs(a)), "keeps firing at node 'Neg_0'"),
        (lambda a: MatMul(a, [[1.0]] * 3), r"has left a broken graph: node 'Neg_0' \(MatMul\)"),
        (lambda a: a.missing, "replacement raised AttributeError"),
    ],
)
def test_a_faulty_replacement_is_named(replacement, message):
    fuse(lambda a: Neg(a), replacement)
    with pytest.raises(ge.GeError, match=f"^the pass 'Fuse' .*{message}"):
        ge.compile(negation())


def test_faulty_patterns_and_requirements_are_logged_and_change_nothing(caplog):
    fuse(lambda a: 1 / 0, lambda a: a, "A")
    fuse(lambda a: Neg(a), lambda a: a, "B", meets=lambda match: 1 / 0)
    assert operators_after_passes(negation()) == ["Neg"]
    assert ["'A'" in caplog.messages[0], "'B'" in caplog.messages[1]] == [True, True]


def test_a_pass_may_replace_an_unknown_operator_and_is_not_blamed_for_one():
    graph = negation()
    odd = graph.add_node_by_op(Operator("odd", "Odd").create_dynamic_input("x", 1).create_dynamic_output("y", 1))
    graph.add_data_edge(nodes_of(graph, "Neg")[0], 0, odd, 0)
    graph.set_outputs([odd])
    fuse(lambda a: Neg(a), lambda a: Abs(a))
    with pytest.raises(ge.GeError, match=r"^the graph uses operators that are not supported"):
        ge.compile(graph)

    @passes.register_decompose_pass(name="Odd", stage=LAST, op_types=["Odd"])
    class Odd(passes.DecomposePass):
        def replacement(self, node):
            return graph_of(lambda a: a + 1, None)

    assert_runs(graph, [X], [abs(X) + 1])


def test_the_registry():
    @passes.register_decompose_pass(name="D", stage=INFERRED, op_types=("Relu",))
    class Decompose(passes.DecomposePass):
        pass

    key = f"{__name__}:Decompose:D"
    assert passes.get_registered_pass_by_descriptor_key(key) is Decompose.__ge_pass_descriptor__
    assert passes.get_registered_pass_dicts() == [
        {"descriptor_key": key, "pass_name": "D", "module_name": __name__, "class_name": "Decompose"}
        | {"stage": "AfterInferShape", "kind": "decompose", "op_types": ["Relu"]}
    ]
    with pytest.raises(ValueError, match="already registered"):
        edit(print, "D")
    for op_types, error in [([], ValueError), ("Relu", TypeError), (3, TypeError), ([""], TypeError)]:
        with pytest.raises(error):
            passes.register_decompose_pass(name="E", stage=FIRST, op_types=op_types)
    with pytest.raises(TypeError):
        passes.register_fusion_pass(name="E", stage=FIRST)(int)


def test_discovery_by_variable(tmp_path, monkeypatch):
    files = {"one/b.py": "b", "one/a/__init__.py": "a", "one/_c.py": "c", "one/json.py": "json", "two words/b.py": "d"}
    for file, name in files.items():
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text("\ufeff" + PLUGIN.format(name=name).replace("\n", "\r\n"))
    monkeypatch.setenv("ASCEND_GE_PY_PASS_PATH", f" {tmp_path}/one ::{tmp_path}/two words/b.py")
    for _ in range(2):
        GeApi.ge_initialize({"ge.graphRunMode": "0"})
        assert names() == ["a", "b", "json", "d"] and len(passes.bootstrap.load_pass_plugins()) == 4
        with pytest.raises(ge.GeError, match=r"the pass 'a' failed.*plugged in"):
            run_in_session(negation(), {}, X)
        GeApi.ge_finalize()
        assert names() == []
    assert sys.modules["json"] is json
    monkeypatch.delenv("ASCEND_GE_PY_PASS_PATH")
    assert operators_after_passes(negation()) == ["Neg"]


@pytest.mark.parametrize(("file", "error"), [("gone.py", FileNotFoundError), ("a.txt", ValueError), ("a.py", KeyError)])
def test_a_bad_entry_fails_initialisation(tmp_path, monkeypatch, file, error):
    for name in ("a.txt", "a.py"):
        (tmp_path / name).write_text(PLUGIN.format(name="a") + "raise KeyError('oops')")
    monkeypatch.setenv("ASCEND_GE_PY_PASS_PATH", str(tmp_path / file))
    with pytest.raises(error):
        passes.bootstrap.load_pass_plugins()
    with pytest.raises(ge.GeError, match=f"ASCEND_GE_PY_PASS_PATH: {error.__name__}"):
        GeApi.ge_initialize({"ge.graphRunMode": "0"})
    assert names() == []


def test_a_package_installed_later_is_found_despite_the_cache(tmp_path):
    onnx.save(proto_of("(float[2, 2] x) => (float[2, 2] y) { y = Neg(x) }"), tmp_path / "m.onnx")
    command = [sys.executable, "-c", "import ge; ge.compile('m.onnx')"]
    subprocess.run(command, cwd=tmp_path, check=True)
    (tmp_path / "plugged.py").write_text(PLUGIN.format(name="Installed"))
    (info := tmp_path / "plugged-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugged\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[ge.passes.plugins]\nplugged = plugged\n")
    assert "the pass 'Installed' failed" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr


def test_a_session_keeps_its_plugins_and_its_variables(tmp_path, monkeypatch):
    (tmp_path / "plugged.py").write_text(PLUGIN.format(name="Plugged").replace("False", "True"))
    monkeypatch.setenv("ASCEND_GE_PY_PASS_PATH", str(tmp_path))
    GeApi.ge_initialize({"ge.graphRunMode": "0"})
    monkeypatch.delenv("ASCEND_GE_PY_PASS_PATH")
    fuse(lambda a: Neg(a), lambda a: Abs(a), stage=LAST)
    session = Session()
    session.add_graph(
        0, graph_of(lambda x: AssignAdd(x.get_owner_builder().create_variable(0, "sum", X), Neg(x)), None)
    )
    for turns in (1, 2):
        np.testing.assert_allclose(session.run_graph(0, [X])[0].data, X + turns * abs(X), atol=1e-6)
    assert names() == ["Plugged", "Fuse"]
