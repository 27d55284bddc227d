"""The three forms of a custom operator, from the builder and from ONNX, against NumPy."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from google.protobuf import text_format

import ge
from extensions import assert_runs, fuse, graph_of, private_model
from ge import custom_op, offline_compile
from ge.custom_op import DType, ops
from ge.es.all import BroadcastTo, ConcatD, If, Neg, ReduceMax, Relu, Transpose
from ge.graph import Graph
from gecore.frontends.onnx import read_model, to_graph
from gecore.frontends.tensorflow.schema import GraphDef
from gecore.ops.reference import interpret
from onnx_text import floats

EXAMPLES = Path(__file__).parents[2] / "examples" / "extending"
FORMS = ["expansion", "kernel", "host"]
X = floats(3, 5)
MODEL = """(float[n, 6] x) => (float[n, 5] y) {
    a = MatMul(x, w)
    b = com.example.Snake <alpha = 0.5> (a)
    y = Relu(b) }"""


def snake(x, alpha=1.0):
    return x + np.sin(alpha * x) ** 2 / alpha


def declare_snake(form):
    return runpy.run_path(str(EXAMPLES / f"snake_{form}.py"))["Snake"]


@pytest.mark.parametrize("form", FORMS)
def test_an_onnx_operator_of_a_private_domain_runs(form, tmp_path):
    proto = private_model(MODEL, w=(w := floats(6, 5)))
    with pytest.raises(ge.GeError, match=r"com\.example::Snake"):
        ge.compile(proto)
    declared = declare_snake(form)
    ge.compile(proto, debug=ge.DebugOptions(verify=True, poison=True)).save(tmp_path / "m.om")
    model = ge.load(tmp_path / "m.om", threads=2)
    for x in (floats(1, 6), floats(0, 6), floats(9001, 6)):
        np.testing.assert_allclose(model.run([x]), [snake(x @ w, 0.5).clip(0)], atol=1e-5)
    np.testing.assert_allclose(interpret(to_graph(read_model(proto)), {"x": x}), model.run([x]), atol=1e-5)
    assert model.summary.host_operators == ["Snake"] * (form == "host")
    assert ge.compile(proto).summary.kernels == {"expansion": 1, "kernel": 3, "host": 2}[form]
    declared.unregister()
    with pytest.raises(ge.GeError, match=r"com\.example::Snake"):
        ge.compile(proto)


@pytest.mark.parametrize("form", FORMS)
def test_the_builder_air_and_passes_take_it(form):
    declared, copy = declare_snake(form), Graph()
    copy.load_from_mem(graph_of(lambda x: Neg(declared(x, alpha=2)), [3, 5]).save_to_mem())
    assert_runs(copy, [X], [-snake(X, 2)])
    fuse(lambda a: Relu(a), lambda a: declared(a, alpha=3.0))
    assert_runs(private_model(MODEL, w=np.eye(6, 5, dtype="f")), [x := floats(2, 6)], [snake(snake(x[:, :5], 0.5), 3)])


def test_a_host_operator_is_found_by_a_fresh_process(tmp_path):
    declare_snake("host")
    ge.compile(private_model(MODEL, w=np.ones((6, 5), "f"))).save(tmp_path / "m.om")
    command = [sys.executable, "-c", "import ge, numpy; print(ge.load('m.om').run([numpy.ones((1, 6), 'f')])[0][0, 0])"]
    found = {"ASCEND_CUSTOM_OPP_PATH": str(EXAMPLES / "snake_host.py")}
    printed = subprocess.check_output(command, cwd=tmp_path, env=os.environ | found)
    assert float(printed) == pytest.approx(snake(6, 0.5))


def test_a_new_declaration_is_never_answered_from_the_cache(tmp_path):
    onnx.save(private_model("(float[3, 5] x) => (float[3, 5] y) { y = com.example.Scale(x) }"), tmp_path / "m.onnx")
    for factor in (2, 3):
        custom_op.expansion(lambda x: x * factor, name="Scale")  # noqa: B023
        assert_runs(tmp_path / "m.onnx", [X], [X * factor])


def test_an_alias_wins_over_the_models_own_function():
    proto = private_model("""(float[3, 5] x) => (float[3, 5] y) { y = com.example.Gelu(x) }
        <domain: "com.example", opset_import: ["": 18]> Gelu (x) => (y) { y = Neg(x) }""")
    assert_runs(proto, [X], [-X])
    custom_op.expansion(lambda x: ops.Abs(x), name="Mine", onnx="com.example::Gelu")
    assert_runs(proto, [X], [abs(X)])


@pytest.mark.parametrize("form", ["expansion", "host"])
def test_every_kind_of_port_and_attribute(form):
    def Mix(x, skip=None, *more, table: np.ndarray, axes=(0,), keep=False, mode="sum", to=np.float32):
        assert (skip, axes, keep, mode) == (None, (1,), True, "mean")
        if form == "host":
            return (x * more[0] + more[1] * table).mean(axes, keepdims=keep), np.array(len(x), to)
        count = ops.Cast(x.shape[0], dst_type=to)
        return ops.ReduceMean(ops.Add(x * more[0], ops.Mul(more[1], table)), axes, keep_dims=keep), count

    infer = {"infer": lambda x, *_, to: [(x.dtype, (x.shape[0], 1)), (to, ())]} if form == "host" else {}
    getattr(custom_op, form)(Mix, outputs="y count", **infer)
    proto = private_model("""(float[n, 5] x) => (float[n, 1] y, int32 count) {
        y, count = com.example.Mix <table = float[5] {1, 2, 3, 4, 5}, axes = [1], keep = 1, mode = "mean", to = 6>
            (x, "", x, x) }""")
    model = assert_runs(proto, [X], [(X * X + X * np.arange(1, 6)).mean(1, keepdims=True), 3])
    assert model.outputs[1].dtype == np.int32


def test_a_host_operator_may_decide_sizes():
    positives = custom_op.host(lambda x: x[x > 0], name="Positives", infer=lambda x: (x.dtype, [None]))
    assert_runs(graph_of(lambda x: positives(x) * 2, [3, 5]), [X], [X[X > 0] * 2])


@pytest.mark.parametrize("target", ["native", "x86-64-v2", "aarch64"])
def test_a_kernel_with_rows_sums_and_two_results(target):
    centre = runpy.run_path(str(EXAMPLES / "centre_kernel.py"))["Centre"]
    graph = graph_of(lambda x: [(both := centre(x)).y, both.mean], [-1, -1])
    model = ge.compile(graph, target=target)
    if model.architecture == os.uname().machine:
        for x in (X, floats(700, 33)):
            y, mean = model.run([x])
            np.testing.assert_allclose(y, x - x.mean(1, keepdims=True), atol=1e-6)
            np.testing.assert_allclose(mean, x.mean(1), atol=1e-6)
    assert model.summary.kernels == 1


def test_a_kernel_gets_dense_tensors_wherever_they_lie():
    declared = declare_snake("kernel")

    def everywhere(x):
        part, repeated = Neg(x), BroadcastTo(x.get_owner_builder().create_const_float(range(1, 6)), [3, 5])
        joined = ConcatD([part, declared(x)], concat_dim=1, N=2)
        branches = graph_of(declared, None, name="a"), graph_of(Neg, None, name="b")
        [inside] = If(ReduceMax(x, [0, 1]), [part], 1, *branches)
        return joined, declared(part), declared(Transpose(x, [1, 0])), declared(repeated), inside

    expected = [np.hstack([-X, snake(X)]), snake(-X), snake(X.T), snake(np.tile(np.arange(1, 6), (3, 1))), snake(-X)]
    assert_runs(graph_of(everywhere, [3, 5]), [X], expected, debug=ge.DebugOptions(verify=True, poison=True))


def test_precision_modes_leave_a_kernels_operands_alone(tmp_path):
    graph = graph_of(declare_snake("kernel"), [3, 5])
    offline_compile.save_model(
        f"{tmp_path}/m", offline_compile.build_model(graph, {"ge.exec.precision_mode": "force_fp16"})
    )
    np.testing.assert_allclose(ge.load(tmp_path / "m.om").run([X]), [snake(X)], atol=1e-6)


def leaks_a_value(k, x):
    with k.vectors(x.size) as span:
        last = x.load(span.start)
    k.outputs[0].store(0, last)


def shares_twice(k, x):
    with k.parallel(2), k.parallel(2):
        pass


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (
            lambda: custom_op.expansion(lambda x: 1 / 0, name="Odd"),
            r"ZeroDivisionError.*test_custom_operators.py, line",
        ),
        (lambda: custom_op.expansion(lambda x: None, name="Odd"), "must return 1 Value"),
        (lambda: custom_op.expansion(lambda x: ops.Odd(x), name="Odd"), "RecursionError"),
        (lambda: custom_op.expansion(lambda x: ops.Rellu(x), name="Odd"), "did you mean 'Relu'"),
        (lambda: custom_op.expansion(lambda x, y: x, name="Odd"), "needs the input 'y'"),
        (lambda: custom_op.host(lambda x: x, name="Odd", infer=lambda x: 3), "infer must give"),
        (lambda: custom_op.host(lambda x: x[0], name="Odd"), r"must have shape \[3, 5\]"),
        (lambda: custom_op.kernel(lambda k, x: x.store(0, 1), name="Odd"), "cannot write to an input"),
        (lambda: custom_op.kernel(lambda k, x: k.outputs[0].store(0, k.const(1, DType.I32)), name="Odd"), "cast"),
        (lambda: custom_op.kernel(leaks_a_value, name="Odd"), "no valid code"),
        (lambda: custom_op.kernel(shares_twice, name="Odd"), "only one parallel loop"),
    ],
)
def test_a_faulty_operator_is_named_with_its_node(declare, message):
    declare()
    with pytest.raises(ge.GeError, match=rf"(?s)^node 'here' \(Odd\): .*(?:{message})"):
        ge.compile(private_model("(float[n, 5] x) => (float[n, 5] y) { [here] y = com.example.Odd(x) }")).run([X])


@pytest.mark.parametrize(
    ("attribute", "message"), [("alfa = 1.0", "did you mean 'alpha'"), ('alpha = "1"', "must be float")]
)
def test_a_node_that_does_not_fit_the_declaration_is_refused(attribute, message):
    declare_snake("expansion")
    with pytest.raises(ge.GeError, match=message):
        ge.compile(private_model(MODEL.replace("alpha = 0.5", attribute), w=floats(6, 5)))


@pytest.mark.parametrize(
    ("function", "name", "message"),
    [
        (lambda x: x, "Relu", "built-in"),
        (lambda x: x, None, "identifier"),
        (lambda x, alpha=1.0: x, "A", "after a"),
        (lambda x, *, alpha: x, "A", "needs an annotation"),
    ],
)
def test_a_bad_declaration_is_refused(function, name, message):
    with pytest.raises((TypeError, ValueError), match=message):
        custom_op.expansion(function, name=name)


@pytest.mark.parametrize("form", FORMS)
def test_a_pytorch_operator_runs(form):
    torch = pytest.importorskip("torch")
    declare_snake(form)
    with torch.library._scoped_library("ge_tests", "FRAGMENT") as library:
        library.define("Snake(Tensor x, float alpha) -> Tensor")
        library.impl("Snake", lambda x, alpha: torch.empty_like(x), "Meta")

        class Net(torch.nn.Module):
            def forward(self, x):
                return -torch.ops.ge_tests.Snake(x, 0.5)

        assert_runs(torch.export.export(Net(), (torch.tensor(X),)), [X], [-snake(X, 0.5)])


@pytest.mark.parametrize("form", FORMS)
def test_a_tensorflow_operator_runs(form):
    declare_snake(form)
    text = """node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
        node { name: "y" op: "Snake" input: "x"
               attr { key: "T" value { type: DT_FLOAT } } attr { key: "alpha" value { f: 0.5 } } }"""
    graph = text_format.Parse(text, GraphDef()).SerializeToString()
    assert_runs(graph, [X], [snake(X, 0.5)], input_shape="x:3,5")
