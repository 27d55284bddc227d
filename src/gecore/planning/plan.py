"""The plan: everything that one call does, in order."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from gecore.ir.graph import Graph, Requirement
from gecore.ir.symbolic import Dim, Symbol
from gecore.ir.types import Shape
from gecore.planning.buffers import Buffer, Storage
from gecore.planning.kernels import Kernel, buffers_read, buffers_written


@dataclass(frozen=True)
class Launch:
    """Run a kernel."""

    kernel: Kernel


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
class Reserve:
    """Get one region of the arena, now that the sizes of its buffers are known. Lower buffers come first."""

    buffers: tuple[Buffer, ...]
    crowds: tuple[Dim, ...]  # the bytes alive at once, at each moment that may be the fullest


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


Step = Launch | Bind | Seed | Reserve | Allocate | Branch | Repeat | Requirement


@dataclass(frozen=True)
class Plan:
    """A graph's steps, and the buffers that stand for its inputs."""

    graph: Graph
    inputs: tuple[Buffer, ...]
    steps: list[Step]


def touched(step: Step) -> list[Buffer]:
    """The buffers of its own block that a step reads or writes."""
    if isinstance(step, Launch):
        return buffers_read(step.kernel) + buffers_written(step.kernel)
    if isinstance(step, Bind):
        return [step.source.buffer]
    if isinstance(step, Seed):
        return [step.target.buffer]
    if isinstance(step, Branch):
        return [step.selector.buffer, *step.captured]
    return [*step.state, *step.captured] if isinstance(step, Repeat) else []


def bound_by(step: Step) -> tuple[Symbol, ...]:
    """The symbols that have their values once a step has run."""
    if isinstance(step, Branch):
        return tuple(symbol for symbol, _ in step.blocks[0].sizes)
    if isinstance(step, Repeat):
        return (step.count, *(symbol for symbol, _ in step.sizes))
    return step.symbols if isinstance(step, Bind) else ()


def blocks_of(step: Step) -> tuple[Block, ...]:
    """The blocks directly inside a step."""
    return step.blocks if isinstance(step, Branch) else (step.body,) if isinstance(step, Repeat) else ()


def all_steps(steps: list[Step]) -> Iterator[Step]:
    """The steps, with those inside branches and loops."""
    for step in steps:
        yield step
        for block in blocks_of(step):
            yield from all_steps(block.steps)
