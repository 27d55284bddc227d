"""Times a model in a C program, through acl, beside `model.run`. Usage: c_runtime.py MODEL.onnx [RUNS]"""

import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import ge

ROUNDS = 11  # the two take turns, so that a drift of the machine meets both


def median_ms(model: ge.Model, inputs: list[np.ndarray], runs: int) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        model.run(inputs)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def main(source: Path, runs: int, folder: Path) -> None:
    feeds = np.load(source.with_suffix(".npz"))
    ge.compile(source, {name: array.shape for name, array in feeds.items()}).save(folder / "model.om")
    model = ge.load(folder / "model.om")
    inputs = [feeds[spec.name] for spec in model.inputs]
    for place, array in enumerate(inputs):
        array.tofile(folder / f"{place}.bin")
    flags = shlex.split(subprocess.check_output([sys.executable, "-m", "ge", "config"], text=True))
    program = Path(__file__).parents[1] / "examples/run_model.c"
    subprocess.run(["cc", "-O2", program, *flags, "-o", folder / "run_model"], check=True)

    command = ["./run_model", "model.om", str(runs), "out.bin", *(f"{place}.bin" for place in range(len(inputs)))]
    times: dict[str, list[float]] = {"C": [], "model.run": []}
    for _ in range(ROUNDS):
        times["C"].append(float(subprocess.check_output(command, cwd=folder, env={"PATH": ""}).split()[0]))
        times["model.run"].append(median_ms(model, inputs, runs))
    for name, each in times.items():
        print(f"{name}: {statistics.median(each):.1f} ms; the rounds range from {min(each):.1f} to {max(each):.1f}")
    is_same = (folder / "out.bin").read_bytes() == b"".join(y.tobytes() for y in model.run(inputs))
    print("the outputs are the same bits" if is_same else "THE OUTPUTS DIFFER")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 25, Path(scratch))
