"""What a compiler hands to the runtime, and writer.py turns into an .om file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np
    import numpy.typing as npt

    from gecore.runtime.host import HostCall

MAGIC = b"\x89GEOM\r\n\x1a"
BUNDLE_MAGIC = b"\x89GEOB\r\n\x1a"
# An input or an output whose name starts with this is a variable, which `acl` keeps from run to run.
VARIABLE_PREFIX = "variable::"


@dataclass(frozen=True)
class TensorSpec:
    """An input or an output of a model."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]  # a str is a symbolic expression
    ranges: tuple[tuple[int, int | None], ...]  # for each axis, its lowest and highest size; None is no bound
    optional: bool = False

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class Weight:
    """An array in the weights section. It is produced only when written, so a model is never held twice."""

    offset: int
    produce: Callable[[], npt.NDArray[Any]]
    release: Callable[[], None] = lambda: None  # gives up the memory of its source, once it is written


@dataclass(frozen=True)
class DeviceKernel:
    """One kernel for a GPU, and what a launch of it needs."""

    name: str
    cubin: bytes
    threads: int
    shared_bytes: int
    parameter_count: int  # without the two that Triton adds


@dataclass(frozen=True)
class DeviceCode:
    """A model's kernels for a GPU, in the order of the numbers by which its entry function launches them."""

    capability: int  # 90 for sm_90
    kernels: Sequence[DeviceKernel]
    report_count: int  # of the places where a kernel may find a bad index


@dataclass(frozen=True)
class Image:
    """A compiled model, ready to be written."""

    architecture: str  # "x86_64" or "aarch64"
    features: tuple[str, ...]  # as LLVM names them
    code: bytes  # one position-independent block, with its constants
    entry: int  # the offset of the entry function in the code
    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]
    faults: tuple[str, ...]  # messages, in which {0}, {1} and {2} stand for a fault's values
    weights: Sequence[Weight]
    weight_bytes: int
    info: dict[str, Any]  # stored as JSON
    state_words: int = 0  # how many i64 the code keeps from call to call, at `ge_call.state`
    gears: Sequence[Sequence[int]] = ()  # for each, the sizes of all inputs and outputs; -1 where data decides
    gear_labels: Sequence[Sequence[int]] = ()  # for each gear, its batch size or its height and width; or none
    input_formats: Sequence[int] = ()  # GE's Format number for each input; or none, for ND
    host_calls: Sequence[HostCall] = ()  # in the order of the numbers by which the code asks for them
    device: DeviceCode | None = None
    # The code for lesser targets, best first. It has this image's inputs, outputs and weights.
    fallbacks: Sequence[Image] = ()
