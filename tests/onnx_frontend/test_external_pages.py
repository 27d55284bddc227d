"""Compiling leaves no page of a model's external data in the process's memory."""

import gc
import re
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import ge
from compiling import NATIVE
from gecore.compiler import compile_graphs
from gecore.frontends.onnx import files, to_graph
from gecore.frontends.onnx.digest import external_files, read_with_digest
from gecore.ir import mapped
from gecore.ir.mapped import release
from gecore.ops.reference import interpret
from gecore.runtime.model import Model
from onnx_models import graph_of, model_of


def resident_kilobytes(path):
    (size,) = re.findall(
        rf"{re.escape(str(path))}\n.*?^Rss:\s*(\d+)", Path("/proc/self/smaps").read_text(), re.S | re.M
    )
    return int(size)


def test_written_weights_are_given_up(tmp_path):
    x, u, w = np.random.default_rng(0).standard_normal((3, 256, 256), np.float32)
    source = model_of("float[256, 256] x", "h = Gemm<transB=1>(x, u) y = Add(h, w)", u=u, w=w)
    onnx.save(source, tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    image = compile_graphs([graph_of(tmp_path / "model.onnx")], NATIVE)
    assert resident_kilobytes(tmp_path / "weights") > 0
    model = Model.from_image(image)
    assert resident_kilobytes(tmp_path / "weights") == 0
    np.testing.assert_allclose(model.run([x])[0], x @ u.T + w, atol=1e-4)


def test_changes_in_a_callers_own_map_are_kept(tmp_path):
    (tmp_path / "zeros").write_bytes(bytes(8192))
    array = np.memmap(tmp_path / "zeros", np.uint8, "c")
    array[:] = 1
    release(array[10:])
    assert array.all()


@pytest.fixture
def all_is_large(monkeypatch):
    monkeypatch.setattr(files, "_LARGE_FILE", 0)
    monkeypatch.setattr(mapped, "_KEPT_BYTES", 0)


def test_a_large_file_keeps_its_weights_to_itself(tmp_path, all_is_large):
    x, w = np.random.default_rng(0).standard_normal((2, 100, 100), np.float32)
    source = model_of("float[100, 100] x", "h = MatMul(x, w) y = Add(h, b)", w=w, b=w[0])
    onnx.save(source, path := tmp_path / "model.onnx")
    model, digest = read_with_digest(path)
    assert model.proto.ByteSize() < 1000 and not external_files(model)
    assert digest == read_with_digest(path.read_bytes())[1]
    np.testing.assert_allclose(ge.compile(path, cache=False).run([x])[0], x @ w + w[0], atol=1e-4)
    (tmp_path / "other").write_bytes(bytes(50000))
    path.rename(old := tmp_path / "old.onnx")
    (tmp_path / "other").rename(path)
    np.testing.assert_allclose(interpret(to_graph(model), {"x": x})[0], x @ w + w[0], atol=1e-4)
    old.rename(path)
    for size in (5, 300, 40100, path.stat().st_size - 1):
        (tmp_path / "cut.onnx").write_bytes(path.read_bytes()[:size])
        with pytest.raises(ge.GeError, match="cut short"):
            read_with_digest(tmp_path / "cut.onnx")


@pytest.mark.parametrize("folder", ["", "missing"])
def test_rewritten_weights_go_to_a_temporary_file_if_there_can_be_one(tmp_path, all_is_large, monkeypatch, folder):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / folder))
    x, w = np.random.default_rng(0).standard_normal((2, 300, 300), np.float32)
    body = "t = Transpose(w) c = Cast<to = 1>(t) h = MatMul(x, c) y = Mul(h, s)"
    image = compile_graphs([graph_of(model_of("float[300, 300] x", body, w=w.astype("f8"), s=w[0]))], NATIVE)
    assert (str(tmp_path) in Path("/proc/self/maps").read_text()) == (not folder)
    np.testing.assert_allclose(Model.from_image(image).run([x])[0], x @ w.T * w[0], atol=1e-3)
    del image
    gc.collect()
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()
