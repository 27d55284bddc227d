"""Variables, and the other memory that a graph writes in place. A typed graph takes and returns their values."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from gecore.errors import GeError
from gecore.frontends.built import editing
from gecore.frontends.built.prototypes import prototype_of
from gecore.ir.built import TensorData
from gecore.ir.dtypes import Array, DType
from gecore.ir.ge_enums import numpy_type
from gecore.ir.graph import Graph, Node, Value
from gecore.ir.types import TensorType
from gecore.ops import primitives as p
from gecore.ops.declaration import Builder, at_node
from gecore.ops.shapes import Const


@dataclass
class Cells:
    """What each piece of writable memory holds at this point of a graph, by the name of its Variable or RefData."""

    # Gives a cell's value on entry. The type is that of a value that is about to overwrite it.
    enter: Callable[[str, TensorType | None], Value]
    first: dict[str, Value] = field(default_factory=dict)
    current: dict[str, Value] = field(default_factory=dict)

    def read(self, name: str, likely: TensorType | None = None) -> Value:
        if name not in self.current:
            self.first[name] = self.current[name] = self.enter(name, likely)
        return self.current[name]

    @property
    def written(self) -> list[str]:
        return [name for name, value in self.current.items() if value is not self.first[name]]


def origin_of(value: Value) -> Value:
    """The value whose memory this one is: itself, unless an operator has updated that in place."""
    while value.producer and (prototype := prototype_of(value.producer.op)):
        if (earlier := prototype.updated_input(value)) is None:
            break
        value = earlier
    return value


def may_write(node: Node) -> bool:
    inner = (each for graph in node.subgraphs for each in editing.all_nodes(graph))
    return any((prototype := prototype_of(each.op)) and prototype.updates for each in (node, *inner))


def variables_in(graphs: Iterable[Graph]) -> list[Node]:
    return [node for graph in graphs for node in editing.all_nodes(graph) if node.op == "Variable"]


def initial_value(node: Node) -> Array | None:
    value = node.attrs.get("value")
    return value.array if isinstance(value, TensorData) and not value.is_unset else None


def variable_type(node: Node, existing: TensorType | None, likely: TensorType | None) -> TensorType:
    """As declared; where it is not, as the variable already is, or else as what is first assigned to it."""
    descriptor, initial = node.notes.outputs[0].descriptor, initial_value(node)
    start = None if initial is None else TensorType(DType.of(initial.dtype), initial.shape)
    fallback = existing or start or likely or TensorType(DType.F32, ())
    dtype = DType.of(numpy_type(descriptor.data_type)) if descriptor.has_data_type else fallback.dtype
    declared = TensorType(dtype, descriptor.shape if descriptor.has_rank else fallback.shape)
    if declared.symbols or any(isinstance(size, int) and size < 0 for size in declared.shape):
        raise GeError(f"the variable '{node.name}' needs a shape of fixed sizes, but would be {declared}")
    for other, where in ((existing, "the session holds it as"), (start, "its attribute 'value' is")):
        if other and other != declared:
            raise GeError(f"the variable '{node.name}' is declared as {declared}, but {where} {other}")
    return declared


def keep_inside(graph: Graph, initial: dict[str, Array], updates: dict[str, str]) -> dict[str, str]:
    """Turn the variables among a typed graph's inputs into constants and state. Gives that as {output: input}.

    State starts as zeros, so one more flag tells the first run to take the initial values instead.
    """
    state = {output: name for output, name in updates.items() if name in initial}
    started = None
    with Builder(graph, graph.end.next).active():
        for x in [x for x in graph.inputs if x.name in initial]:
            with at_node(x.name, "Variable"):
                if x.name not in state.values():
                    x.replace_with(Const(value=initial[x.name]))
                    graph.inputs.remove(x)
                elif initial[x.name].reshape(-1).view(np.uint8).any():
                    started = started or graph.add_input(":started", TensorType(DType.BOOL, ()))
                    readers = list(x.uses)
                    flag = p.broadcast(p.reshape(started, shape=(1,) * x.rank), shape=x.shape)
                    value = p.select(flag, x, Const(value=initial[x.name]))
                    for node, port in readers:
                        node.set_input(port, value)
        if started:
            graph.add_output(":started:updated", Const(value=np.array(True)))
            state[":started:updated"] = ":started"
    return state
