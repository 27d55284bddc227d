"""`ge batch` on a real Ray, which each test starts for itself on the loopback interface."""

import contextlib
import os
import socket
import subprocess
import sys
import time

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ray.data.extensions import ArrowTensorArray

import ge
from gecore.batch import cluster
from onnx_text import floats, proto_of

ROWS, WIDTH = 40_000, 512
HEAD = """
import ray, sys
from gecore.batch import cluster
with cluster.connected(None, 1):
    print(ray.get_runtime_context().gcs_address, flush=True)
    sys.stdin.read()
"""


@contextlib.contextmanager
def started(folder, *arguments):
    """Ray keeps its token in the home folder. It looks for no outer address of the machine without clusters on."""
    environment = os.environ | {"HOME": str(folder), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with psutil.Popen([sys.executable, *arguments], cwd=folder, env=environment, text=True, **pipes) as process:
        try:
            yield process
        except BaseException:
            with contextlib.suppress(psutil.Error):
                for each in (*process.children(recursive=True), process):
                    each.kill()
            raise


def mapped_model(process):
    """The line of a process's memory map that has the job's model, if there is one."""
    with contextlib.suppress(OSError), open(f"/proc/{process.pid}/maps") as maps:
        return next((line.split() for line in maps if line.endswith(".tmp/model.om\n")), None)


def stop_workers_midway(job, folder):
    """Both workers, each stopped as soon as it has taken the model, and the first only once it has written a part."""
    stopped = []
    while len(stopped) < 2:
        assert job.poll() is None, job.communicate()
        for child in job.children(recursive=True):
            if child not in stopped and mapped_model(child) and any(folder.glob(".ge-*/part-*")):
                child.suspend()
                stopped.append(child)
        time.sleep(0.02)
    return stopped


@pytest.mark.filterwarnings("ignore::DeprecationWarning:ray")
def test_a_worker_killed_midway_loses_and_repeats_no_row(tmp_path):
    layers = " ".join(f"p{i} = MatMul(h{i}, w) h{i + 1} = Tanh(p{i})" for i in range(8))
    text = f"(float[n,4] x) => (float[n,3] y) {{ h0 = MatMul(x, first) {layers} y = MatMul(h8, last) }}"
    model = ge.compile(proto_of(text, first=floats(4, WIDTH), w=floats(WIDTH, WIDTH) / 16, last=floats(WIDTH, 3)))
    model.save(tmp_path / "m.om")
    x = floats(ROWS, 4)
    table = pa.table({"id": np.arange(ROWS), "x": ArrowTensorArray.from_numpy(x)})
    pq.write_table(table, tmp_path / "in.parquet", row_group_size=15_000)

    with started(tmp_path, "-m", "ge", "batch", "m.om", "in.parquet", "out", "--workers", "2") as job:
        victim, other = stop_workers_midway(job, tmp_path)
        assert mapped_model(victim)[3:] == mapped_model(other)[3:]  # the same device and inode
        assert 0 < sum(pq.read_metadata(part).num_rows for part in tmp_path.glob(".ge-*/part-*")) < ROWS
        assert not (tmp_path / "out").exists()
        for child in job.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):  # Ray ends idle processes
                listening = {each.laddr.ip for each in child.net_connections() if each.status == "LISTEN"}
                assert listening <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
                assert "dashboard.py" not in " ".join(child.cmdline())
        victim.kill()
        other.resume()
        out, err = job.communicate(timeout=600)
    assert job.returncode == 0, err
    assert out.startswith("wrote 40,000 rows")
    assert "ge: 40,000 of 40,000 rows (100%)\n" in err
    result = pq.read_table(tmp_path / "out")
    assert result["id"].to_pylist() == list(range(ROWS))
    np.testing.assert_array_equal(np.float32(result["y"].to_pylist()), model.run([x])[0])
    assert not list(tmp_path.glob(".ge-*"))


def test_a_cluster_by_address(tmp_path):
    text = "(int64[n] x) => (float[n] y) <float[3] table = {10, 11, 12}> { y = Gather(table, x) }"
    ge.compile(proto_of(text)).save(tmp_path / "m.om")
    pq.write_table(pa.table({"good": [0, 2] * 200, "bad": [0] * 399 + [3]}), tmp_path / "in.parquet")
    script = """
import sys
from ge.cli import main
for column in ("bad", "good"):
    print(main(["batch", "m.om", "in.parquet", column, "--column", column, "--address", sys.argv[1]]))
"""
    with started(tmp_path, "-c", HEAD) as head:
        address = head.stdout.readline().strip()
        assert address.startswith("127.0.0.1:"), head.communicate()
        with started(tmp_path, "-c", script, address) as job:
            out, err = job.communicate(timeout=600)
    assert out.startswith("1\nwrote 400 rows to good"), err
    assert f"ge: error: row 399 of '{tmp_path}/in.parquet': node" in err
    assert all(line.startswith("ge: ") for line in err.splitlines()), err
    assert pq.read_table(tmp_path / "good")["y"].to_pylist() == [10, 12] * 200
    assert not (tmp_path / "bad").exists()


def test_an_address_without_a_cluster():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        for given, message in ((address, "no Ray cluster answers"), (f"ray://{address}", "must be HOST:PORT")):
            with pytest.raises(ge.GeError, match=message), cluster.connected(given, 1):
                pass
