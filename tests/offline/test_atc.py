"""The atc command."""

import json
import platform
import subprocess
import sys
import sysconfig

import numpy as np
import onnx
import pytest

import ge
from api.samples import WEIGHT, addition, assert_adds, assert_dense, dense, floats, model_of
from gecore.runtime.model import open_for_inspection
from offline.harness import TAG, atc, compiled, try_to_compile

STARTED = "ATC start working now, please wait for a moment.\n"
SUCCEEDED = "...\nATC run success, welcome to the next use.\n"
FAILED = "...\nATC run failed, Please check the detail log, Try 'atc --help' for more information\n"

CHAIN = model_of(
    "(float[2, 64] x) => (float[] y) { [mm] p = MatMul(x, w) [act] r = Relu(p) [neg] y = Neg(r) }", w=WEIGHT
)


def test_the_console_script_prints_ges_lines_and_warns_once(tmp_path):
    onnx.save(dense(), tmp_path / "dense.onnx")
    flags = [
        "--model",
        "dense.onnx",
        "-framework=5",
        "--output=out/m",
        "--input-shape=x:2,64",
        "--soc_version=Ascend310",
    ]
    command = [f"{sysconfig.get_path('scripts')}/atc", *flags]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, STARTED + SUCCEEDED)
    assert result.stderr == "WARNING: --soc_version=Ascend310 has no effect: it is for Ascend hardware\n"
    assert_dense(ge.load(tmp_path / "out/m.om"), 2)


def test_the_module_exits_with_255_and_names_the_nearest_flag():
    result = subprocess.run([sys.executable, "-m", "ge.pyatc", "--input_shap=x:1"], capture_output=True, text=True)
    assert result.returncode == 255
    assert result.stdout.startswith(STARTED + FAILED + "E10001: ")
    assert result.stderr == "ERROR: unknown flag '--input_shap': did you mean '--input_shape'?\n"


@pytest.mark.parametrize("flag", ["--help", "-h"])
def test_help(flag):
    result = atc(flag)
    assert result.status == 0 and "--dynamic_batch_size" in result.stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["model.onnx"], "expected a flag"),
        (["--log"], "'--log' needs a value"),
        (["--framework=0"], "Caffe models are not supported"),
        (["--weight=w.caffemodel"], "Caffe"),
        (["--framework=2"], "--framework cannot be '2'"),
        (["--framework=1"], "is not an .air model"),
        (["--framework="], "--framework is missing"),
        (["--output="], "--output is missing"),
        (["--output=folder/"], "must be a file's name"),
        (["--model=absent.onnx"], "'absent.onnx' does not exist"),
        (["--mode=7"], "Ascend"),
        (["--mode=30"], "Ascend"),
        (["--singleop=ops.json"], "single operators"),
        (["--auto_tune_mode=RL"], "nothing to tune"),
        (["--input_shape=x:2,,64"], "at character 5"),
        (["--input_shape=z:2,64"], "the model's inputs are 'x'"),
        (["--input_shape=x:2,65"], "node 'mm' (MatMul)"),
        (["--input_shape=x:2,-1", "--dynamic_dims=64;65"], 'in the gear "x:2,65"'),
        (["--out_nodes=act:1"], "did you mean 'act:0'?"),
        (["--out_nodes=act:0;r"], "listed twice"),
        (["--output_type=HIF8"], "--output_type=HIF8: the type must be one of FP32"),
        (["--output_type=act:0:FP16"], "add it to out_nodes"),
        (["--input_fp16_nodes=z"], "the model's inputs are 'x'"),
        (["--precision_mode=fp16"], "--precision_mode must be one of"),
        (["--precision_mode=force_fp16", "--precision_mode_v2=fp16"], "exclude each other"),
        (["--keep_dtype=absent.cfg"], "--keep_dtype=absent.cfg: cannot read the file"),
    ],
)
def test_a_failure_has_a_coded_message_and_writes_no_model(tmp_path, flags, message):
    result = try_to_compile(tmp_path, CHAIN, *flags)
    assert result.status == 255
    assert result.stdout.startswith(STARTED + FAILED + "E10001: ") and message in result.stdout
    assert not list(tmp_path.glob("*.om"))


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        (["--input_shape=a:2,3;b:2,3"], "m.om"),
        (["--input_shape=a:-1,3;b:-1,3", "--dynamic_batch_size=1,2,"], "m.om"),
        (["--input_shape=1~4,3;1~4,3"], f"m{TAG}.om"),
        (["--input_shape=a:9,9;b:9,9", "--input_shape_range=a:[1~4,3];b:[1~4,-1]"], f"m{TAG}.om"),
        ([], f"m{TAG}.om"),
    ],
)
def test_a_dynamic_model_is_named_after_its_host(tmp_path, flags, name):
    path = compiled(tmp_path, addition(), *flags)
    assert path.name == name
    assert_adds(ge.load(path), 2, 3)


