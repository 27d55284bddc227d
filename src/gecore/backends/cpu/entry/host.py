"""What the code that runs a plan works with: sizes, addresses, faults and the runtime's services.

The words of the call and the slots of the services are those of native/include/ge_abi.h.
"""

from __future__ import annotations

import abc
import enum
import math
import operator
from collections.abc import MutableMapping, Sequence
from functools import cached_property, reduce

from gecore.backends.cpu.kernels.frame import THREADS
from gecore.backends.cpu.kernels.scope import compound
from gecore.backends.cpu.language.vector import Emitter, Ptr, Val, Variable
from gecore.backends.cpu.library import Library
from gecore.errors import GeError
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Atom, Compound, Dim, Symbol
from gecore.planning.buffers import Buffer, Home, Storage
from gecore.planning.plan import Launch

I64 = DType.I64
_MOST_REGIONS = 1024
# No buffer may be larger, so that adding up a plan's worth of them cannot overflow.
_SIZE_LIMIT = 1 << 47


class Word(enum.IntEnum):
    """The fields of `ge_call`."""

    SERVICES = 0
    WEIGHTS = 1
    INPUTS = 2
    FAULT = 3
    MEMORY = 7
    STATE = 10
    THREADS = 11


class Service(enum.IntEnum):
    """The fields of `ge_services`."""

    LAUNCH = 0
    RESERVE = 1
    OUTPUT = 2
    INTERRUPTED = 3
    RANDOM = 4
    RUN_STREAMS = 5
    MARK = 6
    CALL_HOST = 7
    ENQUEUE = 8
    FETCH = 9
    COPY = 10
    SCRATCH = 11
    REPORT = 12


def literal_text(text: str) -> str:
    """Text that stays as it is in a fault's message, where braces stand for values."""
    return text.replace("{", "{{").replace("}", "}}")


