"""What causes a difference: a rewrite, a pass or a kernel, with a small graph that shows it."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from gecore.errors import GeError
from gecore.frontends.air import writer as air_writer
from gecore.frontends.built.lifting import to_built
from gecore.inspection.bisection import Bisection, WrongRewrite
from gecore.inspection.comparing import error_of, is_exact, named_tensors, outputs_of
from gecore.inspection.compilation import Arrays, Compile, Gear
from gecore.inspection.kernel_check import KernelError, check_kernels
from gecore.inspection.pieces import Piece, growing_pieces
from gecore.ir.graph import Graph, Node, Value
from gecore.ir.text import show
from gecore.passes.debug import DebugOptions
from gecore.planning.work import source_names, work_of
from gecore.runtime.archives import write_archive
from gecore.runtime.files import make_folder, write_text

_LISTED_ELEMENTS = 64
_TEXTS = ("before.txt", "after.txt")


@dataclass(frozen=True)
class Cause:
    """The first thing that goes wrong."""

    kind: str  # "rewrite", "pass", "kernel", "threads" or "unknown"
    description: str
    stage: str | None = None  # the pass
    rule: str | None = None
    kernel: int | None = None  # its number in a profile
    nodes: list[str] = field(default_factory=list)  # of the source
    reproduced: bool = False  # whether the piece, compiled by itself, goes wrong too
    piece: Piece | None = field(default=None, repr=False)
    change: tuple[str, ...] = field(default=(), repr=False)  # the piece as text, before the rewrite and after it

    def __str__(self) -> str:
        return self.description

    def as_json(self) -> dict[str, Any]:
        """All but the graphs."""
        return {each.name: getattr(self, each.name) for each in fields(self) if each.repr}

    def save(self, folder: str | os.PathLike[str]) -> list[str]:
        """Write the piece, and give the paths of its files."""
        if self.piece is None:
            return []
        place = Path(make_folder(folder))
        texts = {"graph.txt": show(self.piece.graph, _LISTED_ELEMENTS), **dict(zip(_TEXTS, self.change))}
        air_writer.write_file(to_built(self.piece.graph), place / "graph.air")
        write_archive(place / "inputs.npz", self.piece.inputs)
        write_archive(place / "expected.npz", self.piece.expected)
        for name, text in texts.items():
            write_text(place / name, text)
        return [str(place / name) for name in ("graph.air", "inputs.npz", "expected.npz", *texts)]


@dataclass
class Inquiry:
    """An output differs if its error is above its limit."""

    gear: Gear
    compile: Compile
    feeds: Arrays
    expected: Arrays
    limits: Mapping[str, float]
    tolerance: float  # for a few nodes by themselves

    def cause(self) -> Cause:
        """Ask the passes first, and then the kernels."""
        bisection = Bisection(self.gear.source, self.compile)
        if wrong := bisection.first_wrong(_judge(self.feeds, self.expected, self.limits)):
            return self._rewrite(wrong, bisection)
        check = check_kernels(self.gear.plan, self.gear.library.target, self.feeds)
        for limit in (self.tolerance, self.tolerance / 10):
            for each in check.errors:
                if each.error > limit:
                    return self._kernel(each)
        if check.outputs is not None and not _differ(check.outputs, self.expected, self.limits):
            text = "compiled afresh and run on one thread, the model is right: the .om is another's, or threads race"
            return Cause("threads", text)
        return Cause("unknown", "no rewrite and no kernel is wrong by itself: their small errors add up")

    def _rewrite(self, wrong: WrongRewrite, bisection: Bisection) -> Cause:
        if (attempt := wrong.attempt) is None:
            cause = Cause("pass", f"the pass '{wrong.stage}' changes the results", wrong.stage)
        else:
            who = f"the pass '{wrong.stage}'"
            who = who if attempt.rule == wrong.stage else f"the rule '{attempt.rule}' of {who}"
            where = f" at node '{attempt.node}' ({attempt.op})" if attempt.node else ""
            text = f"{who} changes the results{where}, in rewrite {wrong.number} of {wrong.total}"
            cause = Cause("rewrite", text, wrong.stage, attempt.rule, nodes=[attempt.node] * bool(attempt.node))

        def shown_by(piece: Piece) -> Cause | None:
            small = Bisection(piece.graph, self.compile)
            again = small.first_wrong(_judge(piece.inputs, piece.expected, self._limits_of(piece)))
            if again is None or (again.attempt and again.attempt.rule) != cause.rule:
                return None
            counts = (again.number - 1, again.number) if again.attempt else ()
            return replace(cause, change=tuple(show(small.optimised(n), _LISTED_ELEMENTS) for n in counts))

        def ends() -> Iterator[list[Value]]:
            yield self._results_of(cause.nodes)
            yield self._first_difference(bisection.optimised(wrong.number))

        return self._with_piece(cause, ends(), shown_by)

    def _kernel(self, wrong: KernelError) -> Cause:
        number = next(n for n, (step, *_) in enumerate(self.gear.library.catalogue.launches) if step is wrong.launch)
        kind, nodes = work_of(wrong.launch.kernel).kind, source_names(wrong.launch.kernel)
        text = f"kernel {number} ({kind}), of the nodes {', '.join(map(repr, nodes))}, is off by {wrong.error:.2g}"
        cause = Cause("kernel", text, kernel=number, nodes=nodes)

        def shown_by(piece: Piece) -> Cause | None:
            model = self.compile(piece.graph, DebugOptions())
            found = dict(zip(piece.graph.output_names, model.run(piece.inputs), strict=True))
            return cause if _differ(found, piece.expected, self._limits_of(piece)) else None

        return self._with_piece(cause, iter([self._results_of(nodes)]), shown_by)

    def _with_piece(
        self, cause: Cause, ends: Iterator[list[Value]], shown_by: Callable[[Piece], Cause | None]
    ) -> Cause:
        """With the smallest piece that shows the fault by itself, or else with the first."""
        for results in ends:
            for piece in growing_pieces(self.gear.source, results, self._tensors, cause.nodes):
                cause = replace(cause, piece=cause.piece or piece)
                try:
                    if shown := shown_by(piece):
                        return replace(shown, piece=piece, reproduced=True)
                except GeError:
                    continue
        return cause

    @functools.cached_property
    def _tensors(self) -> Arrays:
        return named_tensors(self.gear.source, self.feeds)

    def _results_of(self, names: Collection[str]) -> list[Value]:
        """What these source nodes give to others. A node inside a subgraph stands for the one that holds it."""

        def is_meant(node: Node) -> bool:
            return node.name in names or any(is_meant(inner) for graph in node.subgraphs for inner in graph)

        nodes = dict.fromkeys(filter(is_meant, self.gear.source))
        results = (y for node in nodes for y in node.outputs if y.name and y.known is None)
        return [y for y in results if any(reader not in nodes for reader, _ in y.uses)]

    def _first_difference(self, rewritten: Graph) -> list[Value]:
        try:
            found = named_tensors(rewritten, self.feeds)
        except GeError:
            return []
        values = (y for node in self.gear.source for y in node.outputs if y.name in found and y.name in self._tensors)
        return next(([y] for y in values if error_of(found[y.name], self._tensors[y.name]) > self.tolerance / 10), [])

    def _limits_of(self, piece: Piece) -> dict[str, float]:
        return {name: 0.0 if is_exact(y) else self.tolerance / 10 for name, y in piece.expected.items()}


def _differ(found: Arrays, expected: Arrays, limits: Mapping[str, float]) -> bool:
    return any(name not in found or error_of(found[name], y) > limits[name] for name, y in expected.items())


def _judge(feeds: Arrays, expected: Arrays, limits: Mapping[str, float]) -> Callable[[Graph], bool]:
    def is_wrong(graph: Graph) -> bool:
        try:
            return _differ(outputs_of(graph, feeds), expected, limits)
        except (GeError, LookupError, ValueError):  # a wrong rewrite may leave a graph that cannot run
            return True

    return is_wrong
