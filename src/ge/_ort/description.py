"""A model's inputs, outputs and metadata, in ONNX Runtime's terms."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from gecore.runtime.image import TensorSpec

if TYPE_CHECKING:
    import onnx

    from ge._ort.options import SessionOptions

# Where ONNX does more to NumPy's name than drop its underscore.
_TYPE_NAMES = {"float32": "float", "float64": "double", "object": "string", "float8_e8m0fnu": "float8e8m0"}


@dataclass
class NodeArg:
    name: str
    type: str  # such as "tensor(float)"
    shape: list[int | str | None]  # an open size is its name, or None

    def __str__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


@dataclass
class ModelMetadata:
    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = 2**63 - 1  # of a model that states none
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


@dataclass
class Description:
    inputs: list[NodeArg]
    outputs: list[NodeArg]
    overridable: list[NodeArg]
    metadata: ModelMetadata = field(default_factory=ModelMetadata)


def tensor_type(dtype: np.dtype[Any]) -> str:
    return f"tensor({_TYPE_NAMES.get(dtype.name, dtype.name.replace('_', ''))})"


def of_spec(spec: TensorSpec) -> NodeArg:
    return NodeArg(spec.name, tensor_type(spec.dtype), list(spec.shape))


def of_proto(proto: onnx.ModelProto, options: SessionOptions) -> Description:
    """What the file declares, with the sizes that the options fix."""

    def size(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return dim.dim_value
        fixed = options.fixed_size(dim.dim_param, dim.denotation)
        return (dim.dim_param or None) if fixed is None else fixed

    def argument(value: onnx.ValueInfoProto) -> NodeArg:
        content = value.type.optional_type.elem_type if value.type.HasField("optional_type") else value.type
        return NodeArg(value.name, _type_name(value.type), [size(dim) for dim in content.tensor_type.shape.dim])

    graph = proto.graph
    stored = {tensor.name for tensor in graph.initializer} | {tensor.values.name for tensor in graph.sparse_initializer}
    properties = {entry.key: entry.value for entry in proto.metadata_props}
    version = proto.model_version if proto.HasField("model_version") else ModelMetadata.version
    return Description(
        [argument(x) for x in graph.input if x.name not in stored],
        [argument(y) for y in graph.output],
        [argument(x) for x in graph.input if x.name in stored and proto.ir_version >= 4],
        ModelMetadata(
            proto.producer_name, graph.name, proto.domain, proto.doc_string, graph.doc_string, version, properties
        ),
    )


def refine(declared: NodeArg, compiled: TensorSpec, names: set[int | str | None]) -> None:
    """Adds to an output what the compiler has inferred: its rank, its fixed sizes, and those with the inputs' names."""
    known = declared.shape if len(declared.shape) == len(compiled.shape) else [None] * len(compiled.shape)
    declared.type = tensor_type(compiled.dtype)
    declared.shape = [
        found if isinstance(found, int) or (size is None and found in names) else size
        for size, found in zip(known, compiled.shape)
    ]


def _type_name(kind: onnx.TypeProto) -> str:
    from onnx import TensorProto

    def element(code: int) -> str:
        return str(TensorProto.DataType.Name(code)).lower() if code in TensorProto.DataType.values() else "undefined"

    match kind.WhichOneof("value"):
        case "sequence_type":
            return f"seq({_type_name(kind.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_type_name(kind.optional_type.elem_type)})"
        case "map_type":
            return f"map({element(kind.map_type.key_type)},{_type_name(kind.map_type.value_type)})"
    return f"tensor({element(kind.tensor_type.elem_type)})"
