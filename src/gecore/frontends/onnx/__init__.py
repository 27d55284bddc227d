"""The ONNX front end: `read_model` loads a file, and `to_graph` turns it into a typed graph of operators."""

from gecore.frontends.onnx.files import Model, read_model
from gecore.frontends.onnx.inputs import declared_inputs
from gecore.frontends.onnx.translation import to_graph

__all__ = ["Model", "declared_inputs", "read_model", "to_graph"]
