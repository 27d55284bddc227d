"""The cases of programs/, with the libraries built from their sources under the sanitizers."""

import fcntl
import os
import re
import sys

import numpy as np
import onnx
import onnx.parser
import pytest

import ge
from c_api.toolchain import PROGRAMS, ROOT, STRICT, call, installed, run, symbols
from ge import offline_compile
from ge.es import GraphBuilder
from ge.es import all as es
from ge.graph import DataType, Graph
from gecore.frontends.air import writer
from gecore.frontends.air.schema import ModelDef

SOURCES = sorted(PROGRAMS.glob("*.cpp"))
CASES = {name for source in SOURCES for name in re.findall(r"^CASE\((\w+)\)", source.read_text(), re.MULTILINE)}
WITH_FILES = {"copy_air", "write_air", "bundles", "parsers"}


def build(folder):
    """Each language is one unit, since parsing the headers takes most of the time."""
    native = ROOT / "native"
    call(sys.executable, ROOT / "tools/write_c_interface.py", folder)
    flags = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-g1", "-pthread", "-D_GNU_SOURCE"]
    flags += [
        f"-I{each}" for each in (native / "include", native / "include/ge", folder / "include", folder / "source")
    ]
    library = [*native.glob("graph/*.cpp"), *native.glob("compiler/*.cpp")]
    for name, sources in (("library", library), ("cases", SOURCES)):
        (folder / f"{name}.cpp").write_text("".join(f'#include "{source}"\n' for source in sorted(sources)))
    in_c = [*native.glob("runtime/*.c"), *native.glob("acl/*.c"), native / "c_sec/securec.c", "source/es_operators.c"]
    call("cc", *flags, f"-I{native}/runtime", "-r", "-nostdlib", *in_c, "-o", "in_c.o", cwd=folder)
    call("c++", *flags, "-std=c++17", '-DGE_PYTHON_NAME="python3"', "-c", "library.cpp", cwd=folder)
    call("c++", *flags, *STRICT, "-std=c++17", "-c", "cases.cpp", cwd=folder)
    call("cc", *flags, *STRICT, "-std=c99", "-c", PROGRAMS / "builder.c", cwd=folder)
    for name in ("builder", "cases"):
        call("c++", *flags, f"{name}.o", "library.o", "in_c.o", "-ldl", "-o", name, cwd=folder)


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """Once for all of xdist's workers."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "sanitized"
    folder.mkdir(exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "cases").exists():
            build(folder)
    return folder


@pytest.fixture
def run_case(built, tmp_path):
    return lambda name: run(built / "cases", name, cwd=tmp_path, GE_PYTHON=sys.executable)


@pytest.mark.parametrize("name", sorted(CASES - WITH_FILES))
def test_case(run_case, name):
    run_case(name)


def test_the_builder_in_c(built, tmp_path):
    run(built / "builder", cwd=tmp_path)


def test_the_cases_call_every_function(built):
    """An inline method names a function only if it is used. The operators' functions have a test of their own."""
    libraries = [installed("--lib-dir") / f"lib{name}.so" for name in ("graph_base", "ascendcl", "c_sec")]
    exported = symbols("--dynamic", "--defined-only", *libraries)
    by_operators = {f"Es{path.name[3:-4]}" for path in (built / "include").glob("es_*_c.h")} | {"EsCallOperator"}
    assert exported - by_operators - symbols("--undefined-only", built / "cases.o", built / "builder.o") == set()


def test_bundles(run_case, tmp_path):
    members = []
    for operator in (es.Abs, es.Neg):
        builder = GraphBuilder()
        graph = builder.build_and_reset([operator(builder.create_input(0, shape=[2]))])
        members.append(offline_compile.GraphWithOptions(graph))
    offline_compile.bundle_save_model(str(tmp_path / "bundle"), offline_compile.bundle_build_model(members))
    run_case("bundles")


