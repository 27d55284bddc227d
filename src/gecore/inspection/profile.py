"""Where a model's time goes, and how far each kernel is from what this machine can do."""

from __future__ import annotations

import dataclasses
import json
import math
import os
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, NamedTuple

from gecore.errors import GeError
from gecore.inspection.limits import Limits
from gecore.inspection.tracing import Run, record
from gecore.runtime import _native
from gecore.runtime.files import replace_atomically

NEAR_LIMIT = 0.9
_COUNTS = ("multiply_adds", "direct_multiply_adds", "operations", "weight_bytes", "read_bytes", "written_bytes")
_OPERATIONS: dict[str, Callable[..., int]] = {
    "+": lambda *terms: sum(terms),
    "*": lambda *factors: math.prod(factors),
    "//": lambda a, b: a // max(b, 1),
    "%": lambda a, b: a % max(b, 1),
    "min": min,
    "max": max,
}


@dataclass(frozen=True)
class KernelProfile:
    """One kernel of the plan. Times and counts are for one run of the model: all its calls together."""

    number: int
    nodes: list[str]  # as the source names them
    kind: str
    shape: str
    steps: list[str]  # its element-wise primitives
    function: str  # kernels with the same code have the same one
    stream: int
    chunks: int
    calls: int
    ms: float  # where streams overlap, their kernels split the time
    flops: int  # as done: two for a multiply-add, one for an element-wise primitive
    direct_flops: int  # the same, had Winograd saved nothing
    operand_type: str
    bytes: int  # read and written, each once
    weight_bytes: int  # of those
    gflops: float
    gbps: float
    bound: str  # the limit that allows the least speed: "arithmetic" or "memory"; "" for a host operator
    limit_ms: float  # the time at that limit
    limit_share: float


class Span(NamedTuple):
    """One call of a kernel, in microseconds from the start of the run."""

    kernel: int
    stream: int
    thread: int
    start: float
    duration: float


@dataclass(frozen=True)
class Profile:
    """Each time is a median over the runs."""

    threads: int
    runs: int
    run_ms: float  # without the trace
    traced_run_ms: float
    kernels_ms: float  # the sum over all kernels
    flops: int
    bytes: int
    limit_ms: float  # the sum over all kernels
    limit_share: float  # limit_ms over run_ms
    share_near_limit: float  # of the kernels' time: that in kernels at 90% of their limit or more
    peak_gflops: dict[str, float]  # by the type of the operands
    weight_gbps: float  # at which this machine reads as many bytes as the model's weights, over and over
    memory_gbps: dict[int, float]  # the same, by the bytes read
    kernels: list[KernelProfile]  # those that ran, in the order of the plan
    timeline: list[Span] = field(repr=False)  # of the run that came closest to the medians

    def as_json(self) -> dict[str, Any]:
        """All but the timeline."""
        facts = dataclasses.asdict(dataclasses.replace(self, timeline=[]))
        return {name: value for name, value in facts.items() if name != "timeline"}

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the timeline in the Trace Event format, which Perfetto opens. Each stream is a track."""
        kernels = {kernel.number: kernel for kernel in self.kernels}
        events: list[dict[str, Any]] = [{"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "model"}}]
        for stream in sorted({span.stream for span in self.timeline}):
            track = {"name": f"stream {stream}"}
            events.append({"ph": "M", "name": "thread_name", "pid": 1, "tid": stream + 1, "args": track})
        for span in self.timeline:
            kernel = kernels[span.kernel]
            facts = {
                name: getattr(kernel, name) for name in ("number", "nodes", "shape", "gflops", "gbps", "limit_share")
            }
            # In whole nanoseconds, which Perfetto counts in, so that rounding makes no neighbours overlap.
            start, end = round(span.start * 1e3), round((span.start + span.duration) * 1e3)
            place = {"pid": 1, "tid": span.stream + 1, "ts": start / 1e3, "dur": max(end - start - 1, 0) / 1e3}
            name = joined_names(kernel.nodes) or kernel.kind
            events.append(
                {"ph": "X", "name": name, "cat": kernel.kind, **place, "args": facts | {"thread": span.thread}}
            )
        with replace_atomically(path) as file:
            file.write(json.dumps({"traceEvents": events, "displayTimeUnit": "ns"}).encode())


def show_sizes(sizes: Iterable[tuple[str, Iterable[object]]]) -> str:
    """A kernel's shape, as in "m=8x128 n=384"."""
    return " ".join(f"{label}={'x'.join(map(str, each))}" for label, each in sizes)


def joined_names(names: list[str]) -> str:
    """The names in a row, with the path that all share written once."""
    folders = zip(*(name.split("/")[:-1] for name in names)) if len(names) > 1 else ()
    shared = "".join(f"{same[0]}/" for same in takewhile(lambda level: len(set(level)) == 1, folders))
    rest = ", ".join(name.removeprefix(shared) for name in names)
    return f"{shared}{{{rest}}}" if len(shared) > 1 else ", ".join(names)


