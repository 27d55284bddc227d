"""Runs each of ONNX's node tests on hostile values: indices and sizes far out of range, zeros, NaN and infinities.

Each input ends at a page that cannot be read. A run must give an answer or a GeError, within 20 CPU seconds and
2 GB, and the model must then give its first answer again. Names on the command line pick the tests that contain them.
"""

import argparse
import contextlib
import ctypes
import mmap
import os
import resource
import signal
import sys
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

import ge

MEMORY_CAP, SECONDS_CAP, RUNS = 2 << 30, 20, 60
INTEGERS = (0, 1, -1, 2, -2, 2**15, 2**31 - 1, -(2**31), 2**32, 2**40, -(2**40), 2**61, 2**62, 2**63 - 1, -(2**63))
FLOATS = (0.0, -0.0, np.nan, np.inf, -np.inf, 1e-40, -1.0, 1e6, -1e6, 3e9, -3e9, 1e19, 3e38, -3e38)


def guarded(array: np.ndarray) -> np.ndarray:
    end = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)
    ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + end), mmap.PAGESIZE, 0)
    copy = pages[end - array.nbytes : end].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def hostile(array: np.ndarray, sizes: list[int], random: np.random.Generator) -> np.ndarray:
    """The array with one element, some or all replaced."""
    near = [size + step for size in sizes for step in (-1, 0, 1)]
    values = np.array([*INTEGERS, *near, *np.negative(near)]) if array.dtype.kind in "iub" else np.array(FLOATS)
    places = random.random(array.shape) < random.choice([0, 0.3, 1])
    if array.size:
        places = places | (np.arange(array.size).reshape(array.shape) == random.integers(array.size))
    with np.errstate(all="ignore"):
        replacements = random.choice(values, array.shape if random.random() < 0.5 else ()).astype(array.dtype)
    return np.where(places, replacements, array)


def run_hostile(model: ge.Model, inputs: list[np.ndarray], seed: int) -> None:
    random, sizes = np.random.default_rng(seed), [1, *(size for x in inputs for size in x.shape)]
    first, is_repeatable = model.run(inputs), True
    for _ in range(3):  # not for a random operator
        is_repeatable &= all(a.tobytes() == b.tobytes() for a, b in zip(first, model.run(inputs)))
    for _ in range(RUNS):
        chosen = random.integers(len(inputs), size=random.integers(1, 3))
        feeds = [guarded(hostile(x, sizes, random) if place in chosen else x) for place, x in enumerate(inputs)]
        signal.setitimer(signal.ITIMER_PROF, SECONDS_CAP)  # which ends the process
        with contextlib.suppress(ge.GeError):
            model.run(feeds, timeout=0.05)
    if is_repeatable and any(a.tobytes() != b.tobytes() for a, b in zip(first, model.run(inputs))):
        raise AssertionError("the model's answer has changed")


def survives(model: ge.Model, inputs: list[np.ndarray], seed: int) -> str | None:
    """How a child that makes those runs has ended, unless that is well."""
    if (child := os.fork()) == 0:
        try:
            limit = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE + MEMORY_CAP
            resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
            run_hostile(model, inputs, seed)
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return None if code == 0 else signal.Signals(-code).name if code < 0 else "an exception"


def cases(words: list[str]) -> Iterator[tuple[str, onnx.ModelProto, list[np.ndarray]]]:
    """One test for each combination of operators, attribute names, text attributes and kinds of input."""
    seen = set()
    with warnings.catch_warnings(action="ignore"):
        tests = sorted(load_model_tests(kind="node"), key=lambda test: test.name)
    for test in tests:
        inputs = [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in test.data_sets[0][0]]
        is_plain = all(isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "biuf" for x in inputs)
        if "_expanded" in test.name or not (inputs and is_plain) or not any(w in test.name for w in words or [""]):
            continue
        nodes = [
            (node.op_type, *node.input, *((a.name, a.s) for a in node.attribute)) for node in test.model.graph.node
        ]
        if (kind := (*nodes, *(x.dtype for x in inputs))) not in seen:
            seen.add(kind)
            yield test.name, test.model, list(map(np.asarray, inputs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seed", type=int, default=0)
    arguments, tried, failures = parser.parse_args(), 0, 0
    for name, proto, inputs in cases(arguments.names):
        try:
            model = ge.compile(proto, cache=False, threads=1)
        except ge.GeError:  # such as one whose axes are an input
            continue
        tried += 1
        if failure := survives(model, inputs, arguments.seed):
            failures += 1
            print(f"{name}: {failure}", flush=True)
    print(f"{tried - failures} of {tried} models survived {RUNS} hostile runs each")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
