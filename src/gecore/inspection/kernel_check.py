"""Finding the first kernel that computes something else than its nodes mean.

The plan is built once more, with a look at each result as soon as it is written. The reference interpreter then goes
on from those results, and not from its own, so that each kernel answers only for its own error.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gecore.backends.cpu.backend import build_image
from gecore.backends.cpu.target import Target
from gecore.errors import GeError
from gecore.inspection.comparing import error_of, is_exact
from gecore.inspection.compilation import Arrays
from gecore.ir.dtypes import Array
from gecore.ir.graph import Value
from gecore.ops.reference import Sizes, interpret
from gecore.planning.buffers import Buffer, Home
from gecore.planning.plan import Branch, Callback, Fork, Launch, Plan, Repeat, Seed, Step
from gecore.planning.work import source_names
from gecore.runtime import host
from gecore.runtime.model import Model

_MOST_BYTES = 4 << 30  # of results that are kept; later ones go unchecked
_NEAR_TIES = 0.01  # the share of rounded results that may be off by one


@dataclass(frozen=True)
class KernelError:
    """How far one result of a kernel is from what the reference makes of the same operands."""

    launch: Launch
    value: Value
    error: float


@dataclass(frozen=True)
class KernelCheck:
    """What a run on one thread gave."""

    errors: list[KernelError]  # in the order of the graph
    outputs: Arrays | None  # None if it failed


def check_kernels(plan: Plan, target: Target, feeds: Mapping[str, Array]) -> KernelCheck:
    """Run a plan, and hold each kernel against the reference. `feeds` has all inputs of its graph."""
    looks = _Looks(plan)
    host.register(looks.function, looks.keep)
    try:
        model = Model.from_image(build_image([replace(plan, steps=looks.added_to(plan.steps))], target, {}), 1)
    finally:
        host.unregister(looks.function)
    outputs, errors = None, []
    with contextlib.suppress(GeError):  # what it wrote before it failed tells why
        results = model.run({x.name: feeds[x.name] for x in plan.inputs})
        outputs = dict(zip((spec.name for spec in model.outputs), results, strict=True))

    def compare(value: Value, expected: Array, sizes: Sizes) -> Array:
        if not looks.results.get(value):
            return expected
        found = looks.results[value].popleft()
        if isinstance(writer := looks.writers[value], Launch):
            errors.append(KernelError(writer, value, 0.0 if _near_ties(found, expected) else error_of(found, expected)))
        return found if found.shape == expected.shape else expected

    with contextlib.suppress(GeError):
        interpret(plan.graph, feeds, compare)
    return KernelCheck(errors, outputs)


def _near_ties(found: Array, expected: Array) -> bool:
    if found.shape != expected.shape or not is_exact(expected):
        return False
    differences = np.abs(found.astype(np.float64) - expected.astype(np.float64))
    return bool(differences.max(initial=0) <= 1 and differences.sum() <= _NEAR_TIES * expected.size)


class _Looks:
    """Calls of a host function that keeps the results of a plan's steps. Within a loop, a value has many."""

    def __init__(self, plan: Plan) -> None:
        self.storages, self.function, self.kept_bytes = plan.storages, f"look-{id(self)}", 0
        self.values_in: dict[Buffer, list[Value]] = defaultdict(list)
        for value, storage in plan.storages.items():
            if value.producer is not None and not value.producer.subgraphs and storage.buffer.home is not Home.SCRATCH:
                self.values_in[storage.buffer].append(value)
        self.writers: dict[Value, Step] = {}
        self.groups: list[list[Value]] = []  # for each look
        self.results: dict[Value, deque[Array]] = defaultdict(deque)

    def keep(self, *arrays: Array, look: int) -> None:
        self.kept_bytes += sum(array.nbytes for array in arrays)
        if self.kept_bytes <= _MOST_BYTES:
            for value, array in zip(self.groups[look], arrays, strict=True):
                self.results[value].append(array)

    def added_to(self, steps: Sequence[Step]) -> list[Step]:
        """The steps of one block, with a look at each buffer after the last that writes to it."""
        writers: dict[Buffer, list[Step]] = defaultdict(list)
        for step in (inner for outer in steps for inner in (outer.steps if isinstance(outer, Fork) else [outer])):
            for buffer in _written(step):
                writers[buffer].append(step)

        def with_look(step: Step) -> list[Step]:
            match step:
                case Fork():
                    segments = (replace(s, steps=[x for y in s.steps for x in with_look(y)]) for s in step.segments)
                    return [replace(step, segments=tuple(segments))]
                case Branch():
                    return [replace(step, blocks=tuple(replace(b, steps=self.added_to(b.steps)) for b in step.blocks))]
                case Repeat():
                    return [replace(step, body=replace(step.body, steps=self.added_to(step.body.steps)))]
            finished = [buffer for buffer in _written(step) if writers[buffer][-1] is step]
            values = {value: writers[buffer] for buffer in finished for value in self.values_in[buffer]}
            self.writers |= {value: _writer_of(value, candidates) for value, candidates in values.items()}
            return [step, self._look(list(values))] if values else [step]

        return [new for step in steps for new in with_look(step)]

    def _look(self, values: list[Value]) -> Callback:
        call = host.HostCall(self.function, "Look", "", f'{{"look": {len(self.groups)}}}', ())
        self.groups.append(values)
        return Callback(call, tuple((self.storages[value], value.shape) for value in values), (), (), None)


def _written(step: Step) -> list[Buffer]:
    if isinstance(step, Callback):
        return [buffer for buffer, _ in step.results]
    if isinstance(step, Seed):
        return [step.target.buffer]
    return list(dict.fromkeys(step.written)) if isinstance(step, Launch) else []


def _writer_of(value: Value, candidates: Sequence[Step]) -> Step:
    """The parts of a concatenation share a buffer, and each has a kernel of its own."""
    assert value.producer is not None
    own = (step for step in candidates if isinstance(step, Launch) and value.producer.name in source_names(step.kernel))
    return next(own, candidates[-1])
