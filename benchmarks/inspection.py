"""Measure the tools that look inside a model.

    python inspection.py profile MODEL.onnx ...   how near the kernels' times come to an unprofiled run
    python inspection.py verify MODEL.onnx ...    how long it takes to name a wrong rewrite that is planted

MODEL.npz, beside each model, holds its inputs (see make_models.py).
"""

import argparse
import time
from pathlib import Path
from unittest import mock

import numpy as np

import ge
from gecore.ops import primitives as p
from gecore.passes import engine, pipeline
from gecore.passes.patterns import op, rule


@rule(op(p.erf, "x"))
def erf_is_nearly_tanh(node, x):
    return p.tanh(x * 1.2)


def profile(model: Path, feeds: dict[str, np.ndarray]) -> str:
    found = ge.profile(model, feeds, seconds=2, input_shape={name: x.shape for name, x in feeds.items()})
    return f"kernels {found.kernels_ms:.4g} ms, a run {found.run_ms:.4g} ms: {found.kernels_ms / found.run_ms:.1%}"


def verify(model: Path, feeds: dict[str, np.ndarray]) -> str:
    start = time.perf_counter()
    with mock.patch.object(pipeline, "simplify", engine.rewriting("simplify", (*pipeline.RULES, erf_is_nearly_tanh))):
        cause = ge.verify(model, feeds).cause
    return f"{time.perf_counter() - start:.0f} s: {cause}; a small graph shows it: {cause and cause.reproduced}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tool", choices=["profile", "verify"])
    parser.add_argument("models", nargs="+", type=Path)
    args = parser.parse_args()
    for model in args.models:
        measure = profile if args.tool == "profile" else verify
        print(f"{model.stem:16} {measure(model, dict(np.load(model.with_suffix('.npz'))))}", flush=True)


if __name__ == "__main__":
    main()
