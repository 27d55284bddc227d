"""Compiling leaves no page of a model's external data in the process's memory."""

import re
from pathlib import Path

import numpy as np
import onnx

from compiling import NATIVE
from gecore.compiler import compile_graphs
from gecore.ir.mapped import release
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
