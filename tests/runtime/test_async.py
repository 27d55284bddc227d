"""`run_async`. The order of runs with state is tested with the rest of state."""

import asyncio
import gc
import threading

import numpy as np
import pytest

from gecore.errors import GeError
from gecore.runtime.model import Model

BIAS = np.float32([1, 2, 3, 4])


def test_runs_keep_their_inputs_and_their_model(add_image):
    model, feeds, futures = Model.from_image(add_image, threads=1), {}, []
    for value in range(50):
        feeds["pixels"] = np.full((1000, 4), value, np.float32)
        futures.append(model.run_async(feeds))
    del model, feeds
    for value, future in enumerate(futures):
        assert (future.result()[0] == value + BIAS).all()


def test_a_run_can_be_awaited_and_can_write_into_an_array(add):
    y = np.zeros((1, 4), np.float32)

    async def infer():
        return await asyncio.wrap_future(add.run_async(np.ones((1, 4), np.float32), out=[y]))

    assert asyncio.run(infer())[0] is y
    assert y.tolist() == [[2, 3, 4, 5]]


def test_errors_arrive_through_the_future(make_image):
    model = Model.from_image(make_image("loop"))
    futures = {"missing input": model.run_async({}), "timeout": model.run_async(np.int64([1, 0, 0, 0]), timeout=0.01)}
    for message, future in futures.items():
        with pytest.raises(GeError, match=message):
            future.result()


def test_the_threads_end_with_the_model(add_image):
    before = set(threading.enumerate())
    model = Model.from_image(add_image)
    model.run_async(np.zeros((1, 4), np.float32)).result()
    (thread,) = set(threading.enumerate()) - before
    del model
    gc.collect()
    thread.join(60)
    assert not thread.is_alive()


def test_the_interpreter_finishes_submitted_runs_before_it_exits(add, run_script, tmp_path):
    add.save(tmp_path / "add.om")
    script = """
        import os, sys
        import numpy as np
        from gecore.runtime.model import load

        model, x = load(sys.argv[1], threads=2), np.zeros((100_000, 4), np.float32)
        for _ in range(20):
            model.run_async(x).add_done_callback(lambda future: os.write(1, b"%d" % future.result()[0][-1, -1]))
    """
    assert run_script(script, tmp_path / "add.om") == "4" * 20
