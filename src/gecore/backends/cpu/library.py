"""All that a model's entry function refers to: its kernels, each distinct one once, its weights and its messages."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gecore.backends.cpu.kernels.chain import write_chain
from gecore.backends.cpu.kernels.contraction import write_contraction
from gecore.backends.cpu.kernels.frame import Argument, Frame
from gecore.backends.cpu.kernels.loops import write_loops
from gecore.backends.cpu.kernels.sort import write_sort
from gecore.backends.cpu.kernels.window import write_window
from gecore.backends.cpu.kernels.winograd import write_winograd
from gecore.backends.cpu.language.vector import Emitter, Function, Ptr
from gecore.backends.cpu.target import Target
from gecore.backends.weights import WeightPool
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Dim
from gecore.planning.kernels import Chain, Contraction, Kernel, Loops, Sort, Window, Winograd

_WRITERS: dict[type, Callable[[Frame, Any], None]] = {
    Loops: write_loops,
    Contraction: write_contraction,
    Winograd: write_winograd,
    Window: write_window,
    Chain: write_chain,
    Sort: write_sort,
}


@dataclass(frozen=True)
class Call:
    """How to launch a kernel."""

    function: str
    arguments: tuple[Argument, ...]
    chunks: Dim
    scratch_bytes: Dim


class Library:
    """Grows while the entry function is written."""

    def __init__(self, target: Target, before_kernel: int | None = None) -> None:
        self.target = target
        self.before_kernel = before_kernel  # as in `DebugOptions`
        self.weights = WeightPool()
        self.names: dict[Function, str] = {}
        self.faults: dict[str, int] = {}

    def name(self, function: Function) -> str:
        """The name under which a function is built into the model."""
        return self.names.setdefault(function, f"kernel{len(self.names)}")

    def fault_number(self, message: str) -> int:
        """The number under which code reports a message."""
        return self.faults.setdefault(message, len(self.faults) + 1)

    def call(self, kernel: Kernel) -> Call:
        """Write a kernel's code."""
        frame = Frame(self.target, self.weights)
        _WRITERS[type(kernel)](frame, kernel)
        return Call(self.name(frame.e.finish()), tuple(frame.arguments), frame.chunks, frame.scratch_bytes)

    def zero_function(self) -> str:
        """The name of `void zero(void *to, int64 bytes)`."""
        e, lanes = Emitter(self.target, [Ptr, DType.I64]), self.target.vector_bytes
        to, size = e.parameters
        with e.loop(0, size, lanes) as at:
            e.store(to.at(at, DType.U8), e.const(0, DType.U8, lanes), size - at)
        return self.name(e.finish())

    def copy_function(self) -> str:
        """The name of `void copy(void *to, const void *from, int64 bytes)`."""
        e, lanes = Emitter(self.target, [Ptr, Ptr, DType.I64]), self.target.vector_bytes
        to, source, size = e.parameters
        with e.loop(0, size, lanes) as at:
            e.store(to.at(at, DType.U8), e.load(source.at(at, DType.U8), DType.U8, lanes, size - at), size - at)
        return self.name(e.finish())
