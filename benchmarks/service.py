"""What a service meets: `python benchmarks/service.py MODEL.onnx ...`, each with its inputs in MODEL.npz.

For each model: the time to get it from the cache and from an .om, each in a new process after `import ge`; and the
time of a run whose float inputs are all subnormal, over that of a usual run.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import median_seconds

import ge


def milliseconds(function: str, path: Path) -> float:
    """The least of five."""
    code = f"import ge, sys, time; t = time.perf_counter(); ge.{function}(sys.argv[1]); print(time.perf_counter() - t)"
    return 1e3 * min(float(subprocess.check_output([sys.executable, "-c", code, path])) for _ in range(5))


def subnormal_slowdown(model: ge.Model, feeds: dict[str, np.ndarray]) -> str:
    floats = {name: x for name, x in feeds.items() if x.dtype == np.float32 and x.any()}
    tiny = feeds | {name: x / np.abs(x).max() * np.float32(1e-39) for name, x in floats.items()}
    if not floats:
        return "no float input"
    times = median_seconds({"usual": lambda: model.run(feeds), "tiny": lambda: model.run(tiny)}, seconds=1)
    return f"{times['tiny'] / times['usual']:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    print("| Model | MB | Cache hit, ms | Load, ms | Subnormal inputs, time ratio |\n|---|---|---|---|---|")
    for path in parser.parse_args().models:
        model = ge.compile(path)
        with tempfile.TemporaryDirectory() as folder, np.load(path.with_suffix(".npz")) as arrays:
            model.save(saved := Path(folder, "model.om"))
            hit, load = milliseconds("compile", path), milliseconds("load", saved)
            slowdown = subnormal_slowdown(model, {spec.name: arrays[spec.name] for spec in model.inputs})
        print(f"| {path.stem} | {path.stat().st_size / 1e6:.0f} | {hit:.0f} | {load:.0f} | {slowdown} |", flush=True)


if __name__ == "__main__":
    main()
