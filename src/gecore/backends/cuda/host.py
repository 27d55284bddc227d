"""The entry function's side of a model whose kernels and tensors lie on a GPU."""

from __future__ import annotations

from dataclasses import dataclass, replace

from gecore.backends.cpu.entry.host import I64, Host, Service
from gecore.backends.cpu.kernels.frame import Address
from gecore.backends.cpu.language.vector import Emitter, Ptr, Val
from gecore.backends.cpu.library import Library
from gecore.backends.cuda.kernels.program import Argument, Report, Scratch, ScratchAddress
from gecore.backends.cuda.library import DeviceCall, DeviceLibrary
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Symbol
from gecore.planning.buffers import Storage
from gecore.planning.elements import Apply, Load, Position
from gecore.planning.kernels import Kernel, Loops, Stage
from gecore.planning.plan import Fork, Launch, Plan, Segment, Step
from gecore.planning.waves import Wave

_WORD = Symbol("a word to store", -(2**63) + 1, 2**63 - 1)


@dataclass(frozen=True)
class Bundle(Launch):
    """Launches that the plan runs side by side, and that may become one. `kernel` is the first one's."""

    launches: tuple[Launch, ...]


def with_bundles(plan: Plan) -> Plan:
    """The same plan, in which each wave has one branch for each kind of kernel."""

    def changed(step: Step) -> Step:
        if not isinstance(step, Wave):
            return step
        kinds: dict[type, list[Launch]] = {}
        for launch in step.steps:
            assert isinstance(launch, Launch)
            kinds.setdefault(type(launch.kernel), []).append(launch)
        bundles = [Bundle(launches[0].kernel, tuple(launches)) for launches in kinds.values()]
        return Fork(tuple(Segment(n, (), [each]) for n, each in enumerate(bundles))) if len(kinds) > 1 else bundles[0]

    return replace(plan, steps=list(map(changed, plan.steps)))


class DeviceHost(Host):
    """Hands kernels to the runtime, which runs those that it has gathered when the host needs a value."""

    def __init__(self, e: Emitter, library: Library, kernels: DeviceLibrary) -> None:
        super().__init__(e, library)
        self.kernels = kernels

    def segment(self, e: Emitter) -> Host:
        return DeviceHost(e, self.library, self.kernels)

    def launch(self, step: Launch) -> None:
        launches = step.launches if isinstance(step, Bundle) else (step,)
        first, *_ = self._enqueue([launch.kernel for launch in launches])
        for launch in launches:
            self.library.catalogue.add_kernel(launch, first.name, first.grid, 0)

    def load(self, address: Ptr, dtype: DType) -> Val:
        word = self.stack("fetched", I64.size)
        self._ask(Service.FETCH, word, address, dtype.size)
        return self.e.load(word, dtype)

    def store(self, target: Storage, word: Val) -> None:
        """By a kernel, which leaves the graph in one piece."""
        self.symbols[_WORD], dtype = word, target.buffer.dtype
        body = Apply(dtype, (Position(I64, dims=(_WORD.dim,)),), op="bitcast")
        place = Load(dtype, dims=(target.offset,), buffer=target.buffer)
        self._enqueue([Loops((), (Stage(names=("seed",), target=place, body=body, axes=()),))])

    def copy(self, to: Ptr, source: Ptr, size: Val) -> None:
        self._ask(Service.COPY, to, source, size)

    def clear(self, to: Ptr, size: Val) -> None:
        self._ask(Service.COPY, to, 0, size)

    def finish(self) -> None:
        self._ask(Service.FETCH, 0, 0, 0)

    def _ask(self, service: Service, *operands: Val | Ptr | int) -> None:
        self.stop_if(self.e.call(self.service(service), [self.call, *operands], I64).ne(0))

    def _enqueue(self, kernels: list[Kernel]) -> list[DeviceCall]:
        e, scratch, memory = self.e, Scratch(), None
        calls = self.kernels.calls(kernels, scratch)
        if scratch.bytes != 0:
            memory = e.call(self.service(Service.SCRATCH), [self.call, self.byte_count(scratch.bytes)], Ptr)
            self.stop_if(e.is_null(memory))
        for call in calls:
            arguments = self.words([self._argument(argument, memory) for argument in call.arguments])
            self._ask(Service.ENQUEUE, call.number, self.size(call.grid), arguments)
        return calls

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
