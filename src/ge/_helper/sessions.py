"""The graphs and the variables of the one C++ session that a helper serves at a time."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ge._helper.frames import Frame, Frames, graph_of, integer_frame, integers_of, tensor_frames, tensors_of, text_of
from ge._helper.offline import completed, layered_options
from ge._session_graph import SessionGraph, Variables, Variant
from gecore.errors import GeError
from gecore.frontends.built import editing
from gecore.ir.built import Descriptor, TensorData
from gecore.ir.dtypes import Array
from gecore.ir.ge_enums import DataType, numpy_type

_MOST_OFFERS = 16  # for each graph


@dataclass
class _Added:
    graph: SessionGraph
    offered: list[Variant] = field(default_factory=list)  # those whose models the program has


class HelperSession:
    """Each public method is a request."""

    def __init__(self) -> None:
        self._graphs: dict[int, _Added] = {}
        self._variables: Variables = {}

    def close_session(self) -> Frames:
        self._graphs, self._variables = {}, {}
        return []

    def add_graph(self, number: Frame, for_all: Frame, for_session: Frame, for_graph: Frame, *graph: Frame) -> Frames:
        options = layered_options([for_all, for_session, for_graph, np.empty(0, np.uint8)])  # all are checked
        self._graphs[integers_of(number)[0]] = _Added(SessionGraph(completed(graph_of(graph)), options))
        return []

    def remove_graph(self, number: Frame) -> Frames:
        self._graphs.pop(integers_of(number)[0], None)
        return []

    def compile_graph(self, number: Frame, *inputs: Frame) -> Frames:
        """For these inputs, or else for the declared ones. Whatever needs their values waits for the first run."""
        graph, tensors = self._graphs[integers_of(number)[0]].graph, tensors_of(inputs)
        has_values = bool(tensors) and not any(tensor.is_unset for tensor in tensors)
        try:
            arrays = _arrays(tensors) if has_values else list(map(_zeros_like, tensors)) or _declared_zeros(graph)
            graph.variant_for(graph.name_feeds(arrays), self._variables)
        except GeError:
            if has_values or not graph._fixed_values:
                raise
        return []

    def run_graph(self, number: Frame, *inputs: Frame) -> Frames:
        """Gives the offer of a model, the new bytes of each input that was written in place, and the outputs."""
        added = self._graphs[integers_of(number)[0]]
        feeds = added.graph.name_feeds(_arrays(tensors_of(inputs)))
        variant = added.graph.variant_for(feeds, self._variables)
        try:
            outputs = variant.run(feeds, self._variables)
        except GeError:
            if not variant.guessed_open_sizes:
                raise
            variant = added.graph.variant_for(feeds, self._variables, fix_sizes=True)
            outputs = variant.run(feeds, self._variables)
        written = [data if name in variant.updates.values() else b"" for name, data in zip(feeds, inputs[1::2])]
        return [*_offer(added, variant, feeds), *written, *tensor_frames(outputs)]

    def variables(self, *names: Frame) -> Frames:
        frames: list[bytes | memoryview | Array] = []
        for name in list(map(text_of, names)) or sorted(self._variables):
            if name not in self._variables:
                raise GeError(f"no graph that has run has a variable '{name}': there are {sorted(self._variables)}")
            frames += [os.fsencode(name), *tensor_frames([TensorData.of(self._variables[name])])]
        return frames


def _offer(added: _Added, variant: Variant, feeds: Mapping[str, Array]) -> Frames:
    """The number of a model that the program may run itself on inputs like these, and the first time its file."""
    model = variant.model
    if model is None or variant.has_variables or variant.updates or added.graph._fixed_values:
        return [b"", b""]
    if [(x.name, x.dtype) for x in model.inputs] != [(name, array.dtype) for name, array in feeds.items()]:
        return [b"", b""]
    for place, earlier in enumerate(added.offered):
        if earlier is variant:
            return [integer_frame([place]), b""]
    if len(added.offered) == _MOST_OFFERS:
        return [b"", b""]
    added.offered.append(variant)
    return [integer_frame([len(added.offered) - 1]), memoryview(model._native)]


def _arrays(tensors: list[TensorData]) -> list[Array]:
    return [tensor.array for tensor in tensors]


def _zeros_like(tensor: TensorData) -> Array:
    shape = [size if size >= 0 else 1 for size in tensor.descriptor.shape]
    return np.broadcast_to(np.zeros((), numpy_type(tensor.descriptor.data_type)), shape)


def _declared_zeros(graph: SessionGraph) -> list[Array]:
    """An open size stays open in the code, whatever it is here."""
    arrays = []
    for node in editing.input_nodes(graph._built):
        if node.name in graph._declared:
            shape = tuple(size if isinstance(size, int) else -1 for size in graph._declared[node.name] or ())
            described = node.notes.outputs[0].descriptor
            data_type = described.data_type if described.has_data_type else DataType.DT_FLOAT
            arrays.append(_zeros_like(TensorData(Descriptor(shape, data_type=data_type))))
    return arrays
