"""PyTorch models, compiled. Importing this imports torch.

    model = torch.compile(module, backend="ge")     # needs no import of this package
    ge.torch.export(module, (x,), "model.om")       # runs without PyTorch

The other names are TorchAir's, so that `import ge.torch as torchair` serves code that was written for it.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from ge.torch import inference, scope
from ge.torch._backend import backend, get_npu_backend
from ge.torch._config import CompilerConfig

if TYPE_CHECKING:
    from ge.torch import ge
    from ge.torch._converters import register_fx_node_ge_converter
    from ge.torch._export import dynamo_export, export

__all__ = [
    "CompilerConfig",
    "backend",
    "dynamo_export",
    "export",
    "ge",
    "get_npu_backend",
    "inference",
    "register_fx_node_ge_converter",
    "scope",
]
# These are imported on first use, which keeps them out of the time of the backend's first call.
_HOMES = {"dynamo_export": "_export", "export": "_export", "register_fx_node_ge_converter": "_converters"}

if not TYPE_CHECKING:  # or else type checkers would accept any name in this module

    def __getattr__(name: str) -> object:
        if name == "ge":
            return importlib.import_module("ge.torch.ge")
        if name in _HOMES:
            return getattr(importlib.import_module(f"ge.torch.{_HOMES[name]}"), name)
        raise AttributeError(f"module 'ge.torch' has no attribute {name!r}")
