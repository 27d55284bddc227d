"""The processors that code can be generated for."""

from __future__ import annotations

import dataclasses
import functools
import platform
from collections.abc import Collection
from pathlib import Path

import llvmlite.binding as llvm

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.runtime._native import cpu_has

_KIB = 1024


@dataclasses.dataclass(frozen=True)
class Target:
    """An instruction set, and the sizes that kernels are shaped for."""

    name: str
    architecture: str  # "x86_64" or "aarch64"
    triple: str
    cpu: str  # the model that LLVM schedules for; it never adds instructions
    features: tuple[str, ...]  # LLVM's names: all that the code may use, and what the loader requires
    vector_bytes: int
    registers: int  # vector registers
    has_masks: bool  # AVX-512's mask registers
    l1_bytes: int
    l2_bytes: int
    # Further features, for dot products. The loader requires only those that a model's code has used.
    extensions: tuple[str, ...] = ()

    def has(self, feature: str) -> bool:
        return feature in self.features or feature in self.extensions

    def lanes(self, dtype: DType) -> int:
        """How many values of `dtype` fill a vector register. The 16-bit floats are held there as float32."""
        return self.vector_bytes // (max(dtype.size, 4) if dtype.is_float else dtype.size)

    @property
    def has_fma(self) -> bool:
        """Whether a multiplication and an addition can share one rounding."""
        return "fma" in self.features or "neon" in self.features


_V2 = Target(
    name="x86-64-v2",
    architecture="x86_64",
    triple="x86_64-unknown-linux-gnu",
    cpu="generic",
    features=("sse3", "ssse3", "sse4.1", "sse4.2", "popcnt"),
    vector_bytes=16,
    registers=16,
    has_masks=False,
    l1_bytes=32 * _KIB,
    l2_bytes=256 * _KIB,
)
_V3 = dataclasses.replace(
    _V2,
    name="x86-64-v3",
    features=(*_V2.features, "avx", "avx2", "fma", "f16c", "bmi", "bmi2"),
    vector_bytes=32,
    l2_bytes=512 * _KIB,
)
_V4 = dataclasses.replace(
    _V3,
    name="x86-64-v4",
    features=(*_V3.features, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"),
    vector_bytes=64,
    registers=32,
    has_masks=True,
    l2_bytes=1024 * _KIB,
)
_AARCH64 = Target(
    name="aarch64",
    architecture="aarch64",
    triple="aarch64-unknown-linux-gnu",
    cpu="generic",
    features=("neon",),
    vector_bytes=16,
    registers=32,
    has_masks=False,
    l1_bytes=64 * _KIB,
    l2_bytes=1024 * _KIB,
)
_LEVELS = {target.name: target for target in (_V2, _V3, _V4, _AARCH64)}
# What may follow a level's name, as in "x86-64-v4+vnni+bf16".
_EXTENSIONS: dict[str, dict[str, tuple[str, ...]]] = {
    _V2.name: {},
    _V3.name: {"vnni": ("avxvnni",)},
    _V4.name: {"vnni": ("avx512vnni",), "bf16": ("avx512bf16",), "amx": ("amx-tile", "amx-int8", "amx-bf16")},
    _AARCH64.name: {"dotprod": ("dotprod",), "bf16": ("bf16",)},
}
_ADDED: dict[str, Target] = {}


def add_target(target: Target) -> None:
    """Let `resolve_target` give a user's target by its name."""
    if target.name in (*_LEVELS, "native", "cuda"):
        raise GeError(f"the target {target.name} is built in: choose another name")
    _ADDED[target.name] = target


def resolve_target(name: str) -> Target:
    """The target of that name. "native" is the best level that this machine runs, with all its extensions."""
    if name == "native":
        return _native_target()
    if name in _ADDED:
        return _ADDED[name]
    level, *wanted = (part.strip() for part in name.split("+"))
    if level not in _LEVELS:
        raise GeError(f"unknown CPU target {name!r}: choose one of {', '.join(['native', *_LEVELS, *_ADDED])}")
    known = _EXTENSIONS[level]
    if unknown := [extension for extension in wanted if extension not in known]:
        raise GeError(f"the target {level} has no extension {unknown[0]!r}: it has {', '.join(known) or 'none'}")
    return dataclasses.replace(
        _extended(_LEVELS[level], wanted), name="+".join([level, *(x for x in known if x in wanted)])
    )


def _extended(level: Target, names: Collection[str]) -> Target:
    chosen = (features for name, features in _EXTENSIONS[level.name].items() if name in names)
    return dataclasses.replace(level, extensions=tuple(feature for features in chosen for feature in features))


@functools.cache
def _native_target() -> Target:
    level = _host_level()
    caches = _host_data_caches()
    # The loader is asked, since it alone knows what the system allows.
    present = [name for name, features in _EXTENSIONS[level.name].items() if all(map(cpu_has, features))]
    return dataclasses.replace(
        _extended(level, present),
        cpu=llvm.get_host_cpu_name(),
        l1_bytes=caches.get(1, level.l1_bytes),
        l2_bytes=caches.get(2, level.l2_bytes),
    )


def _host_level() -> Target:
    machine = platform.machine()
    if machine == "aarch64":
        return _AARCH64
    if machine == "x86_64":
        present = llvm.get_host_cpu_features()
        for level in (_V4, _V3, _V2):
            if all(present.get(feature) for feature in level.features):
                return level
    raise GeError(f"this processor ({machine}) is not supported: it takes AArch64, or x86-64 with SSE4.2")


def _host_data_caches() -> dict[int, int]:
    """Bytes by cache level. Sandboxes hide some or all of them."""
    sizes = {}
    for cache in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            kind, level, size = ((cache / field).read_text().strip() for field in ("type", "level", "size"))
            if kind != "Instruction" and (kibibytes := int(size.removesuffix("K"))):
                sizes[int(level)] = kibibytes * _KIB
        except (OSError, ValueError):
            continue
    return sizes
