"""TorchAir's name for what a converter takes and gives."""

from ge.es import TensorHolder as Tensor

__all__ = ["Tensor"]