class Host(abc.ABC):
    """A function that runs steps, while it is written. It takes the call, and returns non-zero on failure.

    Tensors may lie on a device, so their addresses are followed only by the methods that a back end supplies.
    """

    def __init__(self, e: Emitter, library: Library) -> None:
        self.e, self.library = e, library
        self.call: Ptr = e.parameters[0]
        self.symbols: MutableMapping[Symbol, Val] = {}
        self.pointers: MutableMapping[Buffer, Ptr] = {}
        # A loop swaps the regions of its state and of its body's results, so their numbers are variables.
        self.regions: MutableMapping[Buffer, Variable[Val]] = {}
        self.next_region = 0
        self.on_stream = False  # then the other threads have work of their own
        self._memory: dict[int, list[Variable[Val]]] = {}  # the most asked of each region, as `Extent` counts it
        self._stacks: dict[tuple[str, int], Ptr] = {}

    @abc.abstractmethod
    def launch(self, step: Launch) -> None:
        """Run a kernel."""

    @abc.abstractmethod
    def load(self, address: Ptr, dtype: DType) -> Val:
        """One element of a tensor."""

    @abc.abstractmethod
    def store(self, target: Storage, word: Val) -> None:
        """Set a scalar of eight bytes."""

    @abc.abstractmethod
    def copy(self, to: Ptr, source: Ptr, size: Val) -> None:
        """Copy bytes from one tensor to another."""

    @abc.abstractmethod
    def clear(self, to: Ptr, size: Val) -> None:
        """Set bytes of a tensor to zero."""

    def finish(self) -> None:
        """After the last step: return unless all have succeeded."""
        self.stop_on_fault()

    def segment(self, e: Emitter) -> Host:
        """The host of another function of the same model."""
        return type(self)(e, self.library)

    def word(self, word: int) -> Ptr:
        return self.call.at(word, I64)

    def service(self, service: Service) -> Ptr:
        return self.e.load_ptr(self.e.load_ptr(self.word(Word.SERVICES)).at(service, I64))

    @cached_property
    def mark(self) -> Ptr:
        """The service that a traced run has, and no other."""
        with self.e.prologue():
            return self.service(Service.MARK)

    def fail_if(self, condition: Val, message: str, *values: Val) -> None:
        """Fail with a message, in which {0}, {1} and {2} stand for the values."""
        with self.e.seldom(condition):
            number = self.e.index(self.library.fault_number(message))
            self.stop_if(~self.e.claim(self.word(Word.FAULT), number))  # an earlier fault may be the cause
            for place, value in enumerate(values, 1):
                self.e.store(self.word(Word.FAULT + place), value)
            self.e.ret(1)

    def index_fault(self, node: str) -> Val:
        """The number under which a kernel reports a bad index of this node."""
        message = f"node '{literal_text(node)}': index {{0}} is out of range for an axis of size {{1}}"
        return self.e.index(self.library.fault_number(message))

    def stop_if(self, condition: Val) -> None:
        """Return a failure whose cause the runtime knows."""
        with self.e.seldom(condition):
            self.e.ret(1)

    def stop_on_fault(self) -> None:
        """Return if a kernel has reported a fault."""
        self.stop_if(self.e.load(self.word(Word.FAULT), I64).ne(0))

    def size(self, dim: Dim) -> Val:
        """The value of a dimension. Where its bounds leave room for an overflow, that is checked."""
        e = self.e
        if isinstance(dim, int):
            if abs(dim) >= 1 << 63:
                raise GeError(f"the model needs a size of {dim}, which is too large")
            return e.index(dim)
        terms = symbolic.ordered_terms(dim)
        reach = sum(abs(factor) * math.prod(max(-atom.lo, atom.hi) for atom in atoms) for atoms, factor in terms)
        factors = [[self.size(factor), *map(self._atom, atoms)] for atoms, factor in terms]
        if reach < 1 << 63:
            return reduce(operator.add, (reduce(operator.mul, each) for each in factors))
        result, overflowed = e.index(0), e.const(False, DType.BOOL)
        for term, *others in factors:
            for other in others:
                term, overflow = e.checked_mul(term, other)
                overflowed |= overflow
            result, overflow = e.checked_add(result, term)
            overflowed |= overflow
        if e.first_time(overflowed):
            self.fail_if(overflowed, "at these shapes a size of the model overflows: use smaller inputs")
        return result

    def _atom(self, atom: Atom) -> Val:
        if isinstance(atom, Compound):
            return compound(self.e, atom, self.size(atom.a), self.size(atom.b))
        assert isinstance(atom, Symbol)
        if atom is THREADS:
            return self.e.index(1) if self.on_stream else self.e.load(self.word(Word.THREADS), I64)
        return self.symbols[atom]

    def byte_count(self, dim: Dim) -> Val:
        """The size of a buffer."""
        size = self.size(dim)
        if symbolic.bounds(dim)[1] > _SIZE_LIMIT and self.e.first_time(too_large := size > _SIZE_LIMIT):
            self.fail_if(too_large, "at these shapes a tensor needs {0} bytes, which cannot be allocated", size)
        return size

    def address(self, buffer: Buffer, offset: Dim = 0) -> Ptr:
        if buffer.home is Home.WEIGHT:
            assert buffer.content is not None
            start = self.weight(self.library.weights.plain(buffer.content))
        else:
            start = self.pointers[buffer.memory]
        return start.at(self.size(offset), buffer.dtype)

    def weight(self, offset: int) -> Ptr:
        return self.e.load_ptr(self.word(Word.WEIGHTS)).at(offset, DType.U8)

    def read(self, storage: Storage, *index: int) -> Val:
        return self.load(self.address(storage.buffer, storage.at(index)), storage.buffer.dtype)

    def stack(self, purpose: str, size: int) -> Ptr:
        """Room on the stack, which lasts until it is asked for again for the same purpose."""
        key = purpose, 1 << max(size - 1, 255).bit_length()
        if key not in self._stacks:
            self._stacks[key] = self.e.stack(key[1])
        return self._stacks[key]

    def words(self, values: Sequence[Val | Ptr], purpose: str = "arguments") -> Ptr:
        """The values as an array on the stack."""
        memory = self.stack(purpose, len(values) * I64.size)
        for place, value in enumerate(values):
            self.e.store(memory.at(place, I64), self.e.address(value) if isinstance(value, Ptr) else value)
        return memory

    def lasting(self, initial: int) -> Variable[Val]:
        """A variable that is set once for the whole call, wherever it is made."""
        with self.e.prologue():
            return self.e.variable(self.e.index(initial))

    def new_region(self) -> int:
        if self.next_region >= _MOST_REGIONS:
            raise GeError(f"the model has more than {_MOST_REGIONS} computed sizes, states and values of loops")
        self.next_region += 1
        return self.next_region - 1

    def reserve(self, region: Val, size: Val) -> Ptr:
        """The memory of a region. Its content is lost if it has to grow."""
        memory = self.e.call(self.service(Service.RESERVE), [self.call, region, size], Ptr)
        self.stop_if(self.e.is_null(memory))
        return memory

    def count_memory(self, region: int, *figures: Val) -> None:
        """Note a region's arena, live peak and unshared bytes for the model's summary."""
        if region not in self._memory:
            self._memory[region] = [self.lasting(0) for _ in figures]
        for most, size in zip(self._memory[region], figures, strict=True):
            most.set(self.e.maximum(most.get(), size))

    def memory_used(self) -> list[Val]:
        """Those three figures for all regions together."""
        return [sum((region[i].get() for region in self._memory.values()), self.e.index(0)) for i in range(3)]