def profile(native: _native.Model, info: Mapping[str, Any], run: Callable[[], object], seconds: float) -> Profile:
    """Profile the native model that `run` runs."""
    if native.cuda_capability:
        raise GeError("a model for a GPU cannot be profiled here: use NVIDIA's Nsight Systems")
    if "catalogue" not in info:
        raise GeError("this .om has no list of its kernels, since an earlier release wrote it: compile it again")
    catalogue, recording, limits = info["catalogue"], record(native, run, seconds), Limits(native.threads)
    medians, typical = recording.medians()
    try:
        launches, (counts, sizes) = catalogue["launches"], _count_work(catalogue, typical)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise GeError(f"the model's list of kernels is damaged ({error!r}): compile it again") from error
    tick_ms = recording.tick_seconds * 1e3
    weights = {number: count["weight_bytes"] // count["calls"] for number, count in counts.items()}
    all_weights, loop_weights = sum(weights.values()), sum(size for k, size in weights.items() if launches[k][2])
    kernels = []
    for number, count in sorted(counts.items()):
        place, stream, repeated, *nodes = launches[number]
        work, ms = catalogue["works"][place], medians[number] * tick_ms
        flops = 2 * count["multiply_adds"] + count["operations"]
        moved = count["weight_bytes"] + count["read_bytes"] + count["written_bytes"]
        bound, limit_ms = _limit(count, work.get("type", ""), loop_weights if repeated else all_weights, limits)
        shape = ((label, [_value(x, sizes[number]) for x in dims]) for label, *dims in work.get("sizes", ()))
        kernels.append(
            KernelProfile(
                number=number,
                nodes=nodes,
                kind=work["kind"],
                shape=show_sizes(shape),
                steps=work.get("steps", []),
                function=work.get("function", ""),
                stream=stream,
                chunks=_value(work.get("chunks", 1), sizes[number]),
                calls=count["calls"],
                ms=ms,
                flops=flops,
                direct_flops=2 * count["direct_multiply_adds"] + count["operations"],
                operand_type=work.get("type", ""),
                bytes=moved,
                weight_bytes=count["weight_bytes"],
                gflops=_ratio(flops / 1e6, ms),
                gbps=_ratio(moved / 1e6, ms),
                bound=bound,
                limit_ms=limit_ms,
                limit_share=_ratio(limit_ms, ms),
            )
        )
    run_ms, kernels_ms = statistics.median(recording.plain_ticks) * tick_ms, sum(kernel.ms for kernel in kernels)
    limit_ms, weight_rate = sum(kernel.limit_ms for kernel in kernels), limits.bytes_per_second(all_weights)
    calls = zip(
        *(column[typical.is_kernel].tolist() for column in (typical.what, typical.thread, typical.start, typical.end))
    )
    return Profile(
        threads=limits.threads,
        runs=len(recording.traced),
        run_ms=run_ms,
        traced_run_ms=statistics.median(run.ticks for run in recording.traced) * tick_ms,
        kernels_ms=kernels_ms,
        flops=sum(kernel.flops for kernel in kernels),
        bytes=sum(kernel.bytes for kernel in kernels),
        limit_ms=limit_ms,
        limit_share=_ratio(limit_ms, run_ms),
        share_near_limit=_ratio(sum(kernel.ms for kernel in kernels if kernel.limit_share >= NEAR_LIMIT), kernels_ms),
        peak_gflops={name: rate / 1e9 for name, rate in limits.arithmetic.items()},
        weight_gbps=weight_rate / 1e9,
        memory_gbps={size: rate / 1e9 for size, rate in sorted(limits.memory.items())},
        kernels=kernels,
        timeline=[
            Span(number, launches[number][1], thread, start * tick_ms * 1e3, (end - start) * tick_ms * 1e3)
            for number, thread, start, end in calls
        ],
    )


def _count_work(catalogue: Mapping[str, Any], run: Run) -> tuple[dict[int, Counter[str]], dict[int, dict[int, int]]]:
    """For each kernel that ran: its calls and their work, and the symbols' values at the last of them."""
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    last_sizes = {}
    for sizes, called in run.by_sizes():
        now = dict(sizes)
        for number, calls in Counter(called.tolist()).items():
            work = catalogue["works"][catalogue["launches"][number][0]]
            counts[number].update({name: calls * _value(work.get(name, 0), now) for name in _COUNTS}, calls=calls)
            last_sizes[number] = now
    return counts, last_sizes


def _value(formula: Any, sizes: Mapping[int, int]) -> int:
    if isinstance(formula, int):
        return formula
    sign, *operands = formula
    return sizes[operands[0]] if sign == "symbol" else _OPERATIONS[sign](*(_value(x, sizes) for x in operands))


def _limit(count: Counter[str], operands: str, all_weights: int, limits: Limits) -> tuple[str, float]:
    """Which limit holds a kernel back, and its milliseconds at that limit.

    A weight is read again only after all the others, so they come from wherever they all fit. A kernel's other
    tensors may just have been written, so they come from wherever they fit by themselves.
    """
    if not operands:
        return "", 0.0
    arithmetic = count["operations"] / limits.operations_per_second("float32")
    if count["multiply_adds"]:
        arithmetic += 2 * count["multiply_adds"] / limits.operations_per_second(operands)
    tensors = count["read_bytes"] + count["written_bytes"]
    memory = tensors / limits.bytes_per_second(1 << max((tensors // count["calls"]).bit_length() - 1, 0))
    memory += count["weight_bytes"] / limits.bytes_per_second(all_weights)
    return ("arithmetic", arithmetic * 1e3) if arithmetic > memory else ("memory", memory * 1e3)


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole > 0 else 0.0
