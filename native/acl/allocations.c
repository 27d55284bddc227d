/* Allocating, copying and filling memory. */
#include "allocations.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ge_abi.h"
#include "streams.h"

void *acl_allocate(size_t bytes, entry_kind kind) {
    entry *block = malloc(sizeof *block);
    void *data = NULL;
    if (block && bytes <= PTRDIFF_MAX && posix_memalign(&data, GE_ALIGNMENT, bytes) == 0 &&
        acl_enter(block, data, bytes, kind))
        return data;
    free(data);
    free(block);
    acl_fail(ACL_ERROR_RT_MEMORY_ALLOCATION, "cannot allocate %zu bytes", bytes);
    return NULL;
}

void acl_deallocate(void *data) {
    acl_free_handle(acl_overlapping(data, 1));
    free(data);
}

static bool is_memory(const entry *found) {
    return found && (found->kind == DEVICE_MEMORY || found->kind == HOST_MEMORY);
}

aclError acl_check_allocated(const void *data, size_t bytes, const char *role) {
    if (bytes == 0) return ACL_SUCCESS;
    const entry *block = acl_overlapping(data, 1);
    if (!is_memory(block))
        return acl_fail(ACL_ERROR_INVALID_PARAM, "%s, %p, is not memory from acl's malloc, or has been freed", role,
                        data);
    size_t room = block->bytes - ((uintptr_t)data - block->start);
    if (bytes <= room) return ACL_SUCCESS;
    return acl_fail(ACL_ERROR_INVALID_PARAM, "%s has %zu bytes, but its allocation ends after %zu", role, bytes, room);
}

/* Of memory from elsewhere, only the kernel knows anything: whether it is mapped. */
static aclError check_host(const void *data, size_t bytes, const char *role) {
    if (bytes == 0) return ACL_SUCCESS;
    if (acl_overlapping(data, bytes)) return acl_check_allocated(data, bytes, role);
    size_t slack = (uintptr_t)data % (size_t)sysconf(_SC_PAGESIZE);
    if (data && bytes <= PTRDIFF_MAX && msync((void *)((uintptr_t)data - slack), bytes + slack, MS_ASYNC) == 0)
        return ACL_SUCCESS;
    return acl_fail(ACL_ERROR_INVALID_PARAM, "%s, %zu bytes at %p, is not this process's memory", role, bytes, data);
}

aclError geCheckHostMemory(const void *data, size_t size) {
    LOCKED;
    return check_host(data, size, "the data");
}

static aclError allocate(void **data, size_t bytes, entry_kind kind) {
    LOCKED;
    if (!data) return acl_fail_null("the place for the address");
    if (bytes == 0) return acl_fail(ACL_ERROR_INVALID_PARAM, "cannot allocate 0 bytes");
    return (*data = acl_allocate(bytes, kind)) ? ACL_SUCCESS : ACL_ERROR_RT_MEMORY_ALLOCATION;
}

aclError aclrtMalloc(void **devPtr, size_t size, aclrtMemMallocPolicy policy) {
    if ((unsigned)policy > ACL_MEM_MALLOC_NORMAL_ONLY_P2P)
        return acl_fail(ACL_ERROR_INVALID_PARAM, "there is no allocation policy %d", (int)policy);
    return allocate(devPtr, size, DEVICE_MEMORY);
}

aclError aclrtMallocHost(void **hostPtr, size_t size) { return allocate(hostPtr, size, HOST_MEMORY); }

static aclError release(void *data, entry_kind kind) {
    LOCKED;
    acl_await_queued_work();
    const entry *block = acl_overlapping(data, 1);
    if (!block || block->kind != kind || block->start != (uintptr_t)data)
        return acl_fail(ACL_ERROR_INVALID_PARAM, "%p is not the start of allocated %s memory, or has been freed", data,
                        kind == DEVICE_MEMORY ? "device" : "host");
    acl_deallocate(data);
    return ACL_SUCCESS;
}

