#include "cuda_driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

#include "error.h"

ge_cuda_driver ge_cuda;

static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
static atomic_int gpus; /* 0 until the driver is open */
static bool forked;
/* Retained for good, since making a context again takes a large part of a second. */
static _Atomic(CUcontext) contexts[GE_MAX_GPUS];

ge_status ge_cuda_check(CUresult result, const char *doing, ge_error *error) {
    if (result == CUDA_SUCCESS) return GE_OK;
    const char *name = NULL, *meaning = NULL;
    ge_cuda.cuGetErrorName(result, &name);
    ge_cuda.cuGetErrorString(result, &meaning);
    return ge_fail(error, result == CUDA_ERROR_OUT_OF_MEMORY ? GE_NO_MEMORY : GE_FAULT,
                   "CUDA failed to %s: %s (%s, %d)", doing, meaning ? meaning : "unknown error",
                   name ? name : "no name", (int)result);
}

static void note_fork(void) { forked = true; }

static ge_status open_driver(ge_error *error) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return ge_fail(error, GE_UNSUPPORTED,
                       "there is no NVIDIA driver here (%s). Install it, or compile the model for a CPU", dlerror());
    const char *missing = NULL;
#define FIND(name, ...) \
    if (!(*(void **)&ge_cuda.name = dlsym(library, #name))) missing = #name;
    GE_CUDA_FUNCTIONS(FIND)
    int version = 0, count = 0;
    if (ge_cuda.cuDriverGetVersion) ge_cuda.cuDriverGetVersion(&version);
    if (version < GE_OLDEST_DRIVER)
        return ge_fail(error, GE_UNSUPPORTED, "the NVIDIA driver is for CUDA %d.%d, but 12.0 is the least. Upgrade it",
                       version / 1000, version % 1000 / 10);
    if (missing) return ge_fail(error, GE_UNSUPPORTED, "the NVIDIA driver lacks %s. Upgrade it", missing);
    if (ge_cuda_check(ge_cuda.cuInit(0), "find a GPU", error) != GE_OK ||
        ge_cuda_check(ge_cuda.cuDeviceGetCount(&count), "count the GPUs", error) != GE_OK)
        return GE_UNSUPPORTED;
    if (count < 1) return ge_fail(error, GE_UNSUPPORTED, "the NVIDIA driver finds no GPU");
    pthread_atfork(NULL, NULL, note_fork);
    atomic_store(&gpus, count < GE_MAX_GPUS ? count : GE_MAX_GPUS);
    return GE_OK;
}

ge_status ge_gpu_count(int *count, ge_error *error) {
    *count = 0;
    if (forked)
        return ge_fail(
            error, GE_UNSUPPORTED,
            "CUDA does not work in a process that was forked after it was started. Spawn the process instead");
    ge_status status = GE_OK;
    if (!atomic_load(&gpus)) {
        pthread_mutex_lock(&opening);
        if (!atomic_load(&gpus)) status = open_driver(error);
        pthread_mutex_unlock(&opening);
    }
    *count = atomic_load(&gpus);
    return status;
}

static ge_status find_device(int gpu, CUdevice *device, ge_error *error) {
    int count;
    ge_status status = ge_gpu_count(&count, error);
    if (status != GE_OK) return status;
    if (gpu < 0 || gpu >= count)
        return ge_fail(error, GE_BAD_ARGUMENT, "there is no GPU %d: this machine has %d, numbered from 0", gpu, count);
    return ge_cuda_check(ge_cuda.cuDeviceGet(device, gpu), "find the GPU", error);
}

ge_status ge_gpu_capability(int gpu, int *capability, ge_error *error) {
    CUdevice device = 0;
    ge_status status = find_device(gpu, &device, error);
    if (status != GE_OK) return status;
    int major = 0, minor = 0;
    CUresult result = ge_cuda.cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
    if (result == CUDA_SUCCESS)
        result = ge_cuda.cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
    *capability = 10 * major + minor;
    return ge_cuda_check(result, "tell the GPU's architecture", error);
}

ge_status ge_gpu_enter(int gpu, ge_error *error) {
    if (gpu < 0 || gpu >= GE_MAX_GPUS) return ge_fail(error, GE_BAD_ARGUMENT, "there is no GPU %d", gpu);
    CUcontext context = forked ? NULL : atomic_load(&contexts[gpu]);
    if (!context) { /* threads that race here all get the same one */
        CUdevice device = 0;
        ge_status status = find_device(gpu, &device, error);
        if (status == GE_OK)
            status = ge_cuda_check(ge_cuda.cuDevicePrimaryCtxRetain(&context, device), "start the GPU", error);
        if (status != GE_OK) return status;
        atomic_store(&contexts[gpu], context);
    }
    return ge_cuda_check(ge_cuda.cuCtxPushCurrent_v2(context), "switch to the GPU", error);
}

void ge_gpu_leave(void) {
    CUcontext left;
    ge_cuda.cuCtxPopCurrent_v2(&left);
}

ge_status ge_gpu_allocate(void **data, size_t bytes, bool pinned, const char *purpose, ge_error *error) {
    size_t asked = bytes ? bytes : 1, available = 0, all = 0; /* the driver refuses 0 */
    CUdeviceptr address = 0;
    CUresult result = pinned ? ge_cuda.cuMemHostAlloc(data, asked, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP)
                             : ge_cuda.cuMemAlloc_v2(&address, asked);
    if (!pinned || result != CUDA_SUCCESS) *data = result == CUDA_SUCCESS ? (void *)(uintptr_t)address : NULL;
    if (result != CUDA_ERROR_OUT_OF_MEMORY) return ge_cuda_check(result, "allocate memory", error);
    ge_fail(error, GE_NO_MEMORY, "cannot allocate %zu bytes of %s memory for %s", bytes, pinned ? "pinned" : "GPU",
            purpose);
    if (!pinned && ge_cuda.cuMemGetInfo_v2(&available, &all) == CUDA_SUCCESS)
        ge_error_append(error, ": %zu of its %zu are free", available, all);
    return GE_NO_MEMORY;
}

void ge_gpu_free(void *data, bool pinned) {
    if (data && pinned) ge_cuda.cuMemFreeHost(data);
    if (data && !pinned) ge_cuda.cuMemFree_v2((uintptr_t)data);
}

ge_status ge_gpu_copy(void *to, const void *from, int byte, size_t bytes, CUstream stream, ge_error *error) {
    if (bytes == 0) return GE_OK;
    CUresult result = from ? ge_cuda.cuMemcpyAsync((uintptr_t)to, (uintptr_t)from, bytes, stream)
                           : ge_cuda.cuMemsetD8Async((uintptr_t)to, (unsigned char)byte, bytes, stream);
    return ge_cuda_check(result, "copy memory", error);
}

ge_status ge_gpu_wait(CUstream stream, ge_error *error) {
    return ge_cuda_check(ge_cuda.cuStreamSynchronize(stream), "finish the work on the GPU", error);
}
