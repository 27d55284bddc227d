"""Time and arena of each workload with fusion, reuse, streams and sinking turned off in turn, as a Markdown table.

    python ablation.py FOLDER [NAME ...]

Without sinking, control returns to Python before each kernel, as it does where a host schedules the graph. The
Python function is empty, so this is the least that such a host can cost.
"""

import argparse
import ctypes
from functools import partial
from pathlib import Path

import numpy as np
from timing import median_seconds

from gecore.backends.cpu.target import resolve_target
from gecore.compiler import compile_graphs
from gecore.frontends.onnx import read_model, to_graph
from gecore.passes import DebugOptions
from gecore.runtime.model import Model

HOST = ctypes.CFUNCTYPE(None)(lambda: None)
VARIANTS: dict[str, dict] = {
    "all on": {},
    "no fusion": {"debug": DebugOptions(disabled=frozenset(["fusion"]))},
    "no reuse": {"reuse_memory": False},
    "one stream": {"streams": 1},
    "no sinking": {"streams": 1, "debug": DebugOptions(before_kernel=ctypes.cast(HOST, ctypes.c_void_p).value)},
}


def row(path: Path, duration: float) -> str:
    feeds = dict(np.load(path.with_suffix(".npz")))
    graph = to_graph(read_model(path), {name: value.shape for name, value in feeds.items()})
    target = resolve_target("native")
    models = {name: Model.from_image(compile_graphs([graph], target, **options)) for name, options in VARIANTS.items()}
    seconds = median_seconds({name: partial(model.run, feeds) for name, model in models.items()}, duration)
    summary = models["all on"].summary
    cells = [
        f"{seconds[name] * 1e3:.3g} ms, {model.summary.arena_bytes / 1e6:.3g} MB" for name, model in models.items()
    ]
    floor = summary.arena_bytes / max(summary.live_peak_bytes, 1)
    return f"| {path.stem} | {' | '.join(cells)} | {summary.streams} | {floor:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seconds", type=float, default=12, help="for each workload")
    args = parser.parse_args()
    print(f"| workload | {' | '.join(VARIANTS)} | streams | arena / live peak |\n{'|---' * (len(VARIANTS) + 3)}|")
    for name in args.names or sorted(path.stem for path in args.folder.glob("*.npz")):
        print(row(args.folder / f"{name}.onnx", args.seconds), flush=True)


if __name__ == "__main__":
    main()
