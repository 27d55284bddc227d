"""The peak memory of compiling a model of more than 2 GB with external data, as a multiple of its weights.

Its weights are used as they are or, by `--kinds`, rewritten by the compiler. Each model is written to a temporary
folder and deleted afterwards. Exits with 1 above the limit of 1.5.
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
from onnx import TensorProto, helper, numpy_helper

import ge

LIMIT = 1.5


KINDS = {
    "plain": "MatMul and Gemm(transB) in turn",
    "transposed": "a Transpose, then a Reshape that needs a copy",
    "scaled": "a convolution and a batch norm",
    "cast": "float64 weights that are cast to float32",
    "packed": "MatMulNBits",
}


def layer_of(kind: str, number: int, x: np.ndarray) -> tuple[str, np.ndarray, np.ndarray]:
    """The nodes from x{number} to x{number + 1} in ONNX's syntax, their weights w{number}, and NumPy's answer."""
    width, generator = x.shape[1], np.random.default_rng(number)
    w = (generator.random((width, width), np.float32) - 0.5) * (12 / width) ** 0.5
    if kind == "plain":
        text, y = ("Y = Gemm<transB = 1>(X, W)", x @ w.T) if number % 2 else ("Y = MatMul(X, W)", x @ w)
    elif kind == "transposed":
        w = w.reshape(2, width // 2, width)
        text, y = "T = Transpose(W) U = Reshape(T, square) Y = MatMul(X, U)", x @ w.T.reshape(width, width)
    elif kind == "scaled":
        text = "T = Unsqueeze(X, last) U = Conv(T, W) "
        text += "V = BatchNormalization<epsilon = 0.0>(U, twos, zeros, zeros, fives) Y = Flatten(V)"
        w, y = w[..., None], x @ w.T * (2 / 5**0.5)
    elif kind == "cast":
        text, w, y = "T = Cast<to = 1>(W) Y = MatMul(X, T)", w.astype(np.float64), x @ w
    else:
        text = f"Y = com.microsoft.MatMulNBits<K = {width}, N = {width}, block_size = 128>(X, W, scales)"
        numbers = generator.integers(1, 16, (width, width), np.uint8)
        w = (numbers[:, ::2] | numbers[:, 1::2] << 4).reshape(width, width // 128, 64)
        y = x @ (numbers.T - np.float32(8)) * _step(width)
    names = {"X": f"x{number}", "Y": f"x{number + 1}"}
    return re.sub(r"\b[TUVWXY]\b", lambda found: names.get(found[0], f"{found[0].lower()}{number}"), text), w, y


def _step(width: int) -> float:
    """The scale of 4-bit weights that keeps a row's size."""
    return 0.23 / width**0.5


def write_model(path: Path, kind: str, size: int, width: int, inline: bool) -> int:
    """A model of about `size` bytes, with an input in x.npy and NumPy's answer in y.npy. Gives its size."""
    x = np.random.default_rng(0).standard_normal((4, width), np.float32)
    np.save(path.with_name("x.npy"), x)
    texts, tensors = [], []
    with path.with_name("weights.bin").open("wb") as file:
        while file.tell() < size:
            text, weights, x = layer_of(kind, len(texts), x)
            code = helper.np_dtype_to_tensor_dtype(weights.dtype)
            tensor = TensorProto(name=f"w{len(texts)}", data_type=code, dims=weights.shape)
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in {"location": "weights.bin", "offset": file.tell(), "length": weights.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(weights.data)
            texts.append(text)
            tensors.append(tensor)
        size = file.tell()
    np.save(path.with_name("y.npy"), x)
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        large (float[rows, {width}] x0) => (float[rows, {width}] x{len(texts)}) {{ {" ".join(texts)} }}"""
    )
    small = {name: np.full(width, number, np.float32) for name, number in (("zeros", 0), ("twos", 2), ("fives", 5))}
    small |= {"square": np.array([width, width]), "last": np.array([2])}
    small["scales"] = np.full((width, width // 128), _step(width), np.float32)
    model.graph.initializer.extend([*tensors, *(numpy_helper.from_array(array, name) for name, array in small.items())])
    onnx.save(model, path)
    if inline:
        onnx.save(onnx.load(path), path)
    return size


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
    np.testing.assert_allclose(y, np.load(path.with_name("y.npy")), rtol=1e-3, atol=1e-3, equal_nan=False)
    return seconds, _status("VmHWM"), max(samples)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS), help=str(KINDS))
    parser.add_argument("--gigabytes", type=float, default=2.25)
    parser.add_argument("--width", type=int, default=4096)
    parser.add_argument("--inline", action="store_true", help="keep the weights in the model's file: below 2 GB")
    parser.add_argument("--no-cache", dest="cache", action="store_false")
    options, worst = parser.parse_args(), 0.0
    for kind in options.kinds:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "large.onnx")
            size = write_model(path, kind, int(options.gigabytes * 1e9), options.width, options.inline)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process:
                seconds, resident, held = fresh_process.submit(measure, path, options.cache).result()
        print(
            f"{kind:11}{size / 1e9:.2f} GB in {seconds:.1f} s: VmHWM {resident / size:.2f}x, "
            f"with the memfd {held / size:.2f}x",
            flush=True,
        )
        worst = max(worst, resident / size, held / size)
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
