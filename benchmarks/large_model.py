"""The peak memory of compiling a model of more than 2 GB with external data, as a multiple of its weights.

The model is written to a temporary folder and deleted afterwards. Exits with 1 above the limit of 1.5.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import re
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

import ge

LIMIT = 1.5


def write_model(path: Path, layers: int, width: int) -> None:
    """MatMul and Gemm(transB) layers in turn, with an input in x.npy and NumPy's answer in y.npy."""
    generator = np.random.default_rng(0)
    x = generator.standard_normal((4, width), np.float32)
    np.save(path.with_name("x.npy"), x)
    nodes, tensors = [], []
    with path.with_name("weights.bin").open("wb") as file:
        for layer in range(layers):
            weights = (generator.random((width, width), np.float32) - 0.5) * (12 / width) ** 0.5
            tensor = TensorProto(name=f"w{layer}", data_type=TensorProto.FLOAT, dims=weights.shape)
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in {"location": "weights.bin", "offset": file.tell(), "length": weights.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(weights.data)
            tensors.append(tensor)
            ports = [f"x{layer}", tensor.name], [f"x{layer + 1}"]
            nodes.append(
                helper.make_node("Gemm", *ports, transB=1) if layer % 2 else helper.make_node("MatMul", *ports)
            )
            x = x @ (weights.T if layer % 2 else weights)
    np.save(path.with_name("y.npy"), x)
    first, last = (helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, ["rows", width]) for n in (0, layers))
    graph = helper.make_graph(nodes, "large", [first], [last], tensors)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), path)


def _status(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _held_bytes() -> int:
    """What is resident, and the image in its memfd, which the kernel counts as resident only once it is mapped."""
    image = 0
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if "memfd:" in os.readlink(descriptor):
                image += descriptor.stat().st_size
    return _status("VmRSS") + max(image - _status("RssShmem"), 0)


def measure(path: Path, cache: bool) -> tuple[float, int, int]:
    """The seconds to compile, VmHWM after a run, and the highest sample of `_held_bytes`."""
    os.environ["GE_CACHE_DIR"] = str(path.with_name("cache"))
    samples, done = [_held_bytes()], threading.Event()

    def sample() -> None:
        while not done.wait(0.01):
            samples.append(_held_bytes())

    threading.Thread(target=sample, daemon=True).start()
    start = time.perf_counter()
    model = ge.compile(path, cache=cache)
    seconds = time.perf_counter() - start
    (y,) = model.run([np.load(path.with_name("x.npy"))])
    done.set()
    np.testing.assert_allclose(y, np.load(path.with_name("y.npy")), rtol=1e-3, atol=1e-3)
    return seconds, _status("VmHWM"), max(samples)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=34)
    parser.add_argument("--width", type=int, default=4096)
    options = parser.parse_args()
    size, worst = options.layers * options.width**2 * 4, 0.0
    print(f"{size / 1e9:.2f} GB of weights")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "large.onnx")
        write_model(path, options.layers, options.width)
        for cache in (False, True):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process:
                seconds, resident, held = fresh_process.submit(measure, path, cache).result()
            print(f"cache={cache}: {seconds:.1f} s, VmHWM {resident / size:.2f}x, with the memfd {held / size:.2f}x")
            worst = max(worst, resident / size, held / size)
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
