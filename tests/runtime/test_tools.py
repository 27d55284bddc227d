"""Short runs of the soak and of the fuzzer. `make soak` and `make fuzz` are the long ones."""

import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gecore.runtime import host

ROOT = Path(__file__).parents[2]


def test_calls_from_many_threads_are_right_and_loads_leave_nothing(tmp_path):
    soak = runpy.run_path(ROOT / "benchmarks" / "soak.py")
    model = soak["compile_model"]()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda seed: soak["call_and_check"](model, 300, seed), range(8)))
    model.save(path := tmp_path / "soak.om")
    before = soak["Usage"].now()
    soak["load_and_release"](path, 30, 0)
    after = soak["Usage"].now()
    assert all(now <= earlier for now, earlier in zip(after[1:], before[1:]))


def test_mutated_files_load_or_are_refused(tmp_path):
    try:
        outcomes = runpy.run_path(ROOT / "tools" / "fuzz_om.py")["fuzz_load"](tmp_path, 500, 0)
    finally:
        host.unregister("fuzzed")
    assert min(outcomes["loaded"], outcomes["refused"]) > 50
