"""The pipeline, from a typed graph of operators to the contents of an .om file."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from gecore.backends.cpu.backend import build_image, machine
from gecore.backends.cpu.target import Target
from gecore.backends.cuda import target as cuda
from gecore.backends.cuda.backend import build_cuda_image
from gecore.backends.weights import WeightPool
from gecore.errors import GeError
from gecore.ir.graph import Graph
from gecore.ops.expansion import expand
from gecore.passes import DebugOptions, optimise
from gecore.passes.pipeline import NAMES
from gecore.passes.weight_quantisation import quantise_weights
from gecore.planning.figures import event_count, input_elements, kernel_count, largest_memory, stream_count
from gecore.planning.options import Machine, PlanOptions
from gecore.planning.planner import plan
from gecore.runtime.image import Image

# All that can be switched off by name.
SWITCHES = NAMES | {"flushing", "fusion", "winograd"}
# What a user may trade for speed: the operands of products in a narrower float, or their weights in so many bits.
_WEIGHT_BITS = {"int8-weights": 8, "int4-weights": 4}
PRECISIONS = (*cuda.PRECISIONS, *_WEIGHT_BITS)

# Told the stage that is under way, and how many of how many of its parts are done.
Progress = Callable[[str, int, int], None]


def no_progress(stage: str, done: int, total: int) -> None:
    pass


def compile_graphs(
    gears: Sequence[Graph],
    target: Target | cuda.CudaTarget,
    *,
    precision: str | None = None,
    reuse_memory: bool = True,
    streams: int | None = None,
    stream_labels: Mapping[str, str] | None = None,
    state: Mapping[str, str] | None = None,
    debug: DebugOptions | None = None,
    progress: Progress = no_progress,
    weights: WeightPool | None = None,
) -> Image:
    """Compile one graph, or several gears: the same model at different input shapes. The graphs stay as they are.

    The images of one file's targets are given the same `weights`.
    """
    debug, planned = debug or DebugOptions(), {}
    on_gpu = isinstance(target, cuda.CudaTarget)
    if precision in ("tf32", "fp16") and not on_gpu:
        raise GeError(f'precision="{precision}" is for the target "cuda": a CPU has "bf16" instead')
    options = PlanOptions(
        machine(target) if isinstance(target, Target) else cuda.MACHINE,
        reuse_memory=reuse_memory,
        streams=streams,
        stream_labels=stream_labels or {},
        state=state or {},
        fusion="fusion" not in debug.disabled,
        winograd="winograd" not in debug.disabled and not on_gpu,
        bfloat16=precision == "bf16" and not on_gpu,
        gear_transforms={} if len(gears) > 1 else None,
        poison=debug.poison,
    )
    idle = None if on_gpu and precision in cuda.PRECISIONS else _why_idle(precision, options.machine)
    for number, graph in enumerate(sorted(gears, key=input_elements, reverse=True)):
        progress("optimising", number, len(gears))
        debug.show("source", graph)
        primitives = expand(graph)
        debug.show("expansion", primitives)
        optimise(primitives, debug)
        if precision in _WEIGHT_BITS:
            if quantise_weights(primitives, _WEIGHT_BITS[precision]):
                idle = None
            debug.show("quantise_weights", primitives)
            optimise(primitives, debug)
        debug.show("optimised", primitives)
        progress("planning", number, len(gears))
        planned[graph] = plan(primitives, options)
        if debug.watch:
            debug.watch("plan", planned[graph])
    plans = [planned[graph] for graph in gears]
    info = {
        "target": target.name,
        "operators": _operator_count(gears[0]),
        "kernels": max(map(kernel_count, plans)),
        "streams": max(map(stream_count, plans)),
        "events": max(map(event_count, plans)),
        "host_operators": [],
        "memory": largest_memory(plans),
        "warnings": [f'precision="{precision}" has no effect {idle}'] if idle else [],
    }
    progress("writing kernels", 0, 1)
    compiling = partial(progress, "compiling kernels")
    if isinstance(target, cuda.CudaTarget):
        return build_cuda_image(plans, target, info, precision, compiling, weights)
    may_flush = "flushing" not in debug.disabled
    return build_image(plans, target, info, compiling, debug.before_kernel, debug.watch, weights, may_flush)


def _why_idle(precision: str | None, device: Machine) -> str | None:
    """Why a precision has no effect, unless the graph turns out to give it one."""
    if precision == "bf16" and not device.bfloat16_speed:
        return "on the arithmetic, since the target cannot multiply bfloat16: it only halves weights that few rows read"
    return "here: no matrix product has large weights" if precision in _WEIGHT_BITS else None


def _operator_count(graph: Graph) -> int:
    return sum(bool(node.inputs) + sum(map(_operator_count, node.subgraphs)) for node in graph)
