"""TensorFlow's types, shapes, tensors and attributes as Python values."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gecore import limits
from gecore.errors import GeError
from gecore.frontends.tensorflow.items import Unsupported
from gecore.frontends.tensorflow.schema import REFERENCE, TYPE_NAMES
from gecore.ir.dtypes import Array, DType

# Each type, with the field that lists its elements. Quantised integers are plain ones to us.
_TYPES = {
    "FLOAT": (DType.F32, "float_val"),
    "DOUBLE": (DType.F64, "double_val"),
    "HALF": (DType.F16, "half_val"),
    "BFLOAT16": (DType.BF16, "half_val"),
    "BOOL": (DType.BOOL, "bool_val"),
    "INT64": (DType.I64, "int64_val"),
    "UINT32": (DType.U32, "uint32_val"),
    "UINT64": (DType.U64, "uint64_val"),
    **{
        prefix + str(dtype).upper(): (dtype, "int_val")
        for dtype in (DType.I8, DType.U8, DType.I16, DType.U16, DType.I32)
        for prefix in ("", "Q")
    },
}

# -1 is an open size. None stands for a shape whose rank is unknown too.
Sizes = tuple[int, ...] | None


def type_name(number: int) -> str:
    """The name of a type, without its "DT_"."""
    number -= REFERENCE * (number > REFERENCE)
    if not 0 < number < len(TYPE_NAMES):
        raise GeError(f"{number} is not the number of a type")
    return TYPE_NAMES[number]


def dtype_of(number: int) -> DType:
    """The element type with this number."""
    if (name := type_name(number)) not in _TYPES:
        raise Unsupported(f"tensors of type {name.lower()}")
    return _TYPES[name][0]


def shape_of(proto: Any) -> Sizes:
    """The sizes in a TensorShapeProto."""
    if proto.unknown_rank:
        return None
    shape = tuple(max(dim.size, -1) for dim in proto.dim)
    limits.check_shape(shape)
    return shape


def array_of(proto: Any) -> Array:
    """The content of a TensorProto."""
    dtype, shape = dtype_of(proto.dtype), shape_of(proto.tensor_shape)
    if shape is None or -1 in shape:
        raise GeError("the shape of a constant cannot be open")
    count = math.prod(shape)
    if content := proto.tensor_content:
        if len(content) != count * dtype.size:
            raise GeError(f"{dtype}{list(shape)} takes {count * dtype.size} bytes, but the constant has {len(content)}")
        array = np.frombuffer(content, dtype.numpy).reshape(shape)
        return np.asarray(array.view(np.uint8) != 0) if dtype is DType.BOOL else array
    field = _TYPES[type_name(proto.dtype)][1]
    listed = np.array(getattr(proto, field))
    listed = listed.astype(np.uint16).view(dtype.numpy) if field == "half_val" else listed.astype(dtype.numpy)
    if len(listed) > count:
        raise GeError(f"{dtype}{list(shape)} has {count} elements, but the constant lists {len(listed)}")
    if len(listed) < count:  # the last one is repeated
        limits.check_filled(shape, dtype.size, "the constant")
        listed = np.concatenate([listed, np.full(count - len(listed), listed[-1] if len(listed) else 0, dtype.numpy)])
    return listed.reshape(shape)


_READERS: dict[str, Any] = {
    "s": lambda text: text.decode(errors="replace"),
    "i": int,
    "f": float,
    "b": bool,
    "type": dtype_of,
    "shape": shape_of,
    "tensor": array_of,
}


def attribute_value(proto: Any) -> Any:
    """An AttrValue that is no function. A list is a tuple."""
    kind = proto.WhichOneof("value")
    if kind == "list":
        return tuple(read(item) for field, read in _READERS.items() for item in getattr(proto.list, field))
    if kind not in _READERS:
        raise GeError("an attribute has no value")
    return _READERS[kind](getattr(proto, kind))
