"""Protobuf messages from a short description, so that no code has to be generated from a .proto file."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto


def message_classes(
    package: str, messages: Mapping[str, str], enums: Mapping[str, Mapping[str, int]], unions: Collection[str]
) -> dict[str, Any]:
    """The class of each message, in a private pool: the process may also have the format's own.

    A message is a list of "name number type". A * marks a repeated field, and {T} is a map from strings to T.
    The messages in `unions` hold only one of their fields, which `WhichOneof("value")` names.
    """

    def add_field(message: descriptor_pb2.DescriptorProto, name: str, number: int, kind: str) -> _Field:
        if kind.startswith("{"):
            entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
            entry.options.map_entry = True
            add_field(entry, "key", 1, "string")
            add_field(entry, "value", 2, kind.strip("{}"))
            kind = f"{message.name}.{entry.name}*"
        label = _Field.LABEL_REPEATED if kind.endswith("*") else _Field.LABEL_OPTIONAL
        field, kind = message.field.add(name=name, number=number, label=label), kind.rstrip("*")
        if kind.islower():
            field.type = getattr(_Field, f"TYPE_{kind.upper()}")
        else:
            field.type, field.type_name = (
                _Field.TYPE_ENUM if kind in enums else _Field.TYPE_MESSAGE,
                f".{package}.{kind}",
            )
        return field

    file = descriptor_pb2.FileDescriptorProto(name=f"{package}.proto", package=package, syntax="proto3")
    for name, members in enums.items():
        values = [descriptor_pb2.EnumValueDescriptorProto(name=each, number=i) for each, i in members.items()]
        file.enum_type.add(name=name, value=values)
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        added = [add_field(message, key, int(number), kind) for key, number, kind in map(str.split, fields.split(","))]
        if name in unions:
            message.oneof_decl.add(name="value")
            for field in added:
                field.oneof_index = 0
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{package}.{name}")) for name in messages}
