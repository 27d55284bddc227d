"""A hash of all that a model holds."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import onnx
from google.protobuf.message import EncodeError

from gecore.errors import GeError
from gecore.frontends.onnx.files import Model, Source, read_model
from gecore.frontends.onnx.tensors import TensorReader
from gecore.ir.mapped import release


def read_with_digest(source: Source) -> tuple[Model, str | None]:
    """The model, and the hash of it and its external data: None if some cannot be read, or is too large to encode."""
    if isinstance(source, str | os.PathLike) and os.path.isfile(source):
        # Encoding a large model again takes seconds, so hash the very bytes that are parsed.
        with suppress(OSError, GeError):  # reported below, with the file's name
            data = Path(source).read_bytes()
            model = Model(read_model(data).proto, Path(source).absolute())
            return model, _digest(model, data)
    model = read_model(source)
    return model, _digest(model, source if isinstance(source, bytes) else None)


def external_files(model: Model) -> list[str]:
    """The locations of the model's external data."""
    tensors = (tensor for tensor in _model_tensors(model.proto) if tensor.data_location == onnx.TensorProto.EXTERNAL)
    entries = (entry for tensor in tensors for entry in tensor.external_data)
    return list(dict.fromkeys(entry.value for entry in entries if entry.key == "location"))


def _digest(model: Model, encoded: bytes | None) -> str | None:
    reader = TensorReader(model.path)
    try:
        digest = hashlib.sha256(encoded or model.proto.SerializeToString(deterministic=True))
        for tensor in _model_tensors(model.proto):
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                array = reader.read(tensor)
                digest.update(array.reshape(-1).view("uint8").data)
                release(array)
    except (EncodeError, ValueError, GeError):
        return None
    return digest.hexdigest()


def _model_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from _graph_tensors(model.graph)
    for function in model.functions:
        yield from _attribute_tensors(function.attribute_proto)
        for node in function.node:
            yield from _attribute_tensors(node.attribute)


def _graph_tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    for node in graph.node:
        yield from _attribute_tensors(node.attribute)


def _attribute_tensors(attributes: Iterable[onnx.AttributeProto]) -> Iterator[onnx.TensorProto]:
    for attribute in attributes:
        yield from (attribute.t, *attribute.tensors)
        for sparse in (attribute.sparse_tensor, *attribute.sparse_tensors):
            yield from (sparse.values, sparse.indices)
        for graph in (attribute.g, *attribute.graphs):
            yield from _graph_tensors(graph)
