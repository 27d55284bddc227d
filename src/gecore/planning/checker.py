"""The proof that a plan has no race and no deadlock. It runs on every compile.

It trusts none of the planners and shares none of their reasoning: it reads only the finished steps, and the
order in which the buffers are stacked.
"""

from __future__ import annotations

import itertools
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from gecore.ir import symbolic
from gecore.ir.dtypes import Array
from gecore.ir.symbolic import Compound, Dim, Symbol
from gecore.planning.buffers import Buffer, Home
from gecore.planning.elements import Load
from gecore.planning.kernels import extent, nests
from gecore.planning.plan import (
    Allocate,
    Fork,
    Launch,
    Plan,
    Reserve,
    Step,
    all_steps,
    blocks_of,
    bound_by,
    callbacks_in,
    needed_symbols,
    reads,
    writes,
)


class UnsafePlan(AssertionError):
    """A fault in the compiler, caught before it could give a wrong answer."""


@dataclass(frozen=True)
class _Moment:
    """When a step runs: its place in the block and, inside a fork, its segment and its place there."""

    time: int
    segment: int = 0
    place: int = 0
    follows: frozenset[int] = frozenset()  # the segments that are finished by then

    def precedes(self, other: _Moment) -> bool:
        if self.time != other.time:
            return self.time < other.time
        return self.place < other.place if self.segment == other.segment else self.segment in other.follows


@dataclass(frozen=True)
class _Use:
    moment: _Moment
    step: Step
    writes: bool


def check_plan(plan: Plan) -> None:
    """Raise `UnsafePlan` unless the plan is proved safe."""
    given = {symbol for value in plan.graph.inputs for symbol in value.type.symbols}
    _check_block(plan.steps, given | {state.capacity for state in plan.states if state.capacity}, set())
    _check_callbacks(plan.steps)


def _check_callbacks(steps: Sequence[Step]) -> None:
    if any(callbacks_in(step) for step in all_steps(steps) if isinstance(step, Fork)):
        raise UnsafePlan("a host function is called on a stream, which may not be the caller's thread")
    turns = [callback.turn for step in steps for callback in callbacks_in(step) if callback.turn is not None]
    if turns != list(range(len(turns))):
        raise UnsafePlan("host functions with effects are left out, or called in another order")


def _moments(steps: Sequence[Step]) -> Iterator[tuple[_Moment, Step]]:
    for time, step in enumerate(steps):
        if not isinstance(step, Fork):
            yield _Moment(time), step
            continue
        closures: list[frozenset[int]] = []
        for number, segment in enumerate(step.segments):
            if not all(0 <= other < number for other in segment.after):
                raise UnsafePlan(f"segment {number} waits for one that comes later, which may deadlock")
            closures.append(frozenset(segment.after).union(*(closures[other] for other in segment.after)))
            for place, inner in enumerate(segment.steps):
                yield _Moment(time, number, place, closures[-1]), inner


def _check_block(steps: Sequence[Step], known: set[Symbol], outer: set[Buffer]) -> None:
    uses: dict[Buffer, list[_Use]] = defaultdict(list)
    bound = dict.fromkeys(known, _Moment(-1))
    present = set(outer)
    for moment, step in _moments(steps):
        for symbol in needed_symbols(step):
            if symbol not in bound or not bound[symbol].precedes(moment):
                raise UnsafePlan(f"{_name(step)} needs the size {symbol} before it is known")
        bound.update(dict.fromkeys(bound_by(step), moment))
        present.update(
            step.buffers if isinstance(step, Reserve) else [step.buffer] if isinstance(step, Allocate) else ()
        )
        for buffer in (*reads(step), *writes(step)):
            if buffer.home in (Home.ARENA, Home.OUTPUT) and buffer not in present:
                raise UnsafePlan(f"{_name(step)} uses a buffer that has no memory yet")
        for buffer in dict.fromkeys((*reads(step), *writes(step))):
            uses[buffer].append(_Use(moment, step, buffer in writes(step)))
        if isinstance(step, Launch):
            _check_in_place(step)
        for block in blocks_of(step):
            _check_block(block.steps, set(bound), present)
    for buffer, its_uses in uses.items():
        _check_uses(buffer, its_uses, written_here=buffer.home is Home.ARENA and buffer not in outer)
    for step in steps:
        if isinstance(step, Reserve):
            _check_region(step.buffers, uses)


def _name(step: Step) -> str:
    return f"the kernel of '{nests(step.kernel)[-1].names[-1]}'" if isinstance(step, Launch) else type(step).__name__


