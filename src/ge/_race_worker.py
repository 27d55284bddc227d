"""One engine of a race, in a process of its own. It answers its parent's requests on standard input and output."""

from __future__ import annotations

import importlib
import os
import pickle
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

_FEWEST_RUNS = 3
_REST_SECONDS = 0.1  # for spinning threads to fall asleep before another engine's turn
_LONGEST_FAILURE = 300

Run = Callable[[], list[Any]]


@dataclass(frozen=True)
class Entry:
    """What an engine is to run."""

    engine: str
    model: Any  # a path, or one of our models
    feeds: dict[str, Any]
    shapes: dict[str, list[int]]  # -1 where a size is open
    named_sizes: dict[str, int]  # those of them that are fixed, and have a name in the source
    outputs: list[str]
    threads: int
    precision: str | None


def _ge(ge: Any, entry: Entry) -> Run:
    model = ge.load(entry.model, entry.threads) if isinstance(entry.model, str) else entry.model
    return lambda: model.run(entry.feeds)


def _onnxruntime(onnxruntime: Any, entry: Entry) -> Run:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = entry.threads, 4
    for name, size in entry.named_sizes.items():
        options.add_free_dimension_override_by_name(name, size)
    session = onnxruntime.InferenceSession(entry.model, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(entry.outputs, entry.feeds)


def _openvino(openvino: Any, entry: Entry) -> Run:
    core = openvino.Core()
    graph = core.read_model(entry.model)
    taken = {name for port in graph.inputs for name in port.get_names()}  # it drops the inputs that nothing reads
    graph.reshape({name: shape for name, shape in entry.shapes.items() if name in taken})
    precision = "bf16" if entry.precision == "bf16" else "f32"  # left to itself, it takes bfloat16 where it can
    config = {
        "INFERENCE_NUM_THREADS": entry.threads,
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": precision,
    }
    compiled = core.compile_model(graph, "CPU", config)
    request, ports = compiled.create_infer_request(), list(map(compiled.output, entry.outputs))
    feeds = {name: array for name, array in entry.feeds.items() if name in taken}

    def run() -> list[Any]:
        results = request.infer(feeds, share_inputs=True)
        return [results[port] for port in ports]

    return run


# By the name of each one's module.
PEERS = {"onnxruntime": _onnxruntime, "openvino": _openvino}


def _median_seconds(run: Run, seconds: float) -> float:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < _FEWEST_RUNS or time.perf_counter() < deadline:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _peak_megabytes() -> float:
    with open("/proc/self/status") as lines:
        return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e6


def main() -> None:
    """A failure is answered with its text."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # engines print what they like
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # a race reports to nobody

    def answer(message: object) -> None:
        time.sleep(_REST_SECONDS)
        pickle.dump(message, answers)
        answers.flush()

    try:
        entry: Entry = pickle.load(sys.stdin.buffer)
        module, start = importlib.import_module(entry.engine), time.perf_counter()
        run = PEERS.get(entry.engine, _ge)(module, entry)
        outputs = list(map(np.array, run()))
        answer((module.__version__.partition("-")[0], time.perf_counter() - start, outputs))
        while True:
            answer((_median_seconds(run, pickle.load(sys.stdin.buffer)), _peak_megabytes()))
    except Exception as error:
        answer(" ".join(str(error).split())[-_LONGEST_FAILURE:] or type(error).__name__)


if __name__ == "__main__":
    main()