def test_the_suffix_is_always_appended(tmp_path):
    assert compiled(tmp_path, dense(), f"--output={tmp_path}/m.om").name == f"m{TAG}.om.om"
    assert compiled(tmp_path, CHAIN, f"--output={tmp_path}/m.om").name == "m.om.om"


def test_another_host(tmp_path):
    other = "aarch64" if platform.machine() == "x86_64" else "x86_64"
    path = compiled(tmp_path, addition(), "--host_env_os=linux", f"--host_env_cpu={other}")
    assert (path.name, open_for_inspection(path).architecture) == (f"m_linux_{other}.om", other)


@pytest.mark.parametrize(
    ("flags", "outputs"),
    [
        ([], {"neg:0:y": "float32"}),
        (["--output_type=FP16"], {"neg:0:y": "float16"}),
        (["--output_type=neg:0:INT8"], {"neg:0:y": "int8"}),
        (["--out_nodes=r;p"], {"act:0:r": "float32", "mm:0:p": "float32"}),
        (["--out_nodes=act:0;mm:0", "--output_type=act:0:UINT8"], {"act:0": "uint8", "mm:0": "float32"}),
    ],
)
def test_choosing_outputs_and_their_types(tmp_path, flags, outputs):
    model, x = ge.load(compiled(tmp_path, CHAIN, *flags)), np.rint(floats(2, 64))
    assert {y.name: y.dtype.name for y in model.outputs} == outputs
    product = x @ WEIGHT
    expected = {"mm": product, "act": np.maximum(product, 0), "neg": -np.maximum(product, 0)}
    for (name, dtype), y in zip(outputs.items(), model.run([x])):
        np.testing.assert_allclose(y, expected[name.split(":")[0]].astype(dtype), rtol=1e-3, atol=1e-5)


def test_an_input_can_take_float16(tmp_path):
    model = ge.load(compiled(tmp_path, addition("3", "3"), "--input_fp16_nodes=b"))
    assert [x.dtype.name for x in model.inputs] == ["float32", "float16"]
    a, b = floats(3), floats(3).astype(np.float16)
    np.testing.assert_array_equal(model.run([a, b])[0], a + b, strict=True)


def test_switches_reach_the_compiler(tmp_path):
    def summary(*flags):
        model = ge.load(compiled(tmp_path, CHAIN, *flags))
        np.testing.assert_allclose(model.run([floats(2, 64)])[0], -np.maximum(floats(2, 64) @ WEIGHT, 0), atol=1e-5)
        return model.summary

    assert summary().kernels == summary("--oo_level=O1", "--optimization_switch=fusion:on").kernels == 1
    assert summary("--oo_level=O1", "--oo_constant_folding=false", "--oo_dead_code_elimination=false").kernels == 3


