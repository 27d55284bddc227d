"""The hardware-independent clean-up of a graph of primitives."""

from __future__ import annotations

from gecore.ir.graph import Graph
from gecore.passes.control_flow import control_flow
from gecore.passes.dead_code import dead_code
from gecore.passes.debug import DebugOptions
from gecore.passes.engine import rewriting
from gecore.passes.rules import algebra, broadcasts, folding, products, quantised, requantising, views
from gecore.passes.runner import Runner
from gecore.passes.subexpressions import common_subexpressions

RULES = (*folding.RULES, *views.RULES, *broadcasts.RULES, *requantising.RULES, *algebra.RULES, *products.RULES)
simplify = rewriting("simplify", RULES)
integer_products = rewriting("integer_products", quantised.RULES)
_PASSES = (dead_code, common_subexpressions, integer_products, simplify, control_flow)
# The names that `DebugOptions.disabled` can hold.
NAMES = frozenset([step.name for step in _PASSES] + [rule.name for rule in (*RULES, *quantised.RULES)])

# Sharing and rewriting open chances for one another. Real models settle in two or three rounds; the limit keeps
# the time linear for any graph.
MAX_ROUNDS = 4


def optimise(graph: Graph, debug: DebugOptions | None = None) -> None:
    """Simplify the graph in place. Its inputs, and the types of its outputs, stay.

    Results keep their NaNs and infinities. They may change by rounding, and a zero may change its sign.
    """
    runner = Runner(debug or DebugOptions())
    runner.check(graph, "the graph was broken before the first pass")
    runner.run(dead_code, graph)
    runner.run(common_subexpressions, graph)
    runner.run(integer_products, graph)
    for _ in range(MAX_ROUNDS):
        before = runner.rewrites
        runner.run(simplify, graph)
        runner.run(control_flow, graph)
        if runner.rewrites == before:
            break
        before = runner.rewrites
        runner.run(common_subexpressions, graph)
        runner.run(dead_code, graph)
        if runner.rewrites == before:
            break
