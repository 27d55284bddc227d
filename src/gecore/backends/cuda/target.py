"""The GPUs that code can be generated for."""

from __future__ import annotations

import importlib.metadata
import re
from dataclasses import dataclass

from gecore.backends.cpu.target import Target, resolve_target
from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.planning.options import Machine
from gecore.runtime import _native

# By compute capability: the KiB of shared memory that one block may have.
_SHARED_KIB = {80: 163, 86: 99, 87: 163, 89: 99, 90: 227, 100: 227, 103: 227, 120: 99, 121: 99}
_DEFAULT_CAPABILITY = 90
_OLDEST_TRITON = (3, 6)
PRECISIONS = ("tf32", "fp16", "bf16")

# A worker is the whole GPU and a cycle is 50 ns, so that the planner's cost of a step is the 2 µs of a launch. The
# rates are estimates for kernels that are too small to fill the device, since only those are put on streams.
MACHINE = Machine(
    multiply_adds=250_000,
    elements=25_000,
    weight_bytes=50_000,
    cache_bytes=1 << 16,
    split_cycles=20,
    event_cycles=10,
    wide_cycles=400,
    left_byte=DType.I8,
    joins_launches=True,
)


@dataclass(frozen=True)
class CudaTarget:
    """A kind of GPU, with the processor that drives it and the release of Triton that compiles for it."""

    capability: int
    host: Target
    triton: str

    @property
    def name(self) -> str:
        return f"cuda:sm_{self.capability}"

    @property
    def shared_bytes(self) -> int:
        return _SHARED_KIB[self.capability] * 1024


def is_cuda(name: str) -> bool:
    """Whether a target's name asks for a GPU."""
    return name.partition(":")[0].strip().lower() == "cuda"


def resolve_cuda_target(name: str) -> CudaTarget:
    """ "cuda:sm_90" or the like. A plain "cuda" is this machine's first GPU or, if it has none, sm_90."""
    _, colon, architecture = name.partition(":")
    found = re.fullmatch(r"sm_?(\d{2,3})a?", architecture.strip().lower())
    capability = int(found[1]) if found else None if colon else _native.cuda_capability(0) or _DEFAULT_CAPABILITY
    if capability not in _SHARED_KIB:
        what = f"unknown CUDA target {name!r}" if colon else f"this machine's GPU, sm_{capability}, is not supported"
        raise GeError(f"{what}: choose one of {', '.join(f'cuda:sm_{each}' for each in _SHARED_KIB)}")
    host = resolve_target({"x86_64": "x86-64-v2", "aarch64": "aarch64"}[resolve_target("native").architecture])
    return CudaTarget(capability, host, _triton_release())


def _triton_release() -> str:
    advice = "pip install 'graph-engine[cuda]' (or 'triton>=3.6'). Running a compiled model needs only the driver"
    try:
        release = importlib.metadata.version("triton")
    except importlib.metadata.PackageNotFoundError:
        raise GeError(f"compiling for CUDA needs Triton, which is not installed: {advice}") from None
    if tuple(map(int, re.findall(r"\d+", release)[:2])) < _OLDEST_TRITON:
        raise GeError(f"compiling for CUDA needs a newer Triton than {release}: {advice}")
    return release
