"""The backend of `torch.compile`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from torch import fx

from ge.torch._collector import no_full_collections
from ge.torch._config import CompilerConfig, settings_of
from ge.torch._settings import REPORTED, Settings
from gecore.errors import GeError


@dataclass
class Backend:
    """Equal backends share what Dynamo has compiled."""

    settings: Settings = field(default_factory=Settings)
    __name__ = "ge"

    def __hash__(self) -> int:
        return hash(self.__name__)

    def reset(self) -> None:
        """`torch.compiler.reset` calls this."""
        REPORTED.clear()

    def __call__(
        self, module: fx.GraphModule, examples: Sequence[Any], *, options: object = None, mode: str | None = None
    ) -> Callable[..., Any]:
        """Compiling waits for the first call. That has the weights, and Dynamo does not wrap its errors."""
        if mode:
            warnings.warn(f'mode="{mode}" has no effect on the ge backend', stacklevel=2)
        with no_full_collections():
            from ge.torch._autograd import compile_module

            try:
                return compile_module(module, examples, self.settings.with_options(options or {}))
            except GeError as error:
                return partial(_raise, error)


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
