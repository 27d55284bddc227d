/* Allocating, copying and filling memory. */
#include "allocations.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ge_abi.h"
#include "gpu.h"
#include "streams.h"

static void free_memory(void *data, entry_kind kind, int gpu) {
    if (gpu == NO_GPU)
        free(data);
    else
        ON_GPU(gpu, error, (ge_gpu_free(data, kind == HOST_MEMORY), GE_OK));
}

void *acl_allocate(size_t bytes, entry_kind kind) {
    void *data = NULL;
    int gpu;
    if (acl_chosen_gpu(&gpu) != ACL_SUCCESS) return NULL;
    if (gpu != NO_GPU && ON_GPU(gpu, error, ge_gpu_allocate(&data, bytes, kind == HOST_MEMORY, "acl", &error)))
        return NULL;
    entry *block = malloc(sizeof *block);
    if (block && (data || (bytes <= PTRDIFF_MAX && posix_memalign(&data, GE_ALIGNMENT, bytes) == 0)) &&
        acl_enter(block, data, bytes, kind)) {
        block->gpu = gpu;
        return data;
    }
    free_memory(data, kind, gpu);
    free(block);
    acl_fail(ACL_ERROR_RT_MEMORY_ALLOCATION, "cannot allocate %zu bytes", bytes);
    return NULL;
}

void acl_deallocate(void *data) {
    entry *block = acl_overlapping(data, 1), was = *block;
    acl_free_handle(block);
    free_memory(data, was.kind, was.gpu);
}

int acl_gpu_of(const void *data) {
    const entry *block = acl_overlapping(data, 1);
    return block && block->kind == DEVICE_MEMORY ? block->gpu : NO_GPU;
}

static int gpu_of_either(const void *one, const void *other) {
    return acl_gpu_of(one) != NO_GPU ? acl_gpu_of(one) : acl_gpu_of(other);
}

static ge_status move_on_gpu(void *to, const void *from, int byte, size_t bytes, CUstream queue, ge_error *error) {
    ge_status status = ge_gpu_copy(to, from, byte, bytes, queue, error);
    return status == GE_OK ? ge_gpu_wait(queue, error) : status;
}

aclError acl_move(void *to, const void *from, int byte, size_t bytes, int gpu) {
    if (bytes == 0) return ACL_SUCCESS;
    if (gpu != NO_GPU) return ON_GPU(gpu, error, move_on_gpu(to, from, byte, bytes, acl_cuda_stream(gpu), &error));
    if (from)
        memmove(to, from, bytes);
    else
        memset(to, byte, bytes);
    return ACL_SUCCESS;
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
    if (size && acl_gpu_of(data) != NO_GPU)
        return acl_fail(ACL_ERROR_INVALID_PARAM, "the data, at %p, lies on the GPU: copy it to the host first", data);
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
    int gpu;
    aclError status = acl_chosen_gpu(&gpu);
    if (status != ACL_SUCCESS) return status;
    if (gpu != NO_GPU)
        return ON_GPU(gpu, error,
                      ge_cuda_check(ge_cuda.cuMemGetInfo_v2(freeBytes, totalBytes), "count memory", &error));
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
    int gpu = gpu_of_either(dst, src);
    acl_unlock();
    return status == ACL_SUCCESS ? acl_move(dst, src, 0, count, gpu) : status;
}

typedef struct {
    task task;
    void *dst;
    const void *src;
    size_t count;
    int gpu;
} copy;

static aclError run_copy(task *work) {
    const copy *job = (copy *)work;
    aclError status = acl_move(job->dst, job->src, 0, job->count, job->gpu);
    free(work);
    return status;
}

aclError aclrtMemcpyAsync(void *dst, size_t destMax, const void *src, size_t count, aclrtMemcpyKind kind,
                          aclrtStream stream) {
    LOCKED;
    aclError status = check_copy(dst, destMax, src, count, kind);
    if (status != ACL_SUCCESS) return status;
    copy *job = malloc(sizeof *job);
    if (!job) return acl_fail_no_memory();
    *job = (copy){{.run = run_copy}, dst, src, count, gpu_of_either(dst, src)};
    if ((status = acl_enqueue(stream, &job->task)) != ACL_SUCCESS) free(job);
    return status;
}

aclError aclrtMemset(void *devPtr, size_t maxCount, int32_t value, size_t count) {
    aclError status = check_fits(count, maxCount);
    acl_lock();
    if (status == ACL_SUCCESS) status = check_host(devPtr, count, "the data");
    int gpu = acl_gpu_of(devPtr);
    acl_unlock();
    return status == ACL_SUCCESS ? acl_move(devPtr, NULL, value, count, gpu) : status;
}
