"""GE's eager-style builder: a graph is written as calls of operators.

    builder = GraphBuilder("scaled")
    graph = builder.build_and_reset([Relu(builder.create_input(0) * 2)])

Importing this package loads the plugins of the entry-point group "ge.es.plugins".
"""

from ge.es import all, math, nn
from ge.es._plugins import get_plugin, list_plugins, load_plugins
from ge.es.graph_builder import GraphBuilder, InputType
from ge.es.tensor_holder import TensorHolder

__all__ = ["GraphBuilder", "InputType", "TensorHolder", "get_plugin", "list_plugins"]

load_plugins({"all": all, "math": math, "nn": nn})
