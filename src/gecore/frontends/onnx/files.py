"""Loading a model, and saying what a file is when it is none."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from gecore.errors import GeError
from gecore.frontends.onnx.in_place import without_raw_data
from gecore.frontends.onnx.ordering import subgraphs_of
from gecore.ir.dtypes import Array
from gecore.ir.mapped import map_file, release

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto

_LARGE_FILE = 1 << 24

# How other files begin, and what to tell their owner.
_FOREIGN = {
    rb"version https://git-lfs": "is a git-LFS pointer, not the model itself: fetch that with `git lfs pull`",
    rb"PK\x03\x04": "is a zip archive, such as a PyTorch checkpoint: export the model with torch.onnx.export",
    rb"\x80[\x02-\x05]": "is a Python pickle, such as a PyTorch checkpoint: export the model with torch.onnx.export",
    rb'.{4}\0{4}\{\s*"': "is a safetensors file, which holds weights but no graph: export the model to ONNX",
    rb"(?i:\s*<(!doctype|html|head|\?xml))": "is an HTML or XML page: the download probably failed",
    rb"IMOD": "is an .om compiled for Ascend: give the model that it was made from",
    rb"GGUF": "is a GGUF file, not an ONNX model",
    rb"\x89HDF": "is an HDF5 file, such as a Keras model, not an ONNX model",
    rb".{4}TFL3": "is a TensorFlow Lite model, not an ONNX model",
    rb".{4}ORTM": "is in ONNX Runtime's own format: give the .onnx file that it was made from",
    rb"\x1f\x8b": "is compressed with gzip: unpack it first",
    rb"\x93NUMPY": "is a NumPy array, not an ONNX model",
    # A GraphDef starts with a node, and that with its name. A SavedModel has a version and then its meta graphs.
    rb"\n[\x80-\xff]*[\0-\x7f]\n.[\w/.-]+\x12|\x08\x01\x12[\x80-\xff]+[\0-\x7f]\n": (
        "looks like a TensorFlow graph, not an ONNX model"
    ),
}


@dataclass(frozen=True)
class Model:
    """A parsed model. `path` is its file, if it has one: external data lies beside that."""

    proto: onnx.ModelProto
    path: Path | None = None
    # The file's bytes, where initializers point into them. By now the path may lead to another file.
    mapped: Array | None = field(default=None, compare=False)


def all_graphs(model: onnx.ModelProto) -> list[onnx.GraphProto]:
    """The main graph and all subgraphs, also those in functions."""
    graphs = [model.graph]
    graphs += (graph for function in model.functions for node in function.node for graph in subgraphs_of(node))
    for graph in graphs:
        graphs += [inner for node in graph.node for inner in subgraphs_of(node)]
    return graphs


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """The nodes of all graphs and functions."""
    for graph in all_graphs(model):
        yield from graph.node
    for function in model.functions:
        yield from function.node


def read_model(source: Source, in_place: bool = True) -> Model:
    """The model in a file, in bytes or in a ModelProto. External data is not read yet.

    With `in_place`, a large file's initializers are not read either: they become external data in the file itself.
    """
    if isinstance(source, onnx.ModelProto):
        if not source.HasField("graph"):
            raise GeError("the ModelProto holds no graph")
        return Model(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return Model(_parse(bytes(source), "the data"))
    return read_file(Path(source), in_place)[0]


def read_file(path: Path, in_place: bool = True) -> tuple[Model, Array]:
    """As `read_model`, with the file's bytes."""
    if path.is_dir():
        inside = ", ".join(sorted(file.name for file in path.glob("*.onnx")))
        raise GeError(f"'{path}' is a folder: name the model's file" + (f" (it holds {inside})" if inside else ""))
    try:
        in_place = in_place and path.stat().st_size >= _LARGE_FILE and path.name.isprintable()
        data = map_file(path) if in_place else np.frombuffer(path.read_bytes(), np.uint8)
    except FileNotFoundError:
        raise GeError(f"'{path}' does not exist") from None
    except OSError as error:
        raise GeError(f"cannot read '{path}': {error.strerror}") from None
    proto = _parse(data.data, f"'{path}'", path.name if in_place else None)
    release(data)
    return Model(proto, path.absolute(), data if in_place else None), data


def _parse(data: bytes | memoryview, label: str, location: str | None = None) -> onnx.ModelProto:
    if not data:
        raise GeError(f"{label} is empty")
    proto = onnx.ModelProto()
    try:
        proto.ParseFromString(without_raw_data(memoryview(data), location) if location else bytes(data))
    except DecodeError:
        proto.Clear()
    # The operator sets come after the graph, so a file that is cut between them still parses.
    if proto.HasField("graph") and (proto.opset_import or 0 < proto.ir_version < 3):
        return proto
    for pattern, verdict in _FOREIGN.items():
        if re.match(pattern, data[:512], re.DOTALL):
            raise GeError(f"{label} {verdict}")
    if label.endswith(".om'"):
        raise GeError(f"{label} is a compiled model (.om), not an ONNX model: load it with ge.load")
    if re.match(rb"\x08[\x01-\x20]($|[\x12\x1a\x22\x28\x32\x3a\x42])", data[:3], re.DOTALL):
        raise GeError(f"{label} starts like an ONNX model, but is cut short or damaged ({len(data)} bytes)")
    raise GeError(f"{label} is not an ONNX model")
