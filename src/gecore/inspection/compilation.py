"""One compile, with all that it made on the way."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gecore.backends.cpu.library import Library
from gecore.errors import GeError
from gecore.frontends.built.lifting import UniqueNames
from gecore.ir import symbolic
from gecore.ir.dtypes import Array
from gecore.ir.graph import Graph
from gecore.passes.debug import Attempt, DebugOptions
from gecore.planning.plan import Plan
from gecore.runtime.model import Model

Arrays = dict[str, Array]
# Compiles a typed graph with the user's options.
Compile = Callable[[Graph, DebugOptions], Model]


@dataclass
class Stage:
    """A step of the pipeline, with the rewrites that it tried."""

    name: str
    nodes: int  # in the graph after it
    attempts: list[Attempt]


@dataclass
class Gear:
    """The model at one set of input shapes."""

    source: Graph
    stages: list[Stage] = field(default_factory=list)
    plan: Plan = field(init=False)
    library: Library = field(init=False)

    def fits(self, feeds: Mapping[str, Array]) -> bool:
        """Whether inputs of these shapes choose this gear."""
        pairs = (pair for x in self.source.inputs if x.name in feeds for pair in zip(x.shape, feeds[x.name].shape))
        return all(size == actual for size, actual in pairs if isinstance(size, int))

    def all_feeds(self, feeds: Mapping[str, Array]) -> Arrays:
        """With the defaults, and with the zeros that a state starts as."""
        arrays = {**self.source.defaults, **feeds}
        sizes = input_sizes(self.source, arrays)
        for x in self.source.inputs:
            if x.name not in arrays:
                least = {symbol: symbol.lo for symbol in x.type.symbols} | sizes
                arrays[x.name] = np.zeros([symbolic.evaluate(size, least) for size in x.shape], x.dtype.numpy)
        return arrays


class Compilation:
    """Give `options` to a compile, and this fills up."""

    def __init__(self, users: DebugOptions | None = None) -> None:
        self.users = users or DebugOptions()
        self.gears: list[Gear] = []
        self._unbuilt: list[Gear] = []  # those of the target in hand; the last is the one in hand
        self._attempts: list[Attempt] = []
        self.options = replace(self.users, explain=self._explain, dump=self._dump, watch=self._watch)

    def gear_for(self, feeds: Mapping[str, Array], model: Model) -> Gear:
        """The gear that runs on these inputs, and of several targets for the one that the model has chosen."""
        for gear in sorted(self.gears, key=lambda gear: gear.library.target.name != model.info.get("target")):
            if gear.fits(feeds):
                return gear
        raise GeError("the inputs have other shapes than the model's source, compiled with these options, takes")

    def _explain(self, attempt: Attempt) -> None:
        self._attempts.append(attempt)
        if self.users.explain:
            self.users.explain(attempt)

    def _dump(self, stage: str, graph: Graph) -> None:
        if stage == "source":
            name_results(graph)
            self._unbuilt.append(Gear(graph))
        elif stage == "expansion":  # users' passes have run on all gears before this begins, and in another order
            self._unbuilt = self._unbuilt or [Gear(source) for source in dict.fromkeys(g.source for g in self.gears)]
            self._unbuilt.sort(
                key=lambda gear: [x.shape for x in gear.source.inputs] == [x.shape for x in graph.inputs]
            )
        self._unbuilt[-1].stages.append(Stage(stage, node_count(graph), self._attempts))
        self._attempts = []
        self.users.show(stage, graph)

    def _watch(self, stage: str, product: Any) -> None:
        if stage == "plan":
            self._unbuilt[-1].plan = product
        else:
            for gear in self._unbuilt:
                gear.library = product
            self.gears, self._unbuilt = self.gears + self._unbuilt, []
        if self.users.watch:
            self.users.watch(stage, product)


def node_count(graph: Graph) -> int:
    """With constants, and with the nodes of subgraphs."""
    return sum(1 + sum(map(node_count, node.subgraphs)) for node in graph)


def input_sizes(graph: Graph, feeds: Mapping[str, Array]) -> dict[symbolic.Symbol, int]:
    """The values that these inputs give to their symbols."""
    pairs = (pair for x in graph.inputs if x.name in feeds for pair in zip(x.shape, feeds[x.name].shape))
    return {symbol: size for dim, size in pairs if (symbol := symbolic.as_symbol(dim))}


def name_results(graph: Graph) -> None:
    """Give each result of a source node a name of its own, by which it is found again after the passes."""
    names, results = UniqueNames(), [(node, port, y) for node in graph for port, y in enumerate(node.outputs)]
    for value in (*graph.inputs, *(y for _, _, y in results)):
        value.name = value.name and names.take(value.name)
    for node, port, y in results:
        if not y.name and node.inputs and any(reader.name != node.name or not node.name for reader, _ in y.uses):
            y.name = names.take(f"{node.name or node.op}:{port}")
