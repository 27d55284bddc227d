"""The entry function's side of a model whose kernels and tensors lie on a GPU."""

from __future__ import annotations

from gecore.backends.cpu.entry.host import I64, Host, Service
from gecore.backends.cpu.kernels.frame import Address
from gecore.backends.cpu.language.vector import Emitter, Ptr, Val
from gecore.backends.cpu.library import Library
from gecore.backends.cuda.kernels.program import Argument, Report, ScratchAddress
from gecore.backends.cuda.library import DeviceCall, DeviceLibrary
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Symbol
from gecore.planning.buffers import Storage
from gecore.planning.elements import Apply, Load, Position
from gecore.planning.kernels import Loops, Stage
from gecore.planning.plan import Launch

_WORD = Symbol("a word to store", -(2**63) + 1, 2**63 - 1)


class DeviceHost(Host):
    """Hands kernels to the runtime, which runs those that it has gathered when the host needs a value."""

    def __init__(self, e: Emitter, library: Library, kernels: DeviceLibrary) -> None:
        super().__init__(e, library)
        self.kernels = kernels

    def segment(self, e: Emitter) -> Host:
        return DeviceHost(e, self.library, self.kernels)

    def launch(self, step: Launch) -> None:
        self._enqueue(call := self.kernels.call(step.kernel))
        self.library.catalogue.add_kernel(step, call.name, call.grid, 0)

    def load(self, address: Ptr, dtype: DType) -> Val:
        word = self.stack("fetched", I64.size)
        self._ask(Service.FETCH, word, address, dtype.size)
        return self.e.load(word, dtype)

    def store(self, target: Storage, word: Val) -> None:
        """By a kernel, which leaves the graph in one piece."""
        self.symbols[_WORD], dtype = word, target.buffer.dtype
        body = Apply(dtype, (Position(I64, dims=(_WORD.dim,)),), op="bitcast")
        place = Load(dtype, dims=(target.offset,), buffer=target.buffer)
        self._enqueue(self.kernels.call(Loops((), (Stage(names=("seed",), target=place, body=body, axes=()),))))

    def copy(self, to: Ptr, source: Ptr, size: Val) -> None:
        self._ask(Service.COPY, to, source, size)

    def clear(self, to: Ptr, size: Val) -> None:
        self._ask(Service.COPY, to, 0, size)

    def finish(self) -> None:
        self._ask(Service.FETCH, 0, 0, 0)

    def _ask(self, service: Service, *operands: Val | Ptr | int) -> None:
        self.stop_if(self.e.call(self.service(service), [self.call, *operands], I64).ne(0))

    def _enqueue(self, call: DeviceCall) -> None:
        e, scratch = self.e, None
        if call.scratch_bytes != 0:
            scratch = e.call(self.service(Service.SCRATCH), [self.call, self.byte_count(call.scratch_bytes)], Ptr)
            self.stop_if(e.is_null(scratch))
        arguments = self.words([self._argument(argument, scratch) for argument in call.arguments])
        self._ask(Service.ENQUEUE, call.number, self.size(call.grid), arguments)

    def _argument(self, argument: Argument, scratch: Ptr | None) -> Val | Ptr:
        match argument:
            case Address():
                return self.address(argument.source, argument.offset)
            case ScratchAddress():
                assert scratch is not None
                return scratch.at(self.size(argument.offset), DType.U8)
            case Report():
                fault = self.index_fault(argument.lookup.name)
                place = self.kernels.reports.setdefault(argument, len(self.kernels.reports))
                return self.e.call(self.service(Service.REPORT), [self.call, place, fault], Ptr)
        return self.size(argument)
