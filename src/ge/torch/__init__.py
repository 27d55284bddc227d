"""PyTorch models, compiled. Importing this imports torch.

    model = torch.compile(module, backend="ge")     # needs no import of this package
    ge.torch.export(module, (x,), "model.om")       # runs without PyTorch

The other names are TorchAir's, so that `import ge.torch as torchair` serves code that was written for it.
"""

from ge.torch import inference, scope
from ge.torch._backend import backend, get_npu_backend
from ge.torch._config import CompilerConfig
from ge.torch._converters import register_fx_node_ge_converter
from ge.torch._export import dynamo_export, export

__all__ = [
    "CompilerConfig",
    "backend",
    "dynamo_export",
    "export",
    "get_npu_backend",
    "inference",
    "register_fx_node_ge_converter",
    "scope",
]
