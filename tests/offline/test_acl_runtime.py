"""acl without a model: initialisation, contexts, memory, streams and descriptions of tensors."""

import subprocess
import sys

import numpy as np
import pytest

import acl
from offline.harness import INVALID_PARAM, TO_DEVICE, TO_HOST, fails, ok


def test_initialising_needs_no_compiler():
    script = """
import sys, acl
print(acl.finalize(), acl.init("absent.json"), acl.init(), acl.init(""), acl.finalize(), acl.finalize(), acl.init())
print([name for name in ("ge", "gecore.compiler", "llvmlite", "onnx") if name in sys.modules])
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout == "100001 100003 0 100002 0 100037 0\n[]\n"


def test_the_device_and_its_contexts():
    ok(acl.rt.set_device(0))
    assert (acl.rt.get_device(), acl.rt.get_device_count(), acl.rt.get_run_mode()) == ((0, 0), (1, 0), (1, 0))
    assert acl.get_soc_name() in ("x86_64", "aarch64")
    for call in (acl.rt.set_device, acl.rt.reset_device, acl.rt.create_context):
        fails(call(2**32), 200002, "the CPU is device 0")
    assert acl.get_recent_err_msg() == ""
    default, own = ok(acl.rt.get_context()), ok(acl.rt.create_context(0))
    assert ok(acl.rt.get_context()) == own != default
    ok(acl.rt.set_context(default))
    ok(acl.rt.set_context(own))
    ok(acl.rt.destroy_context(own))
    assert ok(acl.rt.get_context()) == default
    fails(acl.rt.set_context(own), INVALID_PARAM, "is no context")
    ok(acl.rt.reset_device(0))
    free, total, code = acl.rt.get_mem_info(0)
    assert code == 0 and 0 < free <= total


def test_copying_and_filling_at_offsets():
    device, host = ok(acl.rt.malloc(16, 0)), ok(acl.rt.malloc_host(16))
    ok(acl.rt.memset(device, 16, 7, 16))
    ok(acl.rt.memcpy(device + 4, 12, acl.util.bytes_to_ptr(b"abcd"), 4, TO_DEVICE))
    ok(acl.rt.memcpy(device + 12, 4, device + 4, 4, 3))
    ok(acl.rt.memcpy(host, 16, device, 16, TO_HOST))
    assert acl.util.ptr_to_bytes(host, 16) == b"\7\7\7\7abcd\7\7\7\7abcd"
    assert acl.util.ptr_to_numpy(host, (2, 8), np.dtype("u1").num)[1].tolist() == [7, 7, 7, 7, 97, 98, 99, 100]
    ok(acl.rt.free(device))
    ok(acl.rt.free_host(host))


def test_memory_is_checked_before_it_is_touched():
    device, array = ok(acl.rt.malloc(16, 0)), np.ones(32, np.uint8)
    host = acl.util.numpy_to_ptr(array)
    fails(acl.rt.memcpy(device, 16, host, 17, TO_DEVICE), INVALID_PARAM, "17 bytes do not fit")
    fails(acl.rt.memcpy(device + 8, 16, host, 16, TO_DEVICE), INVALID_PARAM, "its allocation ends after 8")
    fails(acl.rt.memcpy(host, 32, device, 32, TO_HOST), INVALID_PARAM, "its allocation ends after 16")
    fails(acl.rt.memcpy(host, 32, device, 8, TO_DEVICE), INVALID_PARAM, "not memory from acl's malloc")
    fails(acl.rt.memcpy(device, 16, 64, 8, TO_DEVICE), INVALID_PARAM, "not this process's memory")
    fails(acl.rt.memcpy(device, -1, host, -1, TO_DEVICE), INVALID_PARAM, "allocation ends")
    fails(acl.rt.memcpy(device, 16, host, 8, 9), INVALID_PARAM, "no kind of copy")
    fails(acl.rt.memset(device, 32, 0, 32), INVALID_PARAM, "allocation ends")
    fails(acl.rt.free(device + 1), INVALID_PARAM, "not the start")
    fails(acl.rt.free_host(device), INVALID_PARAM, "host memory")
    with pytest.raises(ValueError, match="allocation ends"):
        acl.util.ptr_to_bytes(device, 17)
    ok(acl.rt.free(device))
    fails(acl.rt.free(device), INVALID_PARAM, "has been freed")
    fails(acl.rt.memcpy(host, 32, device, 8, TO_HOST), INVALID_PARAM, "has been freed")
    fails(acl.rt.malloc(0, 0), INVALID_PARAM, "0 bytes")
    fails(acl.rt.malloc(8, 6), INVALID_PARAM, "policy")
    fails(acl.rt.malloc(2**62, 0), 207001, "cannot allocate")
    assert array.all()


def test_arrays_lend_their_own_memory():
    array = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert np.shares_memory(acl.util.ptr_to_numpy(acl.util.numpy_to_ptr(array), (6,), 11), array)
    with pytest.raises(ValueError, match="numpy_contiguous_to_ptr"):
        acl.util.numpy_to_ptr(array.T)
    address, kept = acl.util.numpy_contiguous_to_ptr(array.T)
    assert acl.util.ptr_to_bytes(address, kept.nbytes) == array.T.tobytes()
    with pytest.raises(ValueError, match=r"dtype\.num"):
        acl.util.ptr_to_numpy(address, (1,), np.dtype(object).num)
    with pytest.raises(TypeError):
        acl.rt.free("address")


def test_a_stream_works_in_order_and_events_mark_its_progress():
    stream, start, end = ok(acl.rt.create_stream()), ok(acl.rt.create_event()), ok(acl.rt.create_event())
    fails(acl.rt.event_elapsed_time(start, end), INVALID_PARAM, "recorded")
    cells = np.zeros(200, np.int64)
    cells[0] = 5
    address = acl.util.numpy_to_ptr(cells)
    ok(acl.rt.record_event(start, stream))
    for place in range(199):
        ok(acl.rt.memcpy_async(address + 8 * place + 8, 8, address + 8 * place, 8, 0, stream))
    ok(acl.rt.record_event(end, stream))
    ok(acl.rt.synchronize_event(end))
    assert (cells == 5).all() and ok(acl.rt.event_elapsed_time(start, end)) > 0
    ok(acl.rt.synchronize_device())
    ok(acl.rt.destroy_event(start))
    ok(acl.rt.destroy_stream(stream))
    fails(acl.rt.synchronize_stream(stream), INVALID_PARAM, "is no stream")
    fails(acl.rt.record_event(end, end), INVALID_PARAM, "is no stream")


def test_buffers_and_tensor_descriptions():
    buffer = acl.create_data_buffer(0, 0)
    ok(acl.update_data_buffer(buffer, 4096, 2**32 + 5))
    assert acl.get_data_buffer_addr(buffer) == 4096
    assert (acl.get_data_buffer_size(buffer), acl.get_data_buffer_size_v2(buffer)) == (5, 2**32 + 5)
    ok(acl.destroy_data_buffer(buffer))
    fails(acl.destroy_data_buffer(buffer), INVALID_PARAM, "is no data buffer")

    desc = acl.create_tensor_desc(1, [2, 3], 2)
    assert (acl.get_tensor_desc_size(desc), acl.get_tensor_desc_element_count(desc)) == (12, 6)
    assert (acl.get_tensor_desc_type(desc), acl.get_tensor_desc_format(desc)) == (1, 2)
    assert (acl.get_tensor_desc_dim_v2(desc, 1), acl.get_tensor_desc_dim(desc, 2)) == ((3, 0), -1)
    assert acl.destroy_tensor_desc(desc) is None
    fails(acl.get_tensor_desc_dim_v2(desc, 0), INVALID_PARAM, "is no tensor description")
    assert acl.create_tensor_desc(0, [1] * 33, 2) == 0
    assert [acl.data_type_size(code) for code in (0, 1, 9, 12, 17, 27, 35, -1)] == [4, 2, 8, 1, 16, 2, 1, 0]
