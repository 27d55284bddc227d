#include "cuda_code.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "error.h"

/* A kernel must ask for more shared memory than this. */
#define PLAIN_SHARED_BYTES (48 << 10)

/* From sm_90 on, Triton uses instructions that later GPUs of the same major version need not have. */
static bool runs_on(int64_t wanted, int capability) {
    return wanted == capability || (wanted < 90 && wanted / 10 == capability / 10 && wanted < capability);
}

ge_status ge_cuda_choose_gpu(const ge_cuda_code *code, int *gpu, ge_error *error) {
    int count, capability = 0, first = *gpu < 0 ? 0 : *gpu;
    ge_status status = ge_gpu_count(&count, error);
    for (int each = first, end = *gpu < 0 ? count : first + 1; each < end && status == GE_OK; each++) {
        status = ge_gpu_capability(each, &capability, error);
        if (status == GE_OK && runs_on(code->capability, capability)) {
            *gpu = each;
            return GE_OK;
        }
    }
    if (status == GE_OK) status = ge_gpu_capability(first, &capability, error);
    if (status != GE_OK) return status;
    return ge_fail(error, GE_UNSUPPORTED,
                   "the model was compiled for sm_%" PRId64 ", but GPU %d is sm_%d. Compile it for \"cuda:sm_%d\"",
                   code->capability, first, capability, capability);
}

static ge_status load_kernel(ge_cuda_kernel *kernel, ge_error *error) {
    CUmodule module;
    CUresult result = ge_cuda.cuModuleLoadData(&module, kernel->cubin);
    if (result == CUDA_SUCCESS)
        result = ge_cuda.cuModuleGetFunction(&kernel->function, kernel->module = module, kernel->name);
    if (result == CUDA_SUCCESS && kernel->shared_bytes > PLAIN_SHARED_BYTES)
        result = ge_cuda.cuFuncSetAttribute(kernel->function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                            (int)kernel->shared_bytes);
    return ge_cuda_check(result, "load one of the model's kernels", error);
}

static void unload(ge_cuda_code *code) {
    for (ge_cuda_kernel *kernel = code->kernels; kernel < code->kernels + code->kernel_count; kernel++) {
        if (kernel->module) ge_cuda.cuModuleUnload(kernel->module);
        kernel->module = NULL;
    }
    ge_gpu_free(code->weights, false);
    code->weights = NULL;
}

static ge_status upload(ge_cuda_code *code, const void *weights, size_t weight_bytes, int gpu, ge_error *error) {
    ge_status status = ge_cuda_choose_gpu(code, &gpu, error);
    if (status == GE_OK) status = ge_gpu_enter(gpu, error);
    if (status != GE_OK) return status;
    for (int64_t i = 0; i < code->kernel_count && status == GE_OK; i++) status = load_kernel(&code->kernels[i], error);
    if (status == GE_OK) status = ge_gpu_allocate(&code->weights, weight_bytes, false, "the weights", error);
    if (status == GE_OK) status = ge_gpu_copy(code->weights, weights, 0, weight_bytes, NULL, error);
    if (status == GE_OK) status = ge_gpu_wait(NULL, error);
    if (status != GE_OK) {
        ge_cuda.cuCtxSynchronize(); /* the copy may be under way */
        unload(code);
    }
    ge_gpu_leave();
    const char *graphs = getenv("GE_CUDA_GRAPHS");
    code->uses_graphs = !graphs || strcmp(graphs, "0") != 0;
    code->gpu = gpu;
    atomic_store(&code->uploaded, status == GE_OK);
    return status;
}

ge_status ge_cuda_upload(ge_cuda_code *code, const void *weights, size_t weight_bytes, int gpu, ge_error *error) {
    ge_status status = GE_OK;
    if (!atomic_load(&code->uploaded)) {
        pthread_mutex_lock(&code->uploading);
        if (!atomic_load(&code->uploaded)) status = upload(code, weights, weight_bytes, gpu, error);
        pthread_mutex_unlock(&code->uploading);
    }
    if (status != GE_OK || gpu < 0 || gpu == code->gpu) return status;
    return ge_fail(
        error, GE_BAD_ARGUMENT,
        "the tensors lie on GPU %d, but the model stays on GPU %d, where it first ran. Load it once for each", gpu,
        code->gpu);
}

void ge_cuda_code_free(ge_cuda_code *code) {
    ge_error ignored;
    if (atomic_load(&code->uploaded) && ge_gpu_enter(code->gpu, &ignored) == GE_OK) {
        unload(code);
        ge_gpu_leave();
    }
    free(code->kernels);
}
