"""All that a model's entry function refers to: its kernels, each distinct one once, its weights and its messages."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gecore.backends.catalogue import Catalogue
from gecore.backends.cpu.kernels.chain import write_chain
from gecore.backends.cpu.kernels.contraction import write_contraction
from gecore.backends.cpu.kernels.frame import Address, Argument, FaultNumber, Frame, WeightAddress
from gecore.backends.cpu.kernels.handwritten import write_handwritten
from gecore.backends.cpu.kernels.loops import write_loops
from gecore.backends.cpu.kernels.panels import packing_facts
from gecore.backends.cpu.kernels.sort import write_sort
from gecore.backends.cpu.kernels.subnormals import flushing, should_flush
from gecore.backends.cpu.kernels.tandem import write_tandem
from gecore.backends.cpu.kernels.window import write_window
from gecore.backends.cpu.kernels.winograd import write_winograd
from gecore.backends.cpu.language.vector import Emitter, Function, Ptr
from gecore.backends.cpu.target import Target
from gecore.backends.weights import WeightPool
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Dim
from gecore.planning.kernels import Chain, Contraction, Handwritten, Kernel, Loops, Sort, Tandem, Window, Winograd
from gecore.planning.likeness import likeness
from gecore.runtime.host import HostCall

_WRITERS: dict[type, Callable[[Frame, Any], None]] = {
    Loops: write_loops,
    Contraction: write_contraction,
    Winograd: write_winograd,
    Window: write_window,
    Chain: write_chain,
    Tandem: write_tandem,
    Sort: write_sort,
    Handwritten: write_handwritten,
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

    def __init__(
        self,
        target: Target,
        before_kernel: int | None = None,
        weights: WeightPool | None = None,
        may_flush: bool = True,
    ) -> None:
        self.target, self.may_flush = target, may_flush
        self.before_kernel = before_kernel  # as in `DebugOptions`
        self.weights = weights or WeightPool()
        self.weights.start_target()
        self.catalogue = Catalogue()
        self.names: dict[Function, str] = {}
        self.faults: dict[str, int] = {}
        self.host_calls: dict[HostCall, int] = {}
        # For each likeness: its call, and which of the kernel's parts each argument stands for.
        self._written: dict[Hashable, tuple[Call, list[int | None]]] = {}

    def name(self, function: Function) -> str:
        """The name under which a function is built into the model."""
        return self.names.setdefault(function, f"kernel{len(self.names)}")

    def fault_number(self, message: str) -> int:
        """The number under which code reports a message."""
        return self.faults.setdefault(message, len(self.faults) + 1)

    def host_call(self, call: HostCall) -> int:
        """The number under which code asks for a call of a host function."""
        return self.host_calls.setdefault(call, len(self.host_calls))

    def call(self, kernel: Kernel) -> Call:
        """Write a kernel's code, unless that has been done for one like it."""
        key, parts = likeness(kernel)
        key = key, *(packing_facts(self.weights, part) for part in parts if isinstance(part, np.ndarray))
        if key in self._written:
            call, places = self._written[key]
            pairs = zip(call.arguments, places, strict=True)
            return replace(call, arguments=tuple(a if place is None else _about(a, parts[place]) for a, place in pairs))
        frame = Frame(self.target, self.weights)
        with flushing(frame.e) if self.may_flush and should_flush(kernel, self.target) else nullcontext():
            _WRITERS[type(kernel)](frame, kernel)
        call = Call(self.name(frame.e.finish()), tuple(frame.arguments), frame.chunks, frame.scratch_bytes)
        numbers = {id(part): number for number, part in enumerate(parts)}
        places = [numbers.get(id(getattr(argument, "source", None))) for argument in call.arguments]
        # Weights and lookups that a writer has derived from the kernel's own cannot be exchanged for another's.
        if not any(
            isinstance(a, WeightAddress | FaultNumber) and place is None for a, place in zip(call.arguments, places)
        ):
            self._written[key] = call, places
        return call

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


def _about(argument: Argument, source: Any) -> Argument:
    assert isinstance(argument, Address | WeightAddress | FaultNumber)
    return replace(argument, source=source)
