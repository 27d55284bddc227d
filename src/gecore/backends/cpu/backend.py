"""From plans to the contents of an .om file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gecore.backends.cpu import toolchain
from gecore.backends.cpu.entry import state_words, write_entry
from gecore.backends.cpu.kernels.frame import CHUNK_CYCLES
from gecore.backends.cpu.language.dots import tile_dot, vector_dot
from gecore.backends.cpu.language.vector import Function
from gecore.backends.cpu.library import Library
from gecore.backends.cpu.target import Target
from gecore.backends.signature import gear_sizes, signature
from gecore.backends.weights import WeightPool
from gecore.ir.dtypes import DType
from gecore.planning.options import Machine
from gecore.planning.plan import Plan
from gecore.runtime.image import Image


def machine(target: Target) -> Machine:
    """A target as the planner's cost model sees it."""
    lanes = target.lanes(DType.F32)
    of_bytes = tile_dot(target, DType.U8) or vector_dot(target, DType.U8) or vector_dot(target, DType.I8)
    return Machine(
        multiply_adds=2 * lanes,
        elements=lanes,
        weight_bytes=24,
        cache_bytes=target.l2_bytes,
        split_cycles=CHUNK_CYCLES,
        event_cycles=CHUNK_CYCLES // 4,
        wide_cycles=10 * CHUNK_CYCLES,
        forms_tandems=True,
        windows_mix_channels=True,
        left_byte=of_bytes.left if of_bytes else None,
        bytes_saturate=of_bytes is not None and of_bytes.saturates,
        bytes_take_tiles=tile_dot(target, DType.U8) is not None,
        bfloat16_speed=16 if tile_dot(target, DType.BF16) else 2 if vector_dot(target, DType.BF16) else 0,
    )


def build_image(
    plans: Sequence[Plan],
    target: Target,
    info: dict[str, Any],
    progress: Callable[[int, int], None] | None = None,
    before_kernel: int | None = None,
    watch: Callable[[str, Library], None] | None = None,
    weights: WeightPool | None = None,
    may_flush: bool = True,
) -> Image:
    """Compile one plan, or one for each gear. `progress` is told how many functions are done, and of how many."""
    library = Library(target, before_kernel, weights, may_flush)
    entry = write_entry(plans, library)
    if watch:
        watch("code", library)
    return link_image(plans, library, entry, info, progress)


def link_image(
    plans: Sequence[Plan],
    library: Library,
    entry: Function,
    info: dict[str, Any],
    progress: Callable[[int, int], None] | None = None,
) -> Image:
    """Compile an entry function and all that it refers to."""
    target = library.target
    block = toolchain.build({name: code for code, name in library.names.items()} | {"entry": entry}, target, progress)
    inputs, outputs = signature(plans)
    return Image(
        architecture=target.architecture,
        features=(*target.features, *sorted({name for code in library.names for name in code.extensions})),
        code=block.code,
        entry=block.offsets["entry"],
        inputs=inputs,
        outputs=outputs,
        faults=tuple(library.faults),
        weights=library.weights.weights,
        weight_bytes=library.weights.size,
        info=info | {"catalogue": library.catalogue.as_json(plans)},
        state_words=state_words(plans[0].states),
        gears=gear_sizes(plans),
        host_calls=tuple(library.host_calls),
    )
