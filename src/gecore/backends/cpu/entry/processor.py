"""The host of a model whose kernels and tensors are the processor's own."""

from __future__ import annotations

from functools import partial

from gecore.backends.cpu.entry.host import I64, Host, Service, Word
from gecore.backends.cpu.entry.marks import mark_kernel
from gecore.backends.cpu.kernels.frame import Address, Argument, FaultAddress, FaultNumber, WeightAddress
from gecore.backends.cpu.language.vector import Ptr, Val
from gecore.backends.cpu.library import Call
from gecore.ir.dtypes import DType
from gecore.planning.buffers import Storage
from gecore.planning.plan import Launch

# A kernel that runs on one thread may have this much scratch memory on the stack.
_STACK_SCRATCH = 1 << 14


class ProcessorHost(Host):
    """Calls its kernels, and reaches into memory as they do."""

    def launch(self, step: Launch) -> None:
        _launch(self, call := self.library.call(step.kernel))
        mark_kernel(self, step, call)

    def load(self, address: Ptr, dtype: DType) -> Val:
        return self.e.load(address, dtype)

    def store(self, target: Storage, word: Val) -> None:
        self.e.store(self.address(target.buffer, target.offset), word)

    def copy(self, to: Ptr, source: Ptr, size: Val) -> None:
        self.e.call(self.library.copy_function(), [to, source, size])

    def clear(self, to: Ptr, size: Val) -> None:
        self.e.call(self.library.zero_function(), [to, size])


def _argument(host: Host, argument: Argument) -> Val | Ptr:
    match argument:
        case Address():
            return host.address(argument.source, argument.offset)
        case WeightAddress():
            produce = partial(argument.pack, argument.source)
            return host.weight(host.library.weights.formed(argument.source, argument.form, argument.size, produce))
        case FaultNumber():
            return host.index_fault(argument.source.name)
        case FaultAddress():
            return host.word(Word.FAULT)
    return host.size(argument)


def _launch(host: Host, call: Call) -> None:
    e, scratch = host.e, call.scratch_bytes
    if host.library.before_kernel is not None:
        e.call(e.pointer(host.library.before_kernel), [])
    arguments = host.words([_argument(host, argument) for argument in call.arguments])
    kernel, alone = e.function_address(call.function), call.chunks == 1 or host.on_stream
    if alone and isinstance(call.chunks, int) and isinstance(scratch, int) and scratch <= _STACK_SCRATCH:
        memory = host.stack("scratch", scratch)
        if scratch:
            e.store(memory, e.index(0))
        e.call(kernel, [arguments, 0, call.chunks, memory])
        return
    operands = host.call, kernel, arguments, host.size(call.chunks), host.byte_count(scratch)
    host.stop_if(e.call(host.service(Service.LAUNCH), operands, I64).ne(0))
