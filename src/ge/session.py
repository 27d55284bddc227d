"""Sessions: graphs by number, compiled when they first run, and the variables that they share."""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from ge._arguments import Uncopyable, checked, integer, items, list_of
from ge._ge_options import GeOptions, interpret, merged
from ge._session_graph import SessionGraph, Variables, Variant
from ge.allocator import Allocator, MemBlock
from ge.error import GeError, reported_as
from ge.ge_global import global_options
from ge.graph import Graph, Placement, Tensor
from gecore.ir.built import TensorData
from gecore.ir.dtypes import Array

__all__ = ["GeError", "Session"]

_allocators: dict[int, Allocator] = {}  # by stream, for all sessions


@dataclass
class _Added:
    handle: Graph
    options: GeOptions
    running: SessionGraph | None = None  # from the first run that compiles; edits of the graph count until then


class Session(Uncopyable):
    """Any number of threads may use one. Runs of graphs with variables take turns."""

    def __init__(self, options: Mapping[str, str] | None = None) -> None:
        with reported_as("CreateSession"):
            interpret({} if options is None else options)
        self._options = dict(options or {})
        self._graphs: dict[int, _Added] = {}
        self._variables: Variables = {}
        self._lock = threading.Lock()

    def add_graph(self, graph_id: int, add_graph: Graph, options: Mapping[str, str] | None = None) -> int:
        """Returns 0. Under a number that is in use, the first graph stays."""
        graph_id, graph = _graph_id(graph_id), checked(add_graph, Graph, "add_graph")
        with reported_as("AddGraph", graph_id=graph_id), self._lock:
            chosen = interpret(options, inherited=merged(global_options(), self._options))
            if graph_id in self._graphs:
                return 0
            for number, added in self._graphs.items():
                if added.handle is graph:
                    raise GeError(f"the graph '{graph.name}' is already graph {number}: add a copy, from copy_from")
            if not any(graph._graph):
                raise GeError(f"the graph '{graph.name}' has no nodes")
            self._graphs[graph_id], graph._id = _Added(graph, chosen), graph_id
        return 0

    def remove_graph(self, graph_id: int) -> None:
        """Its variables stay in the session."""
        graph_id = _graph_id(graph_id)
        with reported_as("RemoveGraph", graph_id=graph_id), self._lock:
            self._added(graph_id)
            del self._graphs[graph_id]

    def run_graph(self, graph_id: int, inputs: Sequence[Tensor | Array]) -> list[Tensor]:
        """The outputs, for inputs in the order of their indexes. A RefData's tensor is updated in place."""
        graph_id = _graph_id(graph_id)
        with reported_as("RunGraph", graph_id=graph_id):
            return list(map(Tensor._of, self._run(graph_id, inputs)))

    def run_graph_with_stream_async(self, graph_id: int, stream: int, inputs: Sequence[Tensor | Array]) -> list[Tensor]:
        """As `run_graph`, with outputs on the device. They are complete on return, before any synchronisation."""
        graph_id, stream = _graph_id(graph_id), integer(stream, "stream")
        with reported_as("RunGraphWithStreamAsync", graph_id=graph_id, stream=hex(stream)):
            _check_stream(stream)
            outputs = self._run(graph_id, inputs)
            if allocator := _allocators.get(stream):
                outputs = [_moved_into(allocator, output) for output in outputs]
            return [Tensor._of(output, Placement.PLACEMENT_DEVICE) for output in outputs]

    def register_external_allocator(self, stream: int, allocator: Allocator) -> None:
        """Outputs on this stream, of any session, then lie in the allocator's blocks."""
        with reported_as("RegisterExternalAllocator", stream=hex(integer(stream, "stream"))):
            if not isinstance(allocator, Allocator):
                raise TypeError(f"allocator must be an Allocator, not {type(allocator).__name__}")
            _check_stream(stream)
            _allocators[stream] = allocator

    def unregister_external_allocator(self, stream: int) -> None:
        with reported_as("UnregisterExternalAllocator", stream=hex(integer(stream, "stream"))):
            _check_stream(stream)
            _allocators.pop(stream, None)

    def get_variables(self, names: Sequence[str]) -> list[Tensor]:
        """Copies of what the variables hold now."""
        with reported_as("GetVariables"), self._lock:
            for name in list_of(names, str, "names"):
                if name not in self._variables:
                    raise GeError(f"no graph that has run has a variable '{name}': there are {sorted(self._variables)}")
            return [Tensor(self._variables[name].copy()) for name in names]

    def _added(self, graph_id: int) -> _Added:
        if graph_id not in self._graphs:
            raise GeError(f"the session has no graph {graph_id}: it has {sorted(self._graphs)}")
        return self._graphs[graph_id]

    def _run(self, graph_id: int, inputs: object) -> list[TensorData]:
        arrays = [_array(place, each) for place, each in enumerate(items(inputs, "inputs"))]
        global_options()
        with self._lock:
            added = self._added(graph_id)
            running = added.running or SessionGraph(added.handle._graph, added.options)
            feeds = running.name_feeds(arrays)
            variant = running.variant_for(feeds, self._variables)
            added.running = running
        try:
            return self._run_variant(variant, feeds)
        except GeError:
            if not variant.guessed_open_sizes:
                raise
        # Opening a size must not refuse what would have run, such as a Squeeze of an axis that is now 1.
        with self._lock:
            variant = running.variant_for(feeds, self._variables, fix_sizes=True)
        return self._run_variant(variant, feeds)

    def _run_variant(self, variant: Variant, feeds: Mapping[str, Array]) -> list[TensorData]:
        with self._lock if variant.has_variables else nullcontext():
            return variant.run(feeds, self._variables)


def _graph_id(value: object) -> int:
    if not 0 <= (number := integer(value, "graph_id")) < 2**32:
        raise TypeError(f"graph_id must be an unsigned 32-bit integer, not {number}")
    return number


def _check_stream(stream: int) -> None:
    if stream <= 0:
        raise GeError("the stream must be one from acl.rt.create_stream")


def _array(place: int, given: object) -> Array:
    if isinstance(given, np.ndarray):
        return given
    tensor = checked(given, Tensor, "each item of inputs")._tensor
    try:
        return tensor.array
    except GeError as error:
        raise GeError(f"input {place} has no data" if tensor.is_unset else f"input {place}: {error}") from None


def _moved_into(allocator: Allocator, tensor: TensorData) -> TensorData:
    size = tensor.data.size
    if not size:
        return tensor
    block = allocator.malloc(size)
    if not isinstance(block, MemBlock):
        raise GeError(f"the allocator's malloc returned a {type(block).__name__}, not a MemBlock")
    if block.addr <= 0 or block.size < size:
        allocator.free(block)
        raise GeError(f"the allocator gave {block.size} bytes at {block.addr:#x} for an output of {size} bytes")
    memory = (ctypes.c_uint8 * size).from_address(block.addr)
    # Not at exit: by then the program may have finalised what the allocator draws on.
    weakref.finalize(memory, allocator.free, block).atexit = False
    data = np.ctypeslib.as_array(memory)
    data[:] = tensor.data
    return TensorData(tensor.descriptor, data)