def _check_uses(buffer: Buffer, uses: list[_Use], written_here: bool) -> None:
    if buffer.home in (Home.INPUT, Home.WEIGHT):
        if any(use.writes for use in uses):
            raise UnsafePlan("an input or a weight is overwritten")
        return
    if written_here and not uses[0].writes and buffer.size != 0:
        raise UnsafePlan(f"{_name(uses[0].step)} reads a buffer that nobody has written")
    for _, together in itertools.groupby(uses, lambda use: use.moment.time):
        races = [
            (first.step, second.step)
            for first, second in itertools.combinations(together, 2)
            if (first.writes or second.writes) and not first.moment.precedes(second.moment)
        ]
        if races and not _write_apart(buffer, *{id(step): step for race in races for step in race}.values()):
            for a, b in races:
                if not _write_apart(buffer, a, b):
                    raise UnsafePlan(f"{_name(a)} and {_name(b)} race for a buffer")


def _write_apart(buffer: Buffer, *steps: Step) -> bool:
    """Whether the steps only write a buffer, and no two of them the same element."""
    places = []
    for step in steps:
        if not isinstance(step, Launch) or buffer in reads(step) or needed_symbols(step):
            return False
        targets = [nest.destination for nest in nests(step.kernel)]
        offsets = [target.dims[0] for target in targets if isinstance(target, Load) and target.buffer.memory is buffer]
        places.append(np.unique(np.concatenate([_all_values(offset).ravel() for offset in offsets])))
    return np.unique(np.concatenate(places)).size == sum(map(len, places))


def _all_values(offset: Dim) -> Array:
    axes = sorted(symbolic.symbols_of(offset), key=str)
    grids = dict(zip(axes, np.indices([symbolic.evaluate(extent(axis), {}) for axis in axes], sparse=True)))
    functions = {"//": np.floor_divide, "%": np.mod, "min": np.minimum, "max": np.maximum}

    def value(dim: Dim) -> Array:
        result = np.zeros((), np.int64)
        for monomial, factor in symbolic.terms_of(dim).items():
            term = np.array(factor)
            for atom in monomial:
                assert isinstance(atom, Compound | Symbol)
                term = term * (
                    grids[atom] if isinstance(atom, Symbol) else functions[atom.op](value(atom.a), value(atom.b))
                )
            result = result + term
        return result

    return value(offset)


def _check_in_place(step: Launch) -> None:
    """A nest that overwrites an operand may read it only where it writes, and no later nest may read it."""
    overwritten: dict[Buffer, Buffer] = {}
    for nest in nests(step.kernel):
        target = nest.destination
        assert isinstance(target, Load)
        if target.buffer.takes_over is not None:
            overwritten[target.buffer.memory] = target.buffer
        for load in nest.inputs:
            if not isinstance(load, Load) or overwritten.get(load.buffer.memory, load.buffer) is load.buffer:
                continue
            same_place = target.buffer.memory is load.buffer.memory and load.dims == target.dims
            if not same_place or load in set(nest.summed):
                raise UnsafePlan(f"{_name(step)} overwrites an operand that it still needs")


def _check_region(buffers: Sequence[Buffer], uses: dict[Buffer, list[_Use]]) -> None:
    """Two buffers must be stacked one above the other, unless all uses of one precede all uses of the other."""
    heights = {buffer: height for height, buffer in enumerate(buffers)}
    if any(heights.get(lower, len(buffers)) >= heights[buffer] for buffer in buffers for lower in buffer.below):
        raise UnsafePlan("a buffer lies above one that is placed after it")
    beneath: dict[Buffer, int] = {}  # a bit for the height of each buffer that lies below, however far
    for buffer in buffers:
        beneath[buffer] = reduce(operator.or_, (beneath[lower] | 1 << heights[lower] for lower in buffer.below), 0)
    alive: list[Buffer] = []
    for buffer in sorted(
        (buffer for buffer in buffers if uses[buffer]), key=lambda buffer: uses[buffer][0].moment.time
    ):
        alive = [other for other in alive if uses[other][-1].moment.time >= uses[buffer][0].moment.time]
        for other in alive:
            lower, upper = (other, buffer) if heights[other] < heights[buffer] else (buffer, other)
            if not beneath[upper] >> heights[lower] & 1 and not _in_turn(uses[other], uses[buffer]):
                names = _name(uses[other][0].step), _name(uses[buffer][0].step)
                raise UnsafePlan(f"the buffers of {names[0]} and {names[1]} may overlap while both are alive")
        alive.append(buffer)


def _in_turn(a: list[_Use], b: list[_Use]) -> bool:
    return any(all(x.moment.precedes(y.moment) for x in first for y in second) for first, second in ((a, b), (b, a)))
