"""From plans to the contents of an .om file for a GPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from gecore.backends.cpu.backend import link_image
from gecore.backends.cpu.entry import write_entry
from gecore.backends.cpu.library import Library
from gecore.backends.cuda import toolchain
from gecore.backends.cuda.host import DeviceHost, with_bundles
from gecore.backends.cuda.library import DeviceLibrary
from gecore.backends.cuda.target import CudaTarget
from gecore.backends.weights import WeightPool
from gecore.planning.plan import Plan
from gecore.runtime.image import DeviceCode, Image


def build_cuda_image(
    plans: Sequence[Plan],
    target: CudaTarget,
    info: dict[str, Any],
    precision: str | None = None,
    progress: Callable[[int, int], None] | None = None,
    weights: WeightPool | None = None,
) -> Image:
    """Compile one plan, or one for each gear. `progress` is told how many kernels are done, and of how many."""
    library, kernels = Library(target.host, weights=weights), DeviceLibrary(precision)
    entry = write_entry(list(map(with_bundles, plans)), library, partial(DeviceHost, kernels=kernels))
    device = DeviceCode(target.capability, toolchain.build(kernels.nodes, target, progress), len(kernels.reports))
    return replace(link_image(plans, library, entry, info | {"cubins": len(kernels.nodes)}), device=device)
