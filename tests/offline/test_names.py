"""Every name of GE's interface for compiling offline and running exists, or stands among the documented differences."""

import operator
import re
from pathlib import Path

import pytest

import acl
from ge import offline_compile
from ge._ge_options import OPTIONS
from offline.harness import atc

DIFFERENCES = (Path(__file__).parents[2] / "docs" / "from-ge.md").read_text().partition("## atc and acl")[2]

ACL = """
    init finalize get_recent_err_msg get_soc_name data_type_size {create,update,destroy}_data_buffer
    get_data_buffer_{addr,size,size_v2} {create,destroy}_tensor_desc
    get_tensor_desc_{size,num_dims,type,format,element_count,dim,dim_v2}
    rt.{set,reset,get,synchronize}_device rt.get_{device_count,run_mode,mem_info} rt.{set,get,create,destroy}_context
    rt.{create,synchronize,destroy}_stream rt.{create,record,synchronize,destroy}_event rt.event_elapsed_time
    rt.{malloc,malloc_host,free,free_host,memset,memcpy,memcpy_async}
    util.{bytes,numpy,numpy_contiguous}_to_ptr util.ptr_to_{bytes,numpy}
    mdl.{load_from_file,load_from_mem,unload,execute,execute_async} mdl.{create,get,destroy}_desc
    mdl.bundle_{load_from_file,get_model_num,get_model_id,unload} mdl.get_num_{inputs,outputs}
    mdl.get_input_{size_by_index,name_by_index,data_type,format,index_by_name,dims,dims_v2,dims_range}
    mdl.get_output_{size_by_index,name_by_index,data_type,format,index_by_name,dims} mdl.get_cur_output_dims
    mdl.{create,destroy}_dataset mdl.{add,get}_dataset_buffer mdl.get_dataset_num_buffers
    mdl.{set,get}_dataset_tensor_desc mdl.get_dynamic_{batch,hw} mdl.get_input_dynamic_{gear_count,dims}
    mdl.set_dynamic_{batch,hw}_size mdl.set_input_dynamic_dims
"""
OFFLINE_COMPILE = """
    build_{initialize,finalize,model} save_model bundle_{build,save}_model GraphWithOptions
    ModelBuffer.{length,get_length}
"""
FLAGS = """
    mode model framework soc_version weight output om json dump_mode check_report input_{format,shape,shape_range}
    input_{hint_shape,fp16_nodes} dynamic_{batch_size,image_size,dims} out_nodes output_type precision_mode{,_v2}
    keep_dtype customize_dtypes modify_mixlist is_weight_clip insert_op_conf op_name_map
    oo_{level,constant_folding,dead_code_elimination} optimization_switch fusion_switch_file export_compile_stat
    topo_sorting_mode static_model_ops_lower_limit disable_reuse_memory deterministic{,_level} display_model_info
    enable_single_stream save_original_model enable_attr_compression h2d_overlapped_with_compute external_weight
    op_compiler_cache_{mode,dir} host_env_{os,cpu} log singleop raw_ge_options{,_ignore_unsupported}
    core_type aicore_num buffer_optimize op_select_implmode optypelist_for_implmode op_precision_mode
    is_{input,output}_adjust_hw_layout virtual_type sparsity enable_small_channel ac_parallel_enable
    tiling_schedule_optimize atomic_clean_policy status_check quant_dumpable allow_hf32 enable_compress_weight
    jit_compile op_debug_{level,config} device_id shape_generalized_build_mode
    {compress_weight,compression_optimize,cal}_conf debug_dir {mdl,op}_bank_path {cluster,hccl_sub_comm,build}_config
    enable_scope_fusion_passes target auto_tune_mode
"""
KEYS = """
    input_{format,shape,shape_range} op_name_map log
    ge.{graphRunMode,session_device_id,socVersion,inputShape,inputHintShape,outputDatatype,outputNodeName,insertOpFile}
    ge.dynamic{Dims,NodeType,BatchSize,ImageSize} ge.INPUT_NODES_SET_FP16
    ge.oo.{level,constantFolding,deadCodeElimination}
    ge.{optimizationSwitch,fusionSwitchFile,topoSortingMode,enableSingleStream,deterministic} ge.externalWeight{,Dir}
    ge.graph_{compiler_cache_dir,key} ge.op_compiler_cache_{mode,dir} ge.exec.precision_mode{,_v2}
    ge.exec.{deviceId,modify_mixlist,disableReuseMemory} ge.exec.{inputReuse,outputReuse,outputReuseInput}MemIndexes
    ge.exec.enableDump{,Debug} ge.exec.dump{Path,Mode,Step,Layer,Data} ge.exec.profiling{Mode,Options}
"""


def names(patterns):
    """With braces expanded, as a shell does."""
    parts = [re.fullmatch(r"([^{]*)\{?([^}]*)\}?(.*)", pattern).groups() for pattern in patterns.split()]
    return [start + middle + end for start, middles, end in parts for middle in middles.split(",")]


@pytest.mark.parametrize(
    ("module", "patterns"), [(acl, ACL), (offline_compile, OFFLINE_COMPILE)], ids=["acl", "offline"]
)
def test_every_call_exists(module, patterns):
    assert all(operator.attrgetter(*names(patterns))(module))


def test_every_option_is_known():
    assert set(names(KEYS)) <= OPTIONS.keys()


def test_every_flag_is_taken_or_is_refused_in_the_docs():
    offered = set(re.findall(r"\w+", atc("--help").stdout))
    for flag in names(FLAGS):
        assert "unknown flag" not in atc(f"--{flag}=1").stdout
        assert flag in offered or f"`--{flag}`" in DIFFERENCES, flag
