"""The parts of TensorFlow's messages that the front end reads. Other fields are skipped."""

from __future__ import annotations

from typing import Any

from gecore.frontends.schemas import message_classes

# In the order of their numbers.
TYPE_NAMES = [
    "INVALID",
    "FLOAT",
    "DOUBLE",
    "INT32",
    "UINT8",
    "INT16",
    "INT8",
    "STRING",
    "COMPLEX64",
    "INT64",
    "BOOL",
    "QINT8",
    "QUINT8",
    "QINT32",
    "BFLOAT16",
    "QINT16",
    "QUINT16",
    "UINT16",
    "COMPLEX128",
    "HALF",
    "RESOURCE",
    "VARIANT",
    "UINT32",
    "UINT64",
    "FLOAT8_E5M2",
    "FLOAT8_E4M3FN",
    "FLOAT8_E4M3FNUZ",
    "FLOAT8_E4M3B11FNUZ",
    "FLOAT8_E5M2FNUZ",
    "INT4",
    "UINT4",
    "INT2",
    "UINT2",
    "FLOAT4_E2M1FN",
]
# A reference to a variable of TensorFlow 1 has this added to the number of its type.
REFERENCE = 100

_TYPES = {f"DT_{name}": number for number, name in enumerate(TYPE_NAMES)}
_TYPES |= {f"{name}_REF": REFERENCE + number for name, number in _TYPES.items() if number}

_MESSAGES = {
    "GraphDef": "node 1 NodeDef*, library 2 FunctionDefLibrary, versions 4 VersionDef",
    "VersionDef": "producer 1 int32, min_consumer 2 int32",
    "NodeDef": "name 1 string, op 2 string, input 3 string*, device 4 string, attr 5 {AttrValue}",
    "AttrValue": "list 1 ListValue, s 2 bytes, i 3 int64, f 4 float, b 5 bool, type 6 DataType, "
    "shape 7 TensorShapeProto, tensor 8 TensorProto, placeholder 9 string, func 10 NameAttrList",
    "ListValue": "s 2 bytes*, i 3 int64*, f 4 float*, b 5 bool*, type 6 DataType*, shape 7 TensorShapeProto*, "
    "tensor 8 TensorProto*, func 9 NameAttrList*",
    "NameAttrList": "name 1 string, attr 2 {AttrValue}",
    "TensorShapeProto": "dim 2 Dim*, unknown_rank 3 bool",
    "Dim": "size 1 int64, name 2 string",
    "TensorProto": "dtype 1 DataType, tensor_shape 2 TensorShapeProto, tensor_content 4 bytes, float_val 5 float*, "
    "double_val 6 double*, int_val 7 int32*, string_val 8 bytes*, int64_val 10 int64*, bool_val 11 bool*, "
    "half_val 13 int32*, uint32_val 16 uint32*, uint64_val 17 uint64*",
    "FunctionDefLibrary": "function 1 FunctionDef*",
    "FunctionDef": "signature 1 OpDef, node_def 3 NodeDef*, ret 4 {string}, control_ret 6 {string}",
    "OpDef": "name 1 string, input_arg 2 ArgDef*, output_arg 3 ArgDef*",
    "ArgDef": "name 1 string, type 3 DataType",
    "SavedModel": "saved_model_schema_version 1 int64, meta_graphs 2 MetaGraphDef*",
    "MetaGraphDef": "meta_info_def 1 MetaInfoDef, graph_def 2 GraphDef, saver_def 3 SaverDef, "
    "signature_def 5 {SignatureDef}",
    "MetaInfoDef": "tags 4 string*",
    "SaverDef": "restore_op_name 3 string",
    "SignatureDef": "inputs 1 {TensorInfo}, outputs 2 {TensorInfo}",
    "TensorInfo": "name 1 string, dtype 2 DataType, tensor_shape 3 TensorShapeProto",
}

_CLASSES = message_classes("tensorflow", _MESSAGES, {"DataType": _TYPES}, ["AttrValue"])
AttrValue: Any = _CLASSES["AttrValue"]
GraphDef: Any = _CLASSES["GraphDef"]
SavedModel: Any = _CLASSES["SavedModel"]
