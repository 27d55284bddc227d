"""The code for each kind of step."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from gecore.backends.cpu.entry.callbacks import write_callback
from gecore.backends.cpu.entry.control import write_branch, write_repeat
from gecore.backends.cpu.entry.forks import write_fork
from gecore.backends.cpu.entry.host import I64, Host, Service, Word, literal_text
from gecore.backends.cpu.entry.marks import mark_callback, mark_kernel
from gecore.backends.cpu.kernels.frame import Address, Argument, FaultAddress, FaultNumber, WeightAddress
from gecore.backends.cpu.language.vector import Ptr, Val
from gecore.backends.cpu.library import Call
from gecore.ir.dtypes import DType
from gecore.ir.graph import Requirement
from gecore.planning.buffers import Home
from gecore.planning.memory import measure
from gecore.planning.plan import Allocate, Bind, Branch, Callback, Fork, Launch, Repeat, Reserve, Seed, Step

# A kernel that runs on one thread may have this much scratch memory on the stack.
_STACK_SCRATCH = 1 << 14


def write_steps(host: Host, steps: Iterable[Step]) -> None:
    """Write the code that runs these steps in order."""
    for step in steps:
        match step:
            case Launch():
                _launch(host, call := host.library.call(step.kernel))
                mark_kernel(host, step, call)
            case Requirement():
                _check(host, step)
            case Reserve():
                _reserve(host, step)
            case Allocate():
                _allocate(host, step)
            case Bind():
                _bind(host, step)
            case Seed():
                bits = host.e.call(host.service(Service.RANDOM), [host.call], DType.U64)
                host.e.store(host.address(step.target.buffer, step.target.offset), bits)
            case Callback():
                write_callback(host, step)
                mark_callback(host, step)
            case Branch():
                write_branch(host, step, write_steps)
            case Repeat():
                write_repeat(host, step, write_steps)
            case Fork():
                write_fork(host, step, write_steps)


def _argument(host: Host, argument: Argument) -> Val | Ptr:
    match argument:
        case Address():
            return host.address(argument.source, argument.offset)
        case WeightAddress():
            produce = partial(argument.pack, argument.source)
            return host.weight(host.library.weights.formed(argument.source, argument.form, argument.size, produce))
        case FaultNumber():
            message = "index {0} is out of range for an axis of size {1}"
            return host.e.index(host.library.fault_number(f"node '{literal_text(argument.source.name)}': {message}"))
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


def _check(host: Host, need: Requirement) -> None:
    left, right = host.size(need.left), host.size(need.right)
    sides = enumerate((need.left, need.right))
    found = " and ".join(f"{literal_text(str(dim))} is {{{i}}}" for i, dim in sides if not isinstance(dim, int))
    wording = {"==": "equal", "!=": "not be", "<=": "be at most"}[need.relation]
    rule = f"{need.reason}: {need.left} must {wording} {need.right}"
    broken = left.ne(right) if need.relation == "==" else left.eq(right) if need.relation == "!=" else left > right
    host.fail_if(broken, f"{literal_text(rule)}, but {found}", left, right)


def _bind(host: Host, step: Bind) -> None:
    host.stop_on_fault()
    for place, symbol in enumerate(step.symbols):
        host.symbols[symbol] = size = host.read(step.source, place)
        message = f"node '{literal_text(step.name)}': a computed size is {{0}}, outside {symbol.lo} to {symbol.hi}"
        host.fail_if((size < symbol.lo) | (size > symbol.hi), message, size)


def _reserve(host: Host, step: Reserve) -> None:
    def larger(a: Val, b: Val) -> Val:
        if a.constant is not None and b.constant is not None:
            return a if a.constant >= b.constant else b
        return b if a.constant == 0 or a.name == b.name else host.e.maximum(a, b)

    extent, region = measure(step, host.byte_count, larger), host.new_region()
    host.count_memory(region, extent.arena, extent.live_peak, extent.unshared)
    base = host.reserve(host.e.index(region), extent.arena)
    host.pointers.update({buffer: base.at(start, DType.U8) for buffer, start in extent.starts.items()})


def _allocate(host: Host, step: Allocate) -> None:
    e, buffer = host.e, step.buffer
    if buffer.home is Home.OUTPUT:
        shape = host.words([host.size(size) for size in step.shape])
        host.pointers[buffer] = e.call(host.service(Service.OUTPUT), [host.call, buffer.number, shape], Ptr)
        host.stop_if(e.is_null(host.pointers[buffer]))
        return
    size = host.byte_count(buffer.bytes)
    if buffer not in host.regions:  # the successor of a state has its own
        region = host.new_region()
        host.regions[buffer] = host.lasting(region)
        host.count_memory(region, size, size, size)
    host.pointers[buffer] = host.reserve(host.regions[buffer].get(), size)
