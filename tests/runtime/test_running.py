"""Faults, memory, threads and interruption."""

import os
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from gecore.errors import GeError
from gecore.runtime.model import Model, Summary

BIAS = np.float32([1, 2, 3, 4])


def rows(count, start=0):
    return np.arange(start, start + 4 * count, dtype=np.float32).reshape(count, 4)


def test_a_fault_is_formatted_with_its_values(make_image):
    model = Model.from_image(make_image("fault", faults=("unused", "{2} {0} {1} {{0}} {3} %s%n é")))
    with pytest.raises(GeError) as raised:
        model.run(np.int64([2, -7, 2**62, 9]))
    assert str(raised.value) == f"9 -7 {2**62} {{0}} {{3}} %s%n é"
    assert model.run(np.int64([0, 0, 0, 0]))[0].shape == (0, 0)


def test_a_long_fault_is_cut(make_image):
    with pytest.raises(GeError, match=r"^é{500}"):
        Model.from_image(make_image("fault", faults=("é" * 5000,))).run(np.int64([1, 0, 0, 0]))


@pytest.mark.parametrize(("entry", "message"), [("fault", "without a known reason"), ("forget_output", "output 'y'")])
def test_code_that_breaks_the_contract_is_reported(make_image, entry, message):
    with pytest.raises(GeError, match=message):
        Model.from_image(make_image(entry)).run(np.int64([5, 0, 0, 0]))


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ([2**40, 2**40, 0, 0], f"output 'y' of shape [{2**40}, {2**40}]: its size overflows"),
        ([-1, 1, 0, 0], "output 'y' of shape [-1, 1]: its size overflows or is negative"),
        ([2**31, 2**31, 0, 0], f"it needs {2**62} bytes"),
        ([1, 1, 2**63 - 1, 0], f"cannot allocate {2**63 - 1} bytes for the arena"),
        ([1, 1, -8, 0], "the size of the arena overflows or is negative"),
        ([1, 1, 0, 2**63 - 1], "for a kernel's scratch memory"),
    ],
)
def test_impossible_sizes_are_errors_and_leave_the_model_usable(make_image, sizes, message):
    model = Model.from_image(make_image("allocate"), threads=2)
    with pytest.raises(GeError, match=re.escape(message)):
        model.run(np.int64(sizes))
    assert model.run(np.int64([2, 3, 3 << 20, 3 << 20]))[0].shape == (2, 3)


@pytest.mark.parametrize("count", [3, 20_000])
def test_outputs_belong_to_the_caller_and_outlive_the_model(add_image, count):
    model = Model.from_image(add_image)
    outputs = [model.run(rows(count, start))[0] for start in range(3)]
    del model
    for start, y in enumerate(outputs):
        assert y.flags.writeable and y.ctypes.data % 64 == 0
        np.testing.assert_array_equal(y, rows(count, start) + BIAS)


def test_the_memory_of_a_large_output_is_reused(add):
    address = add.run(rows(20_000))[0].ctypes.data
    assert add.run(rows(20_001))[0].ctypes.data == address


def test_the_summary_takes_memory_from_the_file_or_else_from_the_last_run(add, add_image):
    assert add.summary == Summary(3, 1, 1, 0, [], None, None, None, 16)
    add.run(rows(5))
    assert add.summary == Summary(3, 1, 1, 0, [], 5, 6, 7, 16)
    bounded = Model.from_image(replace(add_image, info={**add_image.info, "memory": [30, 20, 40]}))
    bounded.run(rows(5))
    assert bounded.summary == Summary(3, 1, 1, 0, [], 30, 20, 40, 16)


@pytest.mark.parametrize("threads", [1, 2, 3, 8])
def test_many_threads_run_one_model(add_image, threads):
    model = Model.from_image(add_image, threads)

    def is_right(count):
        return np.array_equal(model.run(rows(count, count))[0], rows(count, count) + BIAS)

    with ThreadPoolExecutor(4) as callers:
        assert all(callers.map(is_right, range(0, 6000, 13)))


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", 10_000])
def test_a_bad_thread_count_is_refused(add_image, threads):
    with pytest.raises(GeError, match="threads must be"):
        Model.from_image(add_image, threads)


def test_the_default_thread_count_follows_affinity(add_image):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert Model.from_image(add_image).threads == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_a_timeout_stops_a_loop(make_image):
    model = Model.from_image(make_image("loop"))
    with pytest.raises(GeError, match=r"timeout of 0\.01 s"):
        model.run(np.int64([1, 0, 0, 0]), timeout=0.01)
    with pytest.raises(GeError, match="positive"):
        model.run(np.int64([1, 0, 0, 0]), timeout=0)
    assert model.run(np.int64([0, 0, 0, 0]))[0].size == 0


def test_ctrl_c_stops_a_loop(make_image):
    model = Model.from_image(make_image("loop"))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts by ignoring it
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            model.run(np.int64([1, 0, 0, 0]), timeout=60)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert model.run(np.int64([0, 0, 0, 0]))[0].size == 0


def test_a_model_survives_fork_and_exit_with_runs_in_flight(add, run_script, tmp_path):
    add.save(tmp_path / "add.om")
    script = """
        import os, sys, threading
        import numpy as np
        from gecore.runtime.model import load

        model, x = load(sys.argv[1], threads=3), np.zeros((5000, 4), np.float32)
        def keep_running():
            while True:
                model.run(x)
        threading.Thread(target=keep_running, daemon=True).start()
        for _ in range(5):
            if os.fork() == 0:
                right = (model.run(x)[0] == [1, 2, 3, 4]).all()
                os._exit(0 if right and len(os.listdir("/proc/self/task")) == 3 else 1)
            print(os.wait()[1], end="")
    """
    assert run_script(script, tmp_path / "add.om") == "00000"
