"""One stage of element-wise work, a reduction, a scan or a scatter: its vectors and its inner loops."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from gecore.backends.cpu.kernels.scope import CHAINS, Scope, cycles, is_costly, lane_stride, register_dtype
from gecore.backends.cpu.kernels.tiling import FAR_BYTES_PER_CYCLE
from gecore.backends.cpu.language import elementwise
from gecore.backends.cpu.language.vector import Val, Variable
from gecore.backends.cpu.target import Target
from gecore.ir import symbolic
from gecore.ir.symbolic import Dim, Symbol
from gecore.ops import primitives as p
from gecore.planning.buffers import Home
from gecore.planning.elements import Apply, Element, Load, Lookup, symbols_in, walk
from gecore.planning.kernels import Axes, Stage, extent, volume
from gecore.planning.memory import typical

RUN_STEPS = 512  # about how many terms one lane of a long sum takes before it starts afresh
_LARGE_BYTES = 1 << 18
_Spans = Mapping[Symbol, tuple[Val, Val]]


@dataclass(frozen=True)
class Vectors:
    """The axis of a stage that vectors run along, if any, and their widths from the widest down."""

    axis: Symbol | None
    widths: tuple[int, ...]


def stage_cycles(stage: Stage, vectors: Vectors, axes: Axes) -> Dim:
    steps = [
        symbolic.ceil_div(extent(a), vectors.widths[-1]) if a == vectors.axis else extent(a)
        for a in axes + stage.reduced
    ]
    return symbolic.product(steps) * vector_cycles(stage, vectors) + (16 if stage.reduced else 2)


def vector_cycles(stage: Stage, vectors: Vectors) -> int:
    """Of the narrowest vector. Little work on a large tensor waits for its bytes."""
    loads = (x for x in (*stage.inputs, stage.target) if isinstance(x, Load) and x.buffer.home is not Home.SCRATCH)
    far = (x for x in loads if typical(x.buffer.bytes) >= _LARGE_BYTES and vectors.axis in symbols_in(x))
    return max(cycles(stage.inputs), sum(x.dtype.size for x in far) * vectors.widths[-1] // FAR_BYTES_PER_CYCLE)


def choose_vectors(stage: Stage, target: Target) -> Vectors:
    """The axis along which the stage takes the fewest steps, counting a load of scattered lanes as one step each."""
    elements = [*stage.inputs, stage.target]
    lanes = target.vector_bytes // max(
        4, min(element.dtype.size for element in elements if element.dims or element.operands)
    )
    terms = list(walk([stage.term])) if stage.term is not None else []
    finishing = [*walk([stage.body]), stage.target]

    def steps(part: list[Element], axis: Symbol | None) -> float:
        if axis is None:
            return cycles(part)
        scattered = sum(_is_scattered(element, axis, lanes) for element in part)
        size = max(typical(extent(axis)), 1)
        return (cycles(part) + scattered * min(lanes, size) * 1.5) * -(-size // lanes) / size

    def cost(axis: Symbol | None) -> float:
        across_lanes = axis in stage.reduced
        finish = steps(finishing, None) + 8 if across_lanes else steps(finishing, axis)
        return steps(terms, axis) * typical(volume(stage.reduced)) + finish

    candidates = [*reversed(stage.axes), *([] if stage.running else reversed(stage.reduced))]
    if stage.serial:  # steps along an axis that no index depends on cannot collide
        candidates = [axis for axis in candidates if _is_whole_in_target(stage, axis)]
    axis = min([*candidates, None], key=cost)
    if axis is None:
        return Vectors(None, (1,))
    while lanes > 2 and symbolic.at_most(extent(axis), lanes // 2):
        lanes //= 2
    # Sums wait for one another, and so do the steps of a costly function.
    waits = bool(stage.reduced) or any(map(is_costly, finishing))
    chained = waits and cycles(terms or finishing) < 48 and not any(_is_scattered(x, axis, lanes) for x in elements)
    return Vectors(axis, (lanes * CHAINS, lanes) if chained and typical(extent(axis)) >= lanes * CHAINS else (lanes,))


def _is_whole_in_target(stage: Stage, axis: Symbol) -> bool:
    chosen = any(axis in symbols_in(index) for index in stage.target.operands[1:])
    return not chosen and symbolic.stride_of(stage.destination.dims[0], axis) == 1


def _is_scattered(element: Element, axis: Symbol, lanes: int) -> bool:
    if isinstance(element, Lookup):
        return any(axis in symbols_in(index) for index in element.operands[1:])
    return isinstance(element, Load) and lane_stride(element.dims[0], axis, lanes) not in (0, 1)


def write_stage(
    scope: Scope,
    stage: Stage,
    vectors: Vectors,
    axes: Axes,
    span: tuple[Val, Val] | None = None,
    feeder: Stage | None = None,
) -> None:
    """The loops over those of a stage's `axes` that are still open, and all inside them.

    A `feeder` is element-wise work along the reduction's axis, each vector of which is done just before its terms.
    """
    axis = vectors.axis
    with scope.loops(tuple(other for other in axes if other != axis)) as place:
        if axis is None:
            _write_in_lanes(place, stage)
        elif axis in stage.reduced:
            total = _in_runs(place, stage, vectors, partial(_across_lanes, place, stage, vectors, axis, feeder))
            place.finish(stage.target, stage.body, total)
        else:
            with _if_any(place, (axis,)):
                place.hoist([stage.body])
                place.vectors(axis, vectors.widths, lambda vector: _write_in_lanes(vector, stage), span)


def reads_of(feeder: Stage, reduction: Stage) -> list[Load]:
    """The terms' loads from the memory that the feeder writes."""
    assert isinstance(feeder.target, Load)
    return [x for x in reduction.summed if isinstance(x, Load) and x.buffer.memory is feeder.target.buffer.memory]


