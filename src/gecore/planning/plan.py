"""The plan: everything that one call does, in order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from gecore.ir.graph import Graph, Requirement, Value
from gecore.ir.symbolic import Dim, Symbol, symbols_of
from gecore.ir.types import Shape
from gecore.planning.buffers import Buffer, Storage
from gecore.planning.elements import Load
from gecore.planning.kernels import Kernel, Loops, Stage, extent, nests
from gecore.runtime.host import HostCall


@dataclass(frozen=True)
class Launch:
    """Run a kernel."""

    kernel: Kernel

    @cached_property
    def read(self) -> list[Buffer]:
        """A stage whose steps may collide counts as reading its target, so that nothing passes it."""
        elements = [element for nest in nests(self.kernel) for element in nest.inputs]
        elements += [nest.destination for nest in nests(self.kernel) if isinstance(nest, Stage) and nest.serial]
        return list(dict.fromkeys(element.buffer for element in elements if isinstance(element, Load)))

    @cached_property
    def written(self) -> list[Buffer]:
        return [target.buffer for nest in nests(self.kernel) if isinstance(target := nest.destination, Load)]

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        """The sizes that the kernel depends on."""
        dims = [dim for nest in nests(self.kernel) for dim in (*nest.dims, *nest.sizes)]
        dims += [buffer.size for buffer in (*self.read, *self.written)]
        dims += map(extent, self.kernel.outer if isinstance(self.kernel, Loops) else ())
        return frozenset(symbol for symbol in _symbols(dims) if symbol.extent is None)


@dataclass(frozen=True)
class Bind:
    """Give symbols the values of an int64 vector. A value outside its symbol's range is a fault of node `name`."""

    symbols: tuple[Symbol, ...]
    source: Storage
    name: str


@dataclass(frozen=True)
class Seed:
    """Store a fresh random uint64."""

    target: Storage


@dataclass(frozen=True)
class Callback:
    """Call a host function, on the thread that runs the model. Its results are dense, and bind `symbols`."""

    call: HostCall
    operands: tuple[tuple[Storage, Shape], ...]
    results: tuple[tuple[Buffer, Shape], ...]
    symbols: tuple[Symbol, ...]
    turn: int | None  # if it has effects: its place among all that have


@dataclass(frozen=True)
class Reserve:
    """Get one region of the arena, now that the sizes of its buffers are known. Lower buffers come first."""

    buffers: tuple[Buffer, ...]
    crowds: tuple[Dim, ...]  # the bytes alive at once, at each moment that may be the fullest
    unshared: Dim  # the bytes that it would take if nothing were reused


@dataclass(frozen=True)
class Allocate:
    """Get the memory of an output, or of a result of a branch or a loop."""

    buffer: Buffer
    shape: Shape


@dataclass(frozen=True)
class Block:
    """A subgraph's steps, and the values that it then gives to the symbols of its node."""

    steps: list[Step]
    results: tuple[Buffer, ...]
    sizes: tuple[tuple[Symbol, Dim], ...]


@dataclass(frozen=True)
class Branch:
    """Run the block that an int64 scalar chooses, or else the last one. Its results become `results`."""

    selector: Storage
    blocks: tuple[Block, ...]
    results: tuple[Buffer, ...]
    captured: tuple[Buffer, ...]
    name: str


@dataclass(frozen=True)
class Repeat:
    """Run a block while the bool scalar `state[0]` holds. After each turn its first results become the state.

    Each further result is appended to one of `stacks`, and `count` is the number of turns so far.
    """

    state: tuple[Buffer, ...]
    sizes: tuple[tuple[Symbol, Dim], ...]  # before the first turn
    body: Block
    stacks: tuple[Buffer, ...]
    count: Symbol
    captured: tuple[Buffer, ...]
    name: str


@dataclass(frozen=True)
class Segment:
    """Steps on one stream, between events. `after` numbers the segments that must be finished first."""

    stream: int
    after: tuple[int, ...]
    steps: list[Step]


@dataclass(frozen=True)
class Fork:
    """Run segments side by side, and wait for all. They are listed in an order that one worker can follow."""

    segments: tuple[Segment, ...]

    @property
    def steps(self) -> list[Step]:
        return [step for segment in self.segments for step in segment.steps]


Step = Launch | Bind | Seed | Callback | Reserve | Allocate | Branch | Repeat | Fork | Requirement


@dataclass(frozen=True)
class State:
    """An input that the model keeps from call to call, and the output that becomes its next value.

    If the output only appends to it along `axis`, the two are one buffer, in which that axis has room for
    `capacity` elements. Otherwise the output is written to `successor`.
    """

    input: Value
    output: Value
    buffer: Buffer
    successor: Buffer
    axis: int = 0
    capacity: Symbol | None = None


