"""The writer of .om files. The reader is in C; see docs/om-format.md."""

from __future__ import annotations

import enum
import json
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from gecore.errors import GeError
from gecore.runtime import _native
from gecore.runtime.files import HUGE_PAGE
from gecore.runtime.image import BUNDLE_MAGIC, MAGIC, DeviceCode, Image, TensorSpec

if TYPE_CHECKING:
    import numpy.typing as npt

FORMAT_VERSION = 1

_HEADER = struct.Struct("<8sIIQI")  # followed by its own checksum
_HEADER_BYTES = _HEADER.size + 4
_SECTION = struct.Struct("<IIQQ")
_WORD = 8
_PAGE = 4096
_LARGEST_WORD = 2**63 - 1
_SHARED_VARIANT, _FIRST_VARIANT = 0, 1


class _Kind(enum.IntEnum):
    SIGNATURE = 1
    TARGET = 2
    FAULTS = 3
    INFO = 4
    CODE = 5
    WEIGHTS = 6
    STATE = 7
    GEARS = 8
    FORMATS = 9
    HOST = 10
    CUDA = 11


def write_image(image: Image, file: BinaryIO) -> None:
    """Writes an .om into an empty, seekable file."""
    contents = {(_Kind.SIGNATURE, _SHARED_VARIANT): _table(*_spec_fields(image.inputs), *_spec_fields(image.outputs))}
    for variant, each in enumerate((image, *image.fallbacks), _FIRST_VARIANT):
        contents |= {(kind, variant): data for kind, data in _own_sections(each).items()}
    weights = _Kind.WEIGHTS, _SHARED_VARIANT if image.fallbacks else _FIRST_VARIANT
    sizes = {section: len(data) for section, data in contents.items()} | {weights: image.weight_bytes}
    offsets = _place(sizes)

    body = _BodyWriter(file)
    for section, size in sizes.items():
        body.write(_SECTION.pack(*section, offsets[section], size))
    for section, data in contents.items():
        body.pad_to(offsets[section])
        body.write(data)
    for weight in sorted(image.weights, key=lambda weight: weight.offset):
        _write_weight(body, offsets[weights] + weight.offset, weight.produce())
        weight.release()
    body.pad_to(offsets[weights] + image.weight_bytes)
    body.flush()

    header = _HEADER.pack(MAGIC, FORMAT_VERSION, len(sizes), body.position, body.checksum)
    file.seek(0)
    file.write(header + struct.pack("<I", _native.crc32c(header)))
    file.seek(body.position)


def bundle_of(models: Sequence[bytes]) -> bytes:
    """The contents of several .om files, as those of one bundle."""
    return b"".join([BUNDLE_MAGIC, _table(len(models), *map(len, models)), *models])


def _own_sections(image: Image) -> dict[_Kind, bytes]:
    """What each target has for itself."""
    return {
        _Kind.TARGET: _table(_native.ABI_VERSION, image.entry, image.architecture, ",".join(image.features)),
        _Kind.FAULTS: _table(len(image.faults), *image.faults),
        _Kind.INFO: _table(json.dumps(image.info | _host_info(image))),
        _Kind.STATE: _table(image.state_words),
        **({_Kind.GEARS: _gear_table(image)} if image.gears else {}),
        **({_Kind.FORMATS: _table(*image.input_formats)} if image.input_formats else {}),
        **({_Kind.HOST: _table(", ".join(_host_info(image)["host_operators"]))} if image.host_calls else {}),
        **({_Kind.CUDA: _device_table(image.device)} if image.device else {}),
        _Kind.CODE: image.code,
    }


def _device_table(code: DeviceCode) -> bytes:
    rows = (_table(k.name, k.threads, k.shared_bytes, k.parameter_count, k.cubin) for k in code.kernels)
    return b"".join([_table(code.capability, code.report_count, len(code.kernels)), *rows])


def _host_info(image: Image) -> dict[str, Any]:
    if not image.host_calls:
        return {}
    operators = sorted({call.operator for call in image.host_calls})
    return {"host_operators": operators, "host_calls": [vars(call) for call in image.host_calls]}


def _gear_table(image: Image) -> bytes:
    labels = image.gear_labels or [()] * len(image.gears)
    rows = [word for label, sizes in zip(labels, image.gears, strict=True) for word in (*label, *sizes)]
    return _table(len(image.gears), len(labels[0]), *rows)


def _write_weight(body: _BodyWriter, position: int, array: npt.NDArray[Any]) -> None:
    if array.size:
        body.pad_to(position)
        body.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def _place(sizes: dict[tuple[_Kind, int], int]) -> dict[tuple[_Kind, int], int]:
    """The offset of each section, which is named by its kind and its variant."""
    offsets = {}
    end = _HEADER_BYTES + len(sizes) * _SECTION.size
    for (kind, variant), size in sizes.items():
        alignments = {_Kind.CODE: _PAGE, _Kind.WEIGHTS: HUGE_PAGE if size >= 2 * HUGE_PAGE else _PAGE}
        offsets[kind, variant] = start = end + -end % alignments.get(kind, _WORD)
        end = start + size
    return offsets


def _table(*fields: int | str | bytes) -> bytes:
    """A number is one word. A string is its length, its bytes, and at least one zero to fill the last word."""
    table = bytearray()
    for field in fields:
        if isinstance(field, str | bytes):
            text = field if isinstance(field, bytes) else field.replace("\0", "\\0").encode(errors="backslashreplace")
            table += struct.pack("<q", len(text)) + text + bytes(_WORD - len(text) % _WORD)
        else:
            table += struct.pack("<q", field)
    return bytes(table)


def _spec_fields(specs: Sequence[TensorSpec]) -> list[int | str]:
    fields: list[int | str] = [len(specs)]
    for spec in specs:
        code = _native.dtype_code(np.dtype(spec.dtype).name)
        if code is None:
            raise GeError(f"'{spec.name}' has type {spec.dtype}, which a compiled model cannot take or return")
        if len(spec.shape) > _native.MAX_RANK:
            raise GeError(f"'{spec.name}' has rank {len(spec.shape)}, but the limit is {_native.MAX_RANK}")
        fields += [spec.name, code, spec.optional, len(spec.shape)]
        for size, (lowest, highest) in zip(spec.shape, spec.ranges, strict=True):
            if isinstance(size, str):
                fields += [max(lowest, 0), -1 if highest is None or highest > _LARGEST_WORD else highest, size]
            else:
                fields += [size, size, ""]
    return fields


class _BodyWriter:
    """Writes all that follows the header, a huge page at a time, and sums it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._pending = bytearray(_HEADER_BYTES)
        self.position = _HEADER_BYTES
        self.checksum = 0

    def write(self, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            room = HUGE_PAGE - len(self._pending)
            piece, rest = rest[:room], rest[room:]
            self.checksum = _native.crc32c(piece, self.checksum)
            self.position += len(piece)
            self._pending += piece
            if len(self._pending) == HUGE_PAGE:
                self.flush()

    def pad_to(self, position: int) -> None:
        if position < self.position:
            raise ValueError("weights overlap each other or the end of their section")
        while self.position < position:
            self.write(bytes(min(position - self.position, HUGE_PAGE)))

    def flush(self) -> None:
        self._file.write(self._pending)
        self._pending = bytearray()