aclError aclrtFree(void *devPtr) { return release(devPtr, DEVICE_MEMORY); }

aclError aclrtFreeHost(void *hostPtr) { return release(hostPtr, HOST_MEMORY); }

aclError aclrtGetMemInfo(aclrtMemAttr attr, size_t *freeBytes, size_t *totalBytes) {
    (void)attr; /* there is one kind of memory */
    if (!freeBytes || !totalBytes) return acl_fail_null("the place for a size");
    size_t page = (size_t)sysconf(_SC_PAGESIZE), kibibytes;
    *totalBytes = (size_t)sysconf(_SC_PHYS_PAGES) * page;
    *freeBytes = (size_t)sysconf(_SC_AVPHYS_PAGES) * page;
    /* Unlike that figure, this one counts the caches that the kernel would give up. */
    FILE *file = fopen("/proc/meminfo", "re");
    if (!file) return ACL_SUCCESS;
    for (char line[128]; fgets(line, sizeof line, file);)
        if (sscanf(line, "MemAvailable: %zu", &kibibytes) == 1) *freeBytes = kibibytes * 1024;
    fclose(file);
    return ACL_SUCCESS;
}

static aclError check_fits(size_t count, size_t room) {
    if (count <= room) return ACL_SUCCESS;
    return acl_fail(ACL_ERROR_INVALID_PARAM, "%zu bytes do not fit into a destination of %zu", count, room);
}

static aclError check_copy(void *dst, size_t destMax, const void *src, size_t count, aclrtMemcpyKind kind) {
    if ((unsigned)kind > ACL_MEMCPY_DEFAULT)
        return acl_fail(ACL_ERROR_INVALID_PARAM, "there is no kind of copy %d", (int)kind);
    bool to_device = kind == ACL_MEMCPY_HOST_TO_DEVICE || kind == ACL_MEMCPY_DEVICE_TO_DEVICE;
    bool from_device = kind == ACL_MEMCPY_DEVICE_TO_HOST || kind == ACL_MEMCPY_DEVICE_TO_DEVICE;
    aclError status = check_fits(count, destMax);
    if (status == ACL_SUCCESS) status = (to_device ? acl_check_allocated : check_host)(dst, count, "the destination");
    if (status == ACL_SUCCESS) status = (from_device ? acl_check_allocated : check_host)(src, count, "the source");
    return status;
}

aclError aclrtMemcpy(void *dst, size_t destMax, const void *src, size_t count, aclrtMemcpyKind kind) {
    acl_lock();
    aclError status = check_copy(dst, destMax, src, count, kind);
    acl_unlock();
    if (status == ACL_SUCCESS && count) memmove(dst, src, count);
    return status;
}

typedef struct {
    task task;
    void *dst;
    const void *src;
    size_t count;
} copy;

static aclError run_copy(task *work) {
    const copy *job = (copy *)work;
    if (job->count) memmove(job->dst, job->src, job->count);
    free(work);
    return ACL_SUCCESS;
}

aclError aclrtMemcpyAsync(void *dst, size_t destMax, const void *src, size_t count, aclrtMemcpyKind kind,
                          aclrtStream stream) {
    LOCKED;
    aclError status = check_copy(dst, destMax, src, count, kind);
    if (status != ACL_SUCCESS) return status;
    copy *job = malloc(sizeof *job);
    if (!job) return acl_fail_no_memory();
    *job = (copy){{.run = run_copy}, dst, src, count};
    if ((status = acl_enqueue(stream, &job->task)) != ACL_SUCCESS) free(job);
    return status;
}

aclError aclrtMemset(void *devPtr, size_t maxCount, int32_t value, size_t count) {
    aclError status = check_fits(count, maxCount);
    if (status == ACL_SUCCESS) status = geCheckHostMemory(devPtr, count);
    if (status == ACL_SUCCESS && count) memset(devPtr, value, count);
    return status;
}
