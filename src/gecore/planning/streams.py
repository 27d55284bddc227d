"""Streams: independent steps side by side, where that beats splitting each of them over the workers.

A *wide* step keeps every worker busy by itself, and runs alone. The *narrow* steps between wide ones are dealt
out to streams by their critical paths, and become a `Fork` if the cost model finds that clearly faster.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from gecore.ir.symbolic import Symbol
from gecore.planning.dependencies import predecessors, work
from gecore.planning.kernels import nests
from gecore.planning.memory import typical
from gecore.planning.options import PlanOptions
from gecore.planning.plan import (
    Bind,
    Fork,
    Launch,
    Repeat,
    Segment,
    Step,
    all_steps,
    blocks_of,
    bound_by,
    callbacks_in,
    needed_symbols,
)

MOST_SEGMENTS = 64  # the runtime keeps their events in one word
_MOST_STEPS = 256  # that one fork is sought among
_DEFAULT_STREAMS = 4
_TYPICAL_TURNS = 50  # of a loop
_STEP_CYCLES = 40


@dataclass(frozen=True)
class _Task:
    step: Step
    alone: int  # cycles on one worker
    split: int  # cycles if each kernel is split over two
    label: str | None
    narrow: bool


def assign_streams(steps: Sequence[Step], checked: Collection[Symbol], options: PlanOptions) -> list[Step]:
    """The steps, with some of them gathered into forks.

    One that binds a `checked` symbol stays outside, and so does one that calls a host function.
    """
    before, tasks = predecessors(steps, checked), [_task(step, options) for step in steps]
    tasks = [task if set(bound_by(task.step)).isdisjoint(checked) else replace(task, narrow=False) for task in tasks]
    done: set[int] = set()
    result: list[Step] = []
    for time in range(len(steps)):
        if time in done:
            continue
        group = _narrow_group(tasks, before, time, done)
        pieces = [(piece, _fork(piece, tasks, before, options)) for piece in _between_waists(group, before)]
        while pieces and pieces[-1][1] is None:
            pieces.pop()
        if not pieces:  # then leave the steps up to the next wide one as they are
            pieces = [([t], None) for place, t in enumerate(group) if t == time + place] or [([time], None)]
        for piece, fork in pieces:
            result += [steps[t] for t in piece] if fork is None else [fork]
            done.update(piece)
    return result


def _task(step: Step, options: PlanOptions) -> _Task:
    machine, alone, split, narrow = options.machine, _STEP_CYCLES, _STEP_CYCLES, not isinstance(step, Bind)
    if isinstance(step, Launch):
        cycles = work(step.kernel, machine)
        alone, narrow = alone + typical(cycles), isinstance(cycles, int) and cycles < machine.wide_cycles
        split = min(alone, alone // 2 + machine.split_cycles)
    for block in blocks_of(step):
        inner = [_task(each, options) for each in block.steps]
        turns = _TYPICAL_TURNS if isinstance(step, Repeat) else 1
        alone = max(alone, turns * sum(task.alone for task in inner))
        split = max(split, turns * sum(task.split for task in inner))
        narrow = narrow and all(task.narrow or isinstance(task.step, Bind) for task in inner)
    launches = [each for each in all_steps([step]) if isinstance(each, Launch)] if options.stream_labels else []
    names = (name for launch in launches for nest in nests(launch.kernel) for name in nest.names)
    label = next((options.stream_labels[name] for name in names if name in options.stream_labels), None)
    return _Task(step, alone, split, label, (narrow or label is not None) and not callbacks_in(step))


def _narrow_group(tasks: list[_Task], before: Sequence[set[int]], start: int, done: set[int]) -> list[int]:
    """The narrow steps from `start` on that wait for no wide one, and for no size that one of them finds."""
    group: dict[int, None] = {}
    found: set[Symbol] = set()
    for time in range(start, min(start + _MOST_STEPS, len(tasks)) if tasks[start].narrow else start):
        step = tasks[time].step
        if time in done or not tasks[time].narrow or not all(t in done or t in group for t in before[time]):
            continue
        if found and found & needed_symbols(step):
            continue
        group[time] = None
        found.update(bound_by(step))
    return list(group)


def _ancestors(group: list[int], before: Sequence[set[int]]) -> dict[int, int]:
    """For each step, a bit for each place in the group whose step it follows."""
    places = {time: place for place, time in enumerate(group)}
    masks: dict[int, int] = {}
    for time in group:
        masks[time] = 0
        for other in before[time] & places.keys():
            masks[time] |= masks[other] | 1 << places[other]
    return masks


def _between_waists(group: list[int], before: Sequence[set[int]]) -> list[list[int]]:
    """Cut the group where every later step follows every earlier one."""
    masks, pieces, common, end = _ancestors(group, before), [], -1, len(group)
    for place in reversed(range(len(group))):
        common &= masks[group[place]]
        if common == (1 << place) - 1:
            pieces.append(group[place:end])
            end = place
    return pieces[::-1]


def _fork(piece: list[int], tasks: list[_Task], before: Sequence[set[int]], options: PlanOptions) -> Fork | None:
    if len(piece) < 2:
        return None
    machine, most = options.machine, options.streams or _DEFAULT_STREAMS
    labels = list(dict.fromkeys(label for time in piece if (label := tasks[time].label) is not None))
    if labels:
        count = min(len(labels) + 1, options.streams or len(labels) + 1)
        pinned = {label: (place + 1) % count for place, label in enumerate(labels)}
        _, streams = _deal(piece, tasks, before, count, pinned, machine.event_cycles)
        return _segments(streams, tasks, before)
    cycles, streams = _deal(piece, tasks, before, 2, {}, machine.event_cycles)
    serial = sum(tasks[time].split for time in piece)
    if cycles + machine.split_cycles > min(0.85 * serial, serial - machine.split_cycles):
        return None
    # More streams than workers only add events, and the workers are not known yet: so only for coarse work.
    if most > 2 and cycles > machine.wide_cycles:
        wider, others = _deal(piece, tasks, before, most, {}, machine.event_cycles)
        streams = others if wider < 0.75 * cycles else streams
    return _segments(streams, tasks, before)


def _deal(
    piece: list[int], tasks: list[_Task], before: Sequence[set[int]], count: int, pinned: dict[str, int], event: int
) -> tuple[int, dict[int, int]]:
    """Give each step, longest remaining path first, to the stream where it can start soonest.

    Gives the cycles that all this takes, and each step's stream in the order of their starts.
    """
    paths = {time: tasks[time].alone for time in piece}
    for time in reversed(piece):
        for other in before[time] & paths.keys():
            paths[other] = max(paths[other], tasks[other].alone + paths[time])
    free = [0] + [event] * (count - 1)
    starts: dict[int, int] = {}
    ends: dict[int, int] = {}
    streams: dict[int, int] = {}
    for time in sorted(piece, key=lambda t: -paths[t]):
        waits = before[time] & paths.keys()
        label = tasks[time].label
        choices = range(count) if not pinned else [0 if label is None else pinned[label]]
        soonest = {s: max([free[s], *(ends[t] + event * (streams[t] != s) for t in waits)]) for s in choices}
        # Moving a step away from its operands, or off the first stream, must gain more than it costs.
        homes = {streams[t] for t in waits} or {0}
        stream = streams[time] = min(soonest, key=lambda s: soonest[s] + event * (s not in homes))
        starts[time] = soonest[stream]
        free[stream] = ends[time] = starts[time] + tasks[time].alone
    return max(ends.values()), {time: streams[time] for time in sorted(piece, key=starts.__getitem__)}


def _segments(streams: dict[int, int], tasks: list[_Task], before: Sequence[set[int]]) -> Fork | None:
    """Cut the streams at their events, leaving out each event that others imply."""
    order = list(streams)
    bits = {time: 1 << place for place, time in enumerate(order)}
    known: dict[int, int] = {}  # for each step, the steps that are sure to be finished when it is
    last: dict[int, int] = {}
    events: dict[int, list[int]] = {}
    for time, stream in streams.items():
        finished, events[time] = known[last[stream]] if stream in last else 0, []
        for other in sorted(before[time] & bits.keys(), key=bits.__getitem__, reverse=True):
            if not finished & bits[other]:
                events[time].append(other)
                finished |= known[other]
        known[time], last[stream] = finished | bits[time], time
    signals = {other for others in events.values() for other in others}
    numbers = {stream: number for number, stream in enumerate(sorted(set(streams.values())))}
    segments: list[Segment] = []
    segment_of: dict[int, int] = {}
    last.clear()
    for time, stream in streams.items():
        previous = [last[stream]] if stream in last else []
        if previous and not events[time] and previous[0] not in signals:
            segment_of[time] = segment_of[previous[0]]
        else:
            segment_of[time] = len(segments)
            segments.append(Segment(numbers[stream], tuple(segment_of[t] for t in (*previous, *events[time])), []))
        segments[segment_of[time]].steps.append(tasks[time].step)
        last[stream] = time
    return Fork(tuple(segments)) if len(numbers) > 1 and len(segments) <= MOST_SEGMENTS else None
