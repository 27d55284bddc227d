"""The model's entry function: it reads the shapes, checks them, places the buffers and runs the plan.

The words of the call and the slots of the runtime's services are those of native/include/ge_abi.h.
"""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Iterable, Sequence
from functools import reduce

from gecore.backends.cpu.frame import Address, Argument, FaultAddress, FaultNumber, WeightAddress, literal_text
from gecore.backends.cpu.library import Call, Library
from gecore.backends.cpu.scope import compound
from gecore.backends.cpu.vector import Emitter, Function, Ptr, Val, Variable
from gecore.errors import GeError
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.graph import Graph, Requirement
from gecore.ir.symbolic import Atom, Compound, Dim, Symbol
from gecore.ir.types import show_shape
from gecore.planning.buffers import Buffer, Home, Storage
from gecore.planning.memory import measure
from gecore.planning.plan import Allocate, Bind, Block, Branch, Launch, Plan, Repeat, Reserve, Seed, Step

I64 = DType.I64
_MOST_REGIONS = 1024
# No size may pass this, so that adding up a plan's worth of them cannot overflow.
_SIZE_LIMIT = 1 << 47


class _Word(enum.IntEnum):
    SERVICES = 0
    WEIGHTS = 1
    INPUTS = 2
    FAULT = 3
    MEMORY = 7


class _Service(enum.IntEnum):
    LAUNCH = 0
    RESERVE = 1
    OUTPUT = 2
    INTERRUPTED = 3
    RANDOM = 4


def write_entry(plans: Sequence[Plan], library: Library) -> Function:
    """The function that runs the one plan, or of several gears the one whose shapes the inputs have."""
    e = Emitter(library.target, [Ptr], I64)
    for plan in plans:
        writer = _Writer(e, library, plan.graph)
        with e.when(writer.fits() if len(plans) > 1 else e.const(True, DType.BOOL)):
            writer.write(plan.steps, plan.inputs)
    writer.refuse_gears([plan.graph for plan in plans])
    return e.finish(optimise=False)


