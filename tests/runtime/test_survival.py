"""A model in long service: copied to other processes, stopped midway, and written to a disk that fails."""

import copy
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from platform import machine

import numpy as np
import pytest

import ge
from api.samples import model_of
from gecore.runtime.model import open_for_inspection

STORED = Path(__file__).parent / "stored" / "format_1"
X = np.zeros((1, 4), np.float32)


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_a_pickle_holds_the_whole_model(add, protocol, tmp_path):
    add.save(path := tmp_path / "add.om")
    model = ge.load(path, threads=3)
    model.run_async(X).result()
    data = pickle.dumps(model, protocol)
    path.unlink()
    for twin in (pickle.loads(data), copy.deepcopy(model), pickle.loads(pickle.dumps(pickle.loads(data)))):
        assert (twin.inputs, twin.info, twin.threads) == (model.inputs, model.info, 3)
        assert twin.run_async(X).result()[0].tolist() == [[1, 2, 3, 4]]


def test_a_model_goes_to_a_new_process_and_its_errors_come_back(add):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(add.run, X).result()[0].tolist() == [[1, 2, 3, 4]]
        with pytest.raises(ge.GeError, match="has rank 1"):
            pool.submit(add.run, X[0]).result()


def test_a_copy_has_a_state_of_its_own_and_may_be_for_another_machine():
    model, feeds = ge.load(STORED / f"open.{machine()}.om"), {"ids": [1], "turns": 0}
    model.run(feeds)
    assert not copy.copy(model).run(feeds)[1].any() and model.run(feeds)[1].any()
    for path in STORED.glob("open.*.om"):
        assert pickle.loads(pickle.dumps(open_for_inspection(path))).architecture == path.suffixes[0][1:]


@pytest.fixture(scope="module")
def long_model():
    """No loop, and a state that counts the runs. At 3,000 rows it takes many ticks of the runtime's clock."""
    products = " ".join(f"x{i + 1} = MatMul(x{i}, w)" for i in range(100))
    text = f"(float[n, 256] x0, float[1] count) => (float[n, 256] x100, float[1] next, float[1] runs) {{ {products}"
    text += " next = Add(count, one) runs = Identity(count) }"
    weights = {"w": np.eye(256, dtype=np.float32)[::-1], "one": np.float32([1])}
    return ge.compile(model_of(text, **weights), state={"next": "count"})


def test_a_timeout_or_ctrl_c_stops_a_model_without_loops_and_leaves_its_state(long_model):
    x = np.random.default_rng(0).random((30_000, 256), np.float32)
    with pytest.raises(ge.GeError, match="timeout"):
        long_model.run(x, timeout=0.001)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)
            long_model.run(x)
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    y, runs = long_model.run(x[:3], timeout=np.float32(600))
    np.testing.assert_array_equal(y, x[:3])
    assert runs == 0


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), "1", [1]])
def test_a_bad_timeout_is_refused(add, timeout):
    with pytest.raises(ge.GeError, match="timeout must be"):
        add.run(X, timeout)


def test_the_interpreter_exits_while_daemons_are_in_endless_loops(run_script):
    script = """
        import sys, threading, time
        import ge

        for _ in range(2):  # one runs, and the other waits for the state
            model = ge.load(sys.argv[1]) if _ == 0 else model
            threading.Thread(target=model.run, args=({"ids": [0], "turns": 2**62},), daemon=True).start()
        del model
        time.sleep(0.1)
        print("done")
    """
    assert run_script(script, STORED / f"open.{machine()}.om") == "done"


def test_a_kill_in_mid_write_loses_nothing(tmp_path):
    (path := tmp_path / "model.om").write_bytes(b"old")
    script = """if True:
        import os, sys
        from gecore.runtime.files import replace_atomically
        with replace_atomically(sys.argv[1]) as file:
            file.write(bytes(1 << 20))
            os.kill(os.getpid(), 9)
    """
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL
    assert path.read_bytes() == b"old"
    try:
        os.close(os.open(tmp_path, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        return  # this file system has no nameless files, so one with a name is left
    assert os.listdir(tmp_path) == ["model.om"]


def test_with_no_room_for_files_a_model_compiles_and_runs_and_only_saving_fails(run_script, tmp_path):
    (tmp_path / "model.om").write_bytes(b"old")
    script = """
        import pickle, resource, sys
        import numpy as np
        import ge

        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        model = pickle.loads(pickle.dumps(ge.compile(sys.argv[1])))
        print(model.run(np.zeros((2, 8), np.float32))[0].shape)
        try:
            model.save(sys.argv[2] + "/model.om")
        except ge.GeError as error:
            print(str(error).split(": ")[-1])
    """
    environment = os.environ | {"GE_CACHE_DIR": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
    assert run_script(script, STORED / "dense.air", tmp_path, env=environment) == "(2, 12)\nFile too large"
    assert [path.read_bytes() for path in tmp_path.glob("*.om")] == [b"old"]
    assert not list(tmp_path.glob(".*"))


def test_saving_keeps_the_mode_of_a_file_and_a_link_to_it(add, tmp_path):
    (real := tmp_path / "real.om").write_bytes(b"old")
    real.chmod(0o600)
    (link := tmp_path / "link.om").symlink_to(real)
    add.save(link)
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o600
    assert ge.load(real).run(X)[0].tolist() == [[1, 2, 3, 4]]
    for bad in (None, 3, "a\0b"):
        with pytest.raises(ge.GeError, match="not a path"):
            add.save(bad)
