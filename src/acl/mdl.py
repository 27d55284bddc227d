"""Loading, querying and running models. native/include/acl/acl_mdl.h describes the functions behind these."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from typing import Any

from acl._library import Path, call, query, text

Fields = dict[str, Any]

_ROOM = 128  # of every array in the structures below


class _Dims(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char * _ROOM), ("count", ctypes.c_size_t), ("dims", ctypes.c_int64 * _ROOM))

    def fields(self) -> Fields:
        return {"name": text(self.name), "dimCount": self.count, "dims": self.dims[: self.count]}


class _Numbers(ctypes.Structure):
    _fields_ = (("count", ctypes.c_size_t), ("items", ctypes.c_int64 * _ROOM))


class _Pairs(ctypes.Structure):
    _fields_ = (("count", ctypes.c_size_t), ("items", ctypes.c_int64 * 2 * _ROOM))

    def lists(self) -> list[list[int]]:
        return [list(pair) for pair in self.items[: self.count]]


def load_from_file(path: Path) -> tuple[int, int]:
    return query("aclmdlLoadFromFile", "sU", path)


def load_from_mem(ptr: int, size: int) -> tuple[int, int]:
    return query("aclmdlLoadFromMem", "zzU", ptr, size)


def unload(model: int) -> int:
    return int(call("aclmdlUnload", "u", model))


def bundle_load_from_file(path: Path) -> tuple[int, int]:
    return query("aclmdlBundleLoadFromFile", "sU", path)


def bundle_get_model_num(bundle: int) -> tuple[int, int]:
    return query("aclmdlBundleGetModelNum", "uZ", bundle)


def bundle_get_model_id(bundle: int, index: int) -> tuple[int, int]:
    return query("aclmdlBundleGetModelId", "uzU", bundle, index)


def bundle_unload(bundle: int) -> int:
    return int(call("aclmdlBundleUnload", "u", bundle))


def create_desc() -> int:
    return int(call("aclmdlCreateDesc", ":z"))


def get_desc(desc: int, model: int) -> int:
    return int(call("aclmdlGetDesc", "zu", desc, model))


def destroy_desc(desc: int) -> int:
    return int(call("aclmdlDestroyDesc", "z", desc))


def get_num_inputs(desc: int) -> int:
    return int(call("aclmdlGetNumInputs", "z:z", desc))


def get_input_size_by_index(desc: int, index: int) -> int:
    """The most bytes that it can have, or 0 if there is no bound."""
    return int(call("aclmdlGetInputSizeByIndex", "zz:z", desc, index))


def get_input_name_by_index(desc: int, index: int) -> str:
    return text(call("aclmdlGetInputNameByIndex", "zz:s", desc, index))


def get_input_index_by_name(desc: int, name: str) -> tuple[int, int]:
    return query("aclmdlGetInputIndexByName", "zsZ", desc, name)


def get_input_data_type(desc: int, index: int) -> int:
    return int(call("aclmdlGetInputDataType", "zz", desc, index))


def get_input_format(desc: int, index: int) -> int:
    return int(call("aclmdlGetInputFormat", "zz", desc, index))


def get_num_outputs(desc: int) -> int:
    return int(call("aclmdlGetNumOutputs", "z:z", desc))


def get_output_size_by_index(desc: int, index: int) -> int:
    """The most bytes that it can have, or 0 if there is no bound."""
    return int(call("aclmdlGetOutputSizeByIndex", "zz:z", desc, index))


def get_output_name_by_index(desc: int, index: int) -> str:
    return text(call("aclmdlGetOutputNameByIndex", "zz:s", desc, index))


def get_output_index_by_name(desc: int, name: str) -> tuple[int, int]:
    return query("aclmdlGetOutputIndexByName", "zsZ", desc, name)


def get_output_data_type(desc: int, index: int) -> int:
    return int(call("aclmdlGetOutputDataType", "zz", desc, index))


def get_output_format(desc: int, index: int) -> int:
    return int(call("aclmdlGetOutputFormat", "zz", desc, index))


def _get_dims(function: str, desc: int, index: int) -> tuple[Fields, int]:
    code = call(function, "zzp", desc, index, dims := _Dims())
    return dims.fields(), code


def get_input_dims(desc: int, index: int) -> tuple[Fields, int]:
    """A size that varies is -1."""
    return _get_dims("aclmdlGetInputDims", desc, index)


def get_input_dims_v2(desc: int, index: int) -> tuple[Fields, int]:
    return _get_dims("aclmdlGetInputDimsV2", desc, index)


def get_output_dims(desc: int, index: int) -> tuple[Fields, int]:
    """With gears, those of the largest."""
    return _get_dims("aclmdlGetOutputDims", desc, index)


def get_cur_output_dims(desc: int, index: int) -> tuple[Fields, int]:
    """With gears, those of the last one chosen."""
    return _get_dims("aclmdlGetCurOutputDims", desc, index)


def get_input_dims_range(desc: int, index: int) -> tuple[Fields, int]:
    code = call("aclmdlGetInputDimsRange", "zzp", desc, index, ranges := _Pairs())
    return {"rangeCount": ranges.count, "range": ranges.lists()}, code


def create_dataset() -> int:
    return int(call("aclmdlCreateDataset", ":z"))


def destroy_dataset(dataset: int) -> int:
    return int(call("aclmdlDestroyDataset", "z", dataset))


def add_dataset_buffer(dataset: int, buffer: int) -> tuple[int, int]:
    return dataset, call("aclmdlAddDatasetBuffer", "zz", dataset, buffer)


def get_dataset_num_buffers(dataset: int) -> int:
    return int(call("aclmdlGetDatasetNumBuffers", "z:z", dataset))


def get_dataset_buffer(dataset: int, index: int) -> int:
    return int(call("aclmdlGetDatasetBuffer", "zz:z", dataset, index))


def set_dataset_tensor_desc(dataset: int, desc: int, index: int) -> tuple[int, int]:
    """Gives an input with ranges its shape."""
    return dataset, call("aclmdlSetDatasetTensorDesc", "zzz", dataset, desc, index)


def get_dataset_tensor_desc(dataset: int, index: int) -> int:
    """After a run, an output's real shape. The dataset owns the description."""
    return int(call("aclmdlGetDatasetTensorDesc", "zz:z", dataset, index))


