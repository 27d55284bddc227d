"""A repeated compile of a file is answered from the cache's notes, and those are never stale."""

import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

import ge
from api.samples import WEIGHT, assert_dense, dense
from ge import _compilation, _extensions
from ge.es import GraphBuilder
from gecore import cache
from gecore.frontends.air import writer as air_writer


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(_extensions, "may_take_part", lambda: False)  # other tests have imported ge.passes
    return tmp_path / "cache"


@pytest.fixture
def reads(monkeypatch):
    """Gains an item whenever a source is parsed."""
    calls, read_source = [], _compilation.read_source
    monkeypatch.setattr(_compilation, "read_source", lambda *a, **k: calls.append(a) or read_source(*a, **k))
    return calls


@pytest.fixture
def path(tmp_path):
    onnx.save(dense(), path := tmp_path / "dense.onnx")
    return path


def test_a_repeat_imports_no_compiler(path):
    ge.compile(path, "x:1~8,64")
    ge.InferenceSession(path)
    script = "import ge, sys; assert ge.InferenceSession(sys.argv[1]).get_inputs()[0].shape == ['batch', 64]; "
    script += "print(ge.compile(sys.argv[1], 'x:1~8,64', threads=3).threads, *sys.modules)"
    threads, *modules = subprocess.check_output([sys.executable, "-c", script, path], text=True).split()
    assert threads == "3" and not {"llvmlite", "onnx", "google.protobuf", "gecore.ir"} & set(modules)


def test_the_content_counts_and_not_the_name(path, reads, tmp_path):
    for source in (path, shutil.copy(path, tmp_path / "copy"), path.read_bytes()):
        assert_dense(ge.compile(source), 2)
    assert len(reads) == 1