class _Writer:
    def __init__(self, e: Emitter, library: Library, graph: Graph) -> None:
        self.e, self.library, self.graph = e, library, graph
        self.call: Ptr = e.parameters[0]
        self.symbols: dict[Symbol, Val] = {}
        self.pointers: dict[Buffer, Ptr] = {}
        # A loop swaps the regions of its state and of its body's results, so their numbers are variables.
        self.regions: dict[Buffer, Variable[Val]] = {}
        self.region_numbers = itertools.count()
        self.memory: list[list[Variable[Val]]] = []  # of each region, as `Extent` counts it
        self.lists: dict[int, Ptr] = {}

    def word(self, word: int) -> Ptr:
        return self.call.at(word, I64)

    def service(self, service: _Service) -> Ptr:
        return self.e.load_ptr(self.e.load_ptr(self.word(_Word.SERVICES)).at(service, I64))

    def input_size(self, number: int, axis: int) -> Val:
        shape = self.e.load_ptr(self.e.load_ptr(self.word(_Word.INPUTS)).at(2 * number + 1, I64))
        return self.e.load(shape.at(axis, I64), I64)

    def fail_if(self, condition: Val, message: str, *values: Val) -> None:
        with self.e.when(condition):
            self.stop_on_fault()  # an earlier one may be the cause
            for place, value in enumerate((self.e.index(self.library.fault_number(message)), *values)):
                self.e.store(self.word(_Word.FAULT + place), value)
            self.e.ret(1)

    def stop_if(self, condition: Val) -> None:
        """Return a failure whose cause the runtime knows."""
        with self.e.when(condition):
            self.e.ret(1)

    def stop_on_fault(self) -> None:
        self.stop_if(self.e.load(self.word(_Word.FAULT), I64).ne(0))

    def size(self, dim: Dim) -> Val:
        """The value of a dimension. Where its bounds leave room for an overflow, that is checked."""
        e = self.e
        if isinstance(dim, int):
            if abs(dim) >= 1 << 63:
                raise GeError(f"the model needs a size of {dim}, which is too large")
            return e.index(dim)
        risky = max(map(abs, symbolic.bounds(dim))) >= 1 << 62 or any(
            abs(factor) * math.prod(max(-atom.lo, atom.hi) for atom in monomial) >= 1 << 62
            for monomial, factor in symbolic.terms_of(dim).items()
        )
        result, overflows = e.index(0), []
        for monomial, factor in symbolic.ordered_terms(dim):
            term = self.size(factor)
            for atom in monomial:
                term, overflow = e.checked_mul(term, self.atom(atom)) if risky else (term * self.atom(atom), None)
                overflows.append(overflow)
            result, overflow = e.checked_add(result, term) if risky else (result + term, None)
            overflows.append(overflow)
        if risky and e.first_time(result):
            overflowed = reduce(lambda a, b: a | b, (flag for flag in overflows if flag is not None))
            self.fail_if(overflowed, "at these shapes a size of the model overflows: use smaller inputs")
        return result

    def atom(self, atom: Atom) -> Val:
        if isinstance(atom, Compound):
            return compound(self.e, atom, self.size(atom.a), self.size(atom.b))
        assert isinstance(atom, Symbol)
        return self.symbols[atom]

    def byte_count(self, dim: Dim) -> Val:
        size = self.size(dim)
        if not symbolic.at_most(dim, _SIZE_LIMIT) and self.e.first_time(too_large := size > _SIZE_LIMIT):
            self.fail_if(too_large, "at these shapes a tensor needs {0} bytes, which cannot be allocated", size)
        return size

    def address(self, buffer: Buffer, offset: Dim = 0) -> Ptr:
        if buffer.home is Home.WEIGHT:
            assert buffer.content is not None
            start = self.weight(self.library.weights.plain(buffer.content))
        else:
            start = self.pointers[buffer]
        return start.at(self.size(offset), buffer.dtype)

    def weight(self, offset: int) -> Ptr:
        return self.e.load_ptr(self.word(_Word.WEIGHTS)).at(offset, DType.U8)

    def read(self, storage: Storage, *index: int) -> Val:
        return self.e.load(self.address(storage.buffer, storage.at(index)), storage.buffer.dtype)

    def words(self, values: Sequence[Val | Ptr]) -> Ptr:
        """The values in a list on the stack, which lasts until the next one is made."""
        length = 1 << max(len(values) - 1, 15).bit_length()
        if length not in self.lists:
            self.lists[length] = self.e.stack(length * I64.size)
        for place, value in enumerate(values):
            self.e.store(self.lists[length].at(place, I64), self.e.address(value) if isinstance(value, Ptr) else value)
        return self.lists[length]

    def fits(self) -> Val:
        """Whether the inputs have the static sizes of this gear."""
        fits = self.e.const(True, DType.BOOL)
        for number, value in enumerate(self.graph.inputs):
            for axis, size in enumerate(value.shape):
                if isinstance(size, int):
                    fits = fits & self.input_size(number, axis).eq(size)
        return fits

    def refuse_gears(self, graphs: Sequence[Graph]) -> None:
        open_axes = [
            (number, axis)
            for number, value in enumerate(self.graph.inputs)
            for axis in range(value.rank)
            if len({graph.inputs[number].shape[axis] for graph in graphs}) > 1
        ]
        if open_axes:
            places = [f"axis {axis} of input '{literal_text(self.graph.inputs[n].name)}'" for n, axis in open_axes]
            found = ", ".join(f"{place} is {{{i}}}" for i, place in enumerate(places[:3]))
            gears = ", ".join(show_shape(tuple(g.inputs[n].shape[axis] for n, axis in open_axes)) for g in graphs)
            message = f"the inputs fit no gear: {found}. The gears for {', '.join(places)} are {gears}"
            sizes = (self.input_size(*place) for place in open_axes[:3])
            self.fail_if(self.e.const(True, DType.BOOL), message, *sizes)

    def write(self, steps: list[Step], inputs: Sequence[Buffer]) -> None:
        e = self.e
        self.read_inputs(inputs)
        self.write_steps(steps)
        self.stop_on_fault()
        for place in range(3):
            e.store(self.word(_Word.MEMORY + place), sum((region[place].get() for region in self.memory), e.index(0)))
        e.ret(0)

    def read_inputs(self, buffers: Sequence[Buffer]) -> None:
        e, origins = self.e, {}
        for number, (value, buffer) in enumerate(zip(self.graph.inputs, buffers, strict=True)):
            data = e.load_ptr(e.load_ptr(self.word(_Word.INPUTS)).at(2 * number, I64))
            default = self.graph.defaults.get(value.name)
            if default is not None:
                data, left_out = (
                    e.select(e.is_null(data), self.weight(self.library.weights.plain(default)), data),
                    e.is_null(data),
                )
            self.pointers[buffer] = data
            for axis, dim in enumerate(value.shape):
                if (symbol := symbolic.as_symbol(dim)) is None:
                    continue
                size, where = self.input_size(number, axis), f"axis {axis} of input '{literal_text(value.name)}'"
                if default is not None:
                    size = e.select(left_out, default.shape[axis], size)
                if symbol not in origins:
                    self.symbols[symbol], origins[symbol] = size, where
                    continue
                message = f"{where} is {{0}}, but {origins[symbol]} is {{1}}: both are '{literal_text(symbol.name)}', and must be equal"
                self.fail_if(size.ne(self.symbols[symbol]), message, size, self.symbols[symbol])

    def write_steps(self, steps: Iterable[Step]) -> None:
        for step in steps:
            match step:
                case Launch():
                    self.launch(self.library.call(step.kernel))
                case Requirement():
                    self.check(step)
                case Reserve():
                    self.reserve(step)
                case Allocate():
                    self.allocate(step)
                case Bind():
                    self.bind(step)
                case Seed():
                    number = self.e.call(self.service(_Service.RANDOM), [self.call], DType.U64)
                    self.e.store(self.address(step.target.buffer, step.target.offset), number)
                case Branch():
                    self.branch(step)
                case Repeat():
                    self.repeat(step)

    def argument(self, argument: Argument) -> Val | Ptr:
        match argument:
            case Address():
                return self.address(argument.buffer, argument.offset)
            case WeightAddress():
                return self.weight(argument.offset)
            case FaultNumber():
                return self.e.index(self.library.fault_number(argument.message))
            case FaultAddress():
                return self.word(_Word.FAULT)
        return self.size(argument)

    def launch(self, call: Call) -> None:
        arguments = self.words([self.argument(argument) for argument in call.arguments])
        kernel = self.e.function_address(call.function)
        if call.chunks == 1 and call.scratch_bytes == 0:
            self.e.call(kernel, [arguments, 0, 1, arguments])
            return
        operands = self.call, kernel, arguments, self.size(call.chunks), self.byte_count(call.scratch_bytes)
        self.stop_if(self.e.call(self.service(_Service.LAUNCH), operands, I64).ne(0))

    def check(self, need: Requirement) -> None:
        left, right = self.size(need.left), self.size(need.right)
        sides = [
            f"{literal_text(str(dim))} is {{{i}}}"
            for i, dim in enumerate((need.left, need.right))
            if not isinstance(dim, int)
        ]
        verb = "equal" if need.relation == "==" else "be at most"
        rule = literal_text(f"{need.reason}: {need.left} must {verb} {need.right}")
        self.fail_if(
            left.ne(right) if need.relation == "==" else left > right, f"{rule}, but {' and '.join(sides)}", left, right
        )

    def bind(self, step: Bind) -> None:
        self.stop_on_fault()
        for place, symbol in enumerate(step.symbols):
            self.symbols[symbol] = size = self.read(step.source, place)
            message = f"node '{literal_text(step.name)}': a computed size is {{0}}, outside {symbol.lo} to {symbol.hi}"
            self.fail_if((size < symbol.lo) | (size > symbol.hi), message, size)

    def lasting(self, initial: int) -> Variable[Val]:
        """A variable that is set once for the whole call, wherever it is made."""
        with self.e.prologue():
            return self.e.variable(self.e.index(initial))

    def new_region(self) -> int:
        number = next(self.region_numbers)
        if number >= _MOST_REGIONS:
            raise GeError(f"the model needs more than {_MOST_REGIONS} separate sizes, branches and loop values")
        return number

    def region_memory(self, region: Val, arena: Val, live_peak: Val, unshared: Val) -> Ptr:
        self.memory.append([self.lasting(0) for _ in range(3)])
        for most, size in zip(self.memory[-1], (arena, live_peak, unshared)):
            most.set(self.e.maximum(most.get(), size))
        memory = self.e.call(self.service(_Service.RESERVE), [self.call, region, arena], Ptr)
        self.stop_if(self.e.is_null(memory))
        return memory

    def reserve(self, step: Reserve) -> None:
        def larger(a: Val, b: Val) -> Val:
            if a.constant is not None and b.constant is not None:
                return a if a.constant >= b.constant else b
            return b if a.constant == 0 or a.name == b.name else self.e.maximum(a, b)

        extent = measure(step, self.byte_count, larger)
        base = self.region_memory(self.e.index(self.new_region()), extent.arena, extent.live_peak, extent.unshared)
        self.pointers.update({buffer: base.at(start, DType.U8) for buffer, start in extent.starts.items()})

    def allocate(self, step: Allocate) -> None:
        buffer = step.buffer
        if buffer.home is Home.OUTPUT:
            shape = self.words([self.size(size) for size in step.shape])
            self.pointers[buffer] = self.e.call(self.service(_Service.OUTPUT), [self.call, buffer.number, shape], Ptr)
            self.stop_if(self.e.is_null(self.pointers[buffer]))
            return
        self.regions[buffer], size = self.lasting(self.new_region()), self.byte_count(buffer.bytes)
        self.pointers[buffer] = self.region_memory(self.regions[buffer].get(), size, size, size)

    def run_block(self, block: Block, sizes: dict[Symbol, Variable[Val]], name: str) -> None:
        self.write_steps(block.steps)
        self.set_sizes(block.sizes, sizes, name)

    def set_sizes(self, new: Iterable[tuple[Symbol, Dim]], sizes: dict[Symbol, Variable[Val]], name: str) -> None:
        for symbol, dim in new:
            size = self.size(dim)
            if not symbolic.at_most(dim, symbol.hi):
                self.fail_if(
                    size > symbol.hi, f"node '{literal_text(name)}': a size has grown to {{0}}, past {symbol.hi}", size
                )
            sizes[symbol].set(size)

    def branch(self, step: Branch) -> None:
        e, last = self.e, len(step.blocks) - 1
        self.stop_on_fault()
        selector = self.read(step.selector)
        chosen = e.select((selector < 0) | (selector > last), last, selector)
        results = {buffer: e.variable(self.call) for buffer in step.results}
        sizes = {symbol: e.variable(e.index(0)) for symbol, _ in step.blocks[0].sizes}
        for number, block in enumerate(step.blocks):
            with e.when(chosen.eq(number)):
                self.run_block(block, sizes, step.name)
                for result, inner in zip(results.values(), block.results, strict=True):
                    result.set(self.pointers[inner])
        self.pointers.update({buffer: result.get() for buffer, result in results.items()})
        self.symbols.update({symbol: size.get() for symbol, size in sizes.items()})

    def repeat(self, step: Repeat) -> None:
        e = self.e
        places = {buffer: e.variable(self.pointers.get(buffer, self.call)) for buffer in (*step.state, *step.stacks)}
        sizes = {symbol: e.variable(e.index(0)) for symbol in (step.count, *(symbol for symbol, _ in step.sizes))}
        capacities = [e.variable(e.index(0)) for _ in step.stacks]
        self.set_sizes(step.sizes, sizes, step.name)

        def take_state() -> None:
            self.pointers.update({buffer: place.get() for buffer, place in places.items()})
            self.symbols.update({symbol: size.get() for symbol, size in sizes.items()})

        with e.forever() as leave:
            take_state()
            self.stop_on_fault()
            leave(~e.load(self.pointers[step.state[0]], DType.BOOL))
            self.stop_if(e.call(self.service(_Service.INTERRUPTED), [self.call], I64).ne(0))
            self.run_block(step.body, sizes, step.name)
            for state, result in zip(step.state, step.body.results):
                places[state].set(self.pointers[result])
                _swap(self.regions[state], self.regions[result])
            count = self.symbols[step.count]
            for stack, item, capacity in zip(step.stacks, step.body.results[len(step.state) :], capacities):
                for symbol in sorted(symbolic.symbols_of(stack.size) & sizes.keys() - {step.count}, key=str):
                    before, now = self.symbols[symbol], sizes[symbol].get()
                    message = f"node '{literal_text(step.name)}': a stacked output changes a size from {{0}} to {{1}}"
                    self.fail_if((count > 0) & before.ne(now), message, before, now)
                self.append(places[stack], capacity, count, item)
            if step.stacks:
                self.set_sizes([(step.count, step.count.dim + 1)], sizes, step.name)
        take_state()

    def append(self, stack: Variable[Ptr], capacity: Variable[Val], count: Val, item: Buffer) -> None:
        """Copy an item to the end of a stack. A full one moves to a spare region of twice the size."""
        e, size = self.e, self.byte_count(item.size * item.dtype.size)
        region, spare = self.lasting(self.new_region()), self.lasting(self.new_region())
        with e.when((count + 1) * size > capacity.get()):
            room = (count + 1) * size * 2
            memory = self.region_memory(spare.get(), room, room, room)
            e.call(self.library.copy_function(), [memory, stack.get(), count * size])
            stack.set(memory)
            capacity.set(room)
            _swap(region, spare)
        e.call(self.library.copy_function(), [stack.get().at(count * size, DType.U8), self.pointers[item], size])


def _swap(a: Variable[Val], b: Variable[Val]) -> None:
    first, second = a.get(), b.get()
    a.set(second)
    b.set(first)