def execute(model: int, inputs: int, outputs: int) -> int:
    """An output buffer of (0, 0) gets memory, which the caller releases with `rt.free`."""
    return int(call("aclmdlExecute", "uzz", model, inputs, outputs))


def execute_async(model: int, inputs: int, outputs: int, stream: int) -> int:
    return int(call("aclmdlExecuteAsync", "uzzz", model, inputs, outputs, stream))


def get_dynamic_batch(desc: int) -> tuple[Fields, int]:
    code = call("aclmdlGetDynamicBatch", "zp", desc, sizes := _Numbers())
    return {"batchCount": sizes.count, "batch": sizes.items[: sizes.count]}, code


def get_dynamic_hw(desc: int, index: int) -> tuple[Fields, int]:
    code = call("aclmdlGetDynamicHW", "zzp", desc, index, sizes := _Pairs())
    return {"hwCount": sizes.count, "hw": sizes.lists()}, code


def get_input_dynamic_gear_count(desc: int, index: int) -> tuple[int, int]:
    return query("aclmdlGetInputDynamicGearCount", "zzZ", desc, index)


def get_input_dynamic_dims(desc: int, index: int, count: int) -> tuple[list[Fields], int]:
    """For each gear, all dims of all real inputs."""
    gears = (_Dims * min(max(count, 0), _ROOM))()
    code = call("aclmdlGetInputDynamicDims", "zzpz", desc, index, gears, len(gears))
    return [gear.fields() for gear in gears if gear.count], code


def set_dynamic_batch_size(model: int, inputs: int, index: int, batch: int) -> int:
    return int(call("aclmdlSetDynamicBatchSize", "uzzl", model, inputs, index, batch))


def set_dynamic_hw_size(model: int, inputs: int, index: int, height: int, width: int) -> int:
    return int(call("aclmdlSetDynamicHWSize", "uzzll", model, inputs, index, height, width))


def set_input_dynamic_dims(model: int, inputs: int, index: int, dims: Mapping[str, Any]) -> int:
    sizes = list(dims["dims"])
    gear = _Dims(count=dims.get("dimCount", len(sizes)), dims=tuple(sizes[:_ROOM]))
    return int(call("aclmdlSetInputDynamicDims", "uzzp", model, inputs, index, gear))
