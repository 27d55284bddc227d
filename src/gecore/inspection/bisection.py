"""Finding the first rewrite after which a graph means something else. The reference interpreter is the judge."""

from __future__ import annotations

import bisect
import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from gecore.errors import GeError
from gecore.inspection.compilation import Compile
from gecore.ir.graph import Graph, Level
from gecore.passes.debug import Attempt, DebugOptions


@dataclass(frozen=True)
class WrongRewrite:
    """Without an `attempt`, the pass changed the graph by other means than a rewrite that it recorded."""

    stage: str
    attempt: Attempt | None
    number: int  # of rewrites so far, this one included
    total: int


class _Enough(BaseException):
    """Ends a compile from one of its hooks. It is no Exception, so that nothing on the way blames a pass for it."""


class Bisection:
    """Runs the passes over a typed graph again and again, each time stopping after another number of rewrites."""

    def __init__(self, source: Graph, compile_: Compile) -> None:
        self.source, self.compile = source, compile_
        self.rewrites: list[Attempt] = []  # of the last run

    def optimised(self, most: int | None) -> Graph:
        """The graph that would be planned after at most so many rewrites."""
        return self._until(most, lambda stage, graph: stage == "optimised")[1]

    def first_wrong(self, is_wrong: Callable[[Graph], bool]) -> WrongRewrite | None:
        """None if the graph is right after all passes."""
        if not is_wrong(self.optimised(None)):
            return None
        total = len(self.rewrites)

        def wrong_after(most: int) -> bool:
            try:
                return is_wrong(self.optimised(most))
            except GeError:
                return True

        number, right = bisect.bisect_left(range(total), True, key=wrong_after), []

        def shows(stage: str, graph: Graph) -> bool:
            if len(self.rewrites) < number or graph.level < Level.TYPED or stage == "source":
                return stage == "optimised"
            if stage == "optimised" or is_wrong(graph):
                return True
            right.append(stage)
            return False

        stage, _ = self._until(number, shows)
        if right or not 0 < number <= len(self.rewrites):  # then the rewrite only prepared the ground for a later pass
            return WrongRewrite(stage, None, number, total)
        attempt = self.rewrites[number - 1]
        return WrongRewrite(attempt.stage or stage, attempt, number, total)

    def _until(self, most: int | None, enough: Callable[[str, Graph], bool]) -> tuple[str, Graph]:
        self.rewrites, found = [], []

        def explain(attempt: Attempt) -> None:
            self.rewrites += [attempt] * (attempt.declined is None)

        def dump(stage: str, graph: Graph) -> None:
            if enough(stage, graph):
                found.append((stage, graph))
                raise _Enough

        with contextlib.suppress(_Enough):
            self.compile(self.source, DebugOptions(max_rewrites=most, explain=explain, dump=dump))
        return found[0]
