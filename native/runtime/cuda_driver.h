/* NVIDIA's driver, opened at run time. The declarations are those of cuda.h, which building does not need; the tests
 * hold each of them to that header. */
#pragma once

#include "ge_runtime.h"

#define GE_MAX_GPUS 64
#define GE_OLDEST_DRIVER 12000 /* CUDA 12.0, which has the _v2 functions for kernel nodes */

#ifndef CUDA_VERSION
typedef int CUresult, CUdevice, CUdevice_attribute, CUfunction_attribute, CUstreamCaptureStatus;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUkern_st *CUkernel;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphNode_st *CUgraphNode;
typedef struct CUgraphExec_st *CUgraphExec;

typedef struct {
    CUfunction func;
    unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
    void **kernelParams, **extra;
    CUkernel kern;
    CUcontext ctx;
} CUDA_KERNEL_NODE_PARAMS_v2;

enum {
    CUDA_SUCCESS = 0,
    CUDA_ERROR_OUT_OF_MEMORY = 2,
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
    CU_MEMHOSTALLOC_PORTABLE = 1,
    CU_MEMHOSTALLOC_DEVICEMAP = 2,
    CU_STREAM_NON_BLOCKING = 1,
    CU_STREAM_CAPTURE_STATUS_NONE = 0,
    CU_EVENT_DISABLE_TIMING = 2,
};
#endif

/* Each under the name that the library exports. */
#define GE_CUDA_FUNCTIONS(F)                                                                                      \
    F(cuGetErrorName, CUresult, const char **)                                                                    \
    F(cuGetErrorString, CUresult, const char **)                                                                  \
    F(cuDriverGetVersion, int *)                                                                                  \
    F(cuInit, unsigned)                                                                                           \
    F(cuDeviceGetCount, int *)                                                                                    \
    F(cuDeviceGet, CUdevice *, int)                                                                               \
    F(cuDeviceGetAttribute, int *, CUdevice_attribute, CUdevice)                                                  \
    F(cuDevicePrimaryCtxRetain, CUcontext *, CUdevice)                                                            \
    F(cuCtxPushCurrent_v2, CUcontext)                                                                             \
    F(cuCtxPopCurrent_v2, CUcontext *)                                                                            \
    F(cuCtxSynchronize, void)                                                                                     \
    F(cuModuleLoadData, CUmodule *, const void *)                                                                 \
    F(cuModuleUnload, CUmodule)                                                                                   \
    F(cuModuleGetFunction, CUfunction *, CUmodule, const char *)                                                  \
    F(cuFuncSetAttribute, CUfunction, CUfunction_attribute, int)                                                  \
    F(cuMemGetInfo_v2, size_t *, size_t *)                                                                        \
    F(cuMemAlloc_v2, CUdeviceptr *, size_t)                                                                       \
    F(cuMemFree_v2, CUdeviceptr)                                                                                  \
    F(cuMemHostAlloc, void **, size_t, unsigned)                                                                  \
    F(cuMemFreeHost, void *)                                                                                      \
    F(cuMemcpyAsync, CUdeviceptr, CUdeviceptr, size_t, CUstream)                                                  \
    F(cuMemsetD8Async, CUdeviceptr, unsigned char, size_t, CUstream)                                              \
    F(cuStreamCreate, CUstream *, unsigned)                                                                       \
    F(cuStreamDestroy_v2, CUstream)                                                                               \
    F(cuStreamSynchronize, CUstream)                                                                              \
    F(cuStreamWaitEvent, CUstream, CUevent, unsigned)                                                             \
    F(cuStreamIsCapturing, CUstream, CUstreamCaptureStatus *)                                                     \
    F(cuEventCreate, CUevent *, unsigned)                                                                         \
    F(cuEventRecord, CUevent, CUstream)                                                                           \
    F(cuEventDestroy_v2, CUevent)                                                                                 \
    F(cuLaunchKernel, CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CUstream, \
      void **, void **)                                                                                           \
    F(cuGraphCreate, CUgraph *, unsigned)                                                                         \
    F(cuGraphAddKernelNode_v2, CUgraphNode *, CUgraph, const CUgraphNode *, size_t,                               \
      const CUDA_KERNEL_NODE_PARAMS_v2 *)                                                                         \
    F(cuGraphInstantiateWithFlags, CUgraphExec *, CUgraph, unsigned long long)                                    \
    F(cuGraphExecKernelNodeSetParams_v2, CUgraphExec, CUgraphNode, const CUDA_KERNEL_NODE_PARAMS_v2 *)            \
    F(cuGraphLaunch, CUgraphExec, CUstream)                                                                       \
    F(cuGraphExecDestroy, CUgraphExec)                                                                            \
    F(cuGraphDestroy, CUgraph)

#define GE_CUDA_MEMBER(name, ...) CUresult (*name)(__VA_ARGS__);
typedef struct {
    GE_CUDA_FUNCTIONS(GE_CUDA_MEMBER)
} ge_cuda_driver;

/* Filled once ge_gpu_count has succeeded. */
extern ge_cuda_driver ge_cuda;

/* Opens the driver, unless that has succeeded before. */
ge_status ge_gpu_count(int *count, ge_error *);
/* Ten times the major version of the GPU's compute capability, plus the minor one. */
ge_status ge_gpu_capability(int gpu, int *capability, ge_error *);

/* Makes the GPU's primary context, which PyTorch and others use too, this thread's until ge_gpu_leave. All calls of
 * `ge_cuda` and the functions below belong between the two. */
ge_status ge_gpu_enter(int gpu, ge_error *);
void ge_gpu_leave(void);

/* Turns the result of a call into a status, with a message that says what was being done. */
ge_status ge_cuda_check(CUresult, const char *doing, ge_error *);

/* Memory of the GPU or, if `pinned`, of the host. Either has one address for both, and is aligned to 256 bytes. */
ge_status ge_gpu_allocate(void **data, size_t bytes, bool pinned, const char *purpose, ge_error *);
void ge_gpu_free(void *data, bool pinned);
/* Queues a copy between any two kinds of memory or, without a source, a fill with `byte`. */
ge_status ge_gpu_copy(void *to, const void *from, int byte, size_t bytes, CUstream, ge_error *);
ge_status ge_gpu_wait(CUstream, ge_error *);
