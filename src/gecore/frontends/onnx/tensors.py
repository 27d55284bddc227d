"""ONNX's element types and stored tensors, as ours."""

from __future__ import annotations

import math
import os
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto, TensorProto

from gecore import limits
from gecore.errors import GeError
from gecore.ir.dtypes import Array, DType
from gecore.ir.mapped import map_file

DTYPES: dict[int, DType] = {
    TensorProto.BOOL: DType.BOOL,
    TensorProto.INT8: DType.I8,
    TensorProto.INT16: DType.I16,
    TensorProto.INT32: DType.I32,
    TensorProto.INT64: DType.I64,
    TensorProto.UINT8: DType.U8,
    TensorProto.UINT16: DType.U16,
    TensorProto.UINT32: DType.U32,
    TensorProto.UINT64: DType.U64,
    TensorProto.FLOAT16: DType.F16,
    TensorProto.BFLOAT16: DType.BF16,
    TensorProto.FLOAT: DType.F32,
    TensorProto.DOUBLE: DType.F64,
}
# By name, since an older onnx lacks some of them.
DTYPES |= {
    code: dtype
    for name, code in TensorProto.DataType.items()
    for dtype in DType
    if dtype.is_coded and dtype.name == name.replace("FLOAT", "F").replace("UINT", "U").replace("INT", "I")
}
CODES = {dtype: code for code, dtype in DTYPES.items()}

# Where a tensor without raw data has its elements. All other types are in `int32_data`, 16-bit floats as bits.
_FIELDS = {
    DType.F32: "float_data",
    DType.F64: "double_data",
    DType.I64: "int64_data",
    DType.U32: "uint64_data",
    DType.U64: "uint64_data",
}


def dtype_of(code: int, owner: str = "") -> DType:
    """The element type that ONNX gives this number. `owner` says in a message whose type it is."""
    if code == TensorProto.STRING:
        where = f"{owner} holds" if owner else "it has"
        raise GeError(f"{where} strings, which need Python and so have no .om: use ge.compile, or cut those nodes off")
    if code not in DTYPES:
        name = TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else f"number {code}"
        raise GeError(f"the element type {name}{f' of {owner}' if owner else ''} is not supported")
    return DTYPES[code]


def unpacked(data: Array, bits: int, count: int) -> Array:
    """One byte for each element of a stream of bits, whose least significant come first."""
    group_bits = math.lcm(bits, 8)
    groups = np.pad(data, (0, -data.size % (group_bits // 8))).reshape(-1, group_bits // 8)
    elements = np.empty((len(groups), group_bits // bits), np.uint8)
    for place in range(group_bits // bits):
        byte, shift = divmod(place * bits, 8)
        elements[:, place] = groups[:, byte] >> shift
        if shift + bits > 8:
            elements[:, place] |= groups[:, byte + 1] << (8 - shift)
    elements &= 2**bits - 1
    return elements.reshape(-1)[:count]


class TensorReader:
    """Reads the tensors of the model at `path`. External data is mapped, and copied only to unpack it."""

    def __init__(self, path: Path | None, mapped: Array | None = None) -> None:
        self._path = path
        self._files = {} if path is None or mapped is None else {path.name: mapped}

    def read(self, tensor: TensorProto | SparseTensorProto) -> Array:
        """A tensor's elements. The array may be read-only."""
        if isinstance(tensor, SparseTensorProto):
            return self._dense(tensor)
        label = f"the tensor '{tensor.name}'" if tensor.name else "the tensor"
        dtype, shape = dtype_of(tensor.data_type, label), tuple(tensor.dims)
        if min(shape, default=0) < 0:
            raise GeError(f"{label} has a negative size in its shape, {list(shape)}")
        limits.check_shape(shape, label)
        count = math.prod(shape)
        # Elements of less than a byte are packed, except those of 6 bits in `int32_data`.
        is_listed = tensor.data_location != TensorProto.EXTERNAL and not tensor.HasField("raw_data")
        bits = 8 if dtype.bits == 6 and is_listed else dtype.bits
        needed = -(-count * bits // 8)
        if tensor.data_location == TensorProto.EXTERNAL:
            data = self._external(tensor, label, needed)
        elif tensor.HasField("raw_data"):
            data = np.frombuffer(tensor.raw_data, np.uint8)
        elif dtype in _FIELDS:
            stored = np.uint64 if dtype is DType.U32 else dtype.numpy
            data = np.array(getattr(tensor, _FIELDS[dtype]), stored).astype(dtype.numpy, copy=False).view(np.uint8)
        else:
            data = np.array(tensor.int32_data, np.int32).astype(f"u{dtype.size}").view(np.uint8)
        if data.size != needed:
            raise GeError(f"{label} holds {data.size} bytes, but {dtype}{list(shape)} needs {needed}")
        data = unpacked(data, bits, count) if bits < 8 else data
        try:
            return (data != 0 if dtype is DType.BOOL else data.view(dtype.numpy)).reshape(shape)
        except ValueError:
            raise GeError(f"{label} has too large a shape, {list(shape)}") from None

    def _dense(self, sparse: SparseTensorProto) -> Array:
        values, indices = self.read(sparse.values), self.read(sparse.indices)
        limits.check_filled(sparse.dims, values.itemsize, f"the sparse tensor '{sparse.values.name}'")
        try:
            dense = np.zeros(tuple(sparse.dims), values.dtype)
            dense.reshape(-1)[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = (
                values
            )
        except (IndexError, MemoryError, TypeError, ValueError) as error:
            raise GeError(f"the sparse tensor '{sparse.values.name}' does not fit its shape: {error}") from None
        return dense

    def _external(self, tensor: TensorProto, label: str, needed: int) -> Array:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, offset, length = entries.get("location", ""), entries.get("offset", "0"), entries.get("length")
        if not location or not all(isinstance(text, str) and text.isdecimal() for text in (offset, length or "0")):
            raise GeError(f"{label} does not say where its external data lies: {entries}")
        if location not in self._files:
            self._files[location] = self._map(location, label)
        file, end = self._files[location], int(offset) + (int(length) if length else needed)
        if end > file.size:
            raise GeError(f"'{location}' is cut short: it has {file.size} bytes, but {label} ends at byte {end}")
        return file[int(offset) : end]

    def _map(self, location: str, label: str) -> Array:
        if self._path is None:
            raise GeError(f"{label} lies in the external file '{location}': give the model by its path")
        if not isinstance(location, str) or "\0" in location:
            raise GeError(f"{label} has no file name for its external data, but {location!r}")
        folder = self._path.parent
        target = Path(os.path.realpath(folder / location))
        # In a Hugging Face cache the model and its data are links into one folder of blobs.
        homes = (folder.resolve(), self._path.resolve().parent)
        climbs = os.path.isabs(location) or Path(os.path.normpath(location)).parts[:1] == ("..",)
        if climbs or not any(map(target.is_relative_to, homes)):
            raise GeError(f"the external data of {label}, '{location}', lies outside the model's folder")
        if not target.is_file():
            raise GeError(f"the external data file '{location}' of {label} is missing from '{folder}'")
        try:
            data = map_file(target)
        except OSError as error:
            raise GeError(f"cannot read the external data file '{location}': {error.strerror}") from None
        if data[:23].tobytes() == b"version https://git-lfs":
            raise GeError(f"the external data file '{location}' is a git-LFS pointer: fetch it with `git lfs pull`")
        return data
