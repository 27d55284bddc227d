"""Variables that the models of a bundle share. `acl` keeps them, by the names of their inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from gecore.frontends.built.translation import Translation
from gecore.ir.dtypes import Array, DType
from gecore.ir.graph import Graph, Value
from gecore.ir.types import TensorType
from gecore.ops import arrays
from gecore.ops import primitives as p
from gecore.ops.declaration import Builder
from gecore.ops.shapes import Const
from gecore.runtime.image import VARIABLE_PREFIX


def share_variables(members: Sequence[Translation]) -> None:
    """Edit the typed graphs in place. A variable that none of them writes becomes a constant."""
    initial: dict[str, Array] = {}
    for member in members:
        for name, array in member.variables.items():
            if name not in initial or _is_zero(initial[name]):
                initial[name] = array
    written = {name for member in members for name in member.updates.values()}
    for member in members:
        own = {name: initial[name] for name in member.variables}
        _share(member.graph, own, written, member.updates)


def _is_zero(array: Array) -> bool:
    return not array.reshape(-1).view(np.uint8).any()


def _share(graph: Graph, initial: Mapping[str, Array], written: set[str], updates: Mapping[str, str]) -> None:
    """Shared memory starts as zeros, so a variable that starts otherwise has a flag that says if it was written."""
    updated = {name: graph.output_names.index(output) for output, name in updates.items()}
    for x in [x for x in graph.inputs if x.name in initial]:
        name, flag = x.name, f"{VARIABLE_PREFIX}{x.name}:written"
        with Builder(graph, graph.end.next, name).active():
            if name not in written:
                x.replace_with(Const(value=initial[name]))
                graph.inputs.remove(x)
                continue
            x.name = VARIABLE_PREFIX + name
            if name in updated:
                graph.output_names[updated[name]] = x.name
            if not _is_zero(initial[name]):
                _start_from(initial[name], x, graph.add_input(flag, TensorType(DType.BOOL, ())))
                if name in updated:
                    graph.add_output(flag, Const(value=np.array(True)))


def _start_from(initial: Array, x: Value, was_written: Value) -> None:
    readers = list(x.uses)
    value = p.select(arrays.broadcast_to(arrays.reshape(was_written, [1] * x.rank), x.shape), x, Const(value=initial))
    for node, port in readers:
        node.set_input(port, value)
