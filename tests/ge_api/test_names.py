"""Every name of GE's graph, builder and session interfaces exists."""

import functools
import importlib
import subprocess
import sys

import pytest

from ge.graph import DataType, DumpFormat, Format, Placement
from ge.graph.types import AttrValueType

_DESCRIBED = ("shape", "origin_shape", "format", "origin_format", "data_type")
_NUMBERS = ("int64", "int32", "uint64", "uint32", "float")

MODULES = {
    "ge.graph": "Graph Node DataType Format Placement Shape Tensor TensorDesc DumpFormat",
    "ge.graph.types": "DataType Format Placement AttrValueType",
    "ge.graph.graph": "Graph DumpFormat",
    "ge.graph.node": "Node",
    "ge.graph.tensor": "Tensor",
    "ge.graph.tensor_desc": "Shape TensorDesc",
    "ge.es": "GraphBuilder TensorHolder list_plugins get_plugin all math nn",
    "ge.es.graph_builder": "GraphBuilder TensorHolder InputType attr_scope control_dependency_scope",
    "ge.es.tensor_holder": "TensorHolder",
    "ge.es.tensor_like": "TensorLike convert_to_tensor_holder resolve_builder",
    "ge.es.all": "GraphBuilder TensorHolder Graph Tensor DataType Format",
    "ge.es.math": "Add MatMul GEMM Concat ConcatV2 Split Identity TensorMove",
    "ge.es.nn": "Relu Conv2D BatchMatMulV2",
    "ge.error": "GeError get_ge_error_msg raise_ge_error",
    "ge.utils": "GeUtils",
    "ge.utils.ge_utils": "GeUtils",
    "ge.ge_global": "GeApi",
    "ge.session": "Session GeError",
    "ge.allocator": "MemBlock Allocator",
}
CLASSES = {
    "ge.graph:Shape": "is_unknown_shape get_shape_size",
    "ge.graph:TensorDesc": " ".join(f"{x} get_{x} set_{x}" for x in _DESCRIBED),
    "ge.graph:Tensor": "data format data_type shape placement get_data get_format get_data_type get_shape "
    "get_placement set_format set_data_type get_tensor_desc to_device to_host",
    "ge.graph:Graph": "name get_direct_nodes get_all_nodes find_node_by_name get_attr set_attr add_data_edge "
    "remove_edge add_control_edge remove_node get_all_subgraphs get_subgraph add_subgraph remove_subgraph save_to_air "
    "load_from_air dump_to_stream dump_to_file "
    # Those of the C++ class:
    "set_inputs construct_from_inputs set_outputs set_targets is_valid set_valid add_op find_op_by_name "
    "find_op_by_type get_all_op_name add_node_by_op get_direct_node get_sub_graph add_sub_graph get_name copy_from "
    "save_to_file load_from_file save_to_mem load_from_mem load_from_serialized_model_array dump set_need_iteration",
    "ge.graph:Node": "name type get_attr set_attr has_attr get_input_attr set_input_attr get_output_attr "
    "set_output_attr get_inputs_size get_outputs_size get_input_desc get_output_desc update_input_desc "
    "update_output_desc get_in_data_nodes_and_port_indexes get_out_data_nodes_and_port_indexes get_in_control_nodes "
    "get_out_control_nodes",
    "ge.es:GraphBuilder": "name create_input create_inputs create_vector_int64 create_variable set_graph_output "
    "add_control_dependency build_and_reset "
    + " ".join(f"create_const_{t} create_scalar_{t}" for t in _NUMBERS)
    + "".join(f" set_{x}_attr_{k}" for x in ("graph", "node", "tensor") for k in ("int64", "string", "bool")),
    "ge.es:TensorHolder": "name get_owner_builder set_data_type set_format set_shape set_origin_symbol_shape add sub "
    "mul div _get_node_snapshot",
    "ge.es.graph_builder:InputType": "DATA REF_DATA AIPP_DATA ANY_DATA",
    "ge.utils:GeUtils": "infer_shape check_node_support_on_aicore",
    "ge.ge_global:GeApi": "ge_initialize ge_finalize",
    "ge.session:Session": "add_graph remove_graph run_graph run_graph_with_stream_async register_external_allocator "
    "unregister_external_allocator",
    "ge.allocator:MemBlock": "addr size",
    "ge.allocator:Allocator": "malloc free",
}


@pytest.mark.parametrize(("place", "names"), (MODULES | CLASSES).items(), ids=[*MODULES, *CLASSES])
def test_names_exist(place, names):
    module, *inside = place.split(":")
    owner = functools.reduce(getattr, inside, importlib.import_module(module))
    assert [name for name in names.split() if not hasattr(owner, name)] == []


def test_enums_have_their_numbers_and_print_their_names():
    assert list(DataType) == [*range(5), *range(6, 44)]
    assert list(Format) == list(range(54))
    assert list(AttrValueType) == [*range(13), *range(1000, 1010), 1011]
    assert (DataType.DT_INT32, DataType.DT_BF16, DataType.DT_UNDEFINED, DataType.DT_HIFLOAT4) == (3, 27, 28, 42)
    assert (Format.FORMAT_ND, Format.FORMAT_HWCN, Format.FORMAT_C1HWNCoC0, Format.FORMAT_NCL) == (2, 16, 25, 47)
    assert [Placement.PLACEMENT_DEVICE, DumpFormat.kOnnx.value, DumpFormat.kReadable.value] == [1, 0, 2]
    assert f"{DataType.DT_FLOAT} {Format.FORMAT_ND!s}" == "DataType.DT_FLOAT Format.FORMAT_ND"


def test_submodules_load_when_they_are_first_used():
    script = (
        "import sys, ge; assert not {'ge.graph', 'gecore.ops', 'google.protobuf'} & set(sys.modules);"
        "ge.es.GraphBuilder, ge.graph.Graph, ge.error.GeError; assert 'llvmlite' not in sys.modules;"
        "ge.session.Session, ge.ge_global.GeApi, ge.utils.GeUtils, ge.allocator.MemBlock"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
