"""Messages, as lists of frames, and the forms that options, tensors and graphs take in them."""

from __future__ import annotations

import os
import socket
from collections.abc import Iterable, Sequence

import numpy as np

from gecore.errors import GeError
from gecore.frontends.air import reader, writer
from gecore.frontends.built import editing
from gecore.frontends.built.prototypes import CONSTANT_OPERATORS
from gecore.ir.built import Descriptor, TensorData
from gecore.ir.dtypes import Array
from gecore.ir.ge_enums import DataType, Format
from gecore.ir.graph import Graph, Node

Frame = Array  # of bytes, as it was received
Frames = Sequence[bytes | memoryview | Array]

_WEIGHT_FRAME = "_weight_frame"  # on a constant: which of the frames after the graph has its bytes


def receive(connection: socket.socket) -> list[Frame]:
    def read(size: int) -> Frame:
        rest = (frame := np.empty(size, np.uint8)).data
        while rest:
            if not (count := connection.recv_into(rest)):
                raise EOFError
            rest = rest[count:]
        return frame

    (count,) = integers_of(read(8))
    return list(map(read, integers_of(read(8 * count))))


def send(connection: socket.socket, frames: Frames) -> None:
    views = [frame.data if isinstance(frame, np.ndarray) else memoryview(frame) for frame in frames]
    for view in [integer_frame([len(views), *(view.nbytes for view in views)]).data, *views]:
        if view.nbytes:
            connection.sendall(view)


def text_of(frame: Frame) -> str:
    return os.fsdecode(frame.tobytes())


def integers_of(frame: Frame) -> list[int]:
    return list(frame.view(np.int64).tolist())


def integer_frame(values: Iterable[int]) -> Array:
    return np.array(list(values), np.int64)


def options_of(frame: Frame) -> dict[str, str]:
    strings = text_of(frame).split("\0")
    return dict(zip(strings[::2], strings[1::2]))


def tensors_of(frames: Sequence[Frame]) -> list[TensorData]:
    """Their formats say nothing that the compiler reads."""
    tensors: list[TensorData] = []
    for head, data in zip(frames[::2], frames[1::2]):
        data_type, _, *shape = integers_of(head)
        if data_type not in set(DataType):
            raise GeError(f"input {len(tensors)}: no data type has the number {data_type}")
        tensors.append(TensorData(Descriptor(tuple(shape), Format.FORMAT_ND, DataType(data_type)), data))
    return tensors


def tensor_frames(tensors: Iterable[TensorData]) -> Frames:
    frames = []
    for tensor in tensors:
        described = tensor.descriptor
        frames += [integer_frame([described.data_type, described.format, *described.shape]), tensor.data]
    return frames


def graph_of(frames: Sequence[Frame]) -> Graph:
    model, folder, *weights = frames
    graph = reader.read_bytes(model.tobytes(), "the graph, whose names must be UTF-8,")
    for each in (graph, *editing.all_subgraphs(graph)):
        each.notes.folder = text_of(folder)
        for node in each:
            if (place := node.attrs.pop(_WEIGHT_FRAME, None)) is not None:
                node.attrs["value"] = TensorData(node.attrs["value"].descriptor, weights[place])
    return graph


def graph_frames(graph: Graph) -> Frames:
    weights: list[Array] = []
    overrides: dict[Node, dict[str, object]] = {}
    for node in editing.all_nodes(graph):
        if node.op in CONSTANT_OPERATORS and isinstance(value := node.attrs.get("value"), TensorData):
            overrides[node] = {"value": TensorData(value.descriptor), _WEIGHT_FRAME: len(weights)}
            weights.append(value.data)
    model = writer.to_message(graph, overrides=overrides).SerializeToString()
    return [model, os.fsencode(graph.notes.folder), *weights]