def test_raw_options_give_way_to_later_ones_and_to_flags(tmp_path):
    levels = {"graph": {"ge.outputDatatype": "FP16"}, "global": {"ge.outputDatatype": "INT8", "ge.novel": "1"}}
    (tmp_path / "raw.json").write_text(json.dumps({"compile options": levels}))
    raw, lenient = f"--raw_ge_options={tmp_path}/raw.json", "--raw_ge_options_ignore_unsupported=true"
    assert "unknown option 'ge.novel'" in try_to_compile(tmp_path, CHAIN, raw).stdout
    assert ge.load(compiled(tmp_path, CHAIN, raw, lenient)).outputs[0].dtype == np.float16
    assert ge.load(compiled(tmp_path, CHAIN, raw, lenient, "--output_type=UINT8")).outputs[0].dtype == np.uint8


def test_describing_a_model(tmp_path):
    result = try_to_compile(tmp_path, CHAIN, "--display_model_info=1", "--log=info")
    assert f"INFO: wrote {tmp_path}/m.om" in result.stderr
    assert "float32[2, 96]" in result.stdout
    assert atc("--mode=6", f"--om={tmp_path}/m.om").stdout == result.stdout
    assert atc("--mode=1", f"--om={tmp_path}/m.om", f"--json={tmp_path}/new/m.json").status == 0
    assert json.loads((tmp_path / "new/m.json").read_text())["outputs"][0]["shape"] == [2, 96]


@pytest.mark.parametrize("dump_mode", "01")
def test_a_source_model_as_json(tmp_path, dump_mode):
    onnx.save(CHAIN, tmp_path / "m.onnx")
    flags = [f"--om={tmp_path}/m.onnx", "--framework=5", f"--json={tmp_path}/m.json", f"--dump_mode={dump_mode}"]
    assert atc("--mode=1", *flags).status == 0
    document = json.loads((tmp_path / "m.json").read_text())
    assert [node["op_type"] for node in document["graph"]["node"]] == ["MatMul", "Relu", "Neg"]
    assert document["graph"]["initializer"] == [{"dims": ["64", "96"], "data_type": 1, "name": "w"}]
    assert document.get("shapes", {}).get("r") == ({"dtype": "float32", "shape": [2, 96]} if dump_mode == "1" else None)


@pytest.mark.parametrize(
    ("operator", "flags", "failed"),
    [("Neg", [], []), ("Novel", [], ["neg"]), ("Neg", ["--input_shape=x:2,65"], ["mm"])],
)
def test_checking_reports_on_each_node(tmp_path, monkeypatch, operator, flags, failed):
    monkeypatch.chdir(tmp_path)
    model = onnx.ModelProto.FromString(CHAIN.SerializeToString())
    model.graph.node[2].op_type = operator
    assert try_to_compile(tmp_path, model, "--mode=3", *flags).status == (255 if failed else 0)
    report = json.loads((tmp_path / "check_result.json").read_text())
    assert [node["name"] for node in report["op"] if node["result"] == "failed"] == failed
    assert (report["total"], report["fail"], report["result"]) == (3, len(failed), "failed" if failed else "success")
    assert not list(tmp_path.glob("*.om"))


def test_a_reshape_follows_a_new_batch_only_where_it_keeps_samples_apart(tmp_path):
    def reshaping(*sizes):
        return model_of("(float[1, 2, 3] x) => (float[] y) { [view] y = Reshape(x, s) }", s=np.int64(sizes))

    with pytest.warns(UserWarning, match="exported batch size, 1"):
        model = ge.compile(reshaping(1, 3, 2), "x:1~4,2,3", cache=False)
    np.testing.assert_array_equal(model.run([floats(4, 2, 3)])[0], floats(4, 2, 3).reshape(4, 3, 2))
    assert ge.compile(reshaping(1, -1), "x:4,2,3").outputs[0].shape == (1, 24)
    with pytest.raises(ge.GeError, match="node 'view'"):
        ge.compile(reshaping(3, 2), "x:4,2,3")
