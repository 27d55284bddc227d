/* With GE_ACL_DEVICE=cuda or cuda:N, the device is that GPU: its memory, pinned memory and CUDA's streams. */
#pragma once

#include "cuda_driver.h"
#include "registry.h"

#define NO_GPU (-1)

/* The GPU that the environment names, or NO_GPU. */
aclError acl_chosen_gpu(int *gpu);

/* Calls `work` with the GPU's context current, and turns its failure into acl's. */
#define ON_GPU(gpu, error, work)                                \
    __extension__({                                             \
        ge_error error;                                         \
        ge_status outcome = ge_gpu_enter(gpu, &error);          \
        if (outcome == GE_OK) outcome = (work), ge_gpu_leave(); \
        acl_gpu_outcome(outcome, &error);                       \
    })
aclError acl_gpu_outcome(ge_status, const ge_error *);
