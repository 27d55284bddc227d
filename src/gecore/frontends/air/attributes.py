"""Attributes, descriptors and tensors, from their messages and into them. Reading consumes the message."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from gecore.frontends.air.schema import DESCRIPTOR_TYPES, LIST_FIELDS
from gecore.ir.built import Descriptor, EmptyList, TensorData, Undecoded
from gecore.ir.ge_enums import DataType, Format

# The field for each kind of value, with subclasses before int.
_FIELDS = {bool: "b", DataType: "dt", int: "i", float: "f", str: "s", bytes: "bt", TensorData: "t"}
_EMPTY_KINDS = {"b": "bool", "dt": "DType", "i": "int", "f": "float", "s": "str", "bt": "bytes", "t": "Array"}
_DATA_TYPES, _FORMATS = {int(each): each for each in DataType}, {int(each): each for each in Format}
_PRIMARY_FORMAT = 0xFF  # higher bits of a format's number hold a sub-format


def remainder(message: Any, *decoded: str) -> bytes:
    """What is left of a message without these fields."""
    for field in decoded:
        message.ClearField(field)
    return bytes(message.SerializeToString(deterministic=True))


def read_attributes(messages: Any) -> dict[str, Any]:
    return {name: _read_attribute(messages[name]) for name in sorted(messages)}


def _read_attribute(message: Any) -> Any:
    field = message.WhichOneof("value")
    if field == "list_list_int":
        return tuple(tuple(row.list_i) for row in message.list_list_int.list_list_i) or EmptyList.of("list")
    if field == "list":
        filled = [name for name in LIST_FIELDS if getattr(message.list, name)]
        field = filled[0] if filled else dict(enumerate(LIST_FIELDS, 1)).get(message.list.val_type)
        if len(filled) < 2 and field in _EMPTY_KINDS and _are_decodable(field, items := getattr(message.list, field)):
            return tuple(_read_item(field, item) for item in items) or EmptyList.of(_EMPTY_KINDS[field])
    elif field in _EMPTY_KINDS and _are_decodable(field, [getattr(message, field)]):
        return _read_item(field, getattr(message, field))
    return Undecoded(remainder(message))


def _are_decodable(field: str, items: Any) -> bool:
    return field != "dt" or all(item in _DATA_TYPES for item in items)


def _read_item(field: str, item: Any) -> Any:
    if field == "t":
        return TensorData(read_descriptor(item.desc), np.frombuffer(item.data, np.uint8))
    if field == "s":
        return item.decode(errors="surrogateescape")
    return _DATA_TYPES[item] if field == "dt" else item


def write_attributes(attrs: Mapping[str, Any], messages: Any, weights: bool = True) -> None:
    """Without `weights`, tensors keep only their descriptors."""
    for name, value in attrs.items():
        _write_attribute(value, messages[name], weights)


def _write_attribute(value: Any, message: Any, weights: bool) -> None:
    if isinstance(value, Undecoded):
        message.MergeFromString(value.encoded)
    elif isinstance(value, TensorData):
        _write_tensor(value, message.t, weights)
    elif not isinstance(value, tuple):
        setattr(message, _field_for(value), _plain(value))
    elif isinstance(value[0], tuple) if value else getattr(value, "kind", "") == "list":
        message.list_list_int.SetInParent()
        for row in value:
            message.list_list_int.list_list_i.add(list_i=row)
    else:
        by_kind = {kind: field for field, kind in _EMPTY_KINDS.items()}
        field = _field_for(value[0]) if value else by_kind[getattr(value, "kind", "int")]
        message.list.val_type = LIST_FIELDS.index(field) + 1
        if field == "t":
            for tensor in value:
                _write_tensor(tensor, message.list.t.add(), weights)
        else:
            getattr(message.list, field).extend(map(_plain, value))


def _field_for(item: object) -> str:
    return next(field for kind, field in _FIELDS.items() if isinstance(item, kind))


def _plain(item: object) -> object:
    return item.encode(errors="surrogateescape") if isinstance(item, str) else item


def _write_tensor(tensor: TensorData, message: Any, weights: bool) -> None:
    write_descriptor(tensor.descriptor, message.desc)
    if weights:
        message.data = tensor.data.tobytes()


def read_descriptor(message: Any) -> Descriptor:
    attrs = read_attributes(message.attr)
    descriptor = Descriptor(tuple(message.shape.dim), attrs=attrs)
    decoded = ["shape", "attr"]

    descriptor.data_type = DataType.DT_UNDEFINED
    if 0 <= message.dtype < len(DESCRIPTOR_TYPES):
        descriptor.data_type = DESCRIPTOR_TYPES[message.dtype]
        decoded.append("dtype")
    descriptor.format = _read_format(message.layout, attrs, "format_for_int")
    if descriptor.format is not Format.FORMAT_RESERVED:
        decoded.append("layout")
    descriptor.origin_format = _read_format(attrs.get("origin_format", ""), attrs, "origin_format_for_int")
    if descriptor.origin_format is not Format.FORMAT_RESERVED:
        attrs.pop("origin_format", None)
    if isinstance(origin := attrs.get("origin_shape"), tuple) and all(isinstance(size, int) for size in origin):
        descriptor.origin_shape = tuple(attrs.pop("origin_shape"))
        if attrs.get("origin_shape_initialized") is bool(origin):
            del attrs["origin_shape_initialized"]

    groups = message.attr_groups.group
    for place in reversed(range(len(groups))):
        if groups[place].HasField("symbolic_shape"):
            descriptor.symbolic_shape = tuple(groups[place].symbolic_shape.dim)
            del groups[place]
    if not message.attr_groups.ByteSize():
        decoded.append("attr_groups")
    descriptor.undecoded = remainder(message, *decoded)
    return descriptor


def _read_format(name: object, attrs: dict[str, Any], key: str) -> Format:
    """The attribute `key` overrides the name. It stays among the attributes if it says more than the result."""
    if isinstance(number := attrs.get(key), int):
        if number in _FORMATS:
            del attrs[key]
        return _FORMATS.get(number & _PRIMARY_FORMAT, Format.FORMAT_RESERVED)
    return Format.__members__.get(f"FORMAT_{name or 'ND'}", Format.FORMAT_RESERVED)


def write_descriptor(descriptor: Descriptor, message: Any) -> None:
    message.MergeFromString(descriptor.undecoded)
    message.shape.dim.extend(descriptor.shape)
    if descriptor.data_type in DESCRIPTOR_TYPES[1:]:
        message.dtype = DESCRIPTOR_TYPES.index(descriptor.data_type)
    attrs = {"origin_shape_initialized": bool(descriptor.origin_shape), **descriptor.attrs}
    attrs["origin_shape"] = descriptor.origin_shape
    message.layout = _write_format(descriptor.format, message.layout, attrs, "format_for_int")
    origin = attrs.get("origin_format", "")
    attrs["origin_format"] = _write_format(descriptor.origin_format, origin, attrs, "origin_format_for_int")
    write_attributes(attrs, message.attr)
    if descriptor.symbolic_shape is not None:
        shape = message.attr_groups.group.add().symbolic_shape
        shape.SetInParent()
        shape.dim.extend(descriptor.symbolic_shape)


def _write_format(format: Format, name_as_read: str, attrs: dict[str, Any], key: str) -> str:
    """Sets the attribute `key`, and gives the format's name. One that was not understood stays as it was read."""
    if format is Format.FORMAT_RESERVED:
        return name_as_read or "RESERVED"
    if not isinstance(number := attrs.get(key), int) or number & _PRIMARY_FORMAT != format:
        attrs[key] = int(format)
    return format.name.removeprefix("FORMAT_")
