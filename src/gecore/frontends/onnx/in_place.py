"""Leaving a large file's weights in the file. Parsing it whole would copy them, and reading each would do so again.

The initializers' bytes are cut out of the encoded model, and named as external data that lies in the file itself.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto

_SMALLEST = 1 << 14  # of the messages that are looked into
_VARINT, _DELIMITED = 0, 2  # protobuf's wire types
_FIXED_SIZES = {1: 8, 5: 4}


def without_raw_data(data: memoryview, location: str) -> bytes:
    """An encoded model whose large initializers point into `data`, the content of the file `location`."""

    def tensor(start: int, end: int) -> bytes:
        fields = list(_fields(data, start, end))
        raw = [(content, stop) for number, _, content, stop in fields if number == TensorProto.RAW_DATA_FIELD_NUMBER]
        rest = (data[first:stop] for number, first, _, stop in fields if number != TensorProto.RAW_DATA_FIELD_NUMBER)
        result = TensorProto.FromString(b"".join(rest))
        if not raw or result.data_location == TensorProto.EXTERNAL or result.data_type == TensorProto.STRING:
            return bytes(data[start:end])
        result.data_location = TensorProto.EXTERNAL
        for key, value in (("location", location), ("offset", raw[-1][0]), ("length", raw[-1][1] - raw[-1][0])):
            result.external_data.add(key=key, value=str(value))
        return result.SerializeToString()

    def graph(start: int, end: int) -> bytes:
        return _replaced(data, start, end, GraphProto.INITIALIZER_FIELD_NUMBER, tensor)

    return _replaced(data, 0, len(data), ModelProto.GRAPH_FIELD_NUMBER, graph)


def _replaced(data: memoryview, start: int, end: int, wanted: int, change: Callable[[int, int], bytes]) -> bytes:
    """A message, with the large ones in one of its fields changed."""
    parts: list[bytes | memoryview] = []
    for number, first, content, stop in _fields(data, start, end):
        if number == wanted and stop - content >= _SMALLEST:
            changed = change(content, stop)
            parts += [data[start:first], _encoded(wanted << 3 | _DELIMITED), _encoded(len(changed)), changed]
            start = stop
    return b"".join([*parts, data[start:end]])


def _fields(data: memoryview, place: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Each field's number, and where it starts, where its content starts, and where it ends."""
    while place < end:
        tag, content = _decoded(data, place)
        if (kind := tag & 7) == _DELIMITED:
            size, content = _decoded(data, content)
        else:
            size = _decoded(data, content)[1] - content if kind == _VARINT else _FIXED_SIZES.get(kind, end)
        if content + size > end:
            raise DecodeError("a field runs past its message")
        yield tag >> 3, place, content, content + size
        place = content + size


def _decoded(data: memoryview, place: int) -> tuple[int, int]:
    """A varint, and the place after it."""
    number = 0
    for count, byte in enumerate(data[place : place + 10]):
        number |= (byte & 127) << 7 * count
        if byte < 128:
            return number, place + count + 1
    raise DecodeError("a number has no end")


def _encoded(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _encoded(number >> 7)
