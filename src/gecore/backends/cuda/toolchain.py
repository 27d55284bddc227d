"""Turns Triton source into cubins, without a GPU.

Triton runs in processes of its own: they work side by side, its LLVM never meets another library's, and a failed
assertion in it is an error here instead of the end of the caller.
"""

from __future__ import annotations

import base64
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from queue import SimpleQueue

from gecore.backends.cuda.kernels.program import Source
from gecore.backends.cuda.target import CudaTarget
from gecore.errors import GeError
from gecore.runtime._native import available_cpus
from gecore.runtime.image import DeviceKernel

_KERNELS_FOR_A_WORKER = 4  # starting one takes about as long
_MOST_WORKERS = 16


def build(
    sources: Mapping[Source, str], target: CudaTarget, progress: Callable[[int, int], None] | None = None
) -> list[DeviceKernel]:
    """Compiles kernels, each given with the node that an error should name. `progress` is told how many are done."""
    count = min(-(-len(sources) // _KERNELS_FOR_A_WORKER), available_cpus(), _MOST_WORKERS)
    idle: SimpleQueue[_Worker] = SimpleQueue()

    def build_one(source: Source) -> DeviceKernel:
        worker = idle.get()
        try:
            return worker.compile(source, target)
        except GeError as error:
            raise GeError(f"Triton cannot compile the kernel of node '{sources[source]}': {error}") from None
        finally:
            idle.put(worker)

    kernels: list[DeviceKernel] = []
    with ThreadPoolExecutor(max(count, 1)) as threads, contextlib.ExitStack() as workers:
        for _ in range(count):
            idle.put(workers.enter_context(_started_worker()))
        for kernel in threads.map(build_one, sources):
            kernels.append(kernel)
            if progress is not None:
                progress(len(kernels), len(sources))
    return kernels


class _Worker:
    def __init__(self, process: subprocess.Popen[str], complaints: Callable[[], str]) -> None:
        self.process, self.complaints = process, complaints

    def compile(self, source: Source, target: CudaTarget) -> DeviceKernel:
        request = {
            "name": source.name,
            "text": source.text,
            "parameters": list(map(astuple, source.parameters)),
            "warps": source.warps,
            "stages": source.stages,
            "capability": target.capability,
        }
        assert self.process.stdin is not None and self.process.stdout is not None
        try:
            print(json.dumps(request), file=self.process.stdin, flush=True)
            answer = json.loads(self.process.stdout.readline())
        except (OSError, ValueError):
            raise GeError(f"its process ended with status {self.process.wait()}. {self.complaints()}") from None
        if "error" in answer:
            raise GeError(answer["error"])
        if answer["shared_bytes"] > target.shared_bytes:
            raise GeError(f"it needs {answer['shared_bytes']} bytes of shared memory, more than {target.name} has")
        cubin = base64.b64decode(answer["cubin"])
        return DeviceKernel(source.name, cubin, answer["threads"], answer["shared_bytes"], len(source.parameters))


@contextlib.contextmanager
def _started_worker() -> Iterator[_Worker]:
    command = [sys.executable, "-P", os.path.join(os.path.dirname(__file__), "worker.py")]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(path for path in sys.path if path),
        "TRITON_INTERPRET": "0",
        "TRITON_DISABLE_LINE_INFO": "1",
        "TRITON_STORE_BINARY_ONLY": "1",
    }
    with tempfile.TemporaryFile("w+", errors="replace") as log:

        def complaints() -> str:
            log.seek(0)
            return log.read()[-1000:]

        try:
            pipe = subprocess.PIPE
            process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, env=environment, text=True)
        except OSError as error:
            raise GeError(f"cannot start a process for Triton: {error}") from None
        with contextlib.suppress(BrokenPipeError), process:
            try:
                yield _Worker(process, complaints)
            finally:
                process.kill()
