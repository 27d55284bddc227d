"""A model's Triton kernels, each distinct one once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from gecore.backends.cuda.kernels.loops import write_loops, write_window
from gecore.backends.cuda.kernels.products import with_scratch_by_row, with_weights, write_chain, write_contraction
from gecore.backends.cuda.kernels.program import Argument, Program, Report, Source
from gecore.backends.cuda.kernels.sort import write_sort
from gecore.errors import GeError
from gecore.ir.symbolic import Dim
from gecore.planning.kernels import Chain, Contraction, Kernel, Loops, Sort, Window, nests

_WRITERS: dict[type, Callable[[Program, Any], None]] = {
    Loops: write_loops,
    Contraction: write_contraction,
    Window: write_window,
    Chain: write_chain,
    Sort: write_sort,
}


@dataclass(frozen=True)
class DeviceCall:
    """How to launch a kernel."""

    number: int
    name: str
    arguments: tuple[Argument, ...]
    grid: Dim
    scratch_bytes: Dim


class DeviceLibrary:
    """Grows while the entry function is written."""

    def __init__(self, precision: str | None) -> None:
        self.precision = precision
        self.nodes: dict[Source, str] = {}  # for each kernel, the first node that it computes
        self._numbers: dict[Source, int] = {}
        self.reports: dict[Report, int] = {}

    def call(self, kernel: Kernel) -> DeviceCall:
        """Write a kernel's source."""
        node = nests(kernel)[0].names[0]
        if type(kernel) not in _WRITERS:
            advice = "give its operator an expansion or a host function, or compile for a CPU"
            raise GeError(f"node '{node}' is a kernel in the CPU's vector language, which a GPU cannot run: {advice}")
        kernel, write = self._prepared(kernel), _WRITERS[type(kernel)]
        write(program := Program(self.precision), kernel)
        if reloaded := program.reloaded:  # only now is it known which stores must reach memory, and be waited for
            write(program := Program(self.precision, reloaded), kernel)
            assert program.reloaded == reloaded
        source = program.finish()
        self.nodes.setdefault(source, node)
        number = self._numbers.setdefault(source, len(self._numbers))
        return DeviceCall(number, source.name, tuple(program.arguments), program.grid, program.scratch_bytes)

    def _prepared(self, kernel: Any) -> Any:
        if isinstance(kernel, Chain):
            return with_scratch_by_row(replace(kernel, parts=tuple(map(self._prepared, kernel.parts))))
        return with_weights(kernel, self.precision) if isinstance(kernel, Contraction) else kernel