def _if_any(scope: Scope, axes: Axes) -> contextlib.AbstractContextManager[None]:
    """Guards what is hoisted out of loops that may take no step, when its loads may not exist."""
    steps = volume(axes)
    return contextlib.nullcontext() if symbolic.below(0, steps) else scope.frame.e.when(scope.index(steps) > 0)


def start_total(scope: Scope, stage: Stage, lanes: int) -> Variable[Val]:
    assert stage.term is not None
    dtype = register_dtype(stage.term.dtype)
    return scope.frame.e.variable(scope.frame.e.const(p.identity(stage.reducer, dtype), dtype, lanes))


def combined(scope: Scope, stage: Stage, before: Val) -> Val:
    """A partial result with one more term."""
    e, term = scope.frame.e, stage.term
    assert term is not None
    sums_floats = stage.reducer == "add" and term.dtype.is_float and term.dtype is before.dtype
    if sums_floats and isinstance(term, Apply) and term.op == "mul":
        return e.fma(scope.value(term.operands[0]), scope.value(term.operands[1]), before)
    # In this order the next step waits for one instruction less of a maximum.
    return elementwise.apply(e, stage.reducer, e.convert(scope.value(term), before.dtype), before)


def _write_in_lanes(scope: Scope, stage: Stage) -> None:
    """Each lane is an element of the result."""
    if stage.term is None:
        scope.store(stage.target, scope.value(stage.body))
        return

    def reduce(spans: _Spans) -> Val:
        total = start_total(scope, stage, scope.lanes)
        with scope.loops(stage.reduced, spans) as step:
            total.set(combined(step, stage, total.get()))
            if stage.running:
                step.finish(stage.target, stage.body, total.get())
        return total.get()

    if stage.running:
        reduce({})
    else:
        scope.finish(stage.target, stage.body, _in_runs(scope, stage, Vectors(None, (1,)), reduce))


def _in_runs(scope: Scope, stage: Stage, vectors: Vectors, reduce: Callable[[_Spans], Val]) -> Val:
    """The whole reduction. A long sum of floats is a sum of short ones, or it would round its late terms away."""
    assert stage.term is not None
    e, widest = scope.frame.e, vectors.widths[0]
    if stage.reducer != "add" or not stage.term.dtype.is_float:
        return reduce({})
    if symbolic.at_most(volume(stage.reduced), 4 * RUN_STEPS * widest):
        return reduce({})
    axis = max(stage.reduced, key=lambda axis: typical(extent(axis)))
    others = max(typical(volume(tuple(other for other in stage.reduced if other != axis))), 1)
    length = max(RUN_STEPS // others, 1) * (widest if axis == vectors.axis else 1)
    total, end = start_total(scope, stage, scope.lanes), scope.index(extent(axis))
    with e.loop(0, end, length) as start:
        part = reduce({axis: (start, e.minimum(start + length, end))})
        total.set(total.get() + part)
    return total.get()


def _across_lanes(
    scope: Scope, stage: Stage, vectors: Vectors, axis: Symbol, feeder: Stage | None, spans: _Spans
) -> Val:
    """A reduction in which the lanes hold partial results of one element."""
    e, term, narrowest = scope.frame.e, stage.term, vectors.widths[-1]
    assert term is not None
    # A feeder needs the registers, and takes so long that a single partial result keeps nobody waiting.
    partials = {
        width: start_total(scope, stage, width) for width in (vectors.widths if feeder is None else [narrowest])
    }

    def accumulate(vector: Scope) -> None:
        if feeder is not None:
            fed = e.splat(vector.value(feeder.body), vector.lanes)
            vector.store(feeder.target, fed)
            # A load of a part vector would wait until its store has reached the cache.
            vector.computed.update(dict.fromkeys(reads_of(feeder, stage), fed))
        if vector.lanes not in partials:
            before = partials[narrowest].get()
            partials[narrowest].set(combine(narrowed(e.convert(vector.value(term), before.dtype)), before))
            return
        before = partials[vector.lanes].get()
        after, mask = combined(vector, stage, before), vector.mask
        partials[vector.lanes].set(after if mask is None else e.select(mask, after, before))

    def narrowed(x: Val) -> Val:
        while x.lanes > narrowest:
            half = x.lanes // 2
            x = combine(*(e.shuffle(x, None, range(start, start + half)) for start in (0, half)))
        return x

    def combine(a: Val, b: Val) -> Val:
        return elementwise.apply(e, stage.reducer, a, b)

    others = tuple(other for other in stage.reduced if other != axis)
    with _if_any(scope, stage.reduced), scope.loops(others, spans) as step:
        step.hoist([term] if feeder is None else [term, feeder.body])
        step.vectors(axis, vectors.widths, accumulate, spans.get(axis))
    total, *rest = (variable.get() for variable in partials.values())
    rest = rest if extent(axis) % vectors.widths[0] != 0 else []
    return e.fold_lanes(functools.reduce(combine, rest, narrowed(total)), combine)
