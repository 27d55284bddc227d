"""Runs passes, and applies the debug options to them so that no pass can forget."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from gecore.ir.graph import Graph, Node
from gecore.ir.verifier import InvalidGraph, verify
from gecore.ops.inference import infer
from gecore.passes.debug import Attempt, DebugOptions


@dataclass(frozen=True)
class Pass:
    """Edits one graph in place. The runner takes it to the subgraphs."""

    name: str
    edit: Callable[[Graph, Runner], None]


@dataclass
class Runner:
    """One series of passes, with its count of rewrites."""

    debug: DebugOptions
    rewrites: int = 0
    stage: str = ""

    def run(self, step: Pass, graph: Graph) -> None:
        """Run a pass on the graph and all its subgraphs, inner ones first."""
        if step.name in self.debug.disabled:
            return
        self.stage, graphs = step.name, [graph]
        for outer in graphs:
            graphs += [inner for node in outer if node.attrs for inner in node.subgraphs]
        for each in reversed(graphs):
            step.edit(each, self)
        self.debug.show(step.name, graph)
        self.check(graph, f"the pass '{step.name}' broke the graph")

    def check(self, graph: Graph, blame: str) -> None:
        """Verify the graph, if that is switched on."""
        if self.debug.verify:
            try:
                verify(graph, infer)
            except InvalidGraph as error:
                raise InvalidGraph(f"{blame}: {error}") from None

    @property
    def stopped(self) -> bool:
        """Whether `max_rewrites` allows no more."""
        return self.debug.max_rewrites is not None and self.rewrites >= self.debug.max_rewrites

    def record(self, rule: str, node: Node, declined: str | None = None) -> None:
        """Count a rewrite, or note why there was none."""
        self.rewrites += declined is None
        if self.debug.explain:
            self.debug.explain(Attempt(rule, node.name, node.op, declined, self.stage))
