"""Converting the nodes of a body into the active builder."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from gecore.errors import GeError
from gecore.frontends.tensorflow.items import KINDS, Complex, Item, Unsupported, Variable
from gecore.frontends.tensorflow.nodes import Body, Node, Ref, bodies_of, with_inner_nodes
from gecore.frontends.tensorflow.registry import Site, converter_for
from gecore.ir.dtypes import Array
from gecore.ir.graph import Value
from gecore.ops.declaration import at_node
from gecore.ops.shapes import Const
from gecore.ops.updates import Assign

T = TypeVar("T")

# Each variable's value, by the name of its node. It is read only if it is needed.
Stored = Mapping[str, Callable[[], Array]]


@dataclass
class Scope:
    """What all the bodies of one graph share."""

    inputs: Sequence[Value]
    stored: Stored
    # The latest value of each variable that is no constant.
    variables: dict[str, Item] = field(default_factory=dict)
    # The variables that have been written. If one was taken for a constant, the graph must be converted again.
    written: set[str] = field(default_factory=set)

    def run(self, body: Body, arguments: Sequence[Item], places: Sequence[int]) -> list[Item]:
        """Add what the results at these places need, and all writes. Gives those results."""
        if len(arguments) != len(body.parameters):
            raise GeError(f"'{body.name}' takes {len(body.parameters)} inputs, but is given {len(arguments)}")
        if max(places, default=-1) >= len(body.results):
            raise GeError(f"'{body.name}' has only {len(body.results)} outputs")
        given, wanted = dict(zip(body.parameters, arguments)), body.needs(places)
        results: dict[str, Sequence[Item | None] | Unsupported] = {}

        def item_at(ref: Ref) -> Item:
            if ref in given:
                return given[ref]
            if isinstance(items := results.get(ref.node, ()), Unsupported):
                return items
            if ref.port >= len(items) or (item := items[ref.port]) is None:
                raise GeError(f"'{ref.node}:{ref.port}' is read, but that node has no such output")
            return item

        for node in body.nodes:
            if node.name in wanted:
                results[node.name] = self._convert(node, list(map(item_at, node.inputs)), wanted[node.name])
        return [item_at(body.results[place]) for place in places]

    def _convert(self, node: Node, inputs: Sequence[Item], wanted: set[int]) -> Sequence[Item | None] | Unsupported:
        try:
            if (converter := converter_for(node.op)) is None:
                raise Unsupported(node.op, [item for item in inputs if isinstance(item, Unsupported)])
            with at_node(node.name, node.op):
                try:
                    results = converter(inputs, Site(node, wanted, self))
                except (ArithmeticError, AssertionError, LookupError, ValueError) as error:
                    # No operator checks every rank and attribute of a graph that TensorFlow would never have built.
                    raise GeError(f"its inputs and attributes do not fit together ({error!r})") from error
        except Unsupported as failure:
            failure.node = node.name
            inner = with_inner_nodes(each for body in bodies_of(node) for each in body.nodes)
            failure.parents += [Unsupported(each.op, node=each.name) for each in inner if not converter_for(each.op)]
            if node.writes:
                self._spoil(inputs, failure)
            return failure.with_traceback(None)
        for port, item in enumerate(results):
            if isinstance(item, Value):
                item.name = item.name or str(Ref(node.name, port))
        return results

    def _spoil(self, inputs: Sequence[Item], failure: Unsupported) -> None:
        """A write that cannot be converted must not pass for one that did not happen."""
        for item in inputs:
            if isinstance(item, Variable):
                self.write(item, failure)

    def as_kind(self, item: Item, kind: type[T]) -> T:
        """An item that must be of this kind."""
        if isinstance(item, Variable) and item.reference and kind is Value:
            item = self.read(item)
        if isinstance(item, Unsupported):
            raise Unsupported(parents=[item])
        if isinstance(item, Complex) and kind is Value:
            raise Unsupported("complex numbers, other than between a Fourier transform and its parts")
        if not isinstance(item, kind):
            raise GeError(f"it needs {KINDS[kind]}, but is given {KINDS[type(item)]}")
        return item

    def read(self, variable: Variable) -> Item:
        """A variable's latest value."""
        if variable.name in self.variables:
            return self.variables[variable.name]
        if variable.name not in self.stored:
            what = "a variable without a value in this file (give the SavedModel's folder, or a frozen graph)"
            return Unsupported(what, node=variable.name)
        return Const(value=self.stored[variable.name]())

    def write(self, variable: Variable, item: Item) -> None:
        """Give a variable another value of its type and shape."""
        if variable.name not in self.stored:
            return
        if isinstance(old := self.read(variable), Value) and isinstance(item, Value):
            item = Assign(old, item)[0]
        self.written.add(variable.name)
        if variable.name in self.variables:
            self.variables[variable.name] = item
