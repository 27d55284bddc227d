"""pyACL: runs an .om on the CPU, for programs that were written for an Ascend card.

Handles and addresses are ints. A failure is returned as a code, which comes last and is 0 on success, and
`get_recent_err_msg` then says why. This package binds a C library, and imports no compiler.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

from acl import mdl as mdl
from acl import rt as rt
from acl import util as util
from acl._library import Path, call, query, text


def init(config_path: Path | None = None) -> int:
    """The file's settings are for Ascend hardware, and have no effect."""
    return int(call("aclInit", "s", config_path or ""))


def finalize() -> int:
    return int(call("aclFinalize", ""))


def get_recent_err_msg() -> str:
    """The message of this thread's last failure, once."""
    return text(call("aclGetRecentErrMsg", ":s"))


def get_soc_name() -> str:
    """The processor's architecture."""
    return text(call("aclrtGetSocName", ":s"))


def data_type_size(dtype: int) -> int:
    return int(call("aclDataTypeSize", "i:z", dtype))


def create_data_buffer(ptr: int, size: int) -> int:
    """The buffer borrows its memory, which must come from `rt.malloc` or `rt.malloc_host`."""
    return int(call("aclCreateDataBuffer", "zz:z", ptr, size))


def update_data_buffer(buffer: int, ptr: int, size: int) -> int:
    return int(call("aclUpdateDataBuffer", "zzz", buffer, ptr, size))


def destroy_data_buffer(buffer: int) -> int:
    return int(call("aclDestroyDataBuffer", "z", buffer))


def get_data_buffer_addr(buffer: int) -> int:
    return int(call("aclGetDataBufferAddr", "z:z", buffer))


def get_data_buffer_size(buffer: int) -> int:
    return int(call("aclGetDataBufferSize", "z:u", buffer))


def get_data_buffer_size_v2(buffer: int) -> int:
    return int(call("aclGetDataBufferSizeV2", "z:z", buffer))


def create_tensor_desc(dtype: int, dims: Sequence[int], format: int) -> int:
    return int(call("aclCreateTensorDesc", "iipi:z", dtype, len(dims), (ctypes.c_int64 * len(dims))(*dims), format))


def destroy_tensor_desc(desc: int) -> None:
    call("aclDestroyTensorDesc", "z:v", desc)


def get_tensor_desc_size(desc: int) -> int:
    """In bytes."""
    return int(call("aclGetTensorDescSize", "z:z", desc))


def get_tensor_desc_element_count(desc: int) -> int:
    return int(call("aclGetTensorDescElementCount", "z:z", desc))


def get_tensor_desc_num_dims(desc: int) -> int:
    return int(call("aclGetTensorDescNumDims", "z:z", desc))


def get_tensor_desc_type(desc: int) -> int:
    return int(call("aclGetTensorDescType", "z", desc))


def get_tensor_desc_format(desc: int) -> int:
    return int(call("aclGetTensorDescFormat", "z", desc))


def get_tensor_desc_dim(desc: int, index: int) -> int:
    return int(call("aclGetTensorDescDim", "zz:l", desc, index))


def get_tensor_desc_dim_v2(desc: int, index: int) -> tuple[int, int]:
    return query("aclGetTensorDescDimV2", "zzL", desc, index)
