"""A function for every operator, made from its declaration. tools/write_es_stubs.py writes their types, in all.pyi."""

from ge.es._functions import make_definitions
from ge.es.graph_builder import GraphBuilder
from ge.es.tensor_holder import TensorHolder
from ge.graph import DataType, Format, Graph, Tensor

_definitions = make_definitions()
globals().update(_definitions)

__all__ = ["DataType", "Format", "Graph", "GraphBuilder", "Tensor", "TensorHolder"]
__all__ += _definitions
