"""Models that keep state from run to run."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from gecore.errors import GeError
from gecore.runtime.model import Model, load


@pytest.fixture
def log(make_image):
    return Model.from_image(make_image("append", state_words=2))


def entry(value):
    return np.int64([0, value, 0, 0])


def append(model, value, **options):
    return model.run(entry(value), **options)[0][0].tolist()


@contextmanager
def busy(start):
    """Holds the model in a run that appends 9, which `start` is given the input for."""
    x = np.int64([1, 9, 0, 0])
    running = start(x)
    try:
        while not x[2]:
            time.sleep(0.001)
        yield
    finally:
        x[0] = 0
        running.result()


def busy_on_a_thread(model):
    return busy(lambda x: ThreadPoolExecutor(1).submit(model.run, x))


@contextmanager
def signal_soon(handler):
    previous = signal.signal(signal.SIGUSR1, handler)
    timer = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGUSR1))
    try:
        timer.start()
        yield
    finally:
        timer.join()
        signal.signal(signal.SIGUSR1, previous)


def test_state_lasts_until_a_reset_and_is_not_saved(log, tmp_path):
    assert log.has_state
    assert [append(log, value) for value in (5, 6)] == [[5], [5, 6]]
    log.save(tmp_path / "log.om")
    assert append(load(tmp_path / "log.om"), 1) == [1]
    assert append(log, 7) == [5, 6, 7]
    log.reset()
    assert append(log, 8) == [8]


def test_a_model_without_state_gets_none_and_ignores_a_reset(make_image):
    model = Model.from_image(make_image("fail_with_state"))
    model.reset()
    assert not model.has_state and model.run(entry(0))[0].size == 0


def test_runs_from_many_threads_take_turns(log):
    with ThreadPoolExecutor(4) as callers:
        logs = sorted(callers.map(lambda value: append(log, value), range(200)), key=len)
    assert sorted(logs[-1]) == list(range(200))
    assert logs == [logs[-1][: length + 1] for length in range(200)]


@pytest.mark.parametrize("keep_busy", [busy_on_a_thread, lambda model: busy(model.run_async)])
def test_a_timeout_or_ctrl_c_ends_the_wait_for_a_turn(log, keep_busy):
    with keep_busy(log):
        with pytest.raises(GeError, match=r"timeout of 0\.01 s while it waited"):
            append(log, 1, timeout=0.01)
        with pytest.raises(KeyboardInterrupt), signal_soon(signal.default_int_handler):
            log.reset()
    assert append(log, 2) == [9, 2]


def test_a_waiting_caller_sleeps(log):
    with ThreadPoolExecutor(1) as caller:
        thread = caller.submit(threading.get_native_id).result()
        with busy_on_a_thread(log):
            waiting = caller.submit(append, log, 1)
            states = []
            while states[-20:] != ["S"] * 20 and len(states) < 10_000:
                time.sleep(0.001)
                with open(f"/proc/self/task/{thread}/stat") as status:
                    states.append(status.read().rpartition(") ")[2][0])
        assert states[-20:] == ["S"] * 20
        assert waiting.result() == [9, 1]


def test_a_signal_handler_cannot_deadlock_the_run_that_it_interrupts(log):
    with pytest.raises(GeError, match="within its own run"), signal_soon(lambda *_: log.reset()):
        log.run(np.int64([1, 9, 0, 0]), timeout=60)
    assert append(log, 1) == [9, 1]


def test_submitted_runs_keep_their_order_with_each_other_and_with_later_calls(log):
    with busy(log.run_async):
        futures = [log.run_async(entry(value)) for value in range(50)]
        assert futures.pop(10).cancel()
    assert append(log, 99) == [9, *range(10), *range(11, 50), 99]
    futures = [log.run_async(entry(value)) for value in range(50)]
    log.reset()
    assert all(future.done() for future in futures)
    assert append(log, 1) == [1]


def test_a_callback_may_run_the_model_while_others_are_queued(log):
    with busy(log.run_async):
        log.run_async(entry(1)).add_done_callback(lambda _: append(log, 2))
        last = log.run_async(entry(3))
    assert last.result()[0].tolist() == [[9, 1, 2, 3]]


def test_a_child_of_fork_inherits_whole_state_and_refuses_torn_state(log, run_script, tmp_path):
    log.save(tmp_path / "log.om")
    script = """
        import os, sys, time, warnings
        import numpy as np
        from gecore.errors import GeError
        from gecore.runtime.model import load

        def append_in_a_child():
            if os.fork() == 0:
                try:
                    model.run(np.int64([0, 2, 0, 0]))
                except GeError as error:
                    print("forked in the middle" in str(error), end=" ")
                    model.reset()
                print(model.run_async(np.int64([0, 3, 0, 0])).result()[0].tolist(), flush=True)
                os._exit(0)
            os.wait()

        warnings.simplefilter("ignore", DeprecationWarning)
        model, x = load(sys.argv[1]), np.int64([1, 9, 0, 0])
        model.run(np.int64([0, 1, 0, 0]))
        append_in_a_child()
        model.run_async(x)
        while not x[2]:
            time.sleep(0.001)
        append_in_a_child()
        x[0] = 0
    """
    assert run_script(script, tmp_path / "log.om").splitlines() == ["[[1, 2, 3]]", "True [[3]]"]
