"""Long service in little time: many calls from many threads, and then many loads and releases.

Every answer is checked, and some calls are made to fail. After a warm-up, the process's memory, threads, file
descriptors and mappings must stay flat. The exit status is 1 if they do not.
"""

import argparse
import gc
import os
import pickle
import random
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx.parser

import ge

ROUNDS = 10  # the first is the warm-up
MEMORY_SLACK = 4 << 20  # the allocator keeps some pages that are free
WORDS, WIDTH, MOST_ROWS, MOST_LENGTH = 100, 64, 12, 40

# A checked index, a product that is split over threads at the larger shapes, a loop, and a size that depends on data.
MODEL = """<ir_version: 9, opset_import: ["": 18]>
soak (int64[rows, length] ids, int64 turns) => (float[rows, length, 64] y, int64[2, ?] places) {
    [embedding] x = Gather(table, ids)
    product = MatMul(x, w)
    y = Loop(turns, "", product) <body = turn (int64 i, bool go, float[rows, length, 64] a)
        => (bool again, float[rows, length, 64] b) { again = Identity(go) b = Add(a, x) }>
    places = NonZero(ids)
}"""
# Small whole numbers, so that every sum is exact.
TABLE, WEIGHTS = (np.random.default_rng(n).integers(-4, 5, (n, WIDTH)).astype(np.float32) for n in (WORDS, WIDTH))
ANSWERS = [TABLE @ WEIGHTS + turns * TABLE for turns in range(3)]


class Usage(NamedTuple):
    memory: int
    threads: int
    descriptors: int
    mappings: int

    @classmethod
    def now(cls) -> "Usage":
        gc.collect()
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        mappings = sum(".om" in line or "memfd" in line for line in Path("/proc/self/maps").read_text().splitlines())
        return cls(resident, len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd")), mappings)


def compile_model() -> ge.Model:
    proto = onnx.parser.parse_model(MODEL)
    proto.graph.initializer.extend(map(onnx.numpy_helper.from_array, (TABLE, WEIGHTS), ("table", "w")))
    return ge.compile(proto, cache=False)


def call_and_check(model: ge.Model, count: int, seed: int) -> None:
    chance, words = random.Random(seed), np.random.default_rng(seed).integers(0, WORDS, 2 * MOST_ROWS * MOST_LENGTH)
    for _ in range(count):
        rows, length, turns = chance.randint(0, MOST_ROWS), chance.randint(1, MOST_LENGTH), chance.randint(0, 2)
        start = chance.randrange(len(words) // 2)
        ids = words[start : start + rows * length].reshape(rows, length)
        if rows and chance.random() < 0.01:
            try:
                model.run([np.full_like(ids, WORDS + seed), turns])
            except ge.GeError as error:
                if f"index {WORDS + seed} is out of range for an axis of size {WORDS}" not in str(error):
                    raise
            else:
                raise AssertionError("a bad index went unnoticed")
        y, places = model.run([ids, np.array(turns)])
        if not (np.array_equal(y, ANSWERS[turns].take(ids, 0)) and np.array_equal(places, ids.nonzero())):
            raise AssertionError(f"a wrong answer at {rows} rows of {length}, in {turns} turns")


def load_and_release(path: Path, count: int, seed: int) -> None:
    """By path, from bytes and from a pickle in turn."""
    for number in range(count):
        model = ge.load(path.read_bytes() if number % 3 else path)
        call_and_check(pickle.loads(pickle.dumps(model)) if number % 3 == 2 else model, 2, seed)


def stays_flat(title: str, one_round: Callable[[int], object]) -> bool:
    start, usages = time.perf_counter(), []
    for number in range(ROUNDS):
        one_round(number)
        usages.append(Usage.now())
    first, last = usages[0], usages[-1]
    print(f"{title}, in {time.perf_counter() - start:.0f} s")
    print("  resident MiB after each round:", *(f"{usage.memory / 2**20:.1f}" for usage in usages))
    print(*(f"  {name}: {getattr(first, name)} to {getattr(last, name)}" for name in Usage._fields[1:]), sep="\n")
    return last.memory <= first.memory + MEMORY_SLACK and all(b <= a for a, b in zip(first[1:], last[1:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--threads", type=int, default=8)
    parser.add_argument("--loads", type=int, default=1_000)
    arguments = parser.parse_args()
    model, threads = compile_model(), arguments.threads
    with ThreadPoolExecutor(threads) as pool, tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "soak.om"))

        def calls(number: int) -> None:
            each, seeds = arguments.calls // (ROUNDS * threads), range(number * threads, (number + 1) * threads)
            for job in [pool.submit(call_and_check, model, each, seed) for seed in seeds]:
                job.result()

        def loads(number: int) -> None:
            load_and_release(path, arguments.loads // ROUNDS, number)

        flat = stays_flat(f"{arguments.calls} right answers from {threads} threads", calls)
        flat &= stays_flat(f"{arguments.loads} loads and releases", loads)
    sys.exit(0 if flat else "error: the process has grown")


if __name__ == "__main__":
    main()
