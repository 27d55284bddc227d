"""A model's Triton kernels, each distinct one once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gecore.backends.cuda.kernels.bundles import bundled
from gecore.backends.cuda.kernels.loops import loops_writers, window_writers
from gecore.backends.cuda.kernels.products import chain_writers, contraction_writers, with_narrow_operands, with_weights
from gecore.backends.cuda.kernels.program import Argument, Program, Report, Scratch, Source, Writer
from gecore.backends.cuda.kernels.scatter import scatter_writers
from gecore.backends.cuda.kernels.sort import sort_writers
from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Dim
from gecore.planning.buffers import Buffer, Home
from gecore.planning.elements import Apply, Load, Lookup
from gecore.planning.kernels import Chain, Contraction, Kernel, Loops, Sort, Window, nests

_HALVES = (DType.F16, DType.BF16)


@dataclass(frozen=True)
class DeviceCall:
    """One launch."""

    number: int
    name: str
    arguments: tuple[Argument, ...]
    grid: Dim


class DeviceLibrary:
    """Grows while the entry function is written."""

    def __init__(self, precision: str | None) -> None:
        self.precision = precision
        self.nodes: dict[Source, str] = {}  # for each kernel, the first node that it computes
        self._numbers: dict[Source, int] = {}
        self.reports: dict[Report, int] = {}
        self._widened: dict[Buffer, DType | None] = {}  # the type of 16 bits that all of a buffer was cast from, if any

    def calls(self, kernels: Sequence[Kernel], scratch: Scratch) -> list[DeviceCall]:
        """Write the source of independent kernels, and give the launches that compute them one after another."""
        written = [[_written(writer, scratch) for writer in self._writers(kernel)] for kernel in kernels]
        for kernel in kernels:
            self._note_widening(kernel)
        # The kernels' last launches go together, the ones before them too, and so on.
        rounds = [[each[-n] for each in written if len(each) >= n] for n in range(max(map(len, written)), 0, -1)]
        node = nests(kernels[0])[0].names[0]
        return [self._call(program, node) for programs in rounds for program in bundled(programs, scratch)]

    def _call(self, program: Program, node: str) -> DeviceCall:
        source = program.finish()
        self.nodes.setdefault(source, node)
        number = self._numbers.setdefault(source, len(self._numbers))
        return DeviceCall(number, source.name, tuple(program.arguments), program.grid)

    def _writers(self, kernel: Kernel) -> list[Writer]:
        match kernel:
            case Loops():
                first = kernel.stages[0]
                return scatter_writers(first) if isinstance(first.target, Lookup) else loops_writers(kernel)
            case Contraction():
                return contraction_writers(self._prepared(kernel), self.precision)
            case Chain():
                parts = tuple(self._prepared(part) if isinstance(part, Contraction) else part for part in kernel.parts)
                return chain_writers(replace(kernel, parts=parts), self.precision)
            case Window():
                return window_writers(kernel)
            case Sort():
                return sort_writers(kernel)
        node, advice = nests(kernel)[0].names[0], "give its operator an expansion or a host function"
        raise GeError(
            f"node '{node}' is a kernel in the CPU's vector language, which a GPU cannot run: {advice}, "
            "or compile for a CPU"
        )

    def _prepared(self, kernel: Contraction) -> Contraction:
        return with_weights(with_narrow_operands(kernel, self._widened), self.precision)

    def _note_widening(self, kernel: Kernel) -> None:
        """A buffer of the arena has all its writers before its first reader."""
        for nest in nests(kernel):
            if isinstance(target := nest.destination, Load) and target.buffer.home is Home.ARENA:
                is_cast = isinstance(nest.body, Apply) and nest.body.op == "cast" and target.dtype is DType.F32
                source = nest.body.operands[0].dtype if is_cast else None
                if self._widened.setdefault(target.buffer, source) is not source or source not in _HALVES:
                    self._widened[target.buffer] = None


def _written(write: Writer, scratch: Scratch) -> Program:
    write(program := Program(scratch))
    if reloaded := program.reloaded:  # only now is it known which stores must reach memory, and be waited for
        write(program := Program(scratch, reloaded))
        assert program.reloaded == reloaded
    return program