@dataclass(frozen=True)
class Plan:
    """A graph's steps. The caller gives `inputs` and gets `outputs`; the graph's others are its `states`."""

    graph: Graph
    inputs: dict[Value, Buffer]
    outputs: list[tuple[str, Value]]
    states: list[State]
    steps: list[Step]
    storages: dict[Value, Storage] = field(default_factory=dict)  # where each value lies, in subgraphs too
    unfused: dict[Value, str] = field(default_factory=dict)  # why a kernel ends at a value, in subgraphs too


def reads(step: Step) -> list[Buffer]:
    """The memory of its own block, or of outer ones, that a step reads."""
    match step:
        case Launch():
            found: Sequence[Buffer] = step.read
        case Bind():
            found = [step.source.buffer]
        case Callback():
            found = [storage.buffer for storage, _ in step.operands]
        case Branch():
            found = [step.selector.buffer, *step.captured]
        case Repeat():
            found = [*step.state, *step.captured]
        case _:
            found = [buffer for inner in step.steps for buffer in reads(inner)] if isinstance(step, Fork) else []
    return [buffer.memory for buffer in found]


def writes(step: Step) -> list[Buffer]:
    """The memory of its own block that a step writes."""
    match step:
        case Launch():
            found: Sequence[Buffer] = step.written
        case Seed():
            found = [step.target.buffer]
        case Callback():
            found = [buffer for buffer, _ in step.results]
        case Branch():
            found = step.results
        case Repeat():
            found = [*step.state, *step.stacks]
        case _:
            found = [buffer for inner in step.steps for buffer in writes(inner)] if isinstance(step, Fork) else []
    return [buffer.memory for buffer in found]


def touched(step: Step) -> list[Buffer]:
    """The memory that a step reads or writes."""
    return reads(step) + writes(step)


def bound_by(step: Step) -> tuple[Symbol, ...]:
    """The symbols that have their values once a step has run."""
    if isinstance(step, Branch):
        return tuple(symbol for symbol, _ in step.blocks[0].sizes)
    if isinstance(step, Repeat):
        return (step.count, *(symbol for symbol, _ in step.sizes))
    if isinstance(step, Fork):
        return tuple(symbol for inner in step.steps for symbol in bound_by(inner))
    return step.symbols if isinstance(step, Bind | Callback) else ()


def needed_symbols(step: Step) -> frozenset[Symbol]:
    """The symbols that must have their values before a step runs."""
    match step:
        case Launch() | Requirement():
            return step.symbols
        case Reserve():
            return _symbols(buffer.size for buffer in step.buffers)
        case Allocate():
            return _symbols(step.shape)
        case Bind():
            return _symbols([step.source.offset, *step.source.strides])
        case Seed():
            return _symbols([step.target.offset])
        case Callback():
            dims = [dim for storage, shape in step.operands for dim in (storage.offset, *storage.strides, *shape)]
            return _symbols([*dims, *(dim for _, shape in step.results for dim in shape)]).difference(step.symbols)
    inner = step.steps if isinstance(step, Fork) else [each for block in blocks_of(step) for each in block.steps]
    sizes = [dim for block in blocks_of(step) for _, dim in block.sizes]
    sizes += [dim for _, dim in step.sizes] if isinstance(step, Repeat) else []
    sizes += [step.selector.offset] if isinstance(step, Branch) else []
    return _symbols(sizes).union(*map(needed_symbols, inner)).difference(bound_by(step), *map(bound_by, inner))


def _symbols(dims: Iterable[Dim]) -> frozenset[Symbol]:
    return frozenset().union(*map(symbols_of, dims))


def blocks_of(step: Step) -> tuple[Block, ...]:
    """The blocks directly inside a step."""
    return step.blocks if isinstance(step, Branch) else (step.body,) if isinstance(step, Repeat) else ()


def callbacks_in(step: Step) -> list[Callback]:
    """The calls of host functions that a step is, or holds."""
    return [each for each in all_steps([step]) if isinstance(each, Callback)]


def all_steps(steps: Iterable[Step]) -> Iterator[Step]:
    """The steps, with those inside forks, branches and loops."""
    for step in steps:
        yield step
        yield from all_steps(step.steps if isinstance(step, Fork) else ())
        for block in blocks_of(step):
            yield from all_steps(block.steps)


def users_of(steps: Sequence[Step]) -> dict[Buffer, list[int]]:
    """When each buffer is read or written."""
    users: dict[Buffer, list[int]] = defaultdict(list)
    for time, step in enumerate(steps):
        for buffer in dict.fromkeys((*writes(step), *reads(step))):
            users[buffer].append(time)
    return users
