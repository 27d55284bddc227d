"""Compile many architectures, and compare their answers and their time on one thread with ONNX Runtime's.

    python sweep_models.py [NAME ...] [--variants script-open,dynamo-static,...] [--folder FOLDER]

A variant is one of PyTorch's two exporters, with static or open sizes. Exports and logs are kept in FOLDER. Each
case runs in a process of its own, so that a crash or a hang is one line of the table. The status is 1 if any fails.
"""

import argparse
import contextlib
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from architectures import ARCHITECTURES, PUBLISHED, SIZES, Feeds

VARIANTS = ["script-static", "script-open", "dynamo-static", "dynamo-open"]
TOLERANCE = 1e-3  # of an output's largest magnitude
SECONDS_FOR_A_CASE = 300
SECONDS_OF_TIMING = 0.5


class UnavailableError(Exception):
    """There is nothing to compare: the model does not export or download, or ONNX Runtime does not run it."""


def all_feeds(name: str, variant: str) -> list[Feeds]:
    rng = np.random.default_rng(0)
    if name in PUBLISHED:
        return [PUBLISHED[name].feeds(sizes, rng) for sizes in SIZES]
    inputs = ARCHITECTURES[name].inputs
    used = SIZES[:1] if variant.endswith("static") else SIZES
    return [{key: source.sample(sizes, rng) for key, source in inputs.items()} for sizes in used]


def export(name: str, variant: str, path: Path) -> None:
    import torch
    import transformers

    torch.manual_seed(0)
    torch.set_num_threads(1)
    architecture = ARCHITECTURES[name]
    config = transformers.AutoConfig.for_model(name, **architecture.config)
    config.use_cache = False
    model = getattr(transformers, architecture.auto_class).from_config(config)
    with torch.no_grad():
        # Initial weights hide mistakes: biases are 0, scales are 1, and signals fade from layer to layer.
        for weight in model.parameters():
            gain = 2 if weight.ndim > 2 else 1
            spread = (gain / weight[0].numel()) ** 0.5 if weight.ndim > 1 else 0.1
            weight += torch.randn_like(weight) * spread * architecture.noise

    class Positional(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
            outputs = self.model(**dict(zip(architecture.inputs, inputs, strict=True)))
            return tuple(value for value in outputs.values() if isinstance(value, torch.Tensor))

    open_axes = {
        key: {axis: size for axis, size in enumerate(source.shape) if isinstance(size, str)}
        for key, source in architecture.inputs.items()
    }
    options = {
        "script-open": {"dynamic_axes": open_axes},
        "dynamo-open": {"dynamic_shapes": (tuple(open_axes.values()),)},
    }.get(variant, {})
    unfinished = path.with_suffix(".part")
    with torch.no_grad():
        torch.onnx.export(
            Positional().eval(),
            tuple(map(torch.from_numpy, all_feeds(name, variant)[0].values())),
            unfinished,
            input_names=list(architecture.inputs),
            dynamo=variant.startswith("dynamo"),
            opset_version=18 if variant.startswith("dynamo") else 17,
            external_data=False,
            **options,
        )
    unfinished.rename(path)


def model_file(name: str, variant: str, folder: Path) -> Path:
    path = folder / f"{name}.{variant}.onnx"
    if name in PUBLISHED:
        from huggingface_hub import hf_hub_download

        published = Path(hf_hub_download(PUBLISHED[name].repository, PUBLISHED[name].file))
        if (rewrite := PUBLISHED[name].rewrite) is None:
            return published
        rewrite(published, path)
    if not path.exists():
        export(name, variant, path)
    return path


def with_given(path: Path, tensor: str, feeds: list[Feeds], options: Any) -> tuple[bytes, list[Feeds]]:
    """The model with a float tensor cut off from its node, and feeds that hold ONNX Runtime's values of it."""
    import onnx
    import onnxruntime

    model = onnx.load(path)
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info(tensor))
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    feeds = [each | {"given": session.run([tensor], each)[0]} for each in feeds]
    model.graph.output.pop()
    for node in model.graph.node:
        node.input[:] = ["given" if name == tensor else name for name in node.input]
    shapes = zip(*(each["given"].shape for each in feeds), strict=True)
    shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in shapes]
    model.graph.input.append(onnx.helper.make_tensor_value_info("given", onnx.TensorProto.FLOAT, shape))
    return model.SerializeToString(), feeds


