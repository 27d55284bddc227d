"""The operators of the domain "com.microsoft": ONNX Runtime's own, which its optimiser and quantiser write."""

from gecore.ops.microsoft import attention, integers, layers, quantised, rotary

__all__ = ["attention", "integers", "layers", "quantised", "rotary"]