def test_parsers(run_case, tmp_path):
    w = np.random.default_rng(0).standard_normal((2, 300)).astype(np.float32)  # large enough for a frame of its own
    text = "m (float[n, 2] x) => (float[n, 300] y) { [product] p = MatMul(x, w) [last] y = Relu(p) }"
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {text}')
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    onnx.save(model, tmp_path / "model.onnx")
    dtype, numbers = "value { type: DT_FLOAT }", " ".join(f"float_val: {value}" for value in w.flat)
    (tmp_path / "model.pb").write_text(f"""
        node {{ name: "x" op: "Placeholder" attr {{ key: "dtype" {dtype} }}
                attr {{ key: "shape" value {{ shape {{ dim {{ size: -1 }} dim {{ size: 2 }} }} }} }} }}
        node {{ name: "w" op: "Const" attr {{ key: "dtype" {dtype} }} attr {{ key: "value" value {{ tensor {{
                dtype: DT_FLOAT tensor_shape {{ dim {{ size: 2 }} dim {{ size: 300 }} }} {numbers} }} }} }} }}
        node {{ name: "product" op: "MatMul" input: "x" input: "w" attr {{ key: "T" {dtype} }} }}
        node {{ name: "last" op: "Relu" input: "product" attr {{ key: "T" {dtype} }} }}""")
    run_case("parsers")

    x = np.float32([[1, 2], [-3, 4], [0.5, 0]])
    models = {name: ge.load(tmp_path / f"{name}.om") for name in ("from_file", "from_memory", "from_tensorflow", "cut")}
    cut, models["air"] = models.pop("cut"), ge.compile(tmp_path / "parsed.air")
    for each in models.values():
        np.testing.assert_allclose(each.run([x])[0], np.maximum(x @ w, 0), rtol=1e-5, atol=1e-5)
    assert models["from_file"].outputs[0].name == "last:0:y"
    assert cut.inputs[0].dtype == np.float16
    np.testing.assert_allclose(cut.run([x.astype(np.float16)])[0], x @ w, rtol=1e-5, atol=1e-5)


def loaded(path):
    graph = Graph()
    graph.load_from_air(path)
    return graph


def test_python_runs_a_file_from_cpp(run_case, tmp_path):
    run_case("write_air")
    model = ge.compile(tmp_path / "a $(name) 'with' spaces.air")
    assert [model.run([np.array(cond), np.float32([-1, 2])])[0].tolist() for cond in (True, False)] == [[1, -2], [0, 2]]


def rich_model():
    """Every kind of attribute and of edge, and fields that neither side knows."""
    branches = [GraphBuilder(name) for name in ("then", "else")]
    branches = [each.build_and_reset([es.Neg(each.create_input(0))]) for each in branches]
    builder = GraphBuilder("größe")
    x = builder.create_input(0, name="a:b", shape=[-1, 2]).set_origin_symbol_shape(["2 * n", "2"])
    weight = builder.create_const(np.arange(600, dtype=np.float32).reshape(2, 300))
    product = es.MatMul(x, weight, transpose_x2=False) * 0.1
    builder.add_control_dependency(product, [es.NoOp(builder), builder.create_variable(0, "v", np.int8([1]))])
    graph = builder.build_and_reset(es.If(builder.create_input(1), [product], 1, *branches))
    values = [-(2**63), 0.1, True, "é", DataType.DT_INT4, [1, -1], [0.5], [False], ["", "s"], [[1], [2, 3]]]
    for place, value in enumerate([*values, [DataType.DT_BOOL]]):
        graph.find_node_by_name("a:b").set_attr(f"a{place}", value)
        graph.find_node_by_name("a:b").set_output_attr(f"a{place}", 0, value)
        graph.set_attr(f"a{place}", value)
    model = ModelDef.FromString(graph.save_to_mem())
    model.name, model.version, model.attr["m"].s = "another", 3, b"m"
    node, unknown = model.graph[0].op[0], b"\xc8\x3e\x07"
    node.id, node.attr["func"].func.name, node.attr["none"].list.val_type = 5, "f", 3
    node.attr["rows"].list_list_float.list_list_f.add(list_f=[1.5])
    node.attr["bytes"].bt = b"\xff"
    node.attr["descs"].list.td.add(name="d")
    described = node.output_desc[0]
    described.name, described.size, described.device_type, described.dtype = "t", 8, "NPU", 40
    described.attr["shape_range"].list_list_int.list_list_i.add(list_i=[1, 8])
    described.attr["format_for_int"].i = 4 | 16 << 8
    node.input_desc[0].layout = "FUTURE"
    del node.input_desc[0].attr["format_for_int"]
    for message in (model, model.graph[0], node, described):
        message.MergeFromString(unknown)
    return model


def test_a_file_from_python_passes_through_cpp_without_loss(run_case, tmp_path):
    original = Graph()
    original.load_from_mem(rich_model().SerializeToString())
    original.save_to_air(tmp_path / "in.air")
    run_case("copy_air")
    before, after = (ModelDef.FromString((tmp_path / name).read_bytes()) for name in ("in.air", "out.air"))
    assert str(after) == str(before)
    assert loaded(tmp_path / "out.air").save_to_mem() == original.save_to_mem()


def test_weights_in_files_beside_the_graph(run_case, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "INLINE_LIMIT", 0)
    builder, weight = GraphBuilder(), np.arange(500, dtype=np.float32)
    builder.build_and_reset([builder.create_const(weight)]).save_to_air(tmp_path / "in.air")
    run_case("copy_air")
    (file,) = (tmp_path / "air_weight").iterdir()
    file.write_bytes(b"short")
    np.testing.assert_array_equal(ge.compile(tmp_path / "out.air").run([])[0], weight)
    with pytest.raises(AssertionError, match="it has 5 bytes, not 2000"):
        run_case("copy_air")
