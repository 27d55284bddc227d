"""The backend of `torch.compile`. AOTAutograd makes each graph pure, and adds a backward one where needed."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

from ge.torch._config import CompilerConfig, settings_of
from ge.torch._gears import Gears
from ge.torch._graphs import CompiledGraph, Weights
from ge.torch._settings import Settings
from gecore.errors import GeError
from gecore.frontends.torch.decompositions import decompositions


@dataclass
class Backend:
    """Equal backends share what Dynamo has compiled."""

    settings: Settings = field(default_factory=Settings)
    __name__ = "ge"

    def __hash__(self) -> int:
        return hash(self.__name__)

    def __call__(
        self, module: fx.GraphModule, examples: Sequence[Any], *, options: object = None, mode: str | None = None
    ) -> Callable[..., Any]:
        """Compiling waits for the first call. That has the weights, and Dynamo does not wrap its errors."""
        try:
            settings = self.settings.with_options(options or {})
            gears = Gears.marked_on(module, examples, settings.gears_go_together)
        except GeError as error:
            return partial(_raise, error)
        if mode:
            warnings.warn(f'mode="{mode}" has no effect on the ge backend', stacklevel=2)
        weights = Weights.among(module, examples)

        def for_training(graph: fx.GraphModule, _: object) -> CompiledGraph:
            if settings.freeze and weights.parameters:
                message = "freeze has no effect where gradients are computed: run the model under torch.no_grad()"
                warnings.warn(message, stacklevel=2)
            return CompiledGraph(graph, replace(settings, freeze=False), weights, gears)

        compiled: Callable[..., Any] = aot_autograd(
            inference_compiler=lambda graph, _: CompiledGraph(graph, settings, weights, gears),
            fw_compiler=for_training,
            bw_compiler=lambda graph, _: CompiledGraph(graph, replace(settings, freeze=False), Weights(), gears),
            decompositions=decompositions() | dict(settings.decompositions),
            partition_fn=min_cut_rematerialization_partition,
        )(module, examples)
        return gears.checking(compiled)


def _raise(error: GeError, *args: object) -> None:
    raise error


backend = Backend()


def get_npu_backend(
    *,
    compiler_config: CompilerConfig | None = None,
    custom_decompositions: Mapping[Any, Callable[..., Any]] | None = None,
) -> Backend:
    """A backend for `torch.compile`. `custom_decompositions` maps ATen operators to functions that replace them."""
    return Backend(replace(settings_of(compiler_config), decompositions=dict(custom_decompositions or {})))
