"""One trace of a `ge.tensorflow.function`: its compiled model, kept in step with its variables."""

from __future__ import annotations

import importlib
import re
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import ge
from gecore.errors import GeError
from gecore.frontends.source import TypedGraph
from gecore.frontends.tensorflow.checkpoints import import_tensorflow
from gecore.frontends.tensorflow.live import traced_model
from gecore.frontends.tensorflow.nodes import with_inner_nodes
from gecore.frontends.tensorflow.source import TensorFlowSource
from gecore.frontends.tensorflow.translation import Translation, translate
from gecore.ir.dtypes import Array
from gecore.ir.types import Shape
from gecore.ops.declaration import NeedsConstant

tf = import_tensorflow("ge.tensorflow")
_tapes: Any = importlib.import_module("tensorflow.python.eager.record")
# TensorFlow runs these even if nothing reads their results, so pruning them would change what the function does.
_OUTSIDE_EFFECTS = re.compile(r"(Eager)?PyFunc|WriteFile|LookupTable(Insert|Remove)V2|QueueEnqueue.*")


@dataclass
class _Source(TensorFlowSource):
    """Leaves the variables that are no constants as inputs and outputs."""

    fed: set[str] = field(default_factory=set)
    translation: Translation = field(init=False)

    def typed(
        self, shapes: Mapping[str, Shape], constants: Mapping[str, Array], outputs: Sequence[str] | None
    ) -> TypedGraph:
        self.translation = translate(self.model, shapes, constants, outputs, self.fed)
        return TypedGraph(self.translation.graph)


class Trace:
    """Variables start as constants, so that they are folded and packed. One that changes becomes an input.

    TensorFlow never writes to a variable's memory while a tensor shares it, but moves the variable instead. So we hold
    on to the tensors that were compiled in, and a variable that is still at its old address has not changed.
    """

    def __init__(self, concrete: Any, shapes: Sequence[Any], arguments: object) -> None:
        self.shapes, self._concrete, self._arguments = list(shapes), concrete, arguments
        self._graph, self._variables = traced_model(concrete)
        if effects := {
            node.op for node in with_inner_nodes(self._graph.nodes.values()) if _OUTSIDE_EFFECTS.fullmatch(node.op)
        }:
            raise GeError(f"{', '.join(sorted(effects))} cannot run in compiled code: call that outside the function")
        listed = list(self._variables.values())
        read_all = tf.function(lambda: list(map(tf.convert_to_tensor, listed)), autograph=False)
        self._read = read_all.get_concrete_function() if listed else list  # one call is cheaper than one for each
        self._lock, self._compilations = threading.Lock(), 0
        self._constants: dict[str, Array] = {}  # the values that were compiled in
        self._compile(self._values(), set())

    def takes(self, shapes: Sequence[Any]) -> bool:
        """Whether tensors of these shapes fit."""
        return all(new.is_subtype_of(own) for new, own in zip(shapes, self.shapes))

    def run(self, tensors: Sequence[Any]) -> Any:
        """The function's results, in their nest."""
        with ExitStack() as exclusive:
            exclusive.enter_context(self._lock)
            values = self._values()
            self._keep_up_with(values)
            model, updated = self.model, self._updated
            given = zip(self._graph.inputs, tensors)  # the model lacks those that are no numbers, and nothing reads
            feeds = {name: np.asarray(x) for name, x in given if name in self._inputs}
            feeds |= {name: values[node] for name, node in self._fed.items()}
            if not updated:
                exclusive.close()  # calls that only read may run side by side
            results = [tf.convert_to_tensor(array) for array in model.run(feeds)]
            count = len(results) - len(updated)
            for node, new in zip(updated, results[count:]):
                self._variables[node].assign(new)
        if _tapes.could_possibly_record():
            self._refuse_gradients(tensors, results[:count])
        remaining, layout = iter(results), self._concrete.structured_outputs
        leaves = [x if x is None else next(remaining) for x in tf.nest.flatten(layout, expand_composites=True)]
        return tf.nest.pack_sequence_as(layout, leaves, expand_composites=True)

    def _values(self) -> dict[str, Array]:
        """Views of the variables' memory. Python's buffers have no bfloat16."""
        return {
            node: np.asarray(memoryview(x) if x.dtype != tf.bfloat16 else x)
            for node, x in zip(self._variables, self._read())
        }

    def _keep_up_with(self, values: Mapping[str, Array]) -> None:
        changed = {node for node, old in self._constants.items() if not _is_same(values[node], old)}
        if changed or any(values[node].shape != shape for node, shape in self._fed_shapes.items()):
            # If others follow the first that changed, all become inputs, so that the compiling ends.
            self._compile(values, {*changed, *self._fed.values()} if self._compilations < 2 else set(values))
        else:  # one that has moved with the same content need not be compared again
            self._constants = {node: values[node] for node in self._constants}

    def _compile(self, values: Mapping[str, Array], fed: set[str]) -> None:
        if not self._graph.outputs and not self._graph.effects:
            raise GeError("the function neither returns a tensor nor changes a variable")
        self._graph.variables = {node: array.view for node, array in values.items()}
        source = _Source(self._graph, fed=fed)
        try:
            self.model = ge.compile(source)
        except NeedsConstant as error:
            problem = str(error).partition(", but depends on")[0]
            raise GeError(f"{problem}: give a Python value, not a tensor or a variable that changes") from None
        self._inputs = {spec.name for spec in self.model.inputs}
        self._fed = source.translation.variables
        self._fed_shapes = {node: values[node].shape for node in self._fed.values()}
        self._updated = [self._fed[name] for name in source.translation.updates.values()]
        self._constants = {node: array for node, array in values.items() if node not in self._fed.values()}
        self._graph.variables = {}
        self._compilations += 1

    def _refuse_gradients(self, tensors: Sequence[Any], results: Sequence[Any]) -> None:
        """Otherwise a tape would take the results for constants, and give None."""

        def backward(*gradients: Any) -> None:
            raise GeError("a gradient cannot pass through ge.tensorflow.function, which is for inference")

        for variable in self._variables.values():
            tf.convert_to_tensor(variable)  # a tape watches a variable from its first read on
        handles = [variable.handle for variable in self._variables.values()]
        _tapes.record_operation("GraphEngine", list(results), [*tensors, *handles], backward)


def _is_same(new: Array, old: Array) -> bool:
    """A variable that sparse operators have touched is copied by each read, so there the bytes must tell."""
    if new.shape != old.shape:
        return False
    return new.ctypes.data == old.ctypes.data or np.array_equal(new.ravel().view(np.uint8), old.ravel().view(np.uint8))
