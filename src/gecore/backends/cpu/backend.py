"""From plans to the contents of an .om file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gecore.backends.cpu import toolchain
from gecore.backends.cpu.entry import write_entry
from gecore.backends.cpu.library import Library
from gecore.backends.cpu.target import Target
from gecore.backends.signature import signature
from gecore.planning.plan import Plan
from gecore.runtime.image import Image


def build_image(
    plans: Sequence[Plan], target: Target, info: dict[str, Any], progress: Callable[[int, int], None] | None = None
) -> Image:
    """Compile one plan, or one for each gear. `progress` is told how many functions are done, and of how many."""
    library = Library(target)
    entry = write_entry(plans, library)
    block = toolchain.build({name: code for code, name in library.names.items()} | {"entry": entry}, target, progress)
    inputs, outputs = signature([plan.graph for plan in plans])
    return Image(
        architecture=target.architecture,
        features=target.features,
        code=block.code,
        entry=block.offsets["entry"],
        inputs=inputs,
        outputs=outputs,
        faults=tuple(library.faults),
        weights=library.weights.weights,
        weight_bytes=library.weights.size,
        info=info,
    )
