"""The messages of an .air file."""

from __future__ import annotations

from typing import Any

from gecore.frontends.schemas import message_classes
from gecore.ir.ge_enums import DataType

_MESSAGES = {
    "ModelDef": "name 1 string, version 2 uint32, custom_version 3 string, graph 7 GraphDef*, attr 11 {AttrDef}",
    "GraphDef": "name 1 string, input 4 string*, output 5 string*, op 6 OpDef*, attr 11 {AttrDef}",
    "OpDef": "name 1 string, type 2 string, input 5 string*, attr 10 {AttrDef}, has_out_attr 20 bool, id 21 int64, "
    "input_desc 33 TensorDescriptor*, output_desc 34 TensorDescriptor*, subgraph_name 35 string*",
    "TensorDescriptor": "name 1 string, dtype 2 DataType, shape 3 ShapeDef, layout 4 string, attr 5 {AttrDef}, "
    "attr_groups 6 AttrGroups, has_out_attr 9 bool, size 10 int64, device_type 14 string",
    "AttrGroups": "group 2 AttrGroup*",
    "AttrGroup": "symbolic_shape 3 SymbolicShape",
    "SymbolicShape": "dim 1 string*",
    "ShapeDef": "dim 1 int64*",
    "TensorDef": "desc 1 TensorDescriptor, data 2 bytes",
    "NamedAttrs": "name 1 string, attr 2 {AttrDef}",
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
_NUMBERED = {name: {member: number for number, member in enumerate(members)} for name, members in _ENUMS.items()}

ModelDef: Any = message_classes("ge.proto", _MESSAGES, _NUMBERED, ["AttrDef"])["ModelDef"]
