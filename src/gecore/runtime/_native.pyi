from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
from typing_extensions import Buffer

# The fields of a TensorSpec.
_Spec: TypeAlias = tuple[str, np.dtype[Any], tuple[int | str, ...], tuple[tuple[int, int | None], ...], bool]

ABI_VERSION: int
MAX_RANK: int
MAX_THREADS: int

def crc32c(data: Buffer, crc: int = 0) -> int: ...
def available_cpus() -> int: ...
def cpu_has(feature: str, /) -> bool: ...
def ticks() -> int: ...
def dtype_code(numpy_name: str, /) -> int | None: ...
def open_path(path: bytes, threads: int, /) -> Model: ...
def open_descriptor(descriptor: int, label: str, threads: int, /) -> Model: ...
def open_bytes(data: bytes, label: str, threads: int, /) -> Model: ...
def view_dlpack(exporter: object, writable: bool, /) -> tuple[npt.NDArray[Any] | None, int, int] | None:
    """The elements as unsigned integers, DLPack's code of their type, and their bits. None if it has no view."""

def cuda_capability(gpu: int, /) -> int | None:
    """90 for sm_90. None if there is no such GPU, or no driver."""

def cuda_allocate(gpu: int, size: int, /) -> int: ...
def cuda_free(gpu: int, address: int, /) -> None:
    """Waits for all work on the GPU first."""

def cuda_copy(gpu: int, to: int, source: int, size: int, stream: int, /) -> None:
    """Returns when the copy is done."""

def cuda_order(gpu: int, first: int, then: int, /) -> None:
    """What is queued on the stream `then` from now on waits for what has been queued on `first`."""

def read_capsule(capsule: object, /) -> tuple[int, tuple[int, ...], tuple[int, ...] | None, int, int]:
    """A DLPack tensor's address, shape, strides, code of type and bits."""

def make_capsule(owner: object, gpu: int, address: int, shape: tuple[int, ...], code: int, bits: int, /) -> object: ...

class Model:
    def run(
        self, feeds: object, timeout: float | None, out: object = None, host: object = None
    ) -> list[npt.NDArray[Any]] | None:
        """None, without running, unless the feeds are complete and all arrays are dense, aligned and rightly typed."""

    def run_on_gpu(
        self,
        inputs: list[Any],
        outputs: list[Any],
        allocate: Callable[[int, tuple[int, ...]], tuple[Any, int]],
        gpu: int,
        stream: int,
        waits: bool,
        timeout: float | None,
        host: object,
    ) -> list[Any]:
        """A tensor on the GPU is its address and shape. `allocate` gives each output that is None, with its address."""

    def choose_gpu(self, gpu: int, /) -> int: ...
    def reset(self) -> None: ...
    def check_runnable(self) -> None: ...
    def last_memory(self) -> tuple[int, int, int] | None: ...
    def trace(self, events: npt.NDArray[np.int64] | None) -> None:
        """As `ge_model_trace`, with events of shape [threads, capacity, 2]. Keep them alive until None stops it."""

    def __buffer__(self, flags: int, /) -> memoryview:
        """The bytes of the .om file."""

    @property
    def inputs(self) -> list[_Spec]: ...
    @property
    def outputs(self) -> list[_Spec]: ...
    @property
    def architecture(self) -> str: ...
    @property
    def cuda_capability(self) -> int: ...
    @property
    def features(self) -> str: ...
    @property
    def calls_host(self) -> bool: ...
    @property
    def info(self) -> str: ...
    @property
    def weight_bytes(self) -> int: ...
    @property
    def state_words(self) -> int: ...
    @property
    def threads(self) -> int: ...
