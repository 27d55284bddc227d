"""The messages of an .air file. They are described here, so that no code has to be generated from a .proto file."""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from gecore.ir.ge_enums import DataType

_PACKAGE = "ge.proto"
_Field = descriptor_pb2.FieldDescriptorProto

# Each field is "name number type". A * marks a repeated one, and `map` is map<string, AttrDef>.
_MESSAGES = {
    "ModelDef": "name 1 string, version 2 uint32, custom_version 3 string, graph 7 GraphDef*, attr 11 map",
    "GraphDef": "name 1 string, input 4 string*, output 5 string*, op 6 OpDef*, attr 11 map",
    "OpDef": "name 1 string, type 2 string, input 5 string*, attr 10 map, has_out_attr 20 bool, id 21 int64, "
    "input_desc 33 TensorDescriptor*, output_desc 34 TensorDescriptor*, subgraph_name 35 string*",
    "TensorDescriptor": "name 1 string, dtype 2 DataType, shape 3 ShapeDef, layout 4 string, attr 5 map, "
    "attr_groups 6 AttrGroups, has_out_attr 9 bool, size 10 int64, device_type 14 string",
    "AttrGroups": "group 2 AttrGroup*",
    "AttrGroup": "symbolic_shape 3 SymbolicShape",
    "SymbolicShape": "dim 1 string*",
    "ShapeDef": "dim 1 int64*",
    "TensorDef": "desc 1 TensorDescriptor, data 2 bytes",
    "NamedAttrs": "name 1 string, attr 2 map",
    "AttrDef": "list 1 ListValue, s 2 bytes, i 3 int64, f 4 float, b 5 bool, bt 7 bytes, func 10 NamedAttrs, "
    "td 11 TensorDescriptor, t 12 TensorDef, g 13 GraphDef, list_list_int 14 ListListInt, dt 15 int64, "
    "list_list_float 16 ListListFloat, expression 17 bytes",
    "ListValue": "s 2 bytes*, i 3 int64*, f 4 float*, b 5 bool*, bt 7 bytes*, td 8 TensorDescriptor*, t 9 TensorDef*, "
    "g 10 GraphDef*, na 11 NamedAttrs*, dt 12 int64*, val_type 20 ListValueType",
    "ListListInt": "list_list_i 1 ListInt*",
    "ListInt": "list_i 1 int64*",
    "ListListFloat": "list_list_f 1 ListFloat*",
    "ListFloat": "list_f 1 float*",
}

# The fields of a ListValue. Its `val_type` counts them from 1.
LIST_FIELDS = ("s", "i", "f", "b", "bt", "td", "t", "g", "na", "dt")
_LIST_TYPES = ("NONE", "STRING", "INT", "FLOAT", "BOOL", "BYTES", "TENSOR_DESC", "TENSOR", "GRAPH", "NAMED_ATTRS")

# A descriptor numbers the types in an order of its own. Attributes use DataType's numbers.
_FIRST_TYPES = "UNDEFINED FLOAT FLOAT16 INT8 UINT8 INT16 UINT16 INT32 INT64 UINT32 UINT64 BOOL DOUBLE"
DESCRIPTOR_TYPES = (
    *(DataType[f"DT_{name}"] for name in _FIRST_TYPES.split()),
    *map(DataType, range(DataType.DT_STRING, DataType.DT_UNDEFINED)),
    *map(DataType, range(DataType.DT_INT4, DataType.DT_MAX)),
)
_ENUMS = {
    "DataType": [each.name for each in DESCRIPTOR_TYPES],
    "ListValueType": [f"VT_LIST_{name}" for name in (*_LIST_TYPES, "DATA_TYPE")],
}


def _add_field(message: descriptor_pb2.DescriptorProto, name: str, number: int, kind: str) -> _Field:
    if kind == "map":
        entry = message.nested_type.add(name="AttrEntry", options=descriptor_pb2.MessageOptions(map_entry=True))
        _add_field(entry, "key", 1, "string")
        _add_field(entry, "value", 2, "AttrDef")
        kind = f"{message.name}.AttrEntry*"
    label = _Field.LABEL_REPEATED if kind.endswith("*") else _Field.LABEL_OPTIONAL
    field, kind = message.field.add(name=name, number=number, label=label), kind.rstrip("*")
    if kind.islower():
        field.type = getattr(_Field, f"TYPE_{kind.upper()}")
    else:
        field.type, field.type_name = _Field.TYPE_ENUM if kind in _ENUMS else _Field.TYPE_MESSAGE, f".{_PACKAGE}.{kind}"
    return field


def _describe() -> descriptor_pool.DescriptorPool:
    file = descriptor_pb2.FileDescriptorProto(name="ge_ir.proto", package=_PACKAGE, syntax="proto3")
    for name, members in _ENUMS.items():
        values = [descriptor_pb2.EnumValueDescriptorProto(name=each, number=i) for i, each in enumerate(members)]
        file.enum_type.add(name=name, value=values)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        added = [_add_field(message, key, int(number), kind) for key, number, kind in map(str.split, fields.split(","))]
        if name == "AttrDef":
            message.oneof_decl.add(name="value")
            for field in added:
                field.oneof_index = 0
    pool = descriptor_pool.DescriptorPool()  # a private one, in case the process also has GE's own
    pool.Add(file)
    return pool


ModelDef: Any = message_factory.GetMessageClass(_describe().FindMessageTypeByName(f"{_PACKAGE}.ModelDef"))
