"""Runs the node tests of the installed onnx through graph-engine and through ONNX Runtime, and prints both counts.

Both are judged as in tests/conformance. ONNX Runtime refuses any model that is stamped newer than it knows, so it gets
a second count, with each model's versions lowered to the newest that it accepts.
"""

from __future__ import annotations

import argparse
import contextlib
import multiprocessing
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper

import ge

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from node_cases import check, load_cases

CASES = load_cases()


def open_session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=0)


def newest_accepted() -> tuple[int, int]:
    """ONNX Runtime's newest IR version and opset."""
    ports = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1])] for name in "xy"]
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "probe", *ports)
    for version in range(onnx.IR_VERSION, 6, -1):
        for opset in range(onnx.defs.onnx_opset_version(), 6, -1):
            with contextlib.suppress(Exception):
                open_session(
                    helper.make_model(graph, ir_version=version, opset_imports=[helper.make_opsetid("", opset)])
                )
                return version, opset
    raise SystemExit("ONNX Runtime accepts no model")


NEWEST_IR, NEWEST_OPSET = newest_accepted()


def lowered(model: onnx.ModelProto) -> onnx.ModelProto:
    result = onnx.ModelProto()
    result.CopyFrom(model)
    result.ir_version = min(result.ir_version, NEWEST_IR)
    for entry in result.opset_import:
        entry.version = min(entry.version, NEWEST_OPSET)
    return result


def outcomes(number: int) -> list[str]:
    """The counts to which a case adds. Any error is a failure of that case."""
    case, found = CASES[number], []
    with contextlib.suppress(Exception):
        prepared = ge.onnx_backend.prepare(case.model, cache=False)
        check(case, prepared.run)
        found += ["ours", "host"] if prepared.host_operators else ["ours"]
    for count, model in (("theirs", case.model), ("lowered", lowered(case.model))):
        with contextlib.suppress(Exception):
            session, names = open_session(model), [value.name for value in model.graph.input]

            def run(
                inputs: list[object], session: onnxruntime.InferenceSession = session, names: list[str] = names
            ) -> object:
                return session.run(
                    None, {n: np.asarray(x) if isinstance(x, np.generic) else x for n, x in zip(names, inputs)}
                )

            check(case, run)
            found.append(count)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=None, help="processes; by default one for each CPU")
    parser.add_argument("--failures", action="store_true", help="also name the tests that graph-engine fails")
    arguments = parser.parse_args()
    with multiprocessing.get_context("fork").Pool(arguments.jobs) as pool:
        results = pool.map(outcomes, range(len(CASES)), chunksize=16)
    counts = Counter(count for found in results for count in found)
    print(f"{len(CASES)} node tests of onnx {onnx.__version__}")
    for count, label in (
        ("ours", f"graph-engine {ge.__version__}"),
        ("host", "  with a host operator"),
        ("theirs", f"ONNX Runtime {onnxruntime.__version__}"),
        ("lowered", f"  with models stamped at most opset {NEWEST_OPSET}"),
    ):
        print(f"{label:42} {counts[count]:5} {counts[count] / len(CASES):6.1%}")
    if arguments.failures:
        print(*(case.name for case, found in zip(CASES, results) if "ours" not in found), sep="\n")


if __name__ == "__main__":
    main()
