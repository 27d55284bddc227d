"""A model's inputs, outputs and metadata, in ONNX Runtime's terms."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ge._repeats import Request
from gecore import cache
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
    is_plain: bool = True  # its inputs are tensors of known rank, and its outputs tensors or maps
    resized: list[str] = field(default_factory=list)  # the inputs with a size that the options fix
    # For each output that ZipMap makes, as a classifier's probabilities: the tensor that it reads, and its keys.
    maps: dict[str, tuple[str, list[int | str]]] = field(default_factory=dict)


def describe(source: Any, options: SessionOptions) -> Description:
    """What an ONNX model declares. It is noted in the cache, so that a later session need not import a compiler."""
    request = Request.of(source, {"description": [options._sizes_by_name, options._sizes_by_denotation]})
    if request and (noted := cache.read_note(request.key)):
        ports = {role: [NodeArg(**port) for port in noted[role]] for role in ("inputs", "outputs", "overridable")}
        return Description(**(noted | ports | {"metadata": ModelMetadata(**noted["metadata"])}))
    from ge._sources import check_source
    from gecore.frontends.onnx import read_model

    described = _of_proto(read_model(check_source(source)).proto, options)
    if request and not request.has_seen_a_change(()):
        with suppress(TypeError):  # protobuf gives bytes for text that is not UTF-8
            cache.write_note(request.key, asdict(described))
    return described


def tensor_type(dtype: np.dtype[Any]) -> str:
    return f"tensor({_TYPE_NAMES.get(dtype.name, dtype.name.replace('_', ''))})"


def of_spec(spec: TensorSpec) -> NodeArg:
    return NodeArg(spec.name, tensor_type(spec.dtype), list(spec.shape))


def _of_proto(proto: onnx.ModelProto, options: SessionOptions) -> Description:
    def fixed(dim: onnx.TensorShapeProto.Dimension) -> int | None:
        return options._sizes_by_name.get(dim.dim_param, options._sizes_by_denotation.get(dim.denotation.lower()))

    def size(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return dim.dim_value
        return (dim.dim_param or None) if fixed(dim) is None else fixed(dim)

    def argument(value: onnx.ValueInfoProto) -> NodeArg:
        content = value.type.optional_type.elem_type if value.type.HasField("optional_type") else value.type
        return NodeArg(value.name, _type_name(value.type), [size(dim) for dim in content.tensor_type.shape.dim])

    graph = proto.graph
    stored = {tensor.name for tensor in graph.initializer} | {tensor.values.name for tensor in graph.sparse_initializer}
    properties = {entry.key: entry.value for entry in proto.metadata_props}
    version = proto.model_version if proto.HasField("model_version") else ModelMetadata.version
    fed, outputs = [x for x in graph.input if x.name not in stored], [argument(y) for y in graph.output]
    zipping = (node for node in graph.node if (node.domain, node.op_type) == ("ai.onnx.ml", "ZipMap"))
    maps = {y: (x, _keys(node)) for node in zipping for x, y in zip(node.input, node.output)}
    return Description(
        [argument(x) for x in fed],
        outputs,
        [argument(x) for x in graph.input if x.name in stored and proto.ir_version >= 4],
        ModelMetadata(
            proto.producer_name, graph.name, proto.domain, proto.doc_string, graph.doc_string, version, properties
        ),
        is_plain=all(x.type.tensor_type.HasField("shape") for x in fed)
        and all(y.type.startswith("tensor") or y.name in maps for y in outputs),
        resized=[x.name for x in fed if any(fixed(dim) is not None for dim in x.type.tensor_type.shape.dim)],
        maps={y.name: maps[y.name] for y in outputs if y.name in maps},
    )


def _keys(node: onnx.NodeProto) -> list[int | str]:
    names: list[int | str] = [text.decode(errors="replace") for each in node.attribute for text in each.strings]
    return names or [number for each in node.attribute for number in each.ints]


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
