/* What a context keeps on the GPU from run to run. */
#pragma once

#include "context.h"
#include "cuda_graphs.h"

/* Kernels count on this alignment of every tensor. */
#define GE_GPU_ALIGNMENT 16

typedef struct ge_cuda_session {
    const ge_cuda_code *code;
    ge_services services;
    const ge_services *host_services;
    CUstream own_stream, stream; /* the latter is this run's */
    CUevent finished;            /* follows the last run, if that returned without waiting */
    bool is_unfinished;
    ge_launcher launcher;

    /* Pinned. For each of the code's reports two words, which kernels write; then one that the host fetches into. */
    int64_t *reports;
    int64_t *report_faults;
    bool may_have_reports;

    int64_t branch; /* the plan's stream whose launches are being gathered */
    ge_buffer scratch[GE_MAX_SEGMENTS];
    ge_buffer regions[GE_MAX_REGIONS];
    ge_buffer pinned, inputs; /* tensors of the host pass through the one; the other holds the inputs among them */
    struct {
        ge_buffer buffer;
        bool is_used; /* by this run, in place of the caller's memory */
    } outputs[];
} ge_cuda_session;

/* Grows a buffer if need be, dropping its contents once all queued work has finished. */
ge_status ge_session_reserve(ge_cuda_session *, ge_buffer *, size_t bytes, const char *purpose, ge_error *);
ge_status ge_session_flush(ge_cuda_session *, ge_error *);
/* The services of ge_abi.h for code on a GPU, but for `output`. */
ge_services ge_cuda_services(const ge_services *host_services);
