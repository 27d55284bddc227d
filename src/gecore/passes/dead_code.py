"""Removes the nodes that no output depends on, and that have no effects."""

from __future__ import annotations

from gecore.ir.graph import Graph
from gecore.ir.symbolic import Symbol, as_symbol
from gecore.passes.runner import Pass, Runner


def _remove_dead_code(graph: Graph, runner: Runner) -> None:
    binds_any = any(node.bound_symbols for node in graph)
    needed = {*graph.end.needed_symbols, *_fault_flags(graph)}
    unbound: set[Symbol] = set()
    for node in reversed(graph):
        if any(value.uses for value in node.outputs) or not needed.isdisjoint(node.bound_symbols) or node.has_effects:
            if binds_any:
                needed |= node.needed_symbols
        elif runner.stopped:
            break
        else:
            runner.record(dead_code.name, node)
            unbound.update(node.bound_symbols)
            graph.remove(node)
    graph.requirements = {key: need for key, need in graph.requirements.items() if need.symbols.isdisjoint(unbound)}


def _fault_flags(graph: Graph) -> set[Symbol]:
    """The symbols by which `require_all` checks data. No size depends on one, but it must be read all the same."""
    zeros = (as_symbol(need.left) for need in graph.requirements.values() if (need.relation, need.right) == ("==", 0))
    return {symbol for symbol in zeros if symbol is not None and symbol.hi == 1}


dead_code = Pass("dead_code", _remove_dead_code)
