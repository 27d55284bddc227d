"""The device, contexts, streams, events and memory. There is one device, 0, whose memory is the host's."""

from __future__ import annotations

import ctypes

from acl._library import call, query


def set_device(device: int) -> int:
    return int(call("aclrtSetDevice", "i", device))


def reset_device(device: int) -> int:
    return int(call("aclrtResetDevice", "i", device))


def get_device() -> tuple[int, int]:
    return query("aclrtGetDevice", "I")


def get_device_count() -> tuple[int, int]:
    return query("aclrtGetDeviceCount", "U")


def get_run_mode() -> tuple[int, int]:
    """Always ACL_HOST: tensors belong in memory from `malloc`."""
    return query("aclrtGetRunMode", "I")


def synchronize_device() -> int:
    return int(call("aclrtSynchronizeDevice", ""))


def create_context(device: int) -> tuple[int, int]:
    return query("aclrtCreateContext", "Zi", device)


def destroy_context(context: int) -> int:
    return int(call("aclrtDestroyContext", "z", context))


def set_context(context: int) -> int:
    return int(call("aclrtSetCurrentContext", "z", context))


def get_context() -> tuple[int, int]:
    return query("aclrtGetCurrentContext", "Z")


def create_stream() -> tuple[int, int]:
    return query("aclrtCreateStream", "Z")


def destroy_stream(stream: int) -> int:
    return int(call("aclrtDestroyStream", "z", stream))


def synchronize_stream(stream: int) -> int:
    """Waits for the stream's work, and returns its first failure since the last time."""
    return int(call("aclrtSynchronizeStream", "z", stream))


def create_event() -> tuple[int, int]:
    return query("aclrtCreateEvent", "Z")


def destroy_event(event: int) -> int:
    return int(call("aclrtDestroyEvent", "z", event))


def record_event(event: int, stream: int) -> int:
    return int(call("aclrtRecordEvent", "zz", event, stream))


def synchronize_event(event: int) -> int:
    return int(call("aclrtSynchronizeEvent", "z", event))


def event_elapsed_time(start: int, end: int) -> tuple[float, int]:
    """In milliseconds."""
    return query("aclrtEventElapsedTime", "Fzz", start, end)


def malloc(size: int, policy: int) -> tuple[int, int]:
    return query("aclrtMalloc", "Zzi", size, policy)


def malloc_host(size: int) -> tuple[int, int]:
    return query("aclrtMallocHost", "Zz", size)


def free(ptr: int) -> int:
    return int(call("aclrtFree", "z", ptr))


def free_host(ptr: int) -> int:
    return int(call("aclrtFreeHost", "z", ptr))


def memset(ptr: int, max_count: int, value: int, count: int) -> int:
    return int(call("aclrtMemset", "zziz", ptr, max_count, value, count))


def memcpy(dst: int, dest_max: int, src: int, count: int, kind: int) -> int:
    return int(call("aclrtMemcpy", "zzzzi", dst, dest_max, src, count, kind))


def memcpy_async(dst: int, dest_max: int, src: int, count: int, kind: int, stream: int) -> int:
    """Keep the host's side alive until the stream has been synchronized."""
    return int(call("aclrtMemcpyAsync", "zzzziz", dst, dest_max, src, count, kind, stream))


def get_mem_info(attr: int) -> tuple[int, int, int]:
    """The free and the total bytes."""
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    code = call("aclrtGetMemInfo", "ipp", attr, free, total)
    return free.value, total.value, code
