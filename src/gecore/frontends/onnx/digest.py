"""A hash of all that a model holds."""

from __future__ import annotations

import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import EncodeError

from gecore.errors import GeError
from gecore.frontends.onnx.files import Model, Source, read_file, read_model
from gecore.frontends.onnx.tensors import TensorReader
from gecore.ir.dtypes import Array
from gecore.ir.mapped import release

_PIECE = 1 << 24  # so many bytes of a mapped file are in memory at once


def read_with_digest(source: Source) -> tuple[Model, str | None]:
    """The model, and the hash of it and its external data: None if some cannot be read, or is too large to encode."""
    if isinstance(source, str | os.PathLike):
        # Encoding a large model again takes seconds, so hash the very bytes that are parsed.
        model, data = read_file(Path(source))
        return model, _digest(model, data)
    model = read_model(source)
    return model, _digest(model, np.frombuffer(source, np.uint8) if isinstance(source, bytes) else None)


def external_files(model: Model) -> list[str]:
    """The locations of the model's external data."""
    return list(dict.fromkeys(_location(tensor) for tensor in _tensors_beside(model)))


def _location(tensor: onnx.TensorProto) -> str:
    return str({entry.key: entry.value for entry in tensor.external_data}.get("location", ""))


def _tensors_beside(model: Model) -> Iterator[onnx.TensorProto]:
    """Those that lie in other files than the model's own."""
    external = (tensor for tensor in _model_tensors(model.proto) if tensor.data_location == onnx.TensorProto.EXTERNAL)
    return (tensor for tensor in external if model.path is None or _location(tensor) != model.path.name)


def _digest(model: Model, encoded: Array | None) -> str | None:
    reader, digest = TensorReader(model.path), hashlib.sha256()
    try:
        if encoded is None:
            encoded = np.frombuffer(model.proto.SerializeToString(deterministic=True), np.uint8)
        for array in itertools.chain([encoded], map(reader.read, _tensors_beside(model))):
            data = array.reshape(-1).view(np.uint8)
            for start in range(0, data.size, _PIECE):
                digest.update(data[start : start + _PIECE].data)
                release(data)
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
