"""The model's entry function: it reads the shapes, checks them, places the buffers and runs the plan."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gecore.backends.cpu.entry import inputs
from gecore.backends.cpu.entry.host import Host, Word
from gecore.backends.cpu.entry.processor import ProcessorHost
from gecore.backends.cpu.entry.state import KeptState, state_words
from gecore.backends.cpu.entry.steps import write_steps
from gecore.backends.cpu.language.vector import Emitter, Function, Ptr
from gecore.backends.cpu.library import Library
from gecore.ir.dtypes import DType
from gecore.planning.figures import input_elements
from gecore.planning.plan import Plan

__all__ = ["state_words", "write_entry"]


def write_entry(
    plans: Sequence[Plan], library: Library, new_host: Callable[[Emitter, Library], Host] = ProcessorHost
) -> Function:
    """The function that runs the one plan, or of several gears the one whose shapes the inputs have."""
    e = Emitter(library.target, [Ptr], DType.I64)
    if len(plans) == 1:
        _write_plan(new_host(e, library), plans[0])
        return e.finish(optimise=False)
    for plan in sorted(plans, key=lambda plan: input_elements(plan.graph), reverse=True):
        host = new_host(e, library)  # each numbers its regions from 0, so the gears share one arena
        with e.when(inputs.fit_gear(host, plan)):
            _write_plan(host, plan)
    inputs.refuse_shapes(host, plans)
    return e.finish(optimise=False)


def _write_plan(host: Host, plan: Plan) -> None:
    inputs.read_inputs(host, plan)
    states = [
        KeptState(host, state, state_words(plan.states[:number]), plan.graph.defaults.get(state.input.name))
        for number, state in enumerate(plan.states)
    ]
    for state in states:
        state.read_sizes()
    for state in states:
        state.make_room()
    write_steps(host, plan.steps)
    host.finish()
    for state in states:
        state.check_successor()
    for state in states:
        state.commit()
    for place, size in enumerate(host.memory_used()):
        host.e.store(host.word(Word.MEMORY + place), size)
    host.e.ret(0)
