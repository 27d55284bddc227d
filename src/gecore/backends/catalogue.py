"""The list of a model's kernels that its file carries, so that a profile needs no source. See docs/om-format.md."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from gecore.ir import symbolic
from gecore.ir.symbolic import Atom, Compound, Dim, Symbol
from gecore.planning.plan import Fork, Launch, Plan, Repeat, Step, all_steps
from gecore.planning.work import source_names, work_of


class Catalogue:
    """Numbers the launches, and the symbols that their work depends on."""

    def __init__(self) -> None:
        self.launches: list[tuple[Step, list[str], int]] = []  # each with its source nodes, and its place in `_works`
        self.symbols: dict[Symbol, int] = {}
        self._works: dict[str, int] = {}  # as JSON, each distinct one once

    def add_kernel(self, step: Launch, function: str, chunks: Dim, packed_bytes: int) -> tuple[int, list[Symbol]]:
        """The launch's number, and the symbols whose values a profile needs for it."""
        work, used = work_of(step.kernel), dict[Symbol, None]()
        counts = {
            "chunks": chunks,
            "multiply_adds": work.multiply_adds,
            "direct_multiply_adds": work.direct_multiply_adds,
            "operations": work.operations,
            "weight_bytes": work.weight_bytes + packed_bytes,
            "read_bytes": work.read_bytes,
            "written_bytes": work.written_bytes,
        }
        entry = {
            "kind": work.kind,
            "function": function,
            "type": str(work.product_type),
            "steps": work.steps,
            "sizes": [[label, *(self._formula(size, used) for size in sizes)] for label, sizes in work.sizes],
            **{name: self._formula(count, used) for name, count in counts.items() if count != 0},
        }
        return self.add(step, source_names(step.kernel), entry), list(used)

    def add(self, step: Step, names: list[str], entry: dict[str, Any]) -> int:
        """Number any step that takes time. Its entry needs only a kind."""
        self.launches.append((step, names, self._works.setdefault(json.dumps(entry), len(self._works))))
        return len(self.launches) - 1

    def works(self) -> list[dict[str, Any]]:
        """Each distinct entry."""
        return list(map(json.loads, self._works))

    def as_json(self, plans: Sequence[Plan]) -> dict[str, Any]:
        """What goes into the model's info."""
        steps = [step for plan in plans for step in all_steps(plan.steps)]
        segments = [segment for step in steps if isinstance(step, Fork) for segment in step.segments]
        streams = {id(step): segment.stream for segment in segments for step in all_steps(segment.steps)}
        repeated = {id(step) for loop in steps if isinstance(loop, Repeat) for step in all_steps(loop.body.steps)}
        return {
            "works": self.works(),
            "launches": [
                [work, streams.get(id(step), 0), int(id(step) in repeated), *names]
                for step, names, work in self.launches
            ],
        }

    def _formula(self, dim: Dim, used: dict[Symbol, None]) -> Any:
        def operation(sign: str, operands: list[Any]) -> Any:
            return operands[0] if len(operands) == 1 else [sign, *operands]

        def atom(x: Atom) -> Any:
            if isinstance(x, Compound):
                return [x.op, self._formula(x.a, used), self._formula(x.b, used)]
            assert isinstance(x, Symbol)
            if x.extent is not None:  # a loop whose length depends on another counts at its longest
                return self._formula(x.extent - 1, used)
            used[x] = None
            return ["symbol", self.symbols.setdefault(x, len(self.symbols))]

        if isinstance(dim, int):
            return dim
        terms = symbolic.ordered_terms(dim)
        return operation("+", [operation("*", [*[n] * (n != 1 or not atoms), *map(atom, atoms)]) for atoms, n in terms])
