"""ge.compile's sources and options, and ge.load."""

import importlib.metadata
import inspect
import platform
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest

import ge
from api.samples import WEIGHT, addition, assert_adds, assert_dense, dense, floats, model_of, reduction
from compiling import BASELINE


def test_the_version_is_the_distributions():
    assert ge.__version__ == importlib.metadata.version("graph-engine")


def test_options_keep_their_places():
    expected = "source input_shape dynamic_dims outputs constants precision target streams reuse_memory cache"
    assert " ".join(inspect.signature(ge.compile).parameters).startswith(expected)


@pytest.mark.parametrize("form", [str, lambda path: path, lambda path: path.read_bytes(), onnx.load])
def test_each_kind_of_source_compiles(form, tmp_path):
    onnx.save(dense(), path := tmp_path / "dense model.onnx")
    assert_dense(ge.compile(form(path)), 3)


def test_a_saved_model_loads_and_describes_itself(tmp_path):
    compiled = ge.compile(dense(), "x:1~8,64")
    compiled.save(tmp_path / "dense.om")
    model = ge.load(tmp_path / "dense.om", threads=1)
    assert_dense(model, 5)
    assert model.inputs == [ge.TensorSpec("x", np.dtype("float32"), ("batch", 64), ((1, 8), (64, 64)))]
    assert [(spec.name, spec.shape) for spec in model.outputs] == [("y", ("batch", 96))]
    assert isinstance(model, ge.Model) and isinstance(model.summary, ge.Summary)
    assert model.summary == compiled.summary
    assert (model.summary.operators, model.summary.kernels, model.threads) == (2, 1, 1)


def test_an_om_is_sent_to_load(tmp_path):
    ge.compile(dense()).save(path := tmp_path / "named wrongly.onnx")
    for source in (path, path.read_bytes()):
        with pytest.raises(ge.GeError, match=r"already compiled.*ge\.load"):
            ge.compile(source)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "cannot compile a NoneType: give an ONNX model"),
        (onnx.GraphProto(), "cannot compile a .*GraphProto"),
        ("absent.onnx", "'absent.onnx' does not exist"),
        ("a\0b", "null character"),
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1", "git-LFS pointer"),
    ],
)
def test_other_sources_are_refused(source, message):
    with pytest.raises(ge.GeError, match=message):
        ge.compile(source)


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("input_shape", (1, 64), "input_shape must be a dict"),
        ("dynamic_dims", 4, "dynamic_dims must be like"),
        ("outputs", 3, "outputs must list"),
        ("outputs", [], "outputs must list"),
        ("outputs", ["y", None], "outputs must list"),
        ("outputs", ["absent"], "'absent'"),
        ("constants", [1], "constants must be a dict"),
        ("constants", {"x": [[1], [1, 2]]}, "'x' is not an array"),
        ("constants", {"x": "one"}, "'x' must hold numbers"),
        ("constants", {"z": 1}, "names 'z', but the model's inputs are 'x'"),
        ("precision", "fp8", "precision must be None"),
        ("precision", "fp16", "is for the target"),
        ("precision", np.zeros(2), "precision must be None"),
        ("target", None, "target must be a name"),
        ("target", "riscv", "choose one of native"),
        ("target", "cuda,native", "has one target"),
        ("target", "cuda:hopper", "choose one of cuda:sm_80"),
        ("streams", 0, "streams must be"),
        ("streams", True, "streams must be"),
        ("streams", "2", "streams must be"),
        ("reuse_memory", "false", "reuse_memory must be True or False"),
        ("cache", None, "cache must be True or False"),
    ],
)
def test_a_bad_option_is_refused(option, value, message):
    with pytest.raises(ge.GeError, match=message):
        ge.compile(dense(), **{option: value})


def test_bf16_warns_at_the_call_where_the_target_cannot_multiply_it():
    with pytest.warns(UserWarning, match="no effect") as caught:
        model, _ = (ge.compile(dense().SerializeToString(), precision="bf16", target=BASELINE) for _ in range(2))
    assert [warning.filename for warning in caught] == [__file__] * 2  # the cache's answer warns too
    assert_dense(model, 2, WEIGHT.astype(ml_dtypes.bfloat16).astype(np.float32))


@pytest.mark.filterwarnings("error")
def test_a_compile_is_silent_off_a_terminal(capfd):
    assert ge.compile(dense(), streams=1, cache=False).summary.streams == 1
    assert capfd.readouterr() == ("", "")


def test_outputs_can_be_any_tensors():
    model, x = ge.compile(dense(), outputs=["y", "product"]), floats(2, 64)
    assert [spec.name for spec in model.outputs] == ["y", "product"]
    np.testing.assert_allclose(model.run([x])[1], x @ WEIGHT, atol=1e-5)


def test_an_input_that_decides_an_axis_is_asked_for_as_a_constant():
    with pytest.raises(ge.GeError, match="'axes': pass its value in `constants=`"):
        ge.compile(reduction())
    model, x = ge.compile(reduction(), constants={"axes": [1]}), floats(2, 3)
    assert [spec.name for spec in model.inputs] == ["x"]
    np.testing.assert_allclose(model.run([x])[0], x.sum(1), atol=1e-6)


def test_reuse_saves_memory_and_changes_no_answer():
    steps = " ".join(f"t{i + 1} = MatMul(t{i}, w)" for i in range(6))
    chain = model_of(f"(float[32, 64] t0) => (float[32, 64] t6) {{ {steps} }}", w=WEIGHT[:, :64].copy())
    shared, apart = ge.compile(chain), ge.compile(chain, reuse_memory=False)
    assert shared.summary.arena_bytes < apart.summary.arena_bytes == apart.summary.unshared_bytes
    np.testing.assert_array_equal(shared.run([floats(32, 64)]), apart.run([floats(32, 64)]))


def test_a_model_for_another_processor_saves_but_does_not_run(tmp_path):
    model = ge.compile(dense(), target="x86-64-v3" if platform.machine() == "aarch64" else "aarch64")
    model.save(tmp_path / "foreign.om")
    with pytest.raises(ge.GeError, match=model.architecture):
        model.run([floats(1, 64)])
    with pytest.raises(ge.GeError, match=model.architecture):
        ge.load(tmp_path / "foreign.om")


def test_threads_can_compile_at_once():
    with ThreadPoolExecutor(4) as pool:
        models = list(pool.map(lambda size: ge.compile(addition(), {"a": (size, 3)}, cache=False), range(1, 9)))
    for size, model in enumerate(models, 1):
        assert_adds(model, size, 3)


def test_debug_options_reach_the_compiler_past_the_cache():
    fused, passes = ge.compile(dense()).summary.kernels, []
    debug = ge.DebugOptions(disabled={"fusion"}, poison=True, dump=lambda name, graph: passes.append(name))
    model = ge.compile(dense(), debug=debug)
    assert_dense(model, 3)
    assert model.summary.kernels > fused
    assert "simplify" in passes
    with pytest.raises(ge.GeError, match=r"nothing called \['fuse'\].*fusion"):
        ge.compile(dense(), debug=ge.DebugOptions(disabled={"fuse"}))
