"""One pure graph from AOTAutograd, as compiled segments with PyTorch's own operators between them."""

from __future__ import annotations

import operator
import threading
import warnings
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch._functorch._aot_autograd.descriptors import BufferAOTInput, ParamAOTInput, PlainAOTInput

import ge
from ge.torch._calls import SegmentCall
from ge.torch._collector import no_full_collections
from ge.torch._files import dump
from ge.torch._gears import Gears
from ge.torch._gpu import GpuSegmentCall, gpu_among, target_of
from ge.torch._settings import REPORTED, Settings
from gecore.errors import GeError
from gecore.frontends.torch.gpu_attention import plain_attention
from gecore.frontends.torch.partition import (
    Segment,
    detach_draws,
    partition,
    rebase_strided_views,
    stays_outside,
)
from gecore.frontends.torch.segments import SegmentSource
from gecore.frontends.torch.translation import Unconvertible, describe, find_converter, is_scalar_arithmetic, meta_of
from gecore.runtime._native import available_cpus


@dataclass(frozen=True)
class Weights:
    """The places, among the inputs of Dynamo's graph, of the tensors that belong to modules."""

    parameters: frozenset[int] = frozenset()
    buffers: frozenset[int] = frozenset()

    @staticmethod
    def among(module: fx.GraphModule, examples: Sequence[Any]) -> Weights:
        parameters = {place for place, x in enumerate(examples) if isinstance(x, torch.nn.Parameter)}
        nodes = enumerate(module.graph.find_nodes(op="placeholder"))
        held = {place for place, node in nodes if node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")}
        return Weights(frozenset(parameters), frozenset(held - parameters))


def _picker(places: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    return operator.itemgetter(*places) if len(places) > 1 else lambda args: [args[place] for place in places]


def _states(buffers: Sequence[torch.Tensor]) -> list[tuple[int, int]]:
    """What tells whether a buffer was replaced or written to. One made in inference mode counts no writes."""
    return [(id(x), 0 if x.is_inference() else x._version) for x in buffers]


class _Variant:
    """The code for one gear and, if they are frozen, one set of weights."""

    def __init__(self, run: Callable[..., Any], args: Sequence[Any], frozen_buffers: Sequence[int]) -> None:
        self.run, self.frozen_buffers, self.pick = run, frozen_buffers, _picker(frozen_buffers)
        self._held = self.pick(args)  # so that no other tensor gets the id of one
        self.states = _states(self._held)


class CompiledGraph:
    """Dynamo runs one graph for all modules of a kind, so frozen code is kept by the identity of its parameters.

    A buffer that turns out to change, as a cache of keys does, stops being frozen. One whose changes cannot be seen,
    since it was made in inference mode, never is.
    """

    def __init__(self, module: fx.GraphModule, settings: Settings, weights: Weights, gears: Gears) -> None:
        self._boxed_call = True  # tells AOTAutograd to pass one list. Its wrappers copy only what the instance has
        self._module, self._settings = module, settings
        self._inputs = module.graph.find_nodes(op="placeholder")
        written = [getattr(each, "mutated_input", None) for each in module.graph.output_node().meta.get("desc", ())]

        def places_of(originals: Collection[int], attribute: type) -> list[int]:
            """Where Inductor's `freezing` is set, Dynamo makes weights attributes of its graph, and not inputs."""
            inputs = set(map(PlainAOTInput, originals))
            return [
                place
                for place, node in enumerate(self._inputs)
                if (isinstance(origin := node.meta.get("desc"), attribute) or origin in inputs)
                and origin not in written
                and all(isinstance(size, int) for size in meta_of(node).shape)
            ]

        parameters, buffers = places_of(weights.parameters, ParamAOTInput), places_of(weights.buffers, BufferAOTInput)
        self._resident = {self._inputs[place] for place in (*parameters, *buffers)}
        self._parameters, self._buffers = (parameters, buffers) if settings.freeze else ([], [])
        self._pick_parameters, self._geared = _picker(self._parameters), gears.axes_among(self._inputs)
        self._variants: dict[tuple[int, ...], _Variant] = {}
        self._lock = threading.Lock()
        plain_attention(module.graph)
        detach_draws(module.graph)
        rebase_strided_views(module.graph)

    def __call__(self, args: Sequence[Any]) -> Any:
        key = tuple(map(id, self._pick_parameters(args)))
        if self._geared:
            key += tuple(args[place].shape[axis] for place, axis in self._geared.values())
        variant = self._variants.get(key)
        if variant is None or (variant.states and variant.states != _states(variant.pick(args))):
            variant = self._add_variant(key, args)
        return variant.run(args)

    def _add_variant(self, key: tuple[int, ...], args: Sequence[Any]) -> _Variant:
        with self._lock, no_full_collections():
            buffers = [place for place in self._buffers if not args[place].is_inference()]
            if (old := self._variants.get(key)) is not None:
                states = zip(old.frozen_buffers, old.states, _states(old.pick(args)))
                buffers = [place for place, before, now in states if before == now]
                if buffers == old.frozen_buffers:
                    return old  # another thread has just made it
            frozen = {self._inputs[place]: args[place] for place in (*self._parameters, *buffers)}
            gear = {size: args[place].shape[axis] for size, (place, axis) in self._geared.items()}
            variant = self._variants[key] = _Variant(self._compile(frozen, gear), args, buffers)
            for parameter in self._pick_parameters(args):
                weakref.finalize(parameter, _forget, weakref.ref(self), key).atexit = False
            return variant

    def _compile(self, frozen: Mapping[fx.Node, torch.Tensor], gear: Mapping[Any, int]) -> Callable[..., Any]:
        if self._settings.run_eagerly:
            return lambda args: self._module(*args)
        reasons = _unconvertible(self._module.graph)
        while True:  # a converter may decline, which changes the segments
            steps = partition(self._module.graph, reasons)
            try:
                sources = {id(s): SegmentSource(self._module, s, frozen, gear) for s in steps if isinstance(s, Segment)}
                break
            except Unconvertible as error:
                found = {_culprit(node): reason for node, reason in error.reasons.items()}
                if found.keys() <= reasons.keys():
                    raise
                reasons |= found
        self._report(reasons)
        if self._settings.dump:
            dump(*self._settings.dump, self._module, list(sources.values()))
        graph, values = fx.Graph(), dict[fx.Node, fx.Node]()
        arguments = graph.placeholder("arguments")
        for step in steps:
            if isinstance(step, Segment):
                source = sources[id(step)]
                call = self._call(source, gpu_among([*step.inputs, *step.nodes]))
                results = graph.call_function(call.run, tuple(values[node] for node in call.arguments))
                for place, node in enumerate(source.outputs):
                    values[node] = graph.call_function(operator.getitem, (results, place))
            elif step.op == "placeholder":
                values[step] = graph.call_function(operator.getitem, (arguments, len(values)))
            else:
                values[step] = graph.node_copy(step, values.__getitem__)
        for node in reversed(graph.nodes):
            if not node.users and (node.op == "get_attr" or node.target is operator.getitem):
                graph.erase_node(node)
        return fx.GraphModule(self._module, graph).forward  # type: ignore[no-any-return]

    def _call(self, source: SegmentSource, gpu: torch.device | None) -> SegmentCall | GpuSegmentCall:
        usual = {
            "threads": min(torch.get_num_threads(), available_cpus()),
            "target": target_of(gpu) if gpu else "native",
        }
        model = ge.compile(source, **{**usual, **self._settings.compile_options})
        return GpuSegmentCall(model, source, gpu) if gpu else SegmentCall(model, source, self._resident)

    def _report(self, reasons: Mapping[fx.Node, str]) -> None:
        if reasons and self._settings.strict:
            raise Unconvertible(reasons)
        for node, reason in reasons.items():
            if (name := describe(node, "")) not in REPORTED:
                REPORTED.add(name)
                what = describe(node, reason)
                warnings.warn(f"graph-engine cannot compile {what}, so it runs in PyTorch", stacklevel=2)


def _forget(graph: weakref.ref[CompiledGraph], key: tuple[int, ...]) -> None:
    if (alive := graph()) is not None:
        alive._variants.pop(key, None)


def _unconvertible(graph: fx.Graph) -> dict[fx.Node, str]:
    """The nodes that have no converter, with the reasons."""
    reasons = {}
    for node in graph.nodes:
        is_free = node.target is operator.getitem or stays_outside(node) or is_scalar_arithmetic(node)
        if node.op == "call_function" and not is_free:
            try:
                find_converter(node)
            except GeError as error:
                reasons[node] = str(error)
    return reasons


def _culprit(node: fx.Node) -> fx.Node:
    """One of several results is checked only when it is picked."""
    return node.args[0] if node.target is operator.getitem else node
