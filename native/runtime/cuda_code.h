/* A model's kernels and weights, in its file and on its GPU. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "cuda_driver.h"

#define GE_MAX_KERNEL_PARAMETERS 500

typedef struct {
    const char *name, *cubin;
    int64_t threads, shared_bytes, parameter_count;
    CUmodule module;
    CUfunction function;
} ge_cuda_kernel;

/* All zeros for a model that runs on the CPU. */
typedef struct {
    int64_t capability, report_count, kernel_count;
    ge_cuda_kernel *kernels;
    /* Set by the first run, which decides the GPU. */
    pthread_mutex_t uploading;
    atomic_bool uploaded;
    int gpu;
    void *weights;
    bool uses_graphs;
} ge_cuda_code;

/* Checks that a GPU can run the code or, if `*gpu` is negative, finds the first that can. */
ge_status ge_cuda_choose_gpu(const ge_cuda_code *, int *gpu, ge_error *);
/* Puts the code and the weights on a GPU, unless they are there. A negative `gpu` leaves the choice open. */
ge_status ge_cuda_upload(ge_cuda_code *, const void *weights, size_t weight_bytes, int gpu, ge_error *);
void ge_cuda_code_free(ge_cuda_code *);
