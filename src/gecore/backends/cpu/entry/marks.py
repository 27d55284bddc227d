"""Telling a trace that a kernel has ended. A run that is not traced only tests one pointer for it."""

from __future__ import annotations

from collections.abc import Sequence

from gecore.backends.cpu.entry.host import Host
from gecore.backends.cpu.kernels.frame import WeightAddress
from gecore.backends.cpu.language.vector import Val
from gecore.backends.cpu.library import Call
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Symbol
from gecore.planning.plan import Callback, Launch


def mark_kernel(host: Host, step: Launch, call: Call) -> None:
    """List a launch in the catalogue, and write the code that follows it."""
    packed = sum(argument.size for argument in call.arguments if isinstance(argument, WeightAddress))
    _write_mark(host, *host.library.catalogue.add_kernel(step, call.function, call.chunks, packed))


def mark_callback(host: Host, step: Callback) -> None:
    """The same for a host operator."""
    entry = {"kind": "host operator", "steps": [step.call.operator]}
    _write_mark(host, host.library.catalogue.add(step, [step.call.node], entry))


def _write_mark(host: Host, number: int, symbols: Sequence[Symbol] = ()) -> None:
    """Report the end of a step of the catalogue, after those of its symbols that the trace has not seen."""
    e, mark = host.e, host.mark
    unseen = [symbol for symbol in symbols if e.first_time(host.size(symbol.dim))]
    # Compared anew each time: a result kept from the first would have to be stored, loaded and tested.
    with e.seldom(Val(e, e.define(f"icmp ne {mark.typed}, null"), DType.BOOL, 1)):
        for symbol in unseen:
            e.call(mark, [host.call, -2 - host.library.catalogue.symbols[symbol], host.size(symbol.dim)])
        e.call(mark, [host.call, number, 0])
