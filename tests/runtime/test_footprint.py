"""What a loaded model costs its process: imports, allocations, resident pages and idle threads."""

import os
import platform
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from gecore.runtime.image import Weight
from gecore.runtime.model import Model, load

MEGABYTE = 1 << 20


def test_loading_and_running_import_next_to_nothing(add, run_script, tmp_path):
    add.save(tmp_path / "add.om")
    script = """
        import sys
        import numpy

        before = set(sys.modules)
        import ge

        ge.load(sys.argv[1]).run([[[1, 2, 3, 4]]])
        print(*set(sys.modules) - before)
    """
    imported = run_script(script, tmp_path / "add.om").split()
    heavy = "llvmlite|onnx|ml_dtypes|json|concurrent|logging|difflib|gecore.ir|gecore.compiler|gecore.runtime.writer"
    assert "gecore.runtime.model" in imported
    assert [name for name in imported if re.match(heavy, name)] == []


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the counter wraps glibc's allocator")
def test_a_warm_run_allocates_nothing_but_its_outputs(make_image, run_script, tmp_path):
    counter = tmp_path / "counter.so"
    source = Path(__file__).with_name("count_allocations.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", counter], check=True)
    Model.from_image(make_image("use_memory")).save(tmp_path / "model.om")
    script = """
        import ctypes, sys
        import numpy as np
        from gecore.runtime.model import load

        allocations = ctypes.c_long.in_dll(ctypes.CDLL(None), "allocations")
        model = load(sys.argv[1], threads=2)

        def allocations_in_100_runs(size, out=None):
            x, before = np.int64([size, 0, 0, 0]), allocations.value
            for _ in range(100):
                model.run(x, out=out)
            return allocations.value - before

        # A worker that wakes late warms up late, so take the best of several rounds.
        for case in [(8, np.zeros((1, 8), np.uint8)), (1 << 20,), (8,)]:
            print(min(allocations_in_100_runs(*case) for _ in range(5)))
    """
    counts = run_script(script, tmp_path / "model.om", env=os.environ | {"LD_PRELOAD": str(counter)})
    assert counts.split() == ["0", "0", "100"]  # into the caller's array; a large output, which is reused; a small one


def test_idle_workers_sleep_and_stay_asleep(add, run_script, tmp_path):
    add.save(tmp_path / "add.om")
    script = """
        import re, sys, time
        from pathlib import Path
        import numpy as np
        from gecore.runtime.model import load

        def workers():
            reports = [path.read_text() for path in Path("/proc/self/task").glob("*/status")]
            return [re.findall(r"(?:State|ctxt_switches):\\s(\\w+)", text) for text in reports if "ge-worker" in text]

        model = load(sys.argv[1], threads=4)
        model.run(np.zeros((100, 4), np.float32))
        earlier = None
        while (now := workers()) != earlier or [state for state, *_ in now] != ["S"] * 3:
            earlier = now
            time.sleep(0.2)
        print("asleep")
    """
    assert run_script(script, tmp_path / "add.om") == "asleep"


@pytest.fixture
def large_file(make_image, tmp_path):
    weights = [Weight(0, lambda: np.ones(32 * MEGABYTE, np.uint8))]
    path = tmp_path / "large.om"
    Model.from_image(make_image("read_weights", weights=weights, weight_bytes=32 * MEGABYTE)).save(path)
    return path


def mapped_bytes(smaps, path, field):
    mappings = re.split(r"\n(?=[0-9a-f]+-)", smaps)
    sizes = [re.findall(rf"^{field}: +(\d+)", mapping, re.M) for mapping in mappings if str(path) in mapping]
    return 1024 * sum(int(size) for found in sizes for size in found)


def test_only_the_weights_that_a_run_touches_become_resident(large_file):
    model = load(large_file)
    assert model.run(np.int64([17 * MEGABYTE, 1, 0, 0]))[0].item() == 1
    assert 0 < mapped_bytes(Path("/proc/self/smaps").read_text(), large_file, "Rss") <= 4 * MEGABYTE


def test_processes_share_the_weights(large_file, run_script):
    model = load(large_file)
    assert model.run(np.int64([0, 32 * MEGABYTE, 0, 0]))[0].all()
    script = """
        import sys
        from gecore.runtime.model import load

        model = load(sys.argv[1])
        model.run([[0, 32 << 20, 0, 0]])
        print(open("/proc/self/smaps").read())
    """
    assert mapped_bytes(run_script(script, large_file), large_file, "Shared_(?:Clean|Dirty)") >= 32 * MEGABYTE
