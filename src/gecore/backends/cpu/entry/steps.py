"""The code for each kind of step."""

from __future__ import annotations

from collections.abc import Iterable

from gecore.backends.cpu.entry.callbacks import write_callback
from gecore.backends.cpu.entry.control import write_branch, write_repeat
from gecore.backends.cpu.entry.forks import write_fork
from gecore.backends.cpu.entry.host import I64, Host, Service, literal_text
from gecore.backends.cpu.entry.marks import mark_callback
from gecore.backends.cpu.language.vector import Ptr, Val
from gecore.ir.dtypes import DType
from gecore.ir.graph import Requirement
from gecore.planning.buffers import Home
from gecore.planning.memory import measure
from gecore.planning.plan import Allocate, Bind, Branch, Callback, Fork, Launch, Repeat, Reserve, Seed, Step


def write_steps(host: Host, steps: Iterable[Step]) -> None:
    """Write the code that runs these steps in order."""
    for step in steps:
        match step:
            case Launch():
                host.launch(step)
            case Requirement():
                _check(host, step)
            case Reserve():
                _reserve(host, step)
            case Allocate():
                _allocate(host, step)
            case Bind():
                _bind(host, step)
            case Seed():
                host.store(step.target, host.e.call(host.service(Service.RANDOM), [host.call], I64))
            case Callback():
                write_callback(host, step)
                mark_callback(host, step)
            case Branch():
                write_branch(host, step, write_steps)
            case Repeat():
                write_repeat(host, step, write_steps)
            case Fork():
                write_fork(host, step, write_steps)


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
