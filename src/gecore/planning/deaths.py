"""What happens to a buffer at its last use: a result takes its place or, for debugging, it is poisoned."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from gecore.ir import symbolic
from gecore.ir.symbolic import Dim, Symbol
from gecore.planning.buffers import Buffer
from gecore.planning.elements import Literal, Load, walk
from gecore.planning.kernels import Chain, Handwritten, Kernel, Loops, Nest, Sort, Stage, Tandem, nests
from gecore.planning.memory import lifetimes
from gecore.planning.plan import Launch, Step, writes


def write_in_place(steps: Sequence[Step], own: Collection[Buffer]) -> None:
    """Let each kernel that can do so overwrite an operand that nobody needs afterwards."""
    spans = lifetimes(steps, own)
    writers = Counter(buffer for step in steps for buffer in writes(step))
    for time, step in enumerate(steps):
        if not isinstance(step, Launch) or isinstance(step.kernel, Chain | Tandem | Handwritten):
            continue
        for nest in nests(step.kernel):
            result = nest.target
            if not isinstance(result, Load) or writers[result.buffer] != 1 or result.buffer not in spans:
                continue
            for old in (buffer.memory for buffer in step.read if buffer.memory in spans):
                dies = spans[old][0] < time == spans[old][1]
                same = (old.size, old.dtype.size) == (result.buffer.size, result.dtype.size)
                if dies and same and may_overwrite(step.kernel, nest, old):
                    result.buffer.takes_over = old
                    spans[old] = spans[old][0], spans.pop(result.buffer)[1]
                    break


def may_overwrite(kernel: Kernel, writer: Nest, old: Buffer) -> bool:
    """Whether each element of `old` is read for the last time just where the writer's result is stored."""
    if isinstance(writer, Sort) or (isinstance(writer, Stage) and (writer.running or writer.serial)):
        return False
    parts, (place,) = nests(kernel), writer.target.dims
    finishing = set(walk([writer.body])) - set(writer.summed)
    for nest in parts:
        if isinstance(nest.destination, Load) and nest is not writer and nest.destination.buffer.memory is old:
            return False
        for load in nest.inputs:
            if not isinstance(load, Load) or load.buffer.memory is not old:
                continue
            if nest is writer:
                safe = load in finishing and load.dims == (place,)
            else:
                assert isinstance(kernel, Loops)
                safe = parts.index(nest) < parts.index(writer) and _same_row(load.dims[0], place, kernel.outer)
            if not safe:
                return False
    return True


def _same_row(read: Dim, written: Dim, outer: tuple[Symbol, ...]) -> bool:
    if not outer:
        return True
    start = symbolic.substitute(
        written, {s: 0 for s in symbolic.symbols_of(written) if s.extent is not None and s not in outer}
    )
    length, within = symbolic.stride_of(start, outer[-1]), read - start
    return length is not None and symbolic.at_most(0, within) and symbolic.below(within, length)


def with_poison(steps: Sequence[Step], own: Collection[Buffer]) -> list[Step]:
    """After the last use of each buffer, fill it with NaN or the like."""
    dying: dict[int, list[Step]] = defaultdict(list)
    for buffer, (_, last) in lifetimes(steps, own).items():
        place, dtype = Symbol.index("i", buffer.size), buffer.dtype
        target, poison = (
            Load(dtype, dims=(place.dim,), buffer=buffer),
            float("nan") if dtype.is_float else int(dtype.highest),
        )
        fill = Stage(names=("poison",), target=target, body=Literal(dtype, value=poison), axes=(place,), serial=True)
        dying[last].append(Launch(Loops((), (fill,))))
    return [new for time, step in enumerate(steps) for new in (step, *dying[time])]
