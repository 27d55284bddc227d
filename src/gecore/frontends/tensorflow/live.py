"""Models that are objects of a running TensorFlow: Keras models, functions and graphs."""

from __future__ import annotations

import functools
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gecore.errors import GeError
from gecore.frontends.input_shapes import DeclaredShapes
from gecore.frontends.source import Source, TypedGraph
from gecore.frontends.tensorflow.checkpoints import import_tensorflow
from gecore.frontends.tensorflow.model import Model
from gecore.frontends.tensorflow.nodes import CONTROL, Ref
from gecore.frontends.tensorflow.schema import GraphDef
from gecore.frontends.tensorflow.source import TensorFlowSource
from gecore.ir.dtypes import Array
from gecore.ir.types import Shape


def read_live(given: object, signature: str | None = None) -> Source | None:
    """The source for one of TensorFlow's objects or for a .keras file, and None for anything else."""
    if isinstance(given, str):
        given = _load_keras(given)
    tf = import_tensorflow("compiling this object")
    if isinstance(signatures := getattr(given, "signatures", None), Mapping) and not _is_keras_model(given):
        if (name := signature or "serving_default") not in signatures:
            raise GeError(f"the loaded SavedModel has the signatures {list(signatures)}: choose one with `signature=`")
        given, signature = signatures[name], None
    source: Source | None = None
    if isinstance(given, tf.Graph | tf.compat.v1.GraphDef):
        source = TensorFlowSource(Model(_own_proto(given.as_graph_def() if isinstance(given, tf.Graph) else given)))
    elif isinstance(given, tf.types.experimental.ConcreteFunction):
        source = TensorFlowSource(traced_model(given)[0])
    elif isinstance(given, tf.types.experimental.PolymorphicFunction) and given.input_signature is not None:
        source = TensorFlowSource(traced_model(_traced(given))[0])
    elif isinstance(given, tf.types.experimental.PolymorphicFunction):
        source = _Untraced(given, "the function has no input_signature")
    elif _is_keras_model(given):
        source = _keras_source(tf, given)
    if source is not None and signature is not None:
        raise GeError("only a SavedModel has signatures to choose from")
    return source


def _is_keras_model(given: object) -> bool:
    modules = (sys.modules.get(name) for name in ("keras", "tf_keras"))
    return any(module is not None and isinstance(given, module.layers.Layer) for module in modules)


def _load_keras(path: str) -> Any:
    tf = import_tensorflow(f"reading the Keras model '{path}'")
    try:
        return tf.keras.models.load_model(path, compile=False, safe_mode=True)
    except Exception as error:  # Keras raises many kinds
        raise GeError(f"Keras cannot load '{path}'. Load it yourself, and compile the model: {error}") from None


def _keras_source(tf: Any, model: Any) -> Source:
    if "keras" in sys.modules and (backend := sys.modules["keras"].backend.backend()) != "tensorflow":
        raise GeError(f"Keras runs on {backend}: set KERAS_BACKEND=tensorflow to compile its models")
    if not (inputs := getattr(model, "inputs", None)):
        call = tf.function(lambda *tensors: model(tensors if tensors[1:] else tensors[0], training=False))
        return _Untraced(call, "the Keras model does not declare its inputs")
    layout = getattr(model, "input", inputs if inputs[1:] else inputs[0])
    inputs = tf.nest.flatten(layout)  # Keras lists those of an OrderedDict in another order
    keys = [key for key in sorted(layout) if not tf.nest.is_nested(layout[key])] if isinstance(layout, Mapping) else []
    names = keys if len(keys) == len(inputs) else [x.name for x in inputs]
    call = tf.function(lambda *tensors: model(tf.nest.pack_sequence_as(layout, tensors), training=False))
    specs = [tf.TensorSpec(x.shape, x.dtype) for x in inputs]
    return TensorFlowSource(traced_model(_traced(call, *specs), names, model.name)[0])


@dataclass
class _Untraced(Source):
    """A function that is traced once the caller has said what it takes: float32 tensors, in the order given."""

    function: Any
    reason: str

    def declared_inputs(self) -> DeclaredShapes:
        return {}

    def typed(
        self, shapes: Mapping[str, Shape], constants: Mapping[str, Array], outputs: Sequence[str] | None
    ) -> TypedGraph:
        if not shapes:
            raise GeError(
                f'{self.reason}: list them in order, as in input_shape="x:-1,32". They are then float32; for other '
                "types, compile a concrete function"
            )
        tf = import_tensorflow("tracing a function")
        specs = [
            tf.TensorSpec([size if isinstance(size, int) else None for size in shape]) for shape in shapes.values()
        ]
        model, _ = traced_model(_traced(self.function, *specs), list(shapes))
        return TensorFlowSource(model).typed(shapes, constants, outputs)


def _traced(function: Any, *specs: Any) -> Any:
    try:
        return function.get_concrete_function(*specs)
    except Exception as error:  # the model's own code may raise anything
        raise GeError(f"TensorFlow cannot trace the model: {error}") from error


def _own_proto(graph_def: Any) -> Any:
    return GraphDef.FromString(graph_def.SerializeToString())


def traced_model(function: Any, names: Sequence[str] = (), name: str = "") -> tuple[Model, dict[str, Any]]:
    """A concrete function as a model, and its variables by the names of their nodes.

    Inputs have the given names or else their own. Outputs are "output_0" and so on, unless they are those of a dict.
    """
    tf, graph = import_tensorflow("compiling a function"), function.graph
    own = function.inputs[: len(function.inputs) - len(function.captured_inputs)]
    layout = function.structured_outputs
    is_named = isinstance(layout, Mapping) and len(layout) == len(function.outputs)
    keys = map(str, sorted(layout)) if is_named else (f"output_{place}" for place in range(len(function.outputs)))
    model = Model(
        _own_proto(graph.as_graph_def()),
        name or graph.name,
        {key: Ref.parse(x.name) for key, x in zip(names or [x.op.name for x in own], own, strict=True)},
        {key: Ref.parse(y.name) for key, y in zip(keys, function.outputs)},
        [Ref(op.name, CONTROL) for op in graph.control_outputs],
    )
    by_handle = {id(variable.handle): variable for variable in graph.variables}
    variables = {}
    for placeholder, outer in zip(function.inputs[len(own) :], function.captured_inputs):
        node = model.nodes[placeholder.op.name]
        if id(outer) in by_handle:
            node.op, variables[node.name] = "VarHandleOp", by_handle[id(outer)]
        elif outer.dtype.is_numeric or outer.dtype.is_bool:
            node.op, node.attrs["value"] = "Const", np.array(outer)
    read = functools.cache(lambda node: np.array(tf.convert_to_tensor(variables[node])))
    model.variables = {node: functools.partial(read, node) for node in variables}
    return model, variables