def largest_error(ours: list[np.ndarray], theirs: list[np.ndarray]) -> float:
    errors = [0.0]
    for mine, expected in zip(ours, theirs, strict=True):
        finite = np.isfinite(expected)
        if mine.shape != expected.shape or not np.array_equal(mine[~finite], expected[~finite], equal_nan=True):
            return np.inf
        mine, expected = mine[finite].astype(np.float64), expected[finite].astype(np.float64)
        errors.append(np.abs(mine - expected).max(initial=0) / np.abs(expected).max(initial=1e-30))
    return float(np.max(errors))


def least_times(*runs: Callable[[], object]) -> list[float]:
    """The runs take turns, so that the machine's noise falls on all alike."""
    times: list[list[float]] = [[] for _ in runs]
    while len(times[0]) < 3 or sum(map(sum, times)) < SECONDS_OF_TIMING:
        for run, own in zip(runs, times, strict=True):
            start = time.perf_counter()
            run()
            own.append(time.perf_counter() - start)
    return [min(own) for own in times]


def compare(name: str, variant: str, folder: Path) -> str:
    import onnxruntime

    import ge

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    feeds = all_feeds(name, variant)
    try:
        source = model_file(name, variant, folder)
        if name in PUBLISHED and (tensor := PUBLISHED[name].given):
            source, feeds = with_given(source, tensor, feeds, options)
        session = onnxruntime.InferenceSession(source, options)
        feeds = [{x.name: each[x.name] for x in session.get_inputs()} for each in feeds]
        expected = [session.run(None, feeds[0])]
    except Exception as error:
        raise UnavailableError(str(error)) from error
    # An exporter may bake a size into a model that it declares open.
    with contextlib.suppress(Exception):
        expected += [session.run(None, each) for each in feeds[1:]]

    start = time.process_time()
    compiled = folder / f"{name}.{variant}.om"
    ge.compile(source, cache=False).save(compiled)
    seconds = time.process_time() - start
    model = ge.load(compiled, threads=1)
    compiled.unlink()
    error = np.max([largest_error(model.run(each), answer) for each, answer in zip(feeds, expected, strict=False)])
    ours, theirs = least_times(lambda: model.run(feeds[0]), lambda: session.run(None, feeds[0]))
    return (
        f"{'ok' if error <= TOLERANCE else 'FAILED':7} error {error:7.1e} at {len(expected)} shapes, "
        f"compiled in {seconds:5.1f} s, {ours * 1e3:7.2f} ms, {ours / theirs:5.2f} of onnxruntime's time"
    )


def report(name: str, variant: str, folder: Path, pipe: Connection) -> None:
    # The exporters print whole graphs, partly from C++.
    log = os.open(folder / f"{name}.{variant}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
    os.dup2(log, sys.stdout.fileno())
    os.dup2(log, sys.stderr.fileno())
    try:
        pipe.send(compare(name, variant, folder))
    except Exception as error:
        verdict = "skipped" if isinstance(error, UnavailableError) else f"FAILED  {type(error).__name__}:"
        pipe.send(f"{verdict} {' '.join(str(error).split())[:250]}")


def in_own_process(name: str, variant: str, folder: Path) -> str:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch.onnx", "transformers.modeling_utils", "onnxscript"])
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=report, args=(name, variant, folder, sender))
    process.start()
    process.join(SECONDS_FOR_A_CASE)
    if process.is_alive():
        process.kill()
        return f"FAILED  no answer in {SECONDS_FOR_A_CASE} s"
    return receiver.recv() if receiver.poll() else f"FAILED  crashed with status {process.exitcode}"


def main() -> int:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join([*ARCHITECTURES, *PUBLISHED])}")
    parser.add_argument("--variants", type=lambda text: text.split(","), default=VARIANTS)
    parser.add_argument("--folder", type=Path, default=cache / "graph-engine-sweep")
    arguments = parser.parse_args()
    if unknown := {*arguments.names} - {*ARCHITECTURES, *PUBLISHED} | {*arguments.variants} - {*VARIANTS}:
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    failed = False
    for name in arguments.names or [*ARCHITECTURES, *PUBLISHED]:
        for variant in ["published"] if name in PUBLISHED else arguments.variants:
            line = in_own_process(name, variant, arguments.folder)
            print(f"{name:19}{variant:14}{line}", flush=True)
            failed |= line.startswith("FAILED")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
