"""A compiled model: loading, running and saving it.

What loading and a plain run do not need is imported where it is used: for a small model, imports are most of the time
to the first answer.
"""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, BinaryIO, TypeAlias

import numpy as np

from gecore.errors import GeError
from gecore.runtime import _native
from gecore.runtime.image import Image, TensorSpec

if TYPE_CHECKING:
    from concurrent.futures import Future

    import numpy.typing as npt

    from gecore.runtime.background import Background
    from gecore.runtime.gpu import GpuRuns
    from gecore.runtime.host import HostCalls

    Array: TypeAlias = npt.NDArray[Any]
    Feeds: TypeAlias = Mapping[str, npt.ArrayLike] | Sequence[npt.ArrayLike] | npt.ArrayLike
    Destinations: TypeAlias = Mapping[str, Array | None] | Sequence[Array | None] | Array

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview


@dataclass(frozen=True)
class Summary:
    """What a model was compiled to. Memory is at the largest shapes or, where there are none, at the last run's."""

    operators: int
    kernels: int
    streams: int
    events: int
    host_operators: list[str]
    arena_bytes: int | None
    live_peak_bytes: int | None  # the largest sum of buffers alive at once: the floor for the arena
    unshared_bytes: int | None  # the sum of all buffers
    weight_bytes: int


