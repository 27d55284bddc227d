"""From Dynamo's graph to ours. AOTAutograd makes it pure, and adds a backward one where that is needed."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.descriptors import PlainAOTInput, PlainAOTOutput

from ge.torch._gears import Gears
from ge.torch._graphs import CompiledGraph, Weights
from ge.torch._settings import Settings
from gecore.frontends.torch.decompositions import decompositions
from gecore.frontends.torch.sizes import fix_windows


def compile_module(module: fx.GraphModule, examples: Sequence[Any], settings: Settings) -> Callable[..., Any]:
    gears, weights = Gears.marked_on(module, examples, settings.gears_go_together), Weights.among(module, examples)
    unfrozen, direct = replace(settings, freeze=False), list[CompiledGraph]()

    def for_inference(graph: fx.GraphModule, _: object) -> CompiledGraph:
        fix_windows(graph.graph)
        compiled = CompiledGraph(graph, settings, weights, gears)
        if _needs_no_wrapper(graph, examples):
            direct.append(compiled)
        return compiled

    def for_training(graph: fx.GraphModule, _: object) -> CompiledGraph:
        if settings.freeze and weights.parameters:
            message = "freeze has no effect where gradients are computed: run the model under torch.no_grad()"
            warnings.warn(message, stacklevel=2)
        # We never write over a saved tensor, and the permission to do so would forbid `backward(retain_graph=True)`.
        torch._guards.TracingContext.get().fw_metadata.bw_donated_idxs = []
        fix_windows(graph.graph)
        return CompiledGraph(graph, unfrozen, weights, gears)

    wrapped = aot_autograd(
        inference_compiler=for_inference,
        fw_compiler=for_training,
        bw_compiler=lambda graph, _: CompiledGraph(graph, unfrozen, Weights(), gears),
        decompositions=decompositions() | dict(settings.decompositions),
        partition_fn=_forward_and_backward,
    )(module, examples)
    return gears.checking((lambda *args: direct[0](args)) if direct else wrapped)


def _forward_and_backward(*args: Any, **kwargs: Any) -> Any:
    """Cheap results are computed again in the backward graph, where they fuse, rather than kept."""
    from torch._functorch.partitioners import min_cut_rematerialization_partition  # slow to import

    with torch._functorch.config.patch(cse=False):  # which would merge two calls of `randn_like(x)`
        return min_cut_rematerialization_partition(*args, **kwargs)


def _needs_no_wrapper(graph: fx.GraphModule, examples: Sequence[Any]) -> bool:
    """Whether AOTAutograd's code around a graph would do nothing. It takes longer than a small model does."""
    facts = torch._guards.TracingContext.get().fw_metadata
    inputs = [node.meta.get("desc") for node in graph.graph.find_nodes(op="placeholder")]
    outputs = list(graph.graph.output_node().meta.get("desc", ()))
    tracks_gradients = torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in examples)
    return (
        inputs == list(map(PlainAOTInput, range(len(examples))))
        and outputs == list(map(PlainAOTOutput, range(facts.num_outputs)))
        and not (facts.num_mutated_inp_runtime_indices or facts.num_outputs_aliased or facts.dynamic_outputs)
        and facts.grad_enabled_mutation is None
        and not (tracks_gradients or torch._C._is_any_autocast_enabled())
    )
