"""Branches and loops. Their results lie in regions of their own, so no value is copied from turn to turn."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from gecore.backends.cpu.entry.host import I64, Host, Service, literal_text
from gecore.backends.cpu.language.vector import Ptr, Val, Variable
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Dim, Symbol
from gecore.planning.buffers import Buffer
from gecore.planning.plan import Branch, Repeat, Step

WriteSteps = Callable[[Host, Iterable[Step]], None]
Sizes = dict[Symbol, Variable[Val]]


def write_branch(host: Host, step: Branch, write_steps: WriteSteps) -> None:
    """Only one block runs, so all take their memory from the same regions."""
    e, last = host.e, len(step.blocks) - 1
    host.stop_on_fault()
    selector = host.read(step.selector)
    chosen = e.select((selector < 0) | (selector > last), last, selector)
    results = {buffer: e.variable(host.call) for buffer in step.results}
    sizes = {symbol: e.variable(e.index(0)) for symbol, _ in step.blocks[0].sizes}
    first_region = end_region = host.next_region
    for number, block in enumerate(step.blocks):
        host.next_region = first_region
        with e.when(chosen.eq(number)):
            write_steps(host, block.steps)
            _set_sizes(host, block.sizes, sizes, step.name)
            for result, inner in zip(results.values(), block.results, strict=True):
                result.set(host.pointers[inner])
        end_region = max(end_region, host.next_region)
    host.next_region = end_region
    _take(host, results, sizes)


def write_repeat(host: Host, step: Repeat, write_steps: WriteSteps) -> None:
    """After each turn, the state and the body's results swap their regions."""
    e = host.e
    places = {buffer: e.variable(host.pointers[buffer]) for buffer in step.state}
    places |= {buffer: e.variable(host.call) for buffer in step.stacks}
    sizes = {symbol: e.variable(e.index(0)) for symbol in (step.count, *(symbol for symbol, _ in step.sizes))}
    capacities = [e.variable(e.index(0)) for _ in step.stacks]
    _set_sizes(host, step.sizes, sizes, step.name)
    with e.forever() as leave:
        _take(host, places, sizes)
        host.stop_on_fault()
        leave(~host.load(host.pointers[step.state[0]], DType.BOOL))
        host.stop_if(e.call(host.service(Service.INTERRUPTED), [host.call], I64).ne(0))
        write_steps(host, step.body.steps)
        _set_sizes(host, step.body.sizes, sizes, step.name)
        for state, result in zip(step.state, step.body.results):
            places[state].set(host.pointers[result])
            _swap(host.regions[state], host.regions[result])
        count = host.symbols[step.count]
        for stack, item, capacity in zip(step.stacks, step.body.results[len(step.state) :], capacities):
            for symbol in sorted(symbolic.symbols_of(stack.size) & sizes.keys() - {step.count}, key=str):
                before, now = host.symbols[symbol], sizes[symbol].get()
                message = f"node '{literal_text(step.name)}': a stacked output changes a size from {{0}} to {{1}}"
                host.fail_if((count > 0) & before.ne(now), message, before, now)
            _append(host, places[stack], capacity, count, item)
        if step.stacks:
            _set_sizes(host, [(step.count, step.count.dim + 1)], sizes, step.name)
    _take(host, places, sizes)


def _take(host: Host, places: dict[Buffer, Variable[Ptr]], sizes: Sizes) -> None:
    host.pointers.update({buffer: place.get() for buffer, place in places.items()})
    host.symbols.update({symbol: size.get() for symbol, size in sizes.items()})


def _set_sizes(host: Host, new: Iterable[tuple[Symbol, Dim]], sizes: Sizes, name: str) -> None:
    for symbol, dim in new:
        size = host.size(dim)
        if not symbolic.at_most(dim, symbol.hi):
            host.fail_if(size > symbol.hi, f"node '{literal_text(name)}': a size is {{0}}, past {symbol.hi}", size)
        sizes[symbol].set(size)


def _append(host: Host, stack: Variable[Ptr], capacity: Variable[Val], count: Val, item: Buffer) -> None:
    """Copy an item to the end of a stack. A full one moves to a spare region of twice the size."""
    e, size = host.e, host.byte_count(item.size * item.dtype.size)
    numbers = host.new_region(), host.new_region()
    region, spare = map(host.lasting, numbers)
    with e.when((count + 1) * size > capacity.get()):
        room = (count + 1) * size * 2
        host.count_memory(numbers[0], *[room + capacity.get()] * 3)
        memory = host.reserve(spare.get(), room)
        host.copy(memory, stack.get(), count * size)
        stack.set(memory)
        capacity.set(room)
        _swap(region, spare)
    host.copy(stack.get().at(count * size, DType.U8), host.pointers[item], size)


def _swap(a: Variable[Val], b: Variable[Val]) -> None:
    first, second = a.get(), b.get()
    a.set(second)
    b.set(first)