class Model:
    """Native code and its weights. Any number of threads may run one model at once.

    A model with state (`has_state`) keeps tensors from run to run, so its runs take turns.
    """

    def __init__(self, native: _native.Model, threads_asked: int | None = None) -> None:
        self._native, self._threads_asked = native, threads_asked
        self._all_inputs = [TensorSpec(*fields) for fields in native.inputs]
        self.inputs = [spec for spec in self._all_inputs if not spec.optional]
        self.optional_inputs = [spec for spec in self._all_inputs if spec.optional]
        self.outputs = [TensorSpec(*fields) for fields in native.outputs]
        self.architecture = native.architecture
        self.features = tuple(filter(None, native.features.split(",")))
        self.device = "cuda" if native.cuda_capability else "cpu"
        self.threads = native.threads
        self.has_state = native.state_words > 0
        self._backgrounds: dict[int, Background] = {}  # by process, because a child of fork has no threads
        self._host: HostCalls | None = None
        if native.calls_host:
            from gecore.runtime import host

            self._host = host.HostCalls(self.info.get("host_calls"))

    @classmethod
    def from_image(cls, image: Image, threads: int | None = None) -> Model:
        """A model for another machine can be inspected and saved, and fails only when it is run."""
        from gecore.runtime.writer import write_image

        return cls(_open_in_memory(partial(write_image, image), "the model", thread_count(threads)), threads)

    def run(
        self, feeds: Feeds, timeout: float | None = None, *, out: Destinations | None = None, stream: object = None
    ) -> list[Array]:
        """Runs one inference, and returns arrays that the caller owns.

        `feeds` maps names to arrays, or lists them in the order of `inputs`, or is the only input's array.
        `timeout`, in seconds, stops the run after the kernel in progress, as Ctrl-C does.
        `out` gives arrays to write outputs into, in the same three forms; they are then the ones returned. An output
        that is left out, or None, gets a new array. After a failed run their contents are undefined.

        A model for "cuda" takes tensors on its GPU too, by DLPack. With any of those, or with a CUDA `stream`, the run
        is ordered on the caller's stream, and its outputs stay on the GPU as `GpuArray`s. See docs/cuda.md.
        """
        if timeout is not None:
            timeout = _seconds(timeout)
        if self.has_state:
            self._wait_for_submitted(timeout)
        if self._host is not None:
            self._host.find_functions()
        outputs = self._native.run(feeds, timeout, out, self._host) if stream is None else None
        return self._convert_and_run(feeds, timeout, out, stream) if outputs is None else outputs

    @cached_property
    def _gpu_runs(self) -> GpuRuns:
        from gecore.runtime.gpu import GpuRuns

        return GpuRuns(self)

    def _convert_and_run(
        self, feeds: Feeds, timeout: float | None, out: Destinations | None, stream: object
    ) -> list[Array]:
        if self.device == "cuda":
            if (on_gpu := self._gpu_runs.run(self, feeds, out, stream, timeout)) is not None:
                return on_gpu
        elif stream is not None:
            raise GeError('a stream is for a model that was compiled for "cuda", but this one runs on the CPU')
        from gecore.runtime.destinations import deliver, prepare_destinations, stand_in
        from gecore.runtime.feeds import prepare_feeds

        dense_feeds = prepare_feeds(feeds, self._all_inputs)
        destinations = prepare_destinations(out, self.outputs)
        buffers = [stand_in(array, spec) for array, spec in zip(destinations, self.outputs)]
        outputs = self._native.run(dense_feeds, timeout, buffers, self._host)
        if outputs is None:
            raise GeError("the model has two inputs of the same name. Compile it again")
        return [deliver(output, array) for output, array in zip(outputs, destinations)]

    def run_async(
        self, feeds: Feeds, timeout: float | None = None, *, out: Destinations | None = None
    ) -> Future[list[Array]]:
        """Starts `run` on another thread. Its outputs or its error arrive through the future.

        The arrays are not copied, so leave them unchanged until then. `timeout` counts from the start of the run.
        With state, runs happen in the order of submission, and a later `run` or `reset` waits for them.
        The interpreter finishes all submitted runs before it exits.
        """
        from gecore.runtime.background import Background, snapshot

        background = self._backgrounds.get(os.getpid())
        if background is None:
            runs_at_once = 1 if self.has_state else max(1, _native.available_cpus() // self.threads)
            background = self._backgrounds.setdefault(os.getpid(), Background(runs_at_once))
        return background.submit(partial(self.run, snapshot(feeds), timeout, out=snapshot(out)))

    def reset(self) -> None:
        """Returns the model's state to what it was after loading. Does nothing to a model without state."""
        if self.has_state:
            self._wait_for_submitted(None)
            self._native.reset()

    def _wait_for_submitted(self, timeout: float | None) -> None:
        if self._backgrounds and (background := self._backgrounds.get(os.getpid())):
            background.wait(timeout)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the .om file. A process that has loaded an earlier file at this path keeps running that one."""
        from gecore.runtime.files import replace_atomically, write_in_huge_pages

        with replace_atomically(path) as file:
            write_in_huge_pages(memoryview(self._native), file)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is what `save` and `load` would give, so its state starts afresh."""
        return open_for_inspection, (bytes(self._native), self._threads_asked)

    @cached_property
    def info(self) -> dict[str, Any]:
        """What the compiler recorded about the model."""
        import json

        try:
            info = json.loads(self._native.info)
        except (ValueError, RecursionError):
            info = None
        if not isinstance(info, dict):
            raise GeError("the model is damaged: its description is not a JSON object. Compile it again")
        return info

    @property
    def summary(self) -> Summary:
        info = self.info
        match info.get("memory") or self._native.last_memory() or (None, None, None), info.get("host_operators", []):
            case [int() | None as arena, int() | None as live_peak, int() | None as unshared], list(names):
                pass
            case _:
                raise GeError("the model is damaged: its description is malformed. Compile it again")
        return Summary(
            operators=info.get("operators", 0),
            kernels=info.get("kernels", 0),
            streams=info.get("streams", 1),
            events=info.get("events", 0),
            host_operators=list(names),
            arena_bytes=arena,
            live_peak_bytes=live_peak,
            unshared_bytes=unshared,
            weight_bytes=self._native.weight_bytes,
        )

    def __repr__(self) -> str:
        return f"<Model ({', '.join(map(str, self.inputs))}) -> ({', '.join(map(str, self.outputs))})>"


def load(source: Source, threads: int | None = None) -> Model:
    """Loads an .om from a path or from its bytes, and refuses one that this machine cannot run.

    By default it runs on as many threads as affinity and the cgroup allow. The file holds machine code: load only
    one that you would trust as a shared library.
    """
    native = _open(source, thread_count(threads))
    native.check_runnable()
    model = Model(native, threads)
    if model._host is not None:
        model._host.find_functions()
    return model


def open_for_inspection(source: Source, threads: int | None = None) -> Model:
    """Like `load`, but also accepts a model for another machine. None of the file's code runs before `run`."""
    return Model(_open(source, thread_count(threads)), threads)


def _seconds(timeout: Any) -> float:
    if not isinstance(timeout, int | float | np.integer | np.floating) or not timeout > 0:
        raise GeError(f"timeout must be a positive number of seconds, not {timeout!r}")
    return float(min(timeout, 1e18))


def thread_count(threads: object) -> int:
    """In the C runtime's terms, where 0 is the default."""
    if threads is None:
        return 0
    if not isinstance(threads, int | np.integer) or not 1 <= threads <= _native.MAX_THREADS:
        raise GeError(f"threads must be None or a whole number from 1 to {_native.MAX_THREADS}, not {threads!r}")
    return int(threads)


def _open(source: Source, threads: int) -> _native.Model:
    if isinstance(source, bytes | bytearray | memoryview):
        return _open_in_memory(lambda file: file.write(source), "the given data", threads)
    if not isinstance(source, str | os.PathLike):
        raise GeError(f"a model is loaded from a path or from bytes, not from a {type(source).__name__}")
    path = os.fsencode(source)
    if b"\0" in path:
        raise GeError(f"cannot open {source!r}: a path cannot hold a null character")
    return _native.open_path(path, threads)


def _open_in_memory(write: Callable[[BinaryIO], object], label: str, threads: int) -> _native.Model:
    try:
        with open(os.memfd_create("graph-engine-model"), "wb") as file:
            write(file)
            file.flush()
            return _native.open_descriptor(file.fileno(), label, threads)
    except OSError:  # a limit on the size of files, or on their number, holds for those in memory too
        write(buffer := io.BytesIO())
        return _native.open_bytes(buffer.getvalue(), label, threads)
