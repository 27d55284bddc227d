"""Compile the workloads for a GPU, which need not be there, and say what came of each.

    python compile_for_gpu.py FOLDER [NAME ...] [--target cuda:sm_90] [--precision fp16]

FOLDER is that of make_models.py.
"""

import argparse
import time
from pathlib import Path

import ge


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--target", default="cuda:sm_90")
    parser.add_argument("--precision")
    options = parser.parse_args()
    print(f"{'workload':<18}{'kernels':>9}{'cubins':>8}{'streams':>9}{'seconds':>9}")
    for name in options.names or sorted(path.stem for path in options.folder.glob("*.onnx")):
        start, path = time.perf_counter(), options.folder / f"{name}.onnx"
        model = ge.compile(path, target=options.target, precision=options.precision, cache=False)
        cubins, summary = model.info["cubins"], model.summary
        seconds = time.perf_counter() - start
        print(f"{name:<18}{summary.kernels:>9}{cubins:>8}{summary.streams:>9}{seconds:>9.1f}", flush=True)


if __name__ == "__main__":
    main()
