"""acl's device memory and streams, with the GPU as its device."""

import numpy as np
import pytest

import acl
from compiling import compiled, traced

TO_DEVICE, TO_HOST = 1, 2


def ok(result):
    *values, status = result if isinstance(result, tuple) else (result,)
    assert status == 0, acl.get_recent_err_msg()
    return values[0] if values else None


def dataset_of(address, size):
    dataset = acl.mdl.create_dataset()
    ok(acl.mdl.add_dataset_buffer(dataset, acl.create_data_buffer(address, size)))
    return dataset


def test_a_model_runs_between_copies_on_a_stream(gpu, monkeypatch, tmp_path):
    graph, x = traced(lambda x: x * 2 + 1, x=(6,)), np.arange(6, dtype=np.float32)
    compiled(graph, gpu).save(tmp_path / "gpu.om")
    compiled(graph).save(tmp_path / "cpu.om")
    monkeypatch.setenv("GE_ACL_DEVICE", "cuda")
    ok(acl.rt.set_device(0))
    model, for_cpu = (ok(acl.mdl.load_from_file(str(tmp_path / name))) for name in ("gpu.om", "cpu.om"))
    source, result, pinned = ok(acl.rt.malloc(24, 0)), ok(acl.rt.malloc(24, 0)), ok(acl.rt.malloc_host(24))
    stream, datasets = ok(acl.rt.create_stream()), (dataset_of(source, 24), dataset_of(result, 24))

    ok(acl.rt.memcpy_async(source, 24, x.ctypes.data, 24, TO_DEVICE, stream))
    ok(acl.mdl.execute_async(model, *datasets, stream))
    ok(acl.rt.memcpy_async(pinned, 24, result, 24, TO_HOST, stream))
    ok(acl.rt.synchronize_stream(stream))
    np.testing.assert_array_equal(np.frombuffer(acl.util.ptr_to_bytes(pinned, 24), np.float32), x * 2 + 1)

    ok(acl.rt.memset(source, 24, 0, 24))
    ok(acl.mdl.execute(model, *datasets))
    ok(acl.rt.memcpy(x.ctypes.data, 24, result, 24, TO_HOST))
    assert x.tolist() == [1] * 6

    assert acl.mdl.execute(for_cpu, *datasets) and "compiled for a CPU" in acl.get_recent_err_msg()
    with pytest.raises(Exception, match="lies on the GPU"):
        acl.util.ptr_to_bytes(result, 24)
    assert acl.rt.malloc(1 << 50, 0)[1] and "bytes of GPU memory" in acl.get_recent_err_msg()
    for status in (acl.rt.destroy_stream(stream), acl.rt.free(source), acl.rt.free(result), acl.rt.free_host(pinned)):
        ok(status)
    for each in (model, for_cpu):
        ok(acl.mdl.unload(each))


@pytest.mark.parametrize(("name", "message"), [("cuda:63", "no GPU 63"), ("npu", "must be cpu, cuda")])
def test_a_device_that_is_not_there_is_refused(gpu, monkeypatch, name, message):
    monkeypatch.setenv("GE_ACL_DEVICE", name)
    assert acl.rt.set_device(0) and message in acl.get_recent_err_msg()
