"""The options for looking inside the compiler."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from gecore.ir.graph import Graph


@dataclass(frozen=True)
class Attempt:
    """A rule or a pass met a node that it matches."""

    rule: str
    node: str  # its name in the source model
    op: str
    declined: str | None  # the reason; None where the rewrite took place
    stage: str = ""  # the pass that was running

    def __str__(self) -> str:
        outcome = "rewrote it" if self.declined is None else f"declined: {self.declined}"
        return f"node '{self.node}' ({self.op}): {self.rule} {outcome}"


@dataclass(frozen=True)
class DebugOptions:
    """All off by default."""

    verify: bool = False  # check the graph before the first pass and after each
    explain: Callable[[Attempt], None] | None = None  # hears of every rewrite, made or declined, in order
    max_rewrites: int | None = None  # stop after this many, so that a wrong result can be bisected
    disabled: Collection[str] = frozenset()  # names of rules and passes, "fusion" and "winograd"
    # Gets the graph under "source", "expansion", each pass's name and "optimised". Later passes change it.
    dump: Callable[[str, Graph], None] | None = None
    poison: bool = False  # fill each buffer with NaN when it dies, so that a stale read shows
    # The address of a C function `void (void)` to call before each kernel. Such a model runs only in this process.
    before_kernel: int | None = None
    watch: Callable[[str, Any], None] | None = None  # gets each `Plan` under "plan", then the `Library` under "code"

    def show(self, stage: str, graph: Graph) -> None:
        """Hand a graph to `dump`."""
        if self.dump:
            self.dump(stage, graph)