def test_every_argument_counts(path, reads):
    long = np.zeros((40, 64), np.float32)
    changed = long.copy()
    changed[20, 30] = 1
    variants = [{}, {"input_shape": {"x": (2, 64)}}, {"constants": {"x": long}}, {"constants": {"x": changed}}]
    for options in variants * 2:
        model = ge.compile(path, **options)
    assert len(reads) == len(variants)
    np.testing.assert_allclose(model.run({})[0][20], np.maximum(WEIGHT[30], 0))
    with pytest.raises(ge.GeError, match="reuse_memory"):
        ge.compile(path, reuse_memory=1)  # which equals True


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("large", [False, True])
def test_a_write_that_leaves_all_times_alone_is_seen(external, large, reads, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_LARGE_FILE", 0 if large else 1 << 30)
    onnx.save(dense(), path := tmp_path / "dense.onnx", save_as_external_data=external, location="weights")
    data = np.memmap(tmp_path / "weights" if external else path, np.uint8)
    start = data.tobytes().index(WEIGHT.tobytes())
    # Only the first write to a mapped page stamps the file.
    for weight in (WEIGHT, -WEIGHT, -WEIGHT):
        data[start : start + WEIGHT.nbytes] = weight.reshape(-1).view(np.uint8)
        assert_dense(ge.compile(path), 2, weight)
    assert len(reads) == 2


def test_the_same_file_beside_other_weights_is_another_model(tmp_path):
    for name, weight in (("a", WEIGHT), ("b", -WEIGHT)):
        (tmp_path / name).mkdir()
        onnx.save(dense(weight), tmp_path / name / "dense.onnx", save_as_external_data=True, location="weights")
        assert_dense(ge.compile(tmp_path / name / "dense.onnx"), 2, weight)
    (tmp_path / "b" / "weights").unlink()
    for source in (tmp_path / "b" / "dense.onnx", (tmp_path / "b" / "dense.onnx").read_bytes()):
        with pytest.raises(ge.GeError, match="external"):
            ge.compile(source)


def test_an_air_is_recalled_and_its_weight_files_count(reads, tmp_path, monkeypatch):
    monkeypatch.setattr(air_writer, "INLINE_LIMIT", 0)
    monkeypatch.setattr(air_writer, "_SMALLEST_FILE", 0)
    builder = GraphBuilder("g")
    x = builder.create_input(0, shape=[2])
    builder.build_and_reset([x + builder.create_const_float([1.0, 2.0], shape=[2])]).save_to_air(
        str(tmp_path / "g.air")
    )
    [file] = (tmp_path / "air_weight").iterdir()
    for weight in ([1, 2], [1, 2], [3, 4]):
        file.write_bytes(np.float32(weight).tobytes())
        assert ge.compile(tmp_path / "g.air").run([[0, 0]])[0].tolist() == weight
    assert len(reads) == 2


def test_a_file_that_changes_during_the_compile_is_not_remembered(path, monkeypatch):
    def replace_and_read(*arguments, **keywords):
        onnx.save(dense(-WEIGHT), path)
        return read_source(*arguments, **keywords)

    read_source = _compilation.read_source
    with monkeypatch.context() as patch:
        patch.setattr(_compilation, "read_source", replace_and_read)
        assert_dense(ge.compile(path), 2, -WEIGHT)
    onnx.save(dense(), path)
    assert_dense(ge.compile(path), 2)


def test_a_path_that_climbs_out_of_a_link_names_the_file_that_it_opens(path, tmp_path):
    (tmp_path / "releases" / "2").mkdir(parents=True)
    (tmp_path / "current").symlink_to("releases/2")
    onnx.save(dense(-WEIGHT), tmp_path / "releases" / path.name)
    climbing = tmp_path / "current" / ".." / path.name
    assert_dense(ge.InferenceSession(climbing).model, 2, -WEIGHT)
    assert_dense(ge.compile(climbing), 2, -WEIGHT)
    assert_dense(ge.compile(path), 2)


@pytest.mark.parametrize("has_passes", [False, True])
@pytest.mark.parametrize("linked", [".", "data", "data/weights"])
def test_a_link_that_is_switched_during_the_compile_is_noticed(linked, has_passes, tmp_path, monkeypatch):
    """As when a new release is deployed: its files are older than the compile, and only its weights differ."""
    monkeypatch.setattr(_extensions, "may_take_part", lambda: has_passes)
    for name, weight in (("old", WEIGHT), ("new", -WEIGHT)):
        (tmp_path / name / "data").mkdir(parents=True)
        onnx.save(dense(weight), tmp_path / name / "dense.onnx", save_as_external_data=True, location="data/weights")
    shutil.copytree(tmp_path / "old", tmp_path / "current")
    link = tmp_path / "current" / linked
    home = tmp_path if linked == "." else tmp_path / "current"  # external data must stay inside the model's folder
    shutil.copytree(tmp_path / "new", home / "next")
    link.symlink_to(link.rename(home / "previous"))

    def compile_and_switch(*arguments):
        image = compile_gears(*arguments)
        link.unlink()
        link.symlink_to(home / "next" / linked)
        return image

    compile_gears = _compilation._compile
    with monkeypatch.context() as patch:
        patch.setattr(_compilation, "_compile", compile_and_switch)
        assert_dense(ge.compile(tmp_path / "current" / "dense.onnx"), 2)
    assert not list((tmp_path / "cache").rglob("*.om"))
    assert_dense(ge.compile(tmp_path / "new" / "dense.onnx"), 2, -WEIGHT)


def test_users_passes_rule_the_notes_out(path, reads, monkeypatch):
    ge.compile(path)
    monkeypatch.setattr(_extensions, "may_take_part", lambda: True)
    ge.compile(path)
    assert len(reads) == 2


@pytest.mark.parametrize("suffix", [".om", ".note"])
@pytest.mark.parametrize("damage", ["empty", "changed", "gone", "pipe", "folder"])
def test_damage_only_costs_time(suffix, damage, path, folder):
    ge.compile(path)
    [file] = folder.glob(f"*{suffix}")
    data = file.read_bytes()
    file.unlink()
    if damage in ("empty", "changed"):
        file.write_bytes(b"" if damage == "empty" else data[:-9] + b"0" + data[-8:])
    elif damage != "gone":
        (os.mkfifo if damage == "pipe" else os.mkdir)(file)
    for _ in range(2):
        assert_dense(ge.compile(path), 2)


def test_a_read_only_cache_serves_what_it_has(path, reads, monkeypatch):
    def refuse(*arguments, **keywords):
        raise OSError(30, "Read-only file system")

    ge.compile(path)
    for name in ("utime", "replace", "makedirs", "unlink"):  # modes would not stop root
        monkeypatch.setattr(os, name, refuse)
    assert_dense(ge.compile(path), 2)
    assert_dense(ge.compile(path, "x:2,64"), 2)
    assert len(reads) == 2


def test_the_size_is_a_setting(path, folder, monkeypatch):
    monkeypatch.setenv("GE_CACHE_SIZE", " 60 KiB")
    for batch in (1, 2, 3):
        ge.compile(path, {"x": (batch, 64)})
        assert 0 < sum(file.stat().st_size for file in folder.iterdir()) <= 60 << 10
    monkeypatch.setenv("GE_CACHE_SIZE", "plenty")
    with pytest.raises(ge.GeError, match="GE_CACHE_SIZE"):
        ge.compile(path)
