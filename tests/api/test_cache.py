"""The cache of compiled models is never stale, stays bounded, and never fails a compile."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import ge
from api.samples import WEIGHT, addition, assert_adds, assert_dense, dense
from ge import _compilation
from gecore import cache


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(folder, monkeypatch):
    """Gains an item whenever the compiler runs."""
    calls, compile_graphs = [], _compilation.compile_graphs

    def counted(*args, **kwargs):
        calls.append(args)
        return compile_graphs(*args, **kwargs)

    monkeypatch.setattr(_compilation, "compile_graphs", counted)
    return calls


def test_a_repeat_is_not_compiled_however_it_is_spelled(compiles, tmp_path):
    onnx.save(dense(), tmp_path / "dense.onnx")
    ge.compile(dense(), "x:1~8,64").save(tmp_path / "first.om")
    repeat = ge.compile(tmp_path / "dense.onnx", {"x": [(1, 8), 64]})
    repeat.save(tmp_path / "second.om")
    assert len(compiles) == 1
    assert (tmp_path / "first.om").read_bytes() == (tmp_path / "second.om").read_bytes()
    assert_dense(repeat, 3)


def test_without_the_cache_nothing_is_read_or_written(compiles, folder):
    ge.compile(dense(), cache=False)
    assert not folder.exists()
    ge.compile(dense())
    ge.compile(dense(), cache=False)
    assert len(compiles) == 3


def test_every_option_is_part_of_the_key(compiles):
    long = np.zeros((40, 64), np.float32)
    changed = long.copy()
    changed[20, 30] = 1  # where the array's repr has an ellipsis
    variants = [
        {},
        {"input_shape": "x:1~8,64"},
        {"input_shape": "x:1~9,64"},
        {"input_shape": "x:-1,64", "dynamic_dims": "1;2"},
        {"input_shape": "x:-1,64", "dynamic_dims": "1;3"},
        {"outputs": ["product"]},
        {"constants": {"x": long}},
        {"constants": {"x": changed}},
        {"target": "x86-64-v2"},
        {"target": "aarch64"},
        {"reuse_memory": False},
        {"streams": 1},
    ]
    for options in variants * 2:
        ge.compile(dense(), **options)
    assert len(compiles) == len(variants)


@pytest.mark.parametrize("external", [False, True])
def test_a_changed_weight_is_seen_although_size_and_time_are_the_same(external, compiles, tmp_path):
    for weight in (WEIGHT, -WEIGHT, WEIGHT):
        (tmp_path / "weights").unlink(missing_ok=True)
        onnx.save(dense(weight), tmp_path / "dense.onnx", save_as_external_data=external, location="weights")
        for file in tmp_path.iterdir():
            os.utime(file, (0, 0))
        assert_dense(ge.compile(tmp_path / "dense.onnx"), 2, weight)
    assert len(compiles) == 2


def test_an_edited_compiler_has_other_keys(tmp_path, monkeypatch):
    copy = shutil.copytree(Path(cache.__file__).parent, tmp_path / "gecore")
    monkeypatch.setattr(cache, "__file__", str(copy / "cache.py"))
    monkeypatch.setattr(cache, "_compiler_fingerprint", cache._compiler_fingerprint.__wrapped__)
    before = cache.key_of("model")
    assert cache.key_of("model") == before
    with open(copy / "backends" / "cpu" / "target.py", "a") as source:
        source.write("\n")
    assert cache.key_of("model") != before


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:-1] + b"\x55"])
def test_a_damaged_entry_is_replaced(damage, compiles, folder):
    ge.compile(dense())
    [entry] = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert_dense(ge.compile(dense()), 2)
    assert_dense(ge.compile(dense()), 2)
    assert len(compiles) == 2


def test_a_cache_that_cannot_be_made_fails_nothing(folder):
    folder.write_text("a file in the folder's place")
    assert_dense(ge.compile(dense()), 2)


def test_a_full_disk_fails_nothing_and_leaves_nothing(folder, monkeypatch):
    def write_half(data, file):
        file.write(data[: len(data) // 2])
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("gecore.runtime.files.write_in_huge_pages", write_half)
    assert_dense(ge.compile(dense()), 2)
    assert list(folder.iterdir()) == []


def test_the_entry_used_longest_ago_goes_first(compiles, folder, monkeypatch):
    def compile_for(size):
        for entry in folder.glob("*.om"):  # a file system's clock may be too coarse to order these steps
            os.utime(entry, (0, entry.stat().st_mtime - 10))
        return ge.compile(addition("n", "n"), {"a": [size]})

    compile_for(64)
    [first] = folder.iterdir()
    monkeypatch.setattr(cache, "SIZE_LIMIT", int(2.5 * first.stat().st_size))
    (folder / "mine.om").write_bytes(bytes(cache.SIZE_LIMIT))
    evicted = compile_for(128)
    for size in (64, 192, 64):
        compile_for(size)
    assert len(compiles) == 3
    assert len(list(folder.iterdir())) == 3 and first.exists() and (folder / "mine.om").exists()
    assert_adds(evicted, 128)


def test_the_default_folder_follows_xdg(tmp_path, monkeypatch):
    monkeypatch.delenv("GE_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    ge.compile(dense())
    assert len(list(tmp_path.glob("graph-engine/*.om"))) == 1


def test_processes_can_share_the_cache(compiles, folder, tmp_path):
    onnx.save(dense(), path := tmp_path / "dense.onnx")
    command = [sys.executable, "-m", "ge", "run", path]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(3)]
    assert len({process.communicate()[0] for process in processes}) == 1
    assert [process.returncode for process in processes] == [0] * 3
    assert_dense(ge.compile(path), 2)
    assert len(list(folder.glob("*.om"))) == 1 and not compiles
